"""Capture a NumPy function as a program.

`syntax` rewrites the function's control flow into calls of `runtime`. The rewritten function is
then run once on handles that have types and no data, and each op that it applies is appended.
"""
