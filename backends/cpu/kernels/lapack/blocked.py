"""LU, Cholesky, QR and triangular solves in blocks, which the threads of the pool share.

The blocks depend only on the sizes, so the result is the same for any number of threads.
"""

from collections.abc import Callable

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.lapack.library import Library, Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

PANEL = 64  # columns that are factored together
REFLECTIONS = 32  # the same for QR
_STRIP = 96  # columns that a thread updates together
_LONGEST_STRIP = 256
_FEWEST_STRIPS = 8
_LEAST_RECURSIVE_ROWS = 400  # of a panel that repays the many calls of `geqrt`
_MOST_VECTORS = 3  # right-hand sides that are solved one by one


def each_strip(
    count: Value, width: Index, cycles: Value, body: Callable[[Value, Value], None]
) -> None:
    """Emit `body(start, size)` for the strips of a range. Each thread takes the next in turn."""
    taken = tir.stack("int64", 1)
    taken[0] = 0

    def take(start: Value, stop: Value) -> None:
        with tir.forever():
            first = tir.atomic_update("add", taken, width)
            tir.break_if(first >= count)
            body(first, tir.minimum(count - first, width))

    parallel_for(ceil_div(count, width), take, cycles)


def _width_for(count: Value) -> Value:
    """Of strips that each read a whole matrix, so that the wider the better."""
    width = ceil_div(count, _FEWEST_STRIPS) + 15 & -16
    return tir.minimum(tir.maximum(width, 48), _LONGEST_STRIP)


