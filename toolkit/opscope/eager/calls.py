"""An op on Tensors runs at once: the long way at first, and later by a shortcut."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from opscope.core.dtypes import is_number
from opscope.core.events import listener
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import DECISIONS
from opscope.eager.holding import Holding
from opscope.eager.op_nodes import record_op
from opscope.eager.running import place_for, run_op
from opscope.eager.shortcuts import Shortcut, attributes_key, remember
from opscope.eager.tape import Edge, grad_enabled
from opscope.ir.program import find, substitute
from opscope.ops.definition import Op
from opscope.ops.numbers import numbers_to_arrays
from opscope.protocol.table import UFUNC_OPS, call_ufunc


class Computing(Holding):
    __slots__ = ()

    @staticmethod
    def copied(data: Any, place: str = "cpu") -> Any:
        """Return a Tensor with a copy of the data."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords:
            result = self.by_shortcut(UFUNC_OPS.get(ufunc), inputs)
            if result is not None:
                return result
        return call_ufunc(ufunc, method, inputs, keywords)

    def apply(self, op: Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        result = self.by_shortcut(op.name, inputs, attributes)
        return self._the_long_way(op, inputs, attributes) if result is None else result

    def _the_long_way(self, op: Op, given: Sequence[Any], attributes: dict[str, Any]) -> Any:
        kind, place = type(self), place_for(each.payload for each in find(given, _is_tensor))
        # A Python number travels with the kernel's launch. It is no tensor that must be moved.
        inputs = numbers_to_arrays(op, given, attributes, finish=lambda x: self.copied(x, place))
        inputs = substitute(inputs, lambda item: item is not None, self._snapshot)
        settings = {
            name: substitute(x, _is_tensor, self._snapshot) for name, x in attributes.items()
        }
        prepared, result = run_op(op.name, inputs, settings, place)
        self.by_shortcut(op.name, given, attributes, learn=prepared)
        payloads = result if isinstance(result, list) else [result]
        node = record_op(op, inputs, settings, result, kind) if grad_enabled() else None
        tensors = [kind(x, Edge(node, i) if node else None) for i, x in enumerate(payloads)]
        return tensors if isinstance(result, list) else tensors[0]

    def _snapshot(self, item: Any) -> Any:
        """The tape must not see a later write, to a Tensor or to a NumPy array."""
        return item.frozen() if _is_tensor(item) else self.copied(item)

    def by_shortcut(
        self,
        name: Any,
        inputs: Sequence[Any],
        attributes: Any = None,
        learn: PreparedOp | None = None,
    ) -> Any:
        """Run an op as an earlier call with the same key was run, or else return None.

        Only calls on host Tensors and Python numbers have a key. `learn` is a decision to store.
        """
        key: Any = (name, attributes_key(attributes)) if attributes else name
        kind, data, on_tape = type(self), [], False
        for item in inputs:
            if type(item) is kind:
                if item._cell is None:
                    edge, item = item._edge, item._array
                else:
                    edge, item = item.edge, item.payload.array
                if type(item) is not ndarray and not isinstance(item, np.generic):
                    return None
                key = (key, item.dtype)
                if edge is not None:
                    on_tape = grad_enabled()
            elif is_number(item):
                key = (key, f"Python's {type(item).__name__}")
            else:
                return None
            data.append(item)
        if learn is not None:
            return remember(key, data, learn)
        shortcut = DECISIONS.get(key)
        if shortcut is None or listener() is not None:
            return None
        try:
            result = kind(shortcut.function(*data))
        except Exception:
            return None  # the long way explains a failure, and is free for a second thread
        if on_tape:
            result._put_on_tape(shortcut, inputs, attributes or {})
        return result

    def _put_on_tape(self, shortcut: Shortcut, inputs: Sequence[Any], attributes: Any) -> None:
        kind, pairs = type(self), zip(inputs, shortcut.number_dtypes, strict=True)
        saved = [x.frozen() if dtype is None else kind(np.array(x, dtype)) for x, dtype in pairs]
        node = record_op(shortcut.op, saved, attributes, self.payload, kind)
        self._edge = Edge(node) if node else None


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Holding)
