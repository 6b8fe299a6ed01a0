"""Random programs with nested if and while, and a naive evaluator to check them against.

The programs are full of what trips an executor up: views, repeated and dead ops, outer values that
are yielded, loops with no trips, mixed dtypes, random draws, and ops that `sim` has no kernel for.
"""

import itertools
import math
import random

import numpy as np

FEEDS = """
%x = data() : float32[3, 3]
%y = data() : float32[3, 3]
%n = data() : int64[]
%w = parameter() : float32[3, 3]
%wide = parameter() : float64[3]
"""

# Each recipe makes %r out of the float32[3, 3] values %a and %b. %t and %u are its own.
RECIPES = [
    "%r = tanh(%a)",
    "%r = sin(%a)",
    "%r = add(%a, %b)",
    "%r = subtract(%a, %b)",
    "%t = multiply(%a, %b)\n%r = tanh(%t)",
    "%t = matmul(%a, %b)\n%r = sin(%t)",
    "%r = transpose(%a)",
    "%r = getitem(%a, key=[::-1])",
    "%t = reshape(%a, shape=[9])\n%u = shape(%b)\n%r = reshape(%t, shape=%u)",
    "%t = flatten(%a)\n%r = reshape_like(%t, %b)",
    "%t = getitem(%b, key=[1])\n%r = setitem(%a, %t, key=[:, 0])",
    "%t = getitem(%a, key=[0])\n%r = broadcast_to(%t, shape=[3, 3])",
    "%t = add(%a, %wide)\n%r = cast(%t, dtype=float32)",
    "%t = constant(0.5) : float32[]\n%u = cos(%t)\n%r = multiply(%a, %u)",
    "%t, %u = split(%a, sizes=[1, 2])\n%r = concatenate([%u, %t])",
    "%t = array_new()\n%u = array_write(%t, %a)\n%r = array_read(%u, index=-1)",
    "%r = erf(%a)",
    "%t = cumsum(%a, axis=1)\n%r = tanh(%t)",
    "%t = uniform(shape=[3, 3])\n%r = multiply(%a, %t)",
]


class Writer:
    recipes = RECIPES

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.lines = FEEDS.strip().splitlines()

    def name(self):
        return f"%v{next(self.numbers)}"

    def pick(self, visible):
        return self.random.choice(visible[-3:] if self.random.random() < 0.6 else visible)

    def picks(self, visible, count):
        return ", ".join(self.pick(visible) for _ in range(count))

    def emit(self, call):
        name = self.name()
        self.lines.append(f"{name} = {call}")
        return name

    def block(self, visible, depth):
        visible = list(visible)
        for _ in range(self.random.randint(0 if depth else 4, 4 if depth else 10)):
            nests = depth < 3 and self.random.random() < 0.3
            write = self.random.choice([self.branch, self.loop]) if nests else self.recipe
            visible += write(visible, depth)
        return visible

    def recipe(self, visible, depth):
        names = {"a": self.pick(visible), "b": self.pick(visible)}
        names |= {letter: self.name() for letter in "tur"}
        text = self.random.choice(self.recipes)
        for letter, name in names.items():
            text = text.replace(f"%{letter}", name)
        self.lines += text.splitlines()
        return [names["r"]]

    def branch(self, visible, depth):
        corner = self.emit(f"getitem({self.pick(visible)}, key=[0, 1])")
        limit = self.emit("constant(0.123) : float32[]")
        condition = self.emit(f"greater({corner}, {limit})")
        results = [self.name() for _ in range(self.random.randint(1, 3))]
        self.lines.append(f"{', '.join(results)} = if({condition}) {{")
        for closing in ("} else {", "}"):
            inner = self.block(visible, depth + 1)
            self.lines += [f"yield({self.picks(inner, len(results))})", closing]
        return results

    def loop(self, visible, depth):
        count = self.random.randint(1, 3)
        limit = self.random.choice(["%n", None]) or self.emit(f"constant({count - 1})")
        zero = self.emit("constant(0)")
        go = self.emit(f"less({zero}, {limit})")
        results, arguments = ([self.name() for _ in range(count + 1)] for _ in range(2))
        call = f"while({go}, {zero}, {self.picks(visible, count)})"
        self.lines.append(f"{', '.join(results)} = {call} as ({', '.join(arguments)}) {{")
        inner = self.block(visible + arguments[1:], depth + 1)
        counter = self.emit(f"add({arguments[0]}, {self.emit('constant(1)')})")
        again = self.emit(f"less({counter}, {limit})")
        self.lines += [f"yield({again}, {counter}, {self.picks(inner, count)})", "}"]
        return results[1:]


def program_text(seed):
    writer = Writer(seed)
    visible = writer.block(["%w", "%x", "%y"], 0)
    return "\n".join([*writer.lines, f"fetch({writer.picks(visible, 3)})"])


def inputs(seed):
    """Return the feeds and the parameters."""
    generator = np.random.default_rng(seed)
    x, y, w = generator.standard_normal((3, 3, 3)).astype("float32")
    return {"x": x, "y": y, "n": np.int64(seed % 4)}, {"w": w, "wide": generator.random(3)}


def _setitem(x, value, key):
    x = x.copy()
    x[tuple(key)] = value
    return x


MEANINGS = {
    "getitem": lambda x, key: x[tuple(key)],
    "setitem": _setitem,
    "reshape": lambda x, shape: x.reshape(shape),
    "reshape_like": lambda x, like: x.reshape(like.shape),
    "flatten": np.ravel,
    "cast": lambda x, dtype: x.astype(dtype),
    "constant": lambda value: value,
    "erf": lambda x: np.vectorize(math.erf)(x).astype(x.dtype),
    "uniform": lambda shape: np.random.uniform(0, 1, shape).astype("float32"),
    "array_new": lambda: (),
    "array_write": lambda array, item: (*array, item),
    "array_read": lambda array, index: array[index],
}


def evaluate(block, values):
    """Run a block with no scopes, no passes and no freeing. `values` maps names to arrays."""

    def read(item):
        if isinstance(item, list):
            return [read(each) for each in item]
        return values[item.name] if type(item).__name__ == "Value" else item

    for op in block.ops:
        arguments = read(op.inputs)
        if op.name in ("yield", "fetch"):
            return arguments
        if op.name in ("data", "parameter"):
            continue
        if op.name == "if":
            results = evaluate(op.blocks[0 if arguments[0] else 1], dict(values))
        elif op.name == "while":
            go, *results = arguments
            names = [argument.name for argument in op.blocks[0].arguments]
            while go:
                go, *results = evaluate(
                    op.blocks[0], values | dict(zip(names, results, strict=True))
                )
        elif op.name == "split":
            results = np.split(arguments[0], np.cumsum(op.attributes["sizes"])[:-1])
        else:
            function = MEANINGS.get(op.name) or getattr(np, op.name)
            results = [function(*arguments, **{k: read(v) for k, v in op.attributes.items()})]
        values.update(zip((result.name for result in op.results), results, strict=True))
    raise AssertionError("a block must end with yield or fetch")
