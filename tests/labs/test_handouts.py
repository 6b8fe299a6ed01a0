"""Handing out and in, through the real commands."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from opscope.cli import main
from tests.labs.solutions import SOURCES, code_of, grade_id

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
    given = {line.strip() for cell in cells for line in cell["source"]}
    whole = "\n".join("".join(cell["source"]) for cell in code_of(source.read_bytes()))
    secrets = re.findall(r"### BEGIN.*?### END[^\n]*", whole, re.DOTALL)
    assert len(secrets) >= 8
    assert not given & {line.strip() for each in secrets for line in each.splitlines()} - {""}


@each_lab
def test_an_untouched_lab_runs_to_its_end_and_says_what_is_left(course, source):
    *cells, last = [
        "".join(x["source"]) for x in code_of((course / "labs" / source.name).read_bytes())
    ]
    namespace = {}
    for cell in cells:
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
    notebook["cells"] = notebook["cells"][:5]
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


def test_nbgrader_takes_three_submissions_to_the_right_scores(tmp_path):
    pytest.importorskip("nbgrader", reason="nbgrader is in the extra teach, in a venv of its own")
    from opscope.labs import puzzle

    source = SOURCES[5]
    assert main(["init", str(tmp_path), "--instructor"]) == 0
    python(tmp_path, "nbgrader", "generate_assignment", source.stem)
    solved = {grade_id(x): x["source"] for x in code_of(source.read_bytes()) if grade_id(x)}

    def own(part, student):
        asked = puzzle(6, part, student)
        return (
            f"def {part}():\n    return {dict(zip(asked.questions, asked.measured, strict=True))}"
        )

    code = {part: solved[f"{part}_answer"] for part in ("practice", "variant")}
    endless = "def {}(*arguments):\n    while True:\n        pass"
    functions = {"practice": "last_users", "variant": "can_share", "bug": "bug"}
    submissions = {
        "right": code | {part: own(part, "right") for part in ("predictions", "bug")},
        # Its other answers are right for the name in the notebook, which is not the folder's.
        "half": {"variant": code["variant"], "predictions": solved["predictions_answer"]},
        "endless": {part: endless.format(name) for part, name in functions.items()},
    }
    for student, answers in submissions.items():
        # Work counts the same from nbgrader's release and from `opscope init`.
        origin = f"release/{source.stem}" if student == "half" else "labs"
        notebook = json.loads((tmp_path / origin / source.name).read_bytes())
        for cell in notebook["cells"]:
            if grade_id(cell).endswith("_answer"):
                cell["source"] = answers.get(grade_id(cell).split("_")[0], cell["source"])
        folder = tmp_path / "submitted" / student / source.stem
        folder.mkdir(parents=True)
        (folder / source.name).write_text(json.dumps(notebook), encoding="utf-8")
    python(tmp_path, "nbgrader", "autograde", source.stem)
    python(tmp_path, "nbgrader", "export")
    with (tmp_path / "grades.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    scores = {row["student_id"]: (float(row["score"]), float(row["max_score"])) for row in rows}
    assert scores == {"right": (10, 10), "half": (5, 10), "endless": (0, 10)}


@each_lab
def test_a_source_is_stored_solved_and_worth_ten_points(source):
    cells = code_of(source.read_bytes())
    # nbval does not compare the outputs of a cell that has no count.
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[-1]["outputs"][0]["data"]["text/plain"] == ["Nothing is left to do."]
    assert sum(cell["metadata"].get("nbgrader", {}).get("points", 0) for cell in cells) == 10
    assert "application/vnd.jupyter.widget" not in source.read_text(encoding="utf-8")
