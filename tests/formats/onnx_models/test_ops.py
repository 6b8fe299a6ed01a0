"""Each rule against ONNX Runtime: in old and new opsets, and whatever the importer is told."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph

import opscope as ox
from tests.differences import check_gradients
from tests.formats.onnx_models.making import assert_all_same, load, runtime_outputs

OPSETS = st.sampled_from([9, 10, 11, 12, 13, 14, 17, 18, 19, 22])
flags = st.integers(0, 1)


def shapes(least=1, most=4, shortest=1):
    return arrays.array_shapes(min_dims=least, max_dims=most, min_side=shortest, max_side=4)


def sample(shape, dtype="float32", seed=0):
    """All elements differ, so no maximum is a tie."""
    size = int(np.prod(shape))
    numbers = np.random.default_rng(seed).permutation(size).reshape(shape) - size // 2
    return np.asarray(numbers / 4 + 0.1 if np.dtype(dtype).kind == "f" else numbers).astype(dtype)


def ints(numbers):
    return np.array(numbers, "int64")


def an_axis(draw, rank, opset):
    return draw(st.integers(-rank if opset >= 11 else 0, rank - 1))


def some_axes(draw, rank, opset, least=1):
    axes = draw(st.lists(st.integers(0, rank - 1), min_size=least, unique=True))
    return [axis - rank * (opset >= 11 and draw(flags)) for axis in axes]


def moved(opset, since, inputs, **settings):
    """Give settings as attributes in old opsets, and as inputs from `since` on."""
    if opset < since:
        return inputs, {name: each for name, each in settings.items() if each is not None}
    given = (
        each if each is None or isinstance(each, np.generic) else ints(each)
        for each in settings.values()
    )
    return [*inputs, *given], {}


def slices(draw, opset):
    x = sample(draw(shapes(shortest=0)))
    axes = some_axes(draw, x.ndim, opset) if draw(flags) else None
    count = len(axes) if axes else draw(st.integers(1, x.ndim))

    def numbers(each):
        return draw(st.lists(each, min_size=count, max_size=count))

    bounds = st.integers(-7, 7) | st.just(-(2**63))
    settings = {"starts": numbers(bounds), "ends": numbers(bounds), "axes": axes}
    if opset >= 10 and draw(flags):
        settings["steps"] = numbers(st.sampled_from([-2, -1, 1, 3]))
    return "Slice", *moved(opset, 10, [x], **settings)


def pads(draw, opset):
    x = sample(tuple(size + 3 for size in draw(shapes(most=3))))
    mode = draw(st.sampled_from(["constant", "edge", "reflect"] + ["wrap"] * (opset >= 19)))
    axes = some_axes(draw, x.ndim, opset) if opset >= 18 and draw(flags) else None
    count = 2 * len(axes or x.shape)
    widths = draw(st.lists(st.integers(-1, 1), min_size=count, max_size=count))
    settings = {"pads": widths, "value": draw(st.sampled_from([None, np.float32(2.5)]))}
    inputs, attributes = moved(opset, 11, [x], **settings, **({"axes": axes} if axes else {}))
    return "Pad", inputs, attributes | {"mode": mode}


def reductions(draw, opset):
    name = "Reduce" + draw(st.sampled_from(["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2"]))
    dtype = draw(st.sampled_from(["float32", "int32"])) if name[6:] in "SumMeanMax" else "float32"
    x, since = sample(draw(shapes(most=3)), dtype), 13 if name == "ReduceSum" else 18
    axes = some_axes(draw, x.ndim, opset, least=int(opset < since)) if draw(flags) else None
    inputs, attributes = moved(opset, since, [x], axes=axes)
    if opset >= since:
        attributes["noop_with_empty_axes"] = draw(flags)
    return name, inputs, attributes | {"keepdims": draw(flags)}


def positions(draw, opset):
    x = sample(draw(shapes()), "int32") // 3
    attributes = {"axis": an_axis(draw, x.ndim, opset), "keepdims": draw(flags)}
    if opset >= 12:
        attributes["select_last_index"] = draw(flags)
    return draw(st.sampled_from(["ArgMax", "ArgMin"])), [x.astype("float32")], attributes


def along_an_axis(draw, opset):
    x, name = sample(draw(shapes())), draw(st.sampled_from(["Softmax", "LogSoftmax", "Flatten"]))
    axis = x.ndim if name == "Flatten" and draw(flags) else an_axis(draw, x.ndim, opset)
    return name, [x], {"axis": axis}


def reshapings(draw, opset):
    x = sample(draw(shapes(shortest=0)))
    name = draw(st.sampled_from(["Squeeze", "Unsqueeze", "Reshape", "Expand", "Shape"]))
    if name == "Squeeze":
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        axes = ones[: draw(st.integers(0, 2))]
        return (name, *moved(opset, 13, [x], axes=axes)) if axes else (name, [x], {})
    if name == "Unsqueeze":
        return name, *moved(opset, 13, [x], axes=some_axes(draw, x.ndim + 2, opset)[:2])
    if name == "Reshape":
        return name, [x, ints([0] * draw(st.integers(0, x.ndim - 1)) + [-1])], {}
    if name == "Expand":
        return name, [x, ints(draw(arrays.broadcastable_shapes(x.shape, min_side=0)))], {}
    ends = st.integers(-5, 5)
    return name, [x], {"start": draw(ends), "end": draw(ends)} if opset >= 15 else {}


def splits(draw, opset):
    x = sample(tuple(2 * size + 2 for size in draw(shapes(most=3))))
    axis = an_axis(draw, x.ndim, opset)
    sizes = [1, x.shape[axis] - 1] if draw(flags) else None
    inputs, attributes = moved(opset, 13, [x], split=sizes)
    if opset >= 18 and sizes is None:
        count = draw(st.integers(1, 3))
        return "Split", inputs, {"axis": axis, "num_outputs": count}, count
    return "Split", inputs, attributes | {"axis": axis}, 2


def gathers(draw, opset):
    x = sample(draw(shapes(most=3)))
    axis, name = an_axis(draw, x.ndim, opset), "Gather"
    shape = list(draw(shapes(0, 2)))
    if opset >= 11 and draw(flags):
        name, shape = "GatherElements", [draw(st.integers(1, size)) for size in x.shape]
        shape[axis] = draw(st.integers(1, 5))
    indices = np.asarray(sample(shape, "int64") % (2 * x.shape[axis]) - x.shape[axis])
    return name, [x, indices], {"axis": axis}


def windows(draw, opset):
    name, rank = draw(st.sampled_from(["Conv", "MaxPool", "AveragePool"])), draw(st.integers(1, 3))

    def numbers(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    window, x = numbers(1, 3), sample((2, 4, *numbers(5, 7)))
    attributes = {"kernel_shape": window, "strides": numbers(1, 3)}
    auto_pad = draw(st.sampled_from(["NOTSET"] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in window * 2]
    if "SAME" in auto_pad:  # with longer strides the padding is negative, and the peers disagree
        attributes["strides"] = list(map(min, window, attributes["strides"]))
    elif opset >= {"Conv": 1, "MaxPool": 10, "AveragePool": 19}[name]:
        attributes["dilations"] = numbers(1, 2)
    attributes["auto_pad"] = auto_pad
    if name == "Conv":
        group = draw(st.sampled_from([1, 2, 4]))
        weights = [sample((4, 4 // group, *window), seed=1) / 50, sample((4,))]
        return name, [x / 50, *weights[: 1 + draw(flags)]], attributes | {"group": group}
    if opset >= 10:
        attributes["ceil_mode"] = draw(flags)
    if name == "AveragePool":
        # Here ONNX Runtime fails one of ONNX's own node tests, which we pass.
        disputed = attributes.get("ceil_mode") and 2 in attributes.get("dilations", ())
        return name, [x], attributes | {"count_include_pad": 0 if disputed else draw(flags)}
    return name, [x], attributes | {"storage_order": draw(flags)}, 1 + draw(flags)


def layers(draw, opset):
    names = ["Gemm", "BatchNormalization", "LRN", "GlobalAveragePool", "Dropout"]
    name = draw(st.sampled_from(names + ["LayerNormalization"] * 2 * (opset >= 17)))
    x = sample(draw(shapes(4 if name == "LRN" else 3)))
    if name == "Gemm":
        turned = {"transA": draw(flags), "transB": draw(flags)}
        inputs = [
            sample((3, 3)),
            sample((3, 3), seed=1),
            sample(draw(st.sampled_from([(), (3, 1)]))),
        ]
        return name, inputs, turned | {"alpha": 0.5, "beta": draw(st.sampled_from([0.0, 1.0, 2.0]))}
    if name == "BatchNormalization":
        inputs = [x, *(abs(sample(x.shape[1:2], seed=seed)) for seed in range(4))]
        if opset >= 14 and draw(flags):
            return name, inputs, {"training_mode": 1, "momentum": 0.7}, 3
        return name, inputs, {"epsilon": 0.1}
    if name == "LayerNormalization":
        axis = an_axis(draw, x.ndim, opset)
        weights = [sample(x.shape[axis:], seed=seed) for seed in range(1 + draw(flags))]
        return name, [x, *weights], {"axis": axis, "epsilon": 0.01}, draw(st.integers(1, 3))
    if name == "LRN":
        return name, [x], {"size": draw(st.sampled_from([1, 3, 5])), "alpha": 0.1, "bias": 2.0}
    return name, [x], {}


def arithmetic(draw, opset):
    since = {"Div": 9, "Mod": 10, "Pow": 9, "Clip": 9, "Range": 11, "Trilu": 14, "HardSigmoid": 9}
    name = draw(st.sampled_from([name for name in since if since[name] <= opset]))
    dtype = draw(st.sampled_from(["float32", "int32", "int64"]))
    x, y = sample((3, 4), dtype), np.array([-3, -1, 1, 2], dtype)
    if name == "Pow" and opset < 12:
        return name, [(x + (x == 0)).astype("float32"), y.astype("float32")], {}
    if name == "Pow":
        return name, [x + (x == 0), y.astype(draw(st.sampled_from(["float32", "int64"])))], {}
    if name == "Clip":
        bounds = st.none() | st.integers(-2, 2).map(np.float32)
        x = np.array([-np.inf, -1.5, 0.5, 3, np.inf], "float32")
        return name, *moved(opset, 11, [x], min=draw(bounds), max=draw(bounds))
    if name == "Range":
        bounds = [draw(st.integers(-9, 9)), draw(st.integers(-9, 9)), draw(st.sampled_from(y))]
        return name, [np.array(each, dtype) for each in bounds], {}
    if name == "Trilu":
        return name, [x, ints(draw(st.integers(-4, 4)))], {"upper": draw(flags)}
    if name == "HardSigmoid":
        return name, [sample((9,)) * 5], {"alpha": 0.3}
    return name, [x, y], {"fmod": int(dtype == "float32") or draw(flags)} if name == "Mod" else {}


def one_node(opset, name, inputs, attributes, outputs=1, told=lambda array: array.shape):
    """`told` gives the shape to declare for an input, or "stored" to make it an initializer."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    declared, stored, feeds = [], [], {}
    for label, array in zip(names, inputs, strict=True):
        if array is not None and (shape := told(array := np.asarray(array))) == "stored":
            stored.append(onnx.numpy_helper.from_array(array, label))
        elif array is not None:
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            declared.append(helper.make_tensor_value_info(label, element, shape))
            feeds[label] = array
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    node = helper.make_node(name, names, [result.name for result in results], **attributes)
    graph = helper.make_graph([node], "test", declared, results, stored)
    return helper.make_model(
        graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]
    ), feeds


