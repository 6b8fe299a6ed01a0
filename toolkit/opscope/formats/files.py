"""`load` and `save`: hand a file to the reader or the writer for its format."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

from opscope.core.errors import (
    FileMissingError,
    InvalidArgumentError,
    InvalidTypeError,
    LoadError,
    PreconditionError,
    UnsupportedError,
)
from opscope.core.gc_pause import cycle_collector_paused
from opscope.formats.finding import find_program, refuse_stand_ins
from opscope.formats.npz import read_npz, write_npz
from opscope.formats.paddle import read_paddle
from opscope.formats.text import read_opir, write_opir
from opscope.formats.writing import as_path
from opscope.ir.program import Program

INSTALL_ONNX = 'pip install "opscope[onnx]"'


@runtime_checkable
class Trainable(Protocol):
    """What `to_static` makes of a program."""

    def to_program(self) -> Program: ...


@cycle_collector_paused()
def load(path: str | os.PathLike[str]) -> Program:
    """Read a program: `.onnx`, Paddle's `.json` with its `.pdiparams`, or our `.opir` or `.npz`.

    The path may also be a folder that holds one program, or a file's name without its suffix.
    """
    if isinstance(path, str) and "\n" in path:
        raise LoadError("load takes the path of a file. To read program text, use parse.")
    try:
        file = find_program(as_path(path))
        refuse_stand_ins(file)
        return _READERS[file.suffix.lower()](file)
    except FileMissingError:
        raise
    except OSError as error:
        raise LoadError(f"{error.filename or path} cannot be read: {error.strerror}.") from error


def save(program: Program | Trainable, path: str | os.PathLike[str]) -> None:
    """Write a program: to `.npz` with its weights, or to `.opir` as text alone.

    What `to_static` made of a program is saved with its current parameters. If saving fails, a
    file that was there stays as it was.
    """
    if not isinstance(program, Program | Trainable):
        raise InvalidTypeError(
            f"save takes a Program and then a path, but was given {type(program).__name__} first. "
            "The program of a captured function is f.program(x), and an executor's is exe.program."
        )
    file = as_path(path)
    if file.suffix.lower() not in _WRITERS:
        raise InvalidArgumentError(
            f"{file} must end in .npz, for text and weights, or in .opir, for the text alone."
        )
    current = program if isinstance(program, Program) else program.to_program()
    _WRITERS[file.suffix.lower()](current, file)


def _read_onnx(file: Path) -> Program:
    if importlib.util.find_spec("onnx") is None:
        raise PreconditionError(
            f"Reading {file} needs the onnx package. Install it with: {INSTALL_ONNX}"
        )
    program: Program = importlib.import_module("opscope.formats.onnx").read_onnx(file)
    return program


def _refuse_old_paddle(file: Path) -> Program:
    raise UnsupportedError(
        f"{file} is in the protobuf format of Paddle 2. opscope reads the .json files of Paddle 3: "
        "load the model in Paddle 3 and save it again."
    )


_READERS: dict[str, Callable[[Path], Program]] = {
    ".json": read_paddle,
    ".npz": read_npz,
    ".onnx": _read_onnx,
    ".opir": read_opir,
    ".pdmodel": _refuse_old_paddle,
}
_WRITERS = {".npz": write_npz, ".opir": write_opir}
