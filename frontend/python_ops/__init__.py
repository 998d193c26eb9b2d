"""Python's built-in functions and types, and parts of its standard library."""

from tensorscript.frontend.python_ops import (
    aggregates,
    comparisons,
    deques,
    dicts,
    iterators,
    lists,
    maths,
    numbers,
    objects,
    ranges,
    sets,
    sorting,
    views,
)

__all__ = [
    "aggregates",
    "comparisons",
    "deques",
    "dicts",
    "iterators",
    "lists",
    "maths",
    "numbers",
    "objects",
    "ranges",
    "sets",
    "sorting",
    "views",
]
