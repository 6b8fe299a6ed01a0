"""Stop an answer that never ends, by counting the lines that it runs.

A count needs no signal, thread or process, and is the same on a fast machine and on a slow one.
It cannot see inside one call to C, such as `time.sleep`.
"""

import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

MAX_LINES = 100_000
MAX_LIBRARY_CALLS = 3_000_000
MAX_ITEMS = 10_000

LIBRARIES = sys.stdlib_module_names | {"numpy", "opscope", "ml_dtypes", "IPython", "tqdm"}
"""What comes with opscope. The lines of these are not counted, since their number depends on the
version and on what was imported before. Their calls have a limit of their own, far out of the way.
"""


class NeverEnds(BaseException):
    """It is no Exception, so that `except Exception` in an answer lets it through."""


def limited(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function with a limit on each call. An iterator that it returns becomes a list."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        lines = calls = 0
        previous = sys.gettrace()
        caller: FrameType | None = sys._getframe()

        def enter(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal calls
            if _is_library(frame.f_globals.get("__name__")):
                calls += 1
                return None
            if _jumps_on_the_spot(frame.f_code):
                frame.f_trace, frame.f_trace_opcodes = watch, True
            return watch

        def watch(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal lines
            if event == "line" or (
                event == "opcode" and frame.f_lasti in _jumps_on_the_spot(frame.f_code)
            ):
                lines += 1
                if lines > MAX_LINES or calls > MAX_LIBRARY_CALLS:
                    # Python stops tracing once this raises, so wait for a line outside any `try`.
                    is_overdue = lines > 2 * MAX_LINES or calls > 2 * MAX_LIBRARY_CALLS
                    if is_overdue or not _in_try(frame, caller):
                        raise NeverEnds
            return watch

        sys.settrace(enter)
        try:
            answer = function(*arguments)
            if isinstance(answer, Iterator):
                answer = list(itertools.islice(answer, MAX_ITEMS))
                if len(answer) == MAX_ITEMS:
                    raise NeverEnds
            return answer
        finally:
            sys.settrace(previous)
            caller = None  # or this frame would hold itself, and so its callers' arrays

    return call


@functools.cache
def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


@functools.lru_cache(maxsize=64)
def _jumps_on_the_spot(code: CodeType) -> set[int]:
    """`while True: pass` is one jump to itself, for which Python reports no new line."""
    jumps = (each for each in dis.get_instructions(code) if each.opname == "JUMP_BACKWARD")
    return {each.offset for each in jumps if each.argval == each.offset}


def _in_try(frame: FrameType | None, caller: FrameType | None) -> bool:
    while frame is not None and frame is not caller:
        if any(frame.f_lasti in span for span in _covered(frame.f_code)):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=64)
def _covered(code: CodeType) -> list[range]:
    bytecode: Any = dis.Bytecode(code)
    return [range(entry.start, entry.end) for entry in bytecode.exception_entries]
