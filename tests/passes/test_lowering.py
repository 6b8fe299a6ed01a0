import pytest

import opscope as ox
from opscope.dispatch.registry import KernelOp
from opscope.passes import lower, remove_shadow_feed
from tests.corpus import CORPUS
from tests.helpers import executor, op_names


@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_every_operand_is_where_its_kernel_needs_it(folder):
    program = ox.load(folder)
    assert "@sim" not in str(lower(program)) and "shadow_feed" not in op_names(lower(program))
    for op in lower(program, "sim:1").walk():
        if isinstance(op.definition, KernelOp):
            for value, _, role in op.definition.context(op).operands:
                places = {"data": op.kernel.place, "host": "cpu", "metadata": value.type.place}
                assert value.type.place == places[role]


def test_a_cast_is_visible_and_shared_by_its_consumers():
    text = """
    %x = data() : float32[2]
    %k = data() : float64[2]
    %a = add(%x, %k)
    %b = multiply(%x, %k)
    fetch(%a, %b)
    """
    lowered = lower(ox.parse(text))
    assert op_names(lowered).count("transform") == 1
    assert "%x.float64 = transform(%x, dtype=float64)" in str(lowered)


def test_a_copy_made_in_a_branch_is_not_used_after_it():
    text = """
    %c = data() : bool[]
    %w = parameter() : float32[2]
    %a = if(%c) { %e = exp(%w) yield(%e) } else { %f = full(shape=[2], value=1) yield(%f) }
    %b = add(%a, %w)
    fetch(%b)
    """
    assert executor(text, {"w": [1, 2]}, place="sim:0").run({"c": False})[0].tolist() == [2, 3]


def test_a_feed_that_only_the_host_reads_is_aimed_at_the_host():
    text = "%n = data() : int64[]\n%y = full(shape=[%n], value=1)\nfetch(%y)"
    assert 'shadow_feed(%n, place="cpu")' in str(lower(ox.parse(text), "sim:0"))
    exe = executor(text, place="sim:0")
    assert (
        exe.run({"n": 2})[0].shape == exe.run({"n": ox.tensor(2, place="sim:0")})[0].shape == (2,)
    )


LOWERED = """
%x = data() : float32[2]
%g = kwarg() : float32[2]
%w = parameter() : float32[2] @cpu
%x1 = shadow_feed(%x, place="sim:0") : float32[2] @sim:0
%g1 = shadow_feed(%g, place="sim:0") : float32[2] @sim:0
%w1 = shadow_feed(%w, place="sim:0") : float32[2] @sim:0
%y = clip(%x1, %g1, %w1)
fetch(%y)
"""


@pytest.mark.parametrize(
    ("places", "call"),
    [
        ({"x": "sim:0", "g": "sim:0", "w": "sim:0"}, "clip(%x, %g, %w1)"),
        ({"x": "sim:0", "g": "cpu"}, "clip(%x, %g1, %w1)"),
        ({"x": "sim:1", "g": "sim:0"}, "clip(%x1, %g, %w1)"),
        ({}, "clip(%x1, %g1, %w1)"),
    ],
)
def test_shadow_feeds_go_for_data_and_kwargs_that_are_on_the_very_device(places, call):
    result = remove_shadow_feed(ox.parse(LOWERED), places)
    removed = [name for name in "xg" if places.get(name) == "sim:0"]
    assert call in str(result)
    assert result.guards == dict.fromkeys(removed, "sim:0")
    assert [name for name, each in result.feeds.items() if each.place == "sim:0"] == removed
    assert [note.done for note in result.notes] == [name in removed for name in "xg"]


def test_text_that_claims_a_place_or_an_overwrite_is_lowered_afresh():
    x = ox.tensor([0.0, 0.0], "float32")
    text = "%x = data() : float32[2] @sim:0\n%y = exp(%x, out=%x)\nfetch(%y, %x)"
    assert [each.tolist() for each in executor(text).run({"x": x})] == [[1, 1], [0, 0]]
