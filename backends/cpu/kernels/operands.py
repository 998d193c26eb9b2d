"""How tensors reach a schedule, and how its results leave. Strides count items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorscript.backends.native.tir import Index, Pointer, Value


@dataclass(frozen=True)
class Strided:
    """A tensor in memory: a pointer, with sizes and strides."""

    data: Pointer
    sizes: Sequence[Index]
    strides: Sequence[Index]


@dataclass(frozen=True)
class Matrix:
    """A matrix in memory: a pointer, with the strides of its rows and columns."""

    data: Pointer
    row_stride: Index
    column_stride: Index


@dataclass(frozen=True)
class Packed:
    """A constant in the layout that its schedule chose at compile time."""

    data: Pointer


# An epilogue takes a vector of results, and a mask of the lanes that count unless all do.
# For a matrix: (row, first column, vector, mask).
MatrixStore = Callable[[Value, Value, Value, Value | None], None]
# For a sliding window: (batch, positions, channel, vector, mask). The vector lies across the
# channels, or in the `lines` schedule along the last axis of space.
WindowStore = Callable[[Value, Sequence[Value], Value, Value, Value | None], None]
