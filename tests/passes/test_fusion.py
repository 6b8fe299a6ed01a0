"""`fuse` as a pass. None of this needs llvmlite."""

import sys

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import PolicyError
from opscope.dist import Shard, shard
from opscope.ir.opdef import OPS
from opscope.ops import Array, define
from opscope.passes import DEFAULT_PASSES, fuse
from opscope.passes.fusion_groups import MAX_OPS, Group
from tests.capture.agreement import assert_agree
from tests.corpus import CORPUS, check_folder
from tests.differences import tape_gradients
from tests.dist.meshes import simulated
from tests.helpers import assert_same, events, executor, in_every_mode, op_names

FUSING = [*DEFAULT_PASSES[:-1], "fuse", DEFAULT_PASSES[-1]]
X, W = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4), np.eye(4, 5) + 0.25
CHAIN = """%x = data() : float32[1000]
%a = exp(%x)  %b = multiply(%a, %x)  %y = tanh(%b)  fetch(%y)"""


def layer(x, w):
    h = np.tanh(x @ w + 1).T
    h = ox.nn.softmax(h - h.mean(0))
    for _ in range(np.sum(x > 0.5)):
        h = np.exp(-h * h) + h[0]
    return h * 2 + 1, h.sum() * 3


def program_of(function=layer, *arguments):
    return ox.to_static(function).program(*arguments or (X, W))


def groups_in(program):
    fused = (op for op in program.walk() if op.name == "fused")
    return [([x.name for x in op.blocks[0].ops[:-1]], str(op.reason)) for op in fused]


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
@pytest.mark.parametrize("position", range(len(DEFAULT_PASSES) + 1))
def test_it_can_be_anywhere_in_the_list(position, place):
    passes = [*DEFAULT_PASSES[:position], "fuse", *DEFAULT_PASSES[position:]]
    run = ox.Executor(program_of(), place, passes=passes, streams=1 + position % 2)
    assert "fused" in op_names(run.stages[-1].program)
    for _ in range(2):
        assert_agree(run.run({"x": X, "w": W}), list(layer(X, W)))


