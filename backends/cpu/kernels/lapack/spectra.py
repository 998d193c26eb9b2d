"""The drivers of eigenvalues and singular values.

A matrix of middling size goes through the steps of LAPACK's own driver, so that our threads can
share those that divide. A larger one is left to that driver and its threads.
"""

from contextlib import AbstractContextManager

import numpy as np

from tensorscript.backends.cpu.kernels.lapack import blocked
from tensorscript.backends.cpu.kernels.lapack.library import Argument, Matrix, own_threads
from tensorscript.backends.cpu.kernels.lapack.problems import Problem
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Pointer, Value

_FEWEST_STEPS = 96
_THREADED_WORK = 400.0**3


def _is_large(a: Matrix) -> Value:
    return (a.rows * a.columns).cast("float64") * a.steps.cast("float64") >= _THREADED_WORK


def _threads_for(a: Matrix) -> AbstractContextManager[None]:
    return own_threads(_is_large(a))


def drive(p: Problem, name: str, *arguments: Argument) -> None:
    """Call one of LAPACK's drivers, and report its `info`."""
    with _threads_for(p["a"]):
        p.report("info", p.library.info(name, *arguments))


def _needs_no_scaling(p: Problem, part: str) -> Value:
    """Whether the items in a triangle are of a size that LAPACK's drivers leave as it is."""
    a, limits = p["a"], np.finfo(p.library.dtype)
    largest = p.library.call("lantr", "M", part, "N", *a.shape, a, p.work, result=a.data.dtype)
    least = float(np.sqrt(limits.tiny) / limits.eps)
    return (largest > least) & (largest < 1 / least)


def _is_middling(a: Matrix) -> Value:
    return (a.steps >= _FEWEST_STEPS) & ~_is_large(a)


def hermitian(p: Problem) -> None:
    """As `syevd`."""
    a, vectors, is_done = p["a"], p.sections.get("vectors"), tir.Variable(False)
    if vectors:
        with tir.if_(_is_middling(a)), tir.if_(_needs_no_scaling(p, "L")):
            _hermitian_in_steps(p)
            is_done.set(True)
    with tir.if_(~is_done.get()):
        job = "V" if vectors else "N"
        drive(p, "syevd", job, "L", a.rows, a, p["values"].data, *_hermitian_workspaces(p))
        if vectors:
            p.library.call("lacpy", "A", *a.shape, a, vectors)


def _hermitian_workspaces(p: Problem) -> tuple[Argument, ...]:
    reals = p.if_complex(p.real_work, p.real_work_items)
    return p.work, p.work_items, *reals, p.ints, 8 * p["a"].rows


