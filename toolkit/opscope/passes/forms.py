"""What lowering can tell about the form of a result, before any run."""

from collections.abc import Sequence

from opscope.core.layout import Layout
from opscope.core.place import Place
from opscope.dispatch.registry import KernelOp
from opscope.dispatch.transforms import Form, Transform
from opscope.ir.program import Value
from opscope.ir.types import Type


def stored(given: Type, layout: Layout, place: Place | None) -> Form:
    if given.shape == ():
        layout = Layout.ROW_MAJOR
    return Form(given.dtype, layout, place, layout is not Layout.ANY)


def after(have: Form, transform: Transform) -> Form:
    """Return the form that the steps lead to."""
    steps, want = transform.steps, transform.want
    rearranged = "layout" in steps and want.layout is not Layout.ANY
    return Form(
        want.dtype if "dtype" in steps else have.dtype,
        want.layout if rearranged else have.layout,
        want.place if "device" in steps or "reshard" in steps else have.place,
        have.contiguous or rearranged or "contiguous" in steps,
    )


def result_layout(
    definition: KernelOp, result: Value, inputs: Sequence[tuple[Value, Form]]
) -> Layout:
    """A new buffer follows the order of its inputs, if they agree. A view could be in any order.

    Kernels are right for every layout, so a wrong guess here could only ever cost time.
    """
    if definition.layout is not Layout.ANY:
        return definition.layout
    if definition.view:
        return Layout.ANY
    layouts = {form.layout for value, form in inputs if _has_an_order(value)}
    if not layouts or not _has_an_order(result):
        return Layout.ROW_MAJOR
    ranks = {len(value.type.shape or ()) for value, _ in inputs if _has_an_order(value)}
    if layouts == {Layout.CHANNELS_LAST} and ranks == {len(result.type.shape or ())}:
        return Layout.CHANNELS_LAST
    return Layout.ROW_MAJOR if layouts == {Layout.ROW_MAJOR} else Layout.ANY


def seen_as(have: Form, value: Value, layout: Layout) -> Form:
    """With one channel, or with one pixel, row-major and channels-last are the same order."""
    shape = value.type.shape
    if shape is None or len(shape) < 3 or Layout.ANY in (have.layout, layout):
        return have
    return have._replace(layout=layout) if shape[1] == 1 or set(shape[2:]) == {1} else have


def _has_an_order(value: Value) -> bool:
    """With at most one axis longer than 1, there is only one way to lie in memory."""
    shape = value.type.shape
    return shape is None or sum(size != 1 for size in shape) > 1
