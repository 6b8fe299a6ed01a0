"""Traces of eager code: names, the tape, stories and failures."""

import gc
import sys
import traceback
import weakref

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import opscope as ox
from opscope.core.errors import OpscopeError
from opscope.views import lifetimes, profile, to_dot
from opscope.views.trace_data import trace_data
from tests.helpers import events


class Linear:
    def __init__(self):
        self.w = ox.tensor(np.eye(3), requires_grad=True)

    def __call__(self, x):
        h = x @ self.w
        return np.tanh(h)


def step(layers, x):
    h = x * 2
    for layer in layers:
        x = layer(x)
    loss = (x + h).sum()
    loss.backward()
    with ox.no_grad():
        layers[0].w -= layers[0].w.grad
    return loss


@pytest.fixture
def run():
    layers = [Linear(), Linear()]
    return layers, ox.trace(step, layers, ox.tensor(np.ones((2, 3))))


def test_an_op_has_its_inputs_result_bytes_line_and_layer(run):
    _, trace = run
    event = trace.events[1]
    assert (event.op, event.call.name, event.call.module) == (None, "matmul", ("layers.0",))
    assert (event.inputs, event.outputs, event.written) == (("x", "layers.0.w"), ("h.1",), 48)
    assert event.results[0].shape == (2, 3) and event.source.text == "h = x @ self.w"
    assert "%h.1 = matmul(%x, %layers.0.w) takes float64[2, 3] and float64[3, 3]" in event.reason
    assert "tape" in event.reason and "tape" not in trace.events[0].reason


def test_backward_walks_the_tape_from_its_end(run):
    _, trace = run
    walked = [x.call.forward for x in trace.events if x.call and x.call.forward]
    positions = [trace.tape.block.ops.index(op) for op in dict.fromkeys(walked)]
    assert len(positions) >= 5 and positions == sorted(positions, reverse=True)
    assert not any(op.is_backward for op in trace.tape.walk())


def test_a_name_means_the_variable_of_the_function_that_is_running(run):
    layers, trace = run
    assert trace.value("h")[0, 0] == 2 and trace.value("h", 1)[0, 0] == 1
    assert trace.value("layers.0.w").tolist() == layers[0].w.numpy().tolist()
    assert trace.value("layers.0.w", 3).tolist() == np.eye(3).tolist()
    for number, layer in enumerate(layers):
        assert trace.value(f"layers.{number}.w.grad").tolist() == layer.w.grad.numpy().tolist()


def test_why_lifetimes_and_profile_know_eager_values(run):
    _, trace = run
    story = str(trace.why("loss"))
    assert "defined by %loss = sum(" in story and "loss = (x + h).sum()" in story
    assert "still alive" in story and "was gone by step" in str(trace.why("%h.1"))
    assert "h" in [name for row in lifetimes(trace, at=0).rows for name in row.names]
    assert sum(row.nbytes for row in profile(trace).rows) == sum(x.written for x in trace.events)


def test_a_cast_a_move_and_numpy_s_own_work_are_steps():
    def f(x):
        y = x.to("sim:0")
        z = y + np.ones(4)
        return np.i0(z)

    trace = ox.trace(f, ox.tensor(np.ones(4, "float32")))
    assert [op.name for op in trace.tape.walk()] == ["tensor", "to", "array", "add", "i0"]
    assert trace.events[0].outputs == ("y",) and trace.events[1].inputs == ("y",)
    steps = [event.facts["step"] for event in events(trace, "transform")]
    assert steps == ["device", "dtype", "device"]
    assert "a snapshot of %array" in events(trace, "kernel")[0].reason
    [own] = events(trace, "numpy")
    assert "NumPy itself ran it" in own.reason and own.written == 32 and "view" not in own.reason


def test_an_attribute_that_is_replaced_is_followed():
    def update(layer):
        new = layer.w * 2
        layer.w = new

    def train(layer):
        for _ in range(3):
            update(layer)

    trace = ox.trace(train, Linear())
    assert [trace.value("layer.w", step)[0, 0] for step in range(3)] == [2, 4, 8]


def test_looking_at_variables_keeps_nothing_alive_and_changes_none():
    def f(x):
        y = x * 2
        gone = weakref.ref(y)
        z = y + 1
        del y
        mine = locals()
        z = z + 1
        return gone() is None, "x" in mine

    def g(x):
        y = x * 2
        gone = weakref.ref(y)
        z = y + 1
        del y, z
        return gone() is None

    assert ox.trace(f, ox.tensor([1.0])).outputs == (True, True)
    assert ox.trace(g, ox.tensor([1.0])).outputs is True


def test_a_write_stays_in_place_and_a_trace_holds_no_tensor():
    def fill(t):
        for i in range(3):
            t[i] = t[i + 1].item() + 1
        made = t * 2
        return weakref.ref(made)

    t = ox.tensor(np.zeros(1000))
    address = np.asarray(t).ctypes.data
    gc.disable()
    try:
        trace = ox.trace(fill, t)
        assert np.asarray(t).ctypes.data == address and trace.outputs() is None
    finally:
        gc.enable()


