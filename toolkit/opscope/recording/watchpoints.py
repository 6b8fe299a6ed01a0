"""`keep` and `stop_when`: what a user asks of a trace about particular values.

A condition is asked about each value as soon as that is made. In eager code it is asked just before
the next op, since only then has the value its name.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from opscope.core.errors import InvalidTypeError, PolicyError
from opscope.core.events import Event, Reason, unheard
from opscope.ir.names import bare_name
from opscope.recording.contents import on_host
from opscope.recording.nonfinite import Seen

Condition = Callable[..., Any]
StopWhen = Condition | Mapping[str, Condition] | None


class Stopped(BaseException):
    """Ends a run. It is no `Exception`, so the user's `except Exception` lets it pass."""


class Watchpoints:
    def __init__(self, keep: str | Iterable[str] = (), stop_when: StopWhen = None) -> None:
        names = [keep] if isinstance(keep, str) else keep
        names = list(names) if isinstance(names, Iterable) else [names]
        if not all(isinstance(name, str) for name in names):
            raise InvalidTypeError(f"keep takes names, as in keep=['y', 'w.grad'], not {keep!r}.")
        self.keep = tuple(bare_name(name, ()) for name in names)
        self._by_name: dict[str, Condition] = {}
        self._for_all: Condition | None = None
        if isinstance(stop_when, Mapping) and all(map(callable, stop_when.values())):
            self._by_name = {bare_name(str(name), ()): x for name, x in stop_when.items()}
        elif callable(stop_when):
            self._for_all = stop_when
        elif stop_when is not None:
            raise InvalidTypeError(
                "stop_when takes a function of a value, a function of a name and a value, or a "
                f"dict such as {{'loss': lambda loss: loss > 100}}, not {stop_when!r}."
            )
        # Only Python's own functions are asked. A ufunc such as np.isnan takes just the value.
        self._takes_name = (
            isinstance(stop_when, FunctionType | MethodType) and _required(stop_when) > 1
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.keep, *self._by_name)

    def __bool__(self) -> bool:
        return bool(self.names or self._for_all)

    def meet(self, seen: Seen, names: Sequence[str], is_new: bool) -> Event | None:
        """Keep the value if that is asked for. Return the event that ends the run, if it must."""
        if seen.summary is None or (contents := seen.summary.contents) is None:
            return None
        if any(name in self.keep for name in names):
            contents.keep(seen.array)
        asked: list[tuple[Any, ...]] = [(self._by_name[x],) for x in names if x in self._by_name]
        if self._takes_name:
            asked += [(self._for_all, name) for name in names]
        elif self._for_all is not None and is_new:
            asked.append((self._for_all,))
        if 0 in seen.summary.shape or not any(_holds(seen, *each) for each in asked):
            return None
        contents.keep(seen.array)
        template = "Stopped, because stop_when is true of {value}, which is {statistics}."
        reason = Reason(template, value=seen.value, statistics=contents.statistics)
        return Event("stop", reason, outputs=(seen.value.name,), results=(seen.summary,))


def _required(function: Condition) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters)


def _holds(seen: Seen, condition: Condition, *name: str) -> bool:
    """An answer for each element, as `y > 100` gives, holds if it does for any."""
    array = on_host(seen.array).view()
    array.flags.writeable = False
    try:
        with unheard(), np.errstate(all="ignore"):
            return bool(np.any(condition(*name, array)))
    except Exception as error:
        raise PolicyError(
            f"Your stop_when raised {type(error).__name__} on {seen.value}, which is "
            f"{seen.summary}: {error}"
        ) from error
