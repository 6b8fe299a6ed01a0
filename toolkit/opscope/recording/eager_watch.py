"""Record eager code. Each op tells this watch when it begins and when it ends.

A value is known by the version of its payload, which no other data ever has. So the watch follows
data from op to op, and holds no Tensor: each is freed when it would be without a trace.
"""

import cmath
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from opscope.core.dtypes import is_number
from opscope.core.events import Event, Reason, listed
from opscope.core.payloads import DENSE, DenseTensor, Hollow
from opscope.core.source import calling_line
from opscope.core.summary import count
from opscope.devices import is_array
from opscope.ir.opdef import Kind
from opscope.ir.program import Value, find
from opscope.ir.types import Type
from opscope.recording.calls import Call, EagerValue, Tape
from opscope.recording.contents import Contents, Statistics
from opscope.recording.frames import is_tensor
from opscope.recording.layers import number_calls
from opscope.recording.memory import Origin
from opscope.recording.naming import Naming
from opscope.recording.nonfinite import Seen, is_flawed
from opscope.scope.snapshot import summarize

if TYPE_CHECKING:
    from opscope.recording.recorder import Recorder

Arrange = Callable[[list[Any]], tuple[list[Any], dict[str, Any]]]
"""Puts one item for each operand into a call's inputs and attributes."""

_backward = ContextVar[tuple[Any, Call | None]]("opscope_backward", default=(None, None))
"""The watch, and the op that backward is at. Backward has a context of its own, which ends this."""

_why_again = ContextVar[Reason | None]("opscope_why_again", default=None)


