"""Tensors: data on a place, outside any program."""
