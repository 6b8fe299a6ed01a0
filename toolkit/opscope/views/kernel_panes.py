"""Draw a kernel's ops, loops and machine code side by side. It folds with `details`: no script."""

import re
from collections.abc import Container, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise

from opscope.core.errors import DeviceError, InvalidArgumentError
from opscope.core.summary import count
from opscope.ir.analysis import reads
from opscope.ir.program import Value
from opscope.loops.nests import Kernel
from opscope.loops.schedules import STEPS
from opscope.views import markup, theme, words
from opscope.views.groups import listing
from opscope.views.kernel_texts import PLAIN, KernelView
from opscope.views.markup import aside, tag, text

MAX_LINES = 300
LONGEST_RUN = 9
"""More lines than this at one depth are mostly copies that `unroll` made, and are folded."""

WHAT_STEPS_DO = {
    "reorder": "Loops take the order of memory, and merge.",
    "tile": "A loop becomes one over tiles and one within a tile.",
    "vectorise": "The innermost loop becomes the lanes of a vector.",
    "unroll": "Short loops are written out.",
    "parallelise": "Threads share the outer trips.",
}
CHARACTER = 7
"""In pixels, since an untrusted notebook drops a length in `ch`."""

_CODE = f"{markup.MONO};font-size:11px;overflow-wrap:anywhere"
_SMALL = "font-size:12px;margin:3px 0"


def kernel_html(view: KernelView) -> str:
    group = view.group
    what = f"Group {group.number} (of {len(view.groups)})" if view.groups[1:] else "Kernel"
    head = tag("b", text(f"{what}: {count(len(group.names), 'op')}. ")) + text(view.standing)
    panes = [_pane("Ops", _ops(view), 180)]
    if view.kernels:
        panes += [_pane("Loops", _loops(view), 340), _pane("Machine code", _code(view), 240)]
    others = markup.fold(aside("All the groups", "span"), listing(view.groups).html())
    return markup.page(
        tag("div", head, "font-size:13px"),
        tag("div", "".join(panes), "display:flex;flex-wrap:wrap;column-gap:8px"),
        tag("div", others, _SMALL) if view.groups[1:] else "",
    )


def _pane(title: str, html: str, width: int) -> str:
    body = tag("div", html, "max-height:620px;overflow:auto;font-size:12px")
    style = f"{markup.BOX};flex:{width} 1 {width}px;min-width:0;box-sizing:border-box"
    return tag("div", tag("b", title) + body, style)


def _fold(title: str, remark: str, html: str, is_open: bool = False) -> str:
    summary = tag("summary", f"{tag('b', text(title))} {aside(remark, 'span')}", "cursor:pointer")
    return f'<details{" open" * is_open} style="margin-top:4px">{summary}{html}</details>'


def _ops(view: KernelView) -> str:
    values = [
        *view.values,
        *(x for op in view.group.op.walk() for x in (*op.operands, *op.results)),
    ]
    short = words.distinct((words.name(x) for x in values if words.is_path(x)), words.last_part)

    def brief(line: str) -> str:
        """An imported model names each value by a long path."""
        return re.sub(r'%"([^"]*)"', lambda x: short.get(f"%{x[1]}", x[0]), line)

    rows = [[tag("b", name), text(brief(meaning))] for name, meaning in _arguments(view)]
    legend = "".join(tag("div", " ".join(row)) for row in rows)
    return (
        _lines(brief(view.ops).splitlines())
        + tag("div", text(view.why), "margin:6px 0")
        + tag("div", legend, _CODE)
    )


def _arguments(view: KernelView) -> Iterator[tuple[str, str]]:
    """Generated code has no name of the user's in it."""
    if not view.kernels:
        return
    kernel: Kernel = view.kernels[STEPS[-1]]
    for buffer, value in zip(kernel.inputs, view.values, strict=True):
        yield buffer.name, f"is {_typed(value)}"
    if constants := [str(x) for x in dict.fromkeys(reads(view.group.op)) if x not in view.values]:
        yield "In the code:", f"the value of {', '.join(constants)}"
    for result, value in zip(kernel.results, view.group.op.results, strict=True):
        yield result.buffer.name, f"gets {_typed(value)}"
    if kernel.scratch:
        yield ", ".join(each.name for each in kernel.scratch), "is scratch memory"
    for each in kernel.packed:
        yield each.buffer.name, f"is {each.source.name} packed, when {each.is_due.name} is 1"
    for size in kernel.sizes:
        yield size.name, f"is an open size, {size.hint:,} when it was built"


def _typed(value: Value) -> str:
    return f"{value}: {value.type.on(None)}"


