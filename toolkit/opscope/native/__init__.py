"""Run a fused group, or a whole loop, as one kernel: machine code on `cpu`, CUDA C on `cuda`.

    instructions.py   stands in for an op with blocks, and falls back on it
    kernels.py        finds or builds the kernel for a call
    host.py           allocates its buffers, and calls it
    llvm.py, jit.py   the loop form -> LLVM IR -> machine code, with a cache on disk
    runtime.py        threads, and Ctrl-C
    simulated.py      on `sim` no code is made, and a group only counts as one launch
    cuda.py           what `host.py` does, for a GPU; with `cuda_schedule.py` and `cuda_c.py`

Only `jit.py` and `runtime.py` need llvmlite, and they are imported when first wanted.
"""

NO_LLVMLITE = "mode='native' needs llvmlite: pip install \"opscope[native]\""
