"""The built site, as a student meets it. By default that is one lesson and one lab."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from opscope.cli import main
from opscope.labs import submitter
from tests.labs.solutions import SOURCES, code_of, grade_id
from tests.site.visiting import Host, Student
from tests.views.conftest import BROWSER_OPTIONS, ROOT, SECONDS

LESSONS = sorted(ROOT.glob("notebooks/lessons/*.ipynb"))
GRADED = SOURCES[0]


def pytest_generate_tests(metafunc):
    whole = metafunc.config.getoption("whole_site")
    for name, files in {"lesson": LESSONS, "lab": SOURCES}.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, files if whole else files[:1], ids=lambda path: path.stem)


def python(folder, *arguments):
    # As in an activated environment: nbgrader starts alembic by name.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, check=True)


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    if not request.config.getoption("require_site"):
        pytest.skip("building the site downloads Pyodide, so only `make test-site` does it")
    folder = tmp_path_factory.mktemp("outside the checkout")
    python(folder, "opscope", "site", "my site")
    return folder / "my site"


@pytest.fixture(scope="module")
def browser(site):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium itself would ask Google about each text box, whatever the page.
        options = [*BROWSER_OPTIONS, "--disable-features=AutofillServerCommunication"]
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=path, args=options)


@pytest.fixture
def student(browser, site):
    with Host(site) as host:
        student = Student(browser, host)
        yield student
        student.page.context.close()
        host.shutdown()
    assert (host.outside, host.not_found, student.errors) == ([], [], [])


def text_of(cell):
    """What a cell printed, and the plain text of what it showed."""
    texts = [x.get("text") or x["data"].get("text/plain", "") for x in cell["outputs"]]
    return "".join("".join(text) for text in texts)


def test_the_site_has_what_init_writes_and_nothing_of_this_machine(site, tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    for file in filter(Path.is_file, tmp_path.glob("*/**/*")):
        assert (site / "files" / file.relative_to(tmp_path)).read_bytes() == file.read_bytes()
    [packed] = site.glob("python/opscope-*.zip")
    with zipfile.ZipFile(packed) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert not [name for name in contents if name.endswith((".ipynb", ".pyc"))]
    contents |= {file: file.read_bytes() for file in site.rglob("*") if file.is_file()}
    del contents[site / "python/pyodide.asm.wasm"]  # its C library has a name like ours
    for folder in ROOT, sys.prefix, site.parent, Path(tempfile.gettempdir(), "tmp"):
        assert [name for name, data in contents.items() if os.fsencode(folder) in data] == []


def test_every_link_on_the_first_page_leads_somewhere(student, site):
    student.page.goto(student.host.url)
    links = student.page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
    files = {link.replace("lab/index.html?path=", "files/") for link in links if link[0] != "#"}
    assert len(files) == len(LESSONS) + len(SOURCES) + 2
    assert all((site / file).is_file() for file in files)
    student.page.get_by_role("link", name="Docs").click()
    student.page.get_by_placeholder("Search").wait_for()


def test_a_worker_s_request_to_another_address_would_be_noticed(student):
    other = f"http://localhost:{student.host.server_port}/"  # the same server, by another name
    student.page.goto(student.host.url)
    in_a_worker = """(url) => new Promise((done) => {
        const script = `fetch("${url}").catch(() => {}).then(() => postMessage(0))`;
        new Worker(URL.createObjectURL(new Blob([script]))).onmessage = () => done();
    })"""
    student.page.evaluate(in_a_worker, other)
    assert student.host.outside.pop() == other


def test_a_lesson_runs_and_its_steppers_step(student, lesson):
    from playwright.sync_api import expect

    expect.set_options(timeout=SECONDS * 1000)
    student.open(lesson)
    cells, stored = student.run_all(), code_of(lesson.read_bytes())
    assert "vnd.jupyter.widget" not in str(cells)  # after a reload, that is "model not found"
    slots = student.page.locator("opscope-slot")
    expect(slots).to_have_count(str(cells).count("<opscope-slot "))
    for slot in slots.all():
        slot.scroll_into_view_if_needed()
        view = slot.locator(".ox-view")
        expect(view).to_be_visible()
        if view.get_attribute("data-step") is not None:
            view.press("Home")
            first = view.get_attribute("data-step")
            view.press("ArrowRight")
            expect(view).not_to_have_attribute("data-step", first)
    if lesson == LESSONS[0]:
        assert list(map(text_of, cells)) == list(map(text_of, stored))
        expect(slots.first.locator("svg .ox-current")).to_be_visible()
        slots.first.locator(".ox-view").press("Home")
        slots.first.locator(".ox-view").press("v")  # the inspector asks the kernel for these
        expect(slots.first.locator("td[data-index]")).to_have_text(["2", "4", "6"])
        student.wait_for_autosave()
        student.reload()
        assert student.cells() == cells
        expect(slots.first.locator("img")).to_be_attached()
        student.open(LESSONS[1])
        expect(student.page.get_by_role("main").get_by_role("tab")).to_have_text([LESSONS[1].name])


def test_a_solved_lab_survives_a_reload_and_earns_what_it_does_on_a_desktop(student, lab, tmp_path):
    stored, name = code_of(lab.read_bytes()), submitter("your id")
    student.open(lab)
    student.write(stored[0], f"NAME = {name!r}")
    for cell in stored:
        if grade_id(cell).endswith("_answer"):
            student.write(cell, cell["source"])
    student.wait_for_autosave()
    student.reload()
    cells = student.run_all()
    assert list(map(text_of, cells)) == list(map(text_of, stored))  # puzzles and verdicts
    assert "earns 10 of 10 points" in text_of(cells[-1])
    if lab == GRADED:
        assert main(["init", str(tmp_path), "--instructor"]) == 0
        student.download(tmp_path / "submitted" / name / lab.stem)
        python(tmp_path, "nbgrader", "generate_assignment", lab.stem)
        python(tmp_path, "nbgrader", "autograde", lab.stem)
        python(tmp_path, "nbgrader", "export")
        [row] = csv.DictReader((tmp_path / "grades.csv").read_text().splitlines())
        assert (row["student_id"], row["score"]) == (name, "10.0")
