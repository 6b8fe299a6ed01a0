"""Make the pictures in docs/images. It needs Playwright and Chromium.

`python tests/views/picture.py` makes stepper.png, inspector.png, timeline.png, pieces.png and
kernel.png, which needs llvmlite.
Given a model that takes one image, as `x`, it makes costs.png.
`python -m tests.views.picture layers FILE` makes layers.png from MiniLM's file.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import opscope as ox
from opscope.dist import Mesh, Replicate, Shard, shard
from opscope.views import kernel, pieces

IMAGES = Path(__file__).parents[2] / "docs/images"


@ox.to_static(place="sim:0")
def f(x, w):
    y = np.tanh(x @ w)
    if y.sum() > 0:
        return y * y
    return -y


def branch():
    generator = np.random.default_rng(0)
    trace = ox.trace(f, *(generator.random(shape, np.float32) for shape in [(8, 16), (16, 4)]))
    step = next(e.step for e in trace.events if e.kind == "kernel" and e.op.name == "multiply")
    shoot(trace, step, "Escape", "stepper.png", height=1040)


@ox.to_static
def entropy(scores):
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return -(p * np.log(p)).sum()


def first_nan():
    rows, columns = np.ogrid[:300, :400]
    scores = (np.sin(rows / 25) * np.cos(columns / 35) * 2).astype(np.float32)
    scores[170, 260] = -200
    shoot(ox.trace(entropy, scores), 0, "x", "inspector.png", height=880)


def streams():
    text = "%x = data() : float32[1024, 1024]  %y = data() : float32[1024, 1024]"
    program = ox.parse(f"{text}  %a = matmul(%x, %x)  %b = matmul(%y, %y)  fetch(%a, %b)")
    feeds = dict.fromkeys("xy", np.ones((1024, 1024), np.float32))
    trace = ox.Executor(program, "sim:0", streams=2).trace(feeds)
    step = next(e.step for e in trace.events if e.outputs == ("b",))
    shoot(trace, step, "Escape", "timeline.png", height=940)


def on_a_mesh():
    mesh = Mesh([["sim:0", "sim:1"], ["sim:2", "sim:3"]], names=("data", "model"))
    w = shard(np.arange(20.0).reshape(4, 5), mesh, [Replicate(), Shard(1)])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5)
        page.set_content(pieces(w).html())
        page.locator("img").screenshot(path=IMAGES / "pieces.png")


def one_kernel():
    @ox.to_static(mode="native")
    def layer(x, w, b):
        return np.maximum(x @ w + b, 0)

    arrays = (np.ones(shape, np.float32) for shape in [(48, 64), (64, 16), (16,)])
    forms = kernel(ox.trace(layer, *arrays), target="avx2")._repr_mimebundle_()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": 720}, device_scale_factor=1.5)
        page.set_content(f"<body style='font:14px sans-serif'>{forms['text/html']}")
        page.locator(".opscope").first.screenshot(path=IMAGES / "kernel.png")


def costs(file):
    feeds = {"x": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    executor = ox.Executor(ox.load(file))
    executor.run(feeds)
    shoot(executor.trace(feeds), 0, "s", "costs.png", height=720)


def layers(file):
    from tests.models.zoo import sentences

    trace = ox.Executor(ox.load(file)).trace(sentences(1, 128))
    step = next(e.step for e in trace.events if e.op and "layer.2" in e.op.module)
    shoot(trace, step, "k k", "layers.png", height=900, then=["Close the layers in layer.2"])


def shoot(trace, step, keys, name, height, then=()):
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "trace.html"
        trace.save_html(file)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": height}, device_scale_factor=1.5)
        page.goto(file.as_uri())
        page.get_by_role("slider").fill(str(step))
        for key in keys.split():
            page.get_by_role("slider").press(key)
        for label in then:
            page.get_by_label(label).click()
        page.evaluate("document.activeElement.blur()")
        page.screenshot(path=IMAGES / name)


if __name__ == "__main__":
    if sys.argv[1:2] == ["layers"]:
        layers(sys.argv[2])
    elif sys.argv[1:]:
        costs(sys.argv[1])
    else:
        branch()
        first_nan()
        streams()
        on_a_mesh()
        one_kernel()