def _factor(
    library: Library,
    a: Matrix,
    panel: int,
    factor_panel: Callable[[Value, Value], None],
    update: Callable[[Value, Value, Value, Value], None],
) -> None:
    """Factor each panel, and update the columns after it, given the starts and widths of both.

    Whoever updates the next panel also factors it, while the others go on updating.
    """
    steps = a.steps
    factor_panel(tir.as_value(0), tir.minimum(steps, panel))
    with tir.loop(0, steps, panel) as start:
        width = tir.minimum(steps - start, panel)
        rest = start + width

        def advance(offset: Value, count: Value) -> None:
            update(start, width, rest + offset, count)
            with tir.if_((offset == 0) & (rest < steps)):
                factor_panel(rest, tir.minimum(steps - rest, panel))

        cycles = library.cycles((a.rows - start) * (a.columns - rest) * width)
        each_strip(a.columns - rest, max(panel, _STRIP * panel // PANEL), cycles, advance)


def lu(library: Library, a: Matrix, pivots: Pointer) -> None:
    """As `getrf`."""
    steps = a.steps

    def factor_panel(start: Value, width: Value) -> None:
        panel = a.corner(start, start)
        library.info("getrf", panel.rows, width, panel, pivots + start)
        with tir.loop(start, start + width) as step:
            pivots[step] += start

    def update(start: Value, width: Value, first: Value, count: Value) -> None:
        panel, top = a.corner(start, start), a.corner(start, first)
        below, rest = panel.corner(width, 0), top.corner(width, 0)
        library.call("laswp", count, a.corner(0, first), start + 1, start + width, pivots, 1)
        library.call("trsm", *"LLNU", width, count, 1.0, panel, top)
        library.call("gemm", *"NN", rest.rows, count, width, -1.0, below, top, 1.0, rest)

    def swap_later_rows(first: Value, count: Value) -> None:
        library.call("laswp", count, a.corner(0, first), first + count + 1, steps, pivots, 1)

    _factor(library, a, PANEL, factor_panel, update)
    each_strip(steps, PANEL, steps * steps, swap_later_rows)


def cholesky(library: Library, a: Matrix) -> None:
    """As `potrf` for the lower triangle, but it goes on after a failure, and spoils the upper."""

    def factor_panel(start: Value, width: Value) -> None:
        square, below = a.corner(start, start), a.corner(start + width, start)
        library.info("potrf", "L", width, square)
        library.call("trsm", *"RL", library.adjoint, "N", below.rows, width, 1.0, square, below)

    def update(start: Value, width: Value, first: Value, count: Value) -> None:
        panel, rest = a.corner(first, start), a.corner(first, first)
        sizes = rest.rows, count, width
        library.call("gemm", "N", library.adjoint, *sizes, -1.0, panel, panel, 1.0, rest)

    _factor(library, a, PANEL, factor_panel, update)


def qr(library: Library, a: Matrix, factors: Matrix, work: Pointer) -> None:
    """As `geqrt`. `factors` has `REFLECTIONS` rows, and `work` so many items for each column."""

    def factor_panel(start: Value, width: Value) -> None:
        panel, own = a.corner(start, start), work + start * REFLECTIONS * a.parts
        square, weights = factors.corner(0, start), tir.stack(library.dtype, 2 * REFLECTIONS)
        with tir.if_(panel.rows >= _LEAST_RECURSIVE_ROWS):
            library.info("geqrt", panel.rows, width, width, panel, square, own)
        with tir.else_():
            library.info("geqr2", panel.rows, width, panel, weights, own)
            library.call("larft", *"FC", panel.rows, width, panel, weights, square)

    def update(start: Value, width: Value, first: Value, count: Value) -> None:
        strip = a.corner(0, first).first(columns=count)
        own = work + first * REFLECTIONS * a.parts
        _reflect(library, library.adjoint, a, factors, start, strip, own)

    _factor(library, a, REFLECTIONS, factor_panel, update)


def _reflect(
    library: Library, form: str, a: Matrix, factors: Matrix, start: Value, b: Matrix, work: Pointer
) -> None:
    """Multiply `b` by the reflections of the panel that starts at a column."""
    width, part = tir.minimum(a.steps - start, REFLECTIONS), b.corner(start, 0)
    panel = a.corner(start, start), factors.corner(0, start)
    library.call("larfb", "L", form, *"FC", *part.shape, width, *panel, part, work, b.columns)


def apply_q(
    library: Library,
    a: Matrix,
    factors: Matrix,
    b: Matrix,
    work: Pointer,
    *,
    adjoint: bool = False,
    is_identity: bool = False,
) -> None:
    """Multiply `b` by the Q that `qr` has left in `a`. `work` is as there, for `b`'s columns."""
    steps = a.steps

    def multiply(offset: Value, count: Value) -> None:
        # The last columns of an identity take the longest, so they go first.
        first = b.columns - offset - count
        strip = b.corner(0, first).first(columns=count)
        own, used = work + first * REFLECTIONS * a.parts, steps
        if is_identity:
            used = tir.minimum(steps, first + count)
        panels = ceil_div(used, REFLECTIONS)
        with tir.loop(0, panels) as number:
            start = (number if adjoint else panels - 1 - number) * REFLECTIONS
            _reflect(library, library.adjoint if adjoint else "N", a, factors, start, strip, own)

    cycles = library.cycles(b.rows * b.columns * steps)
    each_strip(b.columns, _width_for(b.columns), cycles, multiply)


def substitute(library: Library, a: Matrix, x: Matrix, *forms: str) -> None:
    """Solve triangular systems in turn, for the right-hand sides that are the rows of `x`.

    A form is BLAS's letters for which triangle of `a`, whether transposed, and its diagonal.
    """

    def solve_strip(first: Value, count: Value) -> None:
        for form in forms:
            # BLAS is quicker with the triangle on the right.
            flipped = form[0], "N" if form[1] == "T" else "T", form[2]
            library.call("trsm", "R", *flipped, count, x.columns, 1.0, a, x.corner(first, 0))

    with tir.if_(x.rows <= _MOST_VECTORS), tir.loop(0, x.rows) as row:
        for form in forms:
            library.call("trsv", *form, x.columns, a, x.corner(row, 0))
    with tir.if_(x.rows > _MOST_VECTORS):
        cycles = library.cycles(x.rows * x.columns * x.columns)
        each_strip(x.rows, _width_for(x.rows), cycles, solve_strip)
