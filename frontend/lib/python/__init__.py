"""Python's built-in functions and types, and parts of its standard library."""
# ruff: noqa: F401

from tensorscript.frontend.lib.python import (
    aggregates,
    comparisons,
    cuda_streams,
    forks,
    introspection,
    iterators,
    lists,
    objects,
    ranges,
    sorting,
    star_calls,
    yielding,
)
from tensorscript.frontend.lib.python.dicts import methods, sets, views
from tensorscript.frontend.lib.python.numeric import (
    builtins,
    cmath,
    complexes,
    gamma,
    math,
    statistics,
)
from tensorscript.frontend.lib.python.stdlib import (
    contexts,
    copy,
    deques,
    heapq,
    itertools,
    notices,
    operator,
    random,
    refusals,
    weak_references,
)
from tensorscript.frontend.lib.python.text import encoding, formatting, letters, searching, showing
