"""Mark a saved notebook. A student's last check and the instructor's grading both come here.

Only the text of the cells counts, so it does not matter what an editor has done to their metadata,
or whether they were ever run. Each part is tried in a namespace of its own.
"""

import ast
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from opscope.core.errors import PreconditionError
from opscope.formats.writing import as_path
from opscope.labs.cases import listed
from opscope.labs.checking import (
    LABS,
    PARTS,
    PLACEHOLDER,
    check,
    functions_of,
    is_unset,
    overheard,
    plain_name,
)
from opscope.labs.pictures import Marks, Verdict
from opscope.labs.slicing import Statement, run, statements_of, versions

POINTS = dict(zip(PARTS, (1, 5, 2, 2), strict=True))

RECURSION_LIMIT = 3000

IMPORTS = {
    7: "import opscope as ox; from opscope.autodiff import Names",
    8: "import opscope as ox; from opscope.labs import operand_roles",
    9: "import numpy as np; from opscope import SelectedRows",
    10: "from opscope.streams import Launch",
    11: "from opscope.simulation import Allocator, Block",
    12: "from opscope.dist import Partial, Replicate, Shard, Step",
    13: "import opscope as ox; from opscope.passes import Group",
}
"""What each lab's locked cell gives to the answers. They have it even if that cell is gone."""


class Test(NamedTuple):
    part: str
    points: float
    source: str
    """It raises if the part is wrong. As in a lab's hidden tests, it may leave a `verdict`."""


class HandIn(NamedTuple):
    file: Path
    cells: list[dict[str, Any]]
    """Each has a `cell_type`, its `source` as one string, and what `nbgrader` metadata it had."""


class Attempt(NamedTuple):
    """One test of one file, in plain values that can be sent to a kernel."""

    lab: int
    part: str
    test: str
    name: str
    cells: list[str]


def check_saved(lab: int, name: str, file: str | os.PathLike[str] | None = None) -> Marks:
    """Grade the saved notebook of a lab as the instructor will, for the student with this ID.

    By default it is the notebook that is running, or else the best for this lab in this folder.
    """
    functions_of(lab, "practice")  # it refuses a lab that does not exist
    session = vars(sys.modules["__main__"])
    running = session.get("__vsc_ipynb_file__") or session.get("__session__") or ""
    if file is not None:
        found, notes = hand_ins(lab, [as_path(file)])
    else:
        found, notes = hand_ins(lab, [Path(Path(running).name)])
        found, notes = (found, []) if found else hand_ins(lab, sorted(Path().glob("[!.]*.ipynb")))
    if not found:
        advice = (
            f"Save the notebook, and run this cell again. If it is not in {Path.cwd()}, say where: "
            f'check_saved({lab}, NAME, file="..."). On Colab, download it as .ipynb, and upload '
            "that under Files."
        )
        return Marks(f"No saved notebook of lab {lab} was found", notes=[*notes[:3], advice])

    tests = [Test(part, _points(found[0], part), _test_of(lab, part)) for part in PARTS]
    best, marks = best_marks(lab, found, tests, str(name), lambda each: list(map(attempt, each)))
    marks.notes += _unsaved(lab, best, session)
    for part, verdict in zip(PARTS, marks.verdicts, strict=True):
        if session.get(f"{part}_verdict") and not verdict:
            marks.notes.append(
                f"The {part} passed when you last ran its check, but not from the file alone. "
                "Put all that it needs into its own cell, and save."
            )
    user = os.environ.get("JUPYTERHUB_USER")
    if user and plain_name(user) != plain_name(name):
        marks.notes.append(f"You are logged in as {user}. To hand in here, set NAME to that.")
    if os.environ.get("NBGRADER_EXECUTION") == "validate" and not all(marks.verdicts):
        raise PreconditionError(repr(marks))  # nbgrader's Validate button notices only errors
    return marks


def _test_of(lab: int, part: str) -> str:
    return f"verdict = check({lab}, {listed(functions_of(lab, part))}, part={part!r}, name=NAME)"


