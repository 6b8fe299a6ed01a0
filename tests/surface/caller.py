"""Draw calls from all of NumPy that opscope supports, and look for a silent difference.

Each call runs in NumPy, eagerly and captured. Values, dtypes and shapes must agree, and so must
what a write to the result does to the inputs, or the other way round. Where NumPy raises, so must
opscope. Where NumPy does not, opscope may still refuse, with an error of its own. Some draws also
compare gradients with finite differences.

Usage: python -m tests.surface.caller FIRST_SEED COUNT [TEXT that the template must contain]
"""

import operator
import re
import sys
import warnings
from collections import Counter
from traceback import walk_tb

import numpy as np

import opscope as ox
from tests.capture.agreement import leaves
from tests.differences import loss_of, weights_for
from tests.sources import function_from
from tests.surface.drawing import Draw
from tests.surface.templates import TEMPLATES

TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-9}
CONVERTING = re.compile(
    r"np\.(as\w*array|array\(|arange|full\(|[rc]_|[mo]grid|(float|int)\d+\(a)|freq"
)
"""NumPy never tells a Tensor of these calls, so eagerly they give plain arrays."""


class Difference(AssertionError):
    pass


def source_of(draw, *ending):
    lines = [f"def f({', '.join(draw.arguments)}):", *draw.setup, f"result = {draw.call}", *ending]
    text = "\n    ".join(lines) + "\n"
    # A template is one expression, so it spells an assignment as a call.
    return re.sub(r"result = operator.setitem\(([\w.]+), (.*), (\w+|\[.*\])\)\n", _assignment, text)


def _assignment(found):
    return f"result = None; {found[1]}[{found[2]}] = {found[3]}\n"


def function_of(draw, *ending):
    return function_from(source_of(draw, *ending), operator=operator)


def outcome(function, arguments):
    """It works on copies, and returns them too, since the function may write to its arguments."""
    arguments = [each.copy() for each in arguments]
    try:
        results = function(*arguments), arguments
        for each in leaves(results):  # a Tensor that may have been written to refuses only if read
            np.asarray(each)
        return results
    except Exception as error:
        return error


def rehearsal(draw):
    found = outcome(function_of(draw, "return result"), draw.arguments.values())
    return None if isinstance(found, Exception) else found[0]


def with_out_and_ending(draw):
    """Rehearse in NumPy, to learn what `out` must be like, and which results can be written to."""
    call = draw.call
    if "OUT" in call:
        draw.call = re.sub(r", (out=)?OUT", "", call)
        result = rehearsal(draw)
        result = result if isinstance(result, np.ndarray | np.generic) else np.zeros(draw.shape)
        draw.call = call.replace("OUT", draw.out(result))
    result = rehearsal(draw)
    named = {"result": result}
    if isinstance(result, list | tuple):
        named = {f"result[{position}]": each for position, each in enumerate(result)}
    arrays = [name for name, each in named.items() if isinstance(each, np.ndarray)]
    bases = f"[{', '.join(draw.bases)}]"
    # NumPy warns that it will make these read-only, and opscope's are.
    if arrays and not draw.is_smooth and draw.chance(0.3) and "broadcast_arrays" not in call:
        return [f"{draw.one_of(*arrays)}[...] = 1", f"return result, {bases}"]
    if arrays and not draw.is_smooth and draw.chance(0.3):
        return [*(f"{base}[...] = 1" for base in draw.bases), "return result"]
    return [f"return result, {bases}"]


def compare(actual, expected, tolerance):
    if isinstance(expected, list | tuple):
        is_alike = isinstance(actual, list) == isinstance(expected, list)
        if not (is_alike and isinstance(actual, list | tuple) and len(actual) == len(expected)):
            raise Difference(f"{actual!r} is not like {expected!r}")
        for ours, theirs in zip(actual, expected, strict=True):
            compare(ours, theirs, tolerance)
        return
    if not isinstance(expected, np.ndarray | np.generic):
        if np.ndim(actual) or not (actual is expected or actual == expected):
            raise Difference(f"{actual!r} is not {expected!r}")
        return
    is_scalar = getattr(actual, "_is_scalar", not isinstance(actual, np.ndarray))
    ours = np.asarray(actual)
    have, want = (ours.dtype, ours.shape, is_scalar), (expected.dtype, expected.shape)
    if have != (*want, isinstance(expected, np.generic)):
        raise Difference(f"dtype, shape and being a scalar are {have}, for {expected!r}")
    if expected.dtype.kind in "fc":
        tolerance = max(tolerance, TOLERANCES[np.finfo(expected.dtype).dtype.itemsize])
        room = tolerance * np.max(abs(expected), initial=1, where=np.isfinite(expected))
        is_same = np.isclose(ours, expected, tolerance, room, equal_nan=True)
        if expected.dtype.kind == "c":  # which of its parts is NaN is a matter of the formula
            is_same |= ~np.isfinite(ours) & ~np.isfinite(expected)
    else:
        is_same = ours == expected
    if not np.all(is_same):
        raise Difference(f"{ours!r} is not {expected!r}")


