"""What a release offered is still there, and what it saved still loads and gives its results."""

import json
import re
from importlib.resources import files

import numpy as np
import pytest

import opscope as ox
from opscope.dispatch import kernels
from opscope.ir.opdef import OPS
from tests.corpus import DATA
from tests.helpers import assert_same, everywhere, in_every_mode
from tests.release.interface import look_up, parameters_of, samples

RELEASES = sorted((DATA / "releases").iterdir())
RUNS = sorted(DATA.glob("releases/*/*.run.npz"))
NEW_STRUCTURAL_OPS = {
    "0.1.0": "data kwarg parameter constant if while yield fetch transform shadow_feed "
    "shadow_output",
    "0.2.0": "checkpoint recompute fused",
}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(file):
    return json.loads(file.read_text("utf-8"))


def program_of(run):
    return ox.load(run.with_name(run.name.replace(".run", "")))


def takes_every_call(old, new):
    """Old parameters keep their name, kind, default and position. New ones have a default."""
    positional = [each for each in old if each[1].startswith("POSITIONAL")]
    added = [each for each in new if each not in old]
    optional = all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    return all(each in new for each in old) and new[: len(positional)] == positional and optional


@each_release
def test_every_public_name_exists_and_takes_the_same_calls(release):
    objects, changed = samples(), {}
    for path, old in read(release / "interface.json").items():
        label, _, member = path.partition(".")
        thing = look_up(path) if ":" in path else getattr(objects[label][0], member)
        if old is not None and not takes_every_call(old, parameters_of(thing)):
            changed[path] = old, parameters_of(thing)
    assert changed == {}


def test_the_source_that_lesson_9_prints_is_where_it_looks():
    source = files("opscope").joinpath("autodiff/saving.py").read_text(encoding="utf-8")
    assert source.index("def push_and_pop") < source.index("def replace_everywhere")


def test_a_changed_signature_is_noticed():
    old = parameters_of(lambda x, y=1: 0)
    assert takes_every_call(old, parameters_of(lambda x, y=1, *, z=2: 0))
    for new in (lambda x: 0, lambda x, y=2: 0, lambda x, z=0, y=1: 0, lambda x, y=1, *, z: 0):
        assert not takes_every_call(old, parameters_of(new))


@each_release
def test_every_op_keeps_its_kernel_and_its_parameters(release):
    def parameters(signature):
        return re.findall(r"[(,] ?(\[?[a-z_]+(?:\.\.\.\])?(?:=[^,)]+)?)", str(signature))

    for name, old in read(release / "ops.json").items():
        assert kernels(name)
        assert set(parameters(old)) <= set(parameters(OPS[name].signature))


@each_release
def test_the_saved_programs_hold_every_op(release):
    """A release saves only the ops that no earlier one did."""
    so_far = RELEASES[: RELEASES.index(release) + 1]
    names = {op.name for run in RUNS if run.parent in so_far for op in program_of(run).walk()}
    structural = [name for each in so_far for name in NEW_STRUCTURAL_OPS[each.name].split()]
    assert names == {*read(release / "ops.json"), *structural}


@everywhere
@in_every_mode
@pytest.mark.parametrize("run", RUNS, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_saved_program_gives_what_it_gave(run, place, mode):
    program, stored = program_of(run), np.load(run)
    exports = [op for op in program.block.ops if op.name == "shadow_output"]
    program.block.ops[-1].inputs += {op.attributes["name"]: op.inputs[0] for op in exports}.values()
    np.random.seed(0)
    outputs = ox.Executor(program, place, mode).run({x: stored[f"in:{x}"] for x in program.feeds})
    assert len(outputs) == sum(name.startswith("out:") for name in stored) > 0
    for number, output in enumerate(outputs):
        assert_same(output, stored[f"out:{number}"], rtol=1e-9, atol=1e-12)
