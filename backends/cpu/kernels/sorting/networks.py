"""Sorts a short run of items in registers, with a bitonic network.

Each bit of an item's place is either a bit of its vector's number or a bit of its lane. A stage
of the network compares the items whose places differ in one bit. It first moves that bit among
the vector's, so that it takes only the minimum and the maximum of whole vectors.
"""

import math

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.ir.dtypes import FLOATS

# The number of vectors in each network.
_SIZES = 2, 8, 16


def lanes_for(dtype: str) -> int:
    """Vectors are used where the target can mask them, and permute them by data."""
    target = tir.current_target()
    return target.lanes(dtype) if target.has_masks else 1


def most_items(dtype: str) -> int:
    return _SIZES[-1] * lanes_for(dtype)


def in_order(first: Value, second: Value) -> tuple[Value, Value]:
    """The lesser and the greater in each lane. Neither may be NaN."""
    return tir.select(first < second, first, second), tir.select(first > second, first, second)


def sort_short(items: Pointer, length: Value) -> None:
    """Sort up to `most_items`, of which none is NaN or -0.0."""
    lanes = lanes_for(items.dtype)
    greatest = math.inf if items.dtype in FLOATS else int(np.iinfo(items.dtype).max)
    for surely_full, size in zip((0, *_SIZES), _SIZES, strict=False):
        with tir.if_((length > surely_full * lanes) & (length <= size * lanes)):
            starts, lane = range(0, size * lanes, lanes), tir.ramp(0, 1, lanes, "int32")
            masks = [lane + at < length.cast("int32") for at in starts]
            masks[:surely_full] = [tir.constant(True, "bool", lanes)] * surely_full
            vectors = [
                tir.select(mask, items.load(at, lanes, mask), greatest)
                for at, mask in zip(starts, masks, strict=True)
            ]
            for at, mask, vector in zip(starts, masks, _Network(vectors).sorted(), strict=True):
                items.store(at, vector, mask)


class _Network:
    """Vectors of items, and which bit of the place each bit of a row's or a lane's number is."""

    def __init__(self, vectors: list[Value]) -> None:
        self.rows, self.lanes = vectors, vectors[0].lanes
        # The low bits are compared most often, so they start as the rows'.
        self.row_bits = list(range(len(vectors).bit_length() - 1))
        self.lane_bits = [len(self.row_bits) + n for n in range(self.lanes.bit_length() - 1)]

    def sorted(self) -> list[Value]:
        """The vectors in order, each with its lanes in order."""
        count, low_bits = len(self.row_bits) + len(self.lane_bits), range(len(self.lane_bits))
        stages = [(top, bit) for top in range(count) for bit in range(top, -1, -1)]
        for number, (top, bit) in enumerate(stages):
            if bit in self.lane_bits:
                ahead = [later for _, later in stages[number:]]
                ahead += reversed(range(count))
                self._exchange(bit, max(self.row_bits, key=ahead.index))
            if bit == top:
                self._reverse_upper_halves(top)
            for low, high in self._pairs(bit):
                self.rows[low], self.rows[high] = in_order(self.rows[low], self.rows[high])
        for bit in set(self.row_bits).intersection(low_bits):
            self._exchange(max(self.lane_bits), bit)
        lanes = [_gathered(place, self.lane_bits) for place in range(self.lanes)]
        starts = range(0, 1 << count, self.lanes)
        return [tir.shuffle(self.rows[_gathered(at, self.row_bits)], lanes) for at in starts]

    def _pairs(self, bit: int) -> list[tuple[int, int]]:
        flag = _gathered(1 << bit, self.row_bits)
        return [(row, row | flag) for row in range(len(self.rows)) if not row & flag]

    def _exchange(self, lane_bit: int, row_bit: int) -> None:
        flag, lanes = _gathered(1 << lane_bit, self.lane_bits), range(self.lanes)
        clear = [self.lanes + (lane ^ flag) if lane & flag else lane for lane in lanes]
        for low, high in self._pairs(row_bit):
            first, second = self.rows[low], self.rows[high]
            self.rows[low] = tir.shuffle(first, clear, second)
            self.rows[high] = tir.shuffle(first, [lane | flag for lane in clear], second)
        self.row_bits[self.row_bits.index(row_bit)] = lane_bit
        self.lane_bits[self.lane_bits.index(lane_bit)] = row_bit

    def _reverse_upper_halves(self, top: int) -> None:
        """Two sorted runs become one that rises and then falls."""
        rows, lanes = (_gathered((1 << top) - 1, bits) for bits in (self.row_bits, self.lane_bits))
        order, before = [lane ^ lanes for lane in range(self.lanes)], list(self.rows)
        for _, high in self._pairs(top):
            mirrored = before[high ^ rows]
            self.rows[high] = tir.shuffle(mirrored, order) if lanes else mirrored


def _gathered(place: int, bits: list[int]) -> int:
    """The number that these bits of a place make."""
    return sum((place >> bit & 1) << position for position, bit in enumerate(bits))
