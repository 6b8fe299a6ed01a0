"""The Python half of the stepper."""

import json
import re

import ipywidgets
import pytest

import opscope as ox
from opscope.core.source import SourceLine
from opscope.views import Stepper, to_svg
from opscope.views.excerpts import Excerpts
from opscope.views.folds import draw_folded, folds_of
from opscope.views.trace_data import trace_data
from tests.views import samples


def test_the_step_is_a_synced_trait_that_stays_within_the_trace():
    trace = samples.loop_trace()
    stepper, slider = Stepper(trace), ipywidgets.IntSlider(max=10_000)
    assert stepper.get_state()["step"] == 0
    ipywidgets.dlink((slider, "value"), (stepper, "step"))
    slider.value = 7
    assert stepper.step == 7
    slider.value = 10_000
    assert stepper.step == len(trace.events) - 1
    assert Stepper(trace, step=3).step == 3


def test_only_a_trace_can_be_stepped():
    with pytest.raises(ox.OpscopeError, match="needs a trace, not a Program"):
        Stepper(samples.small())


def test_the_module_imports_and_fetches_nothing():
    state = Stepper(samples.loop_trace()).get_state()
    assert "export default" in state["_esm"]
    assert not re.search(r"\bimport\b|fetch\(|url\(|https?:", state["_esm"] + state["_css"])


def test_each_event_points_at_its_op_and_branch():
    trace = samples.loop_trace("sim:0")
    data, ops = json.loads(json.dumps(trace_data(trace))), list(trace.program.walk())
    for event, sent in zip(trace.events, data["events"], strict=True):
        assert (sent["op"] and ops[sent["op"][1]]) is event.op
    assert [event["block"] for event in data["events"] if "block" in event] == [0, 1, 0]
    assert any(event["op"] is None for event in data["events"])


def test_hide_takes_kinds_and_panes_and_starts_at_the_first_step_shown():
    trace = samples.loop_trace()
    stepper = Stepper(trace, hide=("feed", "memory", "wait"))
    assert stepper.get_state()["hide"] == ["feed", "memory", "wait"]
    assert stepper.step == next(event.step for event in trace.events if event.kind != "feed") > 0
    assert Stepper(trace, hide="free").hide == ["free"]
    with pytest.raises(ox.OpscopeError, match="'frees' is neither.*free"):
        stepper.hide = ["frees"]


def test_an_error_in_a_callback_is_raised_and_sent_to_the_page():
    stepper = Stepper(samples.loop_trace())
    stepper.observe(lambda change: 1 / 0, "step")
    with pytest.raises(ZeroDivisionError):
        stepper.set_state({"step": 1})
    assert "ZeroDivisionError" in stepper.get_state()["_failure"]


def test_a_page_holds_the_function_that_ran_and_no_more_of_its_file(tmp_path):
    samples.training_trace().save_html(str(tmp_path / "run.HTML"))
    page = (tmp_path / "run.HTML").read_text(encoding="utf-8")
    assert "def train():" in page and "def training_trace" not in page and "samples.py" not in page
    assert page.count("</script>") == 2 and "<iframe" not in page


@pytest.mark.parametrize("magic", [[], ["%time pass\n"]])
def test_outside_a_function_only_the_lines_around_are_shown(magic):
    lines = [f"v{number} = 0\n" for number in range(1, 31)] + magic
    sources = [SourceLine("<module>", number, lines) for number in (10, 12, 25, 99)]
    excerpts = Excerpts(sources)
    assert [(each["first"], len(each["lines"])) for each in excerpts.shown] == [(8, 7), (23, 5)]
    assert list(map(excerpts.address, sources)) == [[0, 10], [0, 12], [1, 25], None]


@pytest.mark.parametrize(("name", "cause"), [("a.ipynb", "end in .html"), ("no/a.html", "folder")])
def test_a_page_is_not_written_to_a_wrong_path(tmp_path, name, cause):
    with pytest.raises(ox.OpscopeError, match=cause):
        samples.loop_trace().save_html(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_repeats_and_blocks_fold():
    pairs = [
        f"%b{n} = exp(%a{n}) %c{n} = constant(1.0) %a{n + 1} = add(%b{n}, %c{n})" for n in range(5)
    ]
    program = ox.parse(f"%a0 = data() : float64[2] {' '.join(pairs)} fetch(%a5)")
    assert [(x.title, x.size) for x in folds_of(program.block)] == [("5 times: exp, add", 15)]
    assert samples.dot_edges(draw_folded(program).dot) == [("op0", "op1"), ("op1", "op16")]
    titles = [fold.title for fold in folds_of(ox.parse(samples.NESTED).block)]
    assert titles == ["while: 8 ops inside", "while: 4 ops inside"]


def test_the_halves_are_drawn_with_their_own_ops(engine):
    function, feeds = samples.trainable()
    pair = function.halves(**feeds)
    forward, backward = (to_svg(half) for half in (pair.forward, pair.backward))
    exports = [samples.lines(node)[0] for node in samples.groups(forward, "fetch").values()]
    assert sorted(exports) == ["shadow_output middle_0", "shadow_output output_0"]
    assert "kwarg %middle_0" in backward and len(samples.groups(backward, "stack")) == 5
    assert "or %2 if no trips" in forward


def test_showing_the_source_does_not_repeat_its_warnings(recwarn):
    line = SourceLine("f", 2, ["def f(x):\n", "    return x, '\\d'\n"])
    assert [each["title"] for each in Excerpts([line]).shown] == ["f"] and not recwarn.list
