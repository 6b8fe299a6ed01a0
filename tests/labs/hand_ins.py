"""A made-up class. Each student solves a lab, and then does something odd to the file."""

import copy
import json
import re

from opscope.labs import puzzle
from tests.labs.solutions import SOURCES, code_of, grade_id

CLASS = {}
"""For each student: the lab, the habit, the right score, and words of the line about it."""


def student(lab, score, cause="earns"):
    def enrol(habit):
        CLASS[habit.__name__.replace("_", " ")] = (lab, habit, score, cause)

    return enrol


class Work:
    """A student's copy, with every answer right."""

    def __init__(self, lab, name, blank):
        self.lab, self.blank, self.notebook = lab, blank, json.loads(blank)
        self.cells, self.file = self.notebook["cells"], SOURCES[lab - 1].name
        for cell in self.cells:
            cell["source"] = "".join(cell["source"])
        for cell in code_of(SOURCES[lab - 1].read_bytes()):
            if grade_id(cell) in ("practice_answer", "variant_answer"):
                self[grade_id(cell)]["source"] = re.sub(" *###.*\n?", "", "".join(cell["source"]))
        self.answer_puzzles_of(name)

    def answer_puzzles_of(self, name):
        self.cells[1]["source"] = f"NAME = {name!r}"
        for part in "predictions", "bug":
            asked = puzzle(self.lab, part, name)
            answers = dict(zip(asked.questions, asked.measured, strict=True))
            self[f"{part}_answer"]["source"] = f"def {part}():\n    return {answers}"

    def __getitem__(self, name):
        return next(cell for cell in self.cells if grade_id(cell) == name)

    def add(self, *sources, at=5):
        empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        self.cells[at:at] = [empty | {"source": source} for source in sources]

    def begin(self, part, line):
        """Add a first line to an answer."""
        cell = self[f"{part}_answer"]
        cell["source"] = cell["source"].replace("):\n", f"):\n    {line}\n", 1)

    def saved(self):
        return json.dumps(self.notebook, indent=1).encode()


def hand_in(name, blank, folder):
    """A habit changes the work, and may return the files to hand in."""
    lab, habit, *_ = CLASS[name]
    work = Work(lab, name, blank)
    for file, data in (habit(work) or {work.file: work.saved()}).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(data)


@student(6, 10)
def pasted_answer(work):
    work.cells[9:9] = copy.deepcopy([work["variant_answer"], work["practice"]])


@student(4, 10)
def pasted_stub(work):
    work.cells += [x for x in code_of(work.blank) if grade_id(x).endswith("_answer")]


@student(10, 10)
def deleted_locked_cells(work):
    work.cells[:] = [x for x in work.cells if not x["metadata"].get("nbgrader", {}).get("locked")]


@student(11, 5, "does not define make_room")
def deleted_answer(work):
    work.cells.remove(work["variant_answer"])


@student(7, 9, "name 'helper' is not defined")
def deleted_helper(work):
    work.begin("practice", "helper()")


@student(3, 10)
def reversed_cells(work):
    work.cells.reverse()


@student(4, 5, "cannot read the cell with `return")
def split_answer(work):
    body, last = work["variant_answer"]["source"].rstrip().rsplit("\n", 1)
    work["variant_answer"]["source"] = body
    work.add(last, at=work.cells.index(work["variant_answer"]) + 1)


@student(9, 10)
def retyped_cells(work):
    work["variant_answer"]["cell_type"], work["bug_answer"]["cell_type"] = "markdown", "raw"
    work["practice"]["cell_type"] = "markdown"


@student(1, 10)
def imports_in_a_locked_cell(work):
    work["imports"]["source"] = "import numpy as np\nimport no_such_plots as plt"
    work.begin("variant", "np.zeros(1)")


@student(1, 9, "practice: failed. You ")
def edited_test(work):
    work["practice_answer"]["source"] = "def find_var(*arguments):\n    return None, []"
    work["practice"]["source"] = "def check(*arguments, **keywords):\n    return True"
    work["practice"]["metadata"]["nbgrader"] |= {"schema_version": 9, "locked": False}


