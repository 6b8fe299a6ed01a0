"""What the serial run loop costs, beside the same NumPy calls written by hand.

Usage: python tests/benchmarks/run_loop.py
"""

import sys

from timing import compare, machine, np

import opscope as ox

TARGET = 2.2
LINKS, TRIPS = 500, 1000

LOOP = f"""
%x = data() : float32[16]
%y = data() : float32[16]
%zero = constant(0)
%one = constant(1)
%trips = constant({TRIPS})
%eight = constant(8) : float32[]
%go = less(%zero, %trips)
%result, %count = while(%go, %x, %zero) as (%v, %i) {{
  %total = sum(%v)
  %small = less(%total, %eight)
  %next = if(%small) {{
    %grown = add(%v, %y)
    yield(%grown)
  }} else {{
    %shrunk = multiply(%v, %y)
    yield(%shrunk)
  }}
  %j = add(%i, %one)
  %again = less(%j, %trips)
  yield(%again, %next, %j)
}}
fetch(%result)
"""


def chain_text(links):
    lines = ["%v0 = data() : float32[16]", "%y = data() : float32[16]"]
    for i in range(links):
        lines += [f"%s{i} = add(%v{i}, %y)", f"%v{i + 1} = tanh(%s{i})"]
    return "\n".join([*lines, f"fetch(%v{links})"])


def chain_by_hand(v, y):
    for _ in range(LINKS):
        v = np.tanh(v + y)
    return v


def loop_by_hand(v, y):
    for _ in range(TRIPS):
        v = v + y if v.sum() < 8 else v * y
    return v


def report(name, unit, count, ours, theirs):
    our_time, their_time, ratio = compare(ours, theirs)
    each = [f"{1e6 * time / count:.2f}" for time in (our_time, their_time)]
    print(f"{name}: {each[0]} us per {unit}, by hand {each[1]}; ratio {ratio:.2f}")
    return ratio


def main():
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 16)).astype("float32")
    chain, loop = ox.Executor(ox.parse(chain_text(LINKS))), ox.Executor(ox.parse(LOOP))
    print(machine())
    ratios = [
        report(
            "chain", "op", 2 * LINKS,
            lambda: chain.run({"v0": x, "y": y})[0], lambda: chain_by_hand(x, y),
        ),
        report(
            "loop", "trip", TRIPS,
            lambda: loop.run({"x": x, "y": y})[0], lambda: loop_by_hand(x, y),
        ),
    ]  # fmt: skip
    return f"A ratio is above the target of {TARGET}." if max(ratios) > TARGET else 0


if __name__ == "__main__":
    sys.exit(main())
