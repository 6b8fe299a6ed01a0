"""Passes. Each takes a program and returns a new one, with notes on what it did and did not do."""

from opscope.core.events import Reason
from opscope.passes.batch_norms import fold_batch_norm
from opscope.passes.dead_code import dce
from opscope.passes.folding import fold
from opscope.passes.fusion import fuse
from opscope.passes.fusion_groups import Group, Node, fusion_groups
from opscope.passes.hoisting import hoist
from opscope.passes.inplace import inplace
from opscope.passes.lowering import lower
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.pipeline import DEFAULT_PASSES
from opscope.passes.rewriting import rewrite
from opscope.passes.shadow_feeds import ShadowFeed, removable_feeds, remove_shadow_feed
from opscope.passes.subexpressions import cse

__all__ = [
    "DEFAULT_PASSES",
    "Group",
    "Node",
    "Phase",
    "Reason",
    "ShadowFeed",
    "cse",
    "dce",
    "declare_pass",
    "fold",
    "fold_batch_norm",
    "fuse",
    "fusion_groups",
    "hoist",
    "inplace",
    "lower",
    "removable_feeds",
    "remove_shadow_feed",
    "rewrite",
]
