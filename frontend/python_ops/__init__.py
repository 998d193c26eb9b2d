"""Python's built-in functions and types, and parts of its standard library."""

from tensorscript.frontend.python_ops import (
    aggregates,
    comparisons,
    dicts,
    iterators,
    lists,
    maths,
    numbers,
    objects,
    ranges,
    sorting,
)

__all__ = [
    "aggregates",
    "comparisons",
    "dicts",
    "iterators",
    "lists",
    "maths",
    "numbers",
    "objects",
    "ranges",
    "sorting",
]