FAMILIES = [slices, pads, reductions, positions, along_an_axis, reshapings, splits, gathers]
FAMILIES += [windows, layers, arithmetic]


ONLY_ONNX_RUNTIME_REFUSES = {
    "Reshape": "cannot be reshaped",  # -1 beside a size of 0, which any number would satisfy
    "Clip": "min_ <= max_",  # bounds that cross, which later opsets allow
}


def compare_with_onnx_runtime(node, opset, place, told):
    """Return whether there were results to compare. A model that it refuses, so must we."""

    def run():
        model, feeds = one_node(opset, *node, told=told)
        program = load(model)
        return program, ox.Executor(program, place).run(feeds)

    try:
        expected = runtime_outputs(*one_node(opset, *node))
    except (Fail, InvalidGraph) as error:
        excuse = ONLY_ONNX_RUNTIME_REFUSES.get(node[0])
        if excuse is None or excuse not in str(error):
            pytest.raises(ox.OpscopeError, run)
        return False
    program, outputs = run()
    assert_all_same(outputs, expected)
    for value, output in zip(program.fetches, outputs, strict=True):
        assert ox.ir.types.could_match(value.type.shape, output.shape)
    return True


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_node_agrees_with_onnx_runtime(family):
    drawn, compared = set(), []

    @settings(max_examples=100)
    @given(data=st.data(), opset=OPSETS, place=st.sampled_from(["cpu", "sim:0"]))
    def check(data, opset, place):
        def told(array):
            return data.draw(st.sampled_from([array.shape, "stored", (None,) * array.ndim, None]))

        node = family(data.draw, opset)
        drawn.add(node[0])
        if compare_with_onnx_runtime(node, opset, place, told):
            compared.append(node[0])

    check()
    assert len(compared) >= 60 and set(compared) == drawn


