"""The table of rules.

A rule takes the emitter, the node's inputs by position, and its attributes by keyword. It returns
the output, or a list of them. An output that models seldom use may be given as a function.

One rule serves all versions of an op. Where an old version has an attribute and a newer one an
input, as with `axes`, the rule takes the input, and the attribute reaches it as a constant.

An attribute that is one of a few words is annotated with them: `mode: Literal["edge", "wrap"]`.
A model with another word is then refused before any rule runs.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from onnx.defs import OpSchema

from opscope.core.dtypes import INT64, DType
from opscope.formats.emitter import Emitter
from opscope.formats.onnx.document import Node
from opscope.formats.onnx.types import type_name
from opscope.ir.program import Value

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    inputs: frozenset[str]
    keywords: frozenset[str]
    """Attributes, and perhaps the op's `version`, and the node's `outputs` and `readers`."""

    choices: dict[str, tuple[str, ...]]


RULES: dict[str, Rule] = {}

_SPELLINGS = {
    "min": "low",
    "max": "high",
    "transA": "transpose_a",
    "transB": "transpose_b",
    "sorted": "in_order",
}
"""The rules' names for attributes that would hide one of Python's, or break its style."""


def rule(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        inputs = frozenset(each.name for each in parameters) - keywords
        choices = {
            each.name: get_args(each.annotation)
            for each in parameters
            if get_origin(each.annotation) is Literal
        }
        RULES.update(dict.fromkeys(names, Rule(function, inputs, keywords, choices)))
        return function

    return register


def apply_rule(b: Emitter, node: Node, inputs: list[Value | None]) -> Sequence[Any]:
    assert node.schema is not None
    found = RULES[node.op_type]
    facts = {"version": node.schema.since_version, "outputs": node.outputs, "readers": node.readers}
    keywords = {name: fact for name, fact in facts.items() if name in found.keywords}
    for name, setting in node.attributes.items():
        name = _SPELLINGS.get(name, name)
        if name in found.inputs:
            setting = b.constant(setting, INT64 if isinstance(setting, list | int) else None)
        keywords[name] = setting
    made = found.function(b, *inputs, **keywords)
    return made if isinstance(made, list) else [made]


def check_inputs(schema: OpSchema, inputs: list[Value | None]) -> None:
    """ONNX never promotes. Inputs of two dtypes would get NumPy's answer, and not an error."""
    chosen: dict[str, DType] = {}
    formals = schema.inputs
    for position, value in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if value is None:
            if formal.option != OpSchema.FormalParameterOption.Optional:
                raise ValueError(f"the input {formal.name} is left out")
        elif type_name(value.type) not in formal.types:
            raise TypeError(
                f"{formal.name} cannot be {value.type.dtype if value.type.is_dense else value.type}"
            )
        elif not formal.is_homogeneous:
            continue
        elif (dtype := chosen.setdefault(formal.type_str, value.type.dtype)) != value.type.dtype:
            raise TypeError(f"{formal.name} is {value.type.dtype}, and another input is {dtype}")
