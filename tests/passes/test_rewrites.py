"""Constant folding, CSE, dead-code elimination, and the pipeline that runs them."""

import numpy as np
import pytest

import opscope as ox
from opscope.ir import Operation, Value
from opscope.passes import DEFAULT_PASSES, cse, dce, fold
from tests.helpers import executor, floats, op_names


def declined(program):
    return " ".join(str(note) for note in program.notes if not note.done)


def test_fold_runs_chains_of_constants_and_known_shapes():
    program = ox.parse(
        """
        %x = data() : float32[2, 3]
        %dims = shape(%x)
        %size = prod(%dims)
        %steps = arange(stop=%size, dtype=float32)
        %flat = reshape(%x, shape=[%size])
        %y = add(%flat, %steps)
        fetch(%y)
        """
    )
    before, folded = str(program), fold(program)
    assert op_names(folded) == ["data", *["constant"] * 3, "reshape", "add", "fetch"]
    assert folded.fetches[0].type.shape == (6,)
    assert str(program) == before


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("uniform(shape=[2])", "each run of it draws its own numbers"),
        ("full(shape=[100000], value=1)", "at most 1,024 elements"),
        ("power(%k, %k)", "its kernel fails"),
    ],
)
def test_fold_says_what_it_left(call, reason):
    folded = fold(ox.parse(f"%k = constant([-1])\n%y = {call}\nfetch(%y)"))
    assert call.partition("(")[0] in op_names(folded) and reason in declined(folded)


def test_parameters_are_not_folded():
    exe = executor("%w = parameter() : float32[]\n%y = negative(%w)\nfetch(%y)", {"w": 1})
    exe.scope.find_var("w").set(5)
    assert exe.run() == [-5]


def test_cse_merges_into_outer_blocks_but_not_across_branches():
    merged = cse(
        ox.parse(
            """
            %c = data() : bool[]
            %x = data() : float32[2]
            %a = exp(%x)
            %r = if(%c) { %b = exp(%x) %s = sin(%b) yield(%s) } else { %t = sin(%a) yield(%t) }
            %u = sin(%a)
            fetch(%r, %u)
            """
        )
    )
    assert (op_names(merged).count("exp"), op_names(merged).count("sin")) == (1, 3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("constant(0.0)", "constant(-0.0)"),
        ("constant(1)", "constant(True)"),
        ("constant(1)", "constant(1.0)"),
        ("constant(0) : int32[]", "constant(0) : float32[]"),
        ("constant([1])", "constant([[1]])"),
        ("constant([]) : float32[0, 2]", "constant([]) : float32[2, 0]"),
        ("full(shape=[2], value=0.0)", "full(shape=[2], value=-0.0)"),
        ("uniform(shape=[2])", "uniform(shape=[2])"),
    ],
)
def test_cse_keeps_apart_what_only_looks_equal(first, second):
    text = f"%a = {first}\n%b = {second}\nfetch(%a, %b)"
    assert len(cse(ox.parse(text)).block.ops) == 3
    a, b = executor(text).run()
    assert (a.dtype, a.shape, a.tobytes()) != (b.dtype, b.shape, b.tobytes())


def test_cse_merges_nan_with_itself_and_explains_random_ops():
    assert len(cse(ox.parse("%a = constant(nan) %b = constant(nan) fetch(%a, %b)")).block.ops) == 2
    twice = cse(ox.parse("%a = normal(shape=[]) %b = normal(shape=[]) fetch(%a, %b)"))
    assert "each run of it draws its own numbers" in declined(twice)


def test_dce_removes_unused_results_and_loop_values_with_what_made_them():
    program = dce(
        ox.parse(
            """
            %c = data() : bool[]
            %x = data() : float32[2]
            %unused = data() : float32[2]
            %start = cos(%x)
            %p, %q, %helper = while(%c, %x, %start, %x) as (%a, %b, %h) {
              %u, %v = if(%c) { %e = exp(%b) yield(%h, %e) } else { yield(%a, %b) }
              %stop = logical_not(%c)
              %next = sin(%h)
              yield(%stop, %u, %v, %next)
            }
            %gone = if(%c) { yield(%p) } else { yield(%q) }
            fetch(%p)
            """
        )
    )
    assert not {"cos", "exp"} & set(op_names(program)) and op_names(program).count("if") == 1
    assert "%p, %helper = while(%c, %x, %x) as (%a, %h)" in str(program)
    assert "interface" in declined(program)


def test_names_in_skip_gc_vars_survive_every_pass():
    text = """
    %x = data() : float32[2]
    %a = negative(%x)
    %twin = negative(%x)
    %dead = square(%x)
    %y = exp(%twin)
    fetch(%y, %a)
    """
    exe = executor(text, skip_gc_vars=["twin", "dead", "y"])
    exe.run({"x": floats(1, 2)})[0][...] = 0
    scope = exe.scope.kids[0]
    assert [scope.find_var(name).get().tolist() for name in ("twin", "dead")] == [[-1, -2], [1, 4]]
    np.testing.assert_allclose(scope.find_var("y").get(), np.exp([-1, -2]), rtol=1e-6)


PLAIN = "%x = data() : float32[2]\n%y = exp(%x)\n%dead = sin(%x)\nfetch(%y)"


@pytest.mark.parametrize(
    ("passes", "names"),
    [
        (None, DEFAULT_PASSES),
        ([], ["lower"]),
        (["inplace"], ["lower", "inplace"]),
        ([dce, "cse"], ["dce", "cse", "lower"]),
        (["lower", "dce", "fold"], ["lower", "dce", "fold"]),
    ],
)
def test_passes_are_chosen_by_name_or_function(passes, names):
    assert executor(PLAIN, passes=passes).stages.names == ["input", *names]


def test_stages_show_what_changed_and_why():
    stages = executor(PLAIN).stages
    assert [line for line in stages["dce"].diff() if line[0] in "+-"] == [
        "-%dead = sin(%x) : float32[2]"
    ]
    assert "no output needs it" in str(stages) and stages["cse"].diff() == []


def test_a_pass_of_one_s_own():
    def negate_outputs(program):
        fetch = program.block.ops.pop()
        op = Operation("negative", [fetch.inputs[0]], results=[Value("minus")])
        program.block.ops += [op, Operation("fetch", op.results)]
        return program

    assert executor(PLAIN, passes=[negate_outputs]).run({"x": [0, 0]})[0].tolist() == [-1, -1]
    with pytest.raises(ox.OpscopeError, match="before lower"):
        executor(PLAIN, passes=["lower", negate_outputs])


def test_a_pass_that_breaks_the_program_is_named():
    def careless(program):
        del program.block.ops[0]
        return program

    with pytest.raises(ox.OpscopeError, match="The pass careless made a broken program. %x is not"):
        executor(PLAIN, passes=[careless])
    with pytest.raises(ox.OpscopeError, match="must return a Program"):
        executor(PLAIN, passes=[print])
