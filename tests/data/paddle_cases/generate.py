"""Write programs that try the attributes and operand forms of Paddle's ops, with their results.

Usage: python generate.py [CASE ...]     (needs paddlepaddle 3.3.1 and a system that can fork)

A variant is kept only if eager mode and the reloaded program agree; the others are printed.
Folders named saved_* skip that check: they hold what the reloaded program alone computes.
"""

import copy
import json
import multiprocessing
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from paddle_cases import programs, vocabulary  # noqa: E402
from paddle_cases.variants import VARIANTS  # noqa: E402
from paddle_corpus import generate as corpus  # noqa: E402


def op_types(folder):
    return set(re.findall(r'"#":\s*"(\d\.(?![at]_)\w+)"', (folder / "model.json").read_text()))


CORPUS_OPS = set().union(
    *(op_types(path.parent) for path in HERE.parent.glob("paddle_corpus/*/model.json"))
)


def isolated(function, *args):
    """Call in a child process, since Paddle may crash. Return None, or what went wrong."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def call():
        try:
            function(*args)
        except Exception as error:
            sender.send(f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}")

    child = context.Process(target=call)
    child.start()
    child.join(60)
    child.kill()
    if receiver.poll():
        return receiver.recv()
    return None if child.exitcode == 0 else f"crashed or hung ({child.exitcode})"


def check_agreement(saved, eager, labels):
    for a, b, label in zip(saved, eager, labels, strict=True):
        same = (a.dtype, a.shape) == (b.dtype, b.shape) and (
            np.allclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True)
            if a.dtype.kind in "fc"
            else np.array_equal(a, b)
        )
        shown = [f"{x.dtype}{x.shape} {x.ravel()[:6]}" for x in (a, b)]
        assert same, f"{label}: saved {shown[0]}, eager {shown[1]}"


def write_results(folder, feeds, eager, labels):
    others = op_types(folder) - CORPUS_OPS
    assert folder.name.startswith("extra_") or not others, f"outside the corpus: {others}"
    text = (folder / "model.json").read_text()
    assert "callstack" not in text and ".py" not in text, "a source path was saved"
    for k, feed in enumerate(feeds):
        _, saved = corpus.run_saved(str(folder / "model"), feed)
        if not folder.name.startswith("saved_"):
            check_agreement(saved, eager[k], labels)
        arrays = corpus.tagged("in", feed.items()) | corpus.tagged("out", enumerate(saved))
        np.savez_compressed(folder / f"run_{k}.npz", **arrays)
    (folder / "labels.json").write_text(json.dumps(labels, indent=0) + "\n")


def evaluate(variants, make_input):
    """Return the labels and values of all results, and the inputs that the variants name."""
    labels, results, inputs = [], [], {}
    for variant in variants:
        for name in re.findall(r"\w+", variant):
            if name in vocabulary.INPUTS and name not in inputs:
                inputs[name] = make_input(name, vocabulary.INPUTS[name])
        values = corpus.as_list(eval(variant, vars(vocabulary) | inputs))
        results += values
        several = len(values) > 1
        labels += [f"{variant} #{k}" if several else variant for k in range(len(values))]
    return labels, results, inputs


def declare(name, array):
    shape = [-1] * array.ndim if name.endswith("_dyn") else list(array.shape)
    shape = vocabulary.DECLARED.get(name, shape)
    return paddle.static.data(name, shape, array.dtype.name)


def write_variants(variants, folder):
    eager = [t.numpy() for t in evaluate(variants, lambda _, a: paddle.to_tensor(a))[1]]
    paddle.enable_static()
    program = paddle.static.Program()
    with paddle.static.program_guard(program, paddle.static.Program()):
        labels, results, inputs = evaluate(variants, declare)
        paddle.static.save_inference_model(
            str(folder / "model"),
            list(inputs.values()),
            results,
            paddle.static.Executor(paddle.CPUPlace()),
            program=program,
            trainable=False,
        )
    write_results(folder, [{name: vocabulary.INPUTS[name] for name in inputs}], [eager], labels)


def write_program(case, folder):
    rng = np.random.default_rng(0)
    model = corpus.instantiate(case)
    if isinstance(model, paddle.nn.Layer):
        corpus.randomize(model, rng)
    feeds = [corpus.sample(case, row, rng) for row in case.runs]
    # A copy runs, since a run may change the parameters and the saved program starts afresh.
    eager = [corpus.run_eager(copy.deepcopy(model), feed) for feed in feeds]
    corpus.save_with_jit(case, model, str(folder / "model"))
    summary = case.source.__doc__
    write_results(folder, feeds, eager, [f"{summary} #{k}" for k in range(len(eager[0]))])


def attempt(write, source, name, keep=False):
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch) / name
        draft.mkdir()
        problem = isolated(write, source, draft)
        if keep and not problem:
            shutil.rmtree(HERE / name, ignore_errors=True)
            shutil.copytree(draft, HERE / name, ignore=shutil.ignore_patterns("*.info"))
        return problem


def working(variants, name):
    """Halve the list until the variants that fail are found, and return the rest."""
    problem = attempt(write_variants, variants, name)
    if not problem:
        return variants
    if len(variants) == 1:
        print(f"  left out of {name}: {variants[0]} -> {problem}", flush=True)
        return []
    half = len(variants) // 2
    return working(variants[:half], name) + working(variants[half:], name)


def main(names):
    for name in names or [*VARIANTS, *programs.CASES]:
        if name in VARIANTS:
            problem = attempt(write_variants, working(VARIANTS[name], name), name, keep=True)
        else:
            problem = attempt(write_program, programs.CASES[name], name, keep=True)
        print(name, f"NOT WRITTEN: {problem}" if problem else "", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
