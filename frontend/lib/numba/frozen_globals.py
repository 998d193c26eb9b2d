"""Refuses a function whose globals have changed since Numba made constants of them."""

import functools
import types
from typing import Any

import numpy as np

from tensorscript.frontend.core.state import numba_globals, readings, reads
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import expect
from tensorscript.ir.errors import CompileError


def require_same_globals(function: types.FunctionType, *compiled: Any) -> None:
    """`compiled` are Numba's objects for the function. The graph depends on its globals too."""
    for place in numba_globals.frozen_places(function).values():
        session().outside.watch(place)
        if numba_globals.is_copied(array := place.get()):
            read = functools.partial(readings.array_bytes, expect(np.ndarray, array))
            session().outside.guard((id(array), "bytes"), read)
    if changed := reads.called(numba_globals.changed_global, function, *compiled):
        raise CompileError(
            f"{changed} has changed, but Numba keeps what {function.__name__} first saw",
            "Pass it as an argument, or define the function again after the change. With "
            "`cache=True`, also delete Numba's files from `__pycache__`.",
        )
