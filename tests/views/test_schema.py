"""`trace_data` keeps to the schema against which tsc checks the scripts."""

import json

import jsonschema
import pytest
import referencing
from referencing.jsonschema import DRAFT7

import opscope as ox
from opscope.views import assets
from opscope.views.trace_data import trace_data
from tests.text.samples import texts_trace
from tests.views import flawed, meshed, samples, timed

SCHEMA = json.loads(assets.read("trace.schema.json"))
PROGRAM = json.loads(assets.read("program.schema.json"))
FILES = referencing.Registry().with_resource(
    "program.schema.json", referencing.Resource.from_contents(PROGRAM)
)
DEFINITIONS = SCHEMA["definitions"] | PROGRAM["definitions"]
OBJECTS = {
    name: part
    for name, part in ({"Trace": SCHEMA, "Program": PROGRAM} | DEFINITIONS).items()
    if part["type"] == "object"
}


def list_trace():
    program, feeds = samples.corpus("list_append")
    return ox.Executor(program).trace(feeds)


TRACES = {
    "nothing": lambda: ox.trace(lambda: None),
    "eager": lambda: ox.trace(lambda: (ox.tensor([1.0], place="sim:0") + ox.tensor([2])).sum()),
    "if in while": lambda: samples.loop_trace("sim:0"),
    "streams": timed.streams_trace,
    "workers": timed.parallel_trace,
    "nested loops": samples.nested_trace,
    "elided trips": samples.long_trace,
    "failure": samples.failed_trace,
    "halves": samples.training_trace,
    "captured": samples.captured_trace,
    "fused": samples.fused_trace,
    "tensor array": list_trace,
    "model": samples.model_trace,
    "layers": samples.layered_trace,
    "too large to draw": samples.large_trace,
    "awkward names": samples.awkward_trace,
    "overflow": flawed.exploding_trace,
    "stopped": flawed.stopped_trace,
    "texts": texts_trace,
    "mesh": meshed.captured_trace,
    "every dtype": flawed.oddities_trace,
}


@pytest.fixture(scope="module")
def received():
    """Each trace as the browser gets it. `JSON.parse` takes no NaN."""
    made = {name: trace_data(make(), as_page=True) for name, make in TRACES.items()}
    return {name: json.loads(json.dumps(data, allow_nan=False)) for name, data in made.items()}


@pytest.mark.parametrize("name", TRACES)
def test_the_data_of_a_trace_fits_the_schema(received, name):
    jsonschema.validate(received[name], SCHEMA, registry=FILES)


def test_the_data_of_a_widget_fits_it_too():
    data = json.loads(json.dumps(trace_data(samples.model_trace()), allow_nan=False))
    jsonschema.validate(data, SCHEMA, registry=FILES)


@pytest.mark.parametrize("name", OBJECTS)
def test_no_field_can_be_added_or_dropped_unnoticed(received, name):
    """The test above cannot miss a field that is required. Any other must turn up in a trace."""
    part = OBJECTS[name]
    assert part["additionalProperties"] is False
    optional = set(part["properties"]) - set(part["required"])
    instances = {
        "TraceEvent": lambda data: data["events"],
        "Tensor": lambda data: data["tensors"],
        "History": lambda data: dict(data["histories"]).values(),
    }.get(name, lambda data: [])
    assert optional <= {key for data in received.values() for x in instances(data) for key in x}


def test_the_traces_reach_every_part_of_the_schema(received):
    """An empty list fits any schema of its items."""
    reached, usual = set(), jsonschema.Draft7Validator.VALIDATORS["$ref"]

    def follow(validator, reference, instance, schema):
        errors = list(usual(validator, reference, instance, schema))
        if not errors:
            reached.add(reference.removeprefix("#/definitions/"))
        return errors

    # A file that names its draft would be checked by that draft's validator, and not by ours.
    unnamed = {key: part for key, part in PROGRAM.items() if key != "$schema"}
    files = FILES.with_resource("program.schema.json", DRAFT7.create_resource(unnamed))
    watching = jsonschema.validators.extend(jsonschema.Draft7Validator, {"$ref": follow})
    for name in ("halves", "if in while", "overflow"):
        watching(SCHEMA, registry=files).validate(received[name])
    assert reached == {*DEFINITIONS, "program.schema.json"}
