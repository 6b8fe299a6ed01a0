"""`to_static`, for functions and for loaded programs."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from opscope.core.errors import InvalidTypeError
from opscope.ir.program import Program
from opscope.jit.functions import StaticFunction
from opscope.jit.loaded import StaticProgram
from opscope.jit.runner import Settings
from opscope.passes.pipeline import Pass


def to_static(
    target: Any = None,
    /,
    *,
    place: str | None = None,
    mode: str = "serial",
    passes: Iterable[str | Pass] | None = None,
    max_trips: int = 1_000_000,
    skip_gc_vars: Iterable[str] = (),
    schedule_seed: int | None = None,
    **policies: Any,
) -> Any:
    """Make a function, or a loaded Program, into a function that runs as a program.

    It is a decorator, with or without keywords. They are those of `Executor`. Without `place` it
    runs where its Tensors are.
    """
    settings = Settings(place, mode, passes, max_trips, skip_gc_vars, schedule_seed, policies)
    settings.checked()
    return partial(_convert, settings=settings) if target is None else _convert(target, settings)


def _convert(target: Any, settings: Settings) -> Any:
    if isinstance(target, Program):
        return StaticProgram(target, settings)
    if not callable(target):
        raise InvalidTypeError(f"to_static takes a function or a Program, not {target!r:.40}.")
    return StaticFunction(
        target.function if isinstance(target, StaticFunction) else target, settings
    )
