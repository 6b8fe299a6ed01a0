"""Pictures and widgets. They draw what programs, scopes and traces hold."""

from opscope.views.addresses import address_space
from opscope.views.buffers import lifetimes
from opscope.views.bundles import mimebundle as mimebundle
from opscope.views.comparisons import compare
from opscope.views.explorer import ScopeExplorer
from opscope.views.groups import kernels
from opscope.views.kernel_texts import kernel
from opscope.views.mesh_pieces import pieces
from opscope.views.pages import save_html as save_html
from opscope.views.perfetto import save_perfetto as save_perfetto
from opscope.views.pictures import to_dot, to_svg
from opscope.views.profiles import profile
from opscope.views.rooflines import roofline
from opscope.views.stepper import Stepper
from opscope.views.timelines import timeline

# `mimebundle` and the two that save are for opscope's own display hooks, and are not public.
__all__ = [
    "ScopeExplorer",
    "Stepper",
    "address_space",
    "compare",
    "kernel",
    "kernels",
    "lifetimes",
    "pieces",
    "profile",
    "roofline",
    "timeline",
    "to_dot",
    "to_svg",
]
