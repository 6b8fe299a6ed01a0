"""Random numbers during capture. A draw that was made now would be the same in every call.

So each draw becomes an op of `ops/random_draws.py`. A generator's state is a captured array, which
every draw writes to. That of a generator from outside is fed and written back like any other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opscope.capture.applying import apply_op, holds_unknown
from opscope.capture.effects import changing
from opscope.capture.keys import GENERATORS
from opscope.capture.lists import LocalList
from opscope.capture.numbers import as_python_number
from opscope.capture.numpy_calls import call_numpy
from opscope.capture.state import current
from opscope.capture.values import Captured, known
from opscope.core.dtypes import FLOAT64, INT64, as_dtype, is_numeric
from opscope.core.errors import CaptureError, InvalidTypeError
from opscope.ir.program import find, substitute
from opscope.ops import random_draws
from opscope.ops.definition import is_handle, op_named
from opscope.ops.python_numbers import require
from opscope.protocol.handle import as_array

# The parameters of each draw, in order. NumPy's signatures cannot be read in all its versions.
_PARAMETERS = {
    "": "standard_normal standard_exponential standard_cauchy random random_sample",
    "low high": "integers randint uniform",
    "loc scale": "normal laplace gumbel logistic",
    "scale": "exponential rayleigh",
    "a": "zipf pareto weibull power",
    "p": "geometric logseries",
    "n p": "binomial negative_binomial",
    "df": "chisquare standard_t",
    "mean sigma": "lognormal", "shape": "standard_gamma", "shape scale": "gamma", "a b": "beta",
    "lam": "poisson", "df nonc": "noncentral_chisquare", "dfnum dfden": "f", "mu kappa": "vonmises",
    "dfnum dfden nonc": "noncentral_f", "mean scale": "wald", "left mode right": "triangular",
    "ngood nbad nsample": "hypergeometric", "n pvals": "multinomial", "alpha": "dirichlet",
    "mean cov": "multivariate_normal",
}  # fmt: skip
_NAMES = {x: names.split() for names, methods in _PARAMETERS.items() for x in methods.split()}


class _Source(NamedTuple):
    """A generator, and the handle on its state. NumPy's global generator has no handle."""

    generator: Any
    state: Captured | None

    def draw(self, method: str, size: Any = None, dtype: Any = None, **parameters: Any) -> Any:
        given = {name: _handle(x) for name, x in parameters.items() if x is not None}
        default = INT64 if method in random_draws.GIVE_INTEGERS else FLOAT64
        settings: dict[str, Any] = {
            "method": method,
            "names": " ".join(given),
            "size": None if size is None else find([size], lambda item: True),
        }
        settings = {name: each for name, each in settings.items() if each not in (None, "")}
        settings["dtype"] = default if dtype is None else as_dtype(dtype)
        if self.state is None:
            drawn = Captured(apply_op(op_named("draw_global"), [[*given.values()]], settings))
        else:
            kind = random_draws.kind_of(self.generator)
            state, drawn = random_draws.draw(
                self.state, [*given.values()], generator=kind, **settings
            )
            self.state._write(state)
        drawn._is_scalar = size is None and drawn._type.shape == ()
        # One draw is a Python number, unless it was asked for with a dtype of NumPy's.
        is_typed = method == "integers" or (method == "randint" and dtype not in (None, int))
        return as_python_number(drawn) if drawn._is_scalar and not is_typed else drawn


def _handle(thing: Any) -> Any:
    array = as_array(thing)
    if not is_numeric(array.dtype):
        raise CaptureError(
            f"A program can draw only with numbers, and not with {thing!r:.40}. Draw a position."
        )
    return array if isinstance(array, Captured) else known(array)


def _distribution(source: _Source, method: str, *arguments: Any, **keywords: Any) -> Any:
    order = [*_NAMES[method], "size", "dtype", "endpoint"]
    given = dict(zip(order, arguments, strict=False)) | keywords
    takes = {*order[:-2], *["dtype"] * (method in random_draws.TAKE_DTYPE)}
    takes |= {"endpoint"} if method == "integers" else set()
    if unknown := [*given.keys() - takes, *["more arguments"] * (len(arguments) > len(takes))]:
        raise CaptureError(f"A captured {method} takes no {unknown[0]}.")
    size, parameters = given.get("size"), [given.get(name) for name in _NAMES[method]]
    if method not in _FROM_STANDARD or not holds_unknown(parameters):
        return source.draw(method, **given)
    # NumPy itself shifts and scales a standard draw. Doing so in ops gives the gradients too.
    named = {name: _handle(given[name]) for name in _NAMES[method] if name in given}
    if size is None:
        size = np.shape(sum(each.astype(bool) for each in named.values())) or None
    drawn = _FROM_STANDARD[method](lambda name: source.draw(name, size), **named)
    return as_python_number(drawn) if size is None else drawn


def _scaled(drawn: Any, scale: Any) -> Any:
    scale = _handle(scale).astype(FLOAT64, copy=False)
    return require(drawn * scale, condition=~(scale < 0).any(), message="scale < 0")


def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    low, high = (_handle(each).astype(FLOAT64, copy=False) for each in (low, high))
    return low + (high - low) * draw("random")


