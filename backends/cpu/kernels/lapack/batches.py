"""Runs a routine of `ts.lapack` on each matrix of a batch, which threads share."""

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.lapack.drivers import DRIVERS
from tensorscript.backends.cpu.kernels.lapack.library import Library, Matrix
from tensorscript.backends.cpu.kernels.lapack.problems import Problem
from tensorscript.backends.cpu.kernels.routines import specialised
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, limits
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.backends.runtime.abi import HEADER_BYTES, WORD
from tensorscript.ir import ops

_MOST_SHARES = 16  # of the batch, for threads to take; each has its own workspaces
_BYTES_OF_ALL_SHARES = 32 << 20
_CYCLES_PER_ITEM = 20


@specialised([WORDS, "T*", "T*", "T", *["int64"] * 5], ["bool"])
def run(
    dtype: str,
    parts: int,
    routine: str,
    borrowed: str | None,
    context: Pointer,
    result: Pointer,
    squares: Pointer,
    cutoff: Value,
    count: Value,
    *sizes: Value,
) -> bool:
    """Fill a result whose sections hold the operands. It fails only if there is no memory.

    A driver that needs no copy of `a` reads it from the dense `squares`, by the name `borrowed`.
    """
    extents, library = ops.Extents(*sizes), Library(dtype, parts)
    placed = ops.placed_sections(routine, extents, parts)
    stride, side = sum(it.size for it in placed.values()), extents.rows
    items, reals, ints = map(tir.as_value, DRIVERS[routine].room(extents))
    size = tir.item_size(dtype)
    amounts = items * parts * size, reals * (parts - 1) * size, ints * WORD
    rooms = [amount + tir.CACHE_LINE & -tir.CACHE_LINE for amount in amounts]
    each = rooms[0] + rooms[1] + rooms[2]
    shares = tir.minimum(tir.minimum(count, _MOST_SHARES), ceil_div(_BYTES_OF_ALL_SHARES, each))
    owner = blocks.allocate(context, shares * each)
    limits.fail_unless(owner != 0)

    def matrix(number: Value, found: ops.Placed) -> Matrix:
        section, data = found.section, result + (number * stride + found.start)
        shape = (section.columns, section.rows) if section.by_rows else section[:2]
        rows, columns, pitch = map(tir.as_value, (*shape, section.pitch))
        return Matrix(data, rows, columns, pitch, found.parts)

    def part(start: Value, stop: Value) -> None:
        work = tir.pointer_at(owner + HEADER_BYTES, "uint8") + start * each
        real_work = work + rooms[0]
        int_work = (real_work + rooms[1]).cast("int64")
        workspaces = work.cast(dtype), items, real_work.cast(dtype), reals, int_work
        with tir.loop(start * count // shares, stop * count // shares) as number:
            sections = {name: matrix(number, it) for name, it in placed.items()}
            if borrowed:
                data = squares + number * side * side * parts
                sections[borrowed] = Matrix(data, side, side, side, parts)
            DRIVERS[routine].emit(Problem(library, sections, cutoff, *workspaces))

    parallel_for(shares, part, count * extents.rows * extents.columns * _CYCLES_PER_ITEM)
    blocks.release(context, owner)
    return True
