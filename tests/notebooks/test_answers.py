"""What the lessons say will happen when the reader edits a cell. nbval runs only unedited ones."""

import linecache
import re

import nbformat
import pytest

from tests.notebooks.refresh import NOTEBOOKS


def cells_of(lesson):
    (path,) = (NOTEBOOKS / "lessons").glob(f"{lesson:02}_*.ipynb")
    return nbformat.read(path, as_version=4).cells


@pytest.fixture
def run_edited(capsys, monkeypatch):
    """Run a lesson with one edit, up to the cell that holds `until`. Give what that cell prints."""

    def run(lesson, old, new, until):
        sources = [cell.source for cell in cells_of(lesson) if cell.cell_type == "code"]
        assert sum(old in source for source in sources) == 1
        namespace = {"__name__": "lesson"}
        for number, source in enumerate(sources):
            capsys.readouterr()
            # Capture reads a function's source from where IPython would have put it.
            edited, name = source.replace(old, new), f"<cell {number} of lesson {lesson}>"
            entry = (len(edited), None, edited.splitlines(keepends=True), name)
            monkeypatch.setitem(linecache.cache, name, entry)
            exec(compile(edited, name, "exec"), namespace)
            if until in source:
                return capsys.readouterr().out, namespace
        pytest.fail(f"No cell holds {until!r}.")

    return run


def test_integers_take_the_other_branch(run_edited):
    floats = "np.array([2.0, 4.0, 6.0])\nStepper(ox.trace(shrink, x),"
    integers = "np.array([1, 2, 3])\nStepper(trace := ox.trace(shrink, x),"
    _, lesson = run_edited(1, floats, integers, until="def shrink")
    assert lesson["trace"].outputs.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("returned", "said"), [("np.zeros_like(x)", "captured: [0. 0. 0.]"), ("None", "is None")]
)
def test_numbers_on_both_paths_can_be_captured(run_edited, returned, said):
    printed, _ = run_edited(1, '"negative"', returned, until="def roots")
    assert "captured: [1. 2. 3.]" in printed
    assert said in printed


def exercise_and_solution(lesson):
    cells = cells_of(lesson)
    at = next(i for i, cell in enumerate(cells) if "exercise" in cell.metadata.get("tags", ()))
    return cells[at].source, re.search(r"```python\n(.*?)```", cells[at + 1].source, re.DOTALL)[1]


def test_the_solution_interpreter_agrees_with_paddle(run_edited):
    printed, _ = run_edited(2, *exercise_and_solution(2), until="def run_block")
    assert printed.count("same as Paddle") == 3


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("[kernel(op.name)(*inputs, **op.attributes)]", "kernel(op.name)(*inputs)", "to a list"),
        ("condition, *results = run_block", "_, *results = run_block", "does not end"),
        ("else 1], [],", "else 1], inputs,", "too many or too few arguments"),
    ],
)
def test_a_wrong_interpreter_gets_a_hint(run_edited, right, wrong, said):
    exercise, solution = exercise_and_solution(2)
    assert said in run_edited(2, exercise, solution.replace(right, wrong), until="def run_block")[0]


def test_a_thread_that_finishes_first_loses_no_update(run_edited):
    unlucky, lucky = "read(right)\n    write(left)", "write(left)\n    read(right)"
    assert "count = 2," in run_edited(3, unlucky, lucky, until=unlucky)[0]


def test_a_kernel_for_float64_ends_the_fallback(run_edited):
    exercise, solution = exercise_and_solution(4)
    printed, _ = run_edited(4, exercise, solution + f"print({exercise})", until=exercise)
    assert printed.startswith("leaky on sim:0")


def test_where_needs_no_wait(run_edited):
    the_if = "if x.max() > 1:\n            x = x * 0.5\n"
    printed, _ = run_edited(7, the_if, exercise_and_solution(7)[1], until=the_if)
    assert printed.endswith("is right\n0 waits, 40 kernels\n")


