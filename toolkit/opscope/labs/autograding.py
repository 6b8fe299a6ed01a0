"""Make `nbgrader autograde` mark a lab as the student's `check_saved` does.

nbgrader by itself trusts a file's name and its cells' metadata, and runs every cell. The course's
`nbgrader_config.py` gives it this exporter, which takes over the reading and the running for a lab.
Any other notebook, and the grade book, late penalties and feedback, are left to nbgrader.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbconvert.exporters import NotebookExporter
from nbformat import v4
from nbgrader.api import Gradebook
from nbgrader.preprocessors import Execute

from opscope.core.errors import PreconditionError
from opscope.labs.checking import PARTS
from opscope.labs.marking import Attempt, HandIn, Test, best_marks, grade_id, hand_ins
from opscope.labs.pictures import Marks, Verdict

SET_UP = """
from opscope.labs.marking import Attempt, attempt

if __import__("sys").platform == "linux":  # one answer must not take the machine's memory
    import resource

    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30 if hard < 0 else min(4 << 30, hard), hard))
"""


class Source(NamedTuple):
    """What `nbgrader generate_assignment` saved of a lab."""

    lab: int
    tests: list[Test]
    metadata: dict[str, dict[str, Any]]
    """What nbgrader expects on each of its cells, by grade_id."""


class LabExporter(NotebookExporter):
    parent: Any
    """nbgrader's `Autograde`, which has listed the files that it found, and not yet read them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.course = course = self.parent.coursedir
        self.sources: dict[tuple[str, str], Source] = {}
        with Gradebook(course.db_url, course.course_id) as gradebook:
            for assignment in gradebook.assignments:
                if fnmatch(assignment.name, course.assignment_id):
                    self._expect(assignment)

    def _expect(self, assignment: Any) -> None:
        """Tell nbgrader that every folder has each lab under its right name."""
        course, labs = self.course, {}
        for notebook in assignment.notebooks:
            if fnmatch(notebook.name, course.notebook_id) and (source := _source_of(notebook)):
                labs[notebook.name] = self.sources[assignment.name, notebook.name] = source
        others = {notebook.name for notebook in assignment.notebooks} - set(labs)
        pattern = course.format_path(course.submitted_directory, course.student_id, assignment.name)
        for folder in filter(os.path.isdir, glob(pattern) if labs else []):  # noqa: PTH207
            kept = [x for x in self.parent.assignments.get(folder, []) if Path(x).stem in others]
            self.parent.assignments[folder] = kept + [f"{folder}{os.sep}{x}.ipynb" for x in labs]

    def register_preprocessor(self, preprocessor: Any, enabled: bool = False) -> Any:
        registered = super().register_preprocessor(preprocessor, enabled)
        if isinstance(registered, Execute):
            self.execute = registered  # it has the course's settings, such as a sandbox
        return registered

    def from_filename(self, filename: str, resources: Any = None, **options: Any) -> Any:
        ids = resources["nbgrader"]
        source = self.sources.get((ids["assignment"], ids["notebook"]))
        if source is None:
            return super().from_filename(filename, resources, **options)
        resources["metadata"] = {"name": ids["notebook"], "path": str(Path(filename).parent)}
        if os.environ.get("NBGRADER_EXECUTION") != "autograde":
            # nbgrader first writes a cleaned copy. Of that, only the kernel's name is needed.
            return self.from_notebook_node(v4.new_notebook(), resources, **options)

        notebook = v4.reads(Path(filename).read_text(encoding="utf-8"))
        hand_in, marks = self._mark(source, notebook.metadata, resources)
        notebook.cells = [*_results(source, marks), *_work(source, hand_in)]
        self.execute.enabled = False
        return self.from_notebook_node(notebook, resources, **options)

    def _mark(self, source: Source, metadata: Any, resources: Any) -> tuple[HandIn | None, Marks]:
        course, ids = self.course, resources["nbgrader"]
        student, name = ids["student"], f"{ids['notebook']}.ipynb"
        folder = Path(course.format_path(course.submitted_directory, student, ids["assignment"]))
        files = [
            file
            for file in sorted(folder.rglob("*"), key=lambda file: (file != folder / name, file))
            if file.is_file() and not any(x[0] == "." for x in file.relative_to(folder).parts)
            if file.name not in ("timestamp.txt", "submission_secret.txt")  # the exchange's own
        ]
        found, notes = hand_ins(source.lab, files)
        if found:
            hand_in, marks = best_marks(
                source.lab,
                found,
                source.tests,
                student,
                lambda x: self._try(x, metadata, resources),
            )
            if hand_in.file != folder / name:
                marks.notes += [f"{hand_in.file.name} was graded in place of {name}.", *notes]
        else:
            why = f"No notebook of lab {source.lab} was handed in."
            verdicts = [Verdict(f"Lab {source.lab}, {x.part}", "failed", why) for x in source.tests]
            points = [each.points for each in source.tests]
            hand_in, marks = None, Marks(name, verdicts, points, notes or ["The folder is empty."])
        lost = [x.in_one_line[:500] for x in marks.verdicts if not x]
        for note in marks.notes:
            self.log.warning("%s, %s: %s", student, ids["assignment"], note)
        for line in [*(lost if found else []), marks.heading]:
            self.log.info("%s, %s: %s", student, ids["assignment"], line)
        return hand_in, marks

    def _try(self, attempts: list[Attempt], metadata: Any, resources: Any) -> list[Verdict]:
        """Make each attempt in nbgrader's kernel. One that hangs or ends it fails alone."""
        verdicts: list[Verdict] = []
        while left := attempts[len(verdicts) :]:
            code = [SET_UP, *(f"display(attempt({x!r}).as_data(), raw=True)" for x in left)]
            script = v4.new_notebook(cells=list(map(v4.new_code_cell, code)), metadata=metadata)
            self.execute.interrupt_on_timeout, self.execute.shutdown_kernel = False, "immediate"
            cause = "It ended Python, or took too much memory."
            try:
                self.execute.preprocess(script, resources)
            except CellTimeoutError:
                cause = f"It was stopped after {self.execute.timeout} seconds."
            except DeadKernelError:
                pass
            set_up, *cells = script.cells
            errors = [x.evalue for x in set_up.outputs if x.output_type == "error"]
            if errors or set_up.execution_count is None:  # it is no fault of the student's
                raise PreconditionError(f"The kernel did not import opscope. {' '.join(errors)}")
            for each, cell in zip(left, cells, strict=True):
                shown = (output.get("data", {}).get("application/json") for output in cell.outputs)
                if data := next(filter(None, shown), None):
                    verdicts.append(Verdict(**data))
                else:
                    verdicts.append(Verdict(f"Lab {each.lab}, {each.part}", "failed", cause))
                    break
        return verdicts