def test_a_huge_or_circular_variable_is_no_trouble():
    def f(x):
        ring, huge = [], [[0] * 1000] * 1000
        ring.append({"ring": ring, "huge": huge, "w": ox.tensor([2.0])})
        return x * ring[0]["w"]

    assert ox.trace(f, ox.tensor([1.0])).events[0].inputs == ("x", "ring.0.w")


def failure_of(function, *arguments):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        ox.trace(function, *arguments)
    return caught.value, caught.value.trace.events[-1]


def test_an_op_that_fails_is_marked_with_its_line():
    def f(x):
        y = x * 2
        return y @ ox.tensor(np.ones((5, 5)))

    error, event = failure_of(f, ox.tensor(np.ones(3)))
    assert event.kind == "error" and event.source.text.startswith("return y @")
    assert event.call is error.trace.tape.block.ops[-1] and event.call.name == "matmul"
    assert event.inputs[0] == "y" and error.trace.value("y")[0] == 2


def test_a_backward_that_fails_has_its_line():
    def f(x):
        y = x * 2
        y.backward()

    _, event = failure_of(f, ox.tensor(np.ones(3), requires_grad=True))
    assert event.source.text == "y.backward()" and event.call is None


@pytest.mark.parametrize("way", [lambda f: f, ox.to_static], ids=["eager", "static"])
def test_the_user_s_own_assert_has_a_trace_and_a_short_traceback(way):
    def f(x):
        y = x * 2
        if not y.sum() < 0:
            raise AssertionError("too large")
        return y

    error, event = failure_of(way(f), ox.tensor([1.0]))
    assert type(error) is AssertionError and events(error.trace, "error") == [event]
    assert event.reason == "AssertionError: too large" and "raise" in event.source.text
    assert len(traceback.extract_tb(error.__traceback__)) <= 4


def test_a_failure_in_a_late_trip_keeps_that_trip():
    def f(x, i):
        while x[i] > 0:
            i = i + 1
        return i

    with pytest.raises(OpscopeError) as caught:
        ox.tracer(last_trips=0)(ox.to_static(f), np.ones(50), np.array(0))
    assert caught.value.trace.events[-1].trips == (50,)
    assert events(caught.value.trace, "iteration")[-1].facts["trip"] == 50


def test_a_notebook_shows_the_stepper_and_only_the_user_s_lines(monkeypatch, capsys):
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    shell = InteractiveShell()
    monkeypatch.setattr(shell, "_showtraceback", lambda _, __, lines: shown.append(lines))
    shell.run_cell("import opscope as ox\ndef f(x):\n    return x[7]\nox.trace(f, ox.tensor([1]))")
    assert sys.last_value._render_traceback_() == shown[-1]  # a kernel asks a second time
    trace, lines = shown
    assert trace.events[-1].kind == "error" and "  in f, line 3: return x[7]" in lines
    assert "\n".join(lines).count("\n") < 8

    shell.run_cell("text = '%y = tanh(%x)'\nox.parse(text)")  # and so does an error with no trace
    where, told = shown[-1]
    assert where == "  in <module>, line 2: ox.parse(text)" and "ParseError: line 1" in told


def test_why_counts_each_branch_apart():
    def collatz(n):
        while n != 1:
            even = n % 2 == 0
            n = n // 2 if even else 3 * n + 1
        return n

    story = str(ox.trace(ox.to_static(collatz), np.array(5)).why("even"))
    assert "so the else branch runs.\n" in story
    assert "so the then branch runs. (Again at 3 later steps.)" in story


def test_why_says_each_thing_once_and_in_the_user_s_terms():
    f = ox.to_static(lambda x, w: np.tanh(x @ w).sum(), place="sim:0")
    x, w = ox.tensor(np.ones((2, 4))), ox.tensor(np.ones((4, 4)), requires_grad=True)
    trace = ox.trace(lambda: f(x, w).backward())
    notes = [line for line in trace.why("x").lines if " pass: " in line]
    assert notes and len(set(notes)) == len(notes)
    for value in (value for program in trace.programs for value in program.values()):
        assert "skip_gc_vars" not in str(trace.why(value.name))


def test_a_folded_weight_is_in_the_scope_of_its_plan():
    exe = ox.Executor(ox.load(ox.example("resnet_narrow")))
    [(name, fed)] = exe.program.feeds.items()
    trace = exe.trace({name: np.zeros([size or 1 for size in fed.shape], "float32")})
    [plan] = exe.scope.kids
    weights = [op.results[0].name for op in trace.program.walk() if op.name == "parameter"]
    assert set(weights) & set(plan.local_vars())
    for name in weights:
        home = "scope plan 1" if name in plan.local_vars() else "the root scope"
        assert f"lives in {home}" in str(trace.why(name))


