"""The path of every eager op: make a key, find its prepared op, run it, and put it on the tape.

To *prepare* an op is to choose its kernel, and to work out what each input needs before that can
run. It costs many times what a small kernel does. But it depends only on the op, its *attributes*
(settings such as `axis=0`) and the *forms* of its inputs (dtype, layout and place): never on their
numbers, nor even their shapes. So the outcome is kept under a key made of those, and a second call
of the same sort only looks it up. Here two calls on `sim:0`, a simulated GPU, leave one entry:

>>> import opscope as ox
>>> DECISIONS.clear()
>>> for size in (2, 1000):
...     y = ox.tensor(np.ones(size), place="sim:0") * 3
>>> list(DECISIONS)
[(('multiply', float64 row_major on sim:0), <class 'int'>)]

The path is the same on every place, with casts or without, and whether or not a trace is recording.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap, zip_longest
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from opscope.core.dtypes import array_of, as_dtype, is_inexact, is_number
from opscope.core.errors import InvalidArgumentError, OpscopeError
from opscope.core.events import Reason, listener
from opscope.core.layout import Layout
from opscope.core.payloads import DENSE, OTHER_TENSORS, Array, map_dense, sample_of
from opscope.core.place import CPU, Place
from opscope.core.source import calling_line
from opscope.devices import copy_to, is_array, place_of, to_host
from opscope.devices.subclasses import refuse_subclass
from opscope.dispatch.context import KernelContext
from opscope.dispatch.dtype_policy import Casts, dtype_policy
from opscope.dispatch.prepared import PREPARED, PreparedOp, resolve_dtypes
from opscope.dispatch.registry import DECISIONS
from opscope.dispatch.transform_cache import transform_lasting
from opscope.dispatch.transforms import Form, Transform, shared_form, transform_data
from opscope.eager.keeping import KEEPER
from opscope.eager.tape import Edge, Node, grad_enabled, pass_on_untaped
from opscope.ir.opdef import Kind
from opscope.ir.program import Value, find, substitute
from opscope.ir.types import Type
from opscope.ops.definition import HandleBase, Op
from opscope.ops.gradients import differentiable_slots, input_gradients
from opscope.ops.like import zeros_like
from opscope.ops.numbers import number_as, numbers_to_arrays
from opscope.ops.promises import decomposed
from opscope.ops.variants import policies_for, rerouted
from opscope.protocol.inplace import for_the_tape, part_gradients, with_out
from opscope.recording.eager_watch import Running
from opscope.recording.recorder import eager_watch

if TYPE_CHECKING:
    from opscope.eager.tensors import Tensor

MAX_DECISIONS = 4096
_NONE: Mapping[str, Any] = {}
# `call` takes two microseconds, so even the looking up of a method is worth sparing it.
_new, _look_up = object.__new__, DECISIONS.get


def call(
    first: "Tensor", op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any] = _NONE
) -> Any:
    """Run an op, and return a Tensor or a list of them. `first` is any Tensor among the inputs."""
    cls = type(first)

    # 1. The key, as nested pairs. On the way, it gathers the data.
    key: Hashable = op.name
    operands: Any = inputs
    data, needs_gradient, late = [], False, None
    for item in inputs:
        if type(item) is not cls or item._form is None:
            key = None
            break
        key = key, item._form
        data.append(item._array)
        if item._source is not None:
            needs_gradient = grad_enabled()
    if key is None or attributes:  # the call has more in it than plain Tensors
        if op.writes_part:
            attributes = with_out(op, inputs, attributes)
        late = _late(op, attributes)
        keyed = {**attributes, "key": "late"} if late else attributes
        key, operands, data, needs_gradient = _take_apart(cls, op, inputs, keyed)
        if not OTHER_TENSORS.isdisjoint(map(type, data)):  # they choose the kernel's name
            if other := rerouted(op, inputs, attributes):
                return call(first, other[0], other[1], attributes)
            # A sharding rule reads more than forms: it needs the shapes, and the index.
            key = key, repr(late), *(getattr(each, "shape", ()) for each in data)
            late = {**(late or {}), **policies_for(op)}

    running = (heard := listener()) and _begin(op, inputs, attributes, operands)
    try:
        # 2. The prepared op.
        if dtype_policy():
            key = key, dtype_policy()
        decision = _look_up(key) or _decide(key, op, inputs, attributes, operands)

        # 3. The data, as the kernel wants it, and then the kernel.
        if decision.numbers:
            for position, want in decision.numbers:
                data[position] = _number_in(want, data[position])
                if needs_gradient:
                    operands[position] = cls(data[position], None, want)
        if needs_gradient and op.decomposition and op.gradients is None:
            # It has no gradient rules, so the ops that it is made of run instead, with theirs.
            parts = [*map(cls._frozen, operands)]
            for position, (dtype, _) in decision.casts.items():
                parts[position] = parts[position].astype(dtype)
            return decomposed(op, *_with(op, inputs, attributes, parts))
        if decision.transforms:
            copies: dict[int, Any] = {}  # on a mesh, an operand may be cast and then gathered
            for position, transform in decision.transforms:
                is_first, source = position not in copies, operands[position]._payload
                copy = copies[position] = transform_lasting(copies.get(position, source), transform)
                data[position] = copy.array
                if running:
                    running.copied(position, copy)
                if needs_gradient and position in decision.casts and is_first:  # backward reads it
                    operands = [*operands]
                    operands[position] = operands[position]._copied_as(copy)
        start = heard and perf_counter()  # only a trace has a use for the time
        try:
            result = decision.kernel(*data, **late) if late else decision.kernel(*data)
        except Exception as error:
            result = decision.prepared.retry_or_explain(error, data, **late or {})
    except OpscopeError as error:
        if not str(error).endswith(line := f"\n  from {calling_line()}"):
            error.args = (f"{error}{line}",)
        raise
    if start:
        decision.prepared.announce(start, data, result, **late or {})
    if decision.is_row_major or (decision.form is not None and result.flags.c_contiguous):
        array, result = result, _new(cls)  # all of `__init__` that an op's result needs
        result._array, result._form, result._is_scalar = array, decision.form, not array.ndim
        result._lasting = result._source = result._step = None
    else:
        result = _as_results(cls, decision.place, result)

    # 4. The tape.
    if needs_gradient:
        _put_on_tape(op, inputs, attributes, operands, result)
    if running:
        running.end(_listed(result))
    return result


@dataclass(slots=True)
class Decision:
    prepared: PreparedOp
    kernel: Callable[..., Any]
    place: Place
    """Where the results belong. After a fallback, that is not where the kernel ran."""

    numbers: list[tuple[int, Form]]
    """Which operands are Python numbers, and the form to make each in."""

    transforms: list[tuple[int, Transform]]
    casts: Casts
    """Those of the transforms that a dtype policy, such as autocast, asked for."""

    form: Form | None
    """The form of the result if it is row-major, or None if that cannot be told in advance."""

    is_row_major: bool
    """The result is sure to be, as that of NumPy's `add` is when its operands are."""


