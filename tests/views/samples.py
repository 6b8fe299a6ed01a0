"""Programs and traces that the tests of the views share, and ways to read a picture."""

import base64
import dataclasses
import html
import json
import re
from xml.etree import ElementTree

import numpy as np
from nbformat import v4

import opscope as ox
from opscope.core.events import Event, Reason
from opscope.formats.modules import module_of_path
from tests.corpus import DATA, runs

SVG = "{http://www.w3.org/2000/svg}"
NAMES = ["ns::a", "x:0", "<b>", 'a"b', "</script>", "é", "&amp;", "end\\", 'q\\"\\N', "$a$"]

SMALL = """
%x = data() : float32[3, 4]
%w = parameter() : float32[4, 2]
%two = constant(2.0) : float32[]
%h = matmul(%x, %w)
%y = tanh(%h)
%z = multiply(%y, %two)
%s = add(%z, %h)
fetch(%s)
"""
SMALL_FEEDS = {"x": np.ones((3, 4), np.float32)}

ALL_DEPENDENCIES = """
%a = uniform(shape=[3], dtype=float32)
%b = uniform(shape=[3], dtype=float32)
%c = sum(%a)
%d = tanh(%a)
%e = add(%d, %b)
fetch(%c, %e, %d)
"""


def small():
    program = ox.parse(SMALL)
    program.parameters["w"] = np.ones((4, 2), np.float32)
    return program


def corpus(name):
    folder = DATA / "paddle_corpus" / name
    return ox.load(folder / "model.json"), runs(folder)[0][0]


def loop_trace(place="cpu", trips=3, **limits):
    program, feeds = corpus("while_with_if")
    return ox.Executor(program, place).trace(feeds | {"n": np.int64(trips)}, **limits)


def model_trace():
    """Return the second run of a model with many weights, whose copies are cached by then."""
    program, feeds = corpus("resnet_narrow")
    # Folding its batch norms would leave too few weights.
    executor = ox.Executor(program, "sim:0", passes=["remove_shadow_feed", "inplace"])
    executor.run(feeds)
    return executor.trace(feeds)


def encoder(depth=21):
    """Return a small model with open sizes, named and layered as PyTorch's ONNX exporter does."""
    text, last, weights = ["%x = data() : float32[?, 2]"], "%x", {}

    def call(path, op, *inputs):
        text.append(f'%"{path}_output_0" = {op}({", ".join(inputs)})')
        return f'%"{path}_output_0"'

    def dense(path, x):
        weight, bias = f"onnx::MatMul_{len(weights)}", f"{path[1:].replace('/', '.')}.bias"
        weights.update({weight: np.eye(2, dtype="f"), bias: np.ones(2, "f")})
        text.insert(0, f'%"{weight}" = parameter() : float32[2, 2]')
        text.insert(0, f'%"{bias}" = parameter() : float32[2]')
        product = call(f"{path}/MatMul", "matmul", x, f'%"{weight}"')
        return call(f"{path}/Add", "add", product, f'%"{bias}"')

    for layer in (f"/encoder/layer.{n}" for n in range(depth)):
        inner = f"{layer}/attention/self"
        key, query = dense(f"{inner}/key", last), dense(f"{inner}/query", last)
        scores = call(f"{inner}/Softmax", "softmax", call(f"{inner}/Mul", "multiply", key, query))
        last = call(f"{layer}/Add", "add", call(f"{layer}/act/Tanh", "tanh", scores), last)
    program = ox.parse("\n".join([*text, f"fetch({last})"]))
    program.parameters.update(weights)
    for op in program.block.ops[:-1]:
        op.module = module_of_path(op.results[0].name)
    return program


def encoder_trace(depth=21):
    return ox.Executor(encoder(depth)).trace({"x": np.ones((5, 2), np.float32)})


def failed_trace():
    program = ox.parse("%x = data() : float32[?] %y = reshape(%x, shape=[2, 2]) fetch(%y)")
    try:
        ox.Executor(program).trace({"x": np.ones(3, np.float32)})
    except ox.OpscopeError as error:
        return error.trace


def chain(length, reading="%v{last}"):
    """Return ops in a row. Each adds `reading` to the result before it."""
    lines = [f"%v{n + 1} = add(%v{n}, {reading.format(last=n)})" for n in range(length)]
    return ox.parse("\n".join(["%v0 = data() : float32[2]", *lines, f"fetch(%v{length})"]))


def awkward():
    """Return an executor of one feed and a row of ops, with one of NAMES each, and its feeds."""
    quoted = [f"%{json.dumps(name)}" for name in NAMES]
    lines = [f"{new} = tanh({old})" for old, new in zip(quoted, quoted[1:], strict=False)]
    text = "\n".join([f"{quoted[0]} = data() : float32[2]", *lines, f"fetch({quoted[-1]})"])
    executor = ox.Executor(ox.parse(text), passes=[], skip_gc_vars=NAMES)
    return executor, {NAMES[0]: np.ones(2, np.float32)}


