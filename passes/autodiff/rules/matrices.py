"""Batches of real or complex matrices, for the rules of the factorisations, and their solvers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block

from tensorscript.ir import ops
from tensorscript.ir.builder import Operand
from tensorscript.passes.autodiff.expressions import Expr, concat, each_trip, either, raw, where


@dataclass(frozen=True)
class Matrix:
    """A tensor that may be complex. Its last two axes are the matrix."""

    real: Expr
    imag: Expr | None = None

    def parts(self) -> list[Expr]:
        return [self.real] if self.imag is None else [self.real, self.imag]

    def each(self, function: Callable[[Expr], Expr]) -> "Matrix":
        return Matrix(*map(function, self.parts()))

    def conjugate(self) -> "Matrix":
        return self if self.imag is None else Matrix(self.real, -self.imag)

    def adjoint(self) -> "Matrix":
        return self.conjugate().each(Expr.transposed)

    def offsets(self) -> Expr:
        """How far each element is above the diagonal."""
        return self.real.positions(-1) - self.real.positions(-2)

    def where(self, condition: Expr) -> "Matrix":
        return self.each(lambda part: where(condition, part, 0))

    def block(self, rows: "int | Expr", columns: "int | Expr") -> "Matrix":
        """The upper left corner."""
        return self.each(lambda part: part.narrow(-2, 0, rows).narrow(-1, 0, columns))

    def _product(self, other: "Matrix", times: Callable[[Expr, Expr], Expr]) -> "Matrix":
        real = times(self.real, other.real)
        if self.imag is None:
            return Matrix(real, None if other.imag is None else times(self.real, other.imag))
        if other.imag is None:
            return Matrix(real, times(self.imag, other.real))
        imag = times(self.real, other.imag) + times(self.imag, other.real)
        return Matrix(real - times(self.imag, other.imag), imag)

    def __matmul__(self, other: "Matrix") -> "Matrix":
        return self._product(other, Expr.__matmul__)

    def __mul__(self, other: "Matrix") -> "Matrix":
        return self._product(other, Expr.__mul__)

    def __truediv__(self, other: "Matrix") -> "Matrix":
        if other.imag is None:
            return self.each(lambda part: part / other.real)
        return self * other.conjugate() / Matrix(other.real * other.real + other.imag * other.imag)

    def __add__(self, other: "Matrix") -> "Matrix":
        imags = [it for it in (self.imag, other.imag) if it is not None]
        return Matrix(self.real + other.real, sum(imags[1:], imags[0]) if imags else None)

    def __neg__(self) -> "Matrix":
        return self.each(Expr.__neg__)

    def __sub__(self, other: "Matrix") -> "Matrix":
        return self + -other


def identity(like: Expr) -> Matrix:
    """An identity matrix for each of these square ones."""
    return Matrix(Matrix(like).offsets().equals(0).cast(like.dtype).stretched(like))


def with_batch(x: Expr, like: Expr) -> Expr:
    """With the batch of `like`, to which its own broadcasts at run time."""
    x = x.unsqueeze(*[0] * (like.rank - x.rank))
    return x.emit(ops.ExpandOp, *like.shape[:-2], *x.shape[-2:]) if x.rank > 2 else x


def summed_to_batch(g: Expr, like: Expr) -> Expr:
    """The transpose of `with_batch`."""
    g = g.summed_to(like.dims)
    for axis, dim in enumerate(like.dims[:-2]):
        if dim is None:
            is_same = like.size(axis)
            assert isinstance(is_same, Expr)
            g = either(
                is_same.equals(g.size(axis)), partial(lambda it: it, g), partial(g.sum, axis)
            )
    return g


@contextmanager
def _named(name: str, a: Expr, b: Expr, *settings: bool) -> Iterator[list[Expr]]:
    """Build the body of a composite. Add its result to the list, which then holds the outer one."""
    build, results = a.build, list[Expr]()
    operands: list[Operand] = [a.value, b.value, *settings]
    with build.inside(Block()) as body:
        yield results
        build.add(ops.YieldOp, results[0].value)
    types = [results[0].value.type]
    made = build.add(ops.CompositeOp, *operands, types=types, blocks=[body], function=name)
    results[0] = Expr(build, made[0])


def _substitute(a: Expr, x: Expr, *, upper: bool, unit: bool = False) -> None:
    """Overwrite the right-hand sides `x` with the solution of a triangular system."""
    size = a.size(-2)
    with each_trip(a.build, size) as trip:
        k = size - 1 - trip if upper else trip
        row, column = x.narrow(-2, k, 1), a.narrow(-1, k, 1)
        if not unit:
            row.write(row / column.narrow(-2, k, 1))
        span = (0, k) if upper else (k + 1, size - 1 - k)
        rest = x.narrow(-2, *span)
        rest.write(rest - column.narrow(-2, *span) * row)


def swap_rows(rows: Expr, k: Expr, others: Expr) -> None:
    """Exchange row k of each matrix with the one that `others` names."""
    chosen = [*(others.positions(axis) for axis in range(others.rank)), others]
    moved = rows.gather(chosen, 0)
    rows.scatter(rows.select(-2, k), chosen, 0, "set")
    rows.select(-2, k).write(moved)


def eliminated(a: Expr, b: Expr, least: Expr | None = None) -> tuple[Expr, Expr]:
    """The solution of `a @ x = b` and the determinant. `least` takes the place of a zero pivot."""
    size, rows = a.size(-1), concat([a, b], -1)
    determinant = a.full(1, a.shape[:-2])
    with each_trip(a.build, size) as k:
        candidates = abs(rows.select(-1, k).narrow(-1, k, size - k))
        offset = candidates.emit(ops.ArgReduceOp, axis=candidates.rank - 1, combine="max")
        swap_rows(rows, k, offset + k)
        row, below = rows.narrow(-2, k, 1), rows.narrow(-2, k + 1, size - 1 - k)
        pivot = row.narrow(-1, k, 1)
        if least is not None:
            pivot.write(where(pivot.equals(0), pivot + least, pivot))
        factor = pivot.select(-1, 0).select(-1, 0)
        determinant.write(determinant * where(offset.equals(0), factor, -factor))
        below.write(below - below.narrow(-1, k, 1) / pivot * row)
    x = rows.narrow(-1, size, b.size(-1)).copy()
    _substitute(rows, x, upper=True)
    return x, determinant


def _solved(routine: str, a: Expr, b: Expr, written_out: Callable[[], Expr]) -> Expr:
    """The solution by one of LAPACK's routines, if the system is large and the back end has it."""
    build, size, sides, least = a.build, a.size(-1), b.size(-1), ops.ROUTINES[routine].least
    if isinstance(size, int) and size < least:
        return written_out()

    def by_lapack() -> Expr:
        operands = raw(size), 0.0, with_batch(a, b).value, b.value
        whole = Expr(build, build.value(ops.LapackOp, *operands, routine=routine))
        found = ops.placed_sections(routine, ops.Extents(size, size, size, sides), 1)["b"]
        rows = [*b.shape[:-1], found.section.pitch]
        return whole.narrow(-1, found.start, found.size).reshape(rows).narrow(-1, 0, sides).copy()

    is_present = Expr(build, build.value(ops.HasLapackOp))
    return either(is_present & (size >= least), by_lapack, written_out).typed(b.value.type)


