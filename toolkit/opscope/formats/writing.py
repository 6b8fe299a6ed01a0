"""Write a file so that it is either all new or as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from opscope.core.errors import FileMissingError, InvalidArgumentError, InvalidTypeError, SaveError


def as_path(path: Any) -> Path:
    """Return the path that a user means, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"This takes the path of a file, not {type(path).__name__}.")
    if "\0" in (text := os.fsdecode(path)):
        raise InvalidArgumentError(f"The path {text!r:.100} holds a null character.")
    # Path.expanduser fails on a name such as ~draft.opir, which a shell leaves alone.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def write_text(file: Path, text: str) -> None:
    with replacing(file) as stream:
        stream.write(text.encode())


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Yield a stream to a draft beside the file, which takes the file's place once it is whole."""
    try:
        target = writable_target(file)
        draft = target.with_name(f".opscope-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as stream:
                if target.exists():  # first, so that private data is never readable by others
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())  # or a power cut could keep the new name without data
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except (FileMissingError, SaveError):
        raise
    except OSError as error:
        raise SaveError(f"{file} was not written: {error.strerror or error}.") from error


def writable_target(file: Path) -> Path:
    """Return the file that a write would replace. A link stays, and what it leads to is written."""
    target = Path(os.path.realpath(file))
    if not target.parent.is_dir():
        folder = target.parent if file.is_symlink() else file.parent
        raise FileMissingError(f"There is no folder {folder} to write into.")
    if os.path.lexists(target) and not target.is_file():
        kind = "a folder" if target.is_dir() else "not a plain file"
        raise SaveError(f"{file} was not written: it is {kind}.")
    if target.exists() and not os.access(target, os.W_OK):
        raise SaveError(f"{file} was not written: it is read-only.")
    return target
