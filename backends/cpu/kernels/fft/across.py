"""Transforms many signals at once, one in each lane of the vectors."""

from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.fft import passes, steps
from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts, lanes_of
from tensorscript.backends.cpu.kernels.fft.steps import Plan, Workspace
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul.packing import transposed
from tensorscript.backends.cpu.kernels.routines import specialised
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

_CYCLES_PER_VECTOR = 24
# In items. It takes a last square that is not whole, and keeps the arrays in other cache sets.
_MARGIN = 21


@dataclass(frozen=True)
class Signals:
    """Batches of signals in memory. The step between signals, or between their items, is 1."""

    real: Pointer
    imag: Pointer
    batch_step: Value
    signal_step: Value
    item_step: Value

    TYPES = ("T*", "T*", "int64", "int64", "int64")

    def arguments(self) -> tuple[tir.Argument, ...]:
        return self.real, self.imag, self.batch_step, self.signal_step, self.item_step

    def start(self, part: Value, batch: Index, signal: Index) -> Pointer:
        """The first item of part 0 or 1 of a signal."""
        address = tir.select(part == 0, self.real.address, self.imag.address)
        offset = batch * self.batch_step + signal * self.signal_step
        return tir.pointer_at(address, self.real.dtype) + offset


@dataclass(frozen=True)
class _Lanes(Workspace):
    """The workspace of `count` neighbouring signals of a batch."""

    source: Signals
    target: Signals
    batch: Value
    first: Value
    count: Value

    def read(self, part: Value, count: Value, target: Pointer, odd_target: Value) -> None:
        self._move(self.source, part, count, target, odd_target, is_read=True)

    def write(self, part: Value, count: Value, source: Pointer, odd_source: Value) -> None:
        self._move(self.target, part, count, source, odd_source, is_read=False)

    def _move(
        self, far: Signals, part: Value, items: Value, even: Pointer, odd: Value, *, is_read: bool
    ) -> None:
        dtype, pitch, is_whole = even.dtype, self.data.pitch, odd == 0
        second = tir.pointer_at(tir.select(is_whole, (even + pitch).address, odd), dtype)
        vectors = even, second, tir.select(is_whole, 2 * pitch, pitch)
        start = far.start(part, self.batch, self.first)
        with tir.if_(far.signal_step == 1):
            _move_rows(dtype, is_read)(start, far.item_step, self.count, items, *vectors)
        with tir.else_():
            _move_columns(dtype, is_read)(start, far.signal_step, self.count, items, *vectors)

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
            twiddles = self.table(Plan.TWIDDLES) + self.first * size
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
        near = [pair[i % 2] + i // 2 * pitch for i in range(lanes)]
        far = [row + first for row in rows]
        sources, targets = (far, near) if is_read else (near, far)
        square = transposed([place.load(0, lanes) for place in sources])
        for place, vector in zip(targets, square, strict=True):
            place.store(0, vector)


@specialised([WORDS, "int64", "int64", *Signals.TYPES * 2], ["bool"])
def transform(
    dtype: str, plan: Pointer, batches: Value, count: Value, *places: tir.Argument
) -> Value:
    """Transform `count` signals in each batch, and tell whether there was memory for that."""
    source, target = Signals(*places[:5]), Signals(*places[5:])  # type: ignore[arg-type]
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
