"""The neural-network functions that NumPy lacks.

Each works on Tensors, inside `to_static`, and on plain NumPy arrays. Images are [N, C, H, W].
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_float, is_integer
from opscope.core.errors import InvalidArgumentError
from opscope.nn import composites
from opscope.nn.training import batch_norm, dropout
from opscope.ops import adaptive_pooling, convolution, normalization, pooling, selection
from opscope.ops.indexing import take_along_axis
from opscope.ops.tokenizing import tokenize
from opscope.protocol.handle import as_array
from opscope.sparse import embedding as lookups

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "erf",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "sigmoid",
    "softmax",
    "tokenize",
]


def relu(x: Any) -> Any:
    """`x` where it is positive, and 0 elsewhere."""
    return selection.relu(as_array(x))


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`, which lies between 0 and 1."""
    return selection.sigmoid(as_array(x))


def erf(x: Any) -> Any:
    """The error function of each element."""
    return selection.erf(as_array(x))


def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the chance that a normal draw is below it. "tanh" is the usual approximation."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise InvalidArgumentError(f'approximate is "none" or "tanh", not {approximate!r}.')
    return composites.gelu(as_array(x), approximate == "tanh")


def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x)`, divided by its sum along the axis."""
    return normalization.softmax(as_array(x), axis=axis)


def log_softmax(x: Any, axis: int = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where `softmax` rounds to 0."""
    return normalization.log_softmax(as_array(x), axis=axis)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, axis: int = -1, epsilon: float = 1e-5
) -> Any:
    """Normalise over the axes from `axis` to the last."""
    return normalization.layer_norm(*_arrays(x, weight, bias), axis=axis, epsilon=epsilon)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """Slide filters over a batch of images.

    `weight` is [out, in / groups, height, width]. `padding` may also be "same" or "valid".
    """
    inputs = _arrays(_image(x), weight, bias)
    return convolution.conv(*inputs, dilations=dilation, groups=groups, **_windows(stride, padding))


def max_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    """The greatest element of each window. Without a stride, the windows lie side by side."""
    settings = _windows(kernel_size if stride is None else stride, padding)
    return pooling.max_pool(_image(x), window=kernel_size, **settings)


def avg_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    """The mean of each window. Padding does not count towards a mean."""
    settings = _windows(kernel_size if stride is None else stride, padding)
    return pooling.avg_pool(_image(x), window=kernel_size, **settings)


def adaptive_avg_pool2d(x: Any, output_size: Any) -> Any:
    """The mean of each window, with windows that give a result of this height and width."""
    size = np.broadcast_to(output_size, 2).tolist()
    return adaptive_pooling.adaptive_avg_pool(_image(x), size=size)


def embedding(ids: Any, table: Any, sparse: bool = False, padding_idx: int | None = None) -> Any:
    """`table[ids]`. With `sparse`, the table's gradient is a SelectedRows.

    The id `padding_idx` gives zeros, and its row gets no gradient. It may count from the end.
    """
    op = lookups.sparse_embedding if sparse else lookups.embedding
    settings = {} if padding_idx is None else {"padding_idx": padding_idx}
    return op(as_array(table), as_array(ids), **settings)


def cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean loss. The classes lie along the last axis of `logits`.

    `labels` holds a class number for each row, or else a row of probabilities for each.
    """
    logs, labels = log_softmax(logits), as_array(labels)
    if is_float(labels.dtype) and labels.ndim == logs.ndim:
        return -np.mean(np.sum(labels * logs, axis=-1))
    if not is_integer(labels.dtype) or labels.ndim != logs.ndim - 1:
        raise InvalidArgumentError(
            f"Logits of rank {logs.ndim} need integer labels of rank {logs.ndim - 1}, or "
            f"probabilities of their own shape. These are {labels.dtype} of rank {labels.ndim}."
        )
    return -np.mean(take_along_axis(logs, np.expand_dims(labels, -1), axis=-1))


def _arrays(*inputs: Any) -> list[Any]:
    present = list(inputs)
    while present[-1] is None:
        present.pop()
    return [None if each is None else as_array(each) for each in present]


def _image(x: Any) -> Any:
    x = as_array(x)
    if x.ndim != 4:
        raise InvalidArgumentError(f"An image batch is [N, C, H, W], and this has rank {x.ndim}.")
    return x


def _windows(stride: Any, padding: Any) -> dict[str, Any]:
    if not isinstance(padding, str):
        return {"strides": stride, "padding": padding}
    if padding.lower() not in ("same", "valid"):
        raise InvalidArgumentError(f'padding is numbers, "same" or "valid", not {padding!r}.')
    return {"strides": stride} | ({"auto_pad": "same_upper"} if padding.lower() == "same" else {})