def test_the_solution_generator_agrees_with_the_executor(run_edited):
    printed, _ = run_edited(13, *exercise_and_solution(13), until="def write")
    assert printed.count("same as the executor") == 2


def test_a_yield_that_assigns_line_by_line_doubles(run_edited):
    exercise, solution = exercise_and_solution(13)
    at_once = 'lines.append(f"{carried} = {names(op.inputs)}")'
    in_turn = 'lines += map("{} = {}".format, carried.split(", "), names(op.inputs).split(", "))'
    wrong = solution.replace(at_once, in_turn)
    printed, _ = run_edited(13, exercise, wrong, until="def write")
    assert re.findall(r"DIFFERENT: it gives (.*)", printed) == ["512"]


def test_a_key_of_the_version_alone_passes_the_lesson(run_edited):
    key = "return (want.place, want.dtype, want.layout)"
    printed, _ = run_edited(5, key, "return version", until="def form_only")
    assert "run 4: y = [30. 40.], w was reused" in printed


def test_a_guard_mends_the_trusting_policy(run_edited):
    printed, _ = run_edited(6, "feed.name: None", "feed.name: feed.target", until="def trusting")
    assert printed.count("[2. 4. 6. 8.]") == 3


@pytest.mark.parametrize(
    ("y", "result"),
    [("a[:]", "[ -2.  -8. -18.]"), ("a.reshape(3)", "[ -2.  -8. -18.]"), ("a", "[0. 0. 0.]")],
)
def test_only_a_view_fools_the_naive_pass(run_edited, y, result):
    printed, _ = run_edited(8, "a.copy()", y, until="def cancel")
    assert printed == f"NumPy:      [0. 0. 0.]\nnaive pass: {result}\n"


def test_a_harmless_input_mends_the_gradient_of_where(run_edited):
    safe = "np.sqrt(np.where(x > 0, x, 1.0)), -x"
    printed, _ = run_edited(9, "np.sqrt(x), -x", safe, until="def with_where")
    assert "where: [-1.0]" in printed


def test_without_cse_the_lazy_policies_pass(run_edited):
    keywords = "unify_names=policy"
    printed, _ = run_edited(10, keywords, keywords + ', passes=["lower"]', until="def do_nothing")
    assert printed.count("the gradient is 2\n") == 2


@pytest.mark.parametrize(
    "mended", ["history.append(float(f(x, w)))", "with ox.no_grad(): history.append(f(x, w))"]
)
def test_a_mended_loop_holds_no_scope(run_edited, mended):
    printed, _ = run_edited(11, "history.append(f(x, w))", mended, until="history = []")
    assert printed == "scopes in use: 0\n"


def test_setting_the_explorer_s_controls_makes_a_new_lookup(run_edited):
    controls = '"w", "inner", "find_var_lock_free"'
    printed, _ = run_edited(3, controls, '"t", "right", "find_var"', until=controls)
    assert "Found t in scope right" in printed


ROOT = "np.sqrt(squares)\n    return distances.mean()\n\n\nreport"
LAST = "def softmax"


def test_a_stand_in_price_leaves_no_nan(run_edited):
    start = "def unrest(prices):\n"
    mended = start + "    prices = np.where(prices > 0, prices, 50.0)\n"
    _, lesson = run_edited(14, start, mended, until=LAST)
    assert lesson["trace"].first_nan is None


def test_a_price_of_zero_makes_an_infinity_first(run_edited):
    _, lesson = run_edited(14, "42] = -1", "42] = 0", until=LAST)
    assert lesson["trace"].first_inf.source.text.startswith("logs =")
    finding = str(lesson["trace"].first_nan.facts["finding"])
    assert "%logs is -inf and %mean is -inf. The run's first infinity came from log" in finding


def test_a_tank_that_stops_at_zero_makes_no_nan(run_edited):
    _, lesson = run_edited(14, "= level - flow", "= np.maximum(level - flow, 0.0)", until=LAST)
    assert lesson["drained"].first_nan is None


