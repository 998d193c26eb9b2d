"""Python's built-in functions and types, and parts of its standard library."""

from tensorscript.frontend.python_ops import dicts, iterators, lists, numbers, objects

__all__ = ["dicts", "iterators", "lists", "numbers", "objects"]
