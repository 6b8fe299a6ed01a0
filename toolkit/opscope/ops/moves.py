"""The two ops that lowering inserts, and how their attributes spell a transform.

    %y = transform(%x, layout="channels_last", dtype=float32, place="sim:0")
    %y = shadow_feed(%x, place="sim:0")

The attributes are the steps, in order. `shadow_feed` is the move of a feed whose place is not
known before the run. If the feed turns out to be there already, it shares the buffer.
"""

from collections.abc import Sequence
from typing import Any

from opscope.core.dtypes import as_dtype
from opscope.core.errors import ProgramError
from opscope.core.layout import Layout
from opscope.core.place import Place
from opscope.dispatch.transforms import Form, Transform
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Value
from opscope.ir.structural import structural
from opscope.ir.types import Type

_ATTRIBUTES = {"contiguous": "contiguous", "layout": "layout", "dtype": "dtype", "device": "place"}
_STEPS = {attribute: step for step, attribute in _ATTRIBUTES.items()}


def move_attributes(steps: Sequence[str], want: Form) -> dict[str, Any]:
    settings = {**want._asdict(), "contiguous": True}
    names = ("place" if step == "reshard" else _ATTRIBUTES[step] for step in steps)
    named = {name: settings[name] for name in names}
    return {name: setting for name, setting in named.items() if setting is not None}


def read_move(op: Operation) -> Transform:
    settings = op.attributes
    allowed = list(_STEPS) if op.name == "transform" else ["place"]
    if len(op.inputs) != 1 or not isinstance(op.inputs[0], Value) or len(op.operands) != 1:
        raise ProgramError(f"{op.name} takes one value.")
    if not set(settings) <= set(allowed) or settings.get("contiguous", True) is not True:
        raise ProgramError(f"The attributes of {op.name} are: {', '.join(allowed)}.")
    if op.name != "transform" and not settings:
        raise ProgramError(f'{op.name} needs its target, as in place="sim:0".')
    if settings.get("layout", Layout.ANY) not in list(Layout):
        raise ProgramError(f"A layout is one of: {', '.join(Layout)}.")
    source = op.inputs[0]
    want = Form(
        as_dtype(settings.get("dtype", source.type.dtype)),
        Layout(settings.get("layout", Layout.ANY)),
        Place(settings["place"]) if "place" in settings else source.type.place,
        "contiguous" in settings or "layout" in settings,
    )
    is_spread = any(each and each.is_spread for each in (source.type.place, want.place))
    steps = ("reshard" if name == "place" and is_spread else _STEPS[name] for name in settings)
    return Transform(tuple(steps), want, str(source), op.reason or "")


def _moved_type(op: Operation) -> list[Type]:
    dtype = read_move(op).want.dtype
    return [op.inputs[0].type._replace(dtype=dtype)]


def define_move(name: str) -> None:
    structural(name, Kind.MOVE, infer=_moved_type)


define_move("transform")
define_move("shadow_feed")