@pytest.mark.parametrize(
    ("root", "gradient"),
    [
        ("np.sqrt(squares + 1e-12)", "[-0.4   -0.533]"),
        ("np.sqrt(squares) + 1e-12", "[nan nan]"),
        ("np.where(squares > 0, np.sqrt(squares), 0.0)", "[nan nan]"),
    ],
)
def test_only_a_root_away_from_zero_mends_the_walk(run_edited, root, gradient):
    printed, _ = run_edited(14, ROOT, ROOT.replace("np.sqrt(squares)", root), until="def mended")
    assert f"loss 5.000, gradient {gradient}" in printed


def test_the_scale_of_the_weights_decides_the_gradient_s_size(run_edited):
    _, lesson = run_edited(14, "(5, 10, 20, 40)", "()", until="def remember")
    largest, weights = lesson["largest_gradient"], lesson["weights"]
    assert 0.01 < largest(weights / 32**0.5, 40) < 100
    assert largest(weights * 0.1, 40) < 1e-7


def test_subtracting_the_greatest_score_mends_softmax(run_edited):
    mended = "np.exp(scores - scores.max())"
    printed, _ = run_edited(14, "np.exp(scores)", mended, until="def softmax")
    assert "[0.118 0.876 0.006]" in printed


ONE_SCALE = "np.abs(weight).max() / np.float32(largest)\n    if"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("axis=1, keepdims=True", "100% are right"),
        ("axis=1", "needs scales (11, 1), and not (11,)"),
    ],
)
def test_a_scale_for_each_row_contains_the_outlier(run_edited, arguments, said):
    edited = ONE_SCALE.replace("max()", f"max({arguments})")
    printed, _ = run_edited(15, ONE_SCALE, edited, until="def quantize_rows")
    assert said in printed


def test_the_size_of_a_cache_and_how_much_of_a_stale_one_can_stay(run_edited):
    _, lesson = run_edited(16, "keep = len(old)", "keep = 5", until="keep = len(old)")
    transformer, new, cache = lesson["transformer"], lesson["new"], lesson["cache"]
    assert sum(part.nbytes for layer in cache for part in layer) == 2 * 4 * 14 * 2 * 48
    assert abs(lesson["logits"][-1] - lesson["fresh"][-1]).max() < 1e-4
    logits, _ = transformer(new[6:], [(keys[:6], values[:6]) for keys, values in cache])
    assert lesson["vocab"][logits[-1].argmax()] == "kite"


def test_only_merged_entries_give_the_norm(run_edited):
    exercise, solution = exercise_and_solution(18)
    assert "yours 2.449, dense 3.162" in run_edited(18, exercise, exercise, until="def norm")[0]
    assert "yours 3.162, dense 3.162" in run_edited(18, exercise, solution, until="def norm")[0]


def test_add_at_mends_the_hasty_sum(run_edited):
    old = "result[sparse.rows] += sparse.value"
    new = "np.add.at(result, sparse.rows, sparse.value)"
    assert run_edited(18, old, new, until="def hasty")[0] == "[1. 2. 1. 3.]\n"


def test_newton_s_method_needs_two_steps(run_edited):
    printed, _ = run_edited(17, *exercise_and_solution(17), until="def hessian_at")
    assert printed.splitlines()[:2] == ["[ 1. -3.]", "[1. 1.]"]


@pytest.mark.parametrize(
    ("row", "said"),
    [("ox.grad(valley), (p,), (v,)", "yours has (2, 2, 2)"), ("valley, p, v", "jvp takes tuples")],
)
def test_a_wrong_hessian_gets_one_line(run_edited, row, said):
    rows = f"[ox.jvp({row}) for v in np.eye(2)]"
    assert said in run_edited(17, "1000 * np.eye(2)", rows, until="def hessian_at")[0]


def test_create_graph_gives_the_whole_gradient(run_edited):
    mended = "cube(w).backward(create_graph=True)"
    assert run_edited(17, "cube(w).backward()", mended, until="slope**2")[0] == "39.0\n"


