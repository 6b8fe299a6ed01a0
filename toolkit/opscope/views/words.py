"""The short texts in pictures. A name stands as the user wrote it, with no quotes or escapes."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from opscope.core.place import CPU, Place
from opscope.dist.meshes import Sharding
from opscope.ir.names import shortened
from opscope.ir.opdef import Kind
from opscope.ir.printer import setting_text
from opscope.ir.program import UNTYPED, Operation, Program, Value, substitute
from opscope.native.instructions import computing

LINE = 32
"""The characters in a line of a node. Only a long name makes a line longer."""

TYPE_LINE = 26
PATH_LINE = 42
"""An imported model may name each value by a long path. This much of one is shown."""

_GROUP = re.compile(r"(?P<op>\w+)\((?P<names>.+?)(?:, \+(?P<more>\d+))?\)")
"""What `kernel_name` calls a fused group, or a loop that is one kernel."""


class _Verbatim:
    """Text that the printer must leave as it is. It would put quotes around a `str`."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


class Link(str):
    """A line that stands for values without spelling their names. In the stepper it opens them."""

    names: list[str]

    def __new__(cls, text: str, values: Iterable[Value]) -> Self:
        link = super().__new__(cls, text)
        link.names = list(dict.fromkeys(value.name for value in values))
        return link


class Label(NamedTuple):
    title: str
    details: Iterable[str] = ()


def name(value: Value) -> str:
    return f"%{value.name}"


def names(values: Iterable[Value]) -> str:
    return ", ".join(map(name, values))


def few_names(values: Sequence[Value]) -> str:
    return names(values) if len(values) <= 3 else f"{names(values[:2])}, ..."


def wrapped(text: str, most_lines: int) -> list[str]:
    return textwrap.wrap(
        text,
        LINE,
        max_lines=most_lines,
        placeholder=" ...",
        break_long_words=False,
        break_on_hyphens=False,
    )


def setting(item: Any, spell: Callable[[Value], str] = name) -> str:
    """Return an input or an attribute as the printer would, but for the values in it."""
    spelled = substitute(item, lambda x: isinstance(x, Value), lambda x: _Verbatim(spell(x)))
    return setting_text(spelled)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def is_path(value: Value) -> bool:
    return "/" in value.name or len(value.name) > LINE


def short_path(text: str) -> str:
    return shortened(text, PATH_LINE)


def short_name(name: str, limit: int = PATH_LINE) -> str:
    """Shorten a path, or a kind of op and then a value's path, as in `add %a/b`.

    The name of a group stays whole. It has only a few ops, and half of an op's name says nothing.
    """
    kind, mark, value = name.partition("%")
    is_group = _GROUP.fullmatch(kind.strip())
    return (kind if is_group else shortened(kind, limit)) + shortened(mark + value, limit)


def abbreviations(kernel: str) -> list[str]:
    """Return ever shorter names of a group, for where its own has no room. An op has none.

    >>> abbreviations("fused(conv, add, relu, +2)")
    ['fused(conv, add, +3)', 'fused(conv, +4)', 'conv +4', 'fused']
    """
    if not (group := _GROUP.fullmatch(kernel)):
        return []
    op, names = group["op"], group["names"].split(", ")
    total = len(names) + int(group["more"] or 0)
    fewer = [f"{op}({', '.join(names[:n])}, +{total - n})" for n in range(len(names) - 1, 0, -1)]
    return [*fewer, f"{names[0]} +{total - 1}" if total > 1 else names[0], op]


def scaled(number: float, unit: str = "") -> str:
    """Return three digits, and a prefix for the thousands.

    >>> scaled(3_628_146_688), scaled(999_999, "B"), scaled(0.125), scaled(float("inf"), "B/s")
    ('3.63 G', '1 MB', '0.125', '∞ B/s')
    """
    if number == float("inf"):
        return f"∞ {unit}".strip()
    number = float(f"{number:.3g}")
    power = sum(number >= 1000**n for n in range(1, 7))
    return f"{number / 1000**power:g} {' kMGTPE'[power].strip()}{unit}".strip()


