"""Two programs that meet by name in one scope."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import opscope as ox
from opscope.autodiff import Names, backward_keeps, unify_names
from opscope.core.errors import GradientError, PolicyError
from opscope.scope.sharing import share_from, share_into
from tests.helpers import events, everywhere, held, in_every_mode, op_names

POWER = """
%x = data() : float32[]
%n = data() : int64[]
%w = parameter() : float32[]
%zero = constant(0)
%one = constant(1)
%go = less(%zero, %n)
%y, %count = while(%go, %x, %zero) as (%v, %i) {
  %next = multiply(%v, %w)
  %j = add(%i, %one)
  %again = less(%j, %n)
  yield(%again, %next, %j)
}
fetch(%y)
"""

TWINS = """
%x = data() : float32[?]
%a = exp(%x)
%b = exp(%x)
%wide = sin(%x)
%s = sum(%wide)
%p = multiply(%a, %b)
%y = multiply(%p, %s)
fetch(%y, %a)
"""


def static(text, **options):
    program = ox.parse(text)
    program.parameters["w"] = np.float32(2)
    return ox.to_static(program, **options)


def leaf(value, place="cpu"):
    return ox.tensor(value, "float32", place, requires_grad=True)


@everywhere
@in_every_mode
@pytest.mark.parametrize(("trips", "expected"), [(3, (8, 8, 12)), (0, (1, 1, 0))])
def test_a_loop_s_gradient(place, mode, trips, expected):
    f, x = static(POWER, place=place, mode=mode), leaf(1)
    [y] = f(x=x, n=trips)
    y.backward()
    assert (y, x.grad, f.parameters["w"].grad) == expected
    assert (y.place, x.grad.place) == (place, "cpu")


def test_backward_loops_on_the_stack_and_counts_no_trips():
    pair = static(POWER).halves(x=leaf(1), n=3)
    assert {"stack_create", "tuple_push"} <= set(op_names(pair.forward))
    assert {"has_elements", "tuple_pop"} <= set(op_names(pair.backward))
    assert "n" not in pair.backward.feeds and pair.input_grads[1] == "Fake_var"
    for half in (pair.forward, pair.backward):
        assert str(ox.parse(str(half))) == str(half)


def test_the_branch_not_taken_adds_no_nan_and_its_inputs_get_zeros():
    f = static(
        """
        %x = data() : float32[]
        %other = data() : float32[]
        %unused = data() : float32[2]
        %zero = constant(0) : float32[]
        %c = greater(%x, %zero)
        %y = if(%c) { %r = sqrt(%x) %t = add(%r, %other) yield(%t) } else {
          %d = add(%x, %x) yield(%d) }
        fetch(%y)
        """
    )
    inputs = [leaf(-1), leaf(1), leaf([1, 1])]
    f(*inputs)[0].backward()
    assert [each.grad.tolist() for each in inputs] == [2, 0, [0, 0]]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_overlapping_calls_have_scopes_of_their_own(order):
    f = static(POWER)
    losses = [3 * f(x=2, n=1)[0], f(x=5, n=1)[0]]
    assert [scope.can_reuse for scope in f.pool] == [False, False]
    for index in order:
        losses[index].backward()
    assert f.parameters["w"].grad == 11
    assert all(scope.can_reuse for scope in f.pool) and held(f.pool.root) == []


def test_a_second_backward_never_reads_a_newer_call_s_data():
    f, old, new = static(POWER), leaf(1), leaf(10)
    [y] = f(x=old, n=3)
    y.backward(retain_graph=True)
    [later] = f(x=new, n=1)
    y.backward()
    later.backward()
    assert (old.grad, new.grad, f.parameters["w"].grad) == (16, 2, 34)
    with pytest.raises(GradientError, match="retain_graph"):
        y.backward()


def test_changing_an_output_or_an_input_before_backward_changes_no_gradient():
    f, x = (
        static("%x = data() : float32[]\n%y = exp(%x)\n%z = multiply(%y, %x)\nfetch(%y, %z)"),
        leaf(0),
    )
    y, z = f(x)
    loss = y + z
    with ox.no_grad():
        y *= 5
        x += 1
    loss.backward()
    assert x.grad == 2


@in_every_mode
def test_dropped_and_failed_calls_give_their_scope_back(mode):
    f = static(POWER, max_trips=5, mode=mode)
    for _ in range(100):
        f(x=1, n=3)
    for _ in range(3):
        with pytest.raises(ox.OpscopeError, match="max_trips"):
            f(x=1, n=9)
    assert len(f.pool) == 1 and held(f.pool.root) == []
    with ox.no_grad():
        assert not f(x=1, n=3)[0].requires_grad and held(f.pool.root) == []


# Python remembers the last 4,096 names that were looked up, and CuPy makes each of its own afresh.
forget_attribute_names = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def train_1000_steps(place):
    """Return the bytes that the last 100 steps added, the size of the pool, and the weight."""
    f = static(POWER, place=place)
    w, sizes = f.parameters["w"], []
    try:
        for step in range(1000):
            loss = (f(x=1, n=2)[0] - 9) ** 2
            loss.backward()
            with ox.no_grad():
                w -= 0.001 * w.grad
            w.grad = None
            if step == 850:
                tracemalloc.start()
            if step in (899, 999):
                gc.collect()
                forget_attribute_names()
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0], len(f.pool), float(w)


@everywhere
def test_1000_training_steps_leave_memory_and_the_pool_flat(place, another_process):
    # tracemalloc counts the whole process, and this one has the test runner's threads too.
    growth, scopes, w = another_process.submit(train_1000_steps, place).result()
    assert scopes == 1 and growth < 2000
    assert abs(w - 3) < 1e-3


def test_between_the_halves_the_scope_holds_data_only_where_backward_reads_it():
    f, x = static(TWINS), leaf([0, 1])
    outputs = f(x)
    pair, [scope] = f.halves(x), f.pool
    assert pair.no_need_buffers and sorted(held(scope)) == sorted(pair.kept)
    assert all(scope.find_var(name).get().shape in [(2,), ()] for name in pair.no_need_buffers)
    assert "waiting for backward" in str(f.pool)
    del outputs
    assert held(scope) == []


@everywhere
def test_cse_merges_two_names_and_the_trace_tells_of_all_that_passes_between_the_halves(place):
    f, x = static(TWINS, place=place), leaf([0, 1], place)
    trace = ox.trace(lambda: f(x)[0].sum().backward())
    [rename] = events(trace, "rename")
    assert f.halves(x).renames == {rename.facts["old"]: rename.facts["new"]}
    assert [program.name for program in trace.programs] == ["forward", "backward"]
    assert {event.facts["has_buffer"] for event in events(trace, "keep")} == {True, False}
    assert not events(trace, "lock") and "shadow_feed" not in str(trace.programs)
    last_keep = events(trace, "keep")[-1].step
    assert "no buffer" in str(trace.scope_at(last_keep))
    e, s = np.exp([0, 2]), np.sin(1)
    np.testing.assert_allclose(x.grad, 2 * e * s + e.sum() * np.cos([0, 1]), rtol=1e-5)


def test_backward_s_shadow_feeds_are_guarded_too():
    f = static(POWER, place="sim:0")
    for place in ("sim:0", "cpu", "sim:1", "sim:0"):
        x = leaf(1, place)
        f(x=x, n=2)[0].backward()
        assert (x.grad, x.grad.place) == (4, place)


def test_only_trainable_parameters_need_gradients():
    parameters = ox.to_static(ox.load(ox.example("cnn_nchw"))).parameters
    assert {each.requires_grad for each in parameters.values()} == {True, False}


def test_name_analysis():
    program = ox.parse(
        """
        %k = kwarg() : float32[]
        %other = kwarg() : float32[]
        %t = add(%k, %other)
        %u = exp(%t)
        shadow_output(%k, name="k")
        shadow_output(%t, name="o1")
        shadow_output(%t, name="o2")
        fetch()
        """
    )
    names, (k, other, t, u) = Names(program), program.values()
    assert (names.all_names(k), names.all_names(t), names.all_names(u)) == (
        ["k", "k"],
        ["o2", "o1"],
        [],
    )
    assert [names.has_only_one_name(value) for value in (k, t, u)] == [True, False, True]
    with pytest.raises(ValueError, match="no name"):
        names.first_name(u)
    with pytest.raises(ox.OpscopeError, match="a variable has one name"):
        ox.Executor(program)
    assert (names.rename(t, "o2"), names.rename(u, "v")) == ({"o1": "o2"}, {})
    assert names.rename(other, "k") == {"other": "k"} and "add(%k, %k)" in str(program)


def test_sharing_skips_placeholder_names_and_takes_no_lock():
    scope, data = ox.Scope(), ox.tensor([1.0])._payload
    with ox.collect() as seen:
        share_into(scope, ["x", "Fake_var", "@EMPTY@"], [data, None, None])
        assert share_from(scope, ["Fake_var", "x"]) == [None, data]
    assert "lock" not in [event.kind for event in seen] and list(scope.local_vars()) == ["x"]
    with pytest.raises(LookupError):
        share_from(scope, ["y"])
    with pytest.raises(ValueError, match="1 names for 0"):
        share_into(scope, ["x"], [])


def train(**policies):
    x = leaf([0, 1])
    static(TWINS, **policies)(x)[0].sum().backward()
    return x.grad.tolist()


def test_the_default_policies_can_be_passed_in_and_keeping_everything_is_right():
    assert train(unify_names=unify_names, backward_keeps=backward_keeps) == train()
    assert train(backward_keeps=lambda backward: list(backward.feeds)) == train()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"unify_names": lambda forward, backward: {}}, "a variable has one name"),
        ({"unify_names": lambda f, b: unify_names(f, b.copy())}, "forward has no such name"),
        ({"unify_names": lambda forward, backward: None}, "must give a dict"),
        ({"backward_keeps": lambda backward: []}, "was freed .*backward_keeps"),
        ({"backward_keeps": lambda backward: ["nothing"]}, "must give some of"),
    ],
)
def test_a_wrong_policy_is_explained(policy, message):
    with pytest.raises(PolicyError, match=message) as caught:
        train(**policy)
    assert caught.value.trace.events[-1].kind == "error"
