"""What a simulated device has besides its numbers: a clock, streams and an allocator."""

from opscope.simulation.allocator import Allocator, Block, choose_block
from opscope.simulation.hardware import PRESETS as PRESETS
from opscope.simulation.hardware import Hardware
from opscope.simulation.log import Span as Span
from opscope.simulation.log import Stay as Stay

# The names that are imported with `as` are for other folders of opscope, and are not public.
__all__ = ["Allocator", "Block", "Hardware", "choose_block"]
