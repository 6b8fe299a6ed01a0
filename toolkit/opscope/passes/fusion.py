"""The pass `fuse`: put each group of ops into the block of a `fused` op, which is one kernel.

>>> import opscope as ox
>>> print(fuse(ox.parse("%x = data() : float32[8]  %a = exp(%x)  %y = tanh(%a)  fetch(%y)")))
opscope 1
%x = data() : float32[8]
%y = fused() : float32[8] {
  %a = exp(%x) : float32[8]
  %y.inner = tanh(%a) : float32[8]
  yield(%y.inner)
}
fetch(%y)

It only says what belongs together. `native/instructions.py` decides how a group runs.
"""

from collections.abc import Sequence
from typing import Any

from opscope.core.dtypes import FLOAT32
from opscope.core.events import Reason
from opscope.core.place import CPU
from opscope.core.summary import count
from opscope.ir.analysis import reads
from opscope.ir.names import Namer
from opscope.ir.opdef import SOURCES, Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.regions import Region
from opscope.ir.structural import structural
from opscope.loops.formulas import FASTER_IN_NUMPY, FEW_ELEMENTS
from opscope.loops.support import why_no_loop_form, why_not_whole
from opscope.ops.definition import op_named
from opscope.passes.fusion_groups import FusionPolicy, Group, Node, fusion_groups
from opscope.passes.fusion_order import checked_groups, in_order
from opscope.passes.phases import declare_pass

structural(
    "fused", Kind.CONTROL, region=Region(blocks=("body",), takes_arguments=False, is_kernel=True)
)

FEW_OPS = 16
"""On single numbers, a group of fewer ops costs more to call than it saves."""

WARP = 32
MANY_TRIPS = 512
ENOUGH_THREADS = 8192
"""With fewer threads than this, each of many trips, most of a GPU would stand and wait."""

_ROLES = {
    Kind.ELEMENTWISE: "elementwise",
    Kind.VIEW: "view",
    Kind.REDUCTION: "reduction",
    Kind.CONTRACTION: "product",
}
_COMPOSITES = {
    **dict.fromkeys(
        ["zeros_like", "full", "mean_grad", "batch_norm", "sgd", "adam"], "elementwise"
    ),
    **dict.fromkeys(["softmax", "log_softmax", "layer_norm", "layer_norm_grad"], "reduction"),
    "max_pool": "product",
    "detach": "view",
}
"""The roles of the ops whose kind does not tell."""


@declare_pass(takes=["mode", "fusion_groups"])
def fuse(
    program: Program, mode: str = "serial", fusion_groups: FusionPolicy = fusion_groups
) -> Program:
    """Make each group of ops one `fused` op, which is one kernel.

    In native mode it leaves out what has no loop form, and even a lone product is a group.
    """
    program = program.copy()
    for op in program.walk():  # ops will move, so `inplace` must come afterwards
        op.attributes.pop("out", None)
    _Fuser(program, mode == "native", fusion_groups).block(program.block)
    return program


