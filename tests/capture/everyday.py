"""Functions of the kind that people write, in plain NumPy.

`given` holds a function that makes arguments from a random generator. All draws have the same
shapes and dtypes, so one program must serve them all, whichever paths they take.
"""

import math
from collections import namedtuple

import numpy as np

FUNCTIONS = {}


def given(make, smooth=True):
    def register(function):
        FUNCTIONS[function.__name__] = (function, make, smooth)
        return function

    return register


def vector(r):
    return [r.standard_normal(5)]


def vector_and_count(r):
    return [r.standard_normal(4), np.int64(r.integers(0, 5))]


def positive(r):
    return [np.asarray(r.uniform(0.5, 9))]


def integer(r):
    return [np.int64(r.integers(1, 28))]


def system(r):
    a = r.standard_normal((3, 3))
    return [a @ a.T + 3 * np.eye(3), r.standard_normal(3)]


# Sorting and searching


@given(vector)
def bubble_sort(x):
    a = x.copy()
    swapped = True
    while swapped:
        swapped = False
        for j in range(len(a) - 1):
            if a[j] > a[j + 1]:
                a[j], a[j + 1] = a[j + 1], a[j]
                swapped = True
    return a


@given(vector)
def insertion_sort(x):
    a = np.array(x)
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


@given(vector)
def selection_sort(x):
    a = x * 1
    for i in range(len(a)):
        k = i + np.argmin(a[i:])
        a[[i, k]] = a[[k, i]]
    return a


@given(lambda r: [np.sort(r.standard_normal(3)), np.sort(r.standard_normal(4))])
def merge(a, b):
    out, i, j = [], 0, 0
    while i < len(a) and j < len(b):
        if a[i] <= b[j]:
            out.append(a[i])
            i += 1
        else:
            out.append(b[j])
            j += 1
    return np.concatenate([np.array(out), a[i:], b[j:]])


@given(vector)
def quickselect_median(x):
    a, k = x, 2
    while True:
        pivot = a[0]
        lower, higher = a[a < pivot], a[a > pivot]
        if k < len(lower):
            a = lower
        elif k == len(lower):
            return pivot
        else:
            k -= len(lower) + 1
            a = higher


@given(lambda r: [np.arange(0, 16, 2), np.int64(r.integers(-1, 16))])
def binary_search(a, target):
    low, high = 0, len(a) - 1
    while low <= high:
        middle = (low + high) // 2
        if a[middle] == target:
            return middle
        if a[middle] < target:
            low = middle + 1
        else:
            high = middle - 1
    return -1


@given(vector)
def first_above(x):
    for i, value in enumerate(x):  # noqa: B007
        if value > 0.8:
            break
    else:
        i = -1
    return i, value


@given(vector)
def best_positive(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value > best):
            best = value
    return x.min() if best is None else best


@given(vector)
def largest_subarray(x):
    best = current = x[0]
    for value in x[1:]:
        current = max(value, current + value)
        best = max(best, current)
    return best


@given(lambda r: [r.integers(0, 3, 3), r.integers(0, 3, 4)])
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=int)
    table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@given(lambda r: [r.uniform(1, 5, (4, 4))])
def dijkstra(weights):
    distance, seen = np.full(4, 1e9), np.zeros(4, bool)
    distance[0] = 0
    while not seen.all():
        node = np.argmin(np.where(seen, np.inf, distance))
        seen[node] = True
        distance = np.minimum(distance, distance[node] + weights[node])
    return distance


@given(lambda r: [r.integers(0, 4, 7)])
def histogram(values):
    counts = np.zeros(4, dtype=np.int32)
    for value in values:
        counts[value] += 1
    return counts


@given(lambda r: [r.integers(0, 2, 6)])
def run_lengths(bits):
    lengths, run = [], 1
    for previous, bit in zip(bits, bits[1:], strict=False):
        if bit == previous:
            run += 1
            continue
        lengths.append(run)
        run = 1
    lengths.append(run)
    return np.array(lengths), len(lengths)


# Integers


@given(integer)
def collatz(n):
    steps, peak = 0, n
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        peak = max(peak, n)
    return {"steps": steps, "peak": peak}


@given(lambda r: integer(r) + integer(r))
def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


@given(integer)
def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


@given(integer)
def is_prime(n):
    if n < 2:
        return False
    for d in range(2, int(math.sqrt(n)) + 1):  # noqa: SIM110
        if n % d == 0:
            return False
    return True


@given(integer)
def sieve(n):
    prime = np.ones(n + 2, dtype=bool)
    prime[:2] = False
    for i in range(2, n + 2):
        if prime[i]:
            prime[i * i :: i] = False
    return np.nonzero(prime)[0]


