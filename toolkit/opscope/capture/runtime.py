"""Everything that rewritten source calls. There it goes by the name `_ox`."""

from opscope.capture.branches import and_, asserted, choose, compare, if_, not_, or_, truth
from opscope.capture.calls import attribute, call
from opscope.capture.effects import (
    before_rebinding,
    caught,
    for_outside,
    named,
    new,
    returning,
    target,
    update,
)
from opscope.capture.guards import outer
from opscope.capture.index_tricks import subscripted
from opscope.capture.loops import built, for_, while_

__all__ = [
    "and_", "asserted", "attribute", "before_rebinding", "built", "call", "caught", "choose",
    "compare", "for_", "for_outside", "if_", "named", "new", "not_", "or_", "outer", "returning",
    "subscripted", "target", "truth", "update", "while_",
]  # fmt: skip
