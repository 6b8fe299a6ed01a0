"""`run_program`: a whole program as one op on Tensors, and one node on the tape.

A call takes a scope from the pool and shares its inputs into it. Forward leaves there what backward
will need. Backward later finds it by name, and the scope then goes back to the pool.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import is_inexact
from opscope.core.errors import GradientError, UnsupportedError
from opscope.core.payloads import DenseTensor, Hollow, hollowed, payload_of
from opscope.core.place import Place
from opscope.dispatch.transform_cache import conform
from opscope.dispatch.transforms import Form, form_of
from opscope.eager.keeping import KEEPER
from opscope.eager.tape import Edge, Node, grad_enabled, pass_on_untaped
from opscope.eager.tensors import Tensor, tensor
from opscope.executor.options import Options
from opscope.executor.plan_cache import Lowerings, PlanCache
from opscope.ir.names import EXPORTED
from opscope.ir.opdef import Kind
from opscope.ir.program import Program
from opscope.jit.narration import Narrator
from opscope.jit.pool import Lease, ScopePool
from opscope.jit.preparing import prepare_halves
from opscope.jit.replay import Noted, Replay
from opscope.jit.unused_outputs import without_seeds
from opscope.ops.variants import to_dense
from opscope.recording.recorder import eager_watch
from opscope.scope.sharing import FAKE_NAME, share_from, share_into

_RECOMPUTED = "the call is in a checkpoint, so what backward needs will be recomputed"


class RunProgram:
    """`wanted` names the inputs that need gradients. If it is empty, no scope is ever held."""

    def __init__(self, program: Program, wanted: Collection[str], options: Options) -> None:
        if other := next((x.type.kind for x in program.fetches if not x.type.is_tensor), None):
            raise UnsupportedError(
                f"On Tensors a program can give only tensors, and {program.name} gives {other}. "
                "Run it with an Executor."
            )
        self.name, self.options, self.wanted = program.name, options, wanted
        self.pair, forward, backward = options.explained(prepare_halves, program, wanted, options)
        self.pool = ScopePool(program.name, forward, backward)
        self._backwards: dict[frozenset[str], Lowerings] = {frozenset(): backward}
        self._replay = Replay(program, wanted, partial(RunProgram, options=options))

    def __call__(
        self, inputs: Sequence[Any], feeds: Mapping[str, Any], homes: Mapping[int, Place] = {}
    ) -> list[Tensor]:
        """`inputs` are Tensors or other payloads, in the order of `pair.inputs`.

        A trace names them after the `feeds`. `homes` says where on a mesh some outputs belong.
        """
        named, running = dict(zip(self.pair.inputs, inputs, strict=True)), None
        if (watch := eager_watch()) is not None:
            tensors = {name: each for name, each in named.items() if isinstance(each, Tensor)}
            given = [feeds[name] for name in tensors]
            running = watch.begin(self.name, [*tensors.values()], given, kind=Kind.OTHER)
        noted = self._replay.note(named) if self.wanted else None
        keeper = KEEPER.get() if noted and self._replay.is_exact else None
        lease = self.pool.lease()
        try:
            payloads = self.options.explained(self._forward, lease, inputs, bool(keeper), homes)
        except BaseException:
            lease.end()
            raise
        node = None
        if noted and keeper:
            recall = self._replay.hand_over(keeper, noted, [*map(Tensor, payloads)])
            node = self._node(None, inputs, payloads, recall)
        elif noted:
            node = self._node(lease, inputs, payloads, lambda: noted)
        results = [
            Tensor(each, Edge(node, i) if node and is_inexact(each.array.dtype) else None)
            for i, each in enumerate(payloads)
        ]
        pass_on_untaped([x for x in inputs if isinstance(x, Tensor)], results, node)
        if running is not None:
            running.end(results)
        return results

    def _forward(
        self, lease: Lease, inputs: Sequence[Tensor], runs_again: bool, homes: Mapping[int, Place]
    ) -> list[DenseTensor]:
        call, pair, narrator = lease.held, self.pair, Narrator(lease.held)
        narrator.took_scope(len(self.pool), pair.renames)
        narrator.shared_in(share_into(call.scope, pair.inputs, [*map(payload_of, inputs)]))
        exports = {EXPORTED + pair.outputs[position]: x for position, x in homes.items()}
        call.forward.run(_found(call.forward) | exports)
        outputs = [each for each in share_from(call.scope, pair.outputs) if each is not None]
        narrator.shared_out(pair.outputs, outputs, call.forward)
        if self.wanted and not runs_again:
            for name in set(pair.outputs) - set(pair.kept):  # the caller has these now
                variable = call.scope.var_lock_free(name)
                variable.value, variable.owner = hollowed(variable.value), None
            narrator.kept(pair)
        else:
            lease.end()
            narrator.swept(_RECOMPUTED if runs_again else "nothing needs a gradient")
        why = "The results of a program are on the place where it runs."
        place = self.options.place
        if place.is_spread:  # each is where lowering left it, as an eager op's result would be
            return outputs
        return [conform(x, Form(x.array.dtype, place=place), "a result", why) for x in outputs]

    def _node(
        self,
        lease: Lease | None,
        inputs: Sequence[Tensor],
        outputs: list[DenseTensor],
        recall: Callable[[], Noted],
    ) -> Node:
        """The node holds the lease and the inputs, and of the outputs only their shapes."""
        pairs = zip(self.pair.inputs, self.pair.input_grads, inputs, strict=True)
        targets = [(grad, each) for name, grad, each in pairs if name in self.wanted]
        edges = [each._edge for _, each in targets if each._edge is not None]
        names = [name for name, _ in targets]
        homes = [(hollowed(each._payload.array), each.place.settled) for _, each in targets]
        shapes = [hollowed(each.array) for each in outputs]

        def backward(grads: list[Any], retain: bool) -> list[Tensor]:
            if grad_enabled() or lease is None:  # under create_graph, or in a checkpoint
                return self._replay.gradients(recall(), grads)
            with lease.turn:
                run = partial(self._backward, lease, grads, shapes, names, [x for _, x in homes])
                found = self.options.explained(run, retain)
            return [_delivered(each, *home) for each, home in zip(found, homes, strict=True)]

        return Node(f"call of {self.name}", edges, backward, len(outputs))

    def _backward(
        self,
        lease: Lease,
        grads: list[Any],
        shapes: list[Hollow],
        names: list[str],
        homes: list[Place],
        retain: bool,
    ) -> list[DenseTensor | None]:
        """`homes` says where each gradient belongs, so that on a mesh it can be reduced early."""
        if not lease.end.alive:
            raise GradientError(f"An earlier backward of {self.name} failed. Call it again first.")
        call, narrator, place = lease.held, Narrator(lease.held), self.options.place
        seeds = [
            None if name == FAKE_NAME else _seed(grad, like, place)
            for name, grad, like in zip(self.pair.output_grads, grads, shapes, strict=True)
        ]
        plans = call.plans_for(self._backward_for(grads))
        exports = {EXPORTED + name: x for name, x in zip(names, homes, strict=True) if x.is_spread}
        with _restoring(lease) if retain else _ending(lease):
            narrator.shared_in(share_into(call.scope, self.pair.output_grads, seeds))
            # Only the places: to hold what forward saved would keep backward from freeing it.
            plans.run(plans.places(_found(plans)) | exports)
            found = share_from(call.scope, names)
            narrator.shared_out(names, found, plans)
        narrator.swept("backward is done", retained=retain)
        return found

    def _backward_for(self, grads: list[Any]) -> Lowerings:
        pairs = zip(self.pair.output_grads, grads, strict=True)
        unused = frozenset(name for name, grad in pairs if grad is None and name != FAKE_NAME)
        if unused not in self._backwards:
            whole = self._backwards[frozenset()]
            program = without_seeds(whole.program, unused, set(self.pair.output_grads) - unused)
            notes = [*whole.earlier_notes, *(("without_seeds", note) for note in program.notes)]
            program.notes.clear()
            self._backwards[unused] = Lowerings(program, whole.options, notes)
        return self._backwards[unused]


def _found(plans: PlanCache) -> dict[str, Any]:
    """The plan is chosen by where the tensors in the scope really are."""
    variables = {name: plans.root.var_lock_free(name) for name in plans.lowerings.program.feeds}
    return {name: each.owner or each.value for name, each in variables.items()}


@contextmanager
def _ending(lease: Lease) -> Iterator[None]:
    try:
        yield
    finally:
        lease.end()


@contextmanager
def _restoring(lease: Lease) -> Iterator[None]:
    """Backward frees what it has read. To run it twice, the scope is put back as it was."""
    before = {each: (each.value, each.owner) for each in lease.held.variables().values()}
    try:
        yield
    finally:
        for variable in lease.held.variables().values():
            variable.value, variable.owner = before.get(variable, (None, None))


def _zeros(like: Hollow, place: str) -> Tensor:
    return tensor(np.zeros(like.shape, like.dtype), place=place)


def _seed(grad: Tensor | None, like: Hollow, place: Any) -> DenseTensor:
    """An output that the loss does not depend on has a gradient of zeros."""
    grad = _zeros(like, place) if grad is None else grad
    payload = (grad if grad._type.is_dense else to_dense(grad, needed_by="run_program"))._payload
    place = form_of(payload.array).place if place.is_spread else place
    return conform(payload, Form(like.dtype, place=place), "a gradient", "Backward runs there.")


def _delivered(gradient: DenseTensor | None, like: Hollow, place: Any) -> Tensor:
    """An input that the outputs do not depend on gets zeros."""
    if gradient is None:
        return _zeros(like, place)
    why = "A gradient has the dtype and the place of its tensor."
    result = Tensor(conform(gradient, Form(like.dtype, place=place), "a gradient", why))
    if (watch := eager_watch()) is not None:
        watch.made(result)
    return result