@given(lambda r: [r.standard_normal((2, 2)), np.int64(r.integers(0, 7))])
def matrix_power(m, n):
    result = np.eye(2)
    while n > 0:
        if n & 1:
            result = result @ m
        m = m @ m
        n = n >> 1
    return result


@given(vector_and_count)
def triangular_sums(x, n):
    total = 0.0
    for i in range(n):
        for j in reversed(range(i + 1)):
            if (i + j) % 3 == 2:
                continue
            total += x[j] * x[i] / (j + 1)
    return total + x[0] * 0


# Roots, series and equations


@given(positive)
def newton_sqrt(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = 0.5 * (x + a / x)
    return x


@given(positive, smooth=False)
def bisection(a):
    def f(x):
        return x**3 - a

    low, high = 0.0, 3.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (middle, high) if f(middle) < 0 else (low, middle)
    return low


@given(positive)
def exp_series(x):
    total, term, k = 1.0, 1.0, 1
    while abs(term) > 1e-13:
        term *= -x / k / 4
        total += term
        k += 1
    return total, k


@given(lambda r: [np.complex128(complex(*r.uniform(-1, 1, 2)))])
def mandelbrot(c):
    z = 0
    for step in range(30):
        z = z * z + c
        if abs(z) > 2:
            return step
    return 30


@given(vector_and_count)
def euler(y0, n):
    y, path = y0.copy(), [y0]
    for step in range(n):
        y += 0.1 * (np.sin(y) - 0.1 * step)
        path.append(y.copy())
    return np.stack(path)


def pendulum(state, damping=0.1):
    angle, speed = state
    return np.array([speed, -np.sin(angle) - damping * speed])


@given(lambda r: [r.standard_normal(2), np.float64(r.uniform(0, 1))])
def runge_kutta(y, end):
    t, h = 0.0, 0.25
    while t < end:
        k1 = pendulum(y)
        k2 = pendulum(y + h / 2 * k1)
        k3 = pendulum(y + h / 2 * k2)
        k4 = pendulum(y + h * k3)
        y, t = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), t + h
    return y


@given(lambda r: [r.standard_normal(2)])
def adaptive_steps(y):
    t, h, times = 0.0, 0.5, [0.0]
    while t < 1:
        coarse = y + h * pendulum(y)
        half = y + h / 2 * pendulum(y)
        fine = half + h / 2 * pendulum(half)
        if np.linalg.norm(fine - coarse) > 0.02:
            h /= 2
            continue
        y, t = fine, t + h
        times.append(t)
    return y, np.array(times)


@given(lambda r: [np.asarray(r.uniform(1, 3)), np.int64(r.integers(1, 20))])
def bouncing_ball(height, steps):
    speed, path = 0.0, []
    for _ in range(steps):
        speed -= 0.98
        height = height + 0.1 * speed
        if height < 0:
            height, speed = -height, -0.8 * speed
        path.append((height, speed))
    return np.array(path)


@given(vector_and_count)
def heat_equation(u0, n):
    u, new = u0.copy(), u0.copy()
    for _ in range(n):
        new[1:-1] = u[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u, new = new, u
    return u


# Linear algebra


@given(system)
def conjugate_gradient(a, b):
    a = (a + a.T) / 2
    x, r = np.zeros_like(b), b.copy()
    p, old = r.copy(), r @ r
    for _ in range(10):
        step = old / (p @ a @ p)
        x += step * p
        r -= step * (a @ p)
        new = r @ r
        if np.sqrt(new) < 1e-9:
            break
        p, old = r + new / old * p, new
    return x


@given(system)
def gaussian_elimination(a, b):
    m = np.column_stack([a[::-1], b])
    for column in range(3):
        pivot = column + np.argmax(np.abs(m[column:, column]))
        if pivot != column:
            m[[column, pivot]] = m[[pivot, column]]
        m[column] /= m[column, column]
        for row in range(3):
            if row != column:
                m[row] -= m[row, column] * m[column]
    return m[:, -1]


@given(system)
def power_iteration(a, v):
    value = 0.0
    while True:
        w = a @ v
        previous, value = value, np.linalg.norm(w)
        v = w / value
        if abs(value - previous) < 1e-3:
            return value, v


@given(system)
def jacobi(a, b):
    d = np.diag(a) * 2
    x = np.zeros(3)
    while not np.allclose(a @ x, b, atol=1e-3):
        x = x + (b - a @ x) / d
    return x


# Learning


@given(lambda r: [r.standard_normal((8, 2))])
def k_means(points):
    centres = points[:2].copy()
    for _ in range(20):
        labels = ((points[:, None] - centres[None]) ** 2).sum(-1).argmin(axis=1)
        previous = centres.copy()
        for k in range(2):
            members = points[labels == k]
            if len(members) > 0:
                centres[k] = members.mean(axis=0)
        if np.all(previous == centres):
            break
    return centres, labels


Fit = namedtuple("Fit", "weights losses")


@given(lambda r: [r.standard_normal((6, 2)), r.standard_normal(6)])
def descent_with_patience(x, y):
    w, best, waited, losses = np.zeros(2), np.inf, 0, []
    for _ in range(50):
        error = x @ w - y
        loss = np.mean(error**2)
        losses.append(loss)
        if loss < best - 1e-2:
            best, waited = loss, 0
        else:
            waited += 1
            if waited >= 2:
                break
        w -= 0.2 * x.T @ error / len(y)
    return Fit(w, np.array(losses))


@given(vector_and_count)
def adam(x, steps):
    m, v = np.zeros_like(x), np.zeros_like(x)
    for t in range(1, steps + 1):
        g = 2 * (x - 1) + np.cos(x)
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
        x = x - 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.99**t)) + 1e-8)
    return x


