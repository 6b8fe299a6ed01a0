"""Run one program on NumPy arrays or on Tensors, keeping what was built for each kind of call."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opscope.core.errors import UnsupportedError
from opscope.core.events import listener
from opscope.core.payloads import DenseTensor, Payload
from opscope.core.place import Place
from opscope.devices import is_array
from opscope.eager.calls import host_copy, place_for
from opscope.eager.tape import grad_enabled
from opscope.eager.tensors import Tensor
from opscope.executor.executor import Executor, own_copy
from opscope.executor.feeds import check_feeds
from opscope.executor.options import Options
from opscope.ir.program import Program, find
from opscope.jit.narration import note_copy, note_weights
from opscope.jit.run_program import RunProgram
from opscope.scope.sharing import FAKE_NAME

MAX_VARIANTS = 32


class Runner:
    """With `follows_tensors`, it runs where its Tensors are, and not on the options' place.

    `weights` names the feeds that are no arguments. A trace counts them as it does parameters.
    `gradients` has, for each output that is some feed's `.grad`, that feed.
    """

    def __init__(
        self,
        program: Program,
        options: Options,
        follows_tensors: bool,
        weights: Sequence[str] = (),
        gradients: Mapping[int, str] = {},
    ) -> None:
        self.weights, self.gradients = weights, gradients
        self.program = own_copy(program, options.skip_gc_vars)
        self.options, self.follows_tensors = options, follows_tensors
        self.latest: RunProgram | None = None
        self._types = self.program.feeds
        named = (op.attributes.get("mesh") for op in self.program.walk())
        self._mesh = next((Place(each) for each in named if isinstance(each, str) and each), None)
        """The first mesh that the program itself puts a tensor on, as with `shard`."""

        self._containers = [name for name, each in self._types.items() if not each.is_tensor]
        self._variants: OrderedDict[Any, Any] = OrderedDict()
        self._lock = threading.RLock()

    def __call__(self, feeds: Mapping[str, Any], results: int | None = None) -> list[Any]:
        """With no Tensor among the feeds this is a plain executor, and gives NumPy arrays.

        The outputs after the first `results` are state, which a later call will be fed. Those that
        have no gradient stay off the tape, or that call's backward would come back to this one.
        """
        if listener() is not None:
            note_weights(feeds[name] for name in self.weights)
        for name in self._containers:
            parts = find(feeds.get(name), lambda item: isinstance(item, Tensor))
            if grad_enabled() and any(each.requires_grad for each in parts):
                raise UnsupportedError(
                    f"No gradient can flow into the feed {name!r}, which is {self._types[name]}. "
                    "Give it NumPy arrays, or Tensors that are detached."
                )
        if not any(isinstance(each, Tensor) for each in feeds.values()):
            outputs: list[Any] = self.executor().run(feeds)
            return outputs
        checked = check_feeds(self._types, feeds)
        tensors = {name: self._shared(name, feeds[name], checked[name]) for name in checked}
        self.latest = variant = self.variant(tensors)
        homes = {position: feeds[name].place.settled for position, name in self.gradients.items()}
        outputs = variant([tensors[name] for name in variant.pair.inputs], feeds, homes)
        for position in range(len(outputs) if results is None else results, len(outputs)):
            if variant.pair.output_grads[position] == FAKE_NAME:
                outputs[position] = outputs[position].detach()
        return outputs

    def _shared(self, name: str, given: Any, checked: Any) -> Tensor | Payload:
        """A scope shares only data that never changes, and NumPy's can."""
        if isinstance(checked, Payload):
            own = checked.map(host_copy) if checked.is_uniform else checked
            return Tensor(own) if own.is_tensor else own
        if isinstance(given, Tensor):
            return given
        copy = Tensor(DenseTensor(host_copy(checked)))
        if listener() is not None and is_array(given) and not isinstance(given, np.generic):
            note_copy(name, copy._payload, name in self.weights)
        return copy

    def executor(self) -> Executor:
        build = partial(Executor._with_options, self.program, self.options)
        executor: Executor = self._cached("executor", build)
        return executor

    def variant(self, feeds: Mapping[str, Any]) -> RunProgram:
        """There is one for each place, and each set of inputs that need gradients."""
        tensors = {name: each for name, each in feeds.items() if isinstance(each, Tensor)}
        tracked = (name for name, each in tensors.items() if each.requires_grad)
        wanted = frozenset(tracked if grad_enabled() else ())
        place = self.options.place
        if self.follows_tensors:
            place = place_for(each.place for each in tensors.values())
        meshes = (each.place.whole for each in tensors.values() if each.place.is_spread)
        if self._mesh or self.follows_tensors:
            place = next(meshes, self._mesh or place)
        variant: RunProgram = self._cached(
            (place, wanted),
            lambda: RunProgram(self.program, wanted, replace(self.options, place=place)),
        )
        return variant

    def __reduce__(self) -> tuple[Any, ...]:
        """What was built is left behind, with its locks. The copy builds it again when called."""
        settings = self.options, self.follows_tensors, self.weights, self.gradients
        return Runner, (self.program, *settings)

    def _cached(self, key: Any, build: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._variants:
                self._variants[key] = build()
                if len(self._variants) > MAX_VARIANTS:
                    self._variants.popitem(last=False)
            self._variants.move_to_end(key)
            return self._variants[key]
