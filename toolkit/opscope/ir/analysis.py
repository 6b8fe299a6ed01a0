"""Questions about who reads what."""

from opscope.ir.program import Block, Operation, Value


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