@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_the_corpus(folder):
    at = CORPUS.index(folder)
    passes, mode = [FUSING, ["fuse"]][at % 2], ["serial", "parallel", "compiled"][at % 3]
    check_folder(folder, place=["cpu", "sim:0"][at // 2 % 2], mode=mode, passes=passes)


def test_a_second_time_changes_nothing_and_the_given_program_is_left_alone():
    text = str(program := program_of())
    assert str(fuse(fuse(program))) == str(fuse(program)) != text == str(program)


def test_a_fused_program_is_printed_parsed_saved_and_loaded(tmp_path):
    fused = fuse(program_of())
    ox.save(fused, tmp_path / "fused.npz")
    for again in (ox.parse(str(fused)), ox.load(tmp_path / "fused.npz")):
        assert str(again) == str(fused)
        assert_agree(ox.Executor(again).run({"x": X, "w": W}), list(layer(X, W)))


@in_every_mode
def test_gradients(mode):
    tape = tape_gradients(layer, [X, W])
    assert_agree(tape_gradients(ox.to_static(layer, mode=mode, passes=FUSING), [X, W]), tape)
    assert_agree(tape_gradients(ox.to_static(fuse(program_of()), mode=mode), [X, W]), tape)


def test_both_halves_are_fused():
    x = ox.tensor(X, place="sim:0", requires_grad=True)
    static = ox.to_static(lambda x: (np.tanh(x * x) * x).sum(), passes=FUSING)
    loss = ox.trace(static, x)
    for trace in (loss, ox.trace(loss.outputs.backward)):
        assert any("as one kernel" in str(each.reason) for each in events(trace, "kernel"))


@pytest.mark.parametrize("wrap", [ox.checkpoint, ox.autocast("float16"), ox.autocast("bfloat16")])
def test_under_checkpoint_and_autocast(wrap):
    function = wrap(lambda x, w: np.tanh(x @ w + 1) * 2)
    found = (
        tape_gradients(ox.to_static(function, passes=passes), [X, np.float32(W)], "sim:0")
        for passes in (FUSING, None)
    )
    assert_agree(*found)


@pytest.mark.parametrize("passes", [FUSING, ["fuse"]])
def test_on_a_mesh(passes):
    static = ox.to_static(lambda x: np.tanh(x * x + 1).sum(0) * 2, passes=passes)
    assert_same(static(shard(X, simulated(2), [Shard(0)])).numpy(), static(X))


def test_an_elementwise_op_of_the_user_s_joins_a_group(monkeypatch):
    monkeypatch.setitem(OPS, "halved", None)
    del OPS["halved"]

    @define(kind="elementwise")
    def halved(xp, x: Array) -> Array:
        return x / 2

    text = "%x = data() : float32[3, 4]  %a = exp(%x)  %y = halved(%a)  fetch(%y)"
    trace = executor(text, place="sim:0", passes=FUSING).trace({"x": X})
    assert [each.facts["ops"] for each in events(trace, "kernel")] == [["exp", "halved"]]
    assert_same(trace.outputs[0], np.exp(X) / 2)
    assert groups_in(fuse(ox.parse(text), mode="native")) == []


def test_results_share_no_memory_with_each_other_or_a_feed():
    text = """%x = data() : float32[3, 4]
    %y, %z, %t = fused() { %a = exp(%x)  %b = transpose(%x)  yield(%a, %a, %b) }
    fetch(%y, %z, %t)"""
    arrays = [X, *executor(text).run({"x": X})]
    assert sum(np.shares_memory(a, b) for a in arrays for b in arrays) == len(arrays)


@pytest.mark.parametrize("streams", [1, 3])
@in_every_mode
def test_on_sim_a_group_is_one_launch_with_the_traffic_of_its_edges(mode, streams):
    def traced(passes):
        with ox.Hardware(flops=1e12, memory_bandwidth=1e3, link_bandwidth=1e30, launch=1e-9):
            run = executor(CHAIN, place="sim:0", passes=passes, mode=mode, streams=streams)
            return run.trace({"x": np.ones(1000, "float32")})

    plain, fused = traced(None), traced(FUSING)
    assert_same(fused.outputs[0], plain.outputs[0])
    assert [len(events(each, "kernel")) for each in (plain, fused)] == [3, 1]
    assert [(x.bytes_read, x.bytes_written) for x in (plain, fused)] == [(16e3, 12e3), (4e3, 4e3)]
    assert fused.flops == plain.flops > 0
    assert [plain.simulated_seconds, fused.simulated_seconds] == pytest.approx([28, 8], rel=1e-3)


def test_on_sim_only_a_group_s_results_need_room():
    def run(passes, memory):
        with ox.Hardware(memory=memory, chunk=512):
            text = CHAIN.replace("tanh(%b)", "add(%b, %a)")
            return executor(text, place="sim:0", passes=passes).run({"x": np.ones(1000, "float32")})

    assert_same(run(["lower", "fuse"], 9000)[0], run([], None)[0])
    for passes, memory in ([], 9000), (["lower", "fuse"], 5000):
        with pytest.raises(MemoryError):
            run(passes, memory)


@pytest.mark.parametrize(
    "function, names, why",
    [
        (lambda x: np.exp(x + 1), ["add", "exp"], "nothing that could join it reads it"),
        (lambda x: np.exp(x + 1) @ W, ["add", "exp"], "matmul reads it, and a product reads each"),
        (lambda x: (x @ W + 1).sum(), ["matmul", "add"], "sum reads it, and a product's sums"),
        (lambda x: (x - x.max(1)[:, None]).sum(0), None, "sum reads it, and reductions along"),
        (
            lambda x: np.cumsum(np.exp(x + 1), 0),
            ["add", "exp"],
            "cumsum reads it, and cumsum has no",
        ),
        (lambda x: [y := np.exp(x + 1), print(x), y * 2], ["add", "exp"], "print comes next"),
    ],
)
def test_why_a_group_ends(function, names, why):
    members, reason = groups_in(fuse(program_of(function, X)))[0]
    assert members == (names or members) and why in reason


def test_an_error_in_a_group_names_the_op_inside():
    text = "%x = data() : float32[?]  %y = data() : float32[?]  %a = exp(%x)  %b = add(%a, %y)"
    for place in ("cpu", "sim:0"):
        with pytest.raises(ValueError, match=r"(?s)add failed.*add\(%a, %y"):
            run = executor(f"{text} fetch(%b)", place=place, passes=FUSING)
            run.run({"x": X[0], "y": X[0, 1:]})


@pytest.mark.parametrize(
    "answer, message",
    [
        (None, "must give a list of Group"),
        ([3], "must give a list of Group"),
        ([Group([1, 9], [1])], "must give a list of Group"),
        ([Group([[1]], [1])], "must give a list of Group"),
        ([Group([0, 1], [1])], r"put node 0 \(data\) in a group"),
        ([Group([1, 2], [2]), Group([2, 3], [3])], "in two groups"),
        ([Group([1, 2], [3])], "which is not in it"),
        ([Group([1, 2], [1])], r"does not keep node 2 \(multiply\), but node 3"),
        ([Group([2, 3], [2])], "the rest of the program reads it"),
        ([Group([1, 3], [1, 3])], r"the group \[1, 3\] needs node 2 \(multiply\), which needs"),
    ],
)
def test_a_wrong_policy_is_told_what_is_wrong(answer, message):
    with pytest.raises(PolicyError, match=message):
        executor(CHAIN, fusion_groups=lambda nodes: answer)


def test_a_policy_may_not_make_a_group_that_no_kernel_can_hold():
    text = "%x = data() : float32[4, 4]  %a = matmul(%x, %x)  %b = matmul(%a, %x)  fetch(%b)"
    with pytest.raises(PolicyError, match="more than one product"):
        executor(text, fusion_groups=lambda nodes: [Group([1, 2], [2])])


def test_it_is_moved_before_the_in_place_pass():
    assert [x.name for x in executor(CHAIN, passes=FUSING).stages][-2:] == ["fuse", "inplace"]


def test_a_policy_may_not_move_an_op_past_an_assert():
    def function(x, i):
        y = x * 2
        assert i < 3
        return y[i] + 1

    def policy(nodes):
        members = [x.number for x in nodes if x.name in ("multiply", "getitem", "add")]
        return [Group(members, members)] * bool(members)

    with pytest.raises(AssertionError):
        ox.to_static(function, passes=FUSING, fusion_groups=policy)(X, np.int64(7))


def test_the_work_grows_in_step_with_the_program():
    def calls(count):
        lines = [f"%v{i + 1} = add(%v{i}, %v{max(i - 3, 0)})" for i in range(count)]
        program = ox.parse(f"%v0 = data() : float32[9] {' '.join(lines)} fetch(%v{count})")
        made = []
        sys.setprofile(lambda *_: made.append(0))
        try:
            fused = fuse(program)
        finally:
            sys.setprofile(None)
        assert max(len(members) for members, _ in groups_in(fused)) == MAX_OPS
        return len(made)

    assert calls(480) < 4.2 * calls(120)
