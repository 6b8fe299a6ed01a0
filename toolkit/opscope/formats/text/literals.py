"""Read the parts of program text that hold no operations: types, numbers, strings, constants."""

import json
import re
from typing import Any

import numpy as np

from opscope.core.dtypes import (
    BOOL,
    DTYPE_NAMES,
    DType,
    array_of,
    as_dtype,
    is_bfloat16,
    is_integral,
)
from opscope.core.errors import OpscopeError, did_you_mean
from opscope.core.payloads import PAYLOADS
from opscope.core.place import Place
from opscope.formats.text.lexer import Token, Tokens
from opscope.ir.types import MAX_RANK, Dims, NamedShape, Type, shape_text
from opscope.ops.size_names import is_size_name

_CONSTANTS = {"True": True, "False": False, "None": None, "true": True, "false": False}
WORDS = (*_CONSTANTS, *DTYPE_NAMES)
_is_size = re.compile(r"\?|[0-9]{1,18}").fullmatch


def read_type(tokens: Tokens) -> Type:
    """Read `float32[?, 4]`, `int64[]`, `bool[*]` or `array<float32>`, and perhaps `@sim:0`."""
    payload = next((each for each in PAYLOADS.values() if tokens.accept(each.spelling)), None)
    if payload is not None and not payload.is_uniform:
        return Type(BOOL, kind=payload.kind)  # it has no dtype, and any one will do for that
    if payload is not None:
        tokens.expect("<", f" after {payload.spelling}")
        dtype = _read_dtype(tokens)
        result = Type(dtype, _read_shape(tokens) if payload.is_tensor else None, kind=payload.kind)
        tokens.expect(">")
    else:
        result = Type(_read_dtype(tokens), _read_shape(tokens))
    if tokens.next.kind != "place":
        return result
    token = tokens.take()
    try:
        name = token._replace(text=token.text[1:])
        return result.on(Place(string_of(tokens, name) if name.text[0] == '"' else name.text))
    except OpscopeError as error:
        tokens.fail(str(error), token)


def _read_dtype(tokens: Tokens) -> DType:
    token = tokens.expect_kind("word", "a type such as float32[2, 3]")
    if token.text not in DTYPE_NAMES:
        hint = did_you_mean(token.text, DTYPE_NAMES)
        known = ", ".join(DTYPE_NAMES)
        tokens.fail(f"{token} is not a dtype.{hint} The dtypes are {known}.", token)
    return as_dtype(token.text)


def _read_shape(tokens: Tokens) -> Dims | None:
    tokens.expect("[", " and a shape after the dtype (a single number has the shape [])")
    if tokens.accept("*"):
        tokens.expect("]")
        return None
    sizes: list[int | str | None] = []
    while not tokens.accept("]"):
        token = tokens.take()
        if is_size_name(token.text):
            sizes.append(token.text)
        elif _is_size(token.text):
            sizes.append(None if token.text == "?" else int(token.text))
        else:
            tokens.fail(f"Expected a size, a name, or ? for any size, but found {token}.", token)
        if len(sizes) > MAX_RANK:
            tokens.fail(f"A tensor has at most {MAX_RANK} axes.", token)
        if tokens.next.text != "]":
            tokens.expect(",", " or ']'")
    return NamedShape.of(sizes)


def meaning_of(word: str) -> bool | DType | None:
    return _CONSTANTS[word] if word in _CONSTANTS else as_dtype(word)


def number_of(tokens: Tokens, token: Token) -> int | float | complex:
    if len(token.text) > 400:
        tokens.fail("This number is too long.", token)
    if token.text.endswith("j"):
        return complex(token.text)
    return int(token.text) if token.text.lstrip("+-").isdigit() else float(token.text)


def string_of(tokens: Tokens, token: Token) -> str:
    """Return the text of a string, or the name of a value."""
    text = token.text.removeprefix("%")
    if not text.startswith('"'):
        return text.strip("'")
    try:
        result: str = json.loads(text, strict=False)
        result.encode()  # half of a surrogate pair could never be printed
    except ValueError:
        tokens.fail("This string has a bad escape. Write a backslash as \\\\.", token)
    return result


def constant_array(literal: Any, declared: Type | None) -> np.ndarray[Any, Any]:
    """Turn nested lists into an array of the declared type, refusing to change any number."""
    numbers = np.array(literal, dtype=object)
    if not all(isinstance(number, int | float | complex) for number in numbers.flat):
        raise ValueError("A constant is a number, or lists of numbers with equal lengths.")
    dtype = as_dtype(array_of(literal).dtype) if declared is None else declared.dtype
    with np.errstate(over="raise"):
        array = np.array(literal, dtype=dtype)
    overflows = is_bfloat16(dtype) and (np.isinf(array) & (abs(numbers) != np.inf)).any()  # quietly
    if overflows or (is_integral(dtype) and array.tolist() != literal):
        raise ValueError(f"These numbers do not all fit {dtype}.")
    if declared is not None and declared.size == array.size == 0:
        return array.reshape([size or 0 for size in declared.shape or ()])
    if declared is not None and declared.size is not None and declared.shape != array.shape:
        raise ValueError(
            f"The numbers have shape {list(array.shape)}, not {shape_text(declared.shape)}. "
            "To repeat one number, use full(shape=[...], value=...)."
        )
    return array
