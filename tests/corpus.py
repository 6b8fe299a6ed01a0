"""The programs that Paddle saved, and a check that opscope gives Paddle's results for them."""

import json
import tempfile
from pathlib import Path

import numpy as np

import opscope as ox

DATA = Path(__file__).parent / "data"
CORPUS = sorted(file.parent for file in DATA.glob("paddle_corpus/*/model.json"))
CASES = sorted(file.parent for file in DATA.glob("paddle_cases/*/model.json"))

WITH_BFLOAT16 = ("cast", "full")
"""`load` refuses these folders, so they are checked without the ops that use bfloat16."""

DEVIATIONS = {
    "NaN and -inf pass through as in NumPy. Paddle's loops lose them.": {
        "activations": [0],
        "argmax_topk": [5, 10, 11],
        "pool2d_max": [15],
        "pool2d_forms": [24],
    },
    "Paddle clips the input of log_softmax at 64 below the maximum.": {"activations": [40, 41, 43]},
    "Paddle calls the floats 1e-20 and 0 equal.": {"logic": [0, 4, 24, 26]},
    "Paddle promises no order for ties in topk, nor with sorted=False.": {
        "argmax_topk": [15, 17, 25, 27, 29, 43],
        "topk_unsorted": [0, 1, 2, 3, 4, 5, 6, 7],
    },
    "The mean of a window with no cells is NaN. Paddle gives 0 for some of them.": {
        "pool2d_avg": [22, 23, 24, 25],
    },
    "Paddle's pool2d forgets to adapt the windows of adaptive max pooling.": {
        "pool2d_forms": [0, 1, 2, 6, 8, 13, 19],
    },
    "Paddle reads outside the table for a negative id.": {"dropout_embedding": [21]},
    "The saved program loses or misses a write that Paddle's eager mode makes.": {
        "saved_indexing": [0, 1],
        "saved_second_name_loop": [1],
    },
    "A loop value has the dtype that the body gives it, even after no trips.": {
        "loop_changes_dtype": [0],
    },
}
"""Where opscope differs from Paddle on purpose: a reason, then folders and their outputs."""


def runs(folder):
    """Return the feeds and the expected outputs of each run."""
    result = []
    for file in sorted(folder.glob("run_*.npz")):
        with np.load(file) as run:
            feeds = {key.removeprefix("in:"): run[key] for key in run if key.startswith("in:")}
            result.append((feeds, [run[f"out:{i}"] for i in range(len(run) - len(feeds))]))
    return result


def load_folder(folder):
    """Return the program, and the index among Paddle's outputs of each of its outputs."""
    if folder.name not in WITH_BFLOAT16:
        program = ox.load(folder / "model.json")
        return program, list(range(len(program.fetches)))
    document = json.loads((folder / "model.json").read_text())
    block = document["program"]["regions"][0]["blocks"][0]
    gone, kept = set(), []
    for op in block["ops"]:
        if "bf16" in json.dumps(op["O"]) or any(operand["%"] in gone for operand in op["I"]):
            gone.update(result["%"] for result in op["O"])
        else:
            kept.append(op)
    block["ops"] = kept
    columns = [named["AT"]["D"] for op in kept for named in op["A"] if named["N"] == "col"]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "model.json"
        file.write_text(json.dumps(document))
        return ox.load(file), sorted(columns)


def deviating(folder):
    return {index for folders in DEVIATIONS.values() for index in folders.get(folder.name, [])}


def assert_same(actual, expected, label=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
    else:
        rtol, atol = (2e-3, 1e-3) if expected.dtype == np.float16 else (1e-4, 1e-5)
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=label)


def check_folder(folder, **executor_options):
    """Check every run twice over on one executor, so that state left by a run would show."""
    program, indices = load_folder(folder)
    executor = ox.Executor(program, **executor_options)
    skipped, stored = deviating(folder), runs(folder)
    assert stored
    for feeds, expected in stored * 2:
        assert folder.name in WITH_BFLOAT16 or len(indices) == len(expected)
        for index, actual in zip(indices, executor.run(feeds), strict=True):
            label = f"{folder.name}, output {index}"
            if index in skipped:
                assert actual.shape == expected[index].shape, label
            else:
                assert_same(actual, expected[index], label)