def _points(hand_in: HandIn, part: str) -> float:
    """An instructor may have changed them."""
    said = (x["nbgrader"].get("points") for x in hand_in.cells if grade_id(x) == part)
    return next((each for each in said if isinstance(each, int | float)), POINTS[part])


def _unsaved(lab: int, hand_in: HandIn, session: dict[str, Any]) -> Iterator[str]:
    saved = "".join("".join(cell["source"].split()) for cell in hand_in.cells)
    for name in _answers(lab):
        with suppress(KeyError, OSError, TypeError):
            if "".join(inspect.getsource(session[name]).split()) not in saved:
                yield f"The {name} that you last ran is not in the file. Save, and check again."


def _answers(lab: int, parts: Sequence[str] = PARTS) -> list[str]:
    return [name for part in parts for name in functions_of(lab, part)]


def grade_id(cell: dict[str, Any]) -> str:
    return str(cell["nbgrader"].get("grade_id"))


def hand_ins(lab: int, files: Iterable[Path]) -> tuple[list[HandIn], list[str]]:
    """Return the notebooks of this lab, whatever they are called, and why the others are not."""
    found, notes = [], []
    for file in files:
        try:
            data = file.read_bytes()
            cells = [_cell(lab, each) for each in json.loads(data)["cells"]]
        except OSError as error:
            notes.append(f"{file.name} cannot be read: {error.strerror}.")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            why = "is cut short, damaged or no notebook" if data.strip() else "is empty"
            notes.append(f"{file.name} {why}.")
        else:
            if lab in (labs := _labs_in(cells)):
                found.append(HandIn(file, cells))
            else:
                other = f"is lab {labs[0]}, not" if labs else "has no answer to"
                notes.append(f"{file.name} {other} lab {lab}.")
    return found, notes


def _cell(lab: int, saved: Any) -> dict[str, Any]:
    source = re.sub("\r\n?", "\n", "".join(saved.get("source") or ""))
    source = source.encode(errors="replace").decode()  # JSON can hold half of a character
    nbgrader = (saved.get("metadata") or {}).get("nbgrader")
    kind = saved.get("cell_type")
    if _defines(source, _answers(lab)) and "```" not in source:
        kind = "code"  # one stray key turns a cell into text
    nbgrader = nbgrader if isinstance(nbgrader, dict) else {}
    return {"cell_type": kind, "source": source, "nbgrader": nbgrader}


def _defines(source: str, names: Iterable[str]) -> bool:
    return bool(re.search(rf"^(def +({'|'.join(names)}) *\(|({'|'.join(names)}) *=)", source, re.M))


def _labs_in(cells: Sequence[dict[str, Any]]) -> list[int]:
    code = "\n".join(cell["source"] for cell in cells if cell["cell_type"] == "code")
    return [
        lab
        for lab in range(1, len(LABS) + 1)
        if _defines(code, _answers(lab, PARTS[:2])) or f"_verdict = check({lab}," in code
    ]


def best_marks(
    lab: int,
    found: Sequence[HandIn],
    tests: Sequence[Test],
    student: str,
    try_all: Callable[[list[Attempt]], list[Verdict]],
) -> tuple[HandIn, Marks]:
    """Mark each file, and return the best. `try_all` decides where the student's code runs."""
    attempts, notes = [], []
    for hand_in in found:
        cells = [x["source"] if x["cell_type"] == "code" else "" for x in hand_in.cells]
        name, remarks = _name_in(_parsed(cells)[0], student)
        attempts += [Attempt(lab, each.part, each.source, name, cells) for each in tests]
        notes.append(remarks)
    verdicts, points = iter(try_all(attempts)), [each.points for each in tests]
    marks = [
        Marks(hand_in.file.name, [next(verdicts) for _ in tests], points, remarks)
        for hand_in, remarks in zip(found, notes, strict=True)
    ]
    best, its = max(zip(found, marks, strict=True), key=lambda pair: pair[1].score)
    if others := [f"{x.title} ({x.score:g})" for x in marks if x is not its]:
        its.notes.append(f"{its.title} counts, as the best of this lab. Also: {listed(others)}.")
    return best, its