def without_programs():
    events = [Event("novel", Reason("Something new.", ("the old way",)))]
    return dataclasses.replace(loop_trace(), programs=[], events=events)


def two_programs():
    first, second = (ox.Executor(small()).trace(SMALL_FEEDS) for _ in range(2))
    first.program.name, second.program.name = "forward", "backward"
    programs, events = first.programs + second.programs, first.events + second.events
    return dataclasses.replace(first, programs=programs, events=events)


def one_of_each():
    program, feeds = corpus("while_with_if")
    executor = ox.Executor(program, "sim:0")
    trace = executor.trace(feeds)
    first_trip = next(event.step for event in trace.events if event.kind == "iteration")
    return {
        "program": program,
        "dependencies": executor.dependencies,
        "trace": trace,
        "scope": executor.scope,
        "state": trace.scope_at(first_trip),
        "stages": executor.stages,
        "stage": executor.stages["lower"],
    }


def saved_cells(objects):
    """Return cells as a notebook stores them after showing each object."""
    outputs = (v4.new_output("display_data", obj._repr_mimebundle_()) for obj in objects)
    return [v4.new_code_cell("obj", outputs=[output]) for output in outputs]


def groups(svg, kind):
    """Return the SVG's groups that have a class, by id."""
    found = ElementTree.fromstring(svg).iter(f"{SVG}g")
    return {group.get("data-id"): group for group in found if kind in group.get("class").split()}


def lines(group):
    return [line.text for line in group.iter(f"{SVG}text")]


def dot_edges(dot):
    return re.findall(r"^\s*(\w+) -> (\w+) ", dot, re.MULTILINE)


def visible_text(page):
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


def trainable():
    """Return the loop as a trainable function, and its feeds."""
    program, feeds = corpus("while_with_if")
    return ox.to_static(program), {"x": ox.tensor(feeds["x"], requires_grad=True), "n": 3}


def shown_text(obj):
    """Return the words of what a cell stores, those inside its pictures too."""
    page = obj._repr_mimebundle_()["text/html"]
    return " ".join(visible_text(" ".join([page, *images(page)])).split())


def images(page):
    found = re.findall(r'<img [^>]*src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [base64.b64decode(data).decode() for data in found]


def training_trace():
    """Return a trace with eager ops, a forward and a backward program, and lines of Python."""
    function, feeds = trainable()

    def train():
        y = function(**feeds)[0]
        loss = (y * y).sum()  # </script>
        loss.backward()

    return ox.trace(train)


NESTED = """
%x = data() : float32[2]
%zero = constant(0)
%one = constant(1)
%two = constant(2)
%go = constant(True)
%y, %i.end = while(%go, %x, %zero) as (%a, %i) {
  %b.end, %j.end = while(%go, %a, %zero) as (%b, %j) {
    %c = tanh(%b)
    %j.next = add(%j, %one)
    %inner = less(%j.next, %two)
    yield(%inner, %c, %j.next)
  }
  %i.next = add(%i, %one)
  %outer = less(%i.next, %two)
  yield(%outer, %b.end, %i.next)
}
%z = exp(%y)
fetch(%z)
"""


def nested_trace():
    return ox.Executor(ox.parse(NESTED), passes=[]).trace({"x": np.ones(2, np.float32)})


def chain_trace(length):
    return ox.Executor(chain(length)).trace({"v0": np.zeros(2, np.float32)})


def long_trace():
    return loop_trace(trips=50, first_trips=1, last_trips=1)


def large_trace():
    return chain_trace(1200)


def awkward_trace():
    executor, feeds = awkward()
    return executor.trace(feeds)


def captured_trace():
    @ox.to_static
    def settle(x, w):
        y = x @ w
        while y.sum() > 1:
            y = y * 0.5
        return y

    w = ox.tensor(np.ones((2, 2)), requires_grad=True)
    return ox.trace(lambda: settle(np.ones(2), w).sum().backward())


def layered_trace():
    """Return forward and backward of two like blocks and a loop with a branch, as functions."""

    def norm(x):
        centred = x - x.mean()
        return centred / np.sqrt((centred * centred).mean() + 1)

    def block(x, w):
        return x + np.tanh(norm(x) @ w) * 2

    def halve(x):
        return np.negative(x) * 0.5

    def settle(x):
        while np.abs(x).sum() > 1:
            x = halve(x) if x.sum() > -100 else np.exp(x)
        return x

    @ox.to_static
    def model(x, w):
        return settle(block(block(x, w), w))

    w = ox.tensor(np.eye(3), requires_grad=True)
    return ox.trace(lambda: model(np.arange(3.0), w).sum().backward())


def fused_trace():
    """Return a long product, and then a shorter group whose ops are from two functions."""

    def centred(h):
        return h - h.mean(axis=-1, keepdims=True)

    def block(x):
        h = np.maximum(x @ x + 1, 0) * 2
        h = centred(h)
        return np.tanh(h)

    x = ox.tensor(np.ones((32, 32), "float32"), place="sim:0")
    with ox.Hardware(flops=1e6):
        return ox.trace(ox.to_static(block, passes=["fuse"]), x)