class EagerWatch:
    def __init__(self, recorder: "Recorder", top: FrameType) -> None:
        self.recorder, self.tape = recorder, Tape()
        self.naming = Naming(self.tape, top, self._value_of, self._test)
        self.running: Call | None = None
        """The op that has begun and not ended. After an error, it is the one that failed."""

        self._values: dict[int, EagerValue] = {}
        self._alive: dict[weakref.ref[DenseTensor], list[EagerValue]] = {}
        self._gone: list[weakref.ref[DenseTensor]] = []
        self._first_version = DenseTensor(None).version
        self._drawn = set[Call | EagerValue]()
        self._steps: list[tuple[Event, Sequence[Value], Sequence[Value]]] = []
        self._untested = deque[tuple[EagerValue, DenseTensor]]()
        self._spare: tuple[weakref.ref[Any], EagerValue] | None = None
        self._made_by: dict[int, Call] = {}
        """By the time of its node on the real tape."""

    # What eager code tells

    def begin(
        self,
        name: str,
        operands: Sequence[Any],
        given: Sequence[Any] = (),
        arrange: Arrange = lambda items: (items, {}),
        kind: Kind | None = None,
    ) -> "Running":
        """`given` are the operands as the user had them, such as a NumPy array for a Tensor."""
        self.recorder.catch_up()
        pairs = list(zip(operands, given or operands, strict=True))
        items = [x if is_number(x) else self._operand(x, original) for x, original in pairs]
        inputs, attributes = arrange(items)
        while inputs and inputs[-1] is None:
            inputs.pop()
        call = self.running = Call(name, inputs, attributes, own_kind=kind)
        call.is_backward, call.forward = self._is_backward, _backward.get()[1]
        call.reason = _why_again.get()
        call.source = call.forward.source if call.forward else calling_line()
        call.module = self.naming.frames.module
        for value in () if call.is_backward else (x for x in items if not is_number(x)):
            if value.maker not in self._drawn and value not in self._drawn:
                self._draw_source(value, call.module)
        if not call.is_backward:
            self._draw(call)
        arrays = [x._plain._array if is_tensor(x) else None for x in operands]
        from_numpy = [
            x for x, (_, old) in zip(items, pairs, strict=True) if is_array(old) and old.ndim
        ]
        return Running(self, call, items, arrays, from_numpy, self.recorder.memory.newest)

    def made(self, tensor: Any) -> None:
        """Hear of a Tensor that no op gave, as `ox.tensor` makes."""
        self.recorder.catch_up()
        self._value_of(tensor, Origin.RUN)

    def will_overwrite(self, tensor: Any) -> None:
        """Let go of the Tensor's buffer, or it would look shared and the write would copy it."""
        self.recorder.catch_up()
        self._spare = weakref.ref(tensor), self._value_of(tensor)
        self.recorder.stop_borrowing(tensor._plain._array)

    def backward_at(self, node: Any, gradients: Sequence[Any] = ()) -> None:
        """Backward has come to this node, with its results' gradients. None is the leaves."""
        if not self._is_backward:
            self.recorder.catch_up(is_thorough=True)
        forward = node and self._made_by.get(node.time)
        _backward.set((self, forward))
        for owner, gradient in zip(forward.results if forward else (), gradients, strict=False):
            if isinstance(owner, EagerValue) and gradient is not None:
                self.naming.name_gradient(owner, gradient, self.recorder.memory.now)
        self.recorder.catch_up()

    def running_again(self, forward: Call | None, why: Reason) -> None:
        """Backward is about to repeat an op of forward. It does that in a context of its own."""
        _backward.set((self, forward if forward in self._drawn else None))
        _why_again.set(why)

    def backward_ended(self) -> None:
        self.naming.end_backward(self.recorder.memory.now)
        self.recorder.catch_up(is_thorough=True)

    @property
    def _is_backward(self) -> bool:
        return _backward.get()[0] is self

    # Between two ops

    def look(self, is_thorough: bool = False) -> None:
        """Only now have the latest values their names, so that `stop_when` can be asked."""
        self.naming.look(self.recorder.memory.now, is_thorough)
        while self._untested:
            value, payload = self._untested.popleft()
            self._test(value, value.name, payload.array, is_new=True)

    def sweep(self) -> None:
        while self._gone:
            for value in self._alive.pop(self._gone.pop(), ()):
                value.gone = self.recorder.memory.now

    def _test(self, value: EagerValue, name: str, array: Any, is_new: bool = False) -> None:
        seen = Seen(value, value.summary, array)
        names = [] if is_new and name in value.variables else [name]  # or it would be asked twice
        if stop := self.recorder.watchpoints.meet(seen, names, is_new):
            stop.call, stop.source = value.maker, value.maker.source
            self._steps.append((stop, [], [value]))
            self.recorder.stop(stop)

    # Values

    def _operand(self, tensor: Any, original: Any) -> EagerValue:
        if not is_array(original):
            return self._value_of(tensor)
        value = self._value_of(tensor, Origin.RUN)
        value.maker.name = "array"
        if not self._is_backward:
            self.naming.name_array(value, tensor, original)
        return value

    def _value_of(self, tensor: Any, origin: Origin = Origin.CALLER) -> EagerValue:
        if self._spare is not None and self._spare[0]() is tensor._plain:
            return self._spare[1]  # it has given up its payload, to be written to
        payload = tensor._payload
        if payload.version not in self._values:
            source = Call("tensor", own_kind=Kind.FEED)
            source.source = calling_line() if origin is Origin.RUN else None
            self.new_value(payload, source, origin)
        return self._values[payload.version]

    def new_value(
        self, payload: DenseTensor, maker: Call, origin: Origin, label: str = "a Tensor"
    ) -> EagerValue:
        recorder, array = self.recorder, payload.array
        has_data = not isinstance(array, Hollow)
        buffer = recorder.memory.meet(array, origin, payload, label) if has_data else None
        is_written = "out" in maker.attributes
        summary = recorder.describe(array, buffer, is_written, is_lasting=not is_written)
        typed = Type(array.dtype, array.shape, kind=getattr(array, "kind", DENSE))
        value = EagerValue("", typed, summary=summary, maker=maker, serial=recorder.memory.now)
        if summary.place is not None and summary.place != "cpu":
            value.type = value.type.on(summary.place)
        maker.results.append(value)
        self._values[payload.version] = value
        self._alive.setdefault(weakref.ref(payload, self._gone.append), []).append(value)
        self.tape.every_value.append(value)
        if recorder.watchpoints:
            self._untested.append((value, payload))
        return value

    def origin_of_copy(self, copy: DenseTensor, source: EagerValue) -> Origin:
        """A copy comes from the cache of its source, where it may have been before the run."""
        if source.summary.buffer in self.recorder.memory.weights:
            return Origin.DERIVED
        return Origin.RUN if copy.version > self._first_version else Origin.CALLER

    def _draw(self, call: Call) -> None:
        self._drawn.add(call)
        self.tape.block.ops.append(call)

    def _draw_source(self, value: EagerValue, module: tuple[str, ...]) -> None:
        """What no op of the tape gave gets a node in the first layer that reads it."""
        source = value.maker
        if source.kind is not Kind.FEED:  # backward made it, and an update reads it
            source = Call("gradient", results=[value], own_kind=Kind.FEED)
        source.module = module
        self._drawn.add(value)
        self._draw(source)

    # Events

    def record(
        self, event: Event, call: Call, read: Sequence[Value], made: Sequence[EagerValue]
    ) -> None:
        event.call, event.source = call, event.source or call.source
        event.results = tuple(value.summary for value in made)
        if event.kind == "collective":
            call.collectives += ((event.facts["name"], event.nbytes),)
        self._steps.append((event, read, made))
        self.recorder.record(event)

    def left_node(self, call: Call, node: Any) -> None:
        call.needs_gradient, self._made_by[node.time] = True, call

    def close(self) -> Tape | None:
        """An event has only names, and not until now are those final."""
        self.naming.frames.close()
        self.naming.name_the_rest()
        self._untested.clear()
        # These lead from the first value to the last, and pickle would recurse through all between.
        for holding in self.tape.holdings:
            holding.visit.held.clear()
        del self.naming  # it refers back to this watch
        for event, read, made in self._steps:
            event.inputs, event.outputs = (tuple(x.name for x in each) for each in (read, made))
        number_calls(self.tape)
        for event, _, _ in self._steps:
            if event.call is not None and event.call not in self._drawn:
                forward = event.call.forward
                event.call.module = forward.module if forward else ()
        return self.tape if self.tape.block.ops or self._steps else None


