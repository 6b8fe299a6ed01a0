"""Questions about who reads what."""

from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.verifier import fail


def outside_inputs(block: Block) -> list[Value]:
    """Return the values that a block reads, at any depth, and does not define.

    They are hidden inputs of the `if` or `while` that holds the block: it must run after they are
    made, and they must live until it ends. They come in order of first use.
    """
    inside = set(block.arguments)
    outside: dict[Value, None] = {}
    for op in block.walk():
        outside.update((value, None) for value in op.operands if value not in inside)
        inside.update(op.results)
        for nested in op.blocks:
            inside.update(nested.arguments)
    return list(outside)


def reads(op: Operation) -> list[Value]:
    """Return every value that an operation needs from around it, its blocks' needs included."""
    return op.operands + [value for block in op.blocks for value in outside_inputs(block)]


def public_names(program: Program) -> dict[Value, str]:
    """Return the name that each feed and each exported value has in the scope.

    It is checked for each variable: a value cannot have two names, nor a name two values.
    """
    names = {op.results[0]: op.results[0].name for op in program.ops_of(Kind.FEED)}
    owners = {value.name: value for op in program.block.ops for value in op.results}
    for op in program.ops_of(Kind.EXPORT):
        value, name = op.inputs[0], op.attributes["name"]
        if names.setdefault(value, name) != name:
            fail(op, f"{value} is named {names[value]} and {name}, but a variable has one name.")
        if owners.setdefault(name, value) is not value:
            fail(op, f"The name {name} is already that of {owners[name]}.")
    return names


def is_spread(program: Program) -> bool:
    """Has lowering put any value on a mesh of devices?"""
    return any(x.type.place and x.type.place.is_spread for x in program.values())
