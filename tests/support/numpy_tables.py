"""Compares snippets of NumPy code with NumPy itself.

A snippet is statements and a last expression over the names in `INPUTS`. It is compiled from the
first two values of each name, so the sizes that differ there are dynamic, and run on all of them.
"""

import ast
import copy
import itertools
import linecache
import warnings

import numpy as np
import pytest

from tensorscript.frontend.translate import build_graph
from tensorscript.graphs.graph import Graph
from tensorscript.ir.errors import CompileError

_random = np.random.default_rng(0)
_LENGTHS = (4, 7, 1, 0, 20)
_SPECIAL = [0.0, -0.0, 1.0, np.nan, -2.5, np.inf, 0.5, -np.inf, 3.0, np.nan, 2.0, 1e-310, -1e300]


def _reals(*shape):
    return [_random.normal(size=[n if s is None else s for s in shape]) for n in _LENGTHS]


def _whole(low, high, *shape):
    return [_random.integers(low, high, x.shape) for x in _reals(*shape)]


INPUTS = {
    # Float vectors and matrices, with one dynamic size.
    "x": _reals(None),
    "y": _reals(None),
    "m": _reals(None, 3),
    "t": _reals(2, None, 3),
    "sq": _reals(None, None),
    "batch": _reals(2, None, None),
    # A dynamic size of its own.
    "z": [_random.normal(size=n) for n in (2, 3, 5, 2, 1)],
    "wide": [_random.normal(size=shape) for shape in ((2, 5), (4, 3), (3, 3), (1, 2), (6, 2))],
    # Static sizes.
    "v": _reals(3),
    "a": _reals(3, 3),
    "single": [x.astype("float32") for x in _reals(None)],
    "half": [x.astype("float16") for x in _reals(None)],
    "special": [np.resize(_SPECIAL, n) for n in _LENGTHS],
    "other": [np.resize(_SPECIAL[3:10], n) for n in _LENGTHS],
    "gaps": [np.where(_random.random(x.shape) < 0.4, np.nan, x) for x in _reals(None, 3)],
    "i": _whole(-9, 10, None),
    "j": _whole(0, 3, None),
    "grid": _whole(0, 2, None, 3),
    "small": [x.astype("int8") for x in _whole(-128, 128, None)],
    "byte": [x.astype("uint8") for x in _whole(0, 256, None)],
    "huge": [x.astype("uint64") for x in _whole(-9, 10, None)],
    "mask": [x > 0 for x in _reals(None)],
    "n": [2, 3, 1, 0, 5],
    "k": [1, -2, 0, 3, 300],
    "r": [0.5, -1.25, 2.0, 0.0, 3.5],
    "flag": [True, False, True, False, True],
    "s": [np.float64(value) for value in (1.5, -2.0, 0.0, 7.25, np.nan)],
    "ints": [[1, 2], [0, 2, 1], [2], [], [1, 1, 0, 2]],
    "reals": [[1.5, 2.0], [0.5, -1.0, 3.0], [2.0], [], [1.0, 1.0, 0.0, 2.5]],
}
INPUTS |= {
    name: [x + 1j * y for x, y in zip(_reals(*shape), _reals(*shape), strict=True)]
    for name, shape in {"cx": [None], "cm": [None, 3], "ca": [3, 3]}.items()
}
_TOLERANCES = {
    "float16": 2e-2,
    "float32": 2e-5,
    "float64": 1e-9,
    "complex64": 2e-5,
    "complex128": 1e-9,
}
_numbers = itertools.count()


def define(snippet):
    """The snippet as a function, and its calls."""
    *statements, last = ast.parse(snippet).body
    used = {node.id for node in ast.walk(ast.parse(snippet)) if isinstance(node, ast.Name)}
    names = [name for name in INPUTS if name in used]
    lines = [*"\n".join(map(ast.unparse, statements)).splitlines(), f"return {ast.unparse(last)}"]
    source = f"def program({', '.join(names)}):\n" + "".join(f"    {line}\n" for line in lines)
    file = f"<snippet {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"np": np, "__name__": "snippet"}
    exec(compile(source, file, "exec"), scope)
    calls = [tuple(INPUTS[name][call] for name in names) for call in range(len(_LENGTHS))]
    return scope["program"], calls


def interpreted(program, examples):
    graph = build_graph(program, examples)
    graph.module.verify()
    return Graph.of(graph)


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments), arguments
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            return error, arguments


def assert_same(found, wanted):
    if isinstance(wanted, Exception):
        builtin = next(cls for cls in type(wanted).__mro__ if cls.__module__ == "builtins")
        assert isinstance(found, builtin), f"{found!r} is not {wanted!r}"
        return
    assert type(found) is type(wanted), f"{found!r} is not {wanted!r}"
    if isinstance(wanted, dict):
        assert_same(list(found.items()), list(wanted.items()))
    elif isinstance(wanted, tuple | list):
        assert len(found) == len(wanted)
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.ndarray | np.generic | float | complex):
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if tolerance := _TOLERANCES.get(wanted.dtype.name):
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, wanted)
    else:
        assert found == wanted


def agree(snippet, build=interpreted):
    program, calls = define(snippet)
    outcomes = [outcome(program, arguments) for arguments in calls]
    if snippet.endswith("# cannot run"):
        # An exception that no argument avoids is reported when compiling.
        error = outcomes[0][0]
        name = "TypeError" if isinstance(error, TypeError) else type(error).__name__
        with pytest.raises(CompileError, match=name):
            build(program, calls[:2])
        return
    compiled = build(program, copy.deepcopy(calls[:2]))
    if not snippet.endswith("# raises"):
        assert any(not isinstance(result, Exception) for result, _ in outcomes), outcomes[0][0]
    for arguments, wanted in zip(calls, outcomes, strict=True):
        assert_same(outcome(compiled, arguments), wanted)


def table(text):
    """Run a test on each line."""
    return pytest.mark.parametrize("snippet", [line.strip() for line in text.strip().splitlines()])
