"""A prepared op: one call with its kernel chosen and its inputs' needs worked out.

`x + y` does not say which code should run. That depends on the inputs, and no kernel takes every
mixture of them. Say that we add a float32 to a float64, and want that done on an accelerator:

>>> import numpy as np
>>> add = prepare("add", np.ones(2, "float32"), np.ones(2, "float64"), place="sim:0")
>>> add
add on sim:0 (simulated)
  expected key (sim, row_major, float64)
    no kernel for (sim, row_major, float64)
  kernel (sim, any, float64)
  x: float32[2] @cpu, wanted as float64 on sim:0
  y: float64[2] @cpu, wanted as float64 on sim:0

Three things were decided. The op's dtype rule said to compute in float64. With the place and the
first input's layout, that made the *expected key*, and the nearest kernel is one for any layout.
That kernel wants both inputs as float64 on the device. Nothing has been computed yet.

>>> from opscope import collect
>>> with collect() as events:
...     result = add.run()
>>> [event.facts.get("step", event.kind) for event in events]
['dtype', 'device', 'device', 'kernel']

Deciding costs far more than a small kernel does, so a decision is kept: by `eager/calls.py` for
later calls of the same sort, and by lowering for every run of a program. In Paddle this is
`PreparedOp`, in `prepared_operator.h`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import Any

from numpy import generic, ndarray

from opscope.core.display import Displayed
from opscope.core.dtypes import FLOAT32
from opscope.core.errors import InvalidTypeError
from opscope.core.events import Cost, Event, Reason, emit, listener
from opscope.core.layout import Layout
from opscope.core.payloads import DENSE, bare, hollowed, payload_of, sample_of
from opscope.core.place import CPU, Place
from opscope.devices import device_at
from opscope.devices.quiet import QUIET, is_busy, quietly
from opscope.dispatch import keys, transform_cache, transforms
from opscope.dispatch.checks import distrusted, kernel_error
from opscope.dispatch.context import KernelContext, Operand
from opscope.dispatch.keys import KernelChoice, KernelKey, KernelPolicy, select_kernel
from opscope.dispatch.registry import Dtypes, KernelOp, is_built_in, kernel_op
from opscope.dispatch.transform_cache import CachePolicy, transform_any
from opscope.dispatch.transforms import Form, Transform, TransformPolicy, ask_for_steps, form_of
from opscope.ir.opdef import Kind
from opscope.ir.program import substitute
from opscope.ir.types import Type


def rule_arguments(context: KernelContext, items: Sequence[Any]) -> list[Any]:
    """Group dtypes or shapes by slot. A rule never sees `out`, which changes no result."""
    slots = zip(context.signature.slots, context.slots(items), strict=True)
    return [item for slot, item in slots if slot.name != "out"]


def resolve_dtypes(definition: KernelOp, context: KernelContext, types: Sequence[Type]) -> Dtypes:
    """Apply the op's dtype rule, and refuse dtypes for which it has no kernel on any device."""
    given = rule_arguments(context, [each.dtype for each in types])
    try:
        dtypes = definition.dtype_rule(*given, **context.attributes)
    except TypeError as error:
        shown = ", ".join(str(each.dtype) for each in types)
        raise InvalidTypeError(f"{definition.name} does not take {shown}: {error}") from None
    if not isinstance(dtypes, Dtypes) or not isinstance(dtypes.inputs, Sequence):
        raise InvalidTypeError(
            f"The dtype rule of {definition.name} gave {dtypes!r}. It must give a Dtypes, as in "
            "Dtypes([x, y], x): a list with a dtype for each slot, and then the result's."
        )
    available, wanted = definition.kernels_for(dtypes.kernel), dtypes.kernel
    usual = KernelKey("cpu", definition.layout, wanted)
    if usual not in available and not any(key.dtype == wanted for key in available):
        offered = dict.fromkeys(str(key.dtype) for key in available)
        raise InvalidTypeError(
            f"{definition.name} has no kernel for {dtypes.kernel}, only for {', '.join(offered)}. "
            "Cast its input first."
        )
    return dtypes


