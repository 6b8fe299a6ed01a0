"""Gradients by central differences, as an oracle."""

import numpy as np

import opscope as ox


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def weights_for(outputs):
    """A plain sum would hide a gradient that is only in the wrong order."""
    generator = np.random.default_rng(1)
    return [generator.uniform(0.5, 1.5, np.shape(output)) for output in outputs]


def loss_of(outputs, weights):
    total = 0.0
    for output, weight in zip(outputs, weights, strict=True):
        kind = np.result_type(output).kind
        if kind in "fc":
            mixed = np.real(output) + 0.7 * np.imag(output) if kind == "c" else output
            total = total + np.sum(mixed * weight)
    return total


def numeric_gradient(function, arrays, index, step=1e-6):
    """For a complex input: the derivative by its real part, plus i times that by the other."""
    weights, x = weights_for(listed(function(*arrays))), np.asarray(arrays[index])
    gradient = np.zeros(x.shape, x.dtype)
    for position in np.ndindex(x.shape):
        for direction in (1, 1j) if x.dtype.kind == "c" else (1,):
            losses = []
            for sign in (1, -1):
                moved = x.copy()
                moved[position] += sign * step * direction
                outputs = function(*arrays[:index], moved, *arrays[index + 1 :])
                losses.append(loss_of(listed(outputs), weights))
            gradient[position] += direction * (losses[0] - losses[1]) / (2 * step)
    return gradient


def is_inexact(thing):
    return isinstance(thing, np.ndarray) and thing.dtype.kind in "fc"


def tape_gradients(function, arrays, place="cpu"):
    """Return the gradient of each float array among the arguments, by its position."""
    arguments = [
        ox.tensor(x, place=place, requires_grad=is_inexact(x)) if isinstance(x, np.ndarray) else x
        for x in arrays
    ]
    outputs = listed(function(*arguments))
    loss = loss_of(outputs, weights_for(outputs))
    if getattr(loss, "requires_grad", False):
        loss.backward()
    gradients = {}
    for index, tensor in enumerate(arguments):
        if is_inexact(arrays[index]):
            grad = np.zeros_like(tensor) if tensor.grad is None else tensor.grad
            assert (grad.dtype, grad.shape, grad.place) == (tensor.dtype, tensor.shape, place)
            gradients[index] = grad.numpy()
    return gradients


def check_gradients(ours, plain, arrays, place="cpu", tolerance=1e-5):
    for index, gradient in tape_gradients(ours, arrays, place).items():
        expected = numeric_gradient(plain, list(arrays), index)
        np.testing.assert_allclose(
            gradient, expected, tolerance, tolerance, equal_nan=False, err_msg=f"input {index}"
        )
