import pytest

from tests.capture import writer

REFUSED = {33, 60, 81, 84}
"""These write to memory that may or may not be shared. All others must agree."""


def verdict(seed):
    return "refused" if seed in REFUSED else "agreed"


@pytest.mark.parametrize("seed", range(120))
def test_numpy_eager_and_captured_agree(seed):
    assert writer.check(seed) == verdict(seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(60, 90))
def test_they_agree_on_a_gpu(seed):
    assert writer.check(seed, "cuda:0") == verdict(seed)