def _loops(view: KernelView) -> str:
    functions = {step: x[x.index("def kernel") :].splitlines() for step, x in view.loops.items()}
    parts = [_fold(PLAIN, "One number at a time.", _lines(functions[PLAIN], folds=True), True)]
    for before, step in pairwise(functions):
        old, new = functions[before], functions[step]
        if old == new:
            title = tag("b", step) + " changes nothing here."
            parts.append(tag("div", title, f"color:{theme.GREY};margin:4px 0 0 1.1em"))
        else:
            lines = _lines(new, _changed(old, new), theme.GREEN, folds=True)
            parts.append(_fold(step, WHAT_STEPS_DO.get(step, ""), lines, True))
    hint = aside("Green lines are new since the step before.")
    return hint * (len(set(view.loops.values())) > 1) + "".join(parts)


def _changed(old: list[str], new: list[str]) -> set[int]:
    """A line that is only deeper, or whose names have other numbers, is not new."""
    was, now = ([re.sub(r"\b(v|at)\d+|_\d+", "", x.strip()) for x in each] for each in (old, new))
    blocks = SequenceMatcher(None, was, now, autojunk=False).get_matching_blocks()
    return set(range(len(new))).difference(*(range(x.b, x.b + x.size) for x in blocks))


def _code(view: KernelView) -> str:
    """What is folded comes first, or a long loop would push it out of sight."""
    hot = ""
    try:
        lines = instructions(view.assembly)
    except DeviceError as error:
        parts = [tag("div", text(str(error)), "margin-top:4px")]
    else:
        loop = busiest_loop(lines)
        parts = [
            _fold(
                "Assembly",
                _length(lines) + ", inner loop in amber" * bool(loop),
                _lines(lines, loop, theme.AMBER),
                not loop,
            )
        ]
        if loop:
            remark = "Of the innermost loops, it has most multiply-adds, or is the longest."
            hot = _fold("Inner loop", remark, _lines(lines[loop.start : loop.stop]), True)
    lines = view.llvm.strip().splitlines()
    parts.append(_fold("LLVM IR", _length(lines), _lines(lines)))
    try:
        lines = view.cuda.strip().splitlines()
        parts.append(_fold("CUDA C", _length(lines), _lines(lines), view.group.ran_on_a_gpu))
    except InvalidArgumentError as error:
        parts.append(tag("div", aside(str(error)), _SMALL))
    return "".join(parts) + hot


def _length(lines: Sequence[str]) -> str:
    return count(len(lines), "line")


def instructions(assembly: str) -> list[str]:
    """Leave out the directives, which are for the assembler, and the labels of their data."""
    lines = [x for x in assembly.splitlines() if x.strip() and not re.match(r"\s+\.", x)]
    lines = [x for x in lines if not re.match(r"\.?(LCPI|lCPI|Lfunc|Ltmp)", x)]
    return [("  " + x[1:].replace("\t", " ") if x[0] == "\t" else x) for x in lines]


def busiest_loop(lines: Sequence[str]) -> range:
    """Of the loops with no other in them, return that with most multiply-adds, or the longest.

    A loop is a jump back to a label."""
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    ends = {labels.get(line.split()[-1], at): at for at, line in enumerate(lines)}
    loops = [range(start, end + 1) for start, end in ends.items() if start < end]
    loops = [x for x in loops if not any(lines[at].split()[0].startswith("ret") for at in x)]
    innermost = [x for x in loops if not any(y != x and y[0] in x and y[-1] in x for y in loops)]

    def work(loop: range) -> tuple[int, int]:
        return sum(bool(re.match(r"\s+v?fn?m(add|la)", lines[at])) for at in loop), len(loop)

    return max(innermost, key=work, default=range(0))


def _lines(
    lines: Sequence[str], marked: Container[int] = (), hue: str = theme.GREY, folds: bool = False
) -> str:
    """A line that is too long goes on under itself, further in."""

    def depth(at: int) -> int:
        return len(lines[at]) - len(lines[at].lstrip())

    def row(at: int) -> str:
        tint = f";background-color:{theme.tint(hue, 0.16)}" * (at in marked)
        indent = depth(at) // 2 if folds else depth(at)
        hang = (indent + 3) * CHARACTER
        style = f"padding-left:{hang}px;text-indent:-{hang}px{tint}"
        return tag("div", " " * indent + text(words.clipped(lines[at].strip(), 300)), style)

    rows = []
    for spaces, group in groupby(range(min(len(lines), MAX_LINES)), depth):
        run = list(map(row, group))
        if folds and len(run) > LONGEST_RUN:
            more = aside(f"{len(run) - 5} more lines", "span")
            summary = tag(
                "summary", more, f"cursor:pointer;padding-left:{spaces // 2 * CHARACTER}px"
            )
            run[4:-1] = [tag("details", summary + "".join(run[4:-1]))]
        rows += run
    if len(lines) > MAX_LINES:
        rows.append(
            aside(f"... and {len(lines) - MAX_LINES:,} more: the attributes have them all.")
        )
    return tag("div", "".join(rows), f"{_CODE};white-space:pre-wrap")