class _Fuser:
    def __init__(self, program: Program, is_native: bool, policy: FusionPolicy) -> None:
        self.program, self.is_native, self.policy = program, is_native, policy
        self.names = Namer(value.name for value in program.values())
        self.makers = {value: op for op in program.walk() for value in op.results}
        self.compiled_whole: set[Operation] = set()

    def block(self, block: Block) -> None:
        for op in (each for each in block.ops if each.blocks and not each.region.is_kernel):
            if self.is_native and (
                why := _why_not_on_a_device(op) or why_not_whole(op, self.program)
            ):
                self.explain(op, Reason("It is not compiled whole, since {why}.", why=why))
            elif self.is_native:
                self.compiled_whole.update(op.walk())
            for inner in op.blocks:
                self.block(inner)
        *ops, end = block.ops
        nodes = self.nodes(ops, end)
        if all(node.role == "other" for node in nodes):
            return
        groups = [x for x in checked_groups(self.policy(nodes), nodes) if self.pays(x, ops, nodes)]
        made = {group.members[-1]: self.fused(group, ops) for group in groups}
        block.ops = [*(made.get(last, ops[last]) for last in in_order(groups, nodes)), end]

    def nodes(self, ops: Sequence[Operation], end: Operation) -> list[Node]:
        numbers = {value: number for number, op in enumerate(ops) for value in op.results}
        kept, given, nodes = self.program.skip_gc_vars, set(end.inputs), []
        for number, op in enumerate(ops):
            role = self.role_of(op)
            if why := self.why_alone(op, role):
                role = "other"
                if self.is_native and op.kernel and op.kind is not Kind.VIEW:
                    self.explain(op, Reason("It has its usual kernel, since {why}.", why=why))
            sources = tuple(dict.fromkeys(numbers[x] for x in reads(op) if x in numbers))
            is_read_later = any(x in given or x.name in kept for x in op.results)
            nbytes = sum(value.type.nbytes or 0 for value in op.results)
            has_effects = op.kind not in SOURCES and any(x.definition.effects for x in op.walk())
            axes = _reduced_axes(op) if role == "reduction" else None
            nodes.append(
                Node(number, op.name, role, sources, is_read_later, nbytes, axes, why, has_effects)
            )
        return nodes

    def role_of(self, op: Operation) -> str:
        if op.kind is Kind.MOVE:
            # To rearrange a view is a real copy, which the kernel that made its base can do for
            # nothing. Of any other new layout a kernel has no need.
            maker = self.makers.get(op.inputs[0])
            copies = "dtype" in op.attributes or (maker is not None and maker.kind is Kind.VIEW)
            return "elementwise" if copies else "view"
        if (
            op.name == "sum_like"
            and op.results[0].type.size
            and op.inputs[0].type.shape == op.results[0].type.shape
        ):
            return "view"
        return _COMPOSITES.get(op.name) or _ROLES.get(op.kind, "other")

    def why_alone(self, op: Operation, role: str) -> str:
        if op.kind in SOURCES:
            return f"{op.name} computes nothing"
        if op.blocks or op.definition.effects:
            return f"{op.name} must keep its turn"
        if op.kind is Kind.EXPORT:
            return "what is handed to the caller must be in memory"
        places = {value.type.place for value in (*op.results, *op.definition.buffers_read(op))}
        if role == "other" or (len(op.results) > 1 and role == "view"):
            return f"{op.name} has no loop form that could be part of another's"
        if any(each and each.is_spread for each in places):
            return "it runs on a mesh"
        if "place" in op.attributes:
            return "a copy to another place takes its input from memory"
        if op.kernel and op.kernel.key.backend != op.kernel.expected.backend:
            return f"{op.name} falls back to the host"
        maker = self.makers.get(op.inputs[0]) if op.kind is Kind.MOVE else None
        if (
            maker
            and maker.kind in (Kind.PARAMETER, Kind.CONSTANT, Kind.MOVE)
            and (role != "view" or not self.is_native)
        ):
            return "its result can be cached"
        why = why_no_loop_form(op)
        if not self.is_native:  # then no code is needed, and the op's kind is promise enough
            is_dense = all(value.type.is_dense for value in (*op.operands, *op.results))
            return "" if is_dense and (role == "elementwise" or "only a run" not in why) else why
        if _is_on_a_gpu(op):
            return why or _why_not_on_a_gpu(op, role)
        is_large = op.results[0].type.size not in range(FEW_ELEMENTS + 1)
        if not why and is_large and self.calls_library(op):
            return f"NumPy's {op.name} takes a vector at a time, and the C library's does not"
        return why

    def calls_library(self, op: Operation) -> bool:
        if op.name == "power" and op.results[0].type.dtype != FLOAT32:
            maker = self.makers.get(op.inputs[1])
            exponent = maker.attributes["value"] if maker and maker.kind is Kind.CONSTANT else None
            return exponent is None or exponent.ndim > 0 or exponent not in (1, 2, 3, 4)
        return op.name in FASTER_IN_NUMPY - {"power"}

    def pays(self, group: Group, ops: Sequence[Operation], nodes: Sequence[Node]) -> bool:
        """One op alone saves no traffic. But machine code for it may be faster than NumPy's passes,
        unless it is on single numbers, where the call would cost more than all the arithmetic."""
        working = [ops[x] for x in group.members if nodes[x].role != "view"]
        if not self.is_native:
            return len(working) > 1
        is_tiny = all(x.type.shape == () for op in working for x in (*op.operands, *op.results))
        is_simple = len(working) < 2 and all(
            op.kind in (Kind.ELEMENTWISE, Kind.MOVE) or not op.definition.buffers_read(op)
            for op in working
        )
        if any(map(_is_on_a_gpu, working)):  # any launch that is saved pays, and nothing else does
            is_tiny, is_simple = False, len(working) < 2 and working[0].name not in _COMPOSITES
        if not (is_simple or (is_tiny and len(working) < FEW_OPS)):
            return True
        if is_tiny:
            why = "a kernel for so few single numbers would not pay"
            reason = Reason("It has its usual kernel, since {why}.", why=why)
        else:
            why = group.why or "the policy left it alone"
            reason = Reason("It is fused with nothing: {why}.", why=why)
        for op in working:
            self.explain(op, reason)
        return False

    def explain(self, op: Operation, why: Reason) -> None:
        if op in self.compiled_whole:
            return
        op.reason = op.reason.followed_by(why) if op.reason else why
        self.program.note(
            Reason("{op}: {why}", op=brief_text(op), why=why), *op.results, done=False
        )

    def fused(self, group: Group, ops: Sequence[Operation]) -> Operation:
        """What is read outside keeps its name, and gets a twin inside."""
        members = [ops[number] for number in group.members]
        results = [value for number in group.kept for value in ops[number].results]
        twins = {x: Value(self.names.fresh(f"{x.name}.inner"), x.type) for x in results}
        for op in members:
            op.replace_operands(twins)
            op.results = [twins.get(each, each) for each in op.results]
        end = Operation("yield", list(twins.values())).credit(members[-1].provenance)
        fused = Operation("fused", [], {}, results, [Block([], [*members, end])])
        names = ", ".join(op.name for op in members)
        facts: dict[str, Any] = {
            "number": count(len(members), "op"),
            "names": names,
            "why": group.why or "the policy says so",
        }
        fused.reason = Reason("The group ends here: {why}.", **facts)
        self.program.note(
            Reason("Fused {number}: {names}. The group ends there: {why}.", **facts), *results
        )
        chief = next((op for op in members if op.kind is Kind.CONTRACTION), members[-1])
        return fused.credit(chief.provenance)


