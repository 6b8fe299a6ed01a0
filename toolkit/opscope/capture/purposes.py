"""What an `if` or a `while` op stands for, where the user's line does not show it.

`if a and b:` makes two `if` ops on one line, and the first may run its then branch although the
user's does not. So each op that is not the user's own `if` says what it is for, and a trace repeats
that when the op decides.
"""

from opscope.core.events import Reason

AND = Reason("This if stands for an `and`: only its then branch looks at the right side.")
OR = Reason("This if stands for an `or`: only its else branch looks at the right side.")
ASSERT = Reason("This if stands for an `assert`, which fails in its then branch.")
CALL = Reason("This if is part of a call such as `max` or `len`.")
HAS_GRAD = Reason("This if asks whether a .grad is None, which an earlier condition decided.")
REACHED = Reason("This if sets a .grad only if, in this run, the loss depends on its weight.")
RESULT = Reason("This if hands back a list, which may be empty.")

AFTER_JUMP = Reason("This if skips the lines from here on after a `break`, `continue` or `return`.")
NEXT_TEST = Reason("This if skips the loop's test after a `break` or `return`.")
NEXT_TRIP = Reason("This if skips a trip of an unrolled loop after a `break` or `return`.")
BREAKING_LOOP = Reason("A `break` or `return` makes the condition False too.")
