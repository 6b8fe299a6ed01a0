"""Find the groups of a run: each `fused` op, and each loop or branch that ran as one kernel."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opscope.core.errors import InvalidArgumentError, InvalidTypeError, NotFoundError, did_you_mean
from opscope.core.events import Event
from opscope.core.summary import count
from opscope.executor.executor import Executor
from opscope.ir.analysis import reads
from opscope.ir.names import bare_name, name_text
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.loops.building import Input, build_kernel
from opscope.loops.nests import Kernel, Unsupported
from opscope.loops.support import why_no_loop_form
from opscope.native.instructions import computing, constants_of
from opscope.native.kernels import Compiled
from opscope.recording.one_kernel import kernel_name
from opscope.recording.trace import Trace
from opscope.views import words
from opscope.views.reports import Report

MAX_GROUPS = 30


@dataclass(eq=False)
class Group:
    op: Operation
    program: Program | None = None
    trace: Trace | None = None
    event: Event | None = None
    """Its first step, if it has one."""

    number: int = field(default=0, init=False)

    @property
    def names(self) -> list[str]:
        return [op.name for op in computing(self.op)]

    @property
    def why(self) -> str:
        if self.op.name == "fused":
            return str(self.op.reason or "The program's own text makes this a group.")
        return f"Every op in this {self.op.name} has a loop form, so it is compiled whole."

    @property
    def _how(self) -> Mapping[str, Any]:
        how = self.event.facts.get("how") if self.event else None
        return how.facts if how else {}

    @property
    def compiled(self) -> Compiled | None:
        return self._how.get("compiled")

    @property
    def ran_on_a_gpu(self) -> bool:
        return bool(self.compiled and self.event and self.event.facts["place"].backend == "cuda")

    @property
    def ran_as(self) -> str:
        if self.event is None:
            return ""
        if self.event.kind != "kernel":
            return "op by op"
        return "generated code" if "compiled" in self._how else "one simulated launch"

    @property
    def how_it_ran(self) -> str:
        if self.event is None:
            return "No recorded step ran this group." if self.trace else "No run was recorded."
        return f"It ran {'as ' * (self.event.kind == 'kernel')}{self.ran_as}."

    def plain_kernel(self) -> tuple[Kernel, Sequence[Value]]:
        """Return its loops before any step, and the values that they take."""
        if self.compiled:
            return self.compiled.plain, self._how["inputs"]
        if why := why_no_loop_form(self.op):
            raise Unsupported(why)
        known = constants_of(self.program) if self.program else {}
        lasting = _weights(self.program) if self.program else ()
        inner = [x for op in self.op.walk() if op.kind is Kind.CONSTANT for x in op.results]
        values = list(dict.fromkeys([*reads(self.op), *inner]))
        numbers = {x: known[x] for x in values if x in known and not x.type.shape}
        inputs = []
        for value in (x for x in values if x not in numbers):
            shape = self._shape_of(value)
            strides = tuple(math.prod(shape[i + 1 :]) * (n > 1) for i, n in enumerate(shape))
            inputs.append(Input(value, value.type.dtype, shape, strides, value in lasting))
        return build_kernel(self.op, inputs, numbers), [each.value for each in inputs]

    def _shape_of(self, value: Value) -> tuple[int, ...]:
        shape: Any = value.type.shape
        if shape is not None and None not in shape:
            return tuple(shape)
        for event in self.trace.events[self.event.step :: -1] if self.trace and self.event else ():
            for change in event.changes:
                if change.content and value.name in (change.name, change.content.alias):
                    return change.content.shape
        raise Unsupported(f"the sizes of {value} are open: show a trace, or give feeds")


def _weights(program: Program) -> set[Value]:
    """Return the parameters and constants, and their copies. A product packs those only once."""
    found: set[Value] = set()
    for op in program.walk():
        is_copy = op.kind is Kind.MOVE and op.inputs[0] in found
        found.update(op.results if is_copy or op.kind in (Kind.PARAMETER, Kind.CONSTANT) else ())
    return found


def groups_of(source: Any, feeds: Any, user: str) -> list[Group]:
    if feeds is not None:
        if not isinstance(source, Executor):
            raise InvalidArgumentError("feeds are for an executor. A trace has had its own.")
        source = source.trace(feeds, max_bytes=0)
    if isinstance(source, Event):
        if not _is_of_a_group(source):
            raise InvalidArgumentError(f"This event is of no fused group: {source!r}")
        return [Group(source.op, event=source)]
    if isinstance(source, Executor):
        program = source.stages[-1].program
        groups = [Group(op, program) for op in _outermost(program.block, {})]
    elif isinstance(source, Trace):
        events = {x.op: x for x in reversed(source.events) if _is_of_a_group(x)}
        ops = ((op, each) for each in source.programs for op in _outermost(each.block, events))
        groups = [Group(op, program, source, events.get(op)) for op, program in ops]
    else:
        raise InvalidTypeError(
            f"{user} takes a trace, an event or an executor, not {type(source).__name__}. "
            "For a function, ox.trace(f, x) records a trace."
        )
    for number, group in enumerate(groups):
        group.number = number
    return groups


def _is_of_a_group(event: Event) -> bool:
    if event.op is None or not event.op.blocks:
        return False
    return event.kind == "kernel" or (event.kind, event.op.name) == ("branch", "fused")


def _outermost(block: Block, ran: Mapping[Operation, Event]) -> Iterator[Operation]:
    for op in block.ops:
        if op.name == "fused" or op in ran:
            yield op
        else:
            yield from (each for inner in op.blocks for each in _outermost(inner, ran))


NO_GROUPS = (
    "Nothing here is fused. Fusing needs mode='native', or passes=[*DEFAULT_PASSES, 'fuse']. "
    "If native mode is on, each kernel's event in a trace tells why its op was left alone."
)


def chosen_group(groups: list[Group], choice: Any) -> Group:
    if not groups:
        raise NotFoundError(NO_GROUPS)
    if isinstance(choice, Event):
        for group in (x for x in groups if choice.op in set(x.op.walk())):
            if choice.op is group.op and _is_of_a_group(choice):
                group.event = choice
            return group
        raise InvalidArgumentError(f"This event is of none of the groups: {choice!r}")
    if isinstance(choice, str):
        made = [(x, each) for each in groups for op in each.op.walk() for x in op.results]
        by_name = {name: group for x, group in made for name in x.variables}
        by_name |= {x.name: group for x, group in reversed(made)}
        if (name := bare_name(choice, by_name)) not in by_name:
            hint = did_you_mean(name, sorted(by_name), "%") or " views.kernels lists the groups."
            raise NotFoundError(f"No group makes {name_text(name)}.{hint}")
        return by_name[name]
    if isinstance(choice, Mapping):
        raise InvalidArgumentError("Give the feeds by keyword: kernel(executor, feeds=...).")
    if type(choice) is not int or not -len(groups) <= choice < len(groups):
        raise InvalidArgumentError(
            f"group is a name, or a number from 0 to {len(groups) - 1}, not {choice!r:.60}."
        )
    return groups[choice]


def kernels(source: Trace | Executor, *, feeds: Mapping[str, Any] | None = None) -> Report:
    """List the fused groups, and why each ends where it does. `kernel` shows one of them."""
    return listing(groups_of(source, feeds, "kernels"))


def listing(groups: list[Group]) -> Report:
    columns = {
        "group": [str(each.number) for each in groups],
        "makes": [words.short_path(words.few_names(each.op.results)) for each in groups],
        "ops": [kernel_name(each.op.name, each.names) for each in groups],
    }
    if any(each.event for each in groups):
        columns["ran"] = [each.ran_as or "no" for each in groups]
    columns["why it ends"] = [x.why.removeprefix("The group ends here: ") for x in groups]
    total = f"{count(sum(len(x.names) for x in groups), 'op')} in {count(len(groups), 'group')}."
    cells = list(zip(*columns.values(), strict=True))
    return Report(groups, list(columns), cells, [total if groups else NO_GROUPS], MAX_GROUPS)