class PreparedOp(Displayed):
    """An op with its kernel chosen, and the form in which that wants each operand.

    `types` has one entry for each of the context's operands, and so has `wanted`.
    """

    def __init__(
        self,
        definition: KernelOp,
        context: KernelContext,
        types: Sequence[Type],
        choice: KernelChoice,
    ) -> None:
        self.definition = definition
        self.context = context
        self.types = types
        self.choice = choice
        self.key, self.place = choice.key, choice.place
        self._last_cost: tuple[Any, Cost] = None, Cost()

    @classmethod
    def choose(
        cls,
        definition: KernelOp,
        context: KernelContext,
        types: Sequence[Type],
        layout: Layout,
        place: Place,
        policy: KernelPolicy = keys.choose_kernel,
    ) -> "PreparedOp":
        """Select the kernel for a call on this place, whose first input has this layout."""
        dtype = resolve_dtypes(definition, context, types).kernel
        layout = layout if definition.layout is Layout.ANY else definition.layout
        expected, name = KernelKey(place.backend, layout, dtype), definition.name
        available = definition.kernels_for(dtype).keys()
        choice = select_kernel(name, expected, place, available, types, policy)
        if remark := definition.remark and definition.remark(choice.place, **context.attributes):
            facts = choice.reason.facts | {"routine": False}
            why = Reason(
                "{remark} {why}", choice.reason.rejected, **facts, remark=remark, why=choice.reason
            )
            choice = choice._replace(reason=why)
        return cls(definition, context, types, choice)

    @cached_property
    def wanted(self) -> list[Form]:
        """The form in which the kernel wants each operand."""
        dtypes = resolve_dtypes(self.definition, self.context, self.types)
        by_slot = dict(zip(self.context.ranges, dtypes.inputs, strict=False))
        pairs = zip(self.context.operands, self.types, strict=True)
        return [self._form(operand, given, by_slot.get(operand.name)) for operand, given in pairs]

    @cached_property
    def bare(self) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
        """A NumPy callable that does the kernel's work, and what it takes after the operands."""
        definition, context = self.definition, self.context
        function = definition.bare.get(len(context.operands))
        is_own = definition.kernels.get(self.key) is definition.kernel
        if function is None or self.place != CPU or not is_own or context.tensor_attributes:
            return None
        if definition.on_numbers is not None and not any(each.shape for each in self.types):
            return definition.on_numbers, ()
        rule = definition.bare_settings
        return function, () if rule is None else rule(**context.attributes)

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The kernel, as a function of the operands' prepared data."""
        if self.bare is not None and not self.bare[1]:
            return self.bare[0]
        definition = self.definition
        kernel = definition.kernels_for(self.key.dtype)[self.key]
        device = device_at(self.place if definition.computes else CPU)
        if not is_built_in(kernel):
            return self.context.bind(device.launcher(distrusted(definition, kernel), definition))
        return self.context.bind(device.launcher(kernel, definition), kernel is definition.kernel)

    @cached_property
    def quiet_function(self) -> Callable[..., Any]:
        """`function` without NumPy's warnings, for one caller at a time."""
        return partial(QUIET.copy().run, self.function)

    def demand(self, position: int) -> Reason:
        """Say why an operand must have the form that it is wanted in."""
        operand, name = self.context.operands[position], self.definition.name
        if operand.role == "host":
            template = "{op} reads it on the host, as its attribute {slot}."
        elif self.key.backend != self.choice.expected.backend:
            template = "{op} falls back to a cpu kernel, which wants {want}."
        else:
            template = "The kernel of {op} wants {want}."
        return Reason(template, op=name, slot=operand.name, want=self.wanted[position])

    def needed_transforms(
        self, forms: Sequence[Form], policy: TransformPolicy = transforms.transforms_needed
    ) -> list[tuple[int, Transform]]:
        """Given each operand's form, return the position and transform of those that need one."""
        needed = []
        for position, (have, want) in enumerate(zip(forms, self.wanted, strict=True)):
            if steps := ask_for_steps(policy, have, want):
                subject = f"the input {self.context.operands[position].name}"
                needed.append((position, Transform(steps, want, subject, self.demand(position))))
        return needed

    def prepare_data(
        self,
        transforms_needed: TransformPolicy = transforms.transforms_needed,
        cache_key: CachePolicy = transform_cache.cache_key,
    ) -> list[Any]:
        """Return each operand's data as the kernel wants it. The caller's own is left alone."""
        data = [operand.item for operand in self.context.operands]
        forms = list(map(_form_now, data, self.wanted))
        for position, transform in self.needed_transforms(forms, transforms_needed):
            data[position] = transform_any(data[position], transform, cache_key)
        return list(map(bare, data))

    def run(self, **policies: Any) -> Any:
        """Prepare the data and call the kernel. It takes the keywords of `prepare_data`."""
        data = self.prepare_data(**policies)
        start = listener() and perf_counter()  # only a trace has a use for the time
        try:
            result = self.quiet_function(*data)
        except Exception as error:
            result = self.retry_or_explain(error, data)
        if start:
            self.announce(start, data, result)
        return result

    def retry_or_explain(self, error: Exception, data: Sequence[Any], **settings: Any) -> Any:
        """Deal with an error from `quiet_function`. If that was only busy, the kernel runs now."""
        if is_busy(error):
            try:
                return quietly(partial(self.function, **settings), *data)
            except Exception as real_error:
                error = real_error
        inputs = zip((operand.name for operand in self.context.operands), data, strict=True)
        raise kernel_error(self.definition.name, error, inputs) from error

    def cost(self, data: Sequence[Any], result: Any, **settings: Any) -> Cost:
        """Most often an op meets the same sizes again, and so the last answer is kept."""
        context, definition = self.context, self.definition
        if definition.kind is Kind.VIEW:
            return Cost()
        arrays, last = (*data, result), self._last_cost
        is_plain = not (settings or context.tensor_attributes or definition.view)
        is_plain = is_plain and all(isinstance(each, ndarray | generic) for each in arrays)
        sizes = [(each.shape, each.strides) for each in arrays] if is_plain else None
        if sizes is None or sizes != last[0]:
            cost = definition.cost(context.slots(data), context.settings(data) | settings, result)
            last = self._last_cost = sizes, cost
        return last[1]

    def announce(self, start: float, data: Sequence[Any], result: Any, **settings: Any) -> None:
        """Tell the listener that the kernel has run, from this time until now."""
        seconds, cost = perf_counter() - start, self.cost(data, result, **settings)
        emit(Event("kernel", self.reason, seconds=seconds, started=start, cost=cost))

    @cached_property
    def reason(self) -> Reason:
        why = self.choice.reason
        facts = {"op": self.definition.name, "place": self.place, "key": self.key, "why": why}
        return Reason("Ran {op} on {place.label}. {why}", why.rejected, **facts)

    def __repr__(self) -> str:
        lines = [
            f"{self.definition.name} on {self.place.label}",
            f"  expected key {self.choice.expected}",
            *(f"    {option}" for option in self.choice.reason.rejected),
            f"  kernel {self.key}",
        ]
        for operand, given, want in zip(
            self.context.operands, self.types, self.wanted, strict=True
        ):
            lines.append(f"  {operand.name}: {given}, wanted as {want}")
        return "\n".join(lines)

    def _form(self, operand: Operand, given: Type, dtype: Any) -> Form:
        if operand.role != "data":
            places = {"host": CPU, "out": self.place, "metadata": None, "held": None}
            return Form(given.dtype, place=places[operand.role])
        layout = self.key.layout
        if layout is Layout.CHANNELS_LAST and given.shape is not None and len(given.shape) < 3:
            layout = Layout.ROW_MAJOR  # with no spatial axes, the two orders are one
        dtype = given.dtype if dtype is None else dtype
        return Form(dtype, layout, self.place, layout is not Layout.ANY)


