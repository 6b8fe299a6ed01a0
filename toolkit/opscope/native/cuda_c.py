"""Render a kernel as CUDA C, with a function for each launch. It needs neither CuPy nor a GPU.

The text is what one thread does. A vector is spread over the threads of a warp, so here it looks
like a single number, and only `lane` tells the threads apart.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from opscope.core.dtypes import BOOL, DType, is_float, is_integer, is_signed
from opscope.loops.expressions import Buffer, Expr, Index, Var, apply, constant, number_of
from opscope.loops.formulas import FROM_LIBRARY, expanded
from opscope.loops.nests import Assign, For, Kernel, Nest, Statement, Store, statements
from opscope.loops.rendering import Renderer

OPTIONS = ("--fmad=false",)
"""Or the compiler would round `a * b + c` once, where NumPy rounds twice."""

_TYPES = {
    "bool": "bool", "float32": "float", "float64": "double",
    "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned",
    "uint64": "unsigned long long",
}  # fmt: skip
_SUFFIXES = {"float32": "f", "int64": "LL", "uint32": "U", "uint64": "ULL"}
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "/",
    "shift_up": "<<", "shift_down": ">>", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
    "equal": "==", "not_equal": "!=",
}  # fmt: skip
_WRAPPING = ("add", "subtract", "multiply", "shift_up")
_OWN = "exp expm1 log log1p tanh sqrt copysign floor ceil rint trunc fma"
_FUNCTIONS = FROM_LIBRARY | {name: name for name in _OWN.split()} | {"abs": "fabs"}
"""For floats. Each thread has one number, so a call of CUDA's own costs no vector its speed."""

_BIT_CASTS = {
    ("float32", "int32"): "__float_as_int", ("float64", "int64"): "__double_as_longlong",
    ("int32", "float32"): "__int_as_float", ("int64", "float64"): "__longlong_as_double",
}  # fmt: skip


class Function(NamedTuple):
    """One launch of a kernel."""

    name: str
    loop: For
    lanes: int
    """How many threads share each trip of the loop."""

    buffers: list[Buffer]
    numbers: list[Var]


def cuda_functions(kernel: Kernel) -> list[Function]:
    """The kernel must come from `cuda_schedule`."""
    functions = []
    for number, loop in enumerate(kernel.body, start=1):
        assert isinstance(loop, For)
        parts = [x for each in statements([loop]) for x in each]  # type: ignore[union-attr]
        exprs = [x for x in parts if isinstance(x, Expr)]
        exprs += [x.extent for x in exprs if isinstance(x, Var)]
        used = {x for x in parts if isinstance(x, Buffer)}.union(*(x.free for x in exprs))
        buffers = [each for each in kernel.buffers if each in used]
        own = {each[0] for each in statements([loop]) if isinstance(each, Assign | For)}
        numbers = sorted((x for x in used - own if isinstance(x, Var)), key=lambda x: x.serial)
        lanes = max(x.lanes for x in exprs)
        functions.append(Function(f"kernel{number}", loop, lanes, buffers, numbers))
    return functions


def cuda_text(kernel: Kernel) -> str:
    """The kernel must come from `cuda_schedule`."""
    return "\n".join(_Cuda(each).text() for each in cuda_functions(kernel))


def _literal(number: Any) -> str:
    dtype = number.dtype
    if dtype == BOOL:
        return "true" if number else "false"
    if not np.isfinite(number):
        bits = number.view(f"i{dtype.itemsize}")
        return f"{_BIT_CASTS[bits.dtype.name, dtype.name]}({_literal(bits)})"
    if is_signed(dtype) and number == np.iinfo(dtype).min:
        return f"({_literal(number + 1)} - 1)"  # C reads the digits first, and they do not fit
    # These are the fewest digits that read back as the same float, whatever NumPy's print options.
    digits = float(np.format_float_scientific(number)) if is_float(dtype) else int(number)
    text = f"{digits}{_SUFFIXES.get(dtype.name, '')}"
    return f"({text})" if text.startswith("-") else text


def _is_in_place(body: Sequence[Statement]) -> bool:
    return any(isinstance(each, Store) and each.buffer in each.value.free for each in body)


