"""A fused group on `sim`. No code is generated: the point is what the cost model makes of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opscope.core.events import listener, unheard
from opscope.devices import device_at
from opscope.executor.instructions import Instruction, KernelInstruction, Step
from opscope.executor.value_info import Binding
from opscope.executor.watch import Watch
from opscope.simulation.memory import Data
from opscope.simulation.present import PRESENT

if TYPE_CHECKING:
    from opscope.native.instructions import OneKernel


class _Counting(Watch):
    flops = 0

    def step(self, instruction: Instruction, releases: Sequence[Any]) -> Step:
        run = instruction.bind(self, ())

        def step() -> None:
            run()
            if isinstance(instruction, KernelInstruction):
                self.flops += instruction.cost().flops
            self.free(instruction, releases)

        return step


def run_as_one_launch(fused: "OneKernel") -> int:
    """Run the ops unseen by the machine, and then tell it of one kernel. Return its FLOPs."""
    machine, watch = PRESENT.machine, _Counting(fused.usual.call)
    step = fused.usual.bind(watch if machine or listener() else Watch(watch.call), ())
    PRESENT.machine = None
    try:
        with unheard():
            step()
    finally:
        PRESENT.machine = machine
    if machine is not None:
        device = device_at(fused.place)

        def on_device(bindings: Sequence[Binding]) -> list[Data]:
            arrays = (each.variable.value for each in bindings)
            return [Data(x, device.allocation_of(x)) for x in arrays if device.place_of(x)]

        cost = fused.traffic()._replace(flops=watch.flops)
        machine.kernel(fused.place, "fused", cost, on_device(fused.data), on_device(fused.outputs))
    return watch.flops
