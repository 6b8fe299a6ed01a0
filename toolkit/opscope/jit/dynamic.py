"""The `dynamic=` of `to_static`: check it, and suggest it where sizes alone cause new captures."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from opscope.capture.keys import Opening
from opscope.core.errors import InvalidArgumentError, InvalidTypeError, did_you_mean
from opscope.ops.size_names import is_size_name

_FORM = 'dynamic is a dict such as {"x": [0]}, or {"x": {0: "batch"}} to name the size'


def checked_axes(dynamic: Any, signature: inspect.Signature) -> dict[str, dict[int, str]]:
    """Return the open axes of each name, with the size's name or ""."""
    if dynamic is None:
        return {}
    if not isinstance(dynamic, Mapping) or not all(isinstance(name, str) for name in dynamic):
        raise InvalidTypeError(f"{_FORM}, and not {dynamic!r:.60}.")
    parameters = signature.parameters
    rest = [name for name, each in parameters.items() if each.kind is each.VAR_KEYWORD]
    axes = {}
    for name, given in dynamic.items():
        is_parameter = name.partition(".")[0] in parameters
        if not (is_parameter or rest):
            raise InvalidArgumentError(
                f"dynamic names {name}, which is not an argument.{did_you_mean(name, parameters)} "
                f"The arguments are {', '.join(parameters) or 'none'}."
            )
        axes[name if is_parameter else f"{rest[0]}.{name}"] = _axes(name, given)
    return axes


def _axes(name: str, given: Any) -> dict[int, str]:
    listed = given if isinstance(given, Mapping | list | tuple | set | range) else [given]
    if all(type(axis) is int for axis in listed):
        if not isinstance(given, Mapping):
            return dict.fromkeys(listed, "")
        if all(map(is_size_name, given.values())):
            return dict(given)
    raise InvalidTypeError(f"{_FORM}. For {name} it has {given!r:.60}.")


def suggestion(calls: Sequence[Mapping[str, tuple[int, ...]]], opening: Opening) -> str:
    """`calls` has the shapes of each captured call's arrays. The last is the one at hand."""
    *earlier, shapes = calls
    wanted = {name: sorted(axes) for name, axes in opening.axes.items()}
    is_news = False
    for name, shape in shapes.items():
        others = [each[name] for each in earlier if len(each.get(name, ())) == len(shape) > 0]
        is_open = opening.axes_of(name, len(shape))
        for axis, size in enumerate(shape):
            if axis not in is_open and any(each[axis] != size for each in others):
                wanted.setdefault(name, []).append(axis)
                is_news = True
    return f". To capture it once for every size, give to_static dynamic={wanted}" * is_news