def solve(a: Matrix, b: Matrix) -> Matrix:
    """Solve `a @ x = b`, where both have one batch."""
    if a.imag is None:
        return b.each(partial(_solve, a.real))
    # A complex system is a real one of twice the size.
    whole = concat([concat([a.real, -a.imag], -1), concat([a.imag, a.real], -1)], -2)
    x = _solve(whole, concat([b.real, b.real.zeros() if b.imag is None else b.imag], -2))
    size = b.real.size(-2)
    return Matrix(x.narrow(-2, 0, size), x.narrow(-2, size, size))


def _solve(a: Expr, b: Expr) -> Expr:
    with _named("solve", a, b) as results:
        results.append(_solved("solve", a, b, lambda: eliminated(a, b)[0]))
    return results[0]


def solve_triangular(a: Matrix, b: Matrix, *, upper: bool, unit: bool = False) -> Matrix:
    """The same for a triangle of `a`. `unit` takes a diagonal of ones."""
    if a.imag is not None:
        kept = a.where(triangle(a, upper=upper, strict=unit))
        return solve(kept + identity(a.real) if unit else kept, b)

    def substituted(part: Expr) -> Expr:
        _substitute(a.real, x := part.copy(), upper=upper, unit=unit)
        return x

    def solved(part: Expr) -> Expr:
        routine = ops.triangular_routine(upper=upper, unit=unit)
        with _named("solve_triangular", a.real, part, upper, unit) as results:
            results.append(_solved(routine, a.real, part, partial(substituted, part)))
        return results[0]

    return b.each(solved)


def cholesky_solve(lower: Matrix, b: Matrix) -> Matrix:
    """The same for `lower @ lower.H`."""

    def solved() -> Matrix:
        halfway = solve_triangular(lower, b, upper=False)
        return solve_triangular(lower.adjoint(), halfway, upper=True)

    if lower.imag is not None or b.imag is not None:
        return solved()
    with _named("cholesky_solve", lower.real, b.real) as results:
        results.append(solved().real)
    return Matrix(results[0])


def over_adjoint(b: Matrix, upper: Matrix) -> Matrix:
    """`b @ inverse(upper.H)`, for an upper triangle."""
    return solve_triangular(upper, b.adjoint(), upper=True).adjoint()


def triangle(like: Matrix, *, upper: bool, strict: bool = False) -> Expr:
    """The mask of a triangle."""
    return (like.offsets() if upper else -like.offsets()) >= int(strict)


def padded(corner: Matrix, shape: Sequence["int | Expr"]) -> Matrix:
    """A new matrix of this shape, with zeros beside and below `corner`."""
    whole = corner.each(lambda part: part.full(0, shape))
    places = whole.block(corner.real.size(-2), corner.real.size(-1))
    for place, part in zip(places.parts(), corner.parts(), strict=True):
        place.write(part)
    return whole