@dataclass
class Running:
    """An op between its beginning and its end. What lower layers say meanwhile is about it."""

    watch: EagerWatch
    call: Call
    items: list[Any]
    arrays: list[Any]
    from_numpy: list[EagerValue]
    newest: int
    """A result whose buffer is no newer than this is a view."""

    def copied(self, position: int, copy: DenseTensor) -> None:
        """An operand has been cast, rearranged or moved for the kernel."""
        watch, source = self.watch, self.items[position]
        events = watch.recorder.take_emitted()
        for event in events:
            made = []
            if event is events[-1]:
                origin = watch.origin_of_copy(copy, source)
                name = event.facts["name"] if event.kind == "collective" else "copy"
                made = [watch.new_value(copy, Call(name, own_kind=Kind.MOVE), origin, "the cache")]
            event.written = event.written or event.nbytes
            event.decision = event.decision.followed_by(Reason("That input is {x}.", x=source))
            self._tell(event, [source], made)
        self.newest = watch.recorder.memory.newest

    def end(self, tensors: Sequence[Any], event: Event | None = None) -> None:
        """`event` is the op's own, unless a kernel has emitted that."""
        watch, call = self.watch, self.call
        watch.running = None
        events = watch.recorder.take_emitted() + ([event] if event else [])
        events.sort(key=lambda each: "follows_kernel" in each.facts)
        read = list(dict.fromkeys(x for x in self.items if isinstance(x, EagerValue)))
        ran = next((each for each in events if each.kind in ("kernel", "numpy")), None)
        # A result is there from the step that made it, which a transform may precede or follow.
        for each in events[: events.index(ran)] if ran else ():
            self._tell(each, read, [])
        events = events[events.index(ran) :] if ran else events
        made = [watch.new_value(each._payload, call, Origin.RUN) for each in tensors]
        for tensor in tensors:
            if tensor._edge is not None and not call.is_backward:
                watch.left_node(call, tensor._edge.node)
        if not events:
            return
        main = ran or events[-1]
        newest = -1 if "out" in call.attributes else self.newest
        main.written = sum(value.summary.bytes_after(newest) for value in made)
        if ran is not None:
            ran.decision = ran.decision.followed_by(self._account(read, made, ran.written))
        for each in events:
            if each.kind == "collective" and call.is_backward and read and not each.facts["why"]:
                each.decision = each.decision.followed_by(self._for_a_gradient(read))
            arrays = [tensor._plain._array for tensor in tensors] if each is main else []
            self._tell(each, read if each is main else made, made * (each is main), arrays)

    def _tell(
        self,
        event: Event,
        read: Sequence[EagerValue],
        made: Sequence[EagerValue],
        arrays: Sequence[Any] = (),
    ) -> None:
        self.watch.record(event, self.call, read, made)
        if any(is_flawed(value.summary) for value in made):
            is_intact = "out" not in self.call.attributes
            pairs = dict(zip(self.items, self.arrays, strict=True))
            inputs = [
                Seen(x, x.summary, pairs[x] if is_intact else None) for x in read if x in pairs
            ]
            for number in (
                x for x in self.items if isinstance(x, float | complex) and not cmath.isfinite(x)
            ):
                contents = Contents(array := np.asarray(number), Statistics.of(array))
                inputs.append(
                    Seen("the number given", summarize(array)._replace(contents=contents))
                )
            arrays = arrays or [None] * len(made)
            results = [Seen(x, x.summary, array) for x, array in zip(made, arrays, strict=True)]
            self.watch.recorder.look_for_flaws(event, inputs, results)

    def _for_a_gradient(self, read: list[EagerValue]) -> Reason:
        template = "That is {x}: a gradient must lie as its tensor does. This is backward"
        forward = self.call.forward
        return Reason(template + ", for {op}" * bool(forward) + ".", x=listed(read), op=forward)

    def _account(self, read: list[EagerValue], made: list[EagerValue], written: int) -> Reason:
        call = self.call
        template = "{call} takes {taken} and gives {given}" if read else "{call} gives {given}"
        if "out" in call.attributes:
            template += ", in the buffer of its input."
        elif made and not written and any(x.summary.nbytes for x in made):
            template += ", as a view, with no new bytes."
        else:
            ranks = max((len(x.summary.stored.pieces) for x in made if x.summary.stored), default=1)
            template += ": {size}" + f" on {ranks} ranks" * (ranks > 1) + "."
        if self.from_numpy:
            template += " It read a snapshot of {arrays}, since a NumPy array could change later."
        if call.reason is not None:
            template += " {why}"
        elif call.forward is not None:
            template += " This is backward, for {forward}."
        elif call.is_backward:
            template += " This is backward."
        return Reason(
            template + " It is on the tape." * call.needs_gradient,
            call=call,
            forward=call.forward,
            why=call.reason,
            taken=_types(find(call.inputs, lambda item: item in read)),
            given=_types(made),
            size=count(written, "byte"),
            arrays=self.from_numpy and listed(self.from_numpy),
        )


def _types(values: Sequence[EagerValue]) -> str:
    types = [each.summary.type for each in values]
    return str(listed(types)) if 0 < len(types) <= 4 else count(len(types), "Tensor")
