"""`to_static`, for functions and for loaded programs."""

from typing import Any

from opscope.core.errors import InvalidTypeError
from opscope.executor.options import Options, takes_options
from opscope.ir.program import Program
from opscope.jit.functions import StaticFunction
from opscope.jit.loaded import StaticProgram


@takes_options
def to_static(
    target: Any = None, /, *, place: str | None = None, dynamic: Any = None, **options: Any
) -> Any:
    """Make a function, or a loaded Program, into a function that runs as a program.

    It is a decorator, with or without keywords. They are those of `Executor`. Without `place` it
    runs where its Tensors are. `dynamic={"x": [0]}` leaves axis 0 of the argument `x` open, so that
    one capture serves every size.

    Given a call's arguments, the new function's `program`, `executor` and `halves` show what runs.
    """
    checked = Options.of(place="cpu" if place is None else place, **options)

    def convert(target: Any) -> Any:
        if isinstance(target, Program):
            if dynamic:
                raise InvalidTypeError("dynamic is for functions. A program's feeds are typed.")
            return StaticProgram(target, checked, follows_tensors=place is None)
        if not callable(target):
            raise InvalidTypeError(f"to_static takes a function or a Program, not {target!r:.40}.")
        return StaticFunction(target, checked, follows_tensors=place is None, dynamic=dynamic)

    return convert if target is None else convert(target)
