"""Run the solved labs again and store their outputs, keeping nbgrader's metadata.

python -m tests.labs.refresh [NOTEBOOK ...]
"""

import sys
from pathlib import Path

import nbformat

from tests.labs.solutions import SOURCES
from tests.notebooks.refresh import refresh

KEPT = ("nbgrader", "editable", "deletable", "tags")


def refresh_lab(path):
    metadata = [cell.metadata for cell in nbformat.read(path, as_version=4).cells]
    refresh(path)
    notebook = nbformat.read(path, as_version=4)
    for cell, kept in zip(notebook.cells, metadata, strict=True):
        cell.metadata = nbformat.from_dict({key: kept[key] for key in kept if key in KEPT})
    path.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    for source in [*map(Path, sys.argv[1:])] or SOURCES:
        refresh_lab(source)
        print(f"{source.name}: {source.stat().st_size // 1000} kB")