def place_for(places: Iterable[Place | None]) -> Place:
    """An op runs on the first accelerator among its inputs, and otherwise on the host."""
    return next((place.whole for place in places if place and place != CPU), CPU)


def _decide(
    key: Hashable, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any], operands: list[Any]
) -> Decision:
    """Prepare the op for stand-ins that have the operands' forms, and neither data nor shapes."""
    typed = find(numbers_to_arrays(op, inputs, attributes), _is_present)
    forms = [
        Form(typed[position].dtype, Layout.ROW_MAJOR, None, True) if is_number(x) else x._form
        for position, x in enumerate(operands)
    ]
    policy, given = dtype_policy(), (x.dtype.type(0) for x in forms)
    casts = policy.casts(op, _with(op, inputs, attributes, given)[0]) if policy else {}
    place = place_for(form.place for form in forms[: len(typed)])
    shapes = [np.shape(x) if place.is_spread else None for x in operands]
    types = [
        Type(casts[i][0] if i in casts else x.dtype, shapes[i], x.place)
        for i, x in enumerate(forms)
    ]
    context = KernelContext(
        op.signature, *_with(op, inputs, attributes, [Value("", x) for x in types])
    )
    prepared = PREPARED[place.backend].choose(op, context, types, forms[0].layout, place)
    place = prepared.place if place.is_spread else place  # a draw or a print stays on the host
    # A Python number is no tensor that must be moved. It is made where the kernel wants it.
    numbers = [
        (i, x._replace(dtype=types[i].dtype, place=prepared.place))
        for i, x in enumerate(forms)
        if not x.place
    ]
    transforms = prepared.needed_transforms([dict(numbers).get(i, x) for i, x in enumerate(forms)])
    for index, (i, each) in enumerate(transforms):
        if i in casts and each.steps != ("reshard",):
            transforms[index] = i, each._replace(because=casts[i][1].followed_by(each.because))
    form, returns = None, op.signature.returns
    is_one_array = returns.kind == DENSE and not (returns.is_list or place.is_spread)
    if is_one_array and prepared.place == place:
        [dtype] = resolve_dtypes(op, context, types).results(1)
        form = shared_form(dtype, Layout.ROW_MAJOR, place, True)
    if len(DECISIONS) >= MAX_DECISIONS:
        DECISIONS.clear()
    is_ufunc = op.kind is Kind.ELEMENTWISE and isinstance(prepared.function, np.ufunc)
    is_sure = bool(form) and is_ufunc and all(x.layout is Layout.ROW_MAJOR for x in forms)
    decision = Decision(
        prepared, prepared.quiet_function, place, numbers, transforms, casts, form, is_sure
    )
    DECISIONS[key] = decision
    return decision


