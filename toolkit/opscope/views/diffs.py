"""Show what each pass changed, and the reasons that it left."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from opscope.core.summary import count
from opscope.ir.printer import annotated_lines, statement_text
from opscope.ir.program import Program
from opscope.passes.note_groups import NoteGroup
from opscope.passes.stages import LONG_DIFF, Stage
from opscope.views import markup, theme, words
from opscope.views.markup import aside, tag, text

HUES = {"+": theme.GREEN, "-": theme.RED}
MAX_GROUPS = 40
MAX_ALIKE = 20


def stages_html(stages: Sequence[Stage]) -> str:
    footnote = words.simulated_places(stage.program for stage in stages)
    sections = (_section(stage, alone=len(stages) == 1) for stage in stages)
    return markup.page(*sections, aside(footnote))


def _section(stage: Stage, alone: bool) -> str:
    notes, diff = _notes(stage.note_groups()), stage.diff()
    if stage.before is None:
        summary = count(sum(1 for _ in stage.program.walk()), "op")
        body = markup.listing(str(stage.program)) + notes
    elif len(diff) <= LONG_DIFF:
        summary, body = _summary(diff), _lines(diff) + notes
    else:
        diff, retyped = _without_types(stage.before, stage.program)
        summary = _summary(diff, retyped)
        body = notes + _fold(aside("The lines that changed", "span"), _lines(diff), alone)
    groups = (op for op in stage.program.walk() if op.name == "fused")
    if stage.name == "inplace" and any("out" in x.attributes for op in groups for x in op.walk()):
        body += aside("Inside a fused group, out= matters only if its ops run one by one.")
    title = tag("b", text(stage.name)) + " " + aside(summary, "span")
    hue = theme.BLUE if body else theme.tint(theme.GREY, 0.45)
    style = f"border-left:3px solid {hue};padding:1px 0 1px 10px;margin-bottom:6px"
    is_open = alone or stage.before is not None
    return tag("div", _fold(title, body, is_open) if body else title, style)


def _fold(title: str, body: str, is_open: bool) -> str:
    return f"<details{' open' * is_open}>{tag('summary', title)}{body}</details>"


def _lines(diff: list[str]) -> str:
    return markup.lines(list(map(_line, diff)), ".diff() has them all") if diff else ""


def _without_types(before: Program, after: Program) -> tuple[list[str], int]:
    """Lowering gives every type a place. In a large program that would bury what it inserted."""
    old, new = (list(annotated_lines(program.block)) for program in (before, after))
    was, now = ([statement_text(op) if op else line for op, line in each] for each in (old, new))
    diff, retyped = [], 0
    for change, i, j, k, m in SequenceMatcher(None, was, now).get_opcodes():
        if change == "equal":
            retyped += sum(a != b for (_, a), (_, b) in zip(old[i:j], new[k:m], strict=True))
            diff.append(" ...")
        else:
            diff += [f"-{line}" for _, line in old[i:j]] + [f"+{line}" for _, line in new[k:m]]
    return diff, retyped


def _summary(diff: list[str], retyped: int = 0) -> str:
    signs = [line[0] for line in diff]
    parts = [
        f"{count(signs.count(sign), 'line')} {verb}"
        for sign, verb in (("-", "out"), ("+", "in"))
        if sign in signs
    ]
    if retyped:
        parts.append(f"{count(retyped, 'line')} changed only in type and not shown")
    return ", ".join(parts) or "no change"


def _line(line: str) -> str:
    shown = f"{line[0]} {words.clipped(line[1:], 300)}"
    if line[0] not in HUES:
        return aside(shown)
    return tag("div", text(shown), f"background-color:{theme.tint(HUES[line[0]], 0.16)}")


def _notes(groups: Sequence[NoteGroup]) -> str:
    rows = list(map(_group, groups[:MAX_GROUPS]))
    rows.append(_more(sum(len(group.notes) for group in groups[MAX_GROUPS:])))
    style = "margin:4px 0;font-size:13px;line-height:1.6"
    return tag("div", "".join(rows), style) if groups else ""


def _group(group: NoteGroup) -> str:
    first, *others = group.notes
    mark = markup.badge(group.verdict, theme.BLUE if first.done else theme.AMBER)
    head = tag("div", f"{mark} {text(str(first))}")
    if not others:
        return head
    rows = [tag("div", text(str(note))) for note in others[:MAX_ALIKE]]
    rows.append(_more(len(others[MAX_ALIKE:])))
    fold = tag("summary", aside(group.others, "span")) + "".join(rows)
    return head + tag("details", fold, "margin:0 0 4px 2em")


def _more(number: int) -> str:
    return aside(f"... and {number:,} more: .notes has them all.") if number else ""
