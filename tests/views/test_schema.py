"""`trace_data` keeps to the schema against which tsc checks the scripts."""

import json

import jsonschema
import pytest

import opscope as ox
from opscope.views import assets
from opscope.views.trace_data import trace_data
from tests.views import samples

SCHEMA = json.loads(assets.read("trace.schema.json"))
OBJECTS = {
    name: part
    for name, part in ({"Trace": SCHEMA} | SCHEMA["definitions"]).items()
    if part["type"] == "object"
}


def list_trace():
    program, feeds = samples.corpus("list_append")
    return ox.Executor(program).trace(feeds)


TRACES = {
    "nothing": lambda: ox.trace(lambda: None),
    "eager": lambda: ox.trace(lambda: (ox.tensor([1.0], place="sim:0") + ox.tensor([2])).sum()),
    "if in while": lambda: samples.loop_trace("sim:0"),
    "nested loops": samples.nested_trace,
    "elided trips": samples.long_trace,
    "failure": samples.failed_trace,
    "halves": samples.training_trace,
    "captured": samples.captured_trace,
    "tensor array": list_trace,
    "model": samples.model_trace,
    "too large to draw": samples.large_trace,
    "awkward names": samples.awkward_trace,
}


@pytest.fixture(scope="module")
def received():
    """Each trace as the browser gets it. `JSON.parse` takes no NaN."""
    texts = {name: json.dumps(trace_data(make()), allow_nan=False) for name, make in TRACES.items()}
    return {name: json.loads(text) for name, text in texts.items()}


@pytest.mark.parametrize("name", TRACES)
def test_the_data_of_a_trace_fits_the_schema(received, name):
    jsonschema.validate(received[name], SCHEMA)


@pytest.mark.parametrize("name", OBJECTS)
def test_no_field_can_be_added_or_dropped_unnoticed(received, name):
    """The test above cannot miss a field that is required. Any other must turn up in a trace."""
    part = OBJECTS[name]
    assert part["additionalProperties"] is False
    optional = set(part["properties"]) - set(part["required"])
    sent = {key for data in received.values() for event in data["events"] for key in event}
    assert optional <= (sent if name == "TraceEvent" else set())


def test_the_traces_reach_every_part_of_the_schema(received):
    """An empty list fits any schema of its items."""
    reached, usual = set(), jsonschema.Draft7Validator.VALIDATORS["$ref"]

    def follow(validator, reference, instance, schema):
        errors = list(usual(validator, reference, instance, schema))
        if not errors:
            reached.add(reference.removeprefix("#/definitions/"))
        return errors

    watching = jsonschema.validators.extend(jsonschema.Draft7Validator, {"$ref": follow})
    for name in ("halves", "if in while"):
        watching(SCHEMA).validate(received[name])
    assert reached == set(SCHEMA["definitions"])