def _late(op: Op, attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    """An index goes straight to the kernel, or a loop over `x[i]` would decide anew for each i."""
    index = attributes.get("key") if op.adds_gradient or op.writes_part else None
    if index is None or find(index, _is_tensor):
        return None
    return {"key": op.signature.attributes["key"].convert(index)}


def _take_apart(
    cls: type["Tensor"], op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> tuple[Hashable, list[Any], list[Any], bool]:
    """Do part 1 for any call. Its *operands* are the Tensors and numbers that the kernel gets.

    They may be in lists or among the attributes, and a NumPy array or a view stands for a Tensor.
    """
    key: Hashable = op.name
    operands: list[Any] = []
    for item in inputs:
        key = key, _key_of(operands, cls, True, item)
    if attributes:
        for name in _in_order(op, attributes):
            key = key, name, _key_of(operands, cls, False, attributes[name])
    data, needs_gradient = [], False
    for item in operands:
        is_tensor = isinstance(item, cls)
        data.append(item._array if is_tensor else item)
        needs_gradient = needs_gradient or (is_tensor and item._source is not None)
    return key, operands, data, needs_gradient and grad_enabled()


def _key_of(operands: list[Any], cls: type["Tensor"], is_input: bool, item: Any) -> Any:
    if isinstance(item, cls):
        operands.append(item if item._form is not None else item._content)
    elif is_input and is_number(item):
        operands.append(item)
        return type(item)
    elif isinstance(item, list | tuple | slice):
        items = (item.start, item.stop, item.step) if isinstance(item, slice) else item
        return isinstance(item, slice), *map(partial(_key_of, operands, cls, is_input), items)
    elif is_array(item) or (is_input and item is not None):
        operands.append(cls(host_copy(item)))  # its owner could write to it while the tape holds it
    else:
        # To Python, 1, 1.0 and True are equal, and so are 0.0 and -0.0. Their text differs.
        if type(item) in (int, str):
            return item
        return (item if isinstance(item, np.dtype) else repr(item),)
    return operands[-1]._form


def _in_order(op: Op, attributes: Mapping[str, Any]) -> Iterable[str]:
    """A kernel context takes the operands in the order of the signature, and not of the call."""
    positions = op.signature.positions
    return sorted(attributes, key=lambda name: positions.get(name, -1))


def _with(
    op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any], items: Iterable[Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the same call, with these items in the places of its operands."""
    supply = iter(items)

    def filled(nest: Any, is_operand: Callable[[Any], bool]) -> Any:
        return substitute(nest, is_operand, lambda _: next(supply))

    new_inputs = filled(inputs, _is_present) + [None] * (op.signature.input_count - len(inputs))
    return new_inputs, {x: filled(attributes[x], _is_tensor) for x in _in_order(op, attributes)}


def _begin(
    op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any], operands: list[Any]
) -> Running | None:
    """Tell a trace of the call, if one is recording."""
    if (watch := eager_watch()) is None:
        return None
    settings = [attributes[name] for name in _in_order(op, attributes)]
    given = find(inputs, _is_present) + find(settings, _is_tensor)
    return watch.begin(op.name, operands, given, partial(_with, op, inputs, attributes))


def _put_on_tape(
    op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any], operands: list[Any], result: Any
) -> None:
    """Give the results a node, whose backward applies the op's gradient rules to Tensors."""
    outputs = [each for each in _listed(result) if is_inexact(each._array.dtype)]
    is_of_part = op.adds_gradient or op.writes_part
    # Frozen, since a later `x += 1` must not change what backward reads.
    if operands is inputs and len(inputs) == op.signature.input_count:
        inputs = [each._frozen() for each in inputs]
    else:
        as_given = [] if is_of_part or op.view else find(inputs, _is_present)
        kept = starmap(for_the_tape, zip_longest(as_given, operands))
        inputs, attributes = _with(op, inputs, attributes, kept)
        attributes.pop("out", None)
    for each in find([*attributes.values()], _is_tensor) if attributes and outputs else ():
        each._escape()  # no gradient flows through an attribute
    # The node gets the results before they refer to it, or it would be part of a cycle.
    saved, has_many = [each._frozen() for each in _listed(result)], isinstance(result, list)
    if (keeper := KEEPER.get()) and not (op.effects or op.writes_part):
        keeper.note(partial(op, **attributes), inputs, saved, is_free=bool(is_of_part))
    if is_of_part:
        # Its rules read only these shapes. To hold the data would make the next write copy it.
        inputs[0], saved[0] = inputs[0]._hollowed(), saved[0]._hollowed()
    flowing = differentiable_slots(op)
    given = [
        each for slot, each in zip(op.signature.slots, inputs, strict=False) if slot.name in flowing
    ]
    wanted = find(given, lambda item: item is not None and item.requires_grad)
    if not outputs or not wanted:
        return pass_on_untaped(find(given, _is_present), outputs, None)

    held: Any = keeper.keep([inputs, saved]) if keeper else (inputs, saved)

    def backward(grads: list[Any], retain: bool) -> list[Any]:
        inputs, saved = held() if callable(held) else held
        if is_of_part:
            return part_gradients(op, grads, saved[0], inputs, attributes)
        grads = [zeros_like(y) if g is None else g for g, y in zip(grads, saved, strict=True)]
        ys = _with_edges(saved, this()) if grad_enabled() else saved
        grad, y = (grads, ys) if has_many else (grads[0], ys[0])
        pairs = input_gradients(op, grad, y, inputs, attributes, lambda x: x.requires_grad)
        return [each._at(x.place) for x, each in pairs]

    node = Node(op.name, [each._source for each in wanted], backward, len(saved))
    this = ref(node)
    pass_on_untaped(find(given, _is_present), outputs, node)
    for position, each in enumerate(_listed(result)):
        each._source = Edge(node, position) if is_inexact(each._array.dtype) else None


def _with_edges(results: list["Tensor"], node: Any) -> list["Tensor"]:
    """The rule of `exp` is `g * y`. To differentiate that, `y` must be known as the node's."""
    edges = (Edge(node, i) if is_inexact(y.dtype) else None for i, y in enumerate(results))
    return [type(y)(y._payload, edge) for y, edge in zip(results, edges, strict=True)]


def host_copy(data: Any, dtype: Any = None) -> Array:
    """Return a row-major array that nobody else has. Without `dtype`, NumPy chooses that."""
    refuse_subclass(data)
    try:
        source = to_host(data) if is_array(data) else data
        source = array_of(source) if dtype is None else source
        array = np.array(source, None if dtype is None else as_dtype(dtype), order="C")
    except OpscopeError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(f"This cannot be made into a tensor: {error}") from None
    return array.astype(as_dtype(array.dtype), copy=False)


def _number_in(form: Form, number: Any) -> Array:
    array = number_as(number, form.dtype)
    return array if form.place in (None, CPU) else copy_to(array, form.place)


def _as_results(cls: type["Tensor"], place: Place, result: Any) -> Any:
    if type(result) in OTHER_TENSORS:
        return _as_result(cls, place, result)
    return map_dense(partial(_as_result, cls, place), result)


def _as_result(cls: type["Tensor"], place: Place, array: Array) -> "Tensor":
    if place_of(sample_of(array)).whole != place:
        why = Reason("The kernel ran on cpu, but its inputs were on {place.label}.", place=place)
        move = Transform(("device",), Form(array.dtype, place=place), "the result", why)
        array = transform_data(array, move)
    return cls(array)


def _listed(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]


def _is_present(item: Any) -> bool:
    return item is not None


def _is_tensor(item: Any) -> bool:
    return isinstance(item, HandleBase) or is_array(item)
