"""Every error that opscope raises on purpose. Each is also the built-in error that fits it."""

import difflib
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np


class OpscopeError(Exception):
    """The base of all opscope errors."""

    trace: Any = None
    """What had been recorded when the error struck, if a run was being recorded."""

    op: Any = None
    """The operation that failed, once the message names it."""


class InvalidArgumentError(OpscopeError, ValueError):
    """An argument has the right type and a value that cannot work."""


class OutOfRangeError(InvalidArgumentError, OverflowError):
    """A number does not fit the dtype that it is to have."""


class InvalidTypeError(OpscopeError, TypeError):
    """An argument has the wrong type, or a tensor has a dtype that its op does not take."""


class NotFoundError(OpscopeError, LookupError):
    """A variable, op or kernel does not exist."""


class AlreadyExistsError(OpscopeError, ValueError):
    """A name is taken."""


class PreconditionError(OpscopeError, RuntimeError):
    """Something is not in the state that the call needs."""


class ProgramError(OpscopeError, ValueError):
    """A program breaks a rule of the IR."""


class ShapeError(ProgramError):
    """Shapes that cannot work together."""


class ParseError(ProgramError):
    """Program text that cannot be read. Lines and columns count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class LoadError(OpscopeError, ValueError):
    """A file is not what it should be."""


class UnsupportedError(LoadError):
    """A file or a call is sound, but uses something that opscope does not have here."""


class FileMissingError(OpscopeError, FileNotFoundError):
    """A file is not there."""


class SaveError(OpscopeError, OSError):
    """A file could not be written. What was there before is unchanged."""


class FeedError(OpscopeError, ValueError):
    """The feeds do not fit the program."""


class FeedTypeError(FeedError, TypeError):
    """A feed holds the wrong kind of data."""


class KernelError(OpscopeError, RuntimeError):
    """An instruction failed while it ran."""


class KernelValueError(KernelError, ValueError):
    """An instruction failed on the shapes or values that it was given."""


class LinAlgError(KernelValueError, np.linalg.LinAlgError):
    """A matrix is singular, or in another way not what linear algebra needs."""


class KernelIndexError(KernelError, IndexError):
    """An instruction failed on an index out of range."""


class KernelMemoryError(KernelError, MemoryError):
    """An instruction ran out of memory."""


class TripLimitError(OpscopeError, RuntimeError):
    """A loop reached `max_trips`."""

    @classmethod
    def after(cls, trips: int) -> "TripLimitError":
        return cls(
            f"its condition is still true after {trips:,} trips, which is max_trips. If the loop "
            "does end, pass a larger max_trips."
        )


class DeviceError(OpscopeError, RuntimeError):
    """A device is missing, or data is on the wrong one."""


class GradientError(OpscopeError, RuntimeError):
    """A gradient cannot be computed."""


class GradientWarning(UserWarning):
    """A gradient may lack some terms, because a value left the tape on its way to the loss."""


class CaptureError(OpscopeError, TypeError):
    """A function does something that a program cannot express."""


class AliasError(OpscopeError, RuntimeError):
    """An array is read after a write that NumPy might or might not have shown in it."""


class IndexingError(OpscopeError, IndexError):
    """An index of a kind that NumPy would refuse too."""


class PolicyError(OpscopeError, RuntimeError):
    """A policy that was passed in gave an answer that cannot work."""


class RaceError(PolicyError):
    """Two streams may use one buffer at the same time, and one of them writes."""


def whole_number(name: str, given: Any) -> int:
    is_real = isinstance(given, numbers.Real)
    if not is_real or not 0 <= given < 2**63 or given % 1:
        what = "below 2**63" if is_real and given >= 2**63 else "a whole number, 0 or more"
        raise InvalidArgumentError(f"{name} must be {what}, not {given!r}.")
    return int(given)


def did_you_mean(name: object, known: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that suggests the nearest known name, or nothing."""
    by_lowercase = {option.lower(): option for option in known}
    typed = str(name).lower()[:100]
    shuffled = [option for option in by_lowercase if sorted(option) == sorted(typed)]
    nearest = difflib.get_close_matches(typed, shuffled or by_lowercase, n=1)
    return f" Did you mean {prefix}{by_lowercase[nearest[0]]}?" if nearest else ""
