"""The files of a course folder: for a student, or for an instructor who grades with nbgrader."""

import json
import re
from pathlib import Path

from opscope.formats.examples import notebooks_folder

SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n.*?### END SOLUTION", re.DOTALL | re.MULTILINE)
HIDDEN_TESTS = re.compile(r"\n? *### BEGIN HIDDEN TESTS\n.*?### END HIDDEN TESTS", re.DOTALL)
STUB = r"\1# YOUR CODE HERE\n\1raise NotImplementedError()"  # the one that nbgrader writes

PYTEST_INI = """\
# With nbval installed, `pytest` runs each notebook here and compares it with its saved outputs.
[pytest]
addopts = --nbval --nbval-current-env
# The notebook in parallel/ needs MPI. Name it to run it.
norecursedirs = .* venv parallel release submitted autograded feedback
"""

CONFTEST = '''\
"""Settings for nbval that must hold from whichever folder pytest is started."""

import os
from pathlib import Path

# Saved pictures match only if one engine laid them all out. Start Jupyter with this set too.
os.environ.setdefault("OPSCOPE_LAYOUT", "wasi")
os.environ.setdefault("TQDM_DISABLE", "1")  # a slow machine would draw progress bars


def pytest_configure(config):
    if not config.option.nbval_sanitize_with:
        config.option.nbval_sanitize_with = str(Path(__file__).with_name("sanitize.cfg"))
'''

NBGRADER_CONFIG = """\
import warnings

c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "opscope"

# nbgrader's use of its database draws three of these for each hand-in, which would bury the log.
warnings.filterwarnings("ignore", "Object of type .* not in session")

# A lab is marked as its last cell marks it, whatever has been done to the file's name and cells.
c.Autograde.exporter_class = "opscope.labs.autograding.LabExporter"

# The checks stop endless Python by themselves. This limit, in seconds for a part, is for the rest.
c.Execute.timeout = 120

# A student's copy has no visible tests, so `nbgrader validate` must heed its last cell.
c.Validator.validate_all = True
"""


def course_files(instructor: bool) -> dict[Path, bytes]:
    """Return each file's contents, by its path in the course folder."""
    source = notebooks_folder()
    files = {Path("pytest.ini"): PYTEST_INI.encode(), Path("conftest.py"): CONFTEST.encode()}
    for file in sorted(source.rglob("*")):
        path = file.relative_to(source)
        if not file.is_file() or any(part[0] in "._" for part in path.parts):
            continue
        files[path] = file.read_bytes()
        if path.parts[0] == "labs" and path.suffix == ".ipynb":
            if instructor:
                files[Path("source", path.stem, path.name)] = files[path]
            files[path] = student_copy(files[path])
    if instructor:
        files[Path("nbgrader_config.py")] = NBGRADER_CONFIG.encode()
    return files


def student_copy(source: bytes) -> bytes:
    """Take out solutions, hidden tests and outputs. nbgrader finds the cells by their metadata."""
    notebook = json.loads(source)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            text = HIDDEN_TESTS.sub("", SOLUTION.sub(STUB, "".join(cell["source"])))
            cell.update(source=text.splitlines(keepends=True), outputs=[], execution_count=None)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()
