"""Merge a nest into the one before it, if it reads that one's result element by element.

This is how a bias and an activation end up inside a product: they are applied to each sum while it
is still in a register. If nothing else reads the product's own buffer, that is then dropped.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opscope.loops.expressions import Buffer, load
from opscope.loops.nests import Kernel, Nest, Statement, expressions_in, with_bodies


def merge_nests(kernel: Kernel) -> None:
    kernel.body = with_bodies(kernel.body, _merged)
    unread = set(kernel.scratch).difference(*(each.free for each in expressions_in(kernel.body)))
    kernel.scratch = [each for each in kernel.scratch if each not in unread]
    kernel.body = with_bodies(kernel.body, lambda body: _without(unread, body))


def _merged(body: Sequence[Statement]) -> Sequence[Statement]:
    result: list[Statement] = []
    for each in body:
        last = result[-1] if result else None
        if isinstance(last, Nest) and isinstance(each, Nest) and (both := _joined(last, each)):
            result[-1] = both
        else:
            result.append(each)
    return result


def _joined(first: Nest, second: Nest) -> Nest | None:
    spoils = first.writes & first.reads or second.writes & (first.reads | first.writes)
    if second.accumulators or spoils or len(first.loops) != len(second.loops):
        return None
    # Two loops are the same one if they step through a buffer alike, or else have the same extent.
    read = next((each for each in second.loads if each.args[0] in first.writes), None)
    written = next((x for x in first.stores if read is not None and x.buffer is read.args[0]), None)
    twins: dict[Any, Any] = dict(zip(second.loops, first.loops, strict=True))
    if read is not None and written is not None:
        by_stride = {written.position.stride(each): each for each in first.loops}
        twins = {each: by_stride.get(read.args[1].stride(each)) for each in second.loops}
    are_alike = all(b is not None and a.extent is b.extent for a, b in twins.items())
    if not are_alike or len({*twins.values()}) < len(twins):
        return None
    second = second.substituted(twins)
    known = {load(each.buffer, each.position): each.value for each in first.stores}
    if any(each.args[0] in first.writes and each not in known for each in second.loads):
        return None
    return replace(first, stores=first.stores + second.substituted(known).stores)


def _without(unread: set[Buffer], body: Sequence[Statement]) -> Sequence[Statement]:
    def kept(nest: Nest) -> Nest:
        return replace(nest, stores=tuple(x for x in nest.stores if x.buffer not in unread))

    body = [kept(each) if isinstance(each, Nest) else each for each in body]
    return [each for each in body if not isinstance(each, Nest) or each.stores]
