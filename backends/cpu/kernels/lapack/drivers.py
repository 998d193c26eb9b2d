"""What each routine of `ts.lapack` does with one matrix of the batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from tensorscript.backends.cpu.kernels.lapack import blocked
from tensorscript.backends.cpu.kernels.lapack.library import Library, Matrix, own_threads
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.ir import ops

# From this many steps on, LAPACK's own threads make an eigenvalue problem quicker.
_THREADED_STEPS = 400


def scratch_counts(routine: str, extents: ops.Extents) -> tuple[Value, Value, Value]:
    """Enough items, real numbers and ints for the workspaces that LAPACK documents."""
    m, n, k, r = map(tir.as_value, extents)
    if not routine.startswith(("eig", "svd", "full_svd", "least_squares")):
        is_reflected = routine in ("reflections", "qr", "complete_qr")
        columns = k + tir.maximum(n, m if routine == "complete_qr" else 0)
        return columns * blocked.REFLECTIONS * is_reflected, tir.as_value(0), k
    common = 5 * k * k + 512 * k + (n + 128) * r + 8192
    return common + (m + n) * tir.minimum(k, 64), common + 2 * (m + n) * k, 128 * k


@dataclass(frozen=True)
class Problem:
    """One matrix's sections and workspaces. A section that lies by rows shows as its transpose."""

    library: Library
    sections: Mapping[str, Matrix]
    cutoff: Value
    work: Pointer
    work_items: Value
    real_work: Pointer
    ints: Pointer

    def __getitem__(self, name: str) -> Matrix:
        return self.sections[name]

    def if_complex(self, *arguments: Pointer | Value) -> tuple[Pointer | Value, ...]:
        return arguments if self.library.parts == 2 else ()

    def report(self, name: str, number: Value, position: tir.Index = 0) -> None:
        self[name].data[position] = number.cast(self.library.dtype)

    def drive(self, name: str, *arguments: Matrix | Pointer | Value | str) -> None:
        """Call one of LAPACK's drivers, and report its `info`."""
        with own_threads(tir.minimum(*self["a"].shape) >= _THREADED_STEPS):
            self.report("info", self.library.info(name, *arguments))


def _lu(p: Problem) -> None:
    blocked.lu(p.library, p["a"], p.ints)
    with tir.loop(0, p["pivots"].rows) as step:
        p.report("pivots", p.ints[step], step)


def _solve(p: Problem) -> None:
    a, x = p["a"], p["b"]
    blocked.lu(p.library, a, p.ints)
    with tir.loop(0, a.rows) as step, tir.if_(p.ints[step] - 1 != step):
        pair = (x.corner(0, column).data for column in (step, p.ints[step] - 1))
        p.library.call("swap", x.rows, next(pair), 1, next(pair), 1)
    blocked.substitute(p.library, a, x, "LNU", "UNN")


def _triangular(p: Problem, *, upper: bool, unit: bool) -> None:
    """It is given either the triangle or its transpose, as that lies."""
    is_transposed = "a" not in p.sections
    form = "UL"[upper == is_transposed] + "NT"[is_transposed] + "NU"[unit]
    blocked.substitute(p.library, p["transposed" if is_transposed else "a"], p["b"], form)


def _reflections(p: Problem) -> tuple[Matrix, Pointer]:
    """Factor `a`. Gives the reflections' triangular factors, and the workspace after those."""
    a, height = p["a"], tir.as_value(blocked.REFLECTIONS)
    factors = Matrix(p.work, height, tir.minimum(*a.shape), height, a.parts)
    work = factors.corner(0, factors.columns).data
    blocked.qr(p.library, a, factors, work)
    return factors, work


def _qr(p: Problem) -> None:
    factors, work = _reflections(p)
    with tir.loop(0, factors.columns) as step:
        weight = factors.corner(step % blocked.REFLECTIONS, step).data.load(0, factors.parts)
        p["weights"].corner(step, 0).data.store(0, weight)
    if q := p.sections.get("q"):
        p.library.call("laset", "A", *q.shape, 0.0, 1.0, q)
        blocked.apply_q(p.library, p["a"], factors, q, work, is_identity=True)


