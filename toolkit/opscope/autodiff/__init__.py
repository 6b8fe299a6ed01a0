"""Backward programs, and how a program is split into two halves that meet only by name."""

from opscope.autodiff.naming import Names, unify_names
from opscope.autodiff.splitting import backward_keeps

__all__ = ["Names", "backward_keeps", "unify_names"]
