"""The keywords of an executor, checked once."""

import functools
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from opscope.core.errors import InvalidArgumentError, InvalidTypeError, PolicyError, did_you_mean
from opscope.core.place import Place
from opscope.devices import device_at
from opscope.dispatch import keys, transform_cache, transforms
from opscope.executor import collection
from opscope.ir import analysis
from opscope.ir.program import Block, Value
from opscope.passes import shadow_feeds
from opscope.passes.pipeline import Pass, resolve_passes
from opscope.recording.recorder import active_recorder, record
from opscope.recording.timeline import Limits

MODES = ("serial", "parallel", "compiled")


class Policies(NamedTuple):
    """The decisions that can be replaced. Each is a pure function, documented at its default."""

    choose_kernel: keys.KernelPolicy = keys.choose_kernel
    transforms_needed: transforms.TransformPolicy = transforms.transforms_needed
    cache_key: transform_cache.CachePolicy = transform_cache.cache_key
    removable_feeds: shadow_feeds.FeedPolicy = shadow_feeds.removable_feeds
    outside_inputs: Callable[[Block], Iterable[Value]] = analysis.outside_inputs
    last_users: collection.UserPolicy = collection.last_users
    # These two matter only where there is a backward program. None is the default in `autodiff`.
    unify_names: Callable[..., Any] | None = None
    backward_keeps: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Options:
    place: Place
    mode: str
    passes: tuple[Pass, ...]
    max_trips: int
    schedule_seed: int | None
    policies: Policies
    replaced: tuple[str, ...]
    """The names of the policies that the user passed in."""


def check_options(
    place: str,
    mode: str,
    passes: Iterable[str | Pass] | None,
    max_trips: int,
    schedule_seed: int | None,
    policies: dict[str, Any],
) -> Options:
    device = device_at(Place(place))
    if mode not in MODES:
        raise InvalidArgumentError(f"mode is 'serial', 'parallel' or 'compiled', not {mode!r}.")
    if schedule_seed is not None:
        schedule_seed = whole_number("schedule_seed", schedule_seed)
        if mode != "parallel":
            raise InvalidArgumentError("schedule_seed picks an order for mode='parallel'.")
    replaced = {name: _policy(name, each) for name, each in policies.items()}
    replaced = {name: each for name, each in replaced.items() if each is not None}
    return Options(
        device.place,
        mode,
        resolve_passes(passes),
        whole_number("max_trips", max_trips),
        schedule_seed,
        Policies(**replaced),
        tuple(replaced),
    )


def whole_number(name: str, given: Any) -> int:
    is_number = isinstance(given, numbers.Real)
    if not is_number or not 0 <= given < 2**63 or given % 1:
        raise InvalidArgumentError(f"{name} must be a whole number, 0 or more, not {given!r}.")
    return int(given)


def _policy(name: str, function: Any) -> Any:
    """Wrap a user's policy, so that an exception inside it is told as the policy's."""
    if name not in Policies._fields:
        known = ["place", "mode", "passes", "max_trips", "skip_gc_vars", "schedule_seed"]
        hint = did_you_mean(name, [*known, *Policies._fields])
        raise InvalidTypeError(f"There is no option {name}.{hint}")
    if function is None:
        return None
    if not callable(function):
        raise InvalidTypeError(f"The policy {name} must be a function, not {function!r}.")

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        try:
            answer = function(*arguments)
            return list(answer) if hasattr(answer, "__next__") else answer
        except Exception as error:
            raise PolicyError(f"Your {name} raised {type(error).__name__}: {error}") from error

    return guarded


def explained(options: Options, work: Callable[..., Any], *arguments: Any) -> Any:
    """Do the work. With a user's policy it is recorded, so that an error comes with its trace."""
    if options.replaced and active_recorder() is None:
        return record(lambda: work(*arguments), Limits()).outputs
    return work(*arguments)
