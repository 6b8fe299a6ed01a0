"""The one seam through which a run is watched.

No instruction knows whether it is watched. Each is bound through a *watch*, which may wrap its step
in another. This one wraps only the few steps that move the progress bar, so a run pays nothing for
the possibility of being recorded. `RecordingWatch` wraps them all.
"""

from collections.abc import Sequence

from opscope.executor.call import Call
from opscope.executor.garbage_collection import Release
from opscope.executor.instructions import Instruction, Step


class Watch:
    def __init__(self, call: Call) -> None:
        self.call = call

    def step(self, instruction: Instruction, releases: Sequence[Release]) -> Step:
        """Return the step that runs an instruction and then frees what is dead."""
        position = self.call.milestones.get(instruction)
        if position is None and not any(release.keeps_shape for release in releases):
            return instruction.bind(self, tuple(release.binding.variable for release in releases))
        run = instruction.bind(self, ())

        def step() -> None:
            if position is not None:
                self.call.reach(position)
            run()
            self.free(instruction, releases)

        return step

    def free(self, instruction: Instruction, releases: Sequence[Release]) -> None:
        for release in releases:
            release.apply()

    def block(self, instruction: Instruction, index: int) -> Step:
        """Return the step that runs one of an instruction's blocks, once."""
        return instruction.blocks[index].bind(self)
