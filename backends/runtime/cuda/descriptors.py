"""What the plans of cuBLASLt and cuDNN are made of: a session, its descriptors, and calls."""

import ctypes
from array import array
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tensorscript.backends.runtime.cuda import libraries
from tensorscript.backends.runtime.cuda.abi import Plan


class Unsupported(Exception):
    """The library cannot do this, so the program's own kernel will."""


@dataclass(frozen=True)
class Field:
    """An argument that each use of a plan fills in. With `by_address`, it is passed as that."""

    position: int
    by_address: bool = False


FIRST, SECOND, RESULT, BIAS = (Field(Plan.OPERANDS + n) for n in range(4))
WORKSPACE, STREAM = Field(Plan.WORKSPACE), Field(Plan.STREAM)


@dataclass(frozen=True)
class Recipe:
    """One or two calls of a library's functions, each as its name and its arguments.

    An array is passed by its address.
    """

    calls: Sequence[tuple[str, Sequence["int | array[int] | array[float] | Field"]]]
    workspace_bytes: int


class Session:
    """A library with a handle, and the descriptors that have been made in it."""

    def __init__(self, library: libraries.Library, prefix: str) -> None:
        found = library.load()
        if found is None:
            raise Unsupported
        self._library, self._prefix = found, prefix
        self.descriptors = ExitStack()
        self.call("Create", handle := array("q", [0]))
        self.handle = handle[0]

    def address_of(self, function: str) -> int:
        return libraries.address_of(self._library, self._prefix + function)

    def attempt(self, function: str, *arguments: "int | array[int]") -> int:
        words = (it if isinstance(it, int) else it.buffer_info()[0] for it in arguments)
        return int(getattr(self._library, self._prefix + function)(*map(ctypes.c_int64, words)))

    def call(self, function: str, *arguments: "int | array[int]") -> None:
        if self.attempt(function, *arguments):
            raise Unsupported

    def create(self, function: str, *arguments: int) -> int:
        """A descriptor from a function with "Create" in its name, until `descriptors` closes."""
        self.call(function, made := array("q", [0]), *arguments)
        self.descriptors.callback(self.attempt, function.replace("Create", "Destroy"), made[0])
        return made[0]

    def close(self) -> None:
        self.descriptors.close()
        self.attempt("Destroy", self.handle)


def scalars(dtype: str) -> "list[array[float]]":
    """The factors 1 and 0, for the result and for what its memory held."""
    return [array("d" if dtype == "float64" else "f", [factor]) for factor in (1, 0)]
