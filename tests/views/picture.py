"""Make the README's picture, docs/images/stepper.png. It needs Playwright and Chromium.

Run it with `python tests/views/picture.py`.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import opscope as ox

PICTURE = Path(__file__).parents[2] / "docs/images/stepper.png"


@ox.to_static(place="sim:0")
def f(x, w):
    y = np.tanh(x @ w)
    if y.sum() > 0:
        return y * y
    return -y


def main():
    generator = np.random.default_rng(0)
    trace = ox.trace(f, *(generator.random(shape, np.float32) for shape in [(8, 16), (16, 4)]))
    step = next(e.step for e in trace.events if e.kind == "kernel" and e.op.name == "multiply")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "trace.html"
        trace.save_html(file)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": 905}, device_scale_factor=1.5)
        page.goto(file.as_uri())
        page.get_by_role("slider").fill(str(step))
        page.get_by_role("slider").blur()
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
