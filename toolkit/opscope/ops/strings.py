"""Two payloads that are no tensors: a batch of texts, and a tokenizer's vocabulary.

A variable holds them as it would a tensor, and a kernel takes them in a slot. They live on the host
and have no dtype, so nothing ever casts or moves them. In Paddle they are in `string_array.h`.

>>> vocab = Vocab(["[PAD]", "[UNK]", "play", "##ing"])
>>> vocab.ids["play"], vocab[3], len(vocab)
(2, '##ing', 4)
>>> Strings(["Playing", "text"])
Strings(['Playing', 'text'])
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.core.payloads import Array, Hollow, Payload, register_payload
from opscope.dispatch.signature import AnyMetadata
from opscope.ops.definition import HOST_ONLY, Namespace, define
from opscope.ops.rules import gives_int64

_SHOWN = 6


class _Texts(Payload):
    """A list of `str` that never changes."""

    is_uniform, is_external = False, True
    __slots__ = ("_items",)

    def __init__(self, items: Iterable[str] = ()) -> None:
        self._items = _checked(items)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __getitem__(self, index: int) -> str:
        try:
            return self._items[index]
        except TypeError:
            raise InvalidTypeError(
                f"An index is one integer, not {index!r:.40}. A token's id is vocab.ids[token], "
                "and a row's tokens are [vocab[i] for i in row]."
            ) from None
        except IndexError:
            raise IndexError(f"There is no item {index} among {len(self):,}.") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other._items == self._items

    def __hash__(self) -> int:
        return hash(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._items,)

    def __repr__(self) -> str:
        more = [f"... {len(self) - _SHOWN:,} more"] * (len(self) > _SHOWN)
        return f"{type(self).__name__}([{', '.join([*map(repr, self._items[:_SHOWN]), *more])}])"

    def parts(self, start: int = 0) -> Iterable[Any]:
        return ()

    @property
    def texts(self) -> tuple[str, ...]:
        return self._items

    @property
    def nbytes(self) -> int:
        return len("".join(self).encode(errors="surrogatepass"))

    def describe(self) -> Hollow:
        return Hollow((len(self),), was=self.kind)

    @classmethod
    def fed(cls, given: Any, tensor: Callable[[Any], Array]) -> Self:
        return given if isinstance(given, cls) else cls(given)


@register_payload
class Strings(_Texts):
    """A caller feeds a list of `str` or a NumPy array of them, and fetches a list."""

    kind = spelling = "strings"
    __slots__ = ()

    def fetched(self) -> list[str]:
        return list(self)


@register_payload
class Vocab(_Texts):
    """A list of tokens, whose positions are their ids. `vocab.ids` maps a token to its id."""

    kind = spelling = "vocab"
    __slots__ = ("ids",)

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        if isinstance(tokens, str | PathLike):
            raise InvalidTypeError(
                "Vocab takes a list of tokens, not one str or a path. For a file with one on each "
                'line, write Vocab(x.rstrip("\\n") for x in open(path, encoding="utf-8-sig")).'
            )
        super().__init__(tokens)
        self.ids = MappingProxyType({token: i for i, token in enumerate(self)})
        for i, token in enumerate(self):
            if self.ids[token] != i:
                raise InvalidArgumentError(
                    f"The token {token!r} is there twice, so its id could be {i} or "
                    f"{self.ids[token]}."
                )


@define(dtype=gives_int64, shape=lambda strings: (), backends=HOST_ONLY)
def strings_length(xp: Namespace, strings: AnyMetadata) -> Array:
    return xp.int64(strings.shape[0])


def are_texts(thing: Any) -> bool:
    is_vector = type(thing) is np.ndarray and thing.ndim == 1
    is_flat = is_vector or type(thing) in (list, tuple, Strings)
    return is_flat and all(isinstance(each, str) for each in thing)


def strings_of(texts: Any, name: str) -> Strings:
    try:
        return Strings(texts)
    except InvalidTypeError as error:
        raise InvalidTypeError(f"{name} is not a batch of texts. {error}") from None


def _checked(items: Any) -> tuple[str, ...]:
    """Each of these could be iterated over, and would give something that nobody meant."""
    if isinstance(items, str):
        raise InvalidTypeError(f"A list of str is needed, not one str. Write [{items[:30]!r}].")
    if isinstance(items, Mapping):
        raise InvalidTypeError(
            "A list of str is needed, not a dict. For one of ids, write sorted(ids, key=ids.get)."
        )
    has_order = isinstance(items, Iterable) and not isinstance(items, set | frozenset)
    if not has_order or getattr(items, "ndim", 1) != 1:
        shape = f" of shape {list(items.shape)}" if hasattr(items, "shape") else ""
        raise InvalidTypeError(f"A list of str is needed, not {type(items).__name__}{shape}.")
    texts = tuple(items.tolist() if isinstance(items, np.ndarray) else items)
    for i, text in enumerate(texts):
        if not isinstance(text, str):
            raise InvalidTypeError(
                f"A list of str is needed, but item {i} is {type(text).__name__}: {text!r:.40}."
            )
    return tuple(map(str.__str__, texts))
