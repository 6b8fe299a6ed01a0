"""Paddle's own results, on every place, in every mode, with and without the passes."""

import pytest

from tests.corpus import CASES, CORPUS, check_folder, runs
from tests.helpers import ACCELERATORS, everywhere, in_every_mode


def test_the_corpus_is_whole():
    assert (len(CORPUS), sum(len(runs(folder)) for folder in CORPUS)) == (41, 109)


@everywhere
@in_every_mode
@pytest.mark.parametrize("passes", [None, []], ids=["all passes", "only lowering"])
@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_corpus(folder, place, mode, passes):
    check_folder(folder, place=place, mode=mode, passes=passes)


@pytest.mark.parametrize("place", ACCELERATORS)
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_every_attribute_on_an_accelerator(folder, place):
    check_folder(folder, place=place, mode="parallel")
