"""The rules of solvers and factorisations.

The formulas are PyTorch's. Each serves the real composite and the one that takes pairs of parts.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tensorscript.ir import ops
from tensorscript.passes.autodiff.expressions import Expr, Size, each_trip, either, where
from tensorscript.passes.autodiff.rules.custom import refusing
from tensorscript.passes.autodiff.rules.matrices import (
    Matrix,
    cholesky_solve,
    eliminated,
    identity,
    over_adjoint,
    padded,
    solve,
    solve_triangular,
    summed_to_batch,
    swap_rows,
    triangle,
    with_batch,
)
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


class _Call:
    """A step whose operands, results and cotangents are whole matrices.

    `kinds` has a letter for each result: "m" if it is complex when the operands are, "c" if it
    always is, and "r" if it never is.
    """

    def __init__(self, step: Step, kinds: str, *, is_complex: bool) -> None:
        self.step = step
        tensors = [it for it in step.operands if not it.is_number]
        width = 1 + is_complex
        self.operands = [Matrix(*tensors[at : at + width]) for at in range(0, len(tensors), width)]
        self.results: list[Matrix] = []
        self.cotangents: list[Matrix | None] = []
        start = 0
        for kind in kinds:
            end = start + {"m": width, "c": 2, "r": 1}[kind]
            if parts := step.results[start:end]:
                given = step.cotangents[start:end]
                filled = (
                    it.zeros() if g is None else g for it, g in zip(parts, given, strict=True)
                )
                self.results.append(Matrix(*parts))
                self.cotangents.append(None if all(g is None for g in given) else Matrix(*filled))
            start = end

    def g(self, position: int = 0) -> Matrix:
        return self.cotangents[position] or self.results[position].each(Expr.zeros)

    def quotient(self, above: Matrix, below: Matrix) -> Matrix:
        """The quotient off the diagonal, where `below` is zero."""
        counts = above.offsets().differs(0)
        if not self.step.is_certain:
            is_zero = [part.equals(0) for part in (*above.parts(), *below.parts())]
            for other in is_zero[1:]:
                is_zero[0] &= other
            counts &= ~is_zero[0]
        return (above / Matrix(where(counts, below.real, 1), below.imag)).where(counts)


_Formula = Callable[[_Call], Sequence[Matrix]]


def _matrix_rule(name: str, kinds: str) -> Callable[[_Formula], _Formula]:
    def register(formula: _Formula) -> _Formula:
        def apply(step: Step) -> Contributions:
            call = _Call(step, kinds, is_complex=ops.composite_name(step.op) != name)
            found: list[Expr | None] = []
            for operand, g in zip(call.operands, formula(call), strict=True):
                for like, part in zip(operand.parts(), (g.real, g.imag), strict=False):
                    found.append(None if part is None else part.cast(like.dtype))
            return found

        rule(name, results=len(kinds) + kinds.count("c"))(apply)
        rule(f"complex_{name}", results=2 * len(kinds) - kinds.count("r"))(apply)
        return formula

    return register


def _rows(vector: Matrix) -> Matrix:
    """The vector as a row, which scales columns."""
    return vector.each(lambda part: part.unsqueeze(-2))


def _scalars(batch: Matrix) -> Matrix:
    return batch.each(lambda part: part.spread(2))


def _gaps(values: Matrix) -> Matrix:
    """`values[j] - values[i]` in row i and column j."""
    return _rows(values) - values.each(lambda part: part.spread(1))


def _diagonal(values: Matrix) -> Matrix:
    is_diagonal = values.real.positions(-1).equals(values.real.positions(-1).spread(1))
    return _rows(values).where(is_diagonal)


def _skew(x: Matrix) -> Matrix:
    return x - x.adjoint()


def _halved_diagonal(x: Matrix) -> Matrix:
    return x.each(lambda part: where(x.offsets().equals(0), part * 0.5, part))


def _inverse_adjoint(a: Matrix) -> Matrix:
    return solve(a.adjoint(), identity(a.real))


def _of_system(call: _Call, solver: Callable[[Matrix, Matrix], Matrix]) -> list[Matrix]:
    (a, b), (x,) = call.operands, call.results
    by_b = solver(a.each(lambda part: with_batch(part, x.real)).adjoint(), call.g())
    by_a = -(by_b @ x.adjoint())
    return [
        g.each(lambda part: summed_to_batch(part, like.real))  # noqa: B023
        for g, like in ((by_a, a), (by_b, b))
    ]


@_matrix_rule("solve", "m")
def _solve(call: _Call) -> list[Matrix]:
    return _of_system(call, solve)


@_matrix_rule("solve_triangular", "m")
def _solve_triangular(call: _Call) -> list[Matrix]:
    upper, unit = (bool(call.step.setting(name)) for name in ("upper", "unit"))
    by_a, by_b = _of_system(call, lambda a, b: solve_triangular(a, b, upper=not upper, unit=unit))
    return [by_a.where(triangle(by_a, upper=upper, strict=unit)), by_b]


@_matrix_rule("cholesky_solve", "m")
def _cholesky_solve(call: _Call) -> list[Matrix]:
    """PyTorch also gives a gradient to the triangle that is not read."""
    by_product, by_b = _of_system(call, lambda a, b: cholesky_solve(a.adjoint(), b))
    return [(by_product + by_product.adjoint()) @ call.operands[0], by_b]


@_matrix_rule("inv", "m")
def _inverse(call: _Call) -> list[Matrix]:
    inverse = call.results[0].adjoint()
    return [-(inverse @ call.g() @ inverse)]


@_matrix_rule("pinv", "m")
def _pseudo_inverse(call: _Call) -> list[Matrix]:
    (a,), (p,), g = call.operands, call.results, call.g()
    left, right = g.adjoint() @ (p @ p.adjoint()), (p.adjoint() @ p) @ g.adjoint()
    return [left - a @ (p @ left) + right - (right @ p) @ a - p.adjoint() @ g @ p.adjoint()]


@_matrix_rule("det", "m")
def _determinant(call: _Call) -> list[Matrix]:
    (a,), (y,) = call.operands, call.results

    def cofactors() -> Matrix:
        return _scalars(y.conjugate()) * _inverse_adjoint(a)

    def of_singular() -> Expr:
        """A singular matrix has the cofactors of one that is next to it."""
        largest = abs(a.real).reduce("max", [-2, -1], keep=True)
        least = where(largest > 0, largest, 1) * float(np.finfo(a.real.dtype).eps)
        inverse, determinant = eliminated(a.real.transposed(), identity(a.real).real, least)
        return inverse * determinant.spread(2)

    if a.imag is not None:
        # As in PyTorch's first derivative, a singular matrix of more than one element gets zeros.
        is_regular = sum(map(abs, y.parts()), y.real.full(0)).differs(0).spread(2)
        one = where(a.real.full(a.real.size(-1), dtype="int64").equals(1), a.real.full(1), 0)
        found = cofactors().where(is_regular)
        return [_scalars(call.g()) * Matrix(where(is_regular, found.real, one), found.imag)]
    is_singular = y.real.equals(0).reduce("max", range(y.real.rank)).item()
    return [_scalars(call.g()) * Matrix(either(is_singular, of_singular, lambda: cofactors().real))]


@_matrix_rule("slogdet", "mr")
def _log_determinant(call: _Call) -> list[Matrix]:
    g = Matrix(call.g(1).real, (call.g(0) * call.results[0].conjugate()).imag)
    return [_scalars(g) * _inverse_adjoint(call.operands[0])]


@_matrix_rule("cholesky", "m")
def _cholesky(call: _Call) -> list[Matrix]:
    """The gradient is Hermitian, as if both triangles were read."""
    upper = call.results[0].adjoint()
    inner = upper @ call.g()
    halved = inner.each(lambda part: part * 0.5)
    whole = halved.where(triangle(inner, upper=False))
    whole += halved.where(triangle(inner, upper=False, strict=True)).adjoint()
    return [over_adjoint(solve_triangular(upper, whole, upper=True), upper)]


def _smaller(first: Size, second: Size) -> Size:
    if isinstance(first, Expr):
        return first.apply("min", second)
    return min(first, second) if isinstance(second, int) else _smaller(second, first)


def _after(x: Matrix, axis: int, start: Size) -> Matrix:
    return x.each(lambda part: part.narrow(axis, start, part.size(axis) - start))


def _beside(whole: Matrix, axis: int, start: Size, rest: Matrix) -> None:
    for place, part in zip(_after(whole, axis, start).parts(), rest.parts(), strict=True):
        place.write(part)


@_matrix_rule("lu", "mr")
def _lu(call: _Call) -> list[Matrix]:
    (packed, pivots), g = call.results, call.g()
    rows, columns = packed.real.shape[-2:]
    steps = _smaller(rows, columns)
    square = packed.block(steps, steps)
    below, right = triangle(square, upper=False, strict=True), triangle(square, upper=True)
    lower, upper = square.where(below) + identity(square.real), square.where(right)

    def tall(x: Matrix) -> Matrix:
        return _after(x.block(rows, steps), -2, steps)

    def wide(x: Matrix) -> Matrix:
        return _after(x.block(steps, columns), -1, steps)

    def under_lower(x: Matrix) -> Matrix:
        return solve_triangular(lower.adjoint(), x, upper=True, unit=True)

    by_tall, by_wide = over_adjoint(tall(g), upper), under_lower(wide(g))
    by_lower = (g.block(steps, steps) - by_wide @ wide(packed).adjoint()).where(below)
    by_upper = (g.block(steps, steps) - tall(packed).adjoint() @ by_tall).where(right)
    inner = (lower.adjoint() @ by_lower).where(below) + (by_upper @ upper.adjoint()).where(right)
    whole = padded(under_lower(over_adjoint(inner, upper)), packed.real.shape)
    _beside(whole.block(rows, steps), -2, steps, by_tall)
    _beside(whole.block(steps, columns), -1, steps, by_wide)
    with each_trip(g.real.build, steps) as trip:
        k = steps - 1 - trip
        for part in whole.parts():
            swap_rows(part, k, pivots.real.select(-1, k).cast("int64") - 1)
    return [whole]


@_matrix_rule("qr", "mm")
def _qr(call: _Call) -> list[Matrix]:
    """The columns after the first square only add to the cotangent of Q."""
    (a,), (q, r) = call.operands, call.results
    rows, columns = a.real.shape[-2:]
    steps, build = _smaller(rows, columns), q.real.build
    if call.step.setting("complete"):
        message = (
            "The QR decomposition is not differentiable when mode='complete' and nrows > ncols."
        )
        fits = Expr(build, build.operand(0)) + rows <= columns
        build.add(ops.CheckOp, fits.value, error="RuntimeError", message=message)
    q, rest = q.block(rows, steps), _after(call.g(1).block(steps, columns), -1, steps)
    by_q = call.g(0).block(rows, steps) + _after(a, -1, steps) @ rest.adjoint()
    upper = r.block(steps, steps)
    inner = call.g(1).block(steps, steps) @ upper.adjoint() - q.adjoint() @ by_q
    inner = inner.where(triangle(inner, upper=True))
    first = over_adjoint(q @ _halved_diagonal(inner + inner.adjoint()) + by_q, upper)
    whole = padded(first, a.real.shape)
    _beside(whole, -1, steps, q @ rest)
    return [whole]


@_matrix_rule("eigh", "rm")
def _eigh(call: _Call) -> list[Matrix]:
    values, vectors = call.results
    if call.cotangents[1] is None:
        return [(vectors * _rows(call.g(0))) @ vectors.adjoint()]
    turned = _skew(vectors.adjoint() @ call.g(1)).each(lambda part: part * 0.5)
    inner = call.quotient(turned, _gaps(values)) + _diagonal(call.g(0))
    return [vectors @ inner @ vectors.adjoint()]


@_matrix_rule("eig", "cc")
def _eig(call: _Call) -> list[Matrix]:
    if not call.step.setting("with_vectors"):
        return [_by_eigenvalues(call)]
    values, vectors = call.results
    inner = _diagonal(call.g(0))
    if call.cotangents[1] is not None:
        turned = vectors.adjoint() @ call.g(1)
        lengths = Matrix(turned.real.emit(ops.DiagonalOp))
        turned -= vectors.adjoint() @ (vectors * _rows(lengths))
        inner += call.quotient(turned, _gaps(values).conjugate())
    return [solve(vectors.adjoint(), inner @ vectors.adjoint())]


def _by_eigenvalues(call: _Call) -> Matrix:
    """With no vectors at hand, by each value's projector: a power of the resolvent beside it."""
    a, values = call.operands[0].each(lambda part: part.cast("float64")), call.results[0]
    scale = abs(a.real).reduce("max", [-2, -1], keep=True)
    scale = where(scale > 0, scale, 1).spread(1)
    shifts = _scalars(values) / Matrix(scale)
    shifts = Matrix(shifts.real + 1e-6, shifts.imag)
    shifted = a.each(lambda part: part.unsqueeze(-3)) / Matrix(scale)
    shifted -= shifts * Matrix(shifted.offsets().equals(0).cast("float64"))
    resolvent = _inverse_adjoint(shifted.each(lambda part: part.stretched(shifted.real)))
    square = resolvent @ resolvent
    square @= square
    trace = square.each(lambda part: part.emit(ops.DiagonalOp).reduce("add", [-1]))
    projectors = (square / _scalars(trace)).each(_without_derivative)
    return (projectors * _scalars(call.g(0))).each(lambda part: part.reduce("add", [-3]))


