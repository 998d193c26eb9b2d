"""Sorting and selection, of values and of their positions."""
