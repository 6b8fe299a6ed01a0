"""A captured training step leaves what the same Python leaves when it runs eagerly."""

import copy
import pickle
import warnings
import weakref

import numpy as np
import pytest

import opscope as ox
from tests.helpers import MODES, assert_same, everywhere

X = np.random.default_rng(0).standard_normal((4, 5, 3)).astype("float32")


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings(action="error", category=ox.GradientWarning):
        yield


class Model:
    def __init__(self, place="cpu", make=ox.optim.AdamW):
        random = np.random.default_rng(1)
        arrays = {"w": random.standard_normal((3, 3)), "b": np.zeros(3), "s": 1.0, "idle": [1.0]}
        self.weights = {x: ox.tensor(y, "float32", place, True) for x, y in arrays.items()}
        self.weights["frozen"] = ox.tensor(np.ones(3, "float32"), place=place)
        self.w = self.weights["w"]
        self.optimizer, self.steps = make(self.weights, lr=0.05), 0

    def loss(self, x):
        for _ in range(2):  # the same weight, by two names
            x = np.tanh(x @ self.w @ self.weights["w"].T + self.weights["b"])
        return ((x * self.weights["frozen"] - 0.5) ** 2).mean() + self.weights["s"]

    def state(self):
        grads = [np.zeros(0) if w.grad is None else w.grad for w in self.weights.values()]
        assert all(getattr(grad, "place", self.w.place) == self.w.place for grad in grads)
        arrays = [np.array(x.detach() if hasattr(x, "detach") else x) for x in grads]
        weights = [w.numpy() for w in self.weights.values()]
        return [*weights, *arrays, *self.optimizer.state_dict().values()]


def usual(m, x, n):
    m.optimizer.zero_grad()
    loss = m.loss(x[0])
    loss.backward()
    norm = ox.optim.clip_grad_norm(m.weights, 0.5)
    m.optimizer.step()
    return loss + norm


def zeroed_last(m, x, n):
    for batch in x[:2]:
        (m.loss(batch) / 2).backward()
    m.optimizer.step()
    m.optimizer.zero_grad(set_to_none=False)
    return x.sum()


def never_zeroed(m, x, n):
    m.loss(x[0]).backward(np.float32(2))
    with ox.no_grad():
        m.w -= 0.1 * m.w.grad
    return m.w.grad.sum()


def many_steps_in_a_loop(m, x, n):
    total = np.float32(0)
    for i in range(n):
        m.optimizer.zero_grad()
        loss = m.loss(x[i])
        loss.backward()
        m.optimizer.step()
        total = total + loss.detach()
    return total


def accumulated_in_a_loop(m, x, n):
    m.optimizer.zero_grad()
    for i in range(n):
        m.loss(x[i]).backward()
    ox.optim.clip_grad_norm(m.weights, 0.5)
    m.optimizer.step()
    return x.sum()


def stepped_now_and_then(m, x, n):
    m.loss(x[0]).backward()
    if n % 2 == 0:
        m.optimizer.step()
        m.optimizer.zero_grad()
    return x.sum()


def backward_in_a_branch(m, x, n):
    m.optimizer.zero_grad()
    loss = m.loss(x[0])
    if n > 1:
        (loss * 2).backward()
        m.optimizer.step()
    return loss.detach()


def control_flow_in_the_model(m, x, n):
    h = x[0]
    for i in range(n):
        h = np.tanh(h @ m.w) if h.sum() > 0 else h * m.weights["b"] + x[i]
    m.optimizer.zero_grad()
    m.loss(h).backward()
    m.optimizer.step()
    return m.loss(h).detach()


def weights_that_only_some_runs_use(m, x, n):
    h, early = x[0], m.weights["idle"] * 2
    other = h
    for i in range(n):
        h, other = other, ox.checkpoint(np.tanh)(h @ m.w)  # w reaches h from the second trip on
        if i == 2:
            h = h + early * other
    h = h * m.weights["b"] if n == 1 else h
    m.optimizer.zero_grad()
    loss = h.sum() + m.weights["s"]
    loss.backward()
    m.optimizer.step()
    return loss


