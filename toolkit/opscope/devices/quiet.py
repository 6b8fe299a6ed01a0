"""Kernels give NumPy's values for overflow and log(0), without NumPy's warnings.

Entering `np.errstate` costs as much as two small kernels. But NumPy keeps that state in a context
variable, so running in a copy of a ready-made context does the same. No events are collected there.
"""

import contextvars

import numpy as np

QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