def _least_squares(p: Problem) -> None:
    """A tall matrix is first made a triangle. If that is clearly regular, it is just solved."""
    a, b, library = p["a"], p["b"], p.library
    is_regular, rank = tir.Variable(False), tir.stack("int64", 1)
    square = a.first(rows=tir.minimum(*a.shape))
    with tir.if_(a.rows >= a.columns):
        factors, work = _reflections(p)
        blocked.apply_q(library, a, factors, b.first(rows=a.rows), work, adjoint=True)
        below = square.corner(1, 0)
        library.call("laset", "L", *below.shape, 0.0, 0.0, below)
        is_regular.set(_condition_bound(p, square) * p.cutoff < 0.5)
    with tir.if_(is_regular.get()):
        library.call("trsm", *"LUNN", a.columns, b.columns, 1.0, a, b)
        p.report("info", tir.as_value(0))
        rank[0] = a.columns
    with tir.else_():
        values, rest = p.work, p.work + square.rows * a.parts
        workspaces = rest, p.work_items - square.rows, *p.if_complex(p.real_work), p.ints
        p.drive("gelsd", *square.shape, b.columns, a, b, values, p.cutoff, rank, *workspaces)
    p.report("rank", rank[0])


def _condition_bound(p: Problem, upper: Matrix) -> Value:
    """No less than the ratio of a triangle's singular values: by Frobenius norms."""
    library, inverse = p.library, Matrix(p.work, *upper.shape, upper.rows, upper.parts)
    library.call("lacpy", "U", *upper.shape, upper, inverse)
    is_singular = library.info("trtri", *"UN", upper.rows, inverse) != 0
    first, second = (
        library.call("lantr", *"FUN", *it.shape, it, p.real_work, result=library.dtype)
        for it in (upper, inverse)
    )
    return tir.select(is_singular, float("nan"), first * second)


def _hermitian(p: Problem, job: str) -> None:
    a, reals = p["a"], p.if_complex(p.real_work, p.work_items // 2)
    workspaces = p.work, p.work_items, *reals, p.ints, 8 * a.rows
    p.drive("syevd", job, "L", a.rows, a, p["values"].data, *workspaces)


def _singular(p: Problem, job: str) -> None:
    a, workspaces = p["a"], (p.work, p.work_items, *p.if_complex(p.real_work), p.ints)
    vectors = (p.sections.get(name, a) for name in ("u", "vh"))
    p.drive("gesdd", job, *a.shape, a, p["values"].data, *vectors, *workspaces)


def _general(p: Problem, job: str) -> None:
    a, values = p["a"], p["values"]
    columns = [values.corner(0, column).data for column in range(3 - a.parts)]
    workspaces = p.work, p.work_items, *p.if_complex(p.real_work)
    p.drive("geev", "N", job, a.rows, a, *columns, a, p.sections.get("vectors", a), *workspaces)


DRIVERS: Mapping[str, Callable[[Problem], None]] = {
    "lu": _lu,
    "solve": _solve,
    **{
        ops.triangular_routine(upper=upper, unit=unit): partial(_triangular, upper=upper, unit=unit)
        for upper in (False, True)
        for unit in (False, True)
    },
    "cholesky": lambda p: blocked.cholesky(p.library, p["a"]),
    **dict.fromkeys(("reflections", "qr", "complete_qr"), _qr),
    "least_squares": _least_squares,
    "eigvalsh": partial(_hermitian, job="N"),
    "eigh": partial(_hermitian, job="V"),
    "svdvals": partial(_singular, job="N"),
    "svd": partial(_singular, job="S"),
    "full_svd": partial(_singular, job="A"),
    "eigvals": partial(_general, job="N"),
    "eig": partial(_general, job="V"),
}