def weights_that_a_tensor_picks(m, x, n):
    h, layers = x[0], [m.weights["b"], m.weights["s"], m.weights["idle"]]
    for i in range(n):
        h = np.tanh(h + layers[i])
    m.optimizer.zero_grad()
    loss = [h @ m.w, h + m.weights["s"]][bool(n == 1)].sum()
    loss.backward()
    m.optimizer.step()
    return loss


def scheduled(m, x, n):
    m.steps += 1
    m.optimizer.lr = 0.1 / m.steps
    return usual(m, x, n)


def penalised(m, x, n):
    m.optimizer.zero_grad()
    m.loss(x[0]).backward(create_graph=True)
    penalty = (m.w.grad**2).sum() + (ox.grad(m.loss)(x[1]) ** 2).sum()
    m.optimizer.zero_grad()
    penalty.backward()
    m.optimizer.step()
    return penalty


def gradients_assigned(m, x, n):
    m.w.grad = ox.grad(lambda w: np.sin(x @ w).sum())(m.w)
    m.w.grad *= 2
    m.optimizer.step()
    return x.sum()


STEPS = [
    *(usual, zeroed_last, never_zeroed, many_steps_in_a_loop, accumulated_in_a_loop),
    *(stepped_now_and_then, backward_in_a_branch, control_flow_in_the_model, scheduled),
    *(penalised, gradients_assigned, weights_that_only_some_runs_use, weights_that_a_tensor_picks),
]


@everywhere
@pytest.mark.parametrize("step", STEPS)
def test_a_captured_step_does_what_python_does(step, place):
    static = ox.to_static(step, mode=MODES[(STEPS.index(step) + (place == "cpu")) % 3])
    ours, eager = Model(place), Model(place)
    for n in np.array([3, 1, 2, 0]):
        found, expected = static(ours, X, n), step(eager, X, n)
        assert float(found) == pytest.approx(float(np.array(expected.item())), 1e-4)
        for x, y in zip(ours.state(), eager.state(), strict=True):
            assert_same(x, y, 1e-3, 1e-5)


def test_one_program_serves_every_step_and_rate_and_keeps_nothing_for_a_backward():
    model, step = Model(), ox.to_static(usual)
    with ox.collect() as events:
        for _ in range(3):
            loss = step(model, X, 0)
            model.optimizer.lr *= 0.5
    assert sum(event.kind == "capture" for event in events) == 1
    assert not loss.requires_grad and "0 in use" in repr(step.pool)
    names = {op.name for op in step.program(model, X, 0).walk()}
    assert {"tanh", "adam"} <= names and "detach" not in names


def test_what_is_computed_after_the_step_can_still_be_differentiated():
    def f(m):
        usual(m, X, 0)
        return m.loss(X[1])

    ours, eager = Model(), Model()
    for model, way in ((ours, ox.to_static(f)), (eager, f)):
        loss = way(model)
        model.optimizer.zero_grad()
        loss.backward()
    assert_same(ours.w.grad.numpy(), eager.w.grad.numpy(), 1e-3)


def test_each_model_gets_its_own_gradients():
    step = ox.to_static(lambda w: (w * w).sum().backward())
    weights = [ox.tensor([x], requires_grad=True) for x in (1.0, 2.0)]
    for w in [*weights, weights[0]]:
        step(w)
    assert [w.grad.item() for w in weights] == [4, 4]


def test_a_grad_that_may_be_none_can_be_handed_on():
    @ox.to_static
    def step(w, twin, x):
        w.grad = None
        (twin + w * x if x > 0 else twin).backward()
        twin.grad = w.grad

    w, twin = (ox.tensor(1.0, requires_grad=True) for _ in range(2))
    step(w, twin, np.array(3.0))
    assert twin.grad.item() == 3
    step(w, twin, np.array(-3.0))
    assert twin.grad is None


