"""Prints a graph as Python source that compiles to the same results."""

from tensorscript.export.python.module import python_source

__all__ = ["python_source"]
