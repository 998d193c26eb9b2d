"""Transforms one long signal at a time, in vectors of its neighbouring items.

The signal is taken as a matrix. Its columns are transformed, multiplied by twiddles, and then its
rows are (the four-step method). Each of those is many short signals.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.fft import across, steps
from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts, lanes_of
from tensorscript.backends.cpu.kernels.fft.signals import Signals
from tensorscript.backends.cpu.kernels.fft.steps import Kind, Plan, Workspace
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.routines import specialised
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, limits
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.backends.runtime.abi import HEADER_BYTES

# The plans of the columns and of the rows follow that of the whole.
COLUMNS, ROWS = Plan.WORDS, 2 * Plan.WORDS
_MARGIN = 48  # items
_MOST_SHARES = 16  # of the signals, for threads to take; each has its own workspace
_ITEMS_OF_ALL_SHARES = 1 << 19
_CYCLES_PER_ITEM = 6


def four_steps(plan: Pointer, source: Parts, spare: Parts, target: Parts) -> Value:
    """The complex transform of the smooth size. Tells whether there was memory for it."""
    height, width = plan[COLUMNS + Plan.SIZE], plan[ROWS + Plan.SIZE]
    transform = across.transform(source.real.dtype)
    columns = (
        *Signals.of(source, 0, 1, width).arguments(),
        *Signals.of(spare, 0, 1, width).arguments(),
    )
    rows = (
        *Signals.of(spare, 0, width, 1).arguments(),
        *Signals.of(target, 0, 1, height).arguments(),
    )
    first: Value = transform(plan + COLUMNS, 1, width, *columns)
    second: Value = transform(plan + ROWS, 1, height, *rows)
    return first & second


@dataclass(frozen=True)
class _Line(Workspace):
    """The workspace of one signal."""

    failures: Pointer

    def move(self, far: Signals, start: Pointer, count: Value, even: Pointer, odd: Value) -> None:
        _move(even.dtype, far is self.source)(start, far.item_step, count, even, odd)

    def move_pairs(self, far: Signals, start: Pointer, count: Value, near: Parts) -> None:
        move = _move(start.dtype, far is self.source)
        with tir.if_(far.item_step == 2):
            move(start, 1, 2 * count, near.real, near.imag.address)
        with tir.else_():
            move(start, far.item_step, count, near.real, 0)
            move(start + 1, far.item_step, count, near.imag, 0)

    def each(self, count: Value, body: Callable[[Value], None]) -> None:
        lanes = lanes_of(self.data.real.dtype)

        def part(start: Value, stop: Value) -> None:
            with tir.loop(start * lanes, stop * lanes, lanes) as index:
                body(index)

        parallel_for(ceil_div(count, lanes), part, count // 2)

    def factors(self, table: Parts, index: Value) -> Complex:
        return table[index]

    def backwards(self, array: Parts, index: Value) -> Complex:
        order = range(lanes_of(array.real.dtype))[::-1]
        found = array[index - order[0]]
        return Complex(tir.shuffle(found.real, order), tir.shuffle(found.imag, order))

    def clear(self, part: Pointer, start: Index, stop: Index) -> None:
        tir.zero_bytes(part + start, (stop - start) * tir.item_size(part.dtype))

    def transform(self) -> None:
        self.transform_between(self.data, self.data)

    def transform_between(self, source: Parts, target: Parts) -> None:
        with tir.if_(~four_steps(self.plan, source, self.spare, target), likely=False):
            self.failures[0] = 1

    def run(self) -> None:
        plan, ends = self.plan, (self.source, self.target)
        is_plain = (plan[Plan.KIND] == Kind.COMPLEX) & (plan[Plan.SMOOTH_SIZE] == plan[Plan.SIZE])
        with tir.if_(is_plain & (self.source.item_step == self.source.spacing)):
            self.transform_between(*(end.start(self.batch, self.signal) for end in ends))
        with tir.else_():
            steps.run(self)


@specialised(["T*", "int64", "int64", "T*", "int64"])
def _move(
    dtype: str, is_read: bool, far: Pointer, step: Value, count: Value, even: Pointer, odd: Value
) -> None:
    """Copy a signal to or from an array. Unless `odd` is 0, that holds the odd items."""
    lanes, arrays = lanes_of(dtype), (even, tir.pointer_at(odd, dtype))

    def move(near: Pointer, place: Pointer, items: Index) -> None:
        pair = (near, place) if is_read else (place, near)
        tir.copy_bytes(*pair, items * tir.item_size(dtype))

    def part(start: Value, stop: Value) -> None:
        first, end = start * 2 * lanes, tir.minimum(stop * 2 * lanes, count)
        done = tir.Variable(first)
        with tir.if_((step == 1) & (odd == 0)):
            move(even + first, far + first, end - first)
            done.set(end)
        with tir.if_((step == 1) & (odd != 0)):
            done.set(end & -2 * lanes)
            with tir.loop(first // 2, done.get() // 2, lanes) as index:
                near = arrays[0] + index, arrays[1] + index
                across.move_vector_of_pairs(far + 2 * index, near, None, is_read=is_read)
        with tir.loop(done.get(), end) as item:
            paired = tir.select(item & 1 == 0, even.address, odd) + item // 2 * tir.item_size(dtype)
            place = tir.pointer_at(tir.select(odd == 0, (even + item).address, paired), dtype)
            move(place, far + item * step, 1)

    parallel_for(ceil_div(count, 2 * lanes), part, count // 4)


@specialised([WORDS, WORDS, "int64", "int64", *Signals.TYPES * 2], ["bool"])
def transform(
    dtype: str, context: Pointer, plan: Pointer, batches: Value, count: Value, *places: tir.Argument
) -> Value:
    """Transform `count` signals in each batch, and tell whether there was memory for that."""
    source, target = Signals.pair(places)
    size, total, failures = plan[Plan.SMOOTH_SIZE], batches * count, tir.stack("int64", 1)
    shares = tir.minimum(tir.minimum(total, _MOST_SHARES), ceil_div(_ITEMS_OF_ALL_SHARES, size))
    room, failures[0] = size + 2 * _MARGIN & -16, 0
    owner = blocks.allocate(context, (shares * 4 * room + _MARGIN) * tir.item_size(dtype))
    limits.fail_unless(owner != 0)

    def part(start: Value, stop: Value) -> None:
        memory = tir.pointer_at(owner + HEADER_BYTES, dtype) + (start * 4 * room + _MARGIN)
        data = Parts(memory, memory + room)
        with tir.loop(start * total // shares, stop * total // shares) as number:
            batch, signal = tir.split_index(number, count)
            _Line(plan, data, data + 2 * room, source, target, batch, signal, failures).run()

    parallel_for(shares, part, total * size * _CYCLES_PER_ITEM)
    blocks.release(context, owner)
    return failures[0] == 0
