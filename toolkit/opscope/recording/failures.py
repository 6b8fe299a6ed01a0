"""What an error shows in a notebook: the user's own lines, and of a traced run the stepper."""

import traceback
from types import TracebackType

from opscope.core.errors import OpscopeError
from opscope.core.source import SourceLine, calling_line, is_users, line_of
from opscope.recording.trace import Trace


def lines_of(error: BaseException) -> list[SourceLine]:
    """Return the user's lines that the error came through, the outermost first."""
    frames = traceback.walk_tb(error.__traceback__)
    return [line_of(frame, number) for frame, number in frames if is_users(frame)]


def chain_of(error: BaseException | None) -> list[BaseException]:
    """Return the error, and those that led to it."""
    chain: list[BaseException] = []
    while error is not None and not any(error is each for each in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def show_in_notebooks(error: Exception, trace: Trace) -> None:
    lines = [calling_line(), *lines_of(error)]
    # A program's op has a line, and no frame.
    lines += [x.source for x in trace.events[-1:] if x.source not in lines]
    told = "".join(traceback.format_exception_only(error)).rstrip()
    vars(error)["_render_traceback_"] = _InNotebook(trace, [x for x in lines if x], told)


def _briefly(error: OpscopeError) -> list[str]:
    """Our messages name their cause, which our own frames would bury. `%debug` still has them."""
    lines = [line for each in chain_of(error) for line in lines_of(each)]
    del lines[:1]  # the notebook's own, which ran the cell
    return [*_where(lines), "".join(traceback.format_exception_only(error)).rstrip()]


OpscopeError._render_traceback_ = _briefly  # type: ignore[attr-defined]


def _where(lines: list[SourceLine]) -> list[str]:
    return [f"  in {line.function}, {line}" for line in lines]


def shorten(error: Exception) -> None:
    for each in chain_of(error):
        each.__traceback__ = _without_opscope(each)


def _without_opscope(error: BaseException) -> TracebackType | None:
    """The last frame of an error that opscope did not mean to raise stays, as it shows a bug."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        module = entry.tb_frame.f_globals.get("__name__") or ""
        is_a_clue = entry.tb_next is None and not isinstance(error, OpscopeError)
        if is_a_clue or not module.startswith("opscope."):
            entries.append(entry)
        entry = entry.tb_next
    for each in reversed(entries):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry


class _InNotebook:
    """IPython calls an error's `_render_traceback_` for the lines to show."""

    def __init__(self, trace: Trace, lines: list[SourceLine], told: str) -> None:
        self.trace, self.lines, self.told = trace, lines, told
        self.was_shown = False

    def __call__(self) -> list[str]:
        from IPython.display import display

        if not self.was_shown:  # IPython asks a second time, for its history
            self.was_shown = True
            display(self.trace)  # type: ignore[no-untyped-call]
        return ["The traced run failed, at the step shown above:", *_where(self.lines), self.told]
