"""Values written on the command line: literals, `.npy` files, and types such as float32[n,4]."""

import ast
import importlib
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.cli.failures import InputError, UsageError
from tensorscript.ir.dtypes import DTYPES, FLOATS

_ARRAY_TYPE = re.compile(r"(\w+)\[(.*)\]")
_DIMENSION = re.compile(r"(?P<fixed>\d{1,18})|(?P<name>[A-Za-z_]\w*|\?)(?:=(?P<size>\d{1,18}))?")
_NAMED = {"nan": math.nan, "inf": math.inf, "infinity": math.inf}
_NAMED |= {"true": True, "false": False}
_DYNAMIC_SIZE = 8
_MOST_AXES, _MOST_ELEMENTS = 64, 2**30


def read_array(path: str) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            values = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not a .npy file of numbers: {error}") from None
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def names_array(text: str) -> bool:
    return text.lower().endswith(".npy")


class _NamedValues(ast.NodeTransformer):
    """Makes constants of the names that Python, NumPy and JSON print for values."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NAMED[node.id.lower()]) if node.id.lower() in _NAMED else node


def literal(text: str) -> Any:
    """A Python literal, which may hold `inf` and `nan`. Other text raises ValueError."""
    try:
        return ast.literal_eval(_NamedValues().visit(ast.parse(text.strip(), mode="eval")))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return float(text)


def split_library(text: str) -> tuple[str | None, str]:
    """The library that an `--input` starts with, if any, and the rest."""
    library, colon, rest = text.partition(":")
    return (library, rest) if colon and library in ("torch", "numpy") else (None, text)


@dataclass(frozen=True)
class _Dimension:
    size: int
    name: str | None = None  # "?" is dynamic, and tied to no other


@dataclass(frozen=True)
class ArrayType:
    """An array's type as the command line writes it, such as float32[n,4]."""

    dtype: str
    dimensions: tuple[_Dimension, ...]

    @property
    def names(self) -> dict[int, str]:
        named = enumerate(dimension.name for dimension in self.dimensions)
        return {axis: name for axis, name in named if name is not None and name != "?"}

    def sample(self, sizes: dict[str, int], growth: int, seed: int) -> NDArray[Any]:
        """Random values. Integers are 0 or 1, so that they can serve as indices."""
        shape = [
            d.size if d.name is None else sizes.get(d.name, d.size) + growth
            for d in self.dimensions
        ]
        if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) > _MOST_ELEMENTS:
            raise UsageError(f"an --input of the shape {shape!s:.80} is too large for an example")
        random = np.random.default_rng([seed, growth])
        is_float = self.dtype in FLOATS
        drawn = random.standard_normal(shape) if is_float else random.integers(0, 2, shape)
        return np.asarray(drawn, self.dtype)


@dataclass(frozen=True)
class Input:
    """One `--input`. `library` is set where the text chooses between PyTorch and NumPy."""

    value: Any
    library: str | None
    given_sizes: dict[str, int]

    @classmethod
    def parse(cls, text: str) -> "Input":
        library, rest = split_library(text)
        if names_array(rest):
            return cls(read_array(rest), library, {})
        if array_type := _ARRAY_TYPE.fullmatch(rest):
            sizes: dict[str, int] = {}
            return cls(_array_type(text, array_type[1], array_type[2], sizes), library, sizes)
        try:
            return cls(literal(text), None, {})
        except ValueError:
            raise UsageError(
                f"--input {text!r} is not a type such as float32[n,4], a .npy file or a Python "
                "literal. A string needs its own quotes."
            ) from None


def _array_type(text: str, dtype: str, inside: str, sizes: dict[str, int]) -> ArrayType:
    if dtype not in DTYPES:
        raise UsageError(f"--input {text!r}: the dtype is not one of {', '.join(sorted(DTYPES))}")
    dimensions = []
    for part in inside.replace(" ", "").split(",") if inside.strip() else ():
        found = _DIMENSION.fullmatch(part)
        if found is None:
            raise UsageError(f"--input {text!r}: {part!r} is not a size, a name, name=size or ?")
        size = int(found["fixed"] or found["size"] or _DYNAMIC_SIZE)
        dimensions.append(_Dimension(size, found["name"]))
        if found["size"] and found["name"] != "?":
            sizes[found["name"]] = size
    return ArrayType(dtype, tuple(dimensions))


def as_tensor(values: NDArray[Any]) -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise InputError("a PyTorch input needs PyTorch, which is not installed") from None
    return torch.from_numpy(values)
