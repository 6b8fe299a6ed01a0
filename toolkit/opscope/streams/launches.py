"""See a block as its streams do: as *launches*, each of which reads and writes some buffers.

    %x.sim = shadow_feed(%x)        on upload      writes %x.sim
    %t = transpose(%x.sim)          is no launch: %t is another name for the buffer of %x.sim
    %y = exp(%t)                    on stream 0    reads %x.sim, writes %y

Every block begins and ends on stream 0, as eager code does. Two launches that do no work stand for
that: the block's *start* writes all that comes from outside, and its *end* writes everything. An
`if` or a `while` is then just one more launch on stream 0, and so is a whole run to the next one.

In Paddle, streams are chosen in `instruction_util.cc`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opscope.core.place import CPU, Place
from opscope.executor.instructions import (
    Instruction,
    KernelInstruction,
    ShareInstruction,
    TransformInstruction,
)
from opscope.ir.analysis import outside_inputs
from opscope.ir.opdef import SOURCES, Kind
from opscope.ir.program import Block, Operation, Value
from opscope.ops.definition import op_named
from opscope.passes.aliases import Aliases
from opscope.simulation.present import HOST, MAIN

UPLOAD, DOWNLOAD, UNDECIDED = "upload", "download", ""


class Launch(NamedTuple):
    """One instruction as `events_needed` sees it: its stream, and what it reads and writes."""

    name: str
    stream: str
    """`stream N`, `upload`, `download`, or `host` for what the host does itself."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    stops_host: bool = False
    """The host waits until it has finished. So it is over before any later launch begins."""


class Site(NamedTuple):
    """A launch, and where among the block's instructions it is made."""

    launch: Launch
    position: int
    why: str = ""
    """Why it is on its stream."""

    is_marker: bool = False
    """It does no work, and comes just before that instruction."""


def conflicts(launches: Sequence[Launch]) -> Iterator[dict[int, str]]:
    """For each launch, yield the earlier ones that must be finished first, each with a buffer.

    A reader needs the last writer. A writer needs that too, and every reader since.
    """
    writers: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    for number, launch in enumerate(launches):
        reads, writes = sorted(launch.reads), sorted(launch.writes)
        found = [(writers[name], name) for name in (*reads, *writes) if name in writers]
        found += [(reader, name) for name in writes for reader in readers.pop(name, ())]
        yield dict(reversed(found))
        writers.update(dict.fromkeys(writes, number))
        for name in launch.reads - launch.writes:
            readers[name].append(number)


def sites_of(
    block: Block,
    instructions: Sequence[Instruction],
    lasting: set[Value],
    place: Place,
    owner: Operation | None,
) -> list[Site]:
    """`owner` is the op that the block belongs to. A kernel's stream is still `UNDECIDED`."""
    buffers, last = _Buffers(block, lasting), len(instructions) - 1
    sites = []
    for position, instruction in enumerate(instructions):
        if site := _site(instruction, position, buffers, place):
            sites.append(site)
    used = frozenset().union(*(site.launch.reads | site.launch.writes for site in sites))
    controls = owner.region.control_values(owner) if owner else ()
    has_waited = bool(controls) and all(each.type.place == place for each in controls)
    start = Launch(
        "the work before this block" if owner else "the work before this run",
        MAIN,
        writes=buffers.outside & used,
        stops_host=has_waited,  # for its condition
    )
    end = start._replace(name=start.name.replace("before", "after"), stops_host=False)
    ends = [end._replace(writes=frozenset(x for x in used if not x.endswith(_ON_HOST)))]
    feeds = (x for op in block.ops if op.kind is Kind.FEED for x in op.results)
    if lent := _on_host(map(str, feeds)) & used:  # once a run returns, they are the caller's again
        ends.insert(0, Launch("the caller", HOST, writes=lent, stops_host=True))
    return [Site(start, 0, is_marker=True), *sites, *(Site(x, last, is_marker=True) for x in ends)]


def _site(instruction: Instruction, position: int, buffers: "_Buffers", at: Place) -> Site | None:
    op, name = instruction.op, instruction.text
    if not (op.blocks or isinstance(instruction, KernelInstruction | TransformInstruction)):
        return None
    if isinstance(instruction, ShareInstruction):  # it only names a block's arguments
        return None
    reads = buffers.of(each.value for each in instruction.reads)
    overwritten = buffers.of(buffers.aliases.taken_by(op))
    launch = Launch(name, UNDECIDED, reads, overwritten | frozenset(map(str, op.results)))
    if op.blocks:
        return Site(launch._replace(stream=MAIN), position, "Blocks begin and end there.")
    if isinstance(instruction, KernelInstruction):
        record = op_named(op.name)
        if record.kind is Kind.VIEW or not (record.computes or record.launches):
            return None
        if instruction.prepared.place == at:
            return Site(launch, position)
        on_host = Launch(name, HOST, writes=_on_host(overwritten), stops_host=True)
        return Site(on_host, position, "It writes to the host's memory.") if overwritten else None
    source, target = op.inputs[0].type.place, op.results[0].type.place
    is_cached = op.results[0] in buffers.aliases.lasting
    if source == target == at and is_cached:
        why = "Another instruction may find its result in the cache, so all such go there."
        return Site(launch._replace(stream=MAIN), position, why)
    if source == target:
        return Site(launch, position) if target == at else None
    if target != CPU:
        launch = launch._replace(stream=UPLOAD, reads=_on_host(reads))
        if op.results[0].type.shape == () and op.results[0].type.is_dense:
            launch = launch._replace(reads=frozenset(), writes=frozenset())
            return Site(launch, position, "A single number is there at once, and needs no event.")
        return Site(launch, position, "It copies to the device.")
    # If its data may be on the host already, or its copy in a cache, then the host may not stop.
    launch = launch._replace(
        stream=DOWNLOAD, writes=frozenset(), stops_host=source == at and not is_cached
    )
    return Site(launch, position, "It copies to the host.")


_ON_HOST = " on the host"


def _on_host(names: Iterable[str]) -> frozenset[str]:
    """A feed may come from any place. Its buffer on the host, if it has one, gets its own name."""
    return frozenset(name + _ON_HOST for name in names)


class _Buffers:
    """The buffers that each value may have. A buffer has the name of the value it was made for."""

    def __init__(self, block: Block, lasting: set[Value]) -> None:
        self.aliases = Aliases(block, lasting)
        sources = (x for op in block.ops if op.kind in SOURCES for x in op.results)
        given = [*block.arguments, *outside_inputs(block), *sources]
        self.outside = frozenset(map(str, given))
        self._names: dict[Value, frozenset[str]] = {}
        for value in (*given, *(x for op in block.ops for x in op.results)):
            self._names[value] = self._names.get(value, frozenset()) | {str(value)}
            for view in self.aliases.views.get(value, ()):
                self._names[view] = self._names.get(view, frozenset()) | self._names[value]

    def of(self, values: Iterable[Value]) -> frozenset[str]:
        return frozenset().union(*(self._names[value] for value in values))
