"""How each Paddle op is written with our ops. There is one file for each family."""

from opscope.formats.paddle.rules import (  # noqa: F401 (importing a family registers its rules)
    arithmetic,
    creation,
    indexing,
    layers,
    lists,
    reductions,
    shapes,
    windows,
)
from opscope.formats.paddle.rules.table import find_rule, written_operands

__all__ = ["find_rule", "written_operands"]
