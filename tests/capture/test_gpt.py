"""A GPT as people write it is captured once, and samples NumPy's tokens."""

import numpy as np
import pytest

import opscope as ox
from tests.capture import gpt

PROMPTS = [np.array([3, 1, 4]), np.array([9]), np.array([2, 7, 1, 8, 2, 8])]
WAYS = [{}, {"mode": "compiled"}, {"mode": "parallel", "place": "sim:0"}]


def decode(step, seed, prompt):
    (weights, cache), rng = gpt.make(seed), np.random.default_rng(seed)
    tokens, ids, start = [], prompt, 0
    for _ in range(8):
        tokens.append(step(weights, cache, ids, np.int64(start), rng))
        ids, start = np.array(tokens[-1:]), start + len(ids)
    return tokens, cache, rng.random()


def generate(function, seed, prompt):
    (weights, cache), rng = gpt.make(seed), np.random.default_rng(seed)
    return function(weights, cache, prompt, np.int64(4 + seed), rng).tolist(), cache, rng.random()


@pytest.mark.parametrize("options", WAYS, ids=str)
@pytest.mark.parametrize(
    ("function", "argument", "drive"),
    [(gpt.step, "ids", decode), (gpt.generate, "prompt", generate)],
)
def test_one_capture_for_all_weights_prompts_and_positions(function, argument, drive, options):
    static = ox.to_static(function, dynamic={argument: [0]}, **options)
    trace = ox.trace(lambda: [drive(static, *each) for each in enumerate(PROMPTS)])
    assert trace.counts["capture"] == 1
    for seed, (tokens, cache, next_draw) in enumerate(trace.outputs):
        expected = drive(function, seed, PROMPTS[seed])
        assert (tokens, next_draw) == (expected[0], expected[2]) and len(set(tokens)) > 1
        np.testing.assert_allclose(cache, expected[1], atol=1e-4)


def test_a_prompt_that_is_too_long_raises_the_model_s_own_error():
    weights, cache = gpt.make(0)
    static = ox.to_static(gpt.step, dynamic={"ids": [0]})
    with pytest.raises(AssertionError, match="30 tokens do not fit the context"):
        static(weights, cache, np.zeros(30, int), np.int64(0), np.random.default_rng(0))
    assert not cache.any()
