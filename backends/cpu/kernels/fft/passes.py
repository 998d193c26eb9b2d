"""Stockham's transform of a smooth length, on an array of vectors: each lane is a signal.

So no pass moves data between lanes, whatever the length, and the result is in order.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts, lanes_of
from tensorscript.backends.cpu.kernels.routines import specialised
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value

# A length is smooth if it has no larger prime factor. Beyond that, Bluestein's method is quicker.
LARGEST_RADIX = 67
_UNROLLED = (8, 4, 2, 3, 5)
_PASS = ["T*"] * 4 + ["int64"] * 3


@specialised(["T*"] * 4 + ["int64"])
def transform(
    dtype: str, data: Pointer, spare: Pointer, cosines: Pointer, sines: Pointer, size: Value
) -> None:
    """Transform `data` in place. The tables hold the `size` roots of unity, clockwise."""
    source, left, width = tir.Variable(data.address), tir.Variable(size), tir.Variable(1)
    with tir.forever():
        tir.break_if(left.get() == 1)
        radix = _next_radix(left.get())
        groups = tir.split_index(left.get(), radix)[0]
        # The last pass writes where it reads, so it may do that in place.
        stays = (groups > 1) & (source.get() == data.address)
        target = tir.select(stays, spare.address, data.address)
        buffers = [tir.pointer_at(address, dtype) for address in (source.get(), target)]
        arguments = *buffers, cosines, sines, groups, width.get(), radix
        for unrolled in _UNROLLED:
            with tir.if_(radix == unrolled):
                _unrolled_pass(dtype, unrolled)(*arguments)
        with tir.if_((radix > 5) & (radix != 8)):
            _odd_pass(dtype)(*arguments)
        source.set(target)
        left.set(groups)
        width.set(width.get() * radix)


def _next_radix(size: Value) -> Value:
    twos = size & -size
    radix = tir.Variable(tir.select(twos == 16, 4, tir.minimum(twos, 8)))
    with tir.if_(twos == 1), tir.forever():
        radix.set(radix.get() + 2)
        tir.break_if(tir.split_index(size, radix.get())[1] == 0)
    return radix.get()


def _dft(items: Sequence[Complex]) -> list[Complex]:
    """The transform of a few items, written out."""
    size, half = len(items), len(items) // 2
    if size % 2 == 0:
        evens, odds = _dft(items[::2]), _dft(items[1::2])
        pairs = [(evens[k], _times_root(odds[k], 8 * k // size)) for k in range(half)]
        return [a + b for a, b in pairs] + [a - b for a, b in pairs]
    sums = [items[j] + items[-j] for j in range(1, half + 1)]
    gaps = [items[j] - items[-j] for j in range(1, half + 1)]
    found = [reduce(add, sums, items[0])] * size
    for k in range(1, half + 1):
        angles = [math.tau * (j * k % size) / size for j in range(1, half + 1)]
        even = reduce(add, map(Complex.scaled, sums, map(math.cos, angles)), items[0])
        odd = reduce(add, map(Complex.scaled, gaps, map(math.sin, angles))).turned()
        found[k], found[-k] = even + odd, even - odd
    return found


def _times_root(x: Complex, eighths: int) -> Complex:
    """Turned clockwise by less than half a turn."""
    x = x.turned() if eighths >= 2 else x
    return (x + x.turned()).scaled(math.sqrt(0.5)) if eighths % 2 else x


@specialised(_PASS)
def _unrolled_pass(
    dtype: str,
    radix: int,
    source: Pointer,
    target: Pointer,
    cosines: Pointer,
    sines: Pointer,
    groups: Value,
    width: Value,
    _: Value,
) -> None:
    """The butterflies of a group share their twiddles. Those of the first group are all 1."""
    before, after, roots = Parts.of_vectors(source), Parts.of_vectors(target), Parts(cosines, sines)

    def run_group(group: Index, twiddled: Callable[[Complex, int], Complex]) -> None:
        with tir.loop(0, width) as place:
            inputs, outputs = (
                before + (group * width + place),
                after + (group * width * radix + place),
            )
            for k, item in enumerate(_dft([inputs[groups * width * j] for j in range(radix)])):
                outputs[width * k] = twiddled(item, k) if k else item

    run_group(0, lambda item, k: item)
    with tir.loop(1, groups) as group:
        twiddles = [roots.load(group * width * k) for k in range(1, radix)]
        run_group(group, lambda item, k: item * twiddles[k - 1])


class _Total:
    """A complex sum in registers."""

    def __init__(self, first: Complex) -> None:
        self._parts = tir.Variable(first.real), tir.Variable(first.imag)

    def get(self) -> Complex:
        return Complex(self._parts[0].get(), self._parts[1].get())

    def add(self, term: Complex) -> None:
        total = self.get() + term
        self._parts[0].set(total.real)
        self._parts[1].set(total.imag)


@specialised(_PASS)
def _odd_pass(
    dtype: str,
    source: Pointer,
    target: Pointer,
    cosines: Pointer,
    sines: Pointer,
    groups: Value,
    width: Value,
    radix: Value,
) -> None:
    """A pass of any odd radix, by the sums and differences that `_dft` uses."""
    before, after, roots = Parts.of_vectors(source), Parts.of_vectors(target), Parts(cosines, sines)
    room = (LARGEST_RADIX + 1) * lanes_of(dtype)
    sums, gaps = (Parts.of_vectors(tir.stack(dtype, room)) for _ in range(2))
    stop, stride, zero = radix // 2 + 1, groups * width, tir.constant(0, dtype, lanes_of(dtype))
    with tir.loop(0, groups) as group, tir.loop(0, width) as place:
        inputs, outputs = before + (group * width + place), after + (group * width * radix + place)
        first = inputs[0]
        total = _Total(first)
        with tir.loop(1, stop) as j:
            low, high = inputs[stride * j], inputs[stride * (radix - j)]
            sums[j], gaps[j] = low + high, low - high
            total.add(low + high)
        outputs[0] = total.get()
        with tir.loop(1, stop) as k:
            even, odd, turn = _Total(first), _Total(Complex(zero, zero)), tir.Variable(0)
            with tir.loop(1, stop) as j:
                further = turn.get() + k
                turn.set(tir.select(further < radix, further, further - radix))
                root = roots.load(turn.get() * stride)
                even.add(sums[j].scaled(root.real))
                odd.add(gaps[j].scaled(root.imag))
            across = odd.get().turned()
            for term, item in ((k, even.get() - across), (radix - k, even.get() + across)):
                outputs[width * term] = item * roots.load(group * width * term)
