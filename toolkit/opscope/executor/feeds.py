"""Check what a caller feeds against what the program takes, before anything runs."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from opscope.core.dtypes import array_of, is_integer, is_numeric
from opscope.core.errors import FeedError, FeedTypeError, OpscopeError, did_you_mean
from opscope.core.payloads import DENSE, PAYLOADS, DenseTensor, Payload, bare, payload_of
from opscope.devices import is_array, to_host
from opscope.devices.subclasses import refuse_subclass
from opscope.ir.opdef import Kind
from opscope.ir.program import Program
from opscope.ir.types import Type, could_match, sizes_of


def check_feeds(types: Mapping[str, Type], feeds: Any) -> dict[str, Any]:
    """Return each feed as an array, or as the payload of its Tensor. No tensor is cast yet."""
    if not isinstance(feeds, Mapping):
        given = type(feeds).__name__
        _refuse(FeedTypeError, f"The feeds are a dict from names to arrays, not {given}.", types)
    check_feed_names(types, feeds)
    try:
        checked = {name: _checked(feeds[name], wanted, name) for name, wanted in types.items()}
        _check_named_sizes(types, checked)
    except FeedError as error:
        _refuse(type(error), f"The feed {error}", types)
    return checked


def _check_named_sizes(types: Mapping[str, Type], feeds: Mapping[str, Any]) -> None:
    seen: dict[str, tuple[int, str]] = {}
    for feed, wanted in types.items():
        shape = bare(feeds[feed]).shape if wanted.shape else ()
        for name, size in zip(sizes_of(wanted.shape), shape, strict=False):
            if isinstance(name, str) and seen.setdefault(name, (size, feed))[0] != size:
                first, other = seen[name]
                raise FeedError(
                    f"{feed!r} has {name} = {size}, but {other!r} has {name} = {first}."
                )


def check_parameters(program: Program) -> dict[str, DenseTensor | Payload]:
    """Return each weight as data that nobody can change behind a cache, by a copy if need be."""
    weights = {}
    for value in (op.results[0] for op in program.ops_of(Kind.PARAMETER)):
        if value.name not in program.parameters:
            raise FeedError(
                f"The parameter {value!r} has no data. Text holds no weights, so set "
                f"program.parameters[{value.name!r}], with no %, before making the executor."
            )
        weights[value.name] = own_weight(program.parameters[value.name], value.type, value.name)
    return weights


def own_weight(given: Any, wanted: Type, name: str) -> DenseTensor | Payload:
    try:
        data = _checked(given, wanted, name)
    except FeedError as error:
        raise type(error)(f"The parameter {error}") from None
    if isinstance(data, Payload):
        return data
    array = to_host(bare(data))
    take = np.asarray if _is_immutable(array) else np.array
    return DenseTensor(take(array, wanted.dtype, order="C")[()])


def feedable_parameters(program: Program) -> dict[str, Type]:
    ops = (op for op in program.ops_of(Kind.PARAMETER) if op.attributes.get("feedable"))
    return {op.results[0].name: op.results[0].type for op in ops}


def _is_immutable(array: Any) -> bool:
    """The readers' arrays are views of `bytes`, which not even a flag can make writable."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, bytes)


def _checked(given: Any, wanted: Type, name: str) -> Any:
    if not wanted.is_tensor:
        return _checked_payload(given, wanted, name)
    data = payload_of(given)
    is_stored = isinstance(data, DenseTensor) or (isinstance(data, Payload) and data.is_tensor)
    data = data if is_stored else _as_array(data, name)
    array = bare(data)
    if (kind := getattr(array, "kind", DENSE)) != wanted.kind:
        advice = " Call .to_dense() on it." * wanted.is_dense
        raise FeedTypeError(f"{name!r} is stored as {kind}, but must be {wanted}.{advice}")
    if array.dtype != wanted.dtype:
        _check_cast(array, wanted, name)
    if array.shape != wanted.shape and not could_match(array.shape, wanted.shape):
        aspect = "shape" if array.ndim == len(wanted.shape or ()) else f"rank {array.ndim}, shape"
        raise FeedError(f"{name!r} has {aspect} {list(array.shape)}, but must be {wanted}.")
    return data


def _checked_payload(given: Any, wanted: Type, name: str) -> Payload:
    def tensor(part: Any) -> Any:
        note_escape(part)
        checked = _checked(part, Type(wanted.dtype), name)
        return np.asarray(to_host(bare(checked)), wanted.dtype)

    try:
        return PAYLOADS[wanted.kind].fed(given, tensor)
    except FeedError:
        raise
    except OpscopeError as error:
        raise FeedTypeError(f"{name!r} must be {wanted}. {error}") from None


def note_escape(given: Any) -> None:
    if hasattr(given, "_escape"):  # a Tensor, whose gradient the results will not have
        given._escape()


def _as_array(given: Any, name: str) -> Any:
    if is_array(given) and not isinstance(given, np.ndarray):
        return given
    refuse_subclass(given, repr(name), FeedTypeError)
    try:
        return array_of(given)
    except (ValueError, TypeError) as error:
        raise FeedError(f"{name!r} cannot be made into an array: {error}") from None


def _check_cast(array: Any, wanted: Type, name: str) -> None:
    """A cast may round, but it may not drop a fraction or an imaginary part, or wrap around."""
    source, target = array.dtype, wanted.dtype
    if not is_numeric(source):
        raise FeedTypeError(f"{name!r} must be {wanted}, but holds no numbers: it is {source}.")
    if array.size == 0:
        return
    if is_integer(source) and is_integer(target):
        host, limits = to_host(array), np.iinfo(target)
        if int(host.min()) < limits.min or int(host.max()) > limits.max:
            raise FeedError(f"{name!r} holds numbers that do not fit {target}.")
    elif target == np.float16 and np.can_cast(source, target, "same_kind"):
        host = to_host(array).astype(np.float64)
        if (np.isfinite(host) & (np.abs(host) >= 65520)).any():  # these would round to infinity
            raise FeedError(f"{name!r} holds numbers that do not fit {target}.")
    elif not np.can_cast(source, target, "same_kind"):
        raise FeedTypeError(
            f"{name!r} is {source}, but must be {wanted}. That cast would lose information, so "
            "use astype if you mean it."
        )


def check_feed_names(types: Mapping[str, Type], feeds: Mapping[Any, Any]) -> None:
    if feeds.keys() == types.keys():
        return
    missing = [name for name in types if name not in feeds]
    problems = [
        f"The program has no feed {name!r}.{did_you_mean(name, missing)}"
        for name in feeds
        if name not in types
    ]
    if missing:
        names = ", ".join(map(repr, missing))
        problems.append(
            f"The feeds {names} are missing." if missing[1:] else f"The feed {names} is missing."
        )
    _refuse(FeedError, " ".join(problems), types)


def _refuse(kind: type[FeedError], problem: str, types: Mapping[str, Type]) -> NoReturn:
    takes = ", ".join(f"{name}: {each}" for name, each in types.items()) or "no feeds"
    raise kind(f"{problem}\nThe program takes {takes}.") from None
