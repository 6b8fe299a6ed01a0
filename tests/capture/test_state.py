"""A captured function writes to its arguments, to globals and to attributes as NumPy's would."""

import gc
import weakref

import numpy as np
import pytest

import opscope as ox
from tests.capture.worlds import PRELUDE, check_world
from tests.sources import function_from, run_cell

WAYS = [{}, {"mode": "compiled"}, {"mode": "parallel", "place": "sim:0"}]

ARRAY_WRITES = """
x += 1
x[1:][0] = n
x[n] = 7; y[::-1] -= x
np.add(x, y, out=x)
x[x > 1] = 0; table[n] += x.sum()
t = table; t *= x
a, b = x[:2], x[1:]; a += b; return b
if n: x *= 2
for i in range(n): x[i] = y[i - 1]; y += x
while x.sum() < 20:\\n  x += y\\n  if x[0] > 5: table[:] = x; break
if n > 1: return x.sum()\\nx[0] = -1; return x[1]
x[:], y[:] = y.copy(), x.copy()
arrays[0] += x; arrays[1] = x * 2
arrays.append(x * n); del arrays[0]
arrays.reverse()
for each in arrays: each -= x
global other; other = other + x
global other\\nif n: other = x * 2
log.append(x.sum()); log.append("step")
for i in range(n): log.append(x * i)
if n: log.append(1)
log.append(x[0]); return len(log)
seen["a"] = x * 2; seen["b"] += n
if n: seen["b"] = n; seen.update(c=x * 2)
seen.pop("c", None); seen.setdefault("d", x * 1)
d = {"a": 0.0, "b": x * 1}\\nfor i in range(n): d["a"] += x[i]; d["b"] = d["b"] * 2\\nreturn d
d = {}\\nif n: d["a"] = x * 1\\nelse: d["a"] = -x\\nreturn d
o = SimpleNamespace(a=x * 1, k=0)\\nwhile o.k < n: o.k += 1; o.a = o.a * 2\\nreturn o.a, o.k
k = 0\\ndef bump():\\n  nonlocal k; k += 2\\nfor i in range(n): bump()\\nreturn k
"""


@pytest.mark.parametrize("options", WAYS, ids=lambda way: way.get("mode", "serial"))
@pytest.mark.parametrize("body", ARRAY_WRITES.strip().splitlines())
def test_writes_to_arguments_and_globals(body, options):
    lines = "".join(f"\n    {line}" for line in body.split("\\n"))
    outside = """table, other, arrays, log = v(1, 1, 1), v(0, 0, 1), [v(1, 2, 3), v(4, 5, 6)], []
seen = {"b": np.int64(0), "c": v(0, 0, 0)}\n"""
    script = """
        x, y, first = v(1, 2, 3), v(1, 1, 2), arrays[0]
        for n in (2, 0, 1, 2):
            see(f(x, y, np.int64(n)), x, y, table, other, arrays, first, log, seen)
    """
    check_world(f"{outside}def f(x, y, n):{lines}", script, **options)


