"""Transforms many signals at once, one in each lane of the vectors."""

from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.fft import passes, steps
from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts, lanes_of
from tensorscript.backends.cpu.kernels.fft.signals import Signals
from tensorscript.backends.cpu.kernels.fft.steps import Plan, Workspace
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul.packing import transposed
from tensorscript.backends.cpu.kernels.routines import specialised
from tensorscript.backends.cpu.vectorize.strided import interleaved
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

_CYCLES_PER_VECTOR = 24
# In items. It takes a last square that is not whole, and keeps the arrays in other cache sets.
_MARGIN = 21


@dataclass(frozen=True)
class _Lanes(Workspace):
    """The workspace of `count` neighbouring signals of a batch."""

    count: Value

    def move(self, far: Signals, start: Pointer, count: Value, even: Pointer, odd: Value) -> None:
        version, pitch = (even.dtype, far is self.source), tir.as_value(self.data.pitch)
        second = tir.pointer_at(tir.select(odd == 0, (even + pitch).address, odd), even.dtype)
        vectors = even, second, tir.select(odd == 0, 2 * pitch, pitch)
        with tir.if_(far.signal_step == 1):
            _move_rows(*version)(start, far.item_step, self.count, count, *vectors)
        with tir.else_():
            _move_columns(*version)(start, far.signal_step, self.count, count, *vectors)

    def move_pairs(self, far: Signals, start: Pointer, count: Value, near: Parts) -> None:
        version, vectors = (start.dtype, far is self.source), (near.real, near.imag, near.pitch)
        with tir.if_(far.signal_step == 2):
            _move_paired_rows(*version)(start, far.item_step, self.count, count, *vectors)
        with tir.else_():
            _move_columns(*version)(start, far.signal_step, self.count, 2 * count, *vectors)

    def each(self, count: Value, body: Callable[[Value], None]) -> None:
        with tir.loop(0, count) as index:
            body(index)

    def factors(self, table: Parts, index: Value) -> Complex:
        return table.load(index)

    def backwards(self, array: Parts, index: Value) -> Complex:
        return array[index]

    def clear(self, part: Pointer, start: Index, stop: Index) -> None:
        with tir.loop(start, stop) as index:
            part.store(index * self.data.pitch, tir.constant(0, part.dtype, lanes_of(part.dtype)))

    def transform(self) -> None:
        roots, arrays = self.table(Plan.ROOTS), (self.data.real, self.spare.real)
        size = self.plan[Plan.SMOOTH_SIZE]
        passes.transform(roots.real.dtype)(*arrays, roots.real, roots.imag, size)

    def twiddle(self) -> None:
        """The table has a vector for each item of each group of signals."""
        size, lanes = self.plan[Plan.SIZE], lanes_of(self.data.real.dtype)
        with tir.if_(self.plan[Plan.TWIDDLES] != 0):
            twiddles = self.table(Plan.TWIDDLES) + self.signal * size
            with tir.loop(0, size) as index:
                self.data[index] = self.data[index] * twiddles[index * lanes]


_MOVE = ["T*", "int64", "int64", "int64", "T*", "T*", "int64"]


@specialised(_MOVE)
def _move_rows(
    dtype: str,
    is_read: bool,
    start: Pointer,
    step: Value,
    signals: Value,
    items: Value,
    even: Pointer,
    odd: Pointer,
    pitch: Value,
) -> None:
    """Move signals that lie side by side to or from vectors, each pair of which has a pitch."""
    lanes = lanes_of(dtype)

    def move(mask: Value | None) -> None:
        with tir.loop(0, items) as item:
            address = tir.select(item & 1 == 0, even.address, odd.address)
            near, far = tir.pointer_at(address, dtype) + item // 2 * pitch, start + item * step
            if is_read:
                near.store(0, far.load(0, lanes, mask))
            else:
                far.store(0, near.load(0, lanes), mask)

    with tir.if_(signals == lanes):
        move(None)
    with tir.else_():
        move(tir.first_lanes(signals, lanes))