def test_groups_of_four_have_the_lowest_peak(run_edited):
    printed, _ = run_edited(19, *exercise_and_solution(19), until="for size in")
    assert re.findall(r"peak of (\d+)", printed) == ["18", "11", "9", "11", "18"]


@pytest.mark.parametrize(("copy", "times"), [(50, ["560", "460"]), (200, ["1310", "1110"])])
def test_overlap_hides_the_shorter_of_copies_and_products(run_edited, copy, times):
    printed, _ = run_edited(20, "copy_time = 100", f"copy_time = {copy}", until="for streams in")
    assert re.findall(r"\d+", printed) == times


@pytest.mark.parametrize(
    ("memory", "sizes", "reserved"),
    [("None", "[4, 1, 3, 2]", 4096), ("5 * KiB", "[1, 2, 3, 4]", 4096)],
)
def test_the_largest_first_or_a_small_device_reserves_less(run_edited, memory, sizes, reserved):
    old = "memory=None):\n        trace = ox.trace(one_at_a_time, [1, 2, 3, 4])"
    new = old.replace("None", memory).replace("[1, 2, 3, 4]", sizes)
    assert f": {reserved}}}" in run_edited(21, old, new, until='print("reserved:"')[0]


def test_two_free_neighbours_make_room(run_edited):
    assert run_edited(21, "arrays[::2]", "arrays[:2]", until="def with_holes")[0] == "It fits.\n"


def test_a_device_that_is_nearly_full_waits_for_its_streams(run_edited):
    _, lesson = run_edited(21, "arrays[::2]", "arrays[::2]", until="def run_products")
    roomy, full = (lesson["run_products"](2, memory) for memory in (None, 192 * 1024))
    assert full.reserved_bytes_by_place == {"sim:0": 192 * 1024}
    assert full.simulated_seconds > roomy.simulated_seconds


@pytest.mark.parametrize(
    ("of_x", "of_w", "said"),
    [
        ("Replicate()", "Shard(1)", "nothing is sent\nA rank holds 32 of"),
        ("Shard(0)", "Shard(0)", "all_gather, 96 bytes\n"),
        ("Replicate", "Shard(1)", "Placements are a list"),
        ("Shard(2)", "Shard(1)", "does not fit"),
    ],
)
def test_placements_decide_what_a_layer_sends(run_edited, of_x, of_w, said):
    lines = "my_x = shard(numbers, mesh, [{}])\n    my_w = shard(weights, mesh, [{}])"
    old, new = lines.format("Shard(1)", "Shard(0)"), lines.format(of_x, of_w)
    assert said in run_edited(22, old, new, until="my_x =")[0]


def test_a_small_batch_favours_tensor_parallel(run_edited):
    printed, _ = run_edited(23, "examples = 400", "examples = 40", until="examples = 400")
    assert re.findall(r"(\d+) µs", printed) == ["301", "175"]


@pytest.mark.parametrize(("rows", "said"), [("50", "110 µs (simulated)\n12.5"), ("0.5", "61 µs")])
def test_fifty_rows_reach_the_ridge(run_edited, rows, said):
    assert said in run_edited(24, "rows = 1\n", f"rows = {rows}\n", until="rows = 1\n")[0]


@pytest.mark.parametrize(
    ("tile", "said"), [("4, 3", "1.71 multiply-adds for each load, in 16"), ("4, 24", "A tile has")]
)
def test_the_best_tile_fills_the_registers(run_edited, tile, said):
    old = "rows, vectors = 2, 2"
    assert said in run_edited(25, old, old.replace("2, 2", tile), until=old)[0]


def test_the_optional_machine_code_runs_and_has_the_instructions_that_are_named(run_edited):
    pytest.importorskip("llvmlite")
    printed, lesson = run_edited(25, "NATIVE = False", "NATIVE = True", until="def collatz")
    assert printed.count("ms native") == 3
    for word in "%ymm15", "vmovups", "vbroadcastss", "vfmadd231ps":
        assert word in lesson["product"].assembly
