"""Calls of LAPACK, for matrices that are too large for the factorisations that are written out.

A graph holds both, in the arms of a branch on `ts.has_lapack`. So no back end needs the library.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.ops.base import (
    FixedTypeOp,
    Size,
    Sizes,
    TensorOp,
    require,
    require_same_dtype,
)
from tensorscript.ir.types import BOOL, FloatType, IntType, TensorType, dims_of, dtype_of


class Section(NamedTuple):
    """A matrix in a call's result. It lies by columns, and a complex item is two neighbours."""

    rows: Size
    columns: Size = 1
    is_real: bool = False
    by_rows: bool = False

    @property
    def lines(self) -> Size:
        return self.rows if self.by_rows else self.columns

    @property
    def pitch(self) -> Size:
        """The items from line to line: an odd multiple of 8, so that lines share no cache set."""
        return ((self.columns if self.by_rows else self.rows) + 7) // 16 * 16 + 8


class Extents(NamedTuple):
    """The sizes of a call: `a` has m rows and n columns, the fewer of which are its k steps."""

    rows: Size
    columns: Size
    steps: Size
    sides: Size  # the columns of `b`


Sections = dict[str, Section]


@dataclass(frozen=True)
class Routine:
    """What a call takes and gives. The sections "a" and "b" start as copies of those operands.

    Attributes:
        least: the side of the smallest square that is worth a call.
    """

    sections: Callable[[Extents], Sections]
    least: int
    is_square: bool = True
    takes_sides: bool = False


def _real(count: Size) -> Section:
    return Section(count, is_real=True)


def _matrix(sizes: Extents) -> Sections:
    return {"a": Section(sizes.rows, sizes.columns)}


def _sides(sizes: Extents) -> Sections:
    return {"b": Section(sizes.rows, sizes.sides, by_rows=True)}


def _system(sizes: Extents) -> Sections:
    return _matrix(sizes) | _sides(sizes)


def _factors(sizes: Extents) -> Sections:
    return _matrix(sizes) | {"pivots": _real(sizes.steps)}


def _reflections(sizes: Extents) -> Sections:
    return _matrix(sizes) | {"weights": Section(sizes.steps)}


def _spectrum(sizes: Extents) -> Sections:
    """With LAPACK's `info`, which is 0 if all went well."""
    return _matrix(sizes) | {"values": _real(sizes.steps), "info": _real(1)}


def _general(sizes: Extents) -> Sections:
    """The values of a real matrix take two columns, for their real and imaginary parts."""
    return _matrix(sizes) | {"values": Section(sizes.steps, 2), "info": _real(1)}


def _least_squares(sizes: Extents) -> Sections:
    longer = sizes.rows + sizes.columns - sizes.steps
    return _matrix(sizes) | {"b": Section(longer, sizes.sides), "rank": _real(1), "info": _real(1)}


def _with(others: Callable[[Extents], Sections], **shapes: str) -> Callable[[Extents], Sections]:
    """More matrices, whose rows and columns are each m, n or k: see `Extents`."""

    def sections(sizes: Extents) -> Sections:
        named = dict(zip("mnk", sizes, strict=False))
        return {name: Section(named[it[0]], named[it[1]]) for name, it in shapes.items()} | others(
            sizes
        )

    return sections


def triangular_routine(*, upper: bool, unit: bool) -> str:
    return f"solve_{'unit_' * unit}{'upper' if upper else 'lower'}"


ROUTINES: Mapping[str, Routine] = {
    "lu": Routine(_factors, 16, is_square=False),
    "solve": Routine(_system, 12, takes_sides=True),
    **{
        triangular_routine(upper=upper, unit=unit): Routine(_sides, 16, takes_sides=True)
        for upper in (False, True)
        for unit in (False, True)
    },
    # The lower factor. A pivot that is not positive stays on the diagonal.
    "cholesky": Routine(_matrix, 16),
    "reflections": Routine(_reflections, 48, is_square=False),
    "qr": Routine(_with(_reflections, q="mk"), 48, is_square=False),
    "complete_qr": Routine(_with(_reflections, q="mm"), 48, is_square=False),
    "least_squares": Routine(_least_squares, 6, is_square=False, takes_sides=True),
    # These two read the lower triangle.
    "eigvalsh": Routine(_spectrum, 4),
    "eigh": Routine(_with(_spectrum, vectors="nn"), 4),
    "svdvals": Routine(_spectrum, 5, is_square=False),
    "svd": Routine(_with(_spectrum, u="mk", vh="kn"), 6, is_square=False),
    "full_svd": Routine(_with(_spectrum, u="mm", vh="nn"), 6, is_square=False),
    "eigvals": Routine(_general, 1),
    "eig": Routine(_with(_general, vectors="nn"), 1),
}


@irdl_op_definition
class HasLapackOp(FixedTypeOp):
    """Whether `ts.lapack` may run. Only native code on a CPU, in Python's process, says so."""

    name = "ts.has_lapack"

    def result_type(self) -> Attribute:
        return BOOL


class Placed(NamedTuple):
    """A section, with its first number, the numbers in each item, and those in all."""

    section: Section
    start: Size
    parts: int
    size: Size


def placed_sections(routine: str, extents: Extents, parts: int) -> dict[str, Placed]:
    """Where the sections are, if the operands' items have so many parts."""
    found, start = {}, 0
    for name, section in ROUTINES[routine].sections(extents).items():
        width = 1 if section.is_real else parts
        found[name] = Placed(section, start, width, section.lines * section.pitch * width)
        start = start + found[name].size
    return found


@irdl_op_definition
class LapackOp(TensorOp):
    """One of the `ROUTINES` for each matrix of a batch. The sections lie along the last axis.

    `parts` are those of `a`, which is not empty, and then any of `b`. A singular value counts as
    zero below `cutoff` times the largest.
    """

    name = "ts.lapack"
    steps = operand_def(IntType)
    cutoff = operand_def(FloatType)
    parts = var_operand_def(TensorType)
    routine = prop_def(StringAttr)

    def matrices(self) -> list[Sequence[SSAValue]]:
        """The parts of each operand."""
        width = len(self.parts) // (1 + ROUTINES[self.routine.data].takes_sides)
        return [self.parts[at : at + width] for at in range(0, len(self.parts), width)]

    def extents(self, sizes: Sizes) -> Extents:
        *_, rows, columns = sizes.dims(self.parts[0])
        return Extents(rows, columns, sizes.number(self.steps), sizes.dims(self.parts[-1])[-1])

    def sections(self, sizes: Sizes) -> dict[str, Placed]:
        return placed_sections(self.routine.data, self.extents(sizes), len(self.matrices()[0]))

    def result_dtype(self) -> str:
        return dtype_of(self.parts[0])

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        *_, last = self.sections(sizes).values()
        return [*sizes.dims(self.parts[0])[:-2], last.start + last.size]

    def verify_operands(self) -> None:
        require(self.routine.data in ROUTINES, "there is no such routine")
        count = 1 + ROUTINES[self.routine.data].takes_sides
        require(len(self.parts) in (count, 2 * count), "each matrix has one part, or each two")
        require_same_dtype(self.parts)
        require(self.result_dtype() in ("float32", "float64"), "it takes float32 or float64")
        ranks = {len(dims_of(part)) for part in self.parts}
        require(len(ranks) == 1 and min(ranks) >= 2, "the matrices need one rank, of 2 or more")
