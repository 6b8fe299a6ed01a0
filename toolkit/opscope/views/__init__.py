"""Pictures and widgets. They draw what programs, scopes and traces hold, and run nothing."""

from opscope.views.bundles import mimebundle
from opscope.views.engine import layout_engine
from opscope.views.pictures import to_dot, to_svg
from opscope.views.stepper import Stepper

__all__ = ["Stepper", "layout_engine", "mimebundle", "to_dot", "to_svg"]
