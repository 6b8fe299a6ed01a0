"""Mark inputs and pull gradients back under `to_static`, by adding ops to the program.

    ox.grad(np.sin)(x)      %1 = keep_gradient(%x, %x)      the mark, which copies nothing
                            %2 = sin(%1)
                            %3 = cos(%1)                    written by autodiff/backward.py
                            %4 = multiply(%one, %3)

A mark is a value of its own, so a use of `x` that did not come through the argument gets no
gradient. Forward and backward end up in one program, where passes see them together.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opscope.autodiff.backward import pull_back
from opscope.capture.applying import value_of
from opscope.capture.state import current, unwatched
from opscope.capture.values import Captured, known
from opscope.core.dtypes import array_of, is_number
from opscope.core.errors import GradientError, InvalidTypeError
from opscope.eager.tape import grad_enabled
from opscope.ir.program import Operation, Value
from opscope.ir.types import could_match
from opscope.ops.like import reshape_like


class InProgram:
    def __init__(self) -> None:
        self._is_taping, self._block = grad_enabled(), current().builder.open_block
        self._marks: list[Operation] = []

    def handle(self, leaf: Any) -> Captured:
        if isinstance(leaf, Captured):
            return leaf._as_numpy_type()
        if not (isinstance(leaf, np.ndarray | np.generic) or is_number(leaf)):
            raise InvalidTypeError(
                f"A gradient needs arrays or numbers, or containers of them, and not {leaf!r:.40}."
            )
        return known(array_of(leaf)[()] if is_number(leaf) else leaf)

    def mark(self, x: Captured) -> Captured:
        value, builder = value_of(x._content), current().here()
        marked = Captured(builder.keep_gradient(value, value))
        marked._is_scalar = x._is_scalar
        self._marks.append(builder.latest)
        return marked

    def end(self, outputs: Sequence[Captured], others: Iterable[Any] = ()) -> None:
        self._outputs: list[Value] = [value_of(each._content) for each in outputs]
        ops = self._block.ops
        self._forward = ops[ops.index(self._marks[0]) + 1 :] if self._marks else []

    def fitted(self, given: Any, like: Captured, subject: str) -> Captured:
        x = self.handle(given if isinstance(given, Captured) else array_of(given))
        if not could_match(x._type.shape, like._type.shape):
            raise GradientError(f"{subject} of {x._type} does not fit {like._type}.")
        fitting: Captured = x.astype(like.dtype, copy=False)
        is_sure = None not in (x._type.size, like._type.size)
        return fitting if is_sure else reshape_like(fitting, like)

    @unwatched
    def pull_back(self, seeds: Sequence[Captured], is_last: bool) -> list[Captured]:
        marks = [op.results[0] for op in self._marks]
        given = list(zip(self._outputs, (value_of(x._content) for x in seeds), strict=True))
        found = pull_back(current().here(), [(self._block, self._forward)], marks, given)
        return list(map(Captured, found))

    def export(self, result: Any, seeds: Sequence[Any] = ()) -> Any:
        if not isinstance(result, Captured):
            return result
        return result.copy() if self._is_taping else result.detach()
