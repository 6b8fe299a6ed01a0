"""Render a kernel as Python. It is slow, and it runs: tests take it as what a kernel means.

A buffer is a flat NumPy array, a number is a NumPy scalar, and a vector is a short array.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL
from opscope.loops.expressions import Buffer, Expr, Index, Var, number_of, walk
from opscope.loops.nests import Kernel, Statement, statements
from opscope.loops.rendering import Renderer, first_lane

LONGEST_IN_LINE = 70
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "//",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "equal": "==", "not_equal": "!=",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip


def python_text(kernel: Kernel) -> str:
    """The function returns nothing, or else the number of a check that failed and its report."""
    writer = _Python(kernel.body)
    arguments = [*(each.name for each in kernel.buffers), *map(writer.name, kernel.numbers)]
    writer.suite(f"def kernel({', '.join(arguments)}):", kernel.body)
    return "\n".join(writer.lines) + "\n"


def body_text(body: Sequence[Statement]) -> str:
    (writer := _Python(body)).emit(body)
    return "\n".join(writer.lines)


def python_function(kernel: Kernel) -> Callable[..., Any]:
    def of_math(function: Callable[[float], float]) -> Callable[[Any], Any]:
        return lambda x: np.vectorize(function, [x.dtype])(x)[()]

    names: dict[str, Any] = {name: getattr(np, name) for name in np.sctypeDict if hasattr(np, name)}
    names |= {"np": np, "erf": of_math(math.erf), "erfc": of_math(math.erfc), "parallel": range}
    names["where"] = lambda condition, a, b: np.asarray(np.where(condition, a, b))[()]
    exec(python_text(kernel), names)  # it holds only names of our own, and numbers
    function: Callable[..., Any] = names["kernel"]
    return function


class _Python(Renderer):
    def __init__(self, body: Sequence[Statement]) -> None:
        super().__init__()
        roots = [x for each in statements(body) for x in each if isinstance(x, Expr)]  # type: ignore[union-attr]
        self._uses = Counter([*roots, *(part for each in walk(*roots) for part in each.parts)])
        self._indent = ""

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def suite(self, head: str, body: Sequence[Statement], loop: Sequence[Statement] = ()) -> None:
        self.line(head)
        self._indent, start = self._indent + "    ", len(self.lines)
        with self.scope(loop or body):
            self.emit(body)
        if len(self.lines) == start:
            self.line("pass")
        self._indent = self._indent[:-4]

    def compute(self, expr: Expr) -> str:
        text = self.text(expr)
        is_slight = not expr.parts or isinstance(expr, Index) or number_of(expr) is not None
        is_shared = self._uses[expr] > 1 or text.startswith(("min(", "max("))
        if (is_shared and not is_slight) or len(text) > LONGEST_IN_LINE:
            self.line(f"{(name := self.fresh())} = {text}")
            return name
        return text

    def operand(self, expr: Expr) -> str:
        text = self.value(expr)
        is_open = expr.op in (*_OPERATORS, "fma", "negative") or isinstance(expr, Index)
        return f"({text})" if is_open and not text.isalnum() else text

    def text(self, expr: Expr) -> str:
        op, args = expr.op, expr.args
        if isinstance(expr, Var):
            return self.name(expr)
        if isinstance(expr, Index):
            terms = (
                " * ".join([str(n)] * (n != 1 or not x) + [*map(self.operand, x)]) for n, x in args
            )
            return " + ".join(terms).replace("+ -1 * ", "- ").replace("+ -", "- ") or "0"
        if op == "constant":
            number = number_of(expr)
            text = str(number) if np.isfinite(number) else f'"{number}"'
            return f"np.{text}_" if expr.dtype == BOOL else f"{expr.dtype}({text})"
        if op == "load":
            return self.element(*args)
        if op == "ramp":
            return f"np.arange({args[0]})"
        if op == "across":
            return f"np.{args[0]}.reduce({self.value(args[1])}, dtype={expr.dtype})"
        if op == "fma":
            return f"{self.operand(args[2])} + {self.operand(args[0])} * {self.operand(args[1])}"
        if op == "negative":
            return f"-{self.operand(args[0])}"
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(map(self.operand, args))
        listed = ", ".join(map(self.value, args))
        if op == "cast":
            is_plain = isinstance(args[0], Index) and expr.lanes == 1
            return (
                f"{expr.dtype}({listed})"
                if is_plain
                else f"{self.operand(args[0])}.astype({expr.dtype})"
            )
        if op in ("minimum", "maximum") and isinstance(args[0], Index) and expr.lanes == 1:
            return f"{op[:3]}({listed})"
        return f"{op}({listed})" if op in ("where", "erf", "erfc") else f"np.{op}({listed})"

    def element(self, buffer: Buffer, position: Index) -> str:
        if position.lanes == 1 or (first := first_lane(position)) is None:
            return f"{buffer.name}[{self.value(position)}]"
        return f"{buffer.name}[{self.value(first)} : {self.value(first + position.lanes)}]"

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
        self.line(f"if not {self.operand(condition)}: return {number}, {self.value(report)}")

    def emit_poll(self, work: Index) -> None:
        """Python looks for Ctrl-C by itself."""

    def emit_for(self, counter: Var, body: Sequence[Statement], is_parallel: bool) -> None:
        trips = f"{'parallel' if is_parallel else 'range'}({self.value(counter.extent)})"
        self.forget({counter})
        self.suite(f"for {self.name(counter)} in {trips}:", body)

    def emit_if(
        self, condition: Expr, body: Sequence[Statement], otherwise: Sequence[Statement]
    ) -> None:
        self.suite(f"if {self.value(condition)}:", body)
        if otherwise:
            self.suite("else:", otherwise)

    def emit_while(self, condition: Var, body: Sequence[Statement]) -> None:
        self.suite(f"while {self.name(condition)}:", body)