def test_a_loaded_program_is_trained():
    def trained(way):
        g = ox.to_static(ox.load(ox.example("while_with_if")))
        optimizer = ox.optim.SGD(g.parameters, 0.01, momentum=0.9)

        def step(x):
            optimizer.zero_grad()
            (g(x, 3)[0] ** 2).sum().backward()
            optimizer.step()

        step = way(step)
        for _ in range(3):
            step(np.ones((2, 4), "float32"))
        return np.concatenate([w.numpy().ravel() for w in g.parameters.values()])

    assert_same(trained(ox.to_static), trained(lambda f: f), 1e-4)


def test_a_failed_step_changes_nothing():
    @ox.to_static
    def step(m, x):
        loss = usual(m, x, 0)
        assert np.isfinite(loss)

    model = Model()
    step(model, X)
    before = model.state()
    with pytest.raises(AssertionError):
        step(model, X * np.nan)
    for x, y in zip(model.state(), before, strict=True):
        assert_same(x, y)


def test_no_step_holds_on_to_the_one_before():
    model, step = Model(), ox.to_static(usual)
    for _ in range(2):
        step(model, X, 0)
    old = (model.w, model.w.grad, model.optimizer.state[0]["m"])
    buffers = [weakref.ref(each._payload.array) for each in old]
    del old
    loss = step(model, X, 0)
    assert [each() is None for each in buffers] == [True] * 3 and loss > 0


def through_a_file(model, file):
    np.savez(file, **model.optimizer.state_dict())
    resumed = Model(make=lambda weights, lr: ox.optim.AdamW(weights, lr=1, betas=(0, 0)))
    resumed.optimizer.load_state_dict(np.load(file))
    with ox.no_grad():
        for name, weight in resumed.weights.items():
            weight[...] = model.weights[name].numpy()
    return resumed


@pytest.mark.parametrize(
    "resume",
    [through_a_file, lambda m, _: pickle.loads(pickle.dumps(m)), lambda m, _: copy.deepcopy(m)],
)
def test_training_is_resumed_exactly(resume, tmp_path):
    model, step = Model(), ox.to_static(usual)
    step(model, X, 0)
    resumed = resume(model, tmp_path / "optimizer.npz")
    for each in (model, resumed, model, resumed):
        step(each, X, 0)
    for x, y in zip(resumed.state(), model.state(), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def test_a_state_that_does_not_fit_changes_nothing():
    optimizer = Model().optimizer
    for state in (
        Model(make=ox.optim.SGD).optimizer.state_dict(),
        optimizer.state_dict() | {"lr": 9, "3.v": np.ones(2)},
    ):
        with pytest.raises(ox.OpscopeError, match="state"):
            optimizer.load_state_dict(state)
    assert optimizer.lr == 0.05


def test_a_loss_that_uses_a_plain_gradient_is_warned_of():
    @ox.to_static
    def step(m):
        m.loss(X[0]).backward()
        (m.w * m.w.grad).sum().backward()

    with pytest.warns(ox.GradientWarning, match=r"m.w \* m.w.grad"):
        step(Model())


def carried(w, n):
    h = w * 1
    for _ in range(n):
        h = h * w
        h.sum().backward(retain_graph=True)


W = ox.tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: ox.to_static(carried)(W, np.int64(2)), "earlier trip"),
        (lambda: ox.to_static(lambda h: h.sum().backward())(W * 2), "computed outside"),
        (lambda: ox.to_static(lambda w: w.backward())(W), "needs one number"),
        (lambda: ox.to_static(lambda x: x.sum().backward())(X), "requires_grad=True"),
        (lambda: ox.to_static(lambda w: ox.optim.SGD([w]))(W), "outside the function"),
        (lambda: ox.optim.SGD([X]), "must be a Tensor"),
        (lambda: ox.optim.SGD([W * 2]), "computed from another"),
        (lambda: ox.optim.SGD([]), "given none"),
        (lambda: ox.optim.SGD([W], lr=-1), "0 or more"),
        (lambda: ox.optim.SGD([W], nesterov=True), "needs a momentum"),
        (lambda: ox.optim.Adam([W], betas=(0.9, 1)), "less than 1"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ox.OpscopeError, match=cause):
        mistake()