def _hermitian_in_steps(p: Problem) -> None:
    a, vectors, library = p["a"], p["vectors"], p.library
    (pair, p), size = p.take(a.rows, 2), a.rows
    tridiagonal, weights = (p["values"].data, pair.data), pair.corner(0, 1).data
    library.info("sytrd", "L", size, a, *tridiagonal, weights, p.work, p.work_items)
    if a.parts == 1:
        _tridiagonal_by_halves(p, pair.data)
    else:
        arguments = "I", size, *tridiagonal, vectors, *_hermitian_workspaces(p)
        p.report("info", library.info("stedc", *arguments))
    halves, _ = p.take(p.work_items // 2, 2)

    def transform(first: Value, count: Value) -> None:
        work = halves.corner(0, (first > 0).cast("int64")).data, halves.rows
        library.info("ormtr", *"LLN", size, count, a, weights, vectors.corner(0, first), *work)

    blocked.each_strip(size, (size + 1) // 2, library.cycles(size * size * size), transform)


def _tridiagonal_by_halves(p: Problem, beside: Pointer) -> None:
    """As `stedc`, whose first division leaves two problems that can be solved at once."""
    library, vectors, values = p.library, p["vectors"], p["values"].data
    (merged, p), size = p.take(*vectors.shape), vectors.rows
    (diagonal, p), cut = p.take(size), size // 2
    largest = tir.Variable(abs(values[size - 1]))
    with tir.loop(0, size - 1) as k:
        largest.set(tir.maximum(largest.get(), tir.maximum(abs(values[k]), abs(beside[k]))))
    scale, beside[size - 1] = largest.get(), 0
    with tir.loop(0, size) as k:
        diagonal.data[k], beside[k] = values[k] / scale, beside[k] / scale
    link, order, ints = beside[cut - 1], p.ints, p.ints + size
    for k in (cut - 1, cut):
        diagonal.data[k] -= abs(link)
    library.call("laset", "A", *merged.shape, 0.0, 0.0, merged)
    (halves, _), infos = p.take(p.work_items // 2, 2), tir.stack("int64", 2)

    def solve(half: Value, _: Value) -> None:
        first, count = half * cut, cut + half * (size % 2)
        problem = count, diagonal.data + first, beside + first, merged.corner(first, first)
        work = halves.corner(0, half).data, halves.rows, ints + first * 8, count * 8
        infos[half] = library.info("stedc", "I", *problem, *work)
        with tir.loop(0, count) as k:
            order[first + k] = k + 1

    blocked.each_strip(tir.as_value(2), 1, library.cycles(size * size * size), solve)
    info = library.info("laed1", size, diagonal.data, merged, order, link, cut, p.work, ints)
    p.report("info", info | infos[0] | infos[1])
    with tir.if_(info == 0), tir.loop(0, size) as k:
        values[k], column = diagonal.data[order[k] - 1] * scale, merged.corner(0, order[k] - 1)
        tir.copy_bytes(vectors.corner(0, k).data, column.data, size * tir.item_size(library.dtype))


def singular(p: Problem, job: str) -> None:
    """As `gesdd`. A tall matrix is first made a triangle, as it is there."""
    a, library, is_tall = p["a"], p.library, tir.Variable(False)
    with tir.if_((a.rows >= 2 * a.columns) & (a.rows * a.columns >= _FEWEST_STEPS**2)):
        is_tall.set(_needs_no_scaling(p, "L") & _needs_no_scaling(p, "U"))
    if job != "N":
        for name in ("u", "vh"):
            library.call("laset", "A", *p[name].shape, 0.0, 1.0, p[name])
    with tir.if_(is_tall.get()):
        factors, rest = p.reflections()
        upper, inner = rest.take(a.columns, a.columns)
        library.call("laset", "L", *upper.shape, 0.0, 0.0, upper)
        library.call("lacpy", "U", *upper.shape, a, upper)
        if job == "N":
            _singular_directly(inner.with_sections(a=upper), job)
        else:
            _singular_directly(inner.with_sections(a=upper, u=p["u"].first(*upper.shape)), job)
            blocked.apply_q(library, a, factors, p["u"], rest.work)
    with tir.else_():
        _singular_directly(p, job)


def _singular_directly(p: Problem, job: str) -> None:
    a, is_done = p["a"], tir.Variable(False)
    if job != "N" and a.parts == 1:
        fits = _is_middling(a) & (a.columns < 2 * a.rows)
        with tir.if_(fits), tir.if_(_needs_no_scaling(p, "L") & _needs_no_scaling(p, "U")):
            _singular_in_steps(p)
            is_done.set(True)
    with tir.if_(~is_done.get()):
        vectors = (p.sections.get(name, a) for name in ("u", "vh"))
        workspaces = p.work, p.work_items, *p.if_complex(p.real_work), p.ints
        drive(p, "gesdd", job, *a.shape, a, p["values"].data, *vectors, *workspaces)


def _singular_in_steps(p: Problem) -> None:
    """The vectors start as identities."""
    a, u, vh, library = p["a"], p["u"], p["vh"], p.library
    lines, p = p.take(a.steps, 3)
    beside, left, right = (lines.corner(0, column).data for column in range(3))
    bidiagonal, side = (p["values"].data, beside), tir.constant_data(b"UL")
    library.info("gebrd", *a.shape, a, *bidiagonal, left, right, p.work, p.work_items)
    side += (a.rows < a.columns).cast("int64")
    unused, workspaces = (p.work, p.ints), (p.work, p.ints)
    arguments = side, "I", a.steps, *bidiagonal, u, vh, *unused, *workspaces
    p.report("info", library.info("bdsdc", *arguments))
    halves, _ = p.take(p.work_items // 2, 2)

    def transform(half: Value, _: Value) -> None:
        work = halves.corner(0, half).data, halves.rows
        with tir.if_(half == 0):
            library.info("ormbr", *"QLN", *u.shape, a.columns, a, left, u, *work)
        with tir.else_():
            library.info("ormbr", *"PRT", *vh.shape, a.rows, a, right, vh, *work)

    blocked.each_strip(tir.as_value(2), 1, library.cycles(a.rows * a.columns * a.steps), transform)


def general(p: Problem) -> None:
    """As `geev`, for the right eigenvectors."""
    a, values, vectors = p["a"], p["values"], p.sections.get("vectors")
    columns = [values.corner(0, column).data for column in range(3 - a.parts)]
    workspaces = p.work, p.work_items, *p.if_complex(p.real_work)
    drive(
        p, "geev", "N", "V" if vectors else "N", a.rows, a, *columns, a, vectors or a, *workspaces
    )
