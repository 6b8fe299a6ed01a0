"""The examples that open the source's files are run, and must print what they show."""

import doctest
import importlib
from pathlib import Path

import pytest

import opscope

ROOT = Path(opscope.__file__).parents[1]
FILES = sorted(ROOT.glob("opscope/**/*.py"))
WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in FILES
    if ">>> " in file.read_text("utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


def test_each_of_paddle_s_five_mechanisms_opens_with_one():
    five = "scope.scope executor.control_flow passes.shadow_feeds dispatch.prepared autodiff.naming"
    assert all(">>> " in importlib.import_module(f"opscope.{x}").__doc__ for x in five.split())
