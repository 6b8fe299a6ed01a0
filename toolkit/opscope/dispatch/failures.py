"""Turn whatever a kernel raised into an error that names the op and its inputs."""

from collections.abc import Iterable
from typing import Any

from opscope.core import errors
from opscope.scope.snapshot import summarize

# The first row that fits gives the class of the new error, and what to try.
_KINDS: list[tuple[type[Exception], type[errors.OpscopeError], str]] = [
    (errors.PolicyError, errors.PolicyError, ""),
    (errors.TripLimitError, errors.TripLimitError, ""),
    (errors.DeviceError, errors.DeviceError, "A copy between places is missing before this op."),
    (MemoryError, errors.KernelMemoryError, "Try smaller inputs."),
    (IndexError, errors.KernelIndexError, "Check the indices against the shapes above."),
    (ValueError, errors.KernelValueError, "Check the shapes above against what the op needs."),
    (Exception, errors.KernelError, ""),
]


def kernel_error(
    name: str, error: Exception, inputs: Iterable[tuple[str, Any]], where: str = ""
) -> errors.OpscopeError:
    kind, advice = next((new, advice) for old, new, advice in _KINDS if isinstance(error, old))
    if kind is errors.KernelValueError and not any(
        x in str(error) for x in ("shape", "dim", "axis")
    ):
        advice = ""
    blame = "" if kind is errors.PolicyError else f"{name} failed: "
    lines = [blame + (str(error).strip() or type(error).__name__), where]
    lines += [f"  {label} is {_describe(data)}" for label, data in dict(inputs).items()]
    return kind("\n".join(line for line in [*lines, advice] if line))


def _describe(data: Any) -> str:
    if data is None:
        return "empty"
    summary = summarize(data)
    return f"{summary}: {summary.preview}" if summary.preview else str(summary)
