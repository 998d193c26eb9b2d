"""Sorts or partitions the values of one row, as a stable sort would.

Only the zeros and the NaNs of floats can be equal and yet differ. While the row is sorted, 0.0
and infinity stand for them. If it has -0.0 or NaN, they are put back in their first order.
"""

import math

from tensorscript.backends.cpu.kernels.sorting import quicksort
from tensorscript.backends.cpu.kernels.sorting.rows import count_where, each_lane, in_vectors
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.dtypes import FLOATS

DTYPES = ("float32", "float64", "int32", "int64", "uint32", "uint64")


def sort(row: Pointer, length: Index, first: Index, stop: Index, out: Pointer) -> None:
    """Write the row to `out`, with the places from `first` to `stop` as a sort has them."""
    has_special = tir.stack("int64", 1)
    has_special[0] = 0

    def copy(at: Value, lanes: int, mask: Value | None) -> None:
        items = row.load(at, lanes, mask)
        if row.dtype in FLOATS:
            bits = items.bitcast(f"int{8 * tir.item_size(row.dtype)}")
            is_minus_zero = bits == 1 << 8 * tir.item_size(row.dtype) - 1
            with tir.if_(tir.any_lane(is_minus_zero | (items != items)), likely=False):
                tir.announce(has_special, 1)
            items = tir.select(items == items, tir.select(is_minus_zero, 0, items), math.inf)
        out.store(at, items, mask)

    in_vectors(length, row.dtype, copy, is_shared=True)
    is_plain = has_special[0] == 0
    quicksort.sort(out, length, tir.select(is_plain, first, 0), tir.select(is_plain, stop, length))
    if row.dtype in FLOATS:
        with tir.if_(~is_plain, likely=False):
            _restore(row, length, out)


@quicksort.for_each_dtype("int64", "uint8*")
def _restore(row: Pointer, length: Value, sorted_row: Pointer) -> None:
    out = sorted_row.cast(row.dtype)
    zeros = tir.Variable(count_where(row, length, lambda items: items < 0))
    nans = tir.Variable(count_where(row, length, lambda items: items == items))

    def put_back(at: Value, lanes: int, mask: Value | None) -> None:
        items = row.load(at, lanes, mask)
        with each_lane((items == 0) | (items != items), mask) as lane:
            item = row[at + lane]
            out[tir.select(item == 0, zeros.get(), nans.get())] = item
            zeros.set(zeros.get() + (item == 0).cast("int64"))
            nans.set(nans.get() + (item != 0).cast("int64"))

    in_vectors(length, row.dtype, put_back)
