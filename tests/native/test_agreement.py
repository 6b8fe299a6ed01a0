"""Paddle's corpus, ONNX's node tests and a sample of the generated functions, in native mode."""

import faulthandler
import signal
from collections import Counter
from contextlib import nullcontext
from multiprocessing import get_context

import numpy as np
import pytest

import opscope as ox
from opscope.loops import steps
from tests.corpus import CASES, CORPUS, check_folder
from tests.formats.onnx_models.making import assert_all_same
from tests.formats.onnx_models.test_shipped_cases import as_array, loaded  # noqa: F401
from tests.native import generated
from tests.native.rigs import NEEDS_LLVMLITE, guarded, whatever_it_costs
from tests.passes.test_fusion import CHAIN

pytestmark = NEEDS_LLVMLITE


@pytest.fixture(autouse=True)
def a_cache(monkeypatch, tmp_path_factory):
    """Many cases need the same kernels."""
    monkeypatch.setenv("OPSCOPE_CACHE", str(tmp_path_factory.getbasetemp()))


def test_onnx_s_node_cases(loaded):  # noqa: F811
    """It takes as long as all the other tests of machine code together, so it comes first."""
    failures = []
    with guarded() as counts:
        for case, program in loaded:
            for inputs, expected in case.data_sets:
                feeds = dict(zip(program.feeds, map(as_array, inputs), strict=True))
                try:
                    # A case that is expanded into many ops has groups enough by itself.
                    with nullcontext() if "expanded" in case.name else whatever_it_costs():
                        outputs = ox.Executor(program, mode="native").run(feeds)
                    assert_all_same(
                        outputs, map(as_array, expected), case.rtol, max(case.atol, 1e-6)
                    )
                except Exception as error:
                    failures.append(f"{case.name}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    assert counts["launches"] > 1500


@pytest.mark.parametrize("folder", CORPUS + CASES, ids=lambda folder: folder.name)
def test_paddle_s_results(folder):
    with guarded(), whatever_it_costs():
        check_folder(folder, mode="native")


@pytest.mark.parametrize("first", [0, 40])
def test_generated_functions(first):
    counts = sum(map(generated.check, range(first, first + 40)), Counter())
    assert counts["agreed"] >= 35 and counts["functions with a kernel"] >= 28


def _with_a_last_tile_that_is_not_moved_back():
    faulthandler.disable()
    x, apply = np.ones(1024 + 3, "float32"), steps.apply
    steps.apply = lambda op, *given: given[0] if op == "minimum" else apply(op, *given)
    with guarded():
        ox.Executor(ox.parse(CHAIN.replace("1000", str(len(x)))), mode="native").run({"x": x})


def test_the_guard_pages_notice_a_stray_access():
    process = get_context("fork").Process(target=_with_a_last_tile_that_is_not_moved_back)
    process.start()
    process.join()
    assert process.exitcode in (-signal.SIGSEGV, -signal.SIGBUS)