_FROM_STANDARD: dict[str, Callable[..., Any]] = {
    "normal": lambda draw, loc=0.0, scale=1.0: loc + _scaled(draw("standard_normal"), scale),
    "lognormal": lambda draw, mean=0.0, sigma=1.0: np.exp(
        mean + _scaled(draw("standard_normal"), sigma)
    ),
    "exponential": lambda draw, scale=1.0: _scaled(draw("standard_exponential"), scale),
    "uniform": _uniform,
    **{
        name: lambda draw, loc=0.0, scale=1.0, name=name: loc + _scaled(draw(name), scale)
        for name in ("laplace", "gumbel", "logistic")
    },
}


# These draw positions, and then index. That is NumPy's stream too, and it lets gradients through.


def _choice(
    source: _Source,
    a: Any,
    size: Any = None,
    replace: Any = None,
    p: Any = None,
    axis: int = 0,
    shuffle: Any = None,
) -> Any:
    array = _handle(a)
    if array.ndim > 1 and isinstance(source.generator, np.random.RandomState):
        raise InvalidTypeError("The legacy choice takes a number or a vector.")
    count = array.shape[axis] if array.ndim else array
    picked = source.draw("choice", size, a=count, replace=replace, p=p, shuffle=shuffle)
    return np.take(array, picked, axis) if array.ndim else picked


def _permutation(source: _Source, x: Any, axis: int = 0) -> Any:
    array = _handle(x)
    count = array.shape[axis] if array.ndim else as_python_number(array)
    order = source.draw("permutation", count, x=count)
    return np.take(array, order, axis) if array.ndim else order


def _shuffle(source: _Source, x: Any, axis: int = 0) -> None:
    if isinstance(x, LocalList):
        x[:] = [x[position] for position in _permutation(source, len(x))]
    elif isinstance(x, Captured) and x.ndim:
        x[...] = _permutation(source, x, axis)
    else:
        raise CaptureError(f"A captured shuffle takes an array or a list, not {type(x).__name__}.")


def _seed(source: _Source, seed: Any) -> None:
    if source.state is not None:
        raise CaptureError("Make a new generator with this seed, as by np.random.default_rng.")
    apply_op(op_named("seed_global"), [_handle(seed)], {})


_METHODS: dict[str, Callable[..., Any]] = {
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "seed": _seed,
    "rand": lambda source, *size: source.draw("random", size or None),
    "randn": lambda source, *size: source.draw("standard_normal", size or None),
}


def call_random(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if name in ("seed", "sample", "ranf") and function is getattr(np.random, name):
        name, owner = "seed" if name == "seed" else "random", random_draws.GLOBAL
    given = [*arguments, *keywords.values()]
    if not isinstance(owner, GENERATORS):
        return _new_generator(function, name, arguments, keywords)
    source = _Source(owner, None if owner is random_draws.GLOBAL else _state_of(owner))
    if source.state is not None and source.state.is_known and not holds_unknown(given):
        return _drawn_now(source, function, arguments, keywords)
    if name in _METHODS:
        return _METHODS[name](source, *arguments, **keywords)
    if name not in _NAMES:
        raise CaptureError(f"opscope has no op for the draw {name}. Pass its numbers in.")
    return _distribution(source, name, *arguments, **keywords)


def _state_of(generator: Any) -> Captured:
    capture = current()
    if id(generator) in capture.generators:
        return capture.generators[id(generator)]  # type: ignore[no-any-return]
    if capture.guards.inputs.behind(generator) is None:  # as after `draw = rng.normal`
        capture.guards.read(id(generator), "generator", lambda: generator)
    return capture.guards.inputs.behind(generator).shown  # type: ignore[no-any-return]


def _drawn_now(source: _Source, function: Any, arguments: Any, keywords: Any) -> Any:
    """The function seeded this generator itself, so its draws do repeat in every call."""
    assert source.state is not None
    random_draws.set_state(source.generator, source.state.numpy())
    if function.__name__ == "shuffle" and isinstance(arguments[0], Captured):
        return _shuffle(source, *arguments, **keywords)
    result = call_numpy(function, *arguments, **keywords)
    source.state._write(known(random_draws.state_of(source.generator)))
    return result


def _new_generator(function: Any, name: str, arguments: Any, keywords: Any) -> Any:
    capture = current()
    state: Captured | None
    seeds = [each for each in (*arguments, *keywords.values()) if each is not None]
    if capture.was_made(getattr(function, "__self__", None)):  # Python's own, seeded inside
        with changing(function.__self__):
            return function(*arguments, **keywords)
    if function is np.random.default_rng and seeds and isinstance(seeds[0], GENERATORS):
        return seeds[0]
    is_seeded = bool(seeds) and not holds_unknown(seeds)
    if function is np.random.default_rng and not is_seeded:
        state = Captured(apply_op(op_named("default_rng"), [[*map(_handle, seeds)]], {}))
        made = function(0)
    elif is_seeded and (isinstance(function, type) or name == "default_rng"):
        made = function(*substitute(arguments, is_handle, Captured.tolist), **keywords)
        state = known(random_draws.state_of(made)) if isinstance(made, GENERATORS) else None
    else:
        raise CaptureError(
            f"{name} would run once, during capture, and every call would repeat that. A program "
            "can draw with np.random's functions, or with a generator from np.random.default_rng."
        )
    capture.generators[id(made)] = state
    return capture.note_made(made)
