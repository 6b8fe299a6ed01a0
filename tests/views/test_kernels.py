import sys

import numpy as np
import pytest

import opscope as ox
from opscope import views
from opscope.core.errors import OpscopeError
from opscope.loops.schedules import STEPS
from opscope.passes import DEFAULT_PASSES
from opscope.views.kernel_panes import busiest_loop, instructions

FUSED = [*DEFAULT_PASSES, "fuse"]


def layer(x, w, b):
    h = np.tanh(x @ w + b) * 2
    e = np.exp(h - h.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def halvings(n):
    steps = 0
    while n > 1:
        n, steps = n // 2, steps + 1
    return steps


def arrays(rows=5):
    generator = np.random.default_rng(0)
    return [generator.random(shape, np.float32) - 0.5 for shape in [(rows, 3), (3, 10), (10,)]]


def traced(**options):
    return ox.trace(ox.to_static(layer, **options), *arrays())


def html(view):
    return view._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_the_loops_of_every_step_give_numpys_answer_on_other_arrays(place):
    trace = traced(place=place, passes=FUSED, dynamic={"x": [0]})
    first, second = views.kernel(trace, "h", target="avx2"), views.kernel(trace, "e", target=16)
    x, w, b = arrays(7)
    assert list(first.loops) == ["plain", *STEPS]
    for step in first.loops:
        [y] = second.run(*first.run(np.asfortranarray(x), w, b, step=step), step=step)
        np.testing.assert_allclose(y, layer(x, w, b), rtol=1e-5)
    assert "did not run" in first.standing
    assert not first.is_what_ran


def test_without_llvmlite_only_the_assembly_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.delitem(sys.modules, "opscope.native.jit", raising=False)
    monkeypatch.delattr("opscope.native.jit", raising=False)
    page = html(views.kernel(traced(passes=FUSED), "e"))
    assert 'pip install "opscope[native]"' in page
    assert "x float&gt;" in page
    assert "__global__" in page
    assert "max reads it" in page


def test_a_users_name_stays_text():
    program = ox.parse('%"<i>" = data() : float32[8] %a = exp(%"<i>") %y = tanh(%a) fetch(%y)')
    view = views.kernel(ox.Executor(program, passes=FUSED))
    assert "<i>" not in html(view) + view.llvm + view.loops["plain"]
    assert "&lt;i&gt;" in html(view)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trace: views.kernel(trace, 2), "from 0 to 1"),
        (lambda trace: views.kernel(trace, "x"), "No group makes %x"),
        (lambda trace: views.kernel(trace, target="arm"), "'aarch64'"),
        (lambda trace: views.kernel(trace.events[0]), "no fused group"),
        (lambda trace: views.kernel(layer), "ox.trace"),
        (lambda trace: views.kernel(traced()), "Nothing here is fused"),
        (lambda trace: views.kernel(trace).run(*arrays(6)), "does not serve"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(OpscopeError, match=message):
        call(traced(passes=FUSED))


@pytest.mark.native
def test_the_kernel_that_ran_is_told_from_one_for_another_processor():
    pytest.importorskip("llvmlite")
    trace = traced(mode="native")
    event = next(each for each in trace.events if each.kind == "kernel")
    assert views.kernel(event).is_what_ran
    for target, multiply_add in [("avx2", "vfmadd"), ("aarch64", "fmla")]:
        view = views.kernel(trace, event, target=target)
        assert not view.is_what_ran
        assert multiply_add in view.assembly


def test_the_busiest_loop_is_an_innermost_one():
    text = ".L1:\n\tnop\n.L2:\n\tvfmadd1 a\n\tjne .L2\n.L3:\n\tnop\n\tnop\n\tjne .L3\n\tjne .L1\n"
    assert busiest_loop(instructions(f"\t.text\n{text}\tretq")) == range(2, 5)


@pytest.mark.native
def test_a_compiled_loop_is_one_group():
    pytest.importorskip("llvmlite")
    view = views.kernel(ox.trace(ox.to_static(halvings, mode="native"), np.int64(9)))
    assert view.is_what_ran
    assert "while r1:" in view.loops["plain"]
    assert view.run(True, 1024)[-1] == 10


@pytest.mark.browser
def test_a_groups_ops_light_up_together_and_lead_to_its_step(open_page, expect, tmp_path):
    trace = traced(place="sim:0", passes=FUSED)
    step = next(event.step for event in trace.events if "ops" in event.facts)
    tab = open_page(trace, tmp_path / "fused.html")
    tab.page.get_by_label("Show as graph").click()
    tab.page.locator(".node", has_text="tanh").dispatch_event("click")
    expect(tab.page.locator("[data-step]")).to_have_attribute("data-step", str(step))
    expect(tab.page.locator(".node.ox-inside:not(.ox-current)")).to_have_count(4)
    expect(tab.page.locator(".ox-skipped")).to_have_count(0)
    assert tab.our_errors == []
