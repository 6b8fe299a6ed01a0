"""The labs' checkers. They try a student's function on generated cases and in the real executor."""

from opscope.labs import broken
from opscope.labs.checking import check, progress, puzzle, submitter
from opscope.labs.marking import check_saved
from opscope.labs.roles import operand_roles

__all__ = ["broken", "check", "check_saved", "operand_roles", "progress", "puzzle", "submitter"]
