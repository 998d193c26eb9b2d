"""Passes over a row, a vector at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.sorting.networks import lanes_for
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

# It takes the first place, the number of lanes, and their mask if the row ends among them.
Step = Callable[[Value, int, Value | None], None]


def in_vectors(length: Index, dtype: str, step: Step, *, is_shared: bool = False) -> None:
    """Emit `step` for each vector of a row: in order, unless threads share them."""
    lanes = lanes_for(dtype)

    def steps(start: Index, stop: Index) -> None:
        end = tir.minimum(stop * lanes, length)
        with tir.loop(start * lanes, end & -lanes, lanes) as at:
            step(at, lanes, None)
        if tir.known(end % lanes) != 0:
            with tir.if_(end % lanes != 0):
                step(end & -lanes, lanes, tir.first_lanes(end % lanes, lanes))

    if is_shared:
        parallel_for(ceil_div(length, lanes), steps, length // 2)
    else:
        steps(0, ceil_div(length, lanes))


def count_where(row: Pointer, length: Index, test: Callable[[Value], Value]) -> Value:
    count = tir.Variable(0)

    def add(at: Value, lanes: int, mask: Value | None) -> None:
        passed = test(row.load(at, lanes, mask))
        count.set(count.get() + tir.count_lanes(passed if mask is None else passed & mask))

    in_vectors(length, row.dtype, add)
    return count.get()


@contextmanager
def each_lane(chosen: Value, mask: Value | None = None) -> Iterator[Value]:
    """A loop over the lanes that are chosen and not masked, of which there are usually none."""
    left = tir.Variable(tir.mask_bits(chosen if mask is None else chosen & mask).cast("uint64"))
    with tir.forever():
        with tir.if_(left.get() == 0, likely=True):
            tir.break_()
        yield tir.trailing_zeros(left.get()).cast("int64")
        left.set(left.get() & left.get() - 1)
