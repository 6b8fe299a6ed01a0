"""Sparse gradients, against NumPy's dense ones. The table is four rows of two ones."""

import copy
import pickle
import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope.core.dtypes import as_dtype
from opscope.nn import embedding
from opscope.sparse import SelectedRows, accumulate
from opscope.views.trace_data import trace_data
from tests.helpers import MODES, assert_same, events, everywhere, op_names

IDS = np.array([3, 1, 3])
ONES = np.ones((4, 2), "float32")


def leaf(place="cpu", data=ONES):
    return ox.tensor(data, place=place, requires_grad=True)


def column(*numbers):
    return np.repeat(np.float32(numbers)[:, None], 2, axis=1)


def looked_up(table, ids=IDS):
    return embedding(ids, table, sparse=True).sum()


def on_the_tape(loss, table, *others, **options):
    loss(table, *others).backward(accumulate=options.get("accumulate"))
    return table.grad


def through_run_program(loss, table, *others, **options):
    ox.to_static(loss, **options)(table, *others).backward()
    return table.grad


def inside_a_program(loss, table, *others, **options):
    ox.to_static(lambda table, *others: loss(table, *others).backward(), **options)(table, *others)
    return table.grad


def with_grad(loss, table, *others, **options):
    return ox.grad(loss)(table.detach(), *others)


def with_captured_grad(loss, table, *others, **options):
    return ox.to_static(ox.grad(loss), **options)(table.detach(), *others)


WAYS = [on_the_tape, through_run_program, inside_a_program, with_grad, with_captured_grad]
in_every_way = pytest.mark.parametrize("way", WAYS)


def kernels(trace):
    return [(each.op or each.call).name for each in events(trace, "kernel")]


@everywhere
@in_every_way
def test_a_lookup_gives_an_entry_for_each_id(way, place):
    g = way(looked_up, leaf(place), IDS)
    assert isinstance(g, SelectedRows) and (g.rows.tolist(), g.height) == ([3, 1, 3], 4)
    assert (g.place, g.value.place, g.shape) == (place, place, (4, 2))
    assert_same(g.value, np.ones((3, 2), "float32"))
    for dense in g.to_dense(), g.numpy(), np.asarray(g):
        assert_same(dense, column(0, 1, 0, 2))
    merged = g.merged()
    assert merged.rows.tolist() == [1, 3]
    assert_same(merged.value, column(1, 2))


@in_every_way
@pytest.mark.parametrize("dense_first", [True, False])
def test_sparse_and_dense_add_up_to_dense(way, dense_first):
    def loss(table):
        return table.sum() + looked_up(table) if dense_first else looked_up(table) + table.sum()

    g = way(loss, leaf("sim:0"))
    assert type(g) is ox.Tensor
    assert_same(g, column(1, 2, 1, 3))


@in_every_way
def test_sparse_and_sparse_add_up_to_merged(way):
    g = way(lambda table: looked_up(table) + 2 * looked_up(table, [0, 3]), leaf("sim:0"))
    assert g.rows.tolist() == [0, 1, 3]
    assert_same(g.value, column(2, 1, 4))


@pytest.mark.parametrize("way", WAYS[:3])
def test_a_later_backward_adds_to_the_grad(way):
    table = leaf()
    way(looked_up, table)
    assert way(looked_up, table, np.array([0])).rows.tolist() == [0, 1, 3]
    assert_same(way(lambda t: t.sum(), table), column(2, 2, 1, 3))
    assert_same(way(looked_up, table), column(2, 3, 1, 5))
    assert type(table.grad) is ox.Tensor


@in_every_way
@pytest.mark.parametrize(("sparse", "padding"), [(True, 0), (True, -4), (False, -4)])
def test_padding_gives_zeros_and_gets_no_gradient(way, sparse, padding):
    ids = np.array([[0, 1, 0]])
    assert_same(embedding(ids, ONES, sparse, padding), column(0, 1, 0)[None])
    g = way(lambda table, ids: embedding(ids, table, sparse, padding).sum(), leaf("sim:0"), ids)
    assert_same(g, column(0, 1, 0, 0))
    assert g.rows.tolist() == [1] if sparse else type(g) is ox.Tensor


