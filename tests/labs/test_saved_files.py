"""The check of a saved file. With nbgrader, test_handouts.py compares it with grading."""

import json
import logging
import sys

import pytest

from opscope.cli.handouts import student_copy
from opscope.labs import check, check_saved, puzzle, submitter
from opscope.labs.marking import IMPORTS
from opscope.labs.slicing import run, statements_of, versions
from tests.labs.hand_ins import CLASS, Work, hand_in
from tests.labs.solutions import SOURCES, code_of, grade_id, solutions

BLANK = student_copy(SOURCES[8].read_bytes())


@pytest.mark.parametrize("student", ["scratch cells", "deleted answer", "two notebooks", "empty"])
def test_the_check_finds_the_file_and_says_why(student, tmp_path, monkeypatch):
    lab, _, score, cause = CLASS[student]
    hand_in(student, student_copy(SOURCES[lab - 1].read_bytes()), tmp_path)
    monkeypatch.chdir(tmp_path)
    marks = check_saved(lab, student)
    assert marks.score == score and cause in repr(marks)
    assert ("Colab" in repr(marks)) == (student == "empty")


def test_the_running_notebook_counts_and_an_unsaved_edit_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "solved.ipynb").write_bytes(Work(9, "me", BLANK).saved())
    (tmp_path / "mine & co.ipynb").write_bytes(BLANK)
    live, _ = run(statements_of("a cell", "def bug():\n    return {}"))
    for name, value in {"__session__": "labs/mine & co.ipynb", "bug": live["bug"]}.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    marks = check_saved(9, "me")
    assert marks.score == 0 and "The bug that you last ran is not in the file" in repr(marks)
    assert "mine &amp; co" in marks.html()


def test_an_empty_name_earns_nothing_for_the_puzzles(tmp_path):
    (file := tmp_path / "mine.ipynb").write_bytes(Work(9, "", BLANK).saved())
    marks = check_saved(9, "", file)
    assert marks.score == 6 and "NAME is not set in the file" in repr(marks)


def test_a_file_that_only_the_student_has_does_not_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    saved = json.loads(Work(9, "me", BLANK).saved())
    for cell in saved["cells"]:
        source = "".join(cell["source"])
        cell["source"] = source.replace("def bug():", "def bug():\n    open('notes.txt').close()")
    (tmp_path / "mine.ipynb").write_text(json.dumps(saved))
    monkeypatch.setattr(sys.modules["__main__"], "bug_verdict", True, raising=False)
    marks = check_saved(9, "me")
    assert marks.score == 8 and "notes.txt" in repr(marks) and "from the file alone" in repr(marks)


@pytest.mark.parametrize(
    "cells",
    [
        ["x = []", "x.append(1)", "x += [2]", "def f(): return len(x)"],
        ["x = 0", "def add():\n    global x\n    x += 1", "add(); add()", "f = lambda: x"],
        ["len = 5", "del len", "def f(): return len('ab')"],
        ["x = {}", "t = x\nt['n'] = 2", "def f(): return x['n']"],
        ["def f(): return f.n", "f.n = 2"],
        ["from math import *", "class C:\n    n = floor(2.5)", "def f(a: Unknown = 0): return C.n"],
        ["x = {}", "for i in range(2): x[i] = i", "%time f = lambda: sum(1 for _ in x)"],
        ["try:\n    import google.colab\nexcept ImportError:\n    f = lambda: 2"],
    ],
)
def test_a_slice_has_all_that_an_answer_needs_and_no_scratch(cells):
    cells = ["a = input()", *cells, "print(missing)", "exit()"]
    statements = [x for at, cell in enumerate(cells) for x in statements_of(f"cell {at}", cell)]
    namespace, failures = run(next(versions({"f"}, statements)))
    assert namespace["f"]() == 2 and not failures


@pytest.mark.parametrize("lab", range(1, 14))
def test_an_answer_has_the_lab_s_imports_even_if_their_cell_is_gone(lab):
    [cell] = [x for x in code_of(SOURCES[lab - 1].read_bytes()) if grade_id(x) == "imports"]
    theirs, ours = (
        {name for each in statements_of("imports", source) for name in each.writes}
        for source in ("".join(cell["source"]), IMPORTS.get(lab, "import opscope as ox"))
    )
    assert theirs - ours == {"check", "check_saved", "puzzle", "submitter"}


def test_a_name_is_asked_for_except_by_a_solved_lab_s_tests():
    answer = solutions(9)["bug"]
    assert "Set NAME" in check(9, answer, part="bug", name="Your ID").hint
    assert "Set NAME" in puzzle(9, "bug", "your id").story
    assert check(9, answer, part="bug", name=submitter("your id"))


def test_a_log_is_shown_with_the_verdict_and_works_afterwards(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    assert "WARNING:root:here" in check(9, lambda *_: logging.warning("here")).printed
    logging.warning("later")
    assert capsys.readouterr().err == "WARNING:root:later\n"
