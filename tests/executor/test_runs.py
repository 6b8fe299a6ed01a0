"""What a caller can rely on: ownership, feeds, failures and threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opscope as ox
from opscope.ops import define
from tests.helpers import events, everywhere, executor, floats, held, in_every_mode

DOUBLE = "%x = data() : float32[?, 2]\n%y = add(%x, %x)\nfetch(%y)"

RISKY = """
%x = data() : float32[?]
%i = data() : int64[]
%c = constant(True)
%t = exp(%x)
%y = if(%c) { %u = negative(%t) %picked = take(%u, %i) yield(%picked) } else {
  %s = sum(%t) yield(%s) }
fetch(%y)
"""

INTERRUPTED = """
%x = data() : float32[]
%go = constant(True)
%limit = constant(5) : float32[]
%r = while(%go, %x) as (%v) { %w = interrupt_at_three(%v) %on = less(%w, %limit) yield(%on, %w) }
fetch(%r)
"""


@define(shape=lambda x: x)
def interrupt_at_three(xp, x):
    if x == 3:
        raise KeyboardInterrupt
    return x + 1


@everywhere
@in_every_mode
def test_the_caller_owns_what_is_fetched(place, mode):
    weight, x = floats(5, 6), floats(1, 2)
    exe = executor(
        """
        %x = data() : float32[2]
        %w = parameter() : float32[2]
        %k = constant([3, 4]) : float32[2]
        %view = getitem(%x, key=[::-1])
        %one = constant(1)
        fetch(%x, %k, %w, %view, %one)
        """,
        {"w": weight},
        place=place,
        mode=mode,
    )
    for _ in range(2):
        outputs = exe.run({"x": x})
        assert [each.tolist() for each in outputs] == [[1, 2], [3, 4], [5, 6], [2, 1], 1]
        for output in outputs:
            assert type(output) is np.ndarray
            output[...] = 0
    assert (x.tolist(), weight.tolist()) == ([1, 2], [5, 6])


@everywhere
def test_outputs_are_unchanged_by_a_later_run(place):
    exe = executor(DOUBLE, place=place)
    [first] = exe.run({"x": [[1, 2]]})
    exe.run({"x": [[5, 6]]})
    assert first.tolist() == [[2, 4]]


def test_an_executor_has_its_own_copy_of_the_program():
    program = ox.parse("%w = parameter() : float32[2]\n%y = negative(%w)\nfetch(%y)")
    program.parameters["w"] = weight = floats(1, 2)
    text, exe = str(program), ox.Executor(program, "sim:0")
    assert str(program) == text
    weight[0] = 7
    program.block.ops[1].name = "exp"
    assert exe.run()[0].tolist() == [-1, -2]


@everywhere
@in_every_mode
def test_after_a_kernel_fails_nothing_is_held_and_the_next_run_is_right(place, mode):
    exe = executor(RISKY, place=place, mode=mode)
    with pytest.raises(IndexError) as caught:
        exe.run({"x": floats(0, 0), "i": 5})
    assert isinstance(caught.value, ox.OpscopeError)
    for part in ("take failed", "%picked = take", "line 6", f"%u is float32[2] on {place}"):
        assert part in str(caught.value)
    assert held(exe.scope) == []
    assert exe.run({"x": floats(0, 0), "i": 1}) == [-1]


@in_every_mode
@pytest.mark.parametrize("method", ["run", "trace"])
def test_after_an_interrupt_nothing_is_held_and_the_next_run_is_right(mode, method):
    exe = executor(INTERRUPTED, mode=mode)
    with pytest.raises(KeyboardInterrupt):
        getattr(exe, method)({"x": 0})
    assert held(exe.scope) == []
    assert exe.run({"x": 0.5}) == [5.5]


def test_an_error_keeps_the_partial_trace():
    with pytest.raises(ox.OpscopeError) as caught:
        executor(RISKY).trace({"x": floats(0, 0), "i": 5})
    trace = caught.value.trace
    assert [event.op.name for event in events(trace, "kernel")] == ["exp", "negative"]
    assert (trace.events[-1].kind, trace.events[-1].op.name) == ("error", "take")
    assert trace.outputs is None


@everywhere
@in_every_mode
def test_four_threads_share_one_executor(place, mode):
    exe = executor(DOUBLE, place=place, mode=mode)

    def work(number):
        return all(exe.run({"x": [[number, i]]})[0].tolist() == [[2 * number, 2 * i]]
                   for i in range(100))  # fmt: skip

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "'x' is missing"),
        ({"X": [[1, 2]]}, "no feed 'X'. Did you mean x?"),
        ({"x": [[1, 2]], "extra": 1}, "no feed 'extra'"),
        ({"x": [1, 2]}, "'x' has rank 1"),
        ({"x": [[1, 2, 3]]}, r"'x' has shape \[1, 3\]"),
        ({"x": [[1j, 2]]}, "'x' is complex128"),
        ({"x": [["a", "b"]]}, "'x' must be .* holds no numbers"),
        ({"x": None}, "'x' must be .* holds no numbers"),
        ({"x": [[1, 2], [3]]}, "'x' cannot be made into an array"),
        ([[1, 2]], "a dict from names to arrays, not list"),
    ],
)
def test_a_wrong_feed_is_named_and_the_program_s_feeds_are_listed(feeds, message):
    exe = executor(DOUBLE)
    with pytest.raises(ox.OpscopeError, match=message) as caught:
        exe.run(feeds)
    assert "The program takes x: float32[?, 2]" in str(caught.value)
    assert exe.run({"x": [[1, 2]]})[0].tolist() == [[2, 4]]


@pytest.mark.parametrize(("given", "message"), [(1.5, "lose information"), (300, "do not fit")])
def test_a_feed_is_never_truncated_or_wrapped(given, message):
    exe = executor("%n = data() : uint8[]\nfetch(%n)")
    with pytest.raises(ox.OpscopeError, match=message):
        exe.run({"n": given})
    assert exe.run({"n": 200})[0].dtype == np.uint8


def test_a_float16_feed_may_round_but_not_overflow():
    exe = executor("%x = data() : float16[?]\nfetch(%x)")
    assert exe.run({"x": [2049, np.inf]})[0].tolist() == [2048, np.inf]
    with pytest.raises(ox.OpscopeError, match="do not fit"):
        exe.run({"x": [70000]})


def read_only(array):
    array.flags.writeable = False
    return array


GRID = np.arange(6, dtype="float32").reshape(3, 2)


@everywhere
@pytest.mark.parametrize(
    ("feed", "step"),
    [
        (GRID.astype("float64"), "dtype"),
        (GRID.tolist(), "dtype"),
        (GRID.astype(">f4"), "dtype"),
        (np.asfortranarray(GRID), "contiguous"),
        (np.repeat(GRID, 2, axis=1)[:, ::2], "contiguous"),
        (read_only(GRID.copy()), None),
    ],
)
def test_feeds_in_other_forms_work_and_show_in_the_trace(place, feed, step):
    trace = executor(DOUBLE, place=place).trace({"x": feed})
    assert trace.outputs[0].dtype == np.float32
    assert trace.outputs[0].tolist() == (2 * GRID).tolist()
    steps = [event.facts["step"] for event in events(trace, "transform")]
    assert [each for each in steps if each != "device"] == ([step] if step else [])


@everywhere
@pytest.mark.parametrize("method", ["run", "trace"])
def test_neither_the_executor_nor_a_trace_holds_on_to_a_feed(place, method):
    exe, array, tensor = executor(DOUBLE, place=place), GRID.copy(), ox.tensor(GRID)
    gone = [weakref.ref(array), weakref.ref(tensor._payload.array)]
    results = [getattr(exe, method)({"x": feed}) for feed in (array, tensor)]
    del array, tensor
    gc.collect()
    assert results and [reference() for reference in gone] == [None, None]


def test_scalar_overflow_and_log_of_zero_are_silent(recwarn):
    outputs = executor(
        """
        %n = data() : int8[]
        %x = data() : float32[]
        %sum = add(%n, %n)
        %log = log(%x)
        fetch(%sum, %log)
        """
    ).run({"n": 127, "x": 0})
    assert outputs == [-2, -np.inf]
    assert not recwarn


def test_a_shape_is_read_after_its_buffer_has_gone():
    trace = executor(
        """
        %x = data() : float32[?]
        %t = exp(%x)
        %s = sum(%t)
        %size = shape(%t)
        fetch(%s, %size)
        """
    ).trace({"x": floats(0, 0, 0)})
    [freed], [asked] = events(trace, "free", "t"), events(trace, "kernel", "size")
    assert freed.step < asked.step and freed.nbytes == 12
    assert trace.outputs[1].tolist() == [3]


@everywhere
@in_every_mode
def test_a_value_in_a_shape_slot_and_a_data_slot_of_one_op_keeps_its_buffer(place, mode):
    text = "%x = data() : float32[?]\n%t = negative(%x)\n%y = reshape_like(%t, %t)\nfetch(%y)"
    assert executor(text, place=place, mode=mode).run({"x": [1, 2]})[0].tolist() == [-1, -2]


def test_a_run_is_right_after_the_user_drops_the_plan_s_scope():
    exe = executor(RISKY)
    exe.scope.drop_kids()
    assert exe.run({"x": floats(0, 0), "i": 1}) == [-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"place": "gpu"}, "'gpu' is not a place"),
        ({"mode": "fast"}, "'serial', 'parallel', 'compiled' or 'native'"),
        ({"passes": ["dse"]}, "no pass 'dse'"),
        ({"passes": "cse"}, "takes a list"),
        ({"passes": ["inplace", "lower"]}, "must come after lower"),
        ({"max_trips": -1}, "whole number"),
        ({"last_user": len}, "Did you mean last_users"),
        ({"last_users": 3}, "must be a function"),
        ({"schedule_seed": 1}, "mode='parallel'"),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(ox.OpscopeError, match=message):
        executor(DOUBLE, **options)


@pytest.mark.parametrize(
    ("parameters", "message"), [({}, "has no data"), ({"w": [1, 2, 3]}, r"'w' has shape \[3\]")]
)
def test_a_missing_or_misshapen_parameter_is_named(parameters, message):
    with pytest.raises(ox.OpscopeError, match=message):
        executor("%w = parameter() : float32[2]\nfetch(%w)", parameters)