PREPARED: dict[str, type[PreparedOp]] = defaultdict(lambda: PreparedOp)
"""By backend. On a mesh an op has more to decide: see `dist/prepared.py`."""


def prepare(
    name: str,
    /,
    *inputs: Any,
    place: str = "cpu",
    choose_kernel: KernelPolicy = keys.choose_kernel,
    **attributes: Any,
) -> PreparedOp:
    """Prepare one op for real data: arrays or Tensors, from any place."""
    definition = kernel_op(name)
    attributes = {key: _payloads(setting) for key, setting in attributes.items()}
    context = KernelContext(definition.signature, _payloads(inputs), attributes)
    forms = [_form_now(operand.item) for operand in context.operands]
    types = [_type_now(operand.item) for operand in context.operands]
    layout = forms[0].layout if forms else Layout.ANY
    return PreparedOp.choose(definition, context, types, layout, Place(place), choose_kernel)


def _payloads(nest: Any) -> Any:
    return substitute(nest, lambda item: True, payload_of)


def _form_now(data: Any, if_empty: Form | None = None) -> Form:
    sample = sample_of(data)
    return (if_empty or Form(FLOAT32)) if sample is None else form_of(sample)


def _type_now(data: Any) -> Type:
    outline = hollowed(bare(data))
    shape = outline.shape if outline.was == DENSE else None
    return Type(outline.dtype, shape, _form_now(data).place, kind=outline.was)
