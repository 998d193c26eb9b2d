"""What each routine of `ts.lapack` does with one matrix of the batch."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tensorscript.backends.cpu.kernels.lapack import blocked, spectra
from tensorscript.backends.cpu.kernels.lapack.library import Matrix
from tensorscript.backends.cpu.kernels.lapack.problems import Problem
from tensorscript.backends.native import tir
from tensorscript.backends.native.math.approximation import sqrt
from tensorscript.backends.native.tir import Index, Value
from tensorscript.ir import ops

# The items, real numbers and ints of a driver's workspaces.
Room = tuple[Index, Index, Index]
_MARGIN = 0.9  # for the rounding in a bound


def _for_pivots(sizes: ops.Extents) -> Room:
    return 0, 0, sizes.steps


def _for_reflections(sizes: ops.Extents, *, complete: bool = False) -> Room:
    columns = tir.maximum(sizes.columns, sizes.rows * complete)
    return (sizes.steps + columns) * blocked.REFLECTIONS, 0, 0


def _for_iterations(sizes: ops.Extents, *, complete: bool = False) -> Room:
    """More than each of LAPACK's drivers documents, and a triangle and reflections before those."""
    m, n, k, r = sizes
    common, blocks = 6 * k * k + 512 * k + 128 * r + 16384, (m + n) * tir.minimum(k, 64)
    reflections = _for_reflections(sizes, complete=complete)[0]
    return common + k * r + blocks + reflections, common + n * (r + 1) + 2 * (m + n) * k, 128 * k


def _lu(p: Problem) -> None:
    blocked.lu(p.library, p["a"], p.ints)
    with tir.loop(0, p["pivots"].rows) as step:
        p.report("pivots", p.ints[step], step)


def _solve(p: Problem) -> None:
    a, x = p["a"], p["b"]
    blocked.lu(p.library, a, p.ints)
    with tir.loop(0, a.rows) as step, tir.if_(p.ints[step] - 1 != step):
        first, second = (x.corner(0, column).data for column in (step, p.ints[step] - 1))
        p.library.call("swap", x.rows, first, 1, second, 1)
    blocked.substitute(p.library, a, x, "LNU", "UNN")


def _triangular(p: Problem, *, upper: bool, unit: bool) -> None:
    """It is given either the triangle or its transpose, as that lies."""
    is_transposed = "a" not in p.sections
    form = "UL"[upper == is_transposed] + "NT"[is_transposed] + "NU"[unit]
    blocked.substitute(p.library, p["transposed" if is_transposed else "a"], p["b"], form)


def _qr(p: Problem) -> None:
    factors, p = p.reflections()
    with tir.loop(0, factors.columns) as step:
        weight = factors.corner(step % blocked.REFLECTIONS, step).data.load(0, factors.parts)
        p["weights"].corner(step, 0).data.store(0, weight)
    if q := p.sections.get("q"):
        p.library.call("laset", "A", *q.shape, 0.0, 1.0, q)
        blocked.apply_q(p.library, p["a"], factors, q, p.work, is_identity=True)


def _least_squares(p: Problem) -> None:
    """A tall matrix is first made a triangle. If that is clearly regular, it is just solved."""
    a, b, library = p["a"], p["b"], p.library
    is_regular, rank = tir.Variable(False), tir.stack("int64", 1)
    top = a.first(rows=a.steps)
    with tir.if_(a.rows >= a.columns):
        factors, rest = p.reflections()
        blocked.apply_q(library, a, factors, b.first(rows=a.rows), rest.work, adjoint=True)
        below = top.corner(1, 0)
        library.call("laset", "L", *below.shape, 0.0, 0.0, below)
        is_regular.set(_is_clearly_regular(p, top))
    with tir.if_(is_regular.get()):
        library.call("trsm", *"LUNN", a.columns, b.columns, 1.0, a, b)
        p.report("info", 0)
        rank[0] = a.columns
    with tir.else_():
        values, rest = p.with_sections(a=top).take(a.steps)
        workspaces = rest.work, rest.work_items, *p.if_complex(p.real_work), p.ints
        arguments = *top.shape, b.columns, a, b, values.data, p.cutoff, rank, *workspaces
        spectra.drive(rest, "gelsd", *arguments)
    p.report("rank", rank[0])


def _is_clearly_regular(p: Problem, upper: Matrix) -> Value:
    """Whether bounds on a triangle's singular values, by Frobenius norms, leave none to cut off."""
    library, (copy, _) = p.library, p.take(*upper.shape)

    def norm_after(name: str, *letters: str) -> Value:
        library.call("lacpy", "U", *upper.shape, upper, copy)
        has_failed = library.info(name, *letters, upper.rows, copy) != 0
        return tir.select(has_failed, float("nan"), norm(copy))

    def norm(it: Matrix) -> Value:
        return library.call("lantr", *"FUN", *it.shape, it, p.real_work, result=library.dtype)

    whole, most = norm(upper), _MARGIN / (norm_after("trtri", *"UN") * p.cutoff)
    is_regular = tir.Variable(whole < most)
    with tir.if_(~is_regular.get()):
        # The root of the norm of its square is nearer, unless that has underflowed.
        nearer = sqrt(norm_after("lauum", "U") * math.sqrt(2))
        is_regular.set((nearer < most) & (nearer * sqrt(upper.rows.cast(library.dtype)) >= whole))
    return is_regular.get()


class Driver(NamedTuple):
    """How to emit a routine, and how much room it needs."""

    emit: Callable[[Problem], None]
    room: Callable[[ops.Extents], Room] = _for_iterations


DRIVERS: Mapping[str, Driver] = {
    "lu": Driver(_lu, _for_pivots),
    "solve": Driver(_solve, _for_pivots),
    **{
        ops.triangular_routine(upper=upper, unit=unit): Driver(
            partial(_triangular, upper=upper, unit=unit), _for_pivots
        )
        for upper in (False, True)
        for unit in (False, True)
    },
    "cholesky": Driver(lambda p: blocked.cholesky(p.library, p["a"]), _for_pivots),
    "reflections": Driver(_qr, _for_reflections),
    "qr": Driver(_qr, _for_reflections),
    "complete_qr": Driver(_qr, partial(_for_reflections, complete=True)),
    "least_squares": Driver(_least_squares),
    "eigvalsh": Driver(spectra.hermitian),
    "eigh": Driver(spectra.hermitian),
    "svdvals": Driver(partial(spectra.singular, job="N")),
    "svd": Driver(partial(spectra.singular, job="S")),
    "full_svd": Driver(partial(spectra.singular, job="A"), partial(_for_iterations, complete=True)),
    "eigvals": Driver(spectra.general),
    "eig": Driver(spectra.general),
}