MODELS = {
    "a recurrent state": (
        """
        class Cell:
            def __init__(self): self.w, self.h = np.eye(2) / 2, None
            def step(self, x):
                self.h = np.tanh(x if self.h is None else x + self.h @ self.w)
                return self.h
        model = Cell()
        def f(x): return model.step(x)
        """,
        2,
    ),
    "an optimiser that shares the weights, and counts its steps": (
        """
        class Net:
            def __init__(self):
                self.w, self.b, self.t, self.losses = v(1, 2), v(0, 0), 0, []
                self.parameters = [self.w, self.b]
        model = Net()
        def f(x):
            error = x * model.w + model.b - 1
            model.t += 1
            for p, g in zip(model.parameters, [error * x, error]):
                p -= 0.1 * g / (1 - 0.9**model.t)
            model.losses.append((error**2).sum())
            return x * model.w
        """,
        1,
    ),
    "early stopping": (
        """
        class Stopper:
            best, bad = np.float64(9), 0
        model = Stopper()
        def f(x):
            if x.sum() < model.best:
                model.best, model.bad, model.at = x.sum(), 0, x.copy()
            else:
                model.bad += 1
            return model.bad > 1, hasattr(model, "at")
        """,
        2,
    ),
    "a cache with a position": (
        """
        class Cache:
            __slots__ = ("k", "pos")
            def __init__(self): self.k, self.pos = np.zeros((5, 2)), 0
        model = Cache()
        def f(x):
            model.k[model.pos] = x
            model.pos += 1
            return model.k[: model.pos].mean(0)
        """,
        1,
    ),
    "a counter that Python needs": (
        """
        model = SimpleNamespace(turn=0, layers=[np.tanh, np.exp])
        def f(x):
            model.turn = 1 - model.turn
            return model.layers[model.turn](x)
        """,
        4,
    ),
    "a reset and a swap": (
        """
        model = SimpleNamespace(a=v(1, 2), b=v(3, 4), mode="none")
        def f(x):
            model.a, model.b, model.mode = model.b, model.a, "swapped"
            model.a += x
            model.zeros = np.zeros(2)
        """,
        1,
    ),
    "a property, an item and a __setattr__": (
        """
        class Box:
            def __init__(self): self.items, self._scale = {"a": v(0, 0)}, v(1, 1)
            def __getitem__(self, key): return self.items[key]
            def __setitem__(self, key, value): self.items[key] = value
            def __setattr__(self, name, value): super().__setattr__(name, value)
            def __iadd__(self, x): self["a"] += x; return self
            scale = property(lambda self: self._scale)
            @scale.setter
            def scale(self, value): self._scale = abs(value)
        model = Box()
        def f(x):
            box = model
            box += x
            if x[0] > 1: box.scale = -box["a"]
            return box["a"] * box.scale
        """,
        1,
    ),
    "a dataclass that is replaced": (
        """
        @dataclass(frozen=True)
        class State:
            mean: np.ndarray
            count: int = 0
        model = SimpleNamespace(state=State(v(0, 0)))
        def f(x):
            old = model.state
            model.state = dataclasses.replace(old, mean=old.mean + x, count=old.count + 1)
        """,
        1,
    ),
    "a log of plain values, and a heap": (
        """
        import heapq
        model = SimpleNamespace(log=[], heap=[3])
        def f(x):
            model.log.append("called")
            heapq.heappush(model.heap, 1)
            return model.heap.copy()
        """,
        4,
    ),
    "a window": (
        """
        model = SimpleNamespace(last=deque([v(0, 0)] * 1 + [v(1, 1)], maxlen=2))
        def f(x):
            model.last.append(x * 1)
            return sum(model.last)
        """,
        1,
    ),
}


@pytest.mark.parametrize("options", WAYS, ids=lambda way: way.get("mode", "serial"))
@pytest.mark.parametrize("name", MODELS)
def test_attributes(name, options):
    definitions, captures = MODELS[name]
    script = "for x in (v(1, 2), v(3, 4), v(0, 1), v(2, 2)): see(f(x), model)"
    check_world(definitions, script, captures, **options)


RECORDS = """
@dataclass
class Layer:
    w: np.ndarray
    scale: float = 1.0
    def __post_init__(self): self.doubled = self.w * 2
    def apply(self, x): return x * self.w * self.scale + self.doubled
@dataclass(slots=True)
class Net:
    layers: list
    steps: int = 0
Pair = namedtuple("Pair", "a b")
class Settings(dict):
    __getattr__ = dict.__getitem__
def net(k, scale=1.0): return Net([Layer(v(k, 2), scale), Layer(v(3, k))])
"""


@pytest.mark.parametrize(
    ("body", "call", "captures"),
    [
        ("return a.layers[0].apply(x)", "f(net(k), x)", 1),
        ("return a.layers[0].apply(x)", "f(net(k, k % 2), x)", 2),
        ("return Net([Layer(x * 2), a.layers[1]], 3)", "f(net(k), x)", 1),
        ("a.steps += 1; a.layers[0].w -= x; a.layers[1].w = -x", "f(a := net(k), x), a", 1),
        ("return a._replace(b=Pair(x, a.a))", "f(Pair(v(k), 2), x)", 1),
        ("return Layer(x) if x[0] > 1 else Layer(-x, 2.0)", "f(0, x)", 1),
        ("a = Layer(x)\n    while a.w[0] < 9: a = Layer(a.w + 2)\n    return a", "f(0, x)", 1),
        ("a.w += x; return a.w * a.rate", "f(a := Settings(w=v(k, 1), rate=2), x), a", 1),
        ("a['new'] += x; return a", "f(defaultdict(int, old=v(k)), x)", 1),
        ("a.move_to_end('p'); return a", "f(OrderedDict(p=v(k), q=1), x)", 1),
    ],
)
def test_dataclasses_and_other_nests_count_by_their_contents(body, call, captures):
    script = f"for k in (1, 2, 3, 4): x = v(k, 1); see({call})"
    check_world(f"{RECORDS}def f(a, x):\n    {body}", script, captures)