def wandering(table, ids, n):
    total = np.float32(0)
    for i in range(n):
        if ids[i] > 1:
            total = total + np.tanh(embedding(ids[i], table, sparse=True) + total).sum()
    return total


@pytest.mark.parametrize(
    ("way", "mode", "place"),
    [
        (through_run_program, "serial", "sim:0"),
        (inside_a_program, "compiled", "sim:0"),
        (with_captured_grad, "parallel", "cpu"),
    ],
)
def test_it_stays_sparse_through_if_and_while(way, mode, place):
    ids = np.array([3, 0, 2, 3])
    for n, rows in (4, [2, 3]), (0, []):
        g = way(wandering, leaf(place, ONES / 4), ids, np.int64(n), mode=mode)
        if way is inside_a_program and not n:  # as in eager code, backward did not reach the table
            assert g is None
            continue
        assert g.rows.tolist() == rows
        expected = on_the_tape(wandering, leaf(data=ONES / 4), ox.tensor(ids), n) if n else 0 * ONES
        assert_same(g, expected)


@pytest.mark.parametrize("way", [through_run_program, inside_a_program])
def test_a_dense_branch_lists_every_row_and_a_dense_loop_is_dense(way):
    def loss(table, n, is_tied):
        total = looked_up(table)
        for i in range(n):
            total = total + (table.sum() if is_tied or i == 1 else looked_up(table))
        return total

    assert way(loss, leaf(), np.int64(1), False).rows.tolist() == [1, 3]
    g = way(loss, leaf("sim:0"), np.int64(3), False)
    assert g.rows.tolist() == [0, 1, 2, 3]
    assert_same(g, column(1, 4, 1, 7))
    g = way(loss, leaf("sim:0"), np.int64(3), True)
    assert type(g) is ox.Tensor
    assert_same(g, column(3, 4, 3, 5))


def test_a_backward_that_a_tensor_decides_on_leaves_it_sparse():
    @ox.to_static
    def some(table, ids, n):
        for i in range(n):
            if ids[i] > 1:
                looked_up(table, ids[i]).backward()

    some(table := leaf(), IDS, np.int64(0))
    assert table.grad is None
    for times in 2, 4:
        some(table, IDS, np.int64(3))
        assert table.grad.rows.tolist() == [3]
        assert_same(table.grad.value, column(times))


@in_every_way
def test_it_flows_on_into_a_table_that_was_computed(way):
    cast = way(lambda t: looked_up(2 * t.astype("float16")), leaf("sim:0"))
    assert (cast.rows.tolist(), cast.height) == ([3, 1, 3], 4)
    assert_same(cast, column(0, 2, 0, 4))
    assert_same(way(lambda t: looked_up(t[::-1] ** 2), leaf()), column(4, 0, 2, 0))


def test_it_flows_back_into_a_program():
    table = leaf()
    looked_up(ox.to_static(lambda t: t * t)(table)).backward()
    assert_same(table.grad, column(0, 2, 0, 4))


@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_it_can_be_differentiated_again(wrap):
    table, ids = np.float32(np.arange(8).reshape(4, 2) / 9), np.array([3, 0, 2, 3])
    first = ox.grad(ox.to_static(wandering))

    def penalty(t):
        return (first(t, ids, np.int64(4)) ** 2).sum()

    direction = np.cos(table * 20)
    slope = (penalty(table + 1e-2 * direction) - penalty(table - 1e-2 * direction)) / 2e-2
    found = np.sum(np.asarray(wrap(ox.grad(penalty))(table)) * direction)
    assert found == pytest.approx(slope, rel=2e-3)


