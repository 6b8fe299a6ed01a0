"""The `opscope` command."""

from opscope.cli.parser import main

__all__ = ["main"]
