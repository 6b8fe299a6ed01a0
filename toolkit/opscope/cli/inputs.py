"""The feeds of a command: from a file, or made up."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opscope.core.errors import FileMissingError, LoadError
from opscope.ir.types import Type

OPEN_SIZE = 2
"""The size that a random input has where the program takes any."""


def read_feeds(file: Path, wanted: Mapping[str, Type]) -> dict[str, Any]:
    """Read one array for each feed, by name. The examples' own files write `x` as `in:x`."""
    if not file.is_file():
        raise FileMissingError(f"There is no file {file}.")
    advice = "Write it with np.savez(file, x=..., y=...), using the names of the feeds."
    if not zipfile.is_zipfile(file):
        raise LoadError(f"{file} is not an .npz file, or is cut off. {advice}")
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise LoadError(f"{file} does not hold plain arrays ({error}). {advice}") from None
    tagged = {name[3:]: array for name, array in arrays.items() if name.startswith("in:")}
    is_example = all(name.startswith(("in:", "out:")) for name in arrays)
    return tagged if is_example and arrays.keys() != wanted.keys() else arrays


def random_feeds(wanted: Mapping[str, Type]) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    return {name: _random(generator, each) for name, each in wanted.items()}


def _random(generator: np.random.Generator, wanted: Type) -> Any:
    sizes = (None,) if wanted.shape is None else wanted.shape
    shape = [OPEN_SIZE if size is None else size for size in sizes]
    if wanted.dtype.kind in "fc":
        return generator.standard_normal(shape).astype(wanted.dtype)
    # One integer is often a count of trips, and many are often indices. Both should be small.
    is_count = wanted.dtype.kind != "b" and wanted.size == 1
    low, high = (2, 4) if is_count else (0, 2)
    return generator.integers(low, high, shape).astype(wanted.dtype)
