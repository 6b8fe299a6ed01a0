"""Remove the `shadow_feed` of each feed that is already where it is needed.

Lowering comes before any run, so it cannot know where a feed will be. For an accelerator it plays
safe, and gives each feed a `shadow_feed`: a move that happens only if the feed is elsewhere.

>>> import opscope as ox
>>> from opscope.passes import lower
>>> lowered = lower(ox.parse("%x = data() : float32[2]  %y = tanh(%x)  fetch(%y)"), "sim:0")
>>> lowered.block.ops[1:3]  # doctest: +NORMALIZE_WHITESPACE
[%x.sim = shadow_feed(%x, place="sim:0") : float32[2] @sim:0,
 %y = tanh(%x.sim) : float32[2] @sim:0]

Now a call comes, and its `x` is on sim:0 already. The move has nothing to do, so it goes:

>>> shorter = remove_shadow_feed(lowered, places={"x": "sim:0"})
>>> shorter.block.ops[1]
%y = tanh(%x) : float32[2] @sim:0
>>> shorter.guards
{'x': 'sim:0'}

This turns one observation into an assumption. Paddle's `remove_shadow_feed_pass.cc` trusts it for
ever, and a later feed from the host reaches a kernel that cannot read it. Here each removal leaves
a *guard*, which the executor checks before it uses the program again.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from opscope.core.errors import PolicyError
from opscope.core.events import Reason
from opscope.core.place import Place
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Program, Value
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import rewrite


class ShadowFeed(NamedTuple):
    """The move of one feed to the place where its kernels run."""

    name: str
    source: str
    """`data` or `kwarg`."""

    target: Place


FeedPolicy: TypeAlias = Callable[
    [Sequence[ShadowFeed], Mapping[str, Place]], Mapping[str, str | None]
]


def removable_feeds(
    feeds: Sequence[ShadowFeed], places: Mapping[str, Place]
) -> dict[str, Place | None]:
    """The default policy. It maps each feed whose move can go to its guard.

    A guard is the place that later feeds must come from, device number included. None is no guard.
    """
    return {feed.name: feed.target for feed in feeds if places.get(feed.name) == feed.target}


def find_shadow_feeds(program: Program) -> dict[Operation, ShadowFeed]:
    """Only the source of a feed or a kwarg has a name under which its place can be looked up."""
    kinds = {op.results[0]: op.name for op in program.ops_of(Kind.FEED)}
    return {
        op: ShadowFeed(op.inputs[0].name, kinds[op.inputs[0]], Place(op.attributes["place"]))
        for op in program.block.ops
        if op.name == "shadow_feed" and op.inputs[0] in kinds
    }


def ask_for_guards(
    policy: FeedPolicy, feeds: Sequence[ShadowFeed], places: Mapping[str, Place]
) -> dict[str, Place | None]:
    answer = policy(feeds, places)
    names = [feed.name for feed in feeds]
    if not isinstance(answer, Mapping) or not all(name in names for name in answer):
        raise PolicyError(
            f"removable_feeds gave {answer!r}. It must give a dict from some of {names} to the "
            "place that each must come from."
        )
    return {name: None if guard is None else Place(guard) for name, guard in answer.items()}


@declare_pass(runs_in=[Phase.LOWERED, Phase.IN_PLACE], takes=["places", "removable_feeds"])
def remove_shadow_feed(
    program: Program, places: Mapping[str, str], removable_feeds: FeedPolicy = removable_feeds
) -> Program:
    """Remove the move of each feed that is in the right place already, and leave a guard.

    `places` says where each feed of the current call is.
    """
    program = program.copy()
    actual = {name: Place(place) for name, place in places.items()}
    candidates = find_shadow_feeds(program)
    guards = ask_for_guards(removable_feeds, list(candidates.values()), actual)
    moves = Counter(feed.name for feed in candidates.values())
    with rewrite(program) as rewriter:
        for op, feed in candidates.items():
            source, result = op.inputs[0], op.results[0]
            # Of two moves of one feed to different places, only the one in the guard can go.
            removed = feed.name in guards and (
                guards[feed.name] in (None, feed.target) or moves[feed.name] == 1
            )
            if removed:
                source.type = source.type.on(feed.target)
                rewriter.replace(result, source)
                rewriter.erase(op)
            reason = _reason(source, feed, actual.get(feed.name), removed, guards.get(feed.name))
            program.note(reason, source, result, done=removed)
    program.guards.update(guards)
    return program


def _reason(
    source: Value, feed: ShadowFeed, place: Place | None, removed: bool, guard: Place | None
) -> Reason:
    seen = "its place is not known" if place is None else f"it is on {place.label}"
    if not removed:
        template = "Kept the shadow_feed of {source}: {seen}, and is needed on {target.label}."
    elif guard is None:
        template = "Removed the shadow_feed of {source}: {seen}. Nothing guards this assumption."
    else:
        template = "Removed the shadow_feed of {source}: {seen}. Guard: it must be on {guard}."
    return Reason(template, source=source, seen=seen, target=feed.target, guard=guard)
