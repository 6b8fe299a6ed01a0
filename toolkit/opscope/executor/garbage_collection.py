"""Garbage collection, planned before the run: a variable is freed after its last users.

In a serial run there is one last user. If instructions can overlap there may be several, and the
variable is freed when all of them have finished. Say that instruction 0 makes a value, and 1 and 2
read it:

>>> last_users([0, 1, 2], happens_before=lambda a, b: a < b)  # in order
[2]
>>> last_users([0, 1, 2], happens_before=lambda a, b: a == 0)  # 1 and 2 may overlap
[1, 2]
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from numbers import Integral
from typing import NamedTuple, TypeAlias

from opscope.core.errors import PolicyError
from opscope.core.payloads import hollowed
from opscope.executor.instructions import Instruction
from opscope.executor.value_info import Binding
from opscope.scope.variable import Variable

Order: TypeAlias = Callable[[int, int], bool]
UserPolicy: TypeAlias = Callable[[Sequence[int], Order], Iterable[int]]

# Comparing all pairs of users would take quadratic time. A needless last user does no harm.
LOOKAHEAD = 32


def last_users(users: Sequence[int], happens_before: Order) -> list[int]:
    """The default policy: drop each user that is sure to finish before another one starts.

    `users` are the positions of the instructions that write or read one variable, in order.
    """
    return [
        user
        for index, user in enumerate(users)
        if not any(happens_before(user, later) for later in users[index + 1 : index + LOOKAHEAD])
    ]


class Release(NamedTuple):
    binding: Binding
    last_users: tuple[int, ...]
    keeps_shape: bool
    """Someone may still ask for the shape, so only the buffer goes."""

    def apply(self) -> None:
        variable = self.binding.variable
        variable.value = hollowed(variable.value) if self.keeps_shape else None
        variable.owner = None


def plan_releases(
    instructions: Sequence[Instruction],
    collectable: Iterable[Binding],
    happens_before: Order,
    policy: UserPolicy = last_users,
    shared: Container[Variable] = (),
) -> list[list[Release]]:
    """Return, for each instruction, the variables of which it is a last user.

    Another program may ask for the shape of a `shared` variable, so that always stays.
    """
    users: dict[int, dict[int, None]] = defaultdict(dict)
    peekers = defaultdict(list)
    for position, instruction in enumerate(instructions):
        for binding in (*instruction.reads, *instruction.outputs):
            users[binding.id][position] = None
        for binding in instruction.peeks:
            peekers[binding.id].append(position)
    releases: list[list[Release]] = [[] for _ in instructions]
    for binding in collectable:
        answer = policy(list(users[binding.id]), happens_before)
        last = _checked(answer, binding, len(instructions))
        peeked_late = binding.variable in shared or any(
            not any(peeker == user or happens_before(peeker, user) for user in last[-LOOKAHEAD:])
            for peeker in peekers[binding.id]
        )
        for position in last:
            releases[position].append(Release(binding, last, peeked_late))
    return releases


def _checked(answer: object, binding: Binding, total: int) -> tuple[int, ...]:
    if isinstance(answer, Iterable):
        positions = list(answer)
        if all(isinstance(each, Integral) and 0 <= int(each) < total for each in positions):
            return tuple(sorted(set(map(int, positions))))
    raise PolicyError(
        f"For {binding.value}, last_users gave {answer!r}. It must give a list of positions of "
        f"instructions, from 0 to {total - 1}."
    )
