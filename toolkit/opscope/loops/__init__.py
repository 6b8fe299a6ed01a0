"""The loop form: what a group of ops is once it is written out as loops over numbers.

    building.py   ops -> plain loop nests, by `rules.py`, on the lazy tensors of `tensors.py`
    schedules.py  plain nests -> fast ones, by the named steps of `steps.py`
    python.py     any nest -> Python that runs. `native/` has renderers for LLVM IR and CUDA C

It needs no compiler, and computes nothing by itself.
"""

from opscope.loops import indexing, products, reductions, shapes  # noqa: F401 (they register rules)