@everywhere
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_only_the_value_is_cast_or_moved(place, dtype):
    g = on_the_tape(looked_up, leaf())
    trace = ox.trace(lambda: g.astype(dtype).to(place))
    there, size = trace.outputs, 6 * as_dtype(dtype).itemsize
    assert (there.rows.tolist(), there.height, there.dtype) == ([3, 1, 3], 4, dtype)
    assert [each.nbytes for each in events(trace, "transform")] == [size] * (1 + (place != "cpu"))
    assert_same(there * 2, column(0, 2, 0, 4).astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_many_repeats_add_up_in_float32(dtype):
    g = on_the_tape(looked_up, leaf(data=ONES.astype(as_dtype(dtype))), np.ones(4096, int))
    assert_same(g, column(0, 4096, 0, 0).astype(dtype))


STAY_SPARSE = {
    "scale_sr": lambda g: 0.5 * g * 3,
    "divide_sr": lambda g: g / 4,
    "negative_sr": lambda g: -g,
    "square_sr": lambda g: np.square(g),
    "abs_sr": abs,
    "sqrt_sr": lambda g: np.sqrt(abs(g)),
    "multiply_sr": lambda g: g * g,
    "clip_sr": lambda g: np.clip(g, -1, 0.5) + np.clip(g, 0.25, 1),
    "add_sr": lambda g: g + g,
}


@pytest.mark.gpu
def test_every_kernel_runs_with_cupy():
    g = on_the_tape(looked_up, leaf("cuda:0"))
    for function in *STAY_SPARSE.values(), np.sum, lambda g: g + ONES:
        assert_same(function(g), function(g.numpy()))


@pytest.mark.parametrize("name", STAY_SPARSE)
@settings(max_examples=2)
@example(rows=[3, 1, 3, 3], place="sim:0")
@given(rows=st.lists(st.integers(0, 3), max_size=6), place=st.sampled_from(["cpu", "sim:0"]))
def test_the_payload_chooses_the_kernel(name, rows, place):
    table, function = leaf(place), STAY_SPARSE[name]
    table.grad = SelectedRows(rows, np.sin(np.arange(2.0 * len(rows))).reshape(-1, 2), 4)
    for each in function, ox.to_static(function):
        trace = ox.trace(each, table.grad)
        assert isinstance(trace.outputs, SelectedRows) and "to_dense" not in kernels(trace)
        assert "'s kernel when" in str(events(trace, "kernel")[kernels(trace).index(name)])
        assert_same(trace.outputs, function(table.grad.numpy()))


@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_any_other_op_makes_it_dense_in_a_step_of_its_own(wrap):
    g = on_the_tape(looked_up, leaf("sim:0"))
    trace = ox.trace(wrap(lambda g: np.exp(g)), g)
    assert kernels(trace) == ["to_dense", "exp"]
    step = events(trace, "kernel")[0]
    assert "made dense for exp" in str(step) and step.written == ONES.nbytes
    for function in (
        lambda g: g + 1,
        lambda g: g * np.arange(2, dtype="float32"),
        lambda g: g.T @ g,
        lambda g: np.concatenate([g, ONES]),
        lambda g: g[1:].sum(axis=0) + g.sum(),
        lambda g: ONES - g,
    ):
        assert_same(wrap(function)(g), function(g.numpy()))


@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_a_step_counts_only_the_bytes_that_it_made(wrap):
    trace = ox.trace(wrap(lambda g: (-g).merged()), on_the_tape(looked_up, leaf()) * 1)
    # The first shares the three rows. The second makes two rows, and their entries.
    assert [each.written for each in events(trace, "kernel")] == [24, 16 + 16]
    assert trace.peak_bytes == 24 + 32


def test_writes_are_those_of_the_dense_tensor():
    table = leaf()
    on_the_tape(looked_up, table)
    table.grad *= 2
    assert table.grad.rows.tolist() == [3, 1, 3]
    with ox.no_grad():
        table -= 0.5 * table.grad
        other = ox.tensor(ONES)
        other[...] = table.grad
    assert_same(table, column(1, 0, 1, -1))
    assert type(other) is ox.Tensor
    with pytest.raises(ox.OpscopeError, match="read-only"):
        table.grad.value[0] = 0
    row = table.grad[0]
    row += 5
    assert_same(table.grad.value, column(5, 2, 0, 4))
    table.grad[1] = 0
    assert type(table.grad) is ox.Tensor
    assert_same(table.grad, column(5, 0, 0, 4))


def test_a_program_can_read_its_members_and_take_and_give_it():
    def members(table):
        g = ox.grad(looked_up)(table)
        return g.merged().rows, g.value, g.height, g.to_dense(), g

    for each in members, ox.to_static(members):
        rows, value, height, dense, g = each(ONES)
        assert (rows.tolist(), value.shape, height, type(g)) == ([1, 3], (3, 2), 4, SelectedRows)
        assert_same(dense, column(0, 1, 0, 2))
    assert_same(ONES - 0.5 * g, column(1, 0.5, 1, 0))
    assert_same(ox.to_static(lambda g: g.value)(g), g.value)
    assert ox.to_static(lambda g: g * 2)(g).rows.tolist() == [3, 1, 3]


def test_a_program_prints_it(capsys):
    ox.to_static(lambda g: print(g))(SelectedRows([1], [2.0], 3))
    assert capsys.readouterr().out == "[0. 2. 0.]\n"


@pytest.mark.parametrize("way", WAYS[:3])
def test_it_comes_out_of_a_checkpoint(way):
    assert way(ox.checkpoint(looked_up), leaf(), IDS).rows.tolist() == [3, 1, 3]


def test_a_program_with_open_sizes_is_written_saved_and_read(tmp_path):
    function = ox.to_static(ox.grad(wandering), dynamic={"ids": [0]})
    program = function.program(ONES, IDS, np.int64(2))
    assert "selected_rows<float32[4, 2]>" in str(program) and "add_sr" not in op_names(program)
    assert str(ox.parse(str(program))) == str(program)
    ox.save(program, tmp_path / "g.npz")
    feeds = {"table": ONES, "ids": np.array([2, 2, 0, 3, 1]), "n": 5}
    for place in "cpu", "sim:0":
        executor = ox.Executor(ox.load(tmp_path / "g.npz"), place)
        assert "add_sr" in op_names(executor.stages[-1].program)
        assert_same(executor.run(feeds)[0], ox.grad(wandering)(*feeds.values()))


def test_it_is_shared_by_name_and_shown_in_the_scope():
    table, function = leaf(data=np.ones((1000, 2), "float32")), ox.to_static(looked_up)
    trace = ox.trace(lambda: function(table).backward())
    [shared] = events(trace, "share", "input_grad_0")[-1:]
    line = "input_grad_0.*: selected rows of float32.1000, 2. on cpu  rows .3, 1, 3., value float32"
    assert re.search(line, str(trace.scope_at(shared.step)))
    assert trace.peak_bytes - table.nbytes < 200
    assert trace.value("table.grad").rows.tolist() == [3, 1, 3]
    assert any("rows [3, 1, 3]" in each["type"] for each in trace_data(trace)["tensors"])


@pytest.mark.parametrize(("way", "mode"), [*zip(WAYS[:3], MODES, strict=True)])
def test_accumulate_is_a_policy(way, mode):
    def unmerged(total, gradient):
        rows, value = ([getattr(x, name) for x in (total, gradient)] for name in ("rows", "value"))
        return SelectedRows(np.concatenate(rows), np.concatenate(value), total.height)

    def loss(table):
        return looked_up(table) + looked_up(table, [1])

    g = way(loss, leaf("sim:0"), accumulate=unmerged, mode=mode)
    assert sorted(g.rows) == [1, 1, 3, 3]
    with pytest.raises(ox.OpscopeError, match=r"accumulate gave float32\[4, 2\]. It must give sel"):
        way(loss, leaf(), accumulate=lambda a, b: accumulate(a, b).to_dense(), mode=mode)
    with pytest.raises(ox.OpscopeError, match="Your accumulate raised .*read-only"):
        way(loss, leaf(), accumulate=lambda a, b: a.value.fill(0), mode=mode)


def test_it_is_copied_and_printed():
    g = on_the_tape(looked_up, leaf("sim:0"))
    for other in pickle.loads(pickle.dumps(g)), copy.deepcopy(g), g.copy(), g.detach():
        assert repr(other).startswith("SelectedRows(rows=[3, 1, 3], value=[[1., 1.], ")
        assert other.place == "sim:0"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: embedding([4], ONES), "the id 4 is outside a table of 4 rows"),
        (lambda: embedding([-1], leaf("sim:0"), True), "the id -1 is outside"),
        (lambda: embedding([0.5], ONES), "ids must be integers"),
        (lambda: embedding([0], ONES[0]), "a table has rank 2"),
        (lambda: embedding([0], ONES, padding_idx=4), "padding_idx 4 is outside"),
        (lambda: SelectedRows([4], [1.0], 4), "no row 4"),
        (lambda: SelectedRows([1, 2], [1.0], 4), "an entry for each of the 2 rows"),
        (lambda: SelectedRows([0.5], [1.0], 4), "a list of integers"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ox.OpscopeError, match=message):
        call()
