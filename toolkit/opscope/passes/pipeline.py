"""Run passes in order, checking the program after each."""

from collections.abc import Iterable, Sequence
from functools import partial

from opscope.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OpscopeError,
    ProgramError,
    did_you_mean,
)
from opscope.core.progress import tracked
from opscope.ir.program import Program
from opscope.ir.verifier import verify
from opscope.ops.inference import infer_types
from opscope.passes.batch_norms import fold_batch_norm
from opscope.passes.dead_code import dce
from opscope.passes.folding import fold
from opscope.passes.fusion import fuse
from opscope.passes.hoisting import hoist
from opscope.passes.inplace import inplace
from opscope.passes.lowering import lower
from opscope.passes.phases import Pass, Phase, declaration_of, name_of, unwrapped
from opscope.passes.shadow_feeds import remove_shadow_feed
from opscope.passes.stages import Stage, Stages
from opscope.passes.subexpressions import cse

BUILT_IN: dict[str, Pass] = {
    each.__name__: each
    for each in (fold, cse, fold_batch_norm, hoist, dce, lower, remove_shadow_feed, inplace)
}
DEFAULT_PASSES = tuple(BUILT_IN)
"""The names of the passes that an executor runs, in their order."""

BUILT_IN["fuse"] = fuse


def resolve_passes(chosen: Iterable[str | Pass] | None, fuses: bool = False) -> tuple[Pass, ...]:
    """Turn names into passes. Lowering is added if it is missing, and with `fuses` so is `fuse`."""
    if chosen is None:
        chosen = DEFAULT_PASSES
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        raise InvalidTypeError(f"passes takes a list, such as ['cse', 'dce'], not {chosen!r}.")
    passes = [_resolve(each) for each in chosen]
    if not any(map(lowers, passes)):
        late = (i for i, x in enumerate(passes) if Phase.GRAPH not in declaration_of(x).runs_in)
        passes.insert(next(late, len(passes)), lower)
    passes += [fuse] * (fuses and fuse not in map(unwrapped, passes))
    if inplace in passes:  # `fuse` moves ops, and only then can one tell what may be overwritten
        at = passes.index(inplace)
        passes[at:] = sorted(passes[at:], key=lambda each: unwrapped(each) is not fuse)
    phase, reached_by = Phase.GRAPH, dict[Phase, str]()
    for each in passes:
        runs_in, leads_to, _ = declaration_of(each)
        if phase not in runs_in:
            ends_them = [name for reached, name in reached_by.items() if reached > max(runs_in)]
            later = "inplace" if min(runs_in) is Phase.IN_PLACE else "lower"
            order = f"before {ends_them[0]}" if ends_them else f"after {later}"
            raise InvalidArgumentError(f"{name_of(each)} must come {order}.")
        if leads_to is not None:
            phase, reached_by[leads_to] = leads_to, name_of(each)
    return tuple(passes)


def lowers(each: Pass) -> bool:
    return declaration_of(each).leads_to is Phase.LOWERED


def _resolve(chosen: str | Pass) -> Pass:
    if callable(chosen):
        return chosen
    if str(chosen) not in BUILT_IN:
        raise InvalidArgumentError(
            f"There is no pass {chosen!r}.{did_you_mean(chosen, BUILT_IN)} "
            f"Give a function, or one of: {', '.join(BUILT_IN)}."
        )
    return BUILT_IN[chosen]


def run_passes(program: Program, passes: Sequence[Pass], **offered: object) -> Stages:
    """Each pass gets those of the `offered` keywords that it has declared."""
    stages = [Stage("input", program)]
    for each in tracked(passes, "Preparing"):
        declared = declaration_of(each)
        bound = partial(each, **{name: offered[name] for name in declared.takes if name in offered})
        if unwrapped(each) not in BUILT_IN.values():  # a user's pass is not taken on trust
            result = _checked(name_of(each), bound, program.copy())
        else:
            result = bound(program)
            gives_reasons = lowers(each) or unwrapped(each) is fuse  # which the ops carry
            if gives_reasons or any(note.done for note in result.notes):
                verify(result)
            else:  # it did nothing, so its stage need not keep a copy of the program
                result.block = program.block
        stages.append(Stage(name_of(each), result, program))
        program = result
    return Stages(stages)


def _checked(name: str, users_pass: Pass, program: Program) -> Program:
    try:
        result = users_pass(program)
        for note in program.notes:
            str(note.reason)  # a gap that has no fact would otherwise fail when a view shows it
    except Exception as error:
        raise ProgramError(f"The pass {name} raised {type(error).__name__}: {error}") from error
    if not isinstance(result, Program):
        raise ProgramError(f"The pass {name} must return a Program, not {type(result).__name__}.")
    try:
        verify(result)
        infer_types(result)
    except OpscopeError as error:
        raise ProgramError(f"The pass {name} made a broken program. {error}") from error
    return result
