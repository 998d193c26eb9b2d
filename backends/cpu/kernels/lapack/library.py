"""Calls of LAPACK and BLAS from generated code, through the table that the loader gives it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import pool
from tensorscript.backends.native.support.blocks import words_at
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.backends.runtime.lapack import USE_LAPACK, entry_of

# The length of each letter is a hidden last argument. Any too many do no harm.
_MOST_LETTERS = 4


def _table_address() -> Pointer:
    return tir.global_data("lapack", "int64", 1)


@tir.routine([], ["bool"])
def is_present() -> Value:
    def connect(address: Value) -> int:
        _table_address()[0] = address
        return 0

    tir.mark_cold()
    tir.export(USE_LAPACK, 1, connect)
    return _table_address()[0] != 0


@dataclass(frozen=True)
class Matrix:
    """A matrix that lies by columns, `pitch` items apart. An item is `parts` numbers."""

    data: Pointer
    rows: Value
    columns: Value
    pitch: Value
    parts: int

    def corner(self, row: Index, column: Index) -> "Matrix":
        """The part from an item on."""
        data = self.data + (column * self.pitch + row) * self.parts
        return replace(self, data=data, rows=self.rows - row, columns=self.columns - column)

    def first(self, rows: Index | None = None, columns: Index | None = None) -> "Matrix":
        """Its first rows, or columns, or both."""
        kept = (self.rows if rows is None else rows, self.columns if columns is None else columns)
        return replace(self, rows=tir.as_value(kept[0]), columns=tir.as_value(kept[1]))

    @property
    def shape(self) -> tuple[Value, Value]:
        return self.rows, self.columns

    @property
    def steps(self) -> Value:
        return tir.minimum(self.rows, self.columns)


Argument = Matrix | Pointer | Value | str | float


@dataclass(frozen=True)
class Library:
    """The routines for real or complex matrices of one precision."""

    dtype: str
    parts: int

    @property
    def adjoint(self) -> str:
        """The letter that asks for it."""
        return "C" if self.parts == 2 else "T"

    def call(self, name: str, *arguments: Argument, result: str = "void") -> Value:
        """Call in Fortran's way. A matrix is its address and its pitch, and a float is an item."""
        prefix = ("sd", "cz")[self.parts - 1][self.dtype == "float64"]
        addresses = [address for argument in arguments for address in self._addresses(argument)]
        lengths = [1] * _MOST_LETTERS
        function = words_at(_table_address()[0])[entry_of(name, prefix)]
        found: Value = tir.call_address(function, result, *addresses, *lengths)
        return found

    def info(self, name: str, *arguments: Argument) -> Value:
        """Call a routine whose last argument is `info`, and give that."""
        info = tir.stack("int64", 1)
        self.call(name, *arguments, info)
        return info[0]

    def cycles(self, multiplications: Value) -> Value:
        """About how long so many multiplications of items take."""
        return multiplications // tir.current_target().lanes(self.dtype) * self.parts**2

    def _addresses(self, argument: Argument) -> list[Pointer]:
        if isinstance(argument, Pointer):
            return [argument]
        if isinstance(argument, Matrix):
            return [argument.data, *self._addresses(argument.pitch)]
        if isinstance(argument, str):
            return [tir.constant_data(argument.encode())]
        if isinstance(argument, float):
            return [tir.constant_data(np.array([argument, 0], self.dtype).tobytes())]
        value = tir.as_value(argument)
        place = tir.stack(value.dtype, 1)
        place[0] = value
        return [place]


@contextmanager
def own_threads(is_worthwhile: Value) -> Iterator[None]:
    """Let the library start threads of its own, for work that we cannot divide.

    It must be long, so that the two pools spin beside each other for little of the time.
    """

    def set_threads(count: Value) -> None:
        tir.call_address(words_at(_table_address()[0])[0], "void", count.cast("int32"))

    threads = tir.select(is_worthwhile, pool.free_threads(), 1)
    with tir.if_(threads > 1):
        set_threads(threads)
    yield
    with tir.if_(threads > 1):
        set_threads(tir.as_value(1))
