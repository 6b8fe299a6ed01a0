"""The lessons as a reader first meets them: stored, untrusted, and with no kernel."""

import base64
import json
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import nbformat
import pytest
from nbconvert import HTMLExporter

from tests.notebooks.refresh import BLANK, NOTEBOOKS, PREDICTION, shipped, tidy

IMG = re.compile(r'<img [^>]*?src="data:image/svg\+xml;base64,([A-Za-z0-9+/=]+)"')
MACHINE_PATH = re.compile(r"/(home|Users|tmp|work|root|usr|opt|var)/|site-packages|\b[A-Z]:\\\\")
ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")
LINK = re.compile(r"\]\(([^):]+)\)")
MAX_BYTES = 300_000


@pytest.fixture(params=shipped(), ids=lambda path: path.stem)
def path(request):
    return request.param


@pytest.fixture
def notebook(path):
    return read(path)


def read(path):
    return nbformat.read(path, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def pictures(notebook):
    bundles = [output.get("data", {}) for output in outputs(notebook)]
    return [bundle for bundle in bundles if is_picture(bundle)]


def is_picture(bundle):
    return "image/svg+xml" in bundle or bool(re.search("<(svg|img)", bundle.get("text/html", "")))


def decoded(html):
    return [base64.b64decode(data).decode() for data in IMG.findall(html)]


def test_it_is_valid_and_small(path, notebook):
    nbformat.validate(notebook)
    assert path.stat().st_size < MAX_BYTES


def test_every_cell_was_run_once_and_in_order(notebook):
    # nbval does not compare the outputs of a cell that has no count.
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))


def test_it_is_stored_as_refresh_leaves_it(path, notebook):
    tidy(notebook)
    assert notebook == read(path), "Run tests/notebooks/refresh.py on it."


def test_no_widget_is_stored(path, notebook):
    assert "widgets" not in notebook.metadata
    assert "application/vnd.jupyter.widget" not in path.read_text(encoding="utf-8")


def test_no_cell_failed_or_warned(notebook):
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"


def test_nothing_tells_of_one_machine(notebook):
    stored = json.dumps(notebook)
    drawings = [svg for each in pictures(notebook) for svg in decoded(each["text/html"])]
    # Base64 can spell anything, so pictures are searched once they are decoded.
    for text in [re.sub(r"base64,[A-Za-z0-9+/=]+", "", stored), *drawings]:
        assert not MACHINE_PATH.findall(text)
        assert not ADDRESS.findall(text)


def test_each_picture_shows_in_an_untrusted_notebook(notebook):
    assert pictures(notebook)
    for picture in pictures(notebook):
        html = picture["text/html"]
        assert not re.search("<(svg|iframe|script)", html)  # JupyterLab would strip these
        tags = {ElementTree.fromstring(svg).tag for svg in decoded(html)}
        assert tags == {"{http://www.w3.org/2000/svg}svg"}
        assert picture["text/plain"].strip()


def test_the_html_export_shows_every_picture(notebook):
    page, _ = HTMLExporter().from_notebook_node(notebook)
    stored = [svg for each in pictures(notebook) for svg in decoded(each["text/html"])]
    exported = decoded(page)
    assert len(exported) >= len(stored)
    assert set(stored) <= set(exported)


def test_each_prediction_has_a_hidden_answer(notebook):
    cells = notebook.cells
    asking = [i for i, cell in enumerate(cells) if PREDICTION.search(cell.source)]
    assert asking
    for i in asking:
        assert "<details><summary>" in PREDICTION.split(cells[i].source)[-1]
        answering = next(cell for cell in cells[i:] if cell.cell_type == "code")
        assert answering.metadata.jupyter.outputs_hidden
        assert answering.outputs[0].data == BLANK


def test_links_lead_somewhere(path, notebook):
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for target in LINK.findall(prose):
        assert (path.parent / unquote(target)).exists()


def test_the_contents_list_every_notebook():
    contents = (NOTEBOOKS / "README.md").read_text(encoding="utf-8")
    listed = {NOTEBOOKS / target for target in LINK.findall(contents)}
    labs = (NOTEBOOKS / "labs").glob("*.ipynb")
    assert shipped()
    assert {path for path in listed if path.suffix == ".ipynb"} == {*shipped(), *labs}


def test_each_shorter_path_has_all_that_its_lessons_and_labs_need():
    def numbers(text):
        spans = re.findall(r"(\d+)(?:–(\d+))?", text)
        return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}

    def rows(page, header):
        lines = page[page.index(header) :].split("\n\n")[0].splitlines()[2:]
        return [line.split("|")[1:-1] for line in lines]

    teaching = (NOTEBOOKS.parent / "docs/teaching.md").read_text(encoding="utf-8")
    needs = {n: numbers(b) for a, b in rows(teaching, "| Lessons | Need") for n in numbers(a)}
    assert set(needs) == set(range(2, len(shipped()) + 1))
    contents = (NOTEBOOKS / "README.md").read_text(encoding="utf-8")
    lesson_of = {int(b): int(a) for a, b in re.findall(r"lessons/(\d+).*labs/(\d+)", contents)}
    for name, lessons, labs, _ in rows(teaching, "| Path |"):
        needed = {each for n in numbers(lessons) - {1} for each in needs[n]}
        assert needed | {lesson_of[lab] for lab in numbers(labs)} <= numbers(lessons), name
