"""Decode Paddle's JSON into plain records. Nothing here knows what an op computes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from opscope.core.dtypes import DTYPE_NAMES, as_dtype
from opscope.core.errors import LoadError, UnsupportedError
from opscope.formats.modules import module_of_path
from opscope.ir.program import Provenance
from opscope.ir.types import MAX_RANK
from opscope.ir.verifier import MAX_DEPTH

MAX_JSON_BYTES = 2**28

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_NOT_FINITE = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}
_ELEMENTS = {
    "bool": "bool",
    "ui8": "uint8",
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}

T = TypeVar("T")


class Declared(NamedTuple):
    """A result's type as the file gives it. Only feeds and parameters can be trusted."""

    element: str
    """The name of a dtype, or of a kind of value that is no tensor."""

    shape: tuple[int | None, ...] = ()


@dataclass(eq=False)
class Node:
    """One Paddle op. Values go by their ids, and id 0 is an operand that is left out."""

    name: str
    """Without the dialect, if that is `pd_op`."""

    inputs: list[int]
    results: list[int]
    types: list[Declared]
    attributes: dict[str, Any]
    regions: list["Region"] = field(default_factory=list)

    @property
    def full_name(self) -> str:
        dialect = "builtin" if self.name == "parameter" else "pd_op"
        return self.name if "." in self.name else f"{dialect}.{self.name}"

    @property
    def provenance(self) -> Provenance:
        """Paddle names the layers around an op by their classes: `/Sequential/Conv2D_1/`."""
        path = self.attributes.get("struct_name")
        module = module_of_path(path) if isinstance(path, str) and path.isprintable() else ()
        return Provenance(self.full_name, module=module)

    def walk(self) -> Iterator["Node"]:
        yield self
        for region in self.regions:
            yield from region.walk()


class Region(NamedTuple):
    arguments: list[int]
    nodes: list[Node]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield from node.walk()


def read_document(file: Path) -> Region:
    """Return the outermost block."""
    if file.stat().st_size > MAX_JSON_BYTES:
        raise LoadError(f"{file} is larger than the limit of {MAX_JSON_BYTES:,} bytes.")
    try:
        document = json.loads(file.read_bytes())
    except ValueError as error:
        raise LoadError(f"{file} is cut off, or is not JSON: {error}.") from None
    except RecursionError:
        raise LoadError(f"{file} nests too deeply. Blocks nest at most {MAX_DEPTH} deep.") from None
    match document:
        case {"base_code": {"magic": "pir"}, "program": {"regions": [region]}}:
            try:
                return _region(region, 0)
            except UnsupportedError as error:
                raise UnsupportedError(f"{file} cannot be read here: {error}") from None
            except KeyError as error:
                raise LoadError(f"{file} is damaged: the entry {error} is missing.") from None
            except (TypeError, ValueError, RecursionError) as error:
                raise LoadError(f"{file} is damaged: {error}.") from None
    raise LoadError(f'{file} is JSON, but not a Paddle program with "base_code" and "program".')


def _expect(kind: type[T], item: Any) -> T:
    if not isinstance(item, kind):
        raise TypeError(f"expected the type {kind.__name__}, but found {json.dumps(item)[:60]}")
    if isinstance(item, str):
        item.encode()  # half of a surrogate pair could never be printed
    return item


def _entries(item: Any) -> list[dict[str, Any]]:
    return [_expect(dict, entry) for entry in _expect(list, item)]


def _region(region: Any, depth: int) -> Region:
    if depth > MAX_DEPTH:
        raise ValueError(f"blocks nest at most {MAX_DEPTH} deep")
    blocks = _entries(_expect(dict, region)["blocks"])
    if len(blocks) != 1:
        raise ValueError(f"a region has {len(blocks)} blocks, not one")
    arguments = [_expect(int, argument["#"]) for argument in _entries(blocks[0]["args"])]
    return Region(arguments, [_node(op, depth) for op in _entries(blocks[0]["ops"])])


def _node(op: dict[str, Any], depth: int) -> Node:
    if op["#"] == "p":
        return _parameter(op)
    dialect, _, name = _expect(str, op["#"]).partition(".")
    results = _entries(op["O"])
    return Node(
        f"{_DIALECTS.get(dialect, dialect)}.{name}".removeprefix("pd_op."),
        [_expect(int, operand["%"]) for operand in _entries(op["I"])],
        [_expect(int, result["%"]) for result in results],
        [_declared(result["TT"]) for result in results],
        {_expect(str, named["N"]): _attribute(named["AT"]) for named in _entries(op.get("A", []))},
        [_region(region, depth + 1) for region in _expect(list, op.get("regions", []))],
    )


def _parameter(op: dict[str, Any]) -> Node:
    _, _, _, name = _expect(list, op["A"])
    # A program that was saved for inference alone has no flags.
    _, stop_gradient, trainable = _expect(list, op.get("OA", [1, 1, 0]))
    attributes = {"name": _expect(str, name), "trainable": bool(trainable and not stop_gradient)}
    result = _expect(dict, op["O"])
    return Node("parameter", [], [_expect(int, result["%"])], [_declared(result["TT"])], attributes)


def _kind(item: Any) -> str:
    """Return `f32` for both `0.t_f32` and `0.a_f32`."""
    return _expect(str, _expect(dict, item)["#"]).split("_", 1)[-1]


def _declared(declared: Any) -> Declared:
    kind = _kind(declared)
    if kind not in ("dtensor", "dense_tensor_array"):
        return Declared(kind)
    element, sizes, *_ = _expect(list, declared["D"])
    if len(_expect(list, sizes)) > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} axes")
    shape = tuple(None if _expect(int, size) < 0 else size for size in sizes)
    return Declared(_ELEMENTS.get(_kind(element), _kind(element)), shape)


def _attribute(attribute: Any) -> Any:
    kind = _kind(attribute)
    if "VD" in attribute:
        return _NOT_FINITE[attribute["VD"]]
    data = attribute.get("D")
    if kind == "array":
        return [_attribute(item) for item in _expect(list, data)]
    if kind in ("c64", "c128"):
        return complex(*_expect(list, data))
    if kind == "dtype":
        if _expect(str, data).startswith("Undefined"):
            return None
        return as_dtype(data) if data in DTYPE_NAMES else data
    return data
