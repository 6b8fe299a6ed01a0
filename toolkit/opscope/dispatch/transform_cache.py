"""Remember transforms, so that a weight is moved or rearranged once and not in every run.

Only *lasting* data has a cache: a parameter, a constant or a Tensor. It never changes, so a copy of
it stays true. A NumPy feed has none, because its owner can write to it unseen.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from opscope.core.errors import PolicyError
from opscope.core.events import Event, Reason, emit, listener
from opscope.core.payloads import DenseTensor
from opscope.dispatch.transforms import Form, Transform, form_of, transform_data, transforms_needed

CachePolicy: TypeAlias = Callable[[int, Form], Hashable]


def cache_key(version: int, want: Form) -> Hashable:
    """The default policy: which data, and in which form.

    Paddle's key is the kernel key alone. Without the version it serves a copy of data that has
    since changed, and without the device number a copy on another card.
    """
    return (version, want.place, want.dtype, want.layout)


class Entry(NamedTuple):
    version: int
    form: Form
    result: DenseTensor


def transform_any(data: Any, transform: Transform, policy: CachePolicy = cache_key) -> Any:
    """Transform data, through its cache if it has one."""
    if isinstance(data, DenseTensor):
        return transform_lasting(data, transform, policy)
    return transform_data(data, transform)


def transform_lasting(
    tensor: DenseTensor, transform: Transform, policy: CachePolicy = cache_key
) -> DenseTensor:
    """Return the transformed tensor: from the cache if it is there, and otherwise made now."""
    key = policy(tensor.version, transform.want)
    try:
        entry: Entry | None = tensor.cache.get(key)
    except TypeError:
        raise PolicyError(f"cache_key gave {key!r}, which cannot be hashed. Try a tuple.") from None
    if entry is not None:
        _check(entry, tensor, transform)
        if listener() is not None:
            template = "Reused an earlier copy of {subject} as {form}: its data is the same. {why}"
            facts = {"subject": transform.subject, "form": entry.form, "why": transform.because}
            emit(Event("reuse", Reason(template, transform.rejected, **facts)))
        return entry.result
    array = transform_data(tensor.array, transform)
    if array is tensor.array:
        return tensor
    source = form_of(tensor.array).place
    if source and source.is_spread and source == source.settled:
        return DenseTensor(array)  # to keep a gathered weight would undo the point of sharding it
    forget_other_versions(tensor)
    entry = tensor.cache[key] = Entry(tensor.version, transform.want, DenseTensor(array))
    return entry.result


def conform(tensor: DenseTensor, want: Form, subject: str, why: Reason | str) -> DenseTensor:
    """Return the data in the wanted form. `subject` and `why` are for the events."""
    steps = tuple(transforms_needed(form_of(tensor.array), want))
    return transform_lasting(tensor, Transform(steps, want, subject, why)) if steps else tensor


def forget_other_versions(tensor: DenseTensor) -> None:
    for key, entry in list(tensor.cache.items()):
        if entry.version != tensor.version:
            tensor.cache.pop(key, None)


def _check(entry: Entry, tensor: DenseTensor, transform: Transform) -> None:
    """A framework would hand over the wrong copy in silence. Here the lesson is worth more."""
    if entry.version != tensor.version:
        problem = "that is stale: the data has changed since. The key must include the version"
    elif entry.form[:3] != transform.want[:3]:  # dtype, layout and place
        problem = f"as {entry.form}, where {transform.want} is needed. The key must tell them apart"
    else:
        return
    raise PolicyError(f"cache_key led to a copy of {transform.subject} {problem}.")
