"""A real model has more weights than ops. Its pictures write them in the ops that read them.

Under `to_static` the weights are feeds, and backward takes them as kwargs. So a crowd of feeds is
treated in the same way.
"""

from collections import defaultdict
from collections.abc import Iterable

from opscope.core.summary import count
from opscope.ir.analysis import reads
from opscope.ir.opdef import SOURCES, Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.views import words

MOST_DRAWN = 16
"""With more parameters than this, or more feeds, a graph gives them no nodes."""

CONSTANT_LENGTH = 18
NOUNS = {"parameter": "weight", "data": "feed"}

Fixed = dict[Value, Operation]


def fixed_values(block: Block) -> Fixed:
    """Map parameters, constants, a crowd of feeds and all their copies to the op at their root."""
    kinds = SOURCES if has_many_feeds(block) else (Kind.PARAMETER, Kind.CONSTANT)
    roots: Fixed = {}
    for op in block.ops:
        if op.kind in kinds:
            roots[op.results[0]] = op
        elif op.kind is Kind.MOVE and op.operands[0] in roots:
            roots[op.results[0]] = roots[op.operands[0]]
    return roots


def tucked_values(program: Program) -> Fixed:
    """Return the values that get no node in the program's graph."""
    many = sum(op.kind is Kind.PARAMETER for op in program.block.ops) > MOST_DRAWN
    return fixed_values(program.block) if many or has_many_feeds(program.block) else {}


def has_many_feeds(block: Block) -> bool:
    return sum(op.kind is Kind.FEED for op in block.ops) > MOST_DRAWN


def caption(block: Block) -> str:
    inputs = "feeds" if has_many_feeds(block) else "weights"
    return f"{inputs} and constants are written in the ops that read them"


def is_among(op: Operation, values: Fixed) -> bool:
    return bool(op.results) and op.results[0] in values


def first_readers(block: Block, values: Fixed) -> dict[Operation, Operation]:
    """Map the op of each of these values to the first other op that needs it."""
    readers: dict[Value, Operation] = {}
    for op in reversed(block.ops):
        reader = readers.get(op.results[0]) if is_among(op, values) else op
        readers.update((value, reader) for value in reads(op) if reader and value in values)
    return {op: readers[value] for op in block.ops for value in op.results if value in readers}


def stand_ins(program: Program) -> dict[Operation, Operation]:
    """Map each op that a graph may have no node for to the op whose node then stands for it."""
    groups = (op for op in program.walk() if op.name == "fused")
    members = {inner: op for op in groups for inner in op.blocks[0].walk()}
    return first_readers(program.block, fixed_values(program.block)) | members


def read_by(op: Operation) -> list[Value]:
    """Where a fused group is one node, that reads all that its ops do."""
    return list(reads(op) if op.name == "fused" else op.operands)


def short_constant(op: Operation) -> str:
    """A short constant is its own description. A long one has none."""
    value = op.attributes.get("value")
    if op.kind is not Kind.CONSTANT or getattr(value, "size", 1) > CONSTANT_LENGTH:
        return ""
    text = words.setting(value)
    return text if len(text) <= CONSTANT_LENGTH else ""


def reading_lines(operands: Iterable[Value], tucked: Fixed) -> list[str]:
    """Return lines such as `with 4 weights float32[64]`."""
    alike: dict[tuple[str, str], list[Operation]] = defaultdict(list)
    for op in (tucked[value] for value in operands if value in tucked):
        what = short_constant(op) or str(op.results[0].type.on(None))
        alike[NOUNS.get(op.name, op.name), what].append(op)
    return [
        words.Link(f"with {_told(noun, ops)} {what}", [op.results[0] for op in ops])
        for (noun, what), ops in alike.items()
    ]


def _told(noun: str, ops: list[Operation]) -> str:
    """A lone feed is named, or the model's real input would be lost among its weights."""
    if len(ops) > 1:
        return count(len(ops), noun)
    return words.short_path(words.names(ops[0].results)) if ops[0].kind is Kind.FEED else noun
