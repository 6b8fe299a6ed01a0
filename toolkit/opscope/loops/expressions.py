"""Expressions: the arithmetic in a loop's body, on single numbers or on vectors of them.

An expression never changes, and each is made only once. So two that are alike are the same object,
and a renderer computes whatever is shared only once.

An `Index` is an expression that is kept as a polynomial. That is what lets a schedule ask how far
apart two neighbouring elements are:

>>> i, j, n = Var("i"), Var("j"), Var("n")
>>> position = index(i) * n + j
>>> position.stride(i) is index(n), position.stride(j).number
(True, 1)
>>> substitute(position, {i: 2, n: 10}) is index(j) + 20
True
"""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, INT64, DType

_MADE: weakref.WeakValueDictionary[Any, "Expr"] = weakref.WeakValueDictionary()
_serials = itertools.count()
_COMPARING = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def _operator(op: str, is_reflected: bool = False) -> Callable[["Expr", Any], "Expr"]:
    return lambda a, b: apply(op, b, a) if is_reflected else apply(op, a, b)


class Expr:
    """`op` is the name of a NumPy ufunc, or else `where`, `cast`, `fma`, `load` and a few more."""

    __slots__ = ("op", "dtype", "args", "lanes", "free", "serial", "__weakref__")
    __array_ufunc__ = None

    def __init__(self, op: str, dtype: DType, args: tuple[Any, ...]) -> None:
        self.op, self.dtype, self.args, self.serial = op, dtype, args, next(_serials)
        parts = self.parts
        self.lanes: int = 1 if op == "across" else max((x.lanes for x in parts), default=1)
        """How many numbers it is. A single one stands for the same number in every lane."""

        self.free: frozenset[Any] = frozenset().union(*(each.free for each in parts))
        """The variables and the buffers that it reads."""

    @property
    def parts(self) -> list["Expr"]:
        return [each for each in self.args if isinstance(each, Expr)]

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__, __xor__ = map(_operator, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __lt__, __le__, __gt__, __ge__, equals, differs = map(_operator, _COMPARING)

    def __neg__(self) -> "Expr":
        return apply("negative", self)

    def __invert__(self) -> "Expr":
        return apply("invert", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)


class Var(Expr):
    """A loop's counter with its `extent`, an open size with one run's value, or a register."""

    __slots__ = ("name", "extent", "hint")

    def __init__(
        self, name: str, extent: Any = None, dtype: DType = INT64, lanes: int = 1, hint: int = 0
    ) -> None:
        super().__init__("var", dtype, ())
        self.name, self.lanes, self.free, self.hint = name, lanes, frozenset([self]), hint
        self.extent: Index = index(0 if extent is None else extent)


class Buffer:
    """A stretch of memory. Positions in it count elements, and not bytes."""

    def __init__(self, name: str, dtype: DType, size: Any = 0) -> None:
        self.name, self.dtype, self.size = name, dtype, index(size)

    def nbytes(self, sizes: Mapping[Var, int]) -> int:
        """Return how large it is in a call with these open sizes."""
        return int(value_of(self.size, sizes) * self.dtype.itemsize)


Terms = tuple[tuple[int, tuple[Expr, ...]], ...]


class Index(Expr):
    """A sum of terms. Each is a whole number times some *atoms*: any other integer expressions."""

    __slots__ = ()
    args: Terms

    @property
    def parts(self) -> list[Expr]:
        return [atom for _, atoms in self.args for atom in atoms]

    @property
    def number(self) -> int | None:
        """Its value, if it has no atoms."""
        return None if self.parts else sum(factor for factor, _ in self.args)

    def stride(self, atom: Expr) -> "Index | None":
        """Return how much it grows when the atom does by 1, or None if that varies."""
        # The atom may also be inside another, as in `min(i, 6)`. Any vector has a ramp inside it.
        others = (x for x in self.parts if x is not atom)
        is_hidden = any(atom in x.free or (x.lanes > 1 and atom.lanes > 1) for x in others)
        if is_hidden or any(atoms.count(atom) > 1 for _, atoms in self.args):
            return None
        having = ((n, atoms) for n, atoms in self.args if atom in atoms)
        return _polynomial((n, tuple(x for x in atoms if x is not atom)) for n, atoms in having)

    def __add__(self, other: Any) -> "Index":
        return _polynomial([*self.args, *index(other).args])

    def __mul__(self, other: Any) -> "Index":
        return _polynomial((m * n, a + b) for m, a in self.args for n, b in index(other).args)

    def __sub__(self, other: Any) -> "Index":
        return self + index(other) * -1

    def __floordiv__(self, other: Any) -> "Index":
        """Neither may be negative."""
        if (divisor := index(other).number) and not any(n % divisor for n, _ in self.args):
            return _polynomial((n // divisor, atoms) for n, atoms in self.args)
        return index(apply("quotient", self, index(other)))

    __radd__, __rmul__ = __add__, __mul__


def _made(op: str, dtype: DType, args: tuple[Any, ...]) -> Expr:
    """Return the one expression that has these parts."""
    if (found := _MADE.get(key := (op, dtype, args))) is None:
        found = _MADE[key] = (Index if op == "index" else Expr)(op, dtype, args)
        if op == "load":
            found.free |= {args[0]}
        elif op == "ramp":
            found.lanes = args[0]
    return found


def _polynomial(terms: Iterable[tuple[int, tuple[Expr, ...]]]) -> Index:
    sums: dict[tuple[Expr, ...], int] = {}
    for factor, atoms in terms:
        atoms = tuple(sorted(atoms, key=lambda atom: atom.serial)) if atoms[1:] else atoms
        sums[atoms] = sums.get(atoms, 0) + factor
    ordered = sorted(sums.items(), key=lambda term: [x.serial for x in term[0]] or [math.inf])
    made = _made("index", INT64, tuple((n, atoms) for atoms, n in ordered if n))
    assert isinstance(made, Index)
    return made


def index(thing: Any) -> Index:
    if isinstance(thing, Index):
        return thing
    if isinstance(thing, Expr) and thing.op != "constant":
        return _polynomial([(1, (thing,))])
    return _polynomial([(int(number_of(thing) if isinstance(thing, Expr) else thing), ())])


def product(sizes: Iterable[Any]) -> Index:
    return math.prod(sizes, start=index(1))


def constant(number: Any, dtype: Any) -> Expr:
    """It is known by its bytes, since to Python 0.0 equals -0.0 and NaN does not equal NaN."""
    with np.errstate(all="ignore"):
        data = np.asarray(number).astype(dtype).tobytes()
    return _made("constant", np.dtype(dtype), (data,))


def number_of(expr: Expr) -> Any:
    """Return the NumPy scalar that an expression is, or None if only a run can tell."""
    if isinstance(expr, Index):
        return None if expr.number is None else np.int64(expr.number)
    return np.frombuffer(expr.args[0], expr.dtype)[0] if expr.op == "constant" else None


def load(buffer: Buffer, position: Any) -> Expr:
    return _made("load", buffer.dtype, (buffer, index(position)))


def ramp(lanes: int) -> Expr:
    """The vector `[0, 1, 2, ...]`, which takes the place of a vectorised loop's counter."""
    return _made("ramp", INT64, (lanes,))


def across(op: str, vector: Expr) -> Expr:
    """Combine the lanes of a vector into one number."""
    return _made("across", vector.dtype, (op, vector))


_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "minimum": min,
    "maximum": max,
    "quotient": lambda a, b: a // b,
}


def apply(op: str, *args: Any, dtype: Any = None) -> Expr:
    """A Python number takes the dtype of the last expression among the arguments."""
    like = next(each for each in reversed(args) if isinstance(each, Expr)).dtype
    args = tuple(each if isinstance(each, Expr) else constant(each, like) for each in args)
    if op in _ON_SIZES and all(isinstance(x, Index) and x.number is not None for x in args):
        return index(_ON_SIZES[op](*(each.number for each in args)))
    dtype = np.dtype(dtype or (BOOL if op in _COMPARING else like))
    return _made(op, dtype, args)


def where(condition: Expr, a: Any, b: Any) -> Expr:
    return apply("where", condition, a, b)


def cast(x: Expr, dtype: Any) -> Expr:
    return x if x.dtype == dtype else apply("cast", x, dtype=dtype)


def substitute(expr: Expr, new: Mapping[Expr, Any], done: dict[Expr, Any] | None = None) -> Any:
    """Put other things in the places of variables or of loads. Calls may share what is `done`."""
    touched = frozenset().union(*(x.free if x.op == "var" else x.args[:1] for x in new))
    done = {} if done is None else done
    done |= {old: x if isinstance(x, Expr) else index(x) for old, x in new.items()}

    def is_due(x: Expr) -> bool:
        return x not in done and not touched.isdisjoint(x.free)

    for x in parts_first(expr, lambda x: [*filter(is_due, x.parts)]) if is_due(expr) else ():
        if isinstance(x, Index):
            terms = (product(done.get(y, y) for y in atoms) * n for n, atoms in x.args)
            done[x] = _polynomial(term for each in terms for term in each.args)
        elif x.op != "var":
            args = tuple(done.get(each, each) for each in x.args)
            done[x] = apply(x.op, *args) if x.op in _ON_SIZES else _made(x.op, x.dtype, args)
    return done.get(expr, expr)


def parts_first(expr: Expr, parts_of: Callable[[Expr], list[Expr]]) -> Iterator[Expr]:
    """Yield each part once, before what needs it. A long chain of ops is too deep for recursion."""
    stack, seen = [(expr, iter(parts_of(expr)))], {expr}
    while stack:
        if (part := next(stack[-1][1], None)) is None:
            yield stack.pop()[0]
        elif part not in seen:
            seen.add(part)
            stack.append((part, iter(parts_of(part))))


def walk(*exprs: Expr) -> Iterator[Expr]:
    """Yield each part of some expressions once."""
    todo, seen = list(exprs), set(exprs)
    for expr in todo:  # it grows as it is read
        yield expr
        new = [each for each in dict.fromkeys(expr.parts) if each not in seen]
        seen.update(new)
        todo += new


def value_of(size: Expr, sizes: Mapping[Var, int] | None = None) -> int:
    """Work out a size for one run. By default that is the run which the kernel was built for."""
    if isinstance(size, Var):
        return size.hint if sizes is None else sizes[size]
    if isinstance(size, Index):
        return sum(n * math.prod(value_of(x, sizes) for x in atoms) for n, atoms in size.args)
    return _ON_SIZES[size.op](*(value_of(each, sizes) for each in size.args))
