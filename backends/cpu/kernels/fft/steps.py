"""How a transform of any length, real or complex, is done by complex ones of a smooth length.

A real signal of even length is a complex one of half that. A length with a large prime factor is
a convolution with a chirp (Bluestein's method). `Workspace` says where the items are meanwhile.
"""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.fft import tables
from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts
from tensorscript.backends.cpu.kernels.fft.signals import Signals
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value


class Kind(enum.IntEnum):
    """The transforms."""

    COMPLEX = 0
    REAL = 1
    INVERSE_REAL = 2


class Plan(enum.IntEnum):
    """The words that describe a transform. From `ROOTS` to `TWIDDLES` they are tables."""

    KIND = 0
    LENGTH = 1
    SIZE = 2  # of the complex transform
    SMOOTH_SIZE = 3  # the same, or that of the convolution
    ROOTS = 4
    HALF_TURNS = 5
    CHIRP = 6
    CHIRP_SPECTRUM = 7
    TWIDDLES = 8  # by which to multiply the result, or 0
    WORDS = 9


@dataclass(frozen=True)
class Workspace(ABC):
    """Two arrays of the smooth size, with a margin at both ends, and ways to reach their items."""

    plan: Pointer
    data: Parts
    spare: Parts
    source: Signals
    target: Signals
    batch: Value
    signal: Value  # the first, if there are several

    @abstractmethod
    def move(self, far: Signals, start: Pointer, count: Value, even: Pointer, odd: Value) -> None:
        """Load numbers of the source from `start` on, or store those of the target.

        They are all at `even` here, unless `odd` is the address for every second one.
        """

    @abstractmethod
    def move_pairs(self, far: Signals, start: Pointer, count: Value, near: Parts) -> None:
        """The same for items whose parts are neighbours there."""

    @abstractmethod
    def each(self, count: Value, body: Callable[[Value], None]) -> None:
        """Emit `body` for the index of each vector that holds some of the first items."""

    @abstractmethod
    def factors(self, table: Parts, index: Value) -> Complex:
        """The items of a table that go with the vector at an index."""

    @abstractmethod
    def backwards(self, array: Parts, index: Value) -> Complex:
        """The vector of the items from an index down."""

    @abstractmethod
    def clear(self, part: Pointer, start: Index, stop: Index) -> None:
        """Zero some items of one part."""

    @abstractmethod
    def transform(self) -> None:
        """The complex transform of the smooth size, on `data`."""

    def table(self, word: Plan) -> Parts:
        return tables.parts_of(self.plan[word], self.data.real.dtype)


def run(space: Workspace, finish: Callable[[], None] = lambda: None) -> None:
    """Read, transform and write. `finish` may change a complex transform's result in `data`."""
    plan, data, spare = space.plan, space.data, space.spare
    kind, length, size = plan[Plan.KIND], plan[Plan.LENGTH], plan[Plan.SIZE]
    half, is_halved, is_inverse = length // 2 + 1, size < length, kind == Kind.INVERSE_REAL

    def move_real(far: Signals, near: Parts) -> None:
        start = far.start(space.batch, space.signal).real
        space.move(far, start, length, near.real, tir.select(is_halved, near.imag.address, 0))

    with tir.if_(kind == Kind.REAL):
        move_real(space.source, data)
        with tir.if_(~is_halved):
            space.clear(data.imag, 0, size)
    with tir.else_():
        count = tir.select(is_inverse, half, length)
        _move_complex(space, space.source, count, data.unless(is_inverse, spare))
        with tir.if_(is_inverse):
            _from_half_spectrum(space, is_halved)
    _complex_transform(space)
    finish()
    with tir.if_(is_inverse):
        move_real(space.target, data.swapped())
    with tir.else_():
        last = data.unless(is_halved, spare)
        with tir.if_(is_halved):
            data[size] = data[0]
            _untangle(space, data, spare, is_inverse=False)
        with tir.if_(kind == Kind.REAL):
            _make_ends_real(space, last, is_halved)
        _move_complex(space, space.target, tir.select(kind == Kind.REAL, half, length), last)


def _move_complex(space: Workspace, far: Signals, count: Value, near: Parts) -> None:
    start = far.start(space.batch, space.signal)
    with tir.if_(far.spacing == 2):
        is_swapped = start.imag.address < start.real.address
        first, ordered = (it.unless(is_swapped, it.swapped()) for it in (start, near))
        space.move_pairs(far, first.real, count, ordered)
    with tir.else_(), tir.loop(0, 2) as part:
        there, here = (it.unless(part == 1, it.swapped()).real for it in (start, near))
        space.move(far, there, count, here, tir.as_value(0))


def _make_ends_real(space: Workspace, spectrum: Parts, is_halved: Value) -> None:
    last = tir.select(is_halved, space.plan[Plan.SIZE], 0)
    space.clear(spectrum.imag, 0, 1)
    space.clear(spectrum.imag, last, last + 1)


def _untangle(space: Workspace, source: Parts, target: Parts, *, is_inverse: bool) -> None:
    """Go between a real signal's spectrum and that of its items taken in pairs."""
    size, turns = space.plan[Plan.SIZE], space.table(Plan.HALF_TURNS)

    def mix(k: Value) -> None:
        low, high = source[k], space.backwards(source, size - k).conjugate()
        turn = space.factors(turns, k).turned()
        found = low + high + (low - high) * (turn.conjugate() if is_inverse else turn)
        target[k] = found if is_inverse else found.scaled(0.5)

    space.each(size + 1, mix)


def _from_half_spectrum(space: Workspace, is_halved: Value) -> None:
    """Fill `data` from `spare`, with the parts swapped, so that the transform is the inverse."""
    half, whole, size = space.spare, space.data.swapped(), space.plan[Plan.SIZE]
    _make_ends_real(space, half, is_halved)
    with tir.if_(is_halved):
        _untangle(space, half, whole, is_inverse=True)
    with tir.else_():
        for part in (half.real, half.imag):
            space.clear(part, size // 2 + 1, size + 1)

        def mirror(k: Value) -> None:
            whole[k] = half[k] + space.backwards(half, size - k).conjugate()

        space.each(size, mirror)


def _complex_transform(space: Workspace) -> None:
    plan, data = space.plan, space.data
    size, padded = plan[Plan.SIZE], plan[Plan.SMOOTH_SIZE]
    with tir.if_(padded > size):
        _multiply(space, Plan.CHIRP, size, data, data)
        for part in (data.real, data.imag):
            space.clear(part, size, padded)
        space.transform()
        _multiply(space, Plan.CHIRP_SPECTRUM, padded, data, data.swapped())
    space.transform()
    with tir.if_(padded > size):
        _multiply(space, Plan.CHIRP, size, data.swapped(), data)


def _multiply(space: Workspace, word: Plan, count: Value, source: Parts, target: Parts) -> None:
    table = space.table(word)

    def multiply(k: Value) -> None:
        target[k] = source[k] * space.factors(table, k)

    space.each(count, multiply)
