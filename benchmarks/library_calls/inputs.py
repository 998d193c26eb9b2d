"""The arguments that a call may name, at any size, and the program that makes the call."""

import ast
import functools
import linecache
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

SMALL, LARGE = 8, 512  # the side of a matrix


def _reals(*shape: int) -> np.ndarray:
    return np.random.uniform(0.1, 0.9, shape)


def _positive_definite(side: int) -> np.ndarray:
    half = _reals(side, side)
    return half + half.T + side * np.eye(side)


MAKERS: dict[str, Callable[[int], np.ndarray]] = {
    # Matrices, vectors with as many elements, and vectors as long as a row.
    **dict.fromkeys("abc", lambda n: _reals(n, n)),
    **dict.fromkeys("xy", lambda n: _reals(n * n)),
    **dict.fromkeys("uv", lambda n: _reals(n)),
    **dict.fromkeys("ij", lambda n: np.random.randint(1, n, (n, n))),
    "k": lambda n: np.random.randint(0, n, n * n),
    "places": lambda n: np.random.permutation(n * n),
    "rows": lambda n: np.random.permutation(n),
    "rising": lambda n: np.sort(_reals(n)),
    "mask": lambda n: _reals(n, n) > 0.5,
    "octets": lambda n: np.random.randint(0, 256, (n, n), "uint8"),
    "z": lambda n: _reals(n, n) + 1j * _reals(n, n),
    "points": lambda n: _reals(n * n // 4, 3),
    "taps": lambda n: _reals(9),
    # For factorisations, whose work grows faster.
    "s": lambda n: _positive_definite(max(n // 4, 3)),
    "t": lambda n: _reals(max(n // 4, 3), max(n // 4, 3)),
    "batch": lambda n: _reals(8, max(n // 4, 3), max(n // 4, 3)),
    "signal": lambda n: _reals(4, 16, 8 * n),
    "image": lambda n: _reals(4, 16, max(n // 8, 6), max(n // 8, 6)),
    "volume": lambda n: _reals(1, 16, 4, max(n // 8, 6), max(n // 8, 6)),
    "grid": lambda n: _reals(4, max(n // 8, 6), max(n // 8, 6), 2),
    "heads": lambda n: _reals(2, 4, n // 2, 64),
    "filters": lambda n: _reals(16, 16, 3, 3),
    "channels": lambda n: _reals(16),
    "phases": lambda n: np.exp(1j * _reals(n)),
}


@functools.cache
def _values(name: str, side: int, dtype: str) -> np.ndarray:
    np.random.seed(list(MAKERS).index(name))
    values = MAKERS[name](side)
    wanted = {"f": dtype, "c": np.result_type(dtype, 1j)}.get(values.dtype.kind, values.dtype)
    return values.astype(wanted)


def argument(name: str, side: int, library: str, dtype: str, is_strided: bool) -> Any:
    """A strided one is every other element of rows that are twice as long."""
    values = _values(name, side, dtype).repeat(1 + is_strided, -1)
    whole = torch.from_numpy(values) if library == "torch" else values
    return whole[..., :: 1 + is_strided]


def names_in(call: str) -> list[str]:
    used = {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}
    return [name for name in MAKERS if name in used]


def program(call: str, is_written: bool = False) -> Callable[..., Any]:
    """A function that makes the call. A written one first stores into each of its arguments."""
    names, (*statements, last) = names_in(call), call.split("; ")
    written = [name for name in names if is_written and name != "mask"]
    stores = [f"{name}[..., 0] = abs({name}[..., 0])" for name in written]
    lines = [f"def program({', '.join(names)}):\n"]
    lines += [f"    {line}\n" for line in (*stores, *statements, f"return {last}")]
    file = f"<{call}, {is_written}>"
    linecache.cache[file] = 0, None, lines, file
    scope = {"np": np, "torch": torch, "F": torch.nn.functional, "__name__": "sweep"}
    exec(compile("".join(lines), file, "exec"), scope)
    return scope["program"]
