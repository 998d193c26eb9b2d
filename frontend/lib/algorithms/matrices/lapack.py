"""Hands large matrices to LAPACK, where the back end has it. See `ops.LapackOp`.

Neither way may raise, so that a function keeps its name, and its derivative, inside a `try`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.lib.algorithms.basics import at, known_as, swap_axes
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import (
    NumberLike,
    assume,
    min_int,
    number_of,
    size_product,
    to_float,
)
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor, emit, from_parts
from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIZE_MAX

Results = tuple[Tensor, ...]
_TALL = 4


class Call:
    """A call of a routine. Indexing gives a view of a section, as a batch of matrices."""

    def __init__(self, routine: str, *matrices: Tensor, cutoff: NumberLike = 0.0) -> None:
        rows, columns = matrices[0].shape[-2:]
        extents = ops.Extents(rows, columns, min_int(rows, columns), matrices[-1].shape[-1])
        parts = [part for matrix in matrices for part in matrix.parts()]
        self._whole = emit(ops.LapackOp, extents.steps, to_float(cutoff), *parts, routine=routine)
        self._placed = ops.placed_sections(routine, extents, len(matrices[0].parts()))

    def __getitem__(self, name: str) -> Tensor:
        section, start, parts, size = self._placed[name]
        flat = prims.narrow(self._whole, -1, start, assume(size, 0, SIZE_MAX))
        sizes = [assume(it, 0, SIZE_MAX) for it in (section.lines, section.pitch, parts)]
        lines = prims.regroup(flat, [*flat.shape[:-1], *sizes])
        padded = from_parts([at(lines, -1, part) for part in range(parts)])
        if section.by_rows:
            return prims.narrow(padded, -1, 0, section.columns)
        return swap_axes(prims.narrow(padded, -1, 0, assume(section.rows, 0)))

    def vector(self, name: str) -> Tensor:
        return at(self[name], -1, 0)

    def number(self, name: str) -> Tensor:
        return at(self.vector(name), -1, 0)

    def has_failed(self) -> Tensor:
        """A flag for each matrix."""
        failed: Tensor = self.number("info") != 0
        return failed


def if_large(
    routine: str,
    a: Tensor,
    shapes: Sequence[Sequence[Any]],
    by_lapack: Callable[[], Results],
    written_out: Callable[[], Results],
    *,
    provided: Callable[[], Any] = lambda: True,
) -> Results:
    """The results of either way, which have these shapes after that of `a`'s batch."""
    known, (rows, columns) = ops.ROUTINES[routine], a.shape[-2:]
    is_large = size_product([rows, columns]) >= known.least**2
    if not known.is_square:
        # The loops would go down long columns an item at a time.
        is_large |= (rows >= _TALL * known.least) & (columns > 0)
    if is_large is False:
        return written_out()
    is_present = number_of(stage().builder.value(ops.HasLapackOp))
    found = either(is_large & is_present & provided(), by_lapack, written_out)
    pairs = zip(found, shapes, strict=True)
    return tuple(known_as(result, [*a.shape[:-2], *shape]) for result, shape in pairs)