class Pair:
    def __init__(self):
        self.w, self.b = (ox.tensor([1.0], requires_grad=True) for _ in "wb")


def train(model):
    for _ in range(4):
        loss = (model.w * model.w + model.b * model.b).sum()
        loss.backward()
        loss = loss.item()
        with ox.no_grad():
            for p in [model.w, model.b]:
                p -= 2 * p.grad
                p.grad = None


def test_a_training_loop_is_followed_through_its_updates(tmp_path):
    trace = ox.trace(train, model := Pair())
    assert trace.value("model.w") == trace.value("model.b") == model.b.item() == 81
    assert trace.value("model.b.grad") == -54 and trace.value("loss") == 2 * 27**2
    assert "gradient %model.b.grad" in to_dot(trace.tape)
    trace.save_html(tmp_path / "page.html")
    stopped = ox.tracer(stop_when={"model.b.grad": lambda grad: abs(grad) > 10})(train, Pair())
    assert stopped.value("model.b.grad") == 18


def test_a_global_and_a_gradient_that_is_set_by_hand_are_followed():
    def f():
        global WEIGHT
        WEIGHT *= 2
        w = ox.tensor([1.0], requires_grad=True)
        (w * 3).backward()
        w.grad = np.clip(w.grad, -1, 1)
        w.grad *= 0.5
        WEIGHT *= 2

    globals()["WEIGHT"] = ox.tensor([1.0])
    trace = ox.trace(f)
    assert (trace.value("WEIGHT"), trace.value("WEIGHT", 0), trace.value("w.grad")) == (4, 2, 0.5)


def views(x):
    y = x * 1
    row = y[0]
    row += 10
    other = y[1]  # noqa: F841
    y *= 2
    y[1, 0] = 0
    return y


def test_a_view_shows_a_write_and_reading_it_is_no_step():
    trace = ox.trace(views, ox.tensor([[1.0, 2], [3, 4]]))
    assert [trace.value(name).tolist() for name in ("row", "other")] == [[22, 24], [0, 8]]
    assert [event.call.name for event in trace.events].count("getitem") == 2


@pytest.mark.parametrize("name", ["row", "y", "dead"])
def test_what_capture_left_out_is_refused_and_never_stale(name):
    def f(x):
        y = x * 2
        row = y[0]
        total = row.sum()
        y[0] = 5
        total = total + y.sum()
        y = x * 3
        dead = x + 5  # noqa: F841
        return total

    trace = ox.trace(ox.to_static(f), np.ones((2, 2)))
    with pytest.raises(LookupError, match=f"What {name} held then was not computed"):
        trace.value(name)
    assert trace.value("y", events(trace, "kernel")[0]).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("way", [lambda f: f, ox.to_static], ids=["eager", "static"])
def test_after_backward_a_gradient_belongs_to_what_its_variable_holds(way):
    def f(w):
        h = w * 2
        h = h * 3
        h = h * 5
        return h.sum()

    g, w = way(f), ox.tensor([1.0], requires_grad=True)
    trace = ox.trace(lambda: g(w).backward())
    assert (trace.value("h"), trace.value("h.grad"), trace.value("%h.grad")) == (30, 1, 15)
    data = trace_data(trace)
    *_, (_, last, *_) = dict(data["histories"])["h.grad"]["made"]
    assert data["tensors"][last]["statistics"]["extent"] == [1, 1]


def test_a_finding_tells_of_both_flaws_and_of_a_number_in_the_code():
    def assigns(y):
        y[1] = np.nan

    both = ox.trace(lambda a, b: a / b, ox.tensor([0.0, 2]), ox.tensor([0.0, 0])).first_nan
    assert all(f"first {noun}" in str(both.facts["finding"]) for noun in ("NaN", "infinity"))
    assert "was in the number given" in ox.trace(assigns, ox.tensor([1.0, 2])).first_nan.reason


def test_an_option_given_to_trace_is_pointed_to_tracer():
    with pytest.raises(TypeError, match=r"ox.tracer\(keep=...\)"):
        ox.trace(views, ox.tensor([1.0]), keep=["y"])


def test_a_numpy_array_in_a_helper_does_not_hide_a_variable_of_its_name():
    def shift(t):
        x = np.full(2, 7.0)
        return t + x

    def f(x):
        return shift(x) * 2

    trace = ox.trace(f, ox.tensor([1.0, 1.0]))
    assert (trace.value("x", 0)[0], trace.value("x", 1)[0], trace.value("x")[0]) == (7, 1, 1)


SCALE = ox.tensor([100.0])


def test_a_global_does_not_hide_a_variable_of_its_name():
    def f(SCALE):
        SCALE = SCALE + 1
        return scaled(SCALE)

    trace = ox.trace(f, ox.tensor([1.0]))
    assert (trace.value("SCALE"), trace.value("global.SCALE")) == (2, 100)


def scaled(x):
    return x * SCALE
