"""The Python half of the stepper."""

import json
import re

import ipywidgets
import pytest

import opscope as ox
from opscope.views import Stepper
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
