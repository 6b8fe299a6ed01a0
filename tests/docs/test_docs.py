import importlib.util
import re
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = [*ROOT.glob("toolkit/**/*.py"), *ROOT.glob("tests/**/*.py")]
WITHOUT = {
    "torch": "PyTorch is not installed: run make test-torch",
    "llvmlite": "llvmlite is not installed: run make test-native",
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def extra_for(source):
    """Return the package that an example needs besides opscope, if any."""
    if re.search(r"^(import|from) torch\b", source, re.MULTILINE):
        return "torch"
    return "llvmlite" if 'mode="native"' in source else None


def scripts():
    """A page's examples build on each other. Those before an extra comes in also run without it."""
    for page in PAGES:
        blocks = examples(page)
        plain = list(takewhile(lambda block: not extra_for(block), blocks))
        if plain:
            yield pytest.param(plain, printed(page) if plain == blocks else "", id=page.name)
        if plain != blocks:
            extra = extra_for(blocks[len(plain)])
            marks = [pytest.mark.native] * (extra == "llvmlite")
            yield pytest.param(blocks, printed(page), id=f"{page.name} with {extra}", marks=marks)


def printed(page):
    """Return what the page says that its examples print."""
    return "".join(re.findall(r"```\n\n```text\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def python(folder, source):
    """Run in a process of its own, since some examples add ops and kernels."""
    script = folder / "example.py"
    script.write_text(
        f"import sys; sys.path[:0] = {[str(ROOT / 'toolkit'), str(ROOT)]}\n{source}", "utf-8"
    )
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(("blocks", "expected"), list(scripts()))
def test_the_examples_run(blocks, expected, tmp_path):
    for extra in filter(None, map(extra_for, blocks)):
        if importlib.util.find_spec(extra) is None:
            pytest.skip(WITHOUT[extra])
    output = python(tmp_path, "\n".join(blocks))
    assert expected in ("", output)


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("notebooks/**/*.ipynb"))], ids=lambda page: page.name
)
def test_the_source_files_that_are_named_exist(page):
    named = re.findall(r"`(?!python/paddle)([\w/]+\.py)`", page.read_text("utf-8"))
    if page.name == "glossary.md" or page.suffix == ".ipynb":  # these name Paddle's files too
        named = [name for name in named if "/" in name]
    assert [name for name in named if not any(file.match(name) for file in SOURCES)] == []


def test_each_stop_of_the_tour_names_what_is_in_its_file():
    tour = (ROOT / "docs/tour.md").read_text("utf-8")
    stops = re.findall(r"### [^\n]*: `(.*?)`\n(.*?)(?=\n##)", tour, re.DOTALL)
    assert len(stops) == 10
    for file, text in stops:
        source = (ROOT / "toolkit/opscope" / file).read_text("utf-8")
        assert all(name in source for name in re.findall(r"`(_[a-z_]+[a-z])`", text)), file


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("table", ["op_table", "onnx_table"])
def test_the_table_of_ops_is_current(tmp_path, table):
    check = "assert PAGE.read_text('utf-8') == page(), 'run make docs'"
    python(tmp_path, f"from tests.docs.{table} import PAGE, page\n{check}")
