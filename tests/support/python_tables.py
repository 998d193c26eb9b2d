"""Compares small programs with plain Python: values, types, exceptions and changed arguments."""

import collections
import copy
import inspect
import math

import numpy as np
import pytest

import tensorscript as ts

INF, NAN = math.inf, math.nan


def exact(value):
    """A form that is equal only for values of the same types, signs of zero and order."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), exact(list(value.items()))
    if isinstance(value, list | tuple | collections.deque):
        return type(value), getattr(value, "maxlen", None), [exact(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return type(value), repr(value)


def close(value):
    """As `exact`, but blind to the last few bits of a float."""
    if isinstance(value, complex):
        return complex, close(value.real), close(value.imag)
    if isinstance(value, list | tuple):
        return [close(item) for item in value]
    return pytest.approx(value, rel=1e-13, nan_ok=True) if type(value) is float else exact(value)


def outcome(function, arguments, form):
    arguments = copy.deepcopy(arguments)
    try:
        result = form(function(*arguments))
    except ts.CompileError:
        raise
    except Exception as error:
        result = type(error)
    return result, exact(arguments)


def same_as_python(function, calls, *, compiled=None, approximate=False):
    compiled = compiled or ts.script(function)
    for call in calls:
        arguments = call if len(inspect.signature(function).parameters) > 1 else (call,)
        expected = outcome(function, arguments, close if approximate else exact)
        found = outcome(compiled, arguments, _plain if approximate else exact)
        assert found == expected, f"{name_of(function)} of {arguments}"


def _plain(value):
    if isinstance(value, complex):
        return complex, value.real, value.imag
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if type(value) is float else exact(value)


def name_of(function):
    if function.__name__ != "<lambda>":
        return function.__name__
    return inspect.getsource(function).partition(":")[2].strip(" ,\n")[:60]


def each(*functions):
    """Run a test for each of these programs."""
    return pytest.mark.parametrize("program", functions, ids=name_of)