class _Cuda(Renderer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function, self.indent, self.declared = function, "", set[Var]()

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    @contextmanager
    def braces(self, head: str, body: Sequence[Statement]) -> Iterator[None]:
        self.line(f"{head} {{")
        self.indent += "  "
        with self.scope(body):
            yield
        self.indent = self.indent[:-2]
        self.line("}")

    def text(self) -> str:
        name, loop, lanes, buffers, numbers = self.function
        written = {each.buffer for each in statements([loop]) if isinstance(each, Store)}
        parameters = [self.parameter(each, each in written) for each in buffers]
        parameters += [f"{_TYPES[each.dtype.name]} {self.name(each)}" for each in numbers]
        listed = ",".join(f"\n    {each}" for each in parameters)
        with self.braces(f'extern "C" __global__ void {name}({listed})', ()):
            self.line("const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;")
            self.line("const long long threads = (long long)gridDim.x * blockDim.x;")
            if lanes > 1:
                self.line(f"const long long lane = thread % {lanes};")
            self.emit([loop])
        return "\n".join(self.lines) + "\n"

    def parameter(self, buffer: Buffer, is_written: bool) -> str:
        """A bool is a byte in memory, since C allows its own only the values 0 and 1."""
        kind = _TYPES["uint8" if buffer.dtype == BOOL else buffer.dtype.name]
        return (
            f"{kind}* {buffer.name}" if is_written else f"const {kind}* __restrict__ {buffer.name}"
        )

    # Expressions

    def compute(self, expr: Expr) -> str:
        if isinstance(expr, Var):
            return self.name(expr)
        if (number := number_of(expr)) is not None:
            return _literal(number)
        if isinstance(expr, Index):
            text = self.polynomial(expr)
            return text if text.isalnum() else f"({text})"
        if expr.op == "ramp":
            return "lane"
        if expr.op == "across":
            return self.across(*expr.args)
        is_own = is_float(expr.dtype) and expr.op in _FUNCTIONS
        if not is_own and (simpler := expanded(expr)) is not None:
            return self.value(simpler)
        text = self.operation(expr, expr.dtype)
        self.line(f"const {_TYPES[expr.dtype.name]} {(name := self.fresh())} = {text};")
        return name

    def polynomial(self, position: Index) -> str:
        terms = (
            " * ".join([str(n)] * (n != 1 or not atoms) + [*map(self.value, atoms)])
            for n, atoms in position.args
        )
        return " + ".join(terms).replace("+ -1 * ", "- ").replace("+ -", "- ") or "0"

    def across(self, op: str, vector: Expr) -> str:
        """Each thread combines its number with that of the one 16 lanes away, then 8, and so on."""
        lanes = vector.lanes
        for halvings in range(1, lanes.bit_length()):
            other = apply(
                "shuffle", vector, constant(lanes >> halvings, np.int32), dtype=vector.dtype
            )
            vector = apply(op, vector, other)
        return self.value(vector)

    def operation(self, expr: Expr, dtype: DType) -> str:
        op, args = expr.op, expr.args
        if op == "load":
            return f"{args[0].name}[{self.polynomial(args[1])}]" + " != 0" * (dtype == BOOL)
        operands = [self.value(each) for each in args]
        if op in _WRAPPING and is_integer(dtype):
            # In C only unsigned numbers may wrap, and those narrower than an int become signed.
            unsigned = _TYPES[f"uint{max(dtype.itemsize, 4) * 8}"]
            text = f" {_OPERATORS[op]} ".join(f"({unsigned}){each}" for each in operands)
            return f"({_TYPES[dtype.name]})({text})"
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(operands)
        if op in _FUNCTIONS:
            return f"{_FUNCTIONS[op]}{_SUFFIXES.get(dtype.name, '')}({', '.join(operands)})"
        if op == "bit_cast" and (function := _BIT_CASTS.get((args[0].dtype.name, dtype.name))):
            return f"{function}({operands[0]})"
        if op in ("cast", "bit_cast", "to_integer"):
            return f"({_TYPES[dtype.name]}){operands[0]}"
        return {
            "where": "{} ? {} : {}",
            "negative": "-{}",
            "shuffle": "__shfl_xor_sync(0xffffffff, {}, {})",
        }[op].format(*operands)

    # Statements

    def emit_assign(self, register: Var, value: Expr) -> None:
        kind = "" if register in self.declared else f"{_TYPES[register.dtype.name]} "
        self.declared.add(register)
        text = self.polynomial(value) if isinstance(value, Index) else self.value(value)
        self.line(f"{kind}{self.name(register)} = {text};")

    def emit_store(self, buffer: Buffer, position: Index, value: Expr) -> None:
        text = self.value(value)
        only = "if (lane == 0) " * (position.lanes < self.function.lanes)
        self.line(f"{only}{buffer.name}[{self.polynomial(position)}] = {text};")

    def emit_for(self, counter: Var, body: Sequence[Statement], is_parallel: bool) -> None:
        """If a launch has fewer threads than it could use, each goes on to further trips."""
        i, stop, lanes = self.name(counter), self.polynomial(counter.extent), self.function.lanes
        share = f" / {lanes}" * (lanes > 1)
        first, step = (f"thread{share}", f" += threads{share}") if is_parallel else ("0", "++")
        self.forget({counter})
        with self.braces(f"for (long long {i} = {first}; {i} < {stop}; {i}{step})", body):
            for position, each in enumerate(body, start=1):
                self.emit([each])
                if lanes > 1 and isinstance(each, Nest) and position < len(body):
                    self.line("__syncwarp();")  # the next nest reads what other lanes have stored
            if lanes > 1 and not is_parallel and _is_in_place(body):
                self.line("__syncwarp();")  # and so may the next trip, since tiles can overlap