@pytest.mark.parametrize(
    ("body", "script"),
    [
        ("a += 1; return a * b", "see(f(x, x), f(x, y), f(y, y), x, y)"),
        ("for i in range(int(b[0])): a += b", "see(f(x, x), f(x, y), x)"),
        ("return a + 1 if a is b else b", "see(f(x, x), f(x, y), f(y, y))"),
        ("a[0] = 5; return b.sum()", "see(f(x[:1], x[1:]), f(x[1:2], x[::2]), x)"),
        ("a += 1; return a", "see(f(x, y) is x)"),
        ("c = a * 2; return c, c[:1], c", "p, q, r = f(x, y); p += 1; q *= 2; see(p, q, r)"),
        ("c = a * 2; return c[:2], c[1:]", "p, q = f(x, y); p += 1; see(q)"),
        ("c = a * 2; return c.reshape(3, 1)[1:], c", "p, q = f(x, y); q += 1; see(p)"),
        ("return a.reshape(1, 3).T.ravel(), b[::2].ravel()", "p = f(x, y); x += 1; y += 1; see(p)"),
        ("return a[: int(b[0]) - 2][::-1]", "p = f(x, y); x += 1; see(p, f(x, y + 1))"),
        ("return a[b:, None]", "p = f(x, np.int64(1)); p += 1; see(x, f(x, np.int64(2)))"),
        ("return a[::-1], b.T", "p, q = f(x, y); p[0] = 9; y += 1; see(x, q)"),
    ],
)
def test_shared_memory_gives_numpy_s_answer(body, script):
    check_world(f"def f(a, b):\n    {body}", f"x, y = v(1, 2, 3), v(4, 5, 6)\n{script}")


@pytest.mark.parametrize("make", [np.array, ox.tensor])
def test_arguments_that_overlap_are_refused_only_if_one_is_written(make):
    x = make([1.0, 2, 3])
    writing = ox.to_static(function_from("def f(a, b): a += 1; return b * 1"))
    writing(x[1:].copy(), x[:2].copy())
    with pytest.raises(ox.OpscopeError, match="writes to a, which shares memory with b"):
        writing(x[1:], x[:2])
    assert ox.to_static(lambda a, b: a + b)(x[1:], x[:2]).tolist() == [3, 5]
    assert x.tolist() == [1, 2, 3]


def test_a_counter_in_a_dataclass_is_open_also_where_it_does_not_change():
    body = "def f(a, x, train):\n  if train: a.steps += 1\n  return x * a.steps"
    script = "a = net(1)\nfor train in (True, False) * 3: see(f(a, v(1), train), a)"
    check_world(RECORDS + body, script, captures=2)


def test_a_default_argument_and_a_table_that_fills_itself():
    definitions = """
    table = defaultdict(lambda: np.zeros(2))
    def f(x, key, calls=[0]):
        calls[0] += 1
        table[key][0] += x[0] * calls[0]
    """
    check_world(definitions, "for key in 'abab': see(f(v(2), key), table)")


@pytest.mark.parametrize("key", ["id(p.w)", "p"])
def test_state_that_is_kept_by_identity(key):
    definitions = f"""
    @dataclass(eq=False)
    class Parameter:
        w: np.ndarray
    parameters, momentum = [Parameter(v(1)), Parameter(v(2))], {{}}
    def f(x):
        for p in parameters:
            momentum[{key}] = momentum.get({key}, 0) * 0.5 + x * p.w
            p.w -= momentum[{key}]
    """
    check_world(definitions, "for k in range(4): see(f(v(0.25)), parameters)", captures=2)


