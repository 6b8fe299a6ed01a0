"""The docs as Sphinx builds them, read from the disk and in a browser, under a subpath."""

import html
import importlib
import importlib.util
import inspect
import re
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import opscope as ox
from opscope.site import docs, reference
from tests.views.conftest import chromium, expect  # noqa: F401 (fixtures)

ROOT = Path(__file__).parents[2]
PUBLIC = [
    (package, name, getattr(module, name))
    for package in reference.PACKAGES
    for module in [importlib.import_module(package)]
    for name in module.__all__
]


@pytest.fixture(scope="module")
def sphinx():
    if not all(map(importlib.util.find_spec, ["sphinx", "myst_parser", "furo"])):
        pytest.skip("Sphinx is not installed: it comes with the extra site")


@pytest.fixture(scope="module")
def built(sphinx, tmp_path_factory):
    target = tmp_path_factory.mktemp("served") / "course/docs"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "toolkit"))
        docs.build_docs(target)
    return target


@pytest.fixture
def small_root(tmp_path):
    files = {
        "README.md": "# Top\n\n[b](docs/b.md)\n\n## Docs\n\n[c](docs/c.md), [b](docs/b.md)\n",
        "notebooks/README.md": "# Lessons\n\n[1](lessons/1.ipynb), [`b`](../docs/b.md#part)\n",
        "docs/a.md": "# A\n\n`f[0](x)`, [up](../README.md), [licence](../LICENSE)\n",
        "docs/b.md": "# B\n\n## Part\n",
        "docs/c.md": "# C\n\n[gone](gone.md), [moved](b.md#moved)\n",
    }
    (tmp_path / "docs/images").mkdir(parents=True)
    (tmp_path / "notebooks").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    return tmp_path


def test_links_follow_their_targets_and_no_page_is_left_out_of_the_menu(small_root):
    pages = docs.pages(small_root)
    assert ":hidden:\nc.md\nb.md\nThe lessons <lessons.md>\na.md\n```" in pages["index.md"]
    assert pages["a.md"] == "# A\n\n`f[0](x)`, [up](index.md), licence\n"
    assert pages["lessons.md"] == "# Lessons\n\n[1](lab:lessons/1.ipynb), [`b`](b.md#part)\n"


def test_every_public_function_and_class_has_a_docstring_of_its_own():
    def is_bare(name, thing):  # a dataclass or a named tuple is given its signature
        return not thing.__doc__ or thing.__doc__.startswith(f"{name}(")

    code = [each for each in PUBLIC if inspect.isfunction(each[2]) or inspect.isclass(each[2])]
    assert [name for _, name, thing in code if is_bare(name, thing)] == []


def test_what_is_listed_as_internal_exists():
    for name, members in reference.INTERNAL.items():
        (cls,) = {thing for _, each, thing in PUBLIC if each == name}
        set_later = re.findall(r"self\.(\w+)", inspect.getsource(cls))
        assert set(members) <= {*dir(cls), *cls.__annotations__, *set_later}


def test_a_broken_link_stops_the_build(sphinx, small_root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "toolkit"))
    monkeypatch.setattr(docs, "ROOT", small_root)
    monkeypatch.setattr(reference, "PACKAGES", ["opscope.executor"])
    with pytest.raises(ox.OpscopeError, match=r"(?s)c\.md.*gone.*c\.md.*moved"):
        docs.build_docs(small_root / "out")


def test_every_link_leads_to_a_file_an_anchor_or_a_notebook(built):
    texts = {page.name: page.read_text("utf-8") for page in built.glob("*.html")}
    anchors = {name: set(re.findall(r' id="(.*?)"', text)) for name, text in texts.items()}
    links = {
        html.unescape(name + link if link.startswith("#") else link)
        for name, text in texts.items()
        for link in re.findall(r'<\w[^<>]* (?:href|src)="(?!https://)(.*?)"', text)
    }
    assert {f"{page.stem}.html" for page in ROOT.glob("docs/*.md")} <= links
    assert "../lab/index.html?path=lessons/01_three_ways.ipynb" in links
    for link in map(urlsplit, links):
        if link.path == "../lab/index.html":
            assert (ROOT / "notebooks" / parse_qs(link.query)["path"][0]).exists()
        else:
            assert not link.path.startswith(("/", "..")) and (built / link.path).is_file(), link
            assert not link.fragment or link.fragment in anchors[link.path], link


def test_the_reference_has_every_public_name_and_no_internal_member(built):
    texts = {name: (built / f"{name}.html").read_text("utf-8") for name in reference.PACKAGES}
    for package, name, thing in PUBLIC:
        if not inspect.ismodule(thing):
            assert f'id="{reference.CONSTANTS.get(name, package)}.{name}"' in texts[package]
    assert "opscope.Hardware.named" in texts["opscope"]
    assert not re.search(r"Hardware\.needs|Alias for field| at 0x", "".join(texts.values()))


def test_nothing_tells_where_it_was_built(built):
    folders = [str(ROOT), str(built), sys.prefix, str(Path(tempfile.gettempdir(), "tmp"))]
    for file in filter(Path.is_file, built.rglob("*")):
        data = file.read_bytes()
        assert [folder for folder in folders if folder.encode() in data] == [], file


@pytest.mark.browser
def test_search_finds_a_page_and_a_function_with_no_outside_request(built, chromium, expect):  # noqa: F811
    handler = partial(SimpleHTTPRequestHandler, directory=built.parents[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home, wrong = f"http://127.0.0.1:{server.server_port}/course/docs/", []

        def guard(route):
            if route.request.url.startswith(home):
                return route.continue_()
            wrong.append(route.request.url)
            route.abort()

        page = chromium.new_page(viewport={"width": 1400, "height": 900})
        try:
            page.route("**", guard)
            page.on("pageerror", lambda error: wrong.append(error))
            page.on("response", lambda answer: answer.status < 400 or wrong.append(answer.url))
            page.goto(home)
            page.get_by_placeholder("Search").fill("GradScaler")
            page.keyboard.press("Enter")
            results = page.locator("#search-results")
            expect(results.get_by_role("link", name="Mixed precision").first).to_be_visible()
            results.get_by_role("link", name="opscope.optim.GradScaler", exact=True).click()
            expect(page.locator("dt:target + dd")).to_contain_text("Scales the loss up")
        finally:
            page.close()
            server.shutdown()
    assert wrong == []
