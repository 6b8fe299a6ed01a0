"""Eager mode: Tensors, whose ops run at once, and the tape that gives them gradients."""