X = sample((1, 3, 4, 4), "float64")


@pytest.mark.parametrize(
    "node",
    [
        *(
            ("Pad", [X, ints([0, 1, 2, -1, 0, -1, 1, 2]), np.array(0.5)], {"mode": mode})
            for mode in ("constant", "edge", "reflect", "wrap")
        ),
        ("LRN", [X], {"size": 2, "alpha": 0.1}),
        ("Expand", [X, ints([2, 1, 1, 4])], {}),
        ("Slice", [X, ints([-9]), ints([-20]), ints([2]), ints([-1])], {}),
        ("GatherElements", [X, np.zeros((1, 2, 5, 3), "int64")], {"axis": 2}),
        ("ReduceMax", [X, ints([1])], {}),
        (
            "AveragePool",
            [X],
            {
                "kernel_shape": [3, 3],
                "strides": [2, 2],
                "pads": [1] * 4,
                "ceil_mode": 1,
                "count_include_pad": 1,
            },
        ),
    ],
    ids=lambda node: node[0],
)
def test_gradients_agree_with_finite_differences(node):
    model, feeds = one_node(19, *node, told=lambda array: (None,) * array.ndim)
    function = ox.to_static(load(model))
    executor = ox.Executor(load(model))
    arguments = list(feeds.values())
    check_gradients(
        function, lambda *xs: executor.run(dict(zip(feeds, xs, strict=True))), arguments
    )