def test_state_that_no_tensor_flows_into_stays_numpy_s():
    static = ox.to_static(function_from("def f(d, w): d['a'] = d['a'] + 1; d['b'] = d['b'] * w"))
    static(state := {"a": np.ones(2), "b": np.ones(2)}, ox.tensor(2.0))
    assert [type(each) for each in state.values()] == [np.ndarray, ox.Tensor]


def test_a_capture_keeps_none_of_the_arrays_of_its_call():
    static = ox.to_static(function_from("def f(d): d['a'] += 1; d['b'] = d['a'][:1]; return d"))
    given = {"a": np.ones(2)}
    array = weakref.ref(given["a"])
    static(given)
    del given
    gc.collect()
    assert array() is None


def test_a_call_that_fails_writes_nothing():
    cells = run_cell(
        """
        model, rng = SimpleNamespace(h=v(0, 0), t=0), np.random.default_rng(0)
        def f(x, y, i):
            x += rng.random(); y += 1; model.h = x * 2; model.t += 1
            return x[i]
        """,
        run_cell(PRELUDE),
    )
    static, x, y = ox.to_static(cells["f"]), np.zeros(2), np.zeros(2)
    with pytest.raises(IndexError):
        static(x, y, np.int64(2))
    static.program(x, y, np.int64(0))
    y.flags.writeable = False
    with pytest.raises(ValueError, match="writes to y, which is read-only"):
        static(x, y, np.int64(0))
    assert not x.any() and not cells["model"].h.any() and cells["model"].t == 0
    assert cells["rng"].random() == np.random.default_rng(0).random()


def test_the_program_stays_pure_and_gives_the_writes_after_the_results():
    static = ox.to_static(function_from("def f(cache, k): cache[0] = k; return k * 2"))
    cache = np.zeros(2)
    doubled, new = ox.Executor(static.program(cache, np.float64(0))).run({"cache": cache, "k": 3})
    assert (doubled, new.tolist(), cache.tolist()) == (6, [3, 0], [0, 0])


def test_an_array_that_is_kept_and_may_be_a_written_one_is_refused():
    text = "def f(m, x):\n  m['w'] -= x\n  if x[0] > 0: m['best'] = m['w']"
    with pytest.raises(ox.OpscopeError, match=r"may share its memory with m.w.*\.copy"):
        ox.to_static(function_from(text))({"w": np.ones(1), "best": np.ones(1)}, np.ones(1))


TRAINING = """
class Model:
    def __init__(self, place):
        self.w = ox.tensor([0.5, -1.0], place=place, requires_grad=True)
        zeros = [ox.tensor(np.zeros(shape), place=place) for shape in (2, 2, (3, 2))]
        self.h, self.mean, self.cache = zeros
def f(model, x, pos):
    if x[0] > 0:
        model.h = np.tanh(model.h * model.w + x)
    model.cache[pos] = model.h * model.w
    with ox.no_grad():
        model.mean = 0.5 * model.mean + model.h
        model.w *= 0.9
    return (model.cache[: pos + 1] * model.w + model.mean).sum()
"""


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
@pytest.mark.parametrize("mode", ["serial", "compiled"])
def test_gradients_flow_through_state_from_call_to_call(place, mode):
    cells = run_cell(TRAINING, {"np": np, "ox": ox, "__name__": "cells"})
    found = []
    for step in (cells["f"], ox.to_static(cells["f"], mode=mode)):
        model = cells["Model"](place)
        xs = ox.tensor([[1.0, 2], [-1, 0], [0.5, 0.25]], place=place, requires_grad=True)
        sum(step(model, xs[i], np.int64(i)) for i in range(3)).backward()
        assert model.h.requires_grad and not model.mean.requires_grad
        found.append([each.numpy() for each in (model.w.grad, xs.grad, model.w, model.cache)])
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-12)


def test_a_leaf_is_written_only_under_no_grad_and_a_view_writes_to_its_base():
    static = ox.to_static(function_from("def f(w): w -= 1"))
    w = ox.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ox.OpscopeError, match="no_grad"):
        static(w)
    with ox.no_grad():
        static(w)
        static(w[1:])
    (w * w).sum().backward()
    assert w.tolist() == [0, 0] and w.grad is not None
