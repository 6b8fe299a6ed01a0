"""Readers of program files."""
