"""Handing out and in, through the real commands."""

import csv
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat import v4

from opscope.cli import main
from opscope.labs import check_saved
from tests.labs.hand_ins import CLASS, hand_in
from tests.labs.solutions import SOURCES, code_of

each_lab = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my course")
    assert main(["init", str(folder)]) == 0
    return folder


def python(folder, *arguments, status=0):
    # As in an activated environment: nbgrader starts alembic by name.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command, variables = [sys.executable, "-m", *arguments], os.environ | {"PATH": path}
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True)
    output = (result.stdout + result.stderr).decode(errors="replace")
    assert result.returncode == status, output
    return output


def test_a_student_gets_thirteen_labs_and_no_sources(course):
    assert len(list(course.glob("labs/*.ipynb"))) == 13
    assert not (course / "source").exists()


@each_lab
def test_a_student_s_copy_leaks_nothing(course, source):
    copy = course / "labs" / source.name
    nbformat.validate(nbformat.read(copy, as_version=4))
    cells = code_of(copy.read_bytes())
    assert all(cell["outputs"] == [] and cell["execution_count"] is None for cell in cells)
    locked = [x for x in cells if x["metadata"].get("nbgrader", {}).get("locked")]
    assert locked and all(cell["metadata"]["editable"] is False for cell in locked)
    given = {line.strip() for cell in cells for line in cell["source"]}
    whole = "\n".join("".join(cell["source"]) for cell in code_of(source.read_bytes()))
    secrets = re.findall(r"### BEGIN.*?### END[^\n]*", whole, re.DOTALL)
    assert len(secrets) >= 8
    assert not given & {line.strip() for each in secrets for line in each.splitlines()} - {""}


@each_lab
def test_an_untouched_lab_runs_to_its_end_and_says_what_is_left(course, source, monkeypatch):
    monkeypatch.chdir(course / "labs")
    *cells, last = [
        "".join(x["source"]) for x in code_of((course / "labs" / source.name).read_bytes())
    ]
    namespace = {}
    for cell in cells:
        if "_verdict" not in cell:  # the last cell makes those checks again
            exec(cell, namespace)
    assert [verdict.status for verdict in eval(last, namespace).verdicts] == ["to do"] * 4


def test_init_leaves_a_student_s_work_alone(tmp_path):
    main(["init", str(tmp_path)])
    work = tmp_path / "labs" / SOURCES[0].name
    work.write_text("my work")
    assert main(["init", str(tmp_path), "--instructor"]) == 0
    assert work.read_text() == "my work"
    assert (tmp_path / "source" / SOURCES[0].stem / work.name).read_bytes() == SOURCES[
        0
    ].read_bytes()


def test_pytest_in_a_course_folder_notices_a_changed_reason_and_a_changed_picture(course):
    pytest.importorskip("nbval")
    notebook = json.loads(SOURCES[1].read_bytes())
    notebook["cells"] = notebook["cells"][:6]
    text = json.dumps(notebook)
    edits = {
        "same": text,
        "reason": text.replace("falls back to", "drops back to"),
        "picture": text.replace("<svg ", "<svg opacity='0.5' "),
    }
    (course / "mine").mkdir()
    for name, edited in edits.items():
        (course / "mine" / f"{name}.ipynb").write_text(edited, encoding="utf-8")
    output = python(course / "mine", "pytest", "-rf", status=1)
    assert set(re.findall(r"^FAILED \S*?(\w+)\.ipynb", output, re.MULTILINE)) == {
        "reason",
        "picture",
    }


def test_pytest_notices_that_the_input_of_a_lone_stepper_has_changed(course):
    pytest.importorskip("nbval")
    source = "import opscope as ox\nox.trace(lambda: ox.tensor([1.0, 2.0]) * 2)"
    (folder := course / "stepper").mkdir()
    notebook = v4.new_notebook(cells=[v4.new_code_cell(source)])
    NotebookClient(notebook).execute(env=os.environ | {"OPSCOPE_LAYOUT": "wasi"})
    # The second cell is saved with the output of the first, and has another input.
    stale = v4.new_code_cell(source.replace("2.0", "3.0"), execution_count=2)
    stale.outputs = notebook.cells[0].outputs
    notebook.cells.append(stale)
    nbformat.write(notebook, folder / "mine.ipynb")
    assert "1 failed, 1 passed" in python(folder, "pytest", status=1)


def test_thirty_hand_ins_get_the_scores_that_their_own_checks_promised(tmp_path, monkeypatch):
    pytest.importorskip("nbgrader", reason="nbgrader is in the extra teach, in a venv of its own")
    assert main(["init", str(tmp_path), "--instructor"]) == 0
    # An instructor's other notebooks are still graded, by nbgrader alone.
    test = {"grade": True, "grade_id": "sum", "points": 7, "schema_version": 3}
    metadata = {"nbgrader": test | {"locked": True, "solution": False}}
    other = v4.new_notebook(cells=[v4.new_code_cell("assert 1 + 1 == 2", metadata=metadata)])
    for folder in tmp_path / "source/other", tmp_path / "submitted/logs/other":
        folder.mkdir(parents=True)
        nbformat.write(other, folder / "other.ipynb")
    python(tmp_path, "nbgrader", "generate_assignment", "*")
    folders = {}
    for number, (student, (lab, *_)) in enumerate(CLASS.items()):
        source = SOURCES[lab - 1]
        # Work counts the same from nbgrader's release and from `opscope init`.
        copy = tmp_path / (f"release/{source.stem}" if number % 2 else "labs") / source.name
        folders[student] = tmp_path / "submitted" / student / source.stem
        hand_in(student, copy.read_bytes(), folders[student])

    with ThreadPoolExecutor() as pool:
        grading = pool.submit(python, tmp_path, "nbgrader", "autograde", "*")
        promised = {}
        for student, folder in folders.items():
            monkeypatch.chdir(folder)
            is_fatal = student == "crashing answer"  # its own check would have ended its kernel
            promised[student] = 5 if is_fatal else check_saved(CLASS[student][0], student).score
        log = grading.result()
    python(tmp_path, "nbgrader", "export")
    with (tmp_path / "grades.csv").open(newline="") as file:
        rows = {(row["student_id"], row["assignment"]): row for row in csv.DictReader(file)}
    graded = {student: float(rows[student, x.name]["score"]) for student, x in folders.items()}
    assert graded == promised == {student: score for student, (_, _, score, _) in CLASS.items()}
    assert float(rows["logs", "other"]["score"]) == 7
    assert len(graded) > 30 and {lab for lab, *_ in CLASS.values()} == set(range(1, 14))
    for student, (*_, cause) in CLASS.items():
        assert re.search(f"{student}, .*{re.escape(cause)}", log), student

    python(tmp_path, "nbgrader", "generate_feedback", SOURCES[0].stem)
    pages = {x.parts[-3]: x.read_text(encoding="utf-8") for x in tmp_path.glob("feedback/*/*/*")}
    assert "Score: 10.0 / 10.0" in pages["colab"] and "cut short" in pages["truncated"]


@each_lab
def test_a_source_is_stored_solved_and_worth_ten_points(source):
    cells = code_of(source.read_bytes())
    # nbval does not compare the outputs of a cell that has no count.
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[-1]["outputs"][0]["data"]["text/plain"][1:] == ["Nothing is left to do."]
    assert sum(cell["metadata"].get("nbgrader", {}).get("points", 0) for cell in cells) == 10
    assert "application/vnd.jupyter.widget" not in source.read_text(encoding="utf-8")
