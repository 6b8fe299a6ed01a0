import numpy as np
import pytest

import opscope as ox
from opscope.core.place import Place
from opscope.dispatch import (
    Form,
    KernelKey,
    Layout,
    choose_kernel,
    kernels,
    prepare,
    register_kernel,
    transforms_needed,
)
from opscope.ops import Array, IntArray, Scalar, define
from tests.helpers import ACCELERATORS, events, everywhere, executor, floats

F32, F64 = np.dtype("float32"), np.dtype("float64")
ORDER = [
    KernelKey(backend, layout, F32)
    for backend in ("sim", "cpu")
    for layout in (Layout.CHANNELS_LAST, Layout.ANY)
]


@pytest.mark.parametrize("missing", range(5))
def test_selection_tries_exact_then_any_layout_then_the_cpu_and_never_another_dtype(missing):
    available = [*ORDER[missing:], *(key._replace(dtype=F64) for key in ORDER)]
    assert choose_kernel(ORDER[0], available[::-1]) == [*ORDER, None][missing]


def test_transforms_come_in_one_order_and_only_when_needed():
    have = Form(F32, Layout.ANY, Place("cpu"), contiguous=False)
    want = Form(F64, Layout.CHANNELS_LAST, Place("sim:0"), contiguous=True)
    assert transforms_needed(have, want) == ["contiguous", "layout", "dtype", "device"]
    assert transforms_needed(want, want) == transforms_needed(want, Form(F64)) == []
    assert transforms_needed(want, want._replace(place=Place("sim:1"))) == ["device"]


@pytest.mark.parametrize("place", ACCELERATORS)
def test_prepare_data_runs_all_four_steps_and_leaves_the_source_alone(place):
    x = np.arange(64, dtype="float32").reshape(1, 2, 4, 8)[..., ::2]
    weight = ox.tensor(np.ones((1, 2, 1, 1)), place=place)
    with ox.collect() as seen:
        y = prepare("conv", x, weight, place=place).run()
    assert [e.facts.get("step") for e in seen] == ["contiguous", "layout", "dtype", "device", None]
    assert seen[2].facts["after"].place == "cpu"
    np.testing.assert_array_equal(ox.tensor(y).numpy(), x.sum(axis=1, keepdims=True))
    assert x.dtype == F32 and not x.flags.c_contiguous


def test_a_tensor_s_cast_is_reused_and_an_array_s_is_not():
    for x, second in [(ox.tensor(floats(1, 2)), "reuse"), (floats(1, 2), "transform")]:
        with ox.collect() as seen:
            for _ in range(2):
                assert prepare("multiply", x, np.array([2.0, 2.0])).run().dtype == F64
        assert [event.kind for event in seen] == ["transform", "kernel", second, "kernel"]


@everywhere
def test_an_empty_input_causes_no_copy(place):
    text = "%x = data() : float32[?]\n%k = data() : float64[?]\n%y = add(%x, %k)\nfetch(%y)"
    trace = executor(text, place=place).trace({"x": floats(), "k": np.zeros(0)})
    assert (trace.copies, trace.outputs[0].dtype) == (0, F64)


@define(view=False)
def blend(
    xp, first: Array, maybe: Array = None, others: list[Array] = (), *, by: Scalar = 1,
    at: IntArray = (0,),
):  # fmt: skip
    return (first + (0 if maybe is None else maybe) + sum(others)) * by + sum(at)


def test_slot_ranges_tile_the_inputs_and_an_absent_one_takes_one_none():
    x = floats(1)
    context = prepare("blend", x, None, [x, x, x]).context
    assert context.ranges == {"first": range(1), "maybe": range(1, 2), "others": range(2, 5)}
    assert context.inputs[1] is None and context.attributes == {"by": 1, "at": (0,)}
    assert prepare("blend", x, x, []).context.ranges["others"] == range(2, 2)
    assert prepare("blend", x, None, [x, x], by=2).run() == 6


@everywhere
@pytest.mark.parametrize(
    "at", [[2, 3], np.array([2, 3], "int32"), [np.array(2), np.array([3])], [2, np.array(3)], 5]
)
def test_an_int_array_is_the_same_however_it_is_given(place, at):
    by = ox.tensor([2.0], place=place)
    result = prepare("blend", floats(1), None, [], by=by, at=at, place=place).run()
    assert ox.tensor(result).numpy() == 7


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ((), {}, "input first is missing"),
        ((floats(1), None, floats(1)), {}, "others must be a list"),
        ((floats(1), None, [], floats(1)), {}, "Too many inputs"),
        ((1.0, None, []), {}, "must be one tensor"),
        ((floats(1), None, []), {"bye": 1}, "Did you mean by"),
        ((floats(1), None, []), {"by": floats(1, 2)}, "by must be one number"),
        ((floats(1), None, []), {"at": [1.5]}, "at must be one integer"),
        ((floats(1), None, []), {"at": floats(1)}, "at must be one integer"),
    ],
)
def test_a_call_that_does_not_fit_the_signature(inputs, attributes, message):
    with pytest.raises(ox.OpscopeError, match=message):
        prepare("blend", *inputs, **attributes).run()


def test_a_kernel_for_one_layout_is_preferred_where_it_fits():
    @define(shape=lambda x: x, backends=["cpu"])
    def marked(xp, x):
        return x + 1

    @register_kernel("marked", "sim", ["float32"], layout="row_major")
    def marked_on_sim(xp, x):
        return x + 1

    text = """
    %x = data() : float32[2, 2]
    %t = transpose(%x)
    %a = marked(%x)
    %b = marked(%t)
    fetch(%a, %b)
    """
    trace = executor(text, place="sim:0").trace({"x": np.eye(2)})
    keys = [event.facts["key"] for event in events(trace, "kernel") if event.op.name == "marked"]
    assert keys == [("sim", "row_major", F32), ("cpu", "any", F32)]
    assert all(key in kernels("marked") for key in keys)


def test_a_new_op_that_returns_its_input_is_not_overwritten_and_built_ins_cannot_be_replaced():
    @define(shape=lambda x: x)
    def same(xp, x):
        return x

    x = floats(1, 2)
    text = "%x = data() : float32[2] %a = same(%x) %b = negative(%a) fetch(%b)"
    assert executor(text).run({"x": x})[0].tolist() == [-1, -2] and x.tolist() == [1, 2]
    with pytest.raises(ox.OpscopeError, match="already has an op named add"):
        define(name="add")(lambda xp, x: x)


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda xp, x: x > 0, r"gave bool\[2\], but its rules promise float32\[2\]"),
        (lambda xp, x: x.sum(keepdims=True), r"gave float32\[1\]"),
        (lambda xp, x: None, "must return an array"),
        (lambda xp, x: x.__imul__(2), "read-only"),
    ],
)
def test_a_kernel_that_breaks_its_op_s_rules_is_caught(kernel, message, place):
    define(name="sloppy", shape=lambda x: x)(kernel)
    x = floats(1, 2)
    with pytest.raises(ox.OpscopeError, match=f"sloppy failed: .*{message}"):
        executor("%x = data() : float32[2] %y = sloppy(%x) fetch(%y)", place=place).run({"x": x})
    assert x.tolist() == [1, 2]
