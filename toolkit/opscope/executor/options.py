"""The keywords of `Executor` and `to_static`, in one place and checked once."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

from opscope.autodiff import naming, splitting
from opscope.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    PolicyError,
    did_you_mean,
    whole_number,
)
from opscope.core.place import CPU, Place
from opscope.devices import device_at
from opscope.dispatch import keys, transform_cache, transforms
from opscope.executor import garbage_collection
from opscope.ir import analysis
from opscope.ir.program import Block, Program, Value
from opscope.passes import shadow_feeds
from opscope.passes.fusion_groups import FusionPolicy, fusion_groups
from opscope.passes.phases import declaration_of, name_of
from opscope.passes.pipeline import resolve_passes
from opscope.recording.recorder import active_recorder
from opscope.recording.timeline import Limits
from opscope.recording.tracing import record

MODES = ("serial", "parallel", "compiled", "native")
MAX_STREAMS, MAX_THREADS = 64, 256
OPTION_CHECKS: list[Callable[["Options"], None]] = []
"""Each may refuse a mode or a place, as `native` does if its extra is not installed."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Policies(NamedTuple):
    """The decisions that can be replaced. Each is a pure function, documented at its default."""

    choose_kernel: keys.KernelPolicy = keys.choose_kernel
    transforms_needed: transforms.TransformPolicy = transforms.transforms_needed
    cache_key: transform_cache.CachePolicy = transform_cache.cache_key
    removable_feeds: shadow_feeds.FeedPolicy = shadow_feeds.removable_feeds
    outside_inputs: Callable[[Block], Iterable[Value]] = analysis.outside_inputs
    last_users: garbage_collection.UserPolicy = garbage_collection.last_users
    unify_names: Callable[[Program, Program], Mapping[str, str]] = naming.unify_names
    backward_keeps: Callable[[Program], object] = splitting.backward_keeps
    fusion_groups: FusionPolicy = fusion_groups
    accumulate: Callable[[Any, Any], Any] | None = None
    """The kernels of `add` for a sparse gradient take this one, and have its default."""

    events_needed: Callable[..., Any] | None = None
    choose_block: Callable[..., Any] | None = None
    reshard_steps: Callable[..., Any] | None = None
    """These three have their defaults in `streams`, `simulation` and `dist`."""


@dataclass
class Options:
    """A new option is a field here. What was given is replaced by its checked, regular form."""

    place: Place = CPU
    mode: str = "serial"
    passes: Any = None
    max_trips: int = 1_000_000
    skip_gc_vars: Any = ()
    schedule_seed: int | None = None
    policies: Policies = Policies()
    streams: int = 1
    threads: Any = None

    @classmethod
    def of(cls, **keywords: Any) -> "Options":
        """A keyword that is no field is the name of a policy."""
        settings = {name: keywords.pop(name) for name in _SETTINGS if name in keywords}
        for name in (name for name in keywords if name not in Policies._fields):
            hint = did_you_mean(name, [*_SETTINGS, *Policies._fields])
            raise InvalidTypeError(f"There is no option {name}.{hint}")
        replaced = {name: _UsersPolicy(name, x) for name, x in keywords.items() if x is not None}
        return cls(**settings, policies=Policies(**replaced))

    def __post_init__(self) -> None:
        self.place = device_at(Place(self.place)).place
        if self.mode not in MODES:
            message = f"mode is 'serial', 'parallel', 'compiled' or 'native', not {self.mode!r}."
            raise InvalidArgumentError(message)
        for check in OPTION_CHECKS:
            check(self)
        fuses = self.mode == "native" or self.policies.fusion_groups is not fusion_groups
        self.passes = resolve_passes(self.passes, fuses)
        offered = ["place", "places", "mode", *Policies._fields]
        for each in self.passes:
            for name in (x for x in declaration_of(each).takes if x not in offered):
                message = f"{name_of(each)} takes {name}, which an executor does not offer."
                raise InvalidArgumentError(message + did_you_mean(name, offered))
        self.max_trips = whole_number("max_trips", self.max_trips)
        self.streams = _from_one_to(MAX_STREAMS, "streams", self.streams)
        if self.threads is not None:
            self.threads = _from_one_to(MAX_THREADS, "threads", self.threads)
            if self.mode != "native":
                raise InvalidArgumentError("threads is for the kernels of mode='native'.")
        names = [self.skip_gc_vars] if isinstance(self.skip_gc_vars, str) else self.skip_gc_vars
        if not isinstance(names, Iterable):
            raise InvalidTypeError(f"skip_gc_vars takes a list of names, not {names!r}.")
        self.skip_gc_vars = tuple(map(str, names))
        if self.schedule_seed is not None:
            self.schedule_seed = whole_number("schedule_seed", self.schedule_seed)
            if self.mode != "parallel":
                raise InvalidArgumentError("schedule_seed picks an order for mode='parallel'.")
        self.replaced = {x.name: x for x in self.policies if isinstance(x, _UsersPolicy)}
        """The policies that the user passed in."""

    def explained(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do the work. With a user's policy it is recorded, so that an error has its trace."""
        if self.replaced and active_recorder() is None:
            return record(lambda: work(*arguments), Limits(max_bytes=0)).outputs
        return work(*arguments)


def _from_one_to(most: int, name: str, given: Any) -> int:
    if isinstance(given, bool) or given not in range(1, most + 1):
        raise InvalidArgumentError(f"{name} is a whole number from 1 to {most}, not {given!r}.")
    return int(given)


_SETTINGS = {each.name: each.default for each in fields(Options) if each.name != "policies"}


def takes_options(function: _Function) -> _Function:
    """Let `help` and a notebook's completion list what the function's `**options` stands for."""
    signature, Parameter = inspect.signature(function), inspect.Parameter
    *own, rest = signature.parameters.values()
    others = [name for name in _SETTINGS if name not in signature.parameters]
    own += [Parameter(name, Parameter.KEYWORD_ONLY, default=_SETTINGS[name]) for name in others]
    listed = signature.replace(parameters=[*own, rest.replace(name="policies")])
    vars(function)["__signature__"] = listed
    return function


class _UsersPolicy:
    """An exception inside it is told as the policy's, and not as a failure of opscope."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidTypeError(f"The policy {name} must be a function, not {function!r}.")
        self.name, self.function = name, function

    def __call__(self, *arguments: Any) -> Any:
        try:
            answer = self.function(*arguments)
            return list(answer) if hasattr(answer, "__next__") else answer
        except Exception as error:
            raise PolicyError(f"Your {self.name} raised {type(error).__name__}: {error}") from error
