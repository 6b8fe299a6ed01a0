"""The labs' own solutions, read from the notebooks, which are their only home."""

import functools
import json

from opscope.formats.examples import notebooks_folder

SOURCES = sorted((notebooks_folder() / "labs").glob("*.ipynb"))


def code_of(notebook):
    cells = json.loads(notebook)["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def grade_id(cell):
    return cell["metadata"].get("nbgrader", {}).get("grade_id", "")


@functools.cache
def solutions(lab):
    namespace = {}
    for cell in code_of(SOURCES[lab - 1].read_bytes()):
        if grade_id(cell).endswith(("imports", "_answer")):
            exec("".join(cell["source"]), namespace)
    return namespace
