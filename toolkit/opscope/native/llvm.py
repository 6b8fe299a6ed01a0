"""Render a kernel as LLVM IR, which is text. LLVM allocates the registers and picks instructions.

The vectors are written out, as in `<8 x float>`, so nothing depends on an auto-vectoriser. No flag
allows fast maths, so NaN, infinities and signed zeros behave as they do in NumPy.

A kernel is `i64 @kernel(ptr %args)`. `%args` is an array of 64-bit words: those that `HEADER`
names, then the address of each buffer, and then the numbers. It gives 0, or the number of the check
that failed, or -1 after Ctrl-C.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, INT64, DType, is_float, is_signed
from opscope.loops.expressions import Buffer, Expr, Index, Var, apply, constant, number_of, ramp
from opscope.loops.formulas import FROM_LIBRARY, expanded
from opscope.loops.nests import (
    Assign,
    Check,
    For,
    Kernel,
    Statement,
    Store,
    expressions_in,
    statements,
)
from opscope.loops.rendering import Renderer, first_lane

HEADER = ("report", "pool", "threads", "python's thread state")
WORK_BETWEEN_POLLS = 2**24
THOROUGH = "; optimise thoroughly"
"""As the first line. A schedule leaves LLVM little to find in a nest, so its quick passes do. In a
`while` it can do much, such as lifting the check of `d[i]` out of the loop over `j`."""

# For floats, for signed integers and for unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "shift_up": ("", "shl", "shl"),
    "shift_down": ("", "ashr", "lshr"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
_CONVERSIONS = {"bit_cast": "bitcast", "to_integer": "fptosi"}
_OTHERS = {"where": "select", "negative": "fneg"}
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", "rint": "roundeven"}
_INTRINSICS |= {name: name for name in ("sqrt", "copysign", "floor", "ceil", "trunc")}
_WIDE = '"min-legal-vector-width"="512"'  # or on Intel's cores LLVM would use half of each register


def llvm_text(kernel: Kernel) -> str:
    module = _Module(kernel)
    function = _Function(module)
    function.emit(kernel.body)
    module.define("kernel", "", function)
    heading = [THOROUGH] if kernel.has_while else []
    return "\n".join([*heading, *sorted(module.declarations), "", *module.functions])


@cache
def _type(dtype: DType, lanes: int = 1, in_memory: bool = False) -> str:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, f"i{dtype.itemsize * 8}")
    name = "i1" if dtype == BOOL and not in_memory else name
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _family(dtype: DType) -> int:
    return 0 if is_float(dtype) else 1 if is_signed(dtype) else 2


def _suffix(dtype: DType, lanes: int) -> str:
    return f"v{lanes}" * (lanes > 1) + f"{'f' if is_float(dtype) else 'i'}{dtype.itemsize * 8}"


def _all_lanes(lanes: int) -> str:
    return f"<{lanes} x i1> splat (i1 true)"


class _Module:
    def __init__(self, kernel: Kernel) -> None:
        self.buffers, self.numbers = kernel.buffers, kernel.numbers
        self.declarations: set[str] = set()
        self.functions: list[str] = []

    def define(self, name: str, more: str, function: "_Function") -> None:
        """Write two functions. The outer one unpacks `%args`, since only an argument can be marked
        `noalias`: a promise that a store to one buffer never changes another."""
        given = [*(("ptr", x.name) for x in self.buffers), *(("i64", x.name) for x in self.numbers)]
        # Threads reach the buffers through `%args`, so whoever starts them cannot promise.
        mark = "" if function.starts_threads else "noalias "
        own = ", ".join(["ptr %args" + more, *(f"{x} {mark * (x == 'ptr')}%{y}" for x, y in given)])
        lines = [f"define internal i64 @{name}.body({own}) {_WIDE} {{"]
        lines += [*function.start, *function.lines, "  ret i64 0", "}", ""]
        lines += [f"define i64 @{name}(ptr %args{more}) {_WIDE} {{"]
        for position, (kind, each) in enumerate(given, start=len(HEADER)):
            lines += [f"  %{each}.at = getelementptr i64, ptr %args, i64 {position}"]
            lines += [f"  %{each} = load {kind}, ptr %{each}.at"]
        lines += [f"  %status = call i64 @{name}.body({own})", "  ret i64 %status", "}", ""]
        self.functions.append("\n".join(lines))


class _Function(Renderer):
    """Each variable has a slot on the stack. LLVM's first pass turns those into registers."""

    def __init__(self, module: _Module) -> None:
        super().__init__()
        self.module = module
        self.start: list[str] = []
        self.slots: dict[Var, str] = {}
        self.starts_threads = False
        self.fuel = Var("fuel")
        """The work that may yet be done before the next look for Ctrl-C."""

    def do(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def let(self, text: str) -> str:
        self.do(f"{(name := self.fresh('%v'))} = {text}")
        return name

    def call(self, result: str, name: str, arguments: Sequence[str], is_pure: bool = True) -> str:
        """Each argument is a type and a value."""
        types = (x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in arguments)
        promises = " memory(none) nounwind willreturn" if is_pure else ""
        self.module.declarations.add(f"declare {result} @{name}({', '.join(types)}){promises}")
        text = f"call {result} @{name}({', '.join(arguments)})"
        if result != "void":
            return self.let(text)
        self.do(text)
        return ""

    def slot(self, variable: Var) -> str:
        if variable not in self.slots:
            slot = self.slots[variable] = f"%{self.fresh(variable.name + '.')}"
            self.start.append(f"  {slot} = alloca {_type(variable.dtype, variable.lanes)}")
            if variable is self.fuel:
                self.start.append(f"  store i64 0, ptr {slot}")
        return self.slots[variable]

    def widened(self, expr: Expr, lanes: int) -> str:
        """Return a value with this many lanes. A single number is repeated in all of them."""
        if expr.lanes != lanes:
            expr = apply("splat", expr, ramp(lanes), dtype=expr.dtype)
        return self.value(expr)

    def typed(self, expr: Expr, lanes: int = 1) -> str:
        return f"{_type(expr.dtype, lanes)} {self.widened(expr, lanes)}"

    def given(self, text: str, dtype: DType, lanes: int = 1) -> Expr:
        """Return an expression that stands for a value which has been written already."""
        self._known[stand_in := Var("given", None, dtype, lanes)] = text
        return stand_in

    # Expressions

    def compute(self, expr: Expr) -> str:
        op, args, lanes, result = expr.op, expr.args, expr.lanes, _type(expr.dtype, expr.lanes)
        if isinstance(expr, Var):
            if expr in self.module.numbers:
                return f"%{expr.name}"
            return self.let(f"load {result}, ptr {self.slot(expr)}")
        if isinstance(expr, Index):
            return self.polynomial(expr)
        if op in ("constant", "ramp", "splat", "load", "across"):
            return str(getattr(self, op)(expr, *args))
        if (simpler := expanded(expr)) is not None:
            return self.widened(simpler, lanes)
        if op == "cast":
            return self.cast(args[0], expr.dtype)
        operands = [self.typed(each, lanes) for each in args]
        if op in _INSTRUCTIONS:
            instruction = _INSTRUCTIONS[op][_family(args[0].dtype)]
            return self.let(f"{instruction} {operands[0]}, {self.widened(args[1], lanes)}")
        if op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[op]}.{_suffix(expr.dtype, lanes)}"
            return self.call(result, name, operands)
        if op in FROM_LIBRARY:
            name = FROM_LIBRARY[op] + ("f" if expr.dtype.itemsize == 4 else "")
            return self.lane_by_lane(name, expr, operands)
        if op in _CONVERSIONS:
            return self.let(f"{_CONVERSIONS[op]} {operands[0]} to {result}")
        return self.let(f"{_OTHERS[op]} {', '.join(operands)}")

    def polynomial(self, position: Index) -> str:
        """The constant comes last, so that LLVM sees neighbours as one address and an offset."""
        total: Expr | None = None
        for factor, atoms in position.args:
            term, *others = [*atoms, *[constant(factor, INT64)] * (factor != 1 or not atoms)]
            for other in others:
                term = apply("multiply", term, other)
            total = term if total is None else apply("add", total, term)
        return "0" if total is None else self.value(total)

    def constant(self, expr: Expr, *_: Any) -> str:
        number = number_of(expr)
        if is_float(expr.dtype):
            return f"0x{int(np.float64(number).view(np.uint64)):016X}"
        if expr.dtype == BOOL:
            return "true" if number else "false"
        return str(number.view(f"i{number.itemsize}"))  # LLVM writes every integer as signed

    def ramp(self, expr: Expr, lanes: int) -> str:
        return f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>"

    def splat(self, expr: Expr, number: Expr, lanes: Expr) -> str:
        if number_of(number) is not None:
            return f"splat ({self.typed(number)})"
        vector, picks = _type(expr.dtype, expr.lanes), f"<{expr.lanes} x i32> zeroinitializer"
        first = self.let(f"insertelement {vector} poison, {self.typed(number)}, i32 0")
        return self.let(f"shufflevector {vector} {first}, {vector} poison, {picks}")

    def across(self, expr: Expr, op: str, vector: Expr) -> str:
        """Combine the two halves of the vector, and so on until one lane is left."""
        while (lanes := vector.lanes // 2) > 0:
            whole, halves = self.typed(vector, vector.lanes), []
            for start in (0, lanes):
                picks = ", ".join(f"i32 {lane}" for lane in range(start, start + lanes))
                text = f"shufflevector {whole}, {whole}, <{lanes} x i32> <{picks}>"
                half = self.let(text if lanes > 1 else f"extractelement {whole}, i32 {start}")
                halves.append(self.given(half, expr.dtype, lanes))
            vector = apply(op, *halves)
        return self.value(vector)

    def cast(self, x: Expr, dtype: DType) -> str:
        if dtype == BOOL:
            return self.value(x.differs(0))
        bits = [1 if each == BOOL else each.itemsize * 8 for each in (x.dtype, dtype)]
        if is_float(dtype):
            resized = "fpext" if bits[0] < bits[1] else "fptrunc"
            instruction = (resized, "sitofp", "uitofp")[_family(x.dtype)]
        elif bits[0] == bits[1]:
            return self.value(x)
        else:
            instruction = "trunc" if bits[0] > bits[1] else "sext" if is_signed(x.dtype) else "zext"
        return self.let(f"{instruction} {self.typed(x, x.lanes)} to {_type(dtype, x.lanes)}")

    def lane_by_lane(self, name: str, expr: Expr, operands: list[str]) -> str:
        one, many, vector = _type(expr.dtype), _type(expr.dtype, expr.lanes), "poison"
        if expr.lanes == 1:
            return self.call(one, name, operands)
        for lane in range(expr.lanes):
            own = [f"{one} {self.let(f'extractelement {each}, i32 {lane}')}" for each in operands]
            number = self.call(one, name, own)
            vector = self.let(f"insertelement {many} {vector}, {one} {number}, i32 {lane}")
        return vector

    # Memory. Lanes that are not neighbours there need a gather or a scatter, which are far slower.

    def address(self, buffer: Buffer, position: Index) -> tuple[str, bool]:
        """Also say whether the lanes lie apart. Then it is a vector, with an address for each."""
        first = position if position.lanes == 1 else first_lane(position)
        offset = self.typed(position, position.lanes) if first is None else self.typed(first)
        element = _type(buffer.dtype, in_memory=True)
        address = self.let(f"getelementptr {element}, ptr %{buffer.name}, {offset}")
        if first is None:
            return f"<{position.lanes} x ptr> {address}", True
        return f"ptr {address}", False

    def load(self, expr: Expr, buffer: Buffer, position: Index) -> str:
        (address, is_apart), lanes = self.address(buffer, position), position.lanes
        stored = _type(buffer.dtype, lanes, in_memory=True)
        if is_apart:
            name = f"llvm.masked.gather.{_suffix(buffer.dtype, lanes)}.v{lanes}p0"
            arguments = [address, "i32 1", _all_lanes(lanes), f"{stored} poison"]
            value = self.call(stored, name, arguments, is_pure=False)
        else:
            value = self.let(f"load {stored}, {address}, align 1")
        if buffer.dtype == BOOL:  # a byte in memory, and a bit in a register
            return self.let(f"icmp ne {stored} {value}, zeroinitializer")
        return value

    def emit_store(self, buffer: Buffer, position: Index, value: Expr) -> None:
        lanes, stored = position.lanes, _type(buffer.dtype, position.lanes, in_memory=True)
        text = self.typed(value, lanes)
        text = f"{stored} {self.let(f'zext {text} to {stored}')}" if buffer.dtype == BOOL else text
        address, is_apart = self.address(buffer, position)
        if is_apart:
            name = f"llvm.masked.scatter.{_suffix(buffer.dtype, lanes)}.v{lanes}p0"
            self.call("void", name, [text, address, "i32 1", _all_lanes(lanes)], is_pure=False)
        else:
            self.do(f"store {text}, {address}, align 1")

    def emit_prefetch(self, element: Expr) -> None:
        how = ["i32 0", "i32 2", "i32 1"]  # for reading, into the second cache, as data
        self.call("void", "llvm.prefetch.p0", [self.address(*element.args)[0], *how], is_pure=False)

    # Statements

    def emit_assign(self, register: Var, value: Expr) -> None:
        self.do(f"store {self.typed(value, register.lanes)}, ptr {self.slot(register)}")

    def label(self, name: str, after: str) -> None:
        """End the present block of instructions with a jump, and start another."""
        self.do(after)
        self.lines.append(f"{name}:")

    def emit_if(
        self, condition: Expr, body: Sequence[Statement], otherwise: Sequence[Statement]
    ) -> None:
        then, other, end = map(self.fresh, ("then", "else", "end"))
        test = self.typed(condition)
        if body and isinstance(body[-1], Check):  # it deals with an index that is not as usual
            test = f"i1 {self.call('i1', 'llvm.expect.i1', [test, 'i1 false'])}"
        self.label(then, f"br {test}, label %{then}, label %{other}")
        for following, each in ((other, body), (end, otherwise)):
            with self.scope(each):
                self.emit(each)
            self.label(following, f"br label %{end}")

    def emit_while(self, condition: Expr, body: Sequence[Statement]) -> None:
        test, trip, end = map(self.fresh, ("test", "trip", "end"))
        with self.scope([*body, Assign(self.fuel, self.fuel)]):
            self.label(test, f"br label %{test}")
            self.label(trip, f"br {self.typed(condition)}, label %{trip}, label %{end}")
            self.emit(body)
        self.label(end, f"br label %{test}")

    def counting(self, counter: Var, start: Expr, stop: Expr, body: Sequence[Statement]) -> None:
        self.emit([Assign(counter, start)])
        self.emit_while(counter < stop, [*body, Assign(counter, counter + 1)])

    def emit_for(self, counter: Var, body: Sequence[Statement], is_parallel: bool) -> None:
        if not is_parallel:
            return self.counting(counter, constant(0, INT64), counter.extent, body)
        # The body becomes a function for a range of trips, which the runtime hands to threads.
        inner = list(statements([For(counter, body)]))
        read = {x for each in expressions_in([For(counter, body)]) for x in each.free}
        own = {each[0] for each in inner if isinstance(each, Assign | For)}
        captured = [each for each in self.slots if each in read - own]
        task, name, words = _Function(self.module), self.fresh("task"), self.fresh("%captured")
        self.start.append(f"  {words} = alloca i64, i64 {len(captured)}")
        for position, each in enumerate(captured):
            at = f"getelementptr i64, ptr {{}}, i64 {position}"
            self.do(f"store {self.typed(each)}, ptr {self.let(at.format(words))}")
            loaded = task.let(f"load {_type(each.dtype)}, ptr {task.let(at.format('%captured'))}")
            task.emit_assign(each, task.given(loaded, each.dtype))
        task.counting(counter, task.given("%first", INT64), task.given("%stop", INT64), body)
        self.module.define(name, ", ptr %captured, i64 %first, i64 %stop", task)
        self.starts_threads = True
        arguments = ["ptr %args", f"ptr @{name}", f"ptr {words}", self.typed(counter.extent)]
        self.call("void", "opscope_parallel", arguments, is_pure=False)
        return self.forget({each[0] for each in inner if isinstance(each, Store)})

    def leave_unless(self, condition: str, status: int, report: Expr) -> None:
        failed, passed = map(self.fresh, ("failed", "passed"))
        number = self.typed(report)
        self.label(failed, f"br {condition}, label %{passed}, label %{failed}")
        self.do(f"store {number}, ptr %args")
        self.label(passed, f"ret i64 {status}")

    def emit_check(self, condition: Expr, number: int, report: Expr) -> None:
        likely = self.call("i1", "llvm.expect.i1", [self.typed(condition), "i1 true"])
        self.leave_unless(f"i1 {likely}", number, report)

    def emit_poll(self, work: Index) -> None:
        poll, end = map(self.fresh, ("poll", "end"))
        self.emit([Assign(self.fuel, apply("subtract", self.fuel, work))])
        has_fuel = self.call("i1", "llvm.expect.i1", [self.typed(self.fuel >= 0), "i1 true"])
        self.label(poll, f"br i1 {has_fuel}, label %{end}, label %{poll}")
        self.emit([Assign(self.fuel, constant(WORK_BETWEEN_POLLS, INT64))])
        may_go_on = self.call("i1", "opscope_may_go_on", ["ptr %args"], is_pure=False)
        self.leave_unless(f"i1 {may_go_on}", -1, constant(0, INT64))
        self.label(end, f"br label %{end}")
