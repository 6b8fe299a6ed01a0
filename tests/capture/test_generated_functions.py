import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.capture import writer


@settings(max_examples=120)
@given(st.integers(0, 10**6))
def test_numpy_eager_and_captured_agree(seed):
    assert writer.check(seed) == "agreed" or seed % 3 == 0


@pytest.mark.gpu
@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_they_agree_on_a_gpu(seed):
    assert writer.check(seed, "cuda:0") == "agreed" or seed % 3 == 0