def _without_derivative(x: Expr) -> Expr:
    reason = "eigenvalues that were computed without their vectors have only a first derivative"
    return refusing(x, reason, "Take them from linalg.eig.")


@_matrix_rule("svd", "mrm")
@_matrix_rule("svdvals", "mrm")
def _svd(call: _Call) -> list[Matrix]:
    u, values, vh = call.results
    rows, columns, count = u.real.size(-2), vh.real.size(-1), values.real.size(-1)
    u, vh = u.block(rows, count), vh.block(count, columns)
    if call.cotangents[0] is None and call.cotangents[2] is None:
        return [(u * _rows(call.g(1))) @ vh]
    by_u, by_v = call.g(0).block(rows, count), call.g(2).block(count, columns).adjoint()
    v, row = vh.adjoint(), _rows(values)
    left, right = _skew(u.adjoint() @ by_u), _skew(vh @ by_v)
    inner = call.quotient(left * row + row.adjoint() * right, _gaps(values * values))
    inner += _diagonal(call.g(1))
    if left.imag is not None:
        inner += (left / (row + row)).where(left.offsets().equals(0))

    def outside(vectors: Matrix, g: Matrix) -> Matrix:
        """What turns the vectors out of their span, if that is not all of the space."""
        is_partial = u.real.full(count, dtype="int64") < vectors.real.size(-2)
        scaled = (g / Matrix(where(is_partial, row.real, 1))).where(is_partial)
        return scaled - vectors @ (vectors.adjoint() @ scaled)

    found = u @ inner @ vh
    if call.cotangents[0] is not None:
        found += outside(u, by_u) @ vh
    if call.cotangents[2] is not None:
        found += u @ outside(v, by_v).adjoint()
    return [found]
