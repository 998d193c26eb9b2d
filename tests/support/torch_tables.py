"""Compares snippets of PyTorch code with eager PyTorch.

A snippet is statements and a last expression over the names in `INPUTS`. It is compiled from the
first two values of each name, so the sizes that differ there are dynamic, and run on all of them.
"""

import copy
import linecache
import math
import re
import warnings

import numpy as np
import pytest
import torch
from captured import graph_of
from conformance import assert_same

import tensorscript as ts

_generator = torch.Generator().manual_seed(0)
_LENGTHS = (4, 7, 1, 0, 6)
_SPECIAL = [0.0, -0.0, 1.0, math.nan, -2.5, math.inf, 0.5, -math.inf, 3.0, 2.0, 25.0]


def _shapes(shape):
    return [[n if size is None else size for size in shape] for n in _LENGTHS]


def reals(*shape):
    return [torch.randn(sizes, generator=_generator) for sizes in _shapes(shape)]


def _whole(low, high, *shape):
    return [torch.randint(low, high, sizes, generator=_generator) for sizes in _shapes(shape)]


INPUTS = {
    # None is a dynamic size.
    "x": reals(None),
    "y": reals(None),
    "m": reals(None, 3),
    "t": reals(2, None, 4),
    "sq": reals(None, None),
    "z": [torch.randn(n, generator=_generator) for n in (2, 3, 5, 2, 1)],
    "image": [
        torch.randn(n, 4, h, w, generator=_generator)
        for n, h, w in [(1, 6, 8), (2, 7, 5), (3, 5, 9), (1, 12, 4), (0, 6, 6)]
    ],
    "wave": [torch.randn(n, generator=_generator) for n in (40, 57, 32, 101, 64)],
    "v": reals(3),
    "a": reals(3, 3),
    "point": reals(),
    "double": [x.double() for x in reals(None)],
    "half": [x.half() for x in reals(None)],
    "special": [torch.tensor(np.resize(_SPECIAL, 2 * n)).float() for n in _LENGTHS],
    "other": [torch.tensor(np.resize(_SPECIAL[2:9], 2 * n)).float() for n in _LENGTHS],
    "i": _whole(-9, 10, None),
    "j": _whole(0, 3, None),
    "grid": _whole(0, 3, None, 3),
    "small": [x.to(torch.int8) for x in _whole(-128, 128, None)],
    "byte": [x.to(torch.uint8) for x in _whole(0, 256, None)],
    "mask": [x > 0 for x in reals(None)],
    "array": [x.double().numpy() for x in reals(None)],
    "n": [2, 3, 1, 0, 5],
    "k": [1, -2, 0, 3, -1],
    "r": [0.5, -1.25, 2.0, 0.0, 3.5],
    "flag": [True, False, True, False, True],
    "ints": [[1, 2], [0, 2, 1], [2], [], [1, 1, 0, 2]],
    "rows": [list(x) for x in reals(None, 3)],
    "ragged": [[torch.ones(n) * n for n in ns] for ns in [(2, 3), (1, 4, 2), (5,), (), (0, 2)]],
}
INPUTS |= {
    name: list(map(torch.complex, reals(*shape), reals(*shape)))
    for name, shape in {"cx": [None], "cm": [None, 3], "ca": [3, 3]}.items()
}
_RAISED = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def program_of(snippet, **scope):
    """The snippet as a function, and its calls."""
    names = [name for name in INPUTS if re.search(rf"(?<![.\w'\"]){name}\b(?!=[^=])", snippet)]
    *statements, last = snippet.split("; ")
    lines = [f"def program({', '.join(names)}):\n", *(f"    {line}\n" for line in statements)]
    lines.append(f"    return {last}\n")
    file = f"<{snippet}>"
    linecache.cache[file] = 0, None, lines, file
    scope |= {"torch": torch, "F": torch.nn.functional, "np": np, "math": math, "__name__": "table"}
    exec(compile("".join(lines), file, "exec"), scope)
    return scope["program"], list(zip(*(INPUTS[name] for name in names), strict=True)) or [()] * 2


def interpreted(snippet, **scope):
    program, calls = program_of(snippet, **scope)
    graph = graph_of(program, copy.deepcopy(calls[:2]))
    graph.module.verify()
    return ts.Graph.of(graph)


def _comparable(result):
    """float16 is compared to within its rounding."""
    if type(result) in (tuple, list):
        return type(result)(map(_comparable, result))
    is_half = isinstance(result, torch.Tensor) and result.dtype == torch.float16
    return ("half", result.float().asinh() / 100) if is_half else result


def _outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            return _comparable(function(*arguments)), _comparable(arguments)
        except _RAISED as error:
            return error, arguments


def agree(snippet, **scope):
    """The same results, exception classes and writes to the arguments, on every call."""
    program, calls = program_of(snippet, **copy.deepcopy(scope))
    outcomes = [_outcome(program, arguments) for arguments in calls]
    assert not all(isinstance(result, Exception) for result, _ in outcomes), outcomes[0][0]
    compiled = interpreted(snippet, **scope)
    for arguments, (wanted, written) in zip(calls, outcomes, strict=True):
        found, after = _outcome(compiled, arguments)
        if isinstance(wanted, Exception):
            builtin = next(cls for cls in type(wanted).__mro__ if cls.__module__ == "builtins")
            assert isinstance(found, builtin), f"{found!r} is not {wanted!r}"
        elif isinstance(found, Exception):
            raise found
        else:
            assert_same((found, after), (wanted, written))


def both_raise(snippet):
    """A call that PyTorch rejects raises the same class from a script."""
    program, calls = program_of(snippet)
    wanted, found = (_outcome(function, calls[0])[0] for function in (program, ts.script(program)))
    assert isinstance(wanted, Exception)
    assert isinstance(found, type(wanted)), f"{found!r} is not {wanted!r}"


def table(text):
    """Run a test on each line."""
    return pytest.mark.parametrize("snippet", [line.strip() for line in text.strip().splitlines()])