def _source_of(notebook: Any) -> Source | None:
    """A lab is known by its tests, so an instructor may rename it, change them or add some."""
    cells = {cell.name: cell for cell in notebook.source_cells}
    points = {cell.name: cell.max_score for cell in [*notebook.grade_cells, *notebook.task_cells]}
    if not set(PARTS) <= set(points):
        return None
    if not (number := re.search(r"\bcheck\((\d+),", cells["practice"].source)):
        return None
    answers, tasks = (
        {x.name for x in each} for each in (notebook.solution_cells, notebook.task_cells)
    )
    metadata = {
        name: {
            "grade_id": name,
            "grade": name in points and name not in tasks,
            "solution": name in answers,
            "task": name in tasks,
            "locked": cell.locked,
            "checksum": cell.checksum,
            "cell_type": cell.cell_type,
            "schema_version": 3,
            **({"points": points[name]} if name in points else {}),
        }
        for name, cell in cells.items()
    }
    tested = dict.fromkeys([*PARTS, *(x for x in points if x not in answers | tasks)])
    return Source(int(number[1]), [Test(x, points[x], cells[x].source) for x in tested], metadata)


def _results(source: Source, marks: Marks) -> Iterator[Any]:
    """The feedback opens with these. nbgrader gives a test its points unless it shows an error."""
    shown = v4.new_output("display_data", marks._repr_mimebundle_())
    yield v4.new_code_cell(
        "# Your marks. Below are the tests, and then your file.", outputs=[shown]
    )
    for test, verdict in zip(source.tests, marks.verdicts, strict=True):
        outputs = [v4.new_output("display_data", verdict._repr_mimebundle_())]
        if not verdict:
            lost = {"ename": "AssertionError", "evalue": verdict.message}
            outputs.append(v4.new_output("error", **lost, traceback=["No points for this part."]))
        metadata = {"nbgrader": source.metadata[test.part]}
        code = re.sub(r"^(#|NAME = ).*\n?", "", test.source, flags=re.M)  # those are for the source
        yield v4.new_code_cell(code.strip(), outputs=outputs, metadata=metadata)


def _work(source: Source, hand_in: HandIn | None) -> Iterator[Any]:
    """Make the student's cells anew, so that nothing which an editor added can upset nbgrader."""
    tests = {each.part for each in source.tests}
    unclaimed = dict(source.metadata)
    for saved in hand_in.cells if hand_in else []:
        if grade_id(saved) in tests and not re.search(r"^\s*[^#\s]", saved["source"], re.M):
            continue  # it only held the place of a test
        if saved["cell_type"] == "markdown":
            cell = v4.new_markdown_cell(saved["source"].replace("attachment:", "attachment-"))
        else:
            cell = v4.new_code_cell(saved["source"])
        # An instructor can comment on an answer's cell, and grade one by hand.
        own = unclaimed.pop(grade_id(saved), None)
        if own and own["grade_id"] not in tests and own["cell_type"] == cell.cell_type:
            cell.metadata.nbgrader = own
        yield cell
