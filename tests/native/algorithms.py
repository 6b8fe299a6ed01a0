"""Loops as users write them. `CALLS` has each with its arguments."""

import numpy as np


def edit_distance(a, b, m, n):
    d = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(m + 1):
        for j in range(n + 1):
            if i == 0 or j == 0:
                d[i, j] = i + j
            else:
                cost = 0 if a[i - 1] == b[j - 1] else 1
                d[i][j] = min(d[i - 1][j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d


def knapsack(weights, values, room, n):
    best = np.zeros(41)
    for i in range(n):
        assert weights[i] > 0, "a weight must be positive"
        for w in range(room, weights[i] - 1, -1):
            best[w] = max(best[w], best[w - weights[i]] + values[i])
    return best[room]


def viterbi(moves, shows, seen, n):
    score, back = shows[:, seen[0]], np.zeros((len(seen), len(moves)), np.int64)
    for t in range(1, n):
        paths = score[:, None] + moves
        back[t] = np.argmax(paths, axis=0)
        score = paths.max(axis=0) + shows[:, seen[t]]
    state, path = np.argmax(score), np.zeros(len(seen), np.int64)
    for t in range(n - 1, -1, -1):
        path[t] = state
        state = back[t, state]
    return path


def forward_algorithm(moves, n):
    alpha = moves[0]
    for _ in range(n):
        alpha = np.logaddexp(alpha + moves[1], alpha[::-1] + moves[2])
    return alpha


def shortest_paths(d, n):
    d = d.copy()
    for k in range(n):
        d = np.minimum(d, d[:, k, None] + d[None, k, :])
    return d


def travelling(d, n):
    best = np.full((32, 5), np.inf)
    best[1, 0] = 0
    for seen in range(1 << n):
        for i in range(n):
            for j in range(n):
                if seen >> i & 1 and not seen & (1 << j):
                    best[seen | 1 << j, j] = min(best[seen | 1 << j, j], best[seen, i] + d[i, j])
    return best[2**n - 1].min()


def coins(n):
    ways, kinds = np.zeros(60, np.int64), np.array([1, 2, 5, 10])
    ways[0] = 1
    for k in range(n // 10):
        for total in range(kinds[k], n):
            ways[total] += ways[total - kinds[k]]
    return ways


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def insertion_sort(x, n):
    x = x.copy()
    for i in range(1, n):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1
    return x


def search(x, wanted, n):
    for i in range(n):
        if x[i] < 0:
            continue
        if x[i] == wanted:
            return i
    return -1


def sieve(n):
    is_prime, i = np.ones(100, bool), 2
    while i * i < n:
        if is_prime[i]:
            for j in range(i * i, n, i):
                is_prime[j] = False
        i += 1
    return is_prime.sum()


def powers(x, n):
    total = np.int64(0)
    for i in range(n):
        total += x[i] ** 7 + x[i] ** (i * 5) + abs(i - 3) + (-1) ** i
    return total


def histogram(x, n):
    counts = np.zeros(12, np.int32)
    for i in range(n):
        counts[int(x[i] * 3) % len(counts)] += 1
    return counts


def mandelbrot(c, n):
    x = y = 0.0
    for i in range(n):
        x, y = x * x - y * y + c[0], 2 * x * y + c[1]
        if x * x + y * y > 4 + i / n:
            break
    return x


def sliding(x, n):
    y = np.zeros(len(x))
    for i in range(n - 3):
        y[i] = x[i : i + 3].sum()
    return y


def triangular(a, b, n):
    x = np.zeros(len(b))
    for i in range(n):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


_numbers, N = np.random.default_rng(0), np.int64
_whole, _square = _numbers.integers(1, 9, 12), _numbers.random((5, 5)) + 0.5
CALLS = [
    (edit_distance, _whole % 3, _whole[::-1][:9] % 3, N(12), N(9)),
    (knapsack, _whole, _numbers.random(12), N(30), N(12)),
    (viterbi, _square, _numbers.random((5, 9)), _whole, N(12)),
    (forward_algorithm, _square, N(6)),
    (shortest_paths, _square**4, N(5)),
    (travelling, _square, N(4)),
    (coins, N(45)),
    (collatz, N(27)),
    (insertion_sort, _numbers.random(12), N(12)),
    (search, _whole, _whole[7], N(12)),
    (sieve, N(100)),
    (powers, _whole, N(12)),
    (histogram, _numbers.random(12) * 9, N(12)),
    (mandelbrot, np.array([0.3, 0.6]), N(50)),
    (sliding, _numbers.random(12), N(12)),
    (triangular, _square, _square[0], N(5)),
]
