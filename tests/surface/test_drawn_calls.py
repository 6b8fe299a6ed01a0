"""A sample of the generator's draws, and checks of the generator itself."""

import functools
import re

import numpy as np
import pytest

from opscope.protocol.handle import as_array
from opscope.protocol.table import FUNCTIONS, UFUNC_OPS, implements
from tests.surface import caller
from tests.surface.drawing import Draw
from tests.surface.templates import TEMPLATES


def seeds_for(text, rounds):
    chosen = [position for position, template in enumerate(TEMPLATES) if template.startswith(text)]
    return [position + each * len(TEMPLATES) for each in range(rounds) for position in chosen]


@pytest.mark.parametrize("part", [0, 3, 6])
def test_a_sample_of_draws_agrees_with_numpy(part):
    verdicts = [each for seed in seeds_for("", 1)[part::8] for each in caller.check(seed).values()]
    assert verdicts.count("agreed") > 0.7 * len(verdicts)
    assert verdicts.count("refused") < 0.1 * len(verdicts)


@pytest.mark.gpu
def test_they_agree_on_a_gpu():
    verdicts = [caller.check(seed, "cuda:0")["captured"] for seed in seeds_for("", 1)[::3]]
    assert verdicts.count("agreed") > 0.7 * len(verdicts)


def test_every_supported_function_is_drawn():
    calls = " ".join(Draw(TEMPLATES[seed % len(TEMPLATES)], seed).call for seed in seeds_for("", 2))
    drawn = set()
    for name in set(re.findall(r"np\.([\w.]*\w)[(]", calls)):
        function = functools.reduce(getattr, name.split("."), np)
        is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
        drawn.add(getattr(np.ufunc, function.__name__) if is_method else function)
    supported = [each for each in (*FUNCTIONS, *UFUNC_OPS) if callable(each)]  # SciPy's are names
    assert [each.__name__ for each in supported if each not in drawn] == []


FAULTS = {
    "a value": lambda m: m[::1],
    "a dtype": lambda m: m[::-1].astype("complex64"),
    "a shape": lambda m: m[None, ::-1],
    "a copy for a view": lambda m: m[::-1].copy(),
    "a lost gradient": lambda m: m[::-1].detach() if m.dtype == float else m[::-1],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_generator_finds(fault, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, np.flipud, None)
    implements(np.flipud)(lambda m: FAULTS[fault](as_array(m)))
    with pytest.raises(caller.Difference):
        for seed in seeds_for("np.flipud", 60):
            caller.check(seed)
