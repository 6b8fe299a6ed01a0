"""Render a kernel as Python. It is slow, and it runs: tests take it as what a kernel means.

A buffer is a flat NumPy array, a number is a NumPy scalar, and a vector is a short array.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from opscope.core.dtypes import BOOL, INT64, is_float
from opscope.loops.expressions import Buffer, Expr, Index, Var, number_of, walk
from opscope.loops.nests import Assign, Kernel, Statement, expressions_in, statements
from opscope.loops.rendering import Renderer, first_lane

LONGEST_IN_LINE, LONGEST_START = 60, 12

# How tightly Python binds each kind of expression.
COMPARISON, BITS, SUM, PRODUCT, SIGN, ATOM = range(6)
_OPERATORS = {
    "add": ("+", SUM), "subtract": ("-", SUM),
    "multiply": ("*", PRODUCT), "divide": ("/", PRODUCT), "quotient": ("//", PRODUCT),
    "bitwise_and": ("&", BITS), "bitwise_or": ("|", BITS), "bitwise_xor": ("^", BITS),
    "equal": ("==", COMPARISON), "not_equal": ("!=", COMPARISON),
    "less": ("<", COMPARISON), "less_equal": ("<=", COMPARISON),
    "greater": (">", COMPARISON), "greater_equal": (">=", COMPARISON),
}  # fmt: skip
_DEFINITIONS = {
    "parallel": "parallel = range  # threads share these trips",
    "erf": "def erf(x): return np.vectorize(math.erf, [x.dtype])(x)[()]",
    "erfc": "def erfc(x): return np.vectorize(math.erfc, [x.dtype])(x)[()]",
}


def python_text(kernel: Kernel) -> str:
    """Return a module that defines `kernel`, with what that needs to import.

    The function returns nothing, or else the number of a check that failed and its report."""
    writer = _Python(kernel.body)
    arguments = [*(each.name for each in kernel.buffers), *map(writer.name, kernel.numbers)]
    writer.suite(f"def kernel({', '.join(arguments)}):", kernel.body)
    function = "\n".join(writer.lines) + "\n"
    head = _imports(set(re.findall(r"\w+", function)))
    return "\n".join([*head, *[""] * bool(head), function])


def _imports(words: set[str]) -> list[str]:
    dtypes = ", ".join(sorted(x for x in words if re.fullmatch(r"(float|u?int)\d+", x)))
    needs_math = not words.isdisjoint(["erf", "erfc"])
    return [
        *["import math"] * needs_math,
        *["import numpy as np"] * (needs_math or "np" in words),
        *[f"from numpy import {dtypes}"] * bool(dtypes),
        *(line for name, line in _DEFINITIONS.items() if name in words),
    ]


def body_text(body: Sequence[Statement]) -> str:
    (writer := _Python(body)).emit(body)
    return "\n".join(writer.lines)


def python_function(kernel: Kernel) -> Callable[..., Any]:
    names: dict[str, Any] = {}
    exec(python_text(kernel), names)  # it holds only names of our own, and numbers
    function: Callable[..., Any] = names["kernel"]
    return function


def _literal(number: Any) -> str:
    return str(number).replace("inf", "np.inf").replace("nan", "np.nan")


class _Python(Renderer):
    def __init__(self, body: Sequence[Statement]) -> None:
        super().__init__()
        roots = expressions_in(body)
        self._roots = set(roots)
        self._uses = Counter([*roots, *(part for each in walk(*roots) for part in each.parts)])
        assigned = (each.register for each in statements(body) if isinstance(each, Assign))
        self._registers = {each for each in assigned if each.extent.number == 0}
        self._indent = ""

    def name(self, variable: Var) -> str:
        """Tiles of `j` within tiles of it are `jjj`."""
        return re.sub(r"^(.)\1{3}", r"\1" * 3, super().name(variable))

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def suite(self, head: str, body: Sequence[Statement]) -> None:
        self.line(head)
        self._indent, start = self._indent + "    ", len(self.lines)
        with self.scope(body):
            self.emit(body)
        if len(self.lines) == start:
            self.line("pass")
        self._indent = self._indent[:-4]

    def compute(self, expr: Expr) -> str:
        text = self.text(expr)
        is_slight = not expr.parts or isinstance(expr, Index) or number_of(expr) is not None
        is_slight |= expr.op == "load" and len(text) <= LONGEST_START
        is_shared = self._uses[expr] > 1 or text.startswith(("min(", "max("))
        is_long = len(text) > LONGEST_IN_LINE and expr not in self._roots
        if (is_shared and not is_slight) or is_long:
            self.line(f"{(name := self.fresh())} = {text}")
            return name
        return text

    def binding(self, expr: Expr) -> int:
        if self.value(expr).isidentifier():
            return ATOM
        if isinstance(expr, Index):
            if len(expr.args) != 1:
                return SUM if expr.args else ATOM
            [(factor, atoms)] = expr.args
            if not atoms:
                return ATOM if factor > 0 else SIGN
            return self.binding(atoms[0]) if (factor, len(atoms)) == (1, 1) else PRODUCT
        if expr.op in _OPERATORS:
            return _OPERATORS[expr.op][1]
        return {"fma": SUM, "negative": SIGN}.get(expr.op, ATOM)

    def operand(self, expr: Expr, least: int = ATOM, beside: Expr | None = None) -> str:
        """Put it in brackets unless it binds this tightly. Beside a NumPy number a Python one takes
        its dtype, so there a constant needs none."""
        is_bare = expr.op == "constant" and expr.dtype != BOOL
        if is_bare and beside is not None and self.is_numpy(beside) and beside.dtype == expr.dtype:
            return _literal(number_of(expr))
        text = self.value(expr)
        return text if self.binding(expr) >= least else f"({text})"

    def is_numpy(self, expr: Expr) -> bool:
        """Counters and sizes are Python's integers, and so may be what is made of them."""
        is_typed = expr.dtype != INT64 or expr.op in ("load", "cast") or expr in self._registers
        return is_typed and expr.op != "constant"

    def infix(self, op: str, a: Expr, b: Expr) -> str:
        """Floats round, so the brackets of `a + (b + c)` stay. Some others do for the reader."""
        sign, level = _OPERATORS[op]
        if level == COMPARISON and b.op == "constant" and a.dtype == b.dtype == INT64:
            return f"{self.operand(a, SUM)} {sign} {number_of(b)}"
        left, right = {COMPARISON: (SUM, SUM), BITS: (SIGN, SIGN)}.get(level, (level, level + 1))
        return f"{self.operand(a, left, b)} {sign} {self.operand(b, right, a)}"

    def text(self, expr: Expr) -> str:
        op, args = expr.op, expr.args
        if isinstance(expr, Var):
            return self.name(expr)
        if isinstance(expr, Index):
            if len(args) == 1 and args[0][0] == 1 == len(expr.parts):
                return self.value(expr.parts[0])
            # The longest strides come first, as the axes of an array do.
            ordered = sorted(args, key=lambda term: (not term[1], -len(term[1]), -term[0]))
            terms = (
                " * ".join([str(n)] * (n != 1 or not x) + [*map(self.operand, x)])
                for n, x in ordered
            )
            return " + ".join(terms).replace("+ -1 * ", "- ").replace("+ -", "- ") or "0"
        if op == "constant":
            text = _literal(number_of(expr))
            return f"np.{text}_" if expr.dtype == BOOL else f"{expr.dtype}({text})"
        if op == "load":
            return self.element(*args)
        if op == "ramp":
            return f"np.arange({args[0]})"
        if op == "across":
            same = "" if is_float(expr.dtype) else f", dtype={expr.dtype}"  # or NumPy would widen
            return f"np.{args[0]}.reduce({self.value(args[1])}{same})"
        if op == "fma":
            return f"{self.operand(args[2], SUM)} + {self.infix('multiply', *args[:2])}"
        if op == "negative":
            return f"-{self.operand(args[0])}"
        if op in _OPERATORS:
            return self.infix(op, *args)
        if op == "cast":
            # A scalar type refuses a number that it cannot hold, where `astype` wraps around.
            is_size = isinstance(args[0], Index) and (args[0].number or -1) > 0
            is_held = args[0].dtype == BOOL or (is_size and expr.dtype.itemsize == 8)
            if is_float(expr.dtype) or is_held:
                return f"{expr.dtype}({self.value(args[0])})"
            is_numpy = self.is_numpy(args[0])
            source = self.operand(args[0]) if is_numpy else f"int64({self.value(args[0])})"
            return f"{source}.astype({expr.dtype})"
        *first, last = args
        others = [last] * len(first) + first[-1:] or [None]
        pairs = zip(args, others, strict=True)
        listed = ", ".join(self.operand(x, COMPARISON, other) for x, other in pairs)
        if op in ("minimum", "maximum") and isinstance(args[0], Index) and expr.lanes == 1:
            return f"{op[:3]}({listed})"
        return f"{op}({listed})" if op in _DEFINITIONS else f"np.{op}({listed})"

    def element(self, buffer: Buffer, position: Index) -> str:
        if position.lanes == 1 or (first := first_lane(position)) is None:
            return f"{buffer.name}[{self.value(position)}]"
        if len(start := self.value(first)) > LONGEST_START:
            self.line(f"{(name := self.fresh('at'))} = {start}")
            self._known[first] = start = name
        stop = f"{start} + {position.lanes}"
        if not start.isidentifier():
            stop = self.value(first + position.lanes)
        return f"{buffer.name}[{start} : {stop}]"

    def emit_assign(self, register: Var, value: Expr) -> None:
        text = self.value(value)
        if value.lanes < register.lanes:
            text = f"np.full({register.lanes}, {text})"
        elif isinstance(value, Index) and register.extent.number == 0:
            text = f"int64({text})"
        self.line(f"{self.name(register)} = {text}")

    def emit_store(self, buffer: Buffer, position: Index, value: Expr) -> None:
        text = self.value(value)
        self.line(f"{self.element(buffer, position)} = {text}")

    def emit_check(self, condition: Expr, number: int, report: Expr) -> None:
        self.line(f"if not {self.value(condition)}: return {number}, {self.value(report)}")

    def emit_poll(self, work: Index) -> None:
        """Python looks for Ctrl-C by itself."""

    def emit_for(self, counter: Var, body: Sequence[Statement], is_parallel: bool) -> None:
        trips = f"{'parallel' if is_parallel else 'range'}({self.value(counter.extent)})"
        self.forget({counter})
        outside = dict(self._names)
        self.suite(f"for {self.name(counter)} in {trips}:", body)
        self._names = outside  # so the next loop has an `i` and a `total` again

    def emit_if(
        self, condition: Expr, body: Sequence[Statement], otherwise: Sequence[Statement]
    ) -> None:
        is_denial = condition.op == "invert" and condition.dtype == BOOL
        test = f"not {self.value(condition.args[0])}" if is_denial else self.value(condition)
        self.suite(f"if {test}:", body)
        if otherwise:
            self.suite("else:", otherwise)

    def emit_while(self, condition: Var, body: Sequence[Statement]) -> None:
        self.suite(f"while {self.name(condition)}:", body)
