"""Paddle's corpus, ONNX's node tests and a sample of the generated functions, in native mode."""

from collections import Counter

import pytest

import opscope as ox
from tests.corpus import CASES, CORPUS, check_folder
from tests.formats.onnx_models.making import assert_all_same
from tests.formats.onnx_models.test_shipped_cases import as_array, loaded  # noqa: F401
from tests.native import generated
from tests.native.rigs import NEEDS_LLVMLITE, guarded, whatever_it_costs

pytestmark = NEEDS_LLVMLITE


@pytest.mark.parametrize("folder", CORPUS + CASES, ids=lambda folder: folder.name)
def test_paddle_s_results(folder):
    with guarded(), whatever_it_costs():
        check_folder(folder, mode="native")


@pytest.mark.parametrize("part", range(2))
def test_onnx_s_node_cases(loaded, part):  # noqa: F811
    failures = []
    with guarded() as counts, whatever_it_costs():
        for case, program in loaded[part::2]:
            for inputs, expected in case.data_sets:
                feeds = dict(zip(program.feeds, map(as_array, inputs), strict=True))
                try:
                    outputs = ox.Executor(program, mode="native").run(feeds)
                    assert_all_same(
                        outputs, map(as_array, expected), case.rtol, max(case.atol, 1e-6)
                    )
                except Exception as error:
                    failures.append(f"{case.name}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    assert counts["launches"] > 500


@pytest.mark.parametrize("first", [0, 40])
def test_generated_functions(first):
    counts = sum(map(generated.check, range(first, first + 40)), Counter())
    assert counts["agreed"] >= 35 and counts["functions with a kernel"] >= 28
