"""From a program to its two halves, ready to be lowered: split, optimise, unify names, keep."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from opscope.autodiff.backward import differentiate
from opscope.autodiff.splitting import Halves, split
from opscope.core.display import Displayed
from opscope.core.errors import OpscopeError, PolicyError
from opscope.core.gc_pause import cycle_collector_paused
from opscope.executor.options import Options
from opscope.executor.plan_cache import Lowerings
from opscope.ir.analysis import public_names
from opscope.ir.program import Program
from opscope.ir.verifier import verify
from opscope.passes.pipeline import lowers, run_passes
from opscope.scope.sharing import FAKE_NAME


@dataclass(frozen=True, repr=False)
class ProgramPair(Halves, Displayed):
    """A forward and a backward program, and the names at which they meet."""

    renames: Mapping[str, str]
    kept: list[str]
    """The names whose buffers stay in the scope between the halves."""

    no_need_buffers: list[str]
    """The names of which only shape and dtype stay."""

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"# forward\n{self.forward}\n\n# backward\n{self.backward}\n",
                f"# kept between them: {', '.join(self.kept) or 'nothing'}",
                f"# kept as shapes only: {', '.join(self.no_need_buffers) or 'nothing'}",
            ]
        )


@cycle_collector_paused()
def prepare_halves(
    program: Program, wanted: Collection[str], options: Options
) -> tuple[ProgramPair, Lowerings, Lowerings]:
    """The passes before lowering run here, once. The others run for each set of feed places."""
    halves = split(differentiate(program, wanted))
    if not wanted:  # then it is all there is, and may be a whole training step
        halves.forward.name = program.name
    halves.forward.skip_gc_vars = program.skip_gc_vars
    cut = list(map(lowers, options.passes)).index(True)
    early = options.passes[:cut]
    offered = {"place": options.place, "mode": options.mode, **options.replaced}
    stages = [run_passes(half, early, **offered) for half in (halves.forward, halves.backward)]
    forward, backward = (each[-1].program.copy() for each in stages)
    renames = options.policies.unify_names(forward, backward)
    halves = _checked_names(halves, forward, backward, renames)

    from_forward = [name for name in backward.feeds if name not in halves.output_grads]
    keeps = _checked_keeps(options.policies.backward_keeps(backward.copy()), backward)
    kept = [name for name in from_forward if name in keeps]
    forward.skip_gc_vars |= {*kept, *halves.outputs}
    backward.skip_gc_vars = frozenset(halves.input_grads)
    no_need_buffers = [name for name in from_forward if name not in keeps]
    pair = ProgramPair(**vars(halves), renames=renames, kept=kept, no_need_buffers=no_need_buffers)
    later = replace(options, passes=options.passes[cut:])
    first, second = (each.notes for each in stages)
    return pair, Lowerings(forward, later, first), Lowerings(backward, later, second)


def _checked_names(halves: Halves, forward: Program, backward: Program, renames: object) -> Halves:
    """Check that each value has one name, and that every name that is asked for will be there."""
    if not isinstance(renames, Mapping):
        raise PolicyError(f"unify_names gave {renames!r}. It must give a dict of the renames.")
    halves = replace(
        halves,
        forward=forward,
        backward=backward,
        outputs=[renames.get(name, name) for name in halves.outputs],
        input_grads=[renames.get(name, name) for name in halves.input_grads],
    )
    try:
        for half in (forward, backward):
            verify(half)
        exported, returned = (set(public_names(half).values()) for half in (forward, backward))
    except OpscopeError as error:
        raise PolicyError(f"After unify_names, {error}") from error
    needs = [
        ("Backward takes", set(backward.feeds) - set(halves.output_grads), exported, "forward"),
        ("The caller takes", set(halves.outputs), exported, "forward"),
        ("The caller takes", set(halves.input_grads) - {FAKE_NAME}, returned, "backward"),
        ("The caller gives", set(halves.inputs), set(forward.feeds), "forward"),
    ]
    for who, names, available, where in needs:
        if missing := sorted(names - available):
            raise PolicyError(
                f"{who} {', '.join(missing)}, but after unify_names {where} has no such name."
            )
    return halves


def _checked_keeps(answer: object, backward: Program) -> set[str]:
    names = list(answer) if isinstance(answer, Iterable) else [answer]
    feeds = backward.feeds  # once, since the property goes through every op
    if not all(isinstance(name, str) and name in feeds for name in names):
        raise PolicyError(f"backward_keeps gave {answer!r}. It must give some of {list(feeds)}.")
    return set(map(str, names))