def last_part(path: str) -> str:
    """Inside a layer, the start of a path only repeats the layers around it."""
    is_long = len(path) > LINE and "/" in path
    return short_path(f"%.../{path.rpartition('/')[2]}" if is_long else path)


def subject(op: Operation) -> str:
    """Return the names that tell an op from the others of its kind."""
    return few_names(op.results or op.operands)


def distinct(paths: Iterable[str], shorten: Callable[[str], str] = short_path) -> dict[str, str]:
    """Shorten each path, unless it would then look like another.

    >>> distinct(["a/x", "b/x", "b/y"], lambda path: path[-1])
    {'a/x': 'a/x', 'b/x': 'b/x', 'b/y': 'y'}
    """
    short = {path: shorten(path) for path in paths}
    uses = Counter(short.values())
    return {path: path if uses[text] > 1 else text for path, text in short.items()}


def path_lines(path: str) -> list[str]:
    """Break a long path into lines, after a slash or a dot where there is one."""
    piece = rf".{{1,{PATH_LINE}}}"
    return re.findall(rf"{piece}(?:\Z|(?<=[/.]))|{piece}", path, re.DOTALL)


def printable(text: str) -> str:
    """Spell out the characters that have no picture, most of which XML forbids."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def place_lines(place: Place) -> list[str]:
    """A sharding's own text is too long to stand beside every value."""
    if not isinstance(place, Sharding):
        return [place.label]
    placements = ", ".join(map(str, place.placements)).replace("()", "")
    return [placements, f"on {place.mesh.members_text}" + " (simulated)" * place.is_simulated]


def type_lines(value: Value) -> list[str]:
    if value.type is UNTYPED:
        return []
    text, place = str(value.type.on(None)), value.type.place
    if place is None:
        return [text]
    if place.is_spread:
        placements, mesh = place_lines(place)
        line = f"{text} {placements}"
        return [line, mesh] if len(line) <= PATH_LINE else [text, placements, mesh]
    line = f"{text} on {place.label}"
    return [line] if len(line) <= TYPE_LINE or place == CPU else [text, f"on {place.label}"]


def call(op: Operation, prefix: str = "") -> str:
    """The inputs are named where they fit, since arrows do not tell their order."""
    whole = f"{prefix}{op.name}({', '.join(map(setting, op.inputs))})"
    return whole if len(whole) <= LINE or not op.inputs else f"{prefix}{op.name}(...)"


def members(op: Operation) -> list[str]:
    """Return the names of the ops in a fused group. Any other op has none."""
    return [each.name for each in computing(op)] if op.name == "fused" else []


def statement(op: Operation) -> list[str]:
    """Return `%y = tanh(%x)`, in two lines if the names are long."""
    shown = few_names(op.results)
    line = call(op, f"{shown} = " if op.results else "")
    return [line] if len(line) <= LINE or not op.results else [shown, call(op, "= ")]


def attribute_lines(op: Operation, with_values: bool = True) -> list[str]:
    """Without values, one that is a setting is left to its arrow."""
    # The place that a move goes to is in the type of its result.
    is_placed = (
        (op.kind is Kind.MOVE or op.name == "reshard") and op.results and op.results[0].type.place
    )
    told = ("place", "placements", "mesh") if is_placed else ()
    spell = name if with_values else lambda value: "%..."
    shown = {key: item for key, item in op.attributes.items() if key not in told}
    parts = [f"{key}={setting(item, spell)}" for key, item in shown.items()]
    return wrapped(", ".join("in place" if part == "out=%..." else part for part in parts), 3)


def simulated_places(programs: Iterable[Program]) -> str:
    """Return the footnote that program text needs, where a place stands without its label."""
    places = {value.type.place for program in programs for value in program.values()}
    simulated = sorted(place for place in places if place and place.backend == "sim")
    if any(place and place.is_spread and place.is_simulated for place in places):
        return "Each sim device is a simulated accelerator."
    return " ".join(f"{place} is a simulated accelerator." for place in simulated)
