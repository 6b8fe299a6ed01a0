"""Writes to a part of an array go in place, through any nest of blocks, and change no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from tests import generated
from tests.helpers import assert_same, executor, floats, op_names

PLAIN = ["lower"]


class PatchWriter(generated.Writer):
    """Most ops are patches or views, and most values are used once, so that buffers are lent."""

    recipes = [
        "%r = sin(%a)",
        "%r = add(%a, %b)",
        "%r = transpose(%a)",
        "%r = setitem(%a, %a, key=[::-1])",
        "%t = getitem(%a, key=[0])\n%r = broadcast_to(%t, shape=[3, 3])",
        "%t = getitem(%a, key=[0])\n%r = setitem(%a, %t, key=[:, 2])",
        "%t = getitem(%b, key=[1])\n%u = multiply(%t, %t)\n%r = setitem(%a, %u, key=[1])",
        "%t = getitem(%b, key=[2])\n%u = cos(%t)\n%r = additem(%a, %u, key=[0])",
        '%t = constant([2, 0, 2])\n%r = scatter_add(%a, %b, [%t], key=["*"])',
        "%t = constant(0.5) : float32[]\n%r = setitem(%a, %t, key=[0, 1])",
        "%t = constant(-0.5) : float32[]\n%r = setitem(%a, %t, key=[0])",
    ]

    def pick(self, visible):
        return visible[-1] if self.random.random() < 0.6 else self.random.choice(visible[-4:])


def agree(seed):
    writer = PatchWriter(seed)
    visible = writer.block(["%w", "%x", "%y"], 0)
    program = ox.parse("\n".join([*writer.lines, f"fetch({writer.picks(visible, 2)})"]))
    feeds, program.parameters = generated.inputs(seed)
    expected = ox.Executor(program, passes=PLAIN).run(feeds)
    place = ["cpu", "sim:0"][seed // 4 % 2]
    for options in [{"mode": "compiled"}, {"mode": "parallel", "schedule_seed": seed}]:
        assert_same(ox.Executor(program, place, **options).run(feeds), expected)

    def gradients(**options):
        x, y = (ox.tensor(feeds[name], place=place, requires_grad=True) for name in "xy")
        first, second = ox.to_static(program, **options)(x, y, feeds["n"])
        (first * second).sum().backward()
        return [first.numpy(), second.numpy(), x.grad.numpy(), y.grad.numpy()]

    ours = gradients(mode="parallel", schedule_seed=seed)
    assert_same(ours, gradients(passes=PLAIN), 1e-4, 1e-4)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_generated_patches_give_what_they_give_with_no_pass(seed):
    agree(seed)


LENT = """
%x = data() : float32[4]
%c = data() : bool[]
%o = exp(%x)
%before = sum(%o)
%zero = constant(0.0) : float32[]
%new = if(%c) {
  %written = setitem(%o, %zero, key=[0])
  yield(%written)
} else {
  yield(%o)
}
%last = setitem(%new, %zero, key=[1])
fetch(%last, %before)
"""


@pytest.mark.parametrize("c", [True, False])
def test_an_if_that_is_lent_a_buffer_waits_for_its_other_readers(c):
    for seed in range(8):
        exe = executor(LENT, mode="parallel", schedule_seed=seed)
        last, before = exe.run({"x": floats(0, 0, 0, 0), "c": c})
        assert (last.tolist(), before) == ([float(not c), 0, 1, 1], 4)
    ops = list(exe.stages[-1].program.walk())
    assert [op.attributes["out"].name for op in ops if op.name == "setitem"] == ["o", "new"]
    assert [edge.value.name for edge in exe.dependencies.edges if edge.kind == "overwrite"] == ["o"]


@pytest.mark.parametrize(("key", "copies"), [("0", 1), (":2", 1), ("1:", 0)])
def test_only_a_small_part_is_worth_copying(key, copies):
    exe = executor(f"""
        %x = data() : float32[4]
        %o = exp(%x)
        %part = getitem(%o, key=[{key}])
        %zero = constant(0.0) : float32[]
        %new = setitem(%o, %zero, key=[1::-1])
        fetch(%new, %part)""")
    assert op_names(exe.stages[-1].program).count("copy") == copies
    new, part = exe.run({"x": floats(0, 0, 0, 0)})
    assert new.tolist() == [0, 0, 1, 1] and np.all(part == 1)