@given(vector)
def line_search(x):
    f = lambda z: np.sum(z**4)  # noqa: E731
    g, t = 4 * x**3, 1.0
    while f(x - t * g) > f(x) - 0.5 * t * g.dot(g):
        t *= 0.5
    return x - t * g


@given(lambda r: [r.standard_normal((5, 2)), np.where(r.random(5) < 0.5, -1, 1)])
def perceptron(x, labels):
    w, bias = np.zeros(2), 0.1
    for _ in range(4):
        mistakes = 0
        for row, label in zip(x, labels, strict=True):
            if label * (row @ w + bias) <= 0:
                w += label * row
                bias += label
                mistakes += 1
        if not mistakes:
            break
    return w, bias


@given(vector)
def clip_by_norm(g):
    norm = np.sqrt((g * g).sum())
    if 1 < norm <= 2:
        return g / norm
    elif norm > 2:  # noqa: RET505
        scale = 0.5
    else:
        scale = 1
    return g * scale


# Sequences


def softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@given(lambda r: [r.standard_normal((4, 3)), r.standard_normal((3, 4)), r.standard_normal(3)])
def greedy_decoder(embedding, out, h):
    tokens, score = np.array([1]), 0.0
    while tokens[-1] != 0 and len(tokens) < 6:
        h = np.tanh(h + embedding[tokens[-1]])
        p = softmax(h @ out)
        score += np.log(p.max())
        tokens = np.append(tokens, p.argmax())
    return tokens, score


@given(lambda r: [r.standard_normal((3, 3)), r.standard_normal((4, 3)), np.int64(r.integers(1, 5))])
def viterbi(transition, emission, length):
    score, back = emission[0], []
    for t in range(1, length):
        paths = score[:, None] + transition
        back.append(paths.argmax(0))
        score = paths.max(0) + emission[t]
    states = [score.argmax()]
    for pointers in reversed(back):
        states.append(pointers[states[-1]])
    return np.array(states)[::-1], score.max()


@given(lambda r: [r.standard_normal((1, 2)), r.standard_normal((2, 2)), np.int64(r.integers(0, 4))])
def attention_with_a_cache(x, w, steps):
    cache = x
    for _ in range(steps):
        query = cache[-1] @ w
        new = softmax(cache @ query / math.sqrt(cache.shape[1])) @ cache
        cache = np.vstack([cache, np.tanh(new + query / cache.shape[0])])
    return cache


class Cell:
    def __init__(self, w):
        self.w = w

    def __call__(self, x, state):
        h, c = state
        i, f, o, g = np.split(np.concatenate([x, h]) @ self.w, 4)
        c = self.gate(f) * c + self.gate(i) * np.tanh(g)
        return self.gate(o) * np.tanh(c), c

    @staticmethod
    def gate(z):
        return 1 / (1 + np.exp(-z))


@given(lambda r: [r.standard_normal((3, 1)), r.standard_normal((3, 8)), np.int64(r.integers(1, 4))])
def lstm(xs, w, length):
    cell, state, outputs = Cell(w), (np.zeros(2), np.zeros(2)), []
    for x in xs[:length]:
        state = cell(x, state)
        outputs += [state[0]]
    return np.concatenate(outputs), state


@given(lambda r: [r.standard_normal(2), [r.standard_normal((2, 2)) for _ in range(3)]])
def early_exit_network(x, layers):
    for depth in range(len(layers)):
        x = np.tanh(x @ layers[depth])
        if softmax(3 * x).max() > 0.8:
            break
    return x, depth


@given(lambda r: [r.standard_normal(3), r.standard_normal((3, 3))])
def adaptive_computation(h, w):
    spent, total = 0.0, 0
    while (halt := 0.4 / (1 + np.exp(-h.sum()))) + spent < 1:
        spent += halt
        total += halt * h
        h = np.tanh(h @ w)
    return total + (1 - spent) * h
