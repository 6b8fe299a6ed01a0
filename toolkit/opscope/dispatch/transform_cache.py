"""Remember the transforms of lasting data, so that a weight is moved or rearranged only once."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

from opscope.core.errors import PolicyError
from opscope.core.events import Event, Reason, emit, listening
from opscope.core.payloads import DenseTensor
from opscope.dispatch.transforms import Form, Transform, transform_data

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


def transform_lasting(
    tensor: DenseTensor, transform: Transform, policy: CachePolicy = cache_key
) -> DenseTensor:
    """Return the transformed tensor: from the cache if it is there, and otherwise made now."""
    key = policy(tensor.version, transform.want)
    if not isinstance(key, Hashable):
        raise PolicyError(f"cache_key gave {key!r}, which cannot be hashed. Try a tuple.")
    entry: Entry | None = tensor.cache.get(key)
    if entry is not None:
        _check(entry, tensor, transform)
        if listening():
            template = "Reused an earlier copy of {subject} as {form}: its data is the same. {why}"
            facts = {"subject": transform.subject, "form": entry.form, "why": transform.because}
            emit(Event("reuse", Reason(template, (), **facts)))
        return entry.result
    array = transform_data(tensor.array, transform)
    if array is tensor.array:
        return tensor
    _forget_other_versions(tensor)
    entry = tensor.cache[key] = Entry(tensor.version, transform.want, DenseTensor(array))
    return entry.result


def _forget_other_versions(tensor: DenseTensor) -> None:
    for key, entry in list(tensor.cache.items()):
        if entry.version != tensor.version:
            tensor.cache.pop(key, None)


def _check(entry: Entry, tensor: DenseTensor, transform: Transform) -> None:
    """A framework would hand over the wrong copy in silence. Here the lesson is worth more."""
    if entry.version != tensor.version:
        problem = "that is stale: the data has changed since. The key must include the version"
    elif cache_key(0, entry.form) != cache_key(0, transform.want):
        problem = f"as {entry.form}, where {transform.want} is needed. The key must tell them apart"
    else:
        return
    raise PolicyError(f"cache_key led to a copy of {transform.subject} {problem}.")