def judge(actual, expected, tolerance):
    if isinstance(expected, Exception):
        if not isinstance(actual, Exception):
            raise Difference(f"NumPy raises {expected!r}, and opscope gives {actual!r}")
        return "both raised"
    if isinstance(actual, Exception):
        # Eagerly, NumPy may itself give up on a Tensor that it never handed over, as a size.
        modules = [frame.f_globals["__name__"] for frame, _ in walk_tb(actual.__traceback__)]
        if isinstance(actual, ox.OpscopeError) or not any("opscope" in x for x in modules):
            return "refused"
        raise Difference(f"NumPy gives a result, and opscope raises {actual!r}") from actual
    compare(actual, expected, tolerance)
    return "agreed"


def check_slope(ours, plain, given, place, generator):
    """Compare the gradient along one random direction. Kinks and jumps are passed over."""

    def direction(x):
        real, imaginary = generator.standard_normal((2, *x.shape))
        return {"f": real, "c": real + 1j * imaginary}.get(x.dtype.kind)

    def loss_at(step):
        moved = [x if d is None else np.asarray(x + step * d) for x, d in zip(given, directions)]  # noqa: B905
        return loss_of(numeric(plain(*moved)), weights)

    def numeric(results):
        return [x for x in leaves(results) if getattr(x, "dtype", None) in (float, complex)]

    directions, weights = list(map(direction, given)), weights_for(numeric(plain(*given)))
    try:
        left, right = np.diff([loss_at(step) for step in (-1e-6, 0, 1e-6)]) / 1e-6
    except (ValueError, TypeError):  # the step changed a shape, or left the function's domain
        return None
    if not (abs(left) < 1e4 and np.isclose(left, right, 1e-3, 1e-3)):
        return None
    tensors = [
        ox.tensor(x, None, place, d is not None) for x, d in zip(given, directions, strict=True)
    ]
    try:
        loss = loss_of(numeric(ours(*tensors)), weights)
        if getattr(loss, "requires_grad", False):
            with warnings.catch_warnings(action="error", category=ox.GradientWarning):
                loss.backward()
    except (ox.OpscopeError, ox.GradientWarning) as error:
        return error
    pairs = [(x.grad.numpy(), d) for x, d in zip(tensors, directions) if x.grad is not None]  # noqa: B905
    slope = sum(np.vdot(gradient, d).real for gradient, d in pairs)
    if not np.isclose(slope, (left + right) / 2, 1e-3, 1e-3):
        raise Difference(f"the slope is {slope}, and by finite differences {(left + right) / 2}")


def check(seed, accelerator="sim:0", on_refusal=lambda error: None):
    """Return the verdicts on the eager and on the captured run. A difference is an error."""
    draw = Draw(TEMPLATES[seed % len(TEMPLATES)], seed)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        ending = with_out_and_ending(draw)
        function, given = function_of(draw, *ending), list(draw.arguments.values())
        expected = outcome(function, given)
        floats = [np.finfo(x).dtype.itemsize for x in draw.dtypes if x.kind in "fc"]
        tolerance = TOLERANCES[min(floats, default=8)]
        place = draw.one_of("cpu", "cpu", accelerator)
        mode = draw.one_of("serial", "serial", "compiled", "parallel")
        axes = {name: list(range(x.ndim)) for name, x in draw.arguments.items() if x.ndim}
        options = {"place": place, "mode": mode, "dynamic": axes if draw.is_dynamic else None}
        runs = {"captured": (ox.to_static(function, **options), given)}
        if not CONVERTING.search(draw.call):
            runs["eager"] = function, [ox.tensor(x, place=place) for x in given]
        verdicts = {}
        for way, (ours, arguments) in runs.items():
            try:
                actual = outcome(ours, arguments)
                verdicts[way] = judge(actual, expected, tolerance)
                if verdicts[way] == "agreed" and draw.is_smooth:
                    actual = check_slope(ours, function, given, place, draw.generator)
                    verdicts[way] = "agreed" if actual is None else "refused"
                if verdicts[way] == "refused":
                    on_refusal(actual)
            except Difference as difference:
                shown = "".join(f"{name} = {x!r}\n" for name, x in draw.arguments.items())
                difference.add_note(f"{way}, {options}\n{source_of(draw, *ending)}{shown}")
                difference.call = draw.call
                raise
    return verdicts


def main(first, count, text=""):
    verdicts = Counter()
    for seed in range(int(first), int(first) + int(count)):
        if text in TEMPLATES[seed % len(TEMPLATES)]:
            try:
                verdicts.update(f"{way}: {each}" for way, each in check(seed).items())
            except Difference as difference:
                verdicts["FAILED"] += 1
                print(f"seed {seed}: {difference}", *difference.__notes__, sep="\n", flush=True)
    print(dict(sorted(verdicts.items())))
    return verdicts["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