def _name_in(statements: Sequence[Statement], student: str) -> tuple[str, list[str]]:
    """Return the name that picks the puzzles. It is the student's, so a friend's answers fail."""
    values = [getattr(x.node, "value", None) for x in statements if "NAME" in x.writes]
    typed = [str(each.value) for each in values if isinstance(each, ast.Constant)]
    names = [each for each in typed if not is_unset(each)]
    if values and len(typed) == len(values) and not names:
        return PLACEHOLDER, ["NAME is not set in the file, so parts 3 and 4 earn nothing."]
    if names and plain_name(names[-1]) != plain_name(student):
        return student, [
            f"NAME is {names[-1]!r:.60} in the file, but it is graded for {student!r}, who has "
            "other puzzles in parts 3 and 4."
        ]
    return student, []


def _parsed(cells: Sequence[str]) -> tuple[list[Statement], list[str]]:
    """Return the statements, and a line for each cell that is not Python."""
    statements, unread = [], []
    for number, source in enumerate(cells, start=1):
        try:
            statements += statements_of(f"cell {number}", source)
        except (SyntaxError, ValueError, RuntimeError, MemoryError) as error:
            python = "Python {}.{}".format(*sys.version_info)
            line = (getattr(error, "text", None) or source).strip().partition("\n")[0]
            unread.append(f"{python} cannot read the cell with `{line:.80}`: {error}.")
    return statements, unread


def attempt(what: Attempt) -> Verdict:
    """Run a test on what the file defines.

    A name may be defined again further down, in a pasted cell or as another part's helper. So if
    the whole file fails, the test is also tried on the file as far as each earlier cell.
    """
    title = f"Lab {what.lab}, {what.part}"
    given = {"check": check, "submitter": str, "NAME": what.name}
    reads = {name for each in statements_of("the test", what.test) for name in each.reads}
    wanted = reads - {*given, "verdict"}
    answers = wanted & set(_answers(what.lab))
    imports = statements_of("the imports", IMPORTS.get(what.lab, "import opscope as ox"))
    statements, unread = _parsed(what.cells)

    verdicts = []
    for version in versions(wanted, [*imports, *statements]):
        if lacking := sorted(answers - {name for each in version for name in each.writes}):
            break
        if verdict := _verdict(title, what.test, version, given):
            return verdict
        verdicts.append(verdict)
    if not verdicts:
        hint = "" if unread else "Was its cell deleted, or the function renamed?"
        verdicts = [Verdict(title, "failed", f"The file does not define {listed(lacking)}.", hint)]
    latest = min(verdicts, key=lambda each: each.status == "to do")  # but not a pasted stub
    return replace(latest, message="\n".join([latest.message, *unread[:3]]))


def _verdict(title: str, test: str, version: Sequence[Statement], given: dict[str, Any]) -> Verdict:
    with overheard(), _afresh():
        namespace, failures = run(version)
        # The test has a copy, so that a student's own `check` or `verdict` stays as it is.
        namespace = namespace | given | {"verdict": None}
        try:
            exec(test, namespace)
            verdict = Verdict(title, "passed", "The test passed.")
        except (Exception, SystemExit) as error:
            verdict = Verdict(title, "failed", f"The test raised {type(error).__name__}: {error}")
    left = namespace["verdict"]
    if isinstance(left, Verdict) and (verdict or not left):
        verdict = left
    if failures and not verdict:
        return replace(verdict, message="\n".join([verdict.message, *failures[:3]]))
    return verdict


@contextmanager
def _afresh() -> Iterator[None]:
    """The grader has none of a student's other files, nor the limit that their kernel may have."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(RECURSION_LIMIT)
    try:
        with TemporaryDirectory() as empty, chdir(empty):
            yield
    finally:
        sys.setrecursionlimit(limit)
