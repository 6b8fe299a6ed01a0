"""The points at which a run can be watched.

Instructions are bound through a watch, which may wrap their steps. This one wraps nothing, so a
run that is not recorded pays nothing for the possibility.
"""

from collections.abc import Sequence

from opscope.executor.collection import Release
from opscope.executor.control_flow import IfInstruction, WhileInstruction
from opscope.executor.instructions import Instruction, Step


class Watch:
    def step(self, instruction: Instruction, releases: Sequence[Release]) -> Step:
        """Return the step that runs an instruction and then frees what is dead."""
        if not any(release.keeps_shape for release in releases):
            return instruction.bind(self, tuple(release.binding.variable for release in releases))
        run = instruction.bind(self, ())

        def step() -> None:
            run()
            self.free(instruction, releases)

        return step

    def free(self, instruction: Instruction, releases: Sequence[Release]) -> None:
        for release in releases:
            release.apply()

    def branch(self, instruction: IfInstruction, taken: bool, run: Step) -> Step:
        return run

    def loop(self, instruction: WhileInstruction, run: Step) -> Step:
        return run

    def trip(self, instruction: WhileInstruction, run: Step) -> Step:
        return run