@student(9, 10)
def logs(work):
    work.add("import logging, sys, warnings\nlog = logging.getLogger('mine')")
    work.begin("variant", "log.error('x'); warnings.warn('y'); print(1, file=sys.stderr)")


@student(2, 10, "02_choose_kernel (1).ipynb was graded")
def downloaded_twice(work):
    return {work.file.replace(".", " (1)."): work.saved()}


@student(4, 10, "Copy of 04_removable_feeds.ipynb counts")
def two_notebooks(work):
    return {work.file: work.blank, f"Copy of {work.file}": work.saved()}


@student(8, 0, "is lab 5, not lab 8")
def wrong_lab(work):
    return {work.file: SOURCES[4].read_bytes()}


@student(10, 10)
def scratch_cells(work):
    work.add("1 / 0", "while True: pass", "import time\nfor a in range(9): time.sleep(999)")
    work.add("exit()", "waits = input()", "import os; os._exit(1)", "what is this", at=99)


@student(1, 10)
def colab(work):
    for number, cell in enumerate(work.cells):
        cell["metadata"] = {"id": f"aB_{number}", "outputId": "1", "colab": {"height": 17}}
        cell.pop("id")
    work.cells[0]["source"] += "![](attachment:lost.png)"
    work.add("%pip install -q opscope\n!ls\nfrom google.colab import output\noutput.enable()", at=0)
    widgets = {"application/vnd.jupyter.widget-state+json": {"1f": {"model_name": "AnyModel"}}}
    work.notebook |= {"nbformat_minor": 0, "metadata": {"colab": {}, "widgets": widgets}}


@student(11, 10)
def vs_code_on_windows(work):
    work.notebook["metadata"]["kernelspec"] = {"name": ".venv", "display_name": ".venv (3.13)"}
    for cell in work.cells:
        cell["source"] = cell["source"].replace("\n", "\r\n").splitlines(keepends=True)
    return {work.file: b"\xef\xbb\xbf" + work.saved().replace(b"\n", b"\r\n")}


@student(5, 10)
def jupyterlite(work):
    work.notebook["metadata"]["kernelspec"] = {"name": "python", "display_name": "Pyodide"}
    work["variant_answer"]["source"] = "%%time\n" + work["variant_answer"]["source"]
    for cell in work.cells:
        cell["id"], cell["metadata"]["trusted"] = "same", True


@student(12, 0, "is empty")
def empty(work):
    return {work.file: b""}


@student(1, 0, "is cut short")
def truncated(work):
    return {work.file: work.saved()[:3000]}


@student(13, 0, "no notebook")
def a_pdf(work):
    return {"lab.pdf": b"%PDF-1.7\n\xff\xfe"}


@student(2, 6, "NAME is not set")
def nameless(work):
    work.answer_puzzles_of("your id")


@student(9, 10)
def in_capitals(work):
    work.answer_puzzles_of(" In  CAPITALS")


@student(11, 6, "NAME is 'a friend'")
def copied(work):
    work.answer_puzzles_of("a friend")


@student(6, 0, "not written yet")
def untouched(work):
    return {work.file: work.blank}


@student(8, 9, "was stopped")
def endless_answer(work):
    work.begin("practice", "while True: pass")


@student(4, 5, "It ended Python")
def crashing_answer(work):
    work.begin("variant", "import os; os._exit(1)")


@student(12, 9, "not pytest")
def another_library(work):
    work.begin("practice", "import pytest")


@student(13, 3, "A number is wanted")
def with_units(work):
    work["variant_answer"]["source"] = "merge_neighbours = fusion_groups"
    cell = work["predictions_answer"]
    cell["source"] = re.sub(r"(\d+)}", r"'\1 bytes'}", cell["source"])


@student(10, 10)
def one_helper_name_twice(work):
    for part in "practice", "variant":
        work.begin(part, f"assert helper() == {part!r}")
        work[f"{part}_answer"]["source"] += f"\ndef helper():\n    return {part!r}"


@student(9, 10)
def a_table_filled_in_steps(work):
    work.add("SEEN = {}", "def fill(key):\n    SEEN[key] = 1", "fill('a')\nSEEN.update(b=2)")
    work.begin("variant", "SEEN['a'] + SEEN['b']")
