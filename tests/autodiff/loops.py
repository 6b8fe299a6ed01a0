"""Loops whose every trip touches a small part of something large.

Each takes `x`, with a row for each trip, and the number of trips `n`. An array for `n` makes the
loop a `while`, and a Python integer unrolls it.
"""

import numpy as np


def append_to_a_list(x, n):
    path = [x[0]]
    for _ in range(n):
        path.append(np.tanh(path[-1]))
    return path[-1]


def stack_a_list(x, n):
    path = [x[0]]
    for i in range(n):
        path.append(np.tanh(path[-1] * x[i]))
    return np.stack(path)


def read_a_list_by_index(x, n):
    path = [x[0]]
    for i in range(n):
        path.append(np.tanh(path[i // 2] + path[0] * x[i]))
    total = x[0] * 0
    for item in path:
        total = total + item * item
    return total


def push_and_pop(x, n):
    todo = [x[0]]
    for i in range(n):
        top = todo.pop()
        todo.append(top * 0.5)
        if i % 3:
            todo.append(np.tanh(top + x[i]))
    return np.concatenate(todo)


def slice_a_list(x, n):
    path = [x[0], x[1]]
    for i in range(n):
        path.append(np.tanh(np.stack(path[-2:]).sum(axis=0) * x[i]))
    return path[-1] + path[n // 2]


def sum_rows(x, n):
    s = x[0] * 0
    for i in range(n):
        s = s + x[i]
    return s


def sum_elements(x, n):
    flat, s = x.ravel(), 0.0
    for i in range(n):
        s = s + flat[i] * x[i, 0] * x[i][1]
    return s


def sum_through_views(x, n):
    later, s = x[1:], x[0] * 0
    for i in range(n - 1):
        s = s + later[i] * x.T[:, i]
    return s


def sum_windows(x, n):
    s = 0.0
    for i in range(n - 1):
        s = s + (x[i : i + 2] ** 2).sum()
    return s


def gather_rows(x, n):
    s = 0.0
    for i in range(n):
        rows = np.arange(3) * i % len(x)
        s = s + (x[rows] * np.take(x, rows[::-1], axis=0)).sum()
    return s


def sum_what_fell_back(x, n):
    sums, s = np.cumsum(x, axis=0), 0.0  # `sim` has no kernel for it, so it is made on the host
    for i in range(n):
        s = s + sums[i] * x[i]
    return s


def write_rows(x, n):
    o = np.zeros_like(x)
    for i in range(n):
        o[i] = x[i] * 2
    return o


def update_rows(x, n):
    o = x.copy()
    for i in range(n):
        o[i] += x[i // 2]
        o[i // 2] *= np.cos(x[i])
    return o


def recur(x, n):
    o = np.zeros(x.shape)
    for i in range(1, n):
        o[i] = np.tanh(o[i - 1] * x[i] + x[i - 1])
    return o


def shift_rows(x, n):
    o = x * 2
    for i in range(1, n):
        o[i - 1] = o[i]
    return o


def swap_rows(x, n):
    o = x * x
    for i in range(1, n):
        o[i - 1], o[i] = o[i].copy(), np.sin(o[i - 1])
    return o


def write_windows(x, n):
    o = x * 2
    for i in range(n - 2):
        o[i + 1 : i + 3] = np.sin(o[i : i + 2]) * x[i]
    return o


def scatter_rows(x, n):
    o = np.zeros_like(x)
    for i in range(n):
        rows = np.arange(3) * i % len(x)
        o[rows] = np.sin(o[rows]) + x[i]
        np.add.at(o, rows, x[i])
    return o


def write_under_an_if(x, n):
    o, s = np.zeros_like(x), 0.0
    for i in range(n):
        if x[i, 0] > 0:
            o[i] = np.sin(o[i - 1]) + x[i]
        else:
            s = s + x[i, 1] * o[i - 1, 0]
    return o, s


def write_after_an_if(x, n):
    o = np.ones_like(x)
    for i in range(n):
        row = o[i - 1] * x[i] if x[i, 0] > 0 else np.sin(o[i - 2])
        o[i] = np.tanh(row)
    return o


def write_in_an_inner_loop(x, n):
    o = np.ones_like(x)
    for i in range(n):
        for j in range(n // n + 1):
            o[i, j] = np.tanh(o[i - 1, j] * x[i, j] + o[i, j - 1])
    return o


def write_after_an_inner_loop(x, n):
    o = np.ones_like(x)
    for i in range(n):
        s = x[i]
        for j in range(n // n + 1):
            s = s + o[i - j - 1] * x[j]
        o[i] = np.tanh(s)
    return o


def write_until_a_break(x, n):
    o, i = np.ones_like(x), 0
    while True:
        if i >= n:
            break
        i += 1
        if x[i - 1, 0] > 0.8:
            continue
        o[i - 1][0] = np.sin(o[i - 2][1] * x[i - 1, 0])
    return o


LOOPS = [each for each in globals().values() if getattr(each, "__module__", "") == __name__]