def test_training_dropout_keeps_the_expected_share_and_scales_it():
    inputs = [np.ones(4000, "float32"), np.float32(0.75), np.True_]
    model, feeds = one_node(13, "Dropout", inputs, {}, 2)
    executor = ox.Executor(load(model))
    y, mask = executor.run(feeds)
    assert 0.2 < mask.mean() < 0.3
    assert_all_same([y], [mask * np.float32(4)])
    assert not np.array_equal(executor.run(feeds)[1], mask)


def test_dropout_with_a_seed_repeats_itself():
    inputs = [np.ones(100, "float32"), np.float32(0.5), np.True_]
    model, feeds = one_node(13, "Dropout", inputs, {"seed": 3})
    assert_all_same(ox.Executor(load(model)).run(feeds), ox.Executor(load(model)).run(feeds))


LARGE = np.full((1, 1, 16, 16), 300, "float16")


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (("AveragePool", [LARGE], {"kernel_shape": [16, 16]}), 300),
        (("GlobalAveragePool", [LARGE], {}), 300),
        (("ReduceL2", [LARGE], {}), 4800),
        (("Gemm", [LARGE[0, 0, :1], LARGE[0, 0, :, :1]], {"alpha": 0.01}), 14400),
        (("Mean", [np.float16(40000)] * 2, {}), 40000),
    ],
)
def test_float16_does_not_overflow_on_the_way_to_a_result_that_fits(node, expected):
    model, feeds = one_node(19, *node)
    [y] = ox.Executor(load(model)).run(feeds)
    assert (y.dtype, y.item()) == (np.float16, expected)


def test_an_exponent_keeps_its_last_bit():
    model, feeds = one_node(15, "Pow", [np.float32(-1), ints(2**24 + 1)], {})
    assert ox.Executor(load(model)).run(feeds) == [-1]


def test_a_split_may_leave_its_last_output_unnamed():
    model, feeds = one_node(13, "Split", [sample((4,))], {})
    model.graph.node[0].output.append("")
    assert_all_same(ox.Executor(load(model)).run(feeds), [feeds["x0"][:2]])
