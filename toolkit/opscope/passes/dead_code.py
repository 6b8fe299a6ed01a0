"""Dead-code elimination: keep what the outputs depend on, and what matters without them.

Liveness is followed value by value through `if` and `while`, so a result or a loop value that
nobody needs goes too, with the ops that made it.
"""

from collections import defaultdict

from opscope.core.events import Reason
from opscope.dispatch.registry import OPS
from opscope.ir.printer import brief_text
from opscope.ir.program import FEEDS, TERMINATORS, Block, Operation, Program, Value

Node = Value | Operation


def dce(program: Program) -> Program:
    program = program.copy()
    needs: dict[Node, list[Node]] = defaultdict(list)
    _link(program.block, [], needs)
    kept_by_name = [value for value in program.values() if value.name in program.skip_gc_vars]
    exports = [op for op in program.block.ops if op.name == "shadow_output"]
    live = _reach([*program.fetches, *kept_by_name, *exports], needs, set())
    unwanted = [op for op in program.walk() if op not in live and _matters_anyway(op)]
    for op in unwanted:
        template = "Kept {op}, though no output needs it: {why}."
        reason = Reason(template, op=brief_text(op), why=_matters_anyway(op))
        program.note(reason, *op.results, done=False)
    _sweep(program, program.block, _reach([*unwanted], needs, live))
    return program


def _matters_anyway(op: Operation) -> str:
    if op.name in (*FEEDS, "parameter"):
        return "it is part of the program's interface"
    if op.name == "while":
        return "a loop might never end, and that must still be reported"
    if op.name in OPS and OPS[op.name].random:
        return "without its draw, later random ops would give other numbers"
    return ""


def _link(block: Block, owner: list[Node], needs: dict[Node, list[Node]]) -> None:
    """Record what each value and op needs. An op needs the `if` or `while` that it is in."""
    for op in block.ops[:-1]:
        needs[op] += owner + (op.inputs[:1] if op.blocks else op.operands)
        for result in op.results:
            needs[result].append(op)
        for inner in op.blocks:
            _link(inner, [op], needs)
            yielded = inner.ops[-1].inputs
            if op.name == "while":
                needs[op].append(yielded[0])
                yielded = yielded[1:]
                for result, argument, first in zip(
                    op.results, inner.arguments, op.inputs[1:], strict=True
                ):
                    needs[result] += [argument, first]
                    needs[argument].append(result)
            for result, value in zip(op.results, yielded, strict=True):
                needs[result].append(value)


def _reach(todo: list[Node], needs: dict[Node, list[Node]], live: set[Node]) -> set[Node]:
    while todo:
        node = todo.pop()
        if node not in live:
            live.add(node)
            todo += needs[node]
    return live


def _sweep(program: Program, block: Block, live: set[Node]) -> None:
    for op in block.ops:
        if op not in live and op.name not in TERMINATORS:
            reason = Reason("Removed {op}: no output needs it.", op=brief_text(op))
            program.note(reason, *(value for inner in op.walk() for value in inner.results))
        elif op.blocks:
            _drop_dead_results(program, op, live)
            for inner in op.blocks:
                _sweep(program, inner, live)
    block.ops = [op for op in block.ops if op in live or op.name in TERMINATORS]


def _drop_dead_results(program: Program, op: Operation, live: set[Node]) -> None:
    wanted = [result in live for result in op.results]

    def pruned(values: list[Value]) -> list[Value]:
        """The last values of each list line up with the results. A condition may come first."""
        flags = [True] * (len(values) - len(wanted)) + wanted
        return [value for value, flag in zip(values, flags, strict=True) if flag]

    for position, result in enumerate(op.results):
        if result not in live:
            template = "Removed the result {result} of the {op}: no output needs it."
            argument = op.blocks[0].arguments[position : position + 1]
            program.note(Reason(template, result=result, op=op.name), result, *argument)
    for inner in op.blocks:
        inner.ops[-1].inputs = pruned(inner.ops[-1].inputs)
    if op.name == "while":
        op.inputs, op.blocks[0].arguments = pruned(op.inputs), pruned(op.blocks[0].arguments)
    op.results = pruned(op.results)