@specialised(_MOVE)
def _move_paired_rows(
    dtype: str,
    is_read: bool,
    start: Pointer,
    step: Value,
    signals: Value,
    items: Value,
    even: Pointer,
    odd: Pointer,
    pitch: Value,
) -> None:
    """The same for complex items there, and a vector for each part here."""
    lanes = lanes_of(dtype)

    def move(mask: Value | None) -> None:
        with tir.loop(0, items) as item:
            near = even + item * pitch, odd + item * pitch
            move_vector_of_pairs(start + item * step, near, mask, is_read=is_read)

    with tir.if_(signals == lanes):
        move(None)
    with tir.else_():
        move(tir.first_lanes(2 * signals, 2 * lanes))


def move_vector_of_pairs(
    far: Pointer, near: tuple[Pointer, Pointer], mask: Value | None, *, is_read: bool
) -> None:
    """Between two vectors here, and their lanes in turn there."""
    lanes = lanes_of(far.dtype)
    if is_read:
        both = far.load(0, 2 * lanes, mask)
        for parity, place in enumerate(near):
            place.store(0, tir.shuffle(both, range(parity, 2 * lanes, 2)))
    else:
        far.store(0, interleaved([place.load(0, lanes) for place in near]), mask)


@specialised(_MOVE)
def _move_columns(
    dtype: str,
    is_read: bool,
    start: Pointer,
    step: Value,
    signals: Value,
    items: Value,
    even: Pointer,
    odd: Pointer,
    pitch: Value,
) -> None:
    """The same for contiguous signals, by transposing squares. Spare lanes repeat the last one."""
    lanes = lanes_of(dtype)
    with tir.if_(items < lanes):
        with tir.loop(0, items) as item, tir.loop(0, lanes) as lane:
            address = tir.select(item & 1 == 0, even.address, odd.address)
            near = tir.pointer_at(address, dtype) + (item // 2 * pitch + lane)
            far = start + (tir.minimum(lane, signals - 1) * step + item)
            (near if is_read else far)[0] = (far if is_read else near)[0]
        tir.return_()
    rows = [start + tir.minimum(lane, signals - 1) * step for lane in range(lanes)]
    with tir.loop(0, items, lanes) as next_item:
        # The last square overlaps the one before.
        first = tir.minimum(next_item, items - lanes)
        is_even, places = first & 1 == 0, (even.address, odd.address)
        pair = [
            tir.pointer_at(tir.select(is_even, places[i], places[1 - i]), dtype)
            + (first + i) // 2 * pitch
            for i in range(2)
        ]
        here = [pair[i % 2] + i // 2 * pitch for i in range(lanes)]
        there = [row + first for row in rows]
        sources, targets = (there, here) if is_read else (here, there)
        square = transposed([place.load(0, lanes) for place in sources])
        for place, vector in zip(targets, square, strict=True):
            place.store(0, vector)


@specialised([WORDS, "int64", "int64", *Signals.TYPES * 2], ["bool"])
def transform(
    dtype: str, plan: Pointer, batches: Value, count: Value, *places: tir.Argument
) -> Value:
    """Transform `count` signals in each batch, and tell whether there was memory for that."""
    source, target = Signals.pair(places)
    lanes, size = lanes_of(dtype), plan[Plan.SMOOTH_SIZE]
    groups, room, failures = ceil_div(count, lanes), size + _MARGIN, tir.stack("int64", 1)
    failures[0] = 0

    def part(start: Value, stop: Value) -> None:
        memory = platform.allocate(room * (4 * lanes * tir.item_size(dtype)) + 63 & -64)
        with tir.if_(memory == 0, likely=False):
            failures[0] = 1
        with tir.else_():
            data = Parts.of_vectors(tir.pointer_at(memory, dtype))
            with tir.loop(start, stop) as number:
                batch, group = tir.split_index(number, groups)
                first = group * lanes
                chosen = batch, first, tir.minimum(count - first, lanes)
                space = _Lanes(plan, data, data + room, source, target, *chosen)
                steps.run(space, space.twiddle)
            platform.free(data.real)

    parallel_for(batches * groups, part, batches * groups * size * _CYCLES_PER_VECTOR)
    return failures[0] == 0