def _is_on_a_gpu(op: Operation) -> bool:
    places = (value.type.place for each in op.walk() for value in each.results)
    return any(place and place.backend == "cuda" for place in places)


def _why_not_on_a_device(op: Operation) -> str:
    places = {value.type.place for each in op.walk() for value in each.results}
    return "only the host can choose what a device launches next" * bool(places - {CPU, None})


def _why_not_on_a_gpu(op: Operation, role: str) -> str:
    """These get no kernel there. If they stay out of a group, the rest of it can have one."""
    if role == "product":
        return f"on a GPU {op.name} is left to CuPy"
    given, made = op.inputs[0].type.size if op.inputs else None, op.results[0].type.size
    if op.kind is Kind.REDUCTION and given and made:
        axes = _reduced_axes(op)
        lanes = WARP if isinstance(axes, tuple) and -1 in axes else 1  # a warp shares a row
        if given >= made * lanes * MANY_TRIPS and made * lanes < ENOUGH_THREADS:
            return "it reduces many numbers to few, so a kernel of ours would have few threads"
    return ""


def _reduced_axes(op: Operation) -> Any:
    """Count the axes from the end, so that those of a tensor and of its statistics agree."""
    shape, result = op.inputs[0].type.shape, op.results[0].type.shape
    if shape is None or result is None:
        return op  # they are not known, and so equal to those of no other op
    if op.name == "sum_like":  # it undoes a broadcast, so it sums where its result has 1 or nothing
        padded = ((1,) * len(shape) + result)[len(result) :]
        return tuple(i - len(shape) for i, size in enumerate(padded) if size == 1)
    axis = op.attributes.get("axis", op_named(op.name).signature.defaults.get("axis"))
    listed = (
        range(len(shape)) if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    )
    axes = sorted(each % max(len(shape), 1) - len(shape) for each in listed)
    return tuple(range(axes[0], 0) if op.name.startswith("layer_norm") else axes)
