"""Write docs/ops.md from the registry. Usage: python tests/docs/op_table.py"""

import inspect
from collections import defaultdict
from pathlib import Path

import numpy as np

from opscope.dispatch import kernels
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import OPS

PAGE = Path(__file__).parents[2] / "docs/ops.md"

INTRODUCTION = """# Ops

An op with the name of a NumPy function has that function's meaning. In a signature, `[x...]` is a
list of tensors and `=...` marks an attribute that must be given. Where a backend has no kernel, the
op falls back to the CPU. `data`, `constant`, `if` and the other structural ops are in
[The text form](text-form.md), and `transform` and `shadow_feed` come from [lowering](passes.md).
`reshard` and the collectives are in [Many devices](distributed.md#resharding).

An op whose name ends in `_grad` is a fused step of some gradient rule, and has a gradient too.
Those under "Retired" are there for programs that were saved with them.

This page is written by `make docs`.
"""


def row(definition):
    name = definition.name
    backends = dict.fromkeys(key.backend for key in kernels(name))
    is_ufunc = isinstance(getattr(np, name, None), np.ufunc)
    gradient = "yes" if any(definition.gradients or ()) or definition.decomposition else ""
    kind = "" if definition.kind == "other" else definition.kind
    notes = "" if is_ufunc else (inspect.getdoc(definition.kernel) or "").partition("\n\n")[0]
    cells = [
        f"`{definition.signature}`",
        kind,
        ", ".join(backends),
        gradient,
        " ".join(notes.split()),
    ]
    return f"| {' | '.join(cells)} |"


def page():
    families = defaultdict(list)
    for definition in (each for each in OPS.values() if isinstance(each, KernelOp)):
        package, _, family = definition.kernel.__module__.rpartition(".")
        if package == "opscope.ops":
            families[family].append(row(definition))
    sections = [INTRODUCTION]
    for family, rows in sorted(families.items()):
        title = family.replace("_", " ").capitalize()
        sections.append(
            "\n".join(
                [
                    f"## {title}\n",
                    "| Op | Kind | Kernels | Gradient | Notes |",
                    "|---|---|---|---|---|",
                    *rows,
                    "",
                ]
            )
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