def test_a_captured_step_is_refused_under_no_grad_as_an_eager_one_is():
    w = ox.tensor([1.0, 2.0], requires_grad=True)
    optimizer = ox.optim.SGD([w], lr=0.1)

    def step():
        np.sum(w * w).backward()
        optimizer.step()

    for run in (step, ox.to_static(step)):
        with ox.no_grad(), pytest.raises(ox.OpscopeError, match="no_grad"):
            run()
    assert w.tolist() == [1, 2]


def test_a_state_goes_by_the_names_of_a_dict_and_knows_its_optimiser():
    a, b = (ox.tensor([x], requires_grad=True) for x in (1.0, 5.0))
    first = ox.optim.AdamW({"a": a, "b": b})
    np.sum(a * a + b * b).backward()
    first.step()
    second = ox.optim.AdamW({"b": b, "a": a})
    second.load_state_dict(first.state_dict())
    assert [x["m"].item() for x in second.state] == pytest.approx([1.0, 0.2])
    with pytest.raises(ox.OpscopeError, match="has Adam, AdamW"):
        ox.optim.Adam({"a": a, "b": b}).load_state_dict(first.state_dict())
    with pytest.raises(ox.OpscopeError, match="np.load"):
        second.load_state_dict("optimizer.npz")


@pytest.mark.parametrize("lr", [-1, float("nan"), "1e-3"])
def test_a_rate_that_is_assigned_later_is_checked_too(lr):
    w = ox.tensor([1.0], requires_grad=True)
    optimizer = ox.optim.SGD([w])
    np.sum(w).backward()
    captured = ox.to_static(lambda: optimizer.step())  # noqa: PLW0108
    captured()
    optimizer.lr = lr
    for run in (optimizer.step, captured):
        with pytest.raises(ox.OpscopeError, match="lr must be"):
            run()


def test_clipping_refuses_what_would_silently_do_nothing_or_turn_the_gradient_round():
    w = ox.tensor([1.0], requires_grad=True)
    with pytest.raises(ox.OpscopeError, match="only once"):
        ox.optim.clip_grad_norm(iter([]), 1.0)
    with pytest.raises(ox.OpscopeError, match="max_norm"):
        ox.optim.clip_grad_norm([w], -1)


def test_tied_weights_are_one_parameter_of_the_saved_program(tmp_path):
    class Model:
        def __init__(self):
            self.embedding = self.head = ox.tensor([1.0, 2.0], requires_grad=True)

        def __call__(self, x):
            return np.sum(x * self.embedding * self.head)

    ox.save(ox.to_static(Model()).program(np.ones(2)), tmp_path / "tied.npz")
    loaded = ox.to_static(ox.load(tmp_path / "tied.npz"))
    [weight] = loaded.parameters.values()
    loaded(np.ones(2))[0].backward()
    assert weight.grad.tolist() == [2, 4]


def test_item_gives_a_constant_under_capture_too():
    def loss(w):
        return np.sum(w) * np.sum(w).item()

    for run in (loss, ox.to_static(loss)):
        w = ox.tensor([1.0, 2.0], requires_grad=True)
        run(w).backward()
        assert w.grad.tolist() == [3, 3]


def test_a_captured_function_can_ask_which_weights_are_frozen():
    weights = [ox.tensor([2.0], requires_grad=True), ox.tensor([3.0])]
    penalty = ox.to_static(lambda: sum(np.sum(w * w) for w in weights if w.requires_grad))
    assert penalty().item() == 4
    weights[1].requires_grad = True
    assert penalty().item() == 13
    with pytest.raises(ox.OpscopeError, match="from outside"):
        ox.to_static(lambda w: (w * 2).requires_grad)(weights[0])


def test_a_ufunc_can_be_captured_by_itself():
    assert ox.to_static(np.square)(np.array([3.0])).tolist() == [9]
