"""Plans a transform when it runs, and picks its schedule: vectors across signals, or within one."""

from typing import Any

from tensorscript.backends.cpu.kernels.fft import across, tables, within
from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts, lanes_of
from tensorscript.backends.cpu.kernels.fft.passes import LARGEST_RADIX
from tensorscript.backends.cpu.kernels.fft.signals import Signals
from tensorscript.backends.cpu.kernels.fft.steps import Kind, Plan
from tensorscript.backends.cpu.kernels.fft.tables import Table
from tensorscript.backends.cpu.kernels.routines import specialised
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import kept, limits, platform
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.backends.runtime.abi import Status

_SHORTEST_WITHIN = 128
# With their powers of two, the lengths to which a convolution is padded.
_PADDED_FACTORS = (1, 3, 5, 9, 15, 25)


@specialised([WORDS, *["int64"] * 4, *["T*", "T*", "int64"] * 2], ["bool"])
def transform(
    dtype: str,
    context: Pointer,
    kind: Value,
    outer: Value,
    length: Value,
    inner: Value,
    *arrays: Any,
) -> bool:
    """Transform the middle axis of [outer, length, inner], where `length` is the signal's.

    `arrays` are the two parts and the spacing (see `Signals`) of the operand, and then of the
    result, which are contiguous. It fails only if there is no memory.
    """
    with tir.if_(outer * inner == 0):
        tir.return_(True)
    is_last, half = inner == 1, length // 2 + 1
    batches, count = tir.select(is_last, 1, outer), tir.select(is_last, outer, inner)
    places: list[tir.Argument] = []
    for array, halved in ((arrays[:3], Kind.INVERSE_REAL), (arrays[3:], Kind.REAL)):
        items = tir.select(kind == halved, half, length)
        steps = items * inner, tir.select(is_last, items, 1), inner
        places += Signals.of(Parts(*array), *steps).arguments()
    plan, is_done = tir.stack("int64", 3 * Plan.WORDS), tir.Variable(False)
    kept.forget_old(context)
    with tir.if_(_plan(dtype)(context, plan, kind, length)):
        size = plan[Plan.SMOOTH_SIZE]
        target = tir.current_target()
        is_few = (count * 2 < lanes_of(dtype)) & (size >= _SHORTEST_WITHIN)
        spills = is_last & (size > target.l2_bytes // (4 * target.vector_bytes))
        with tir.if_(is_few | spills), tir.if_(_plan_four_steps(dtype)(context, plan)):
            is_done.set(within.transform(dtype)(context, plan, batches, count, *places))
        with tir.if_(~(is_few | spills)), tir.if_(_plan_passes(dtype)(context, plan, size)):
            is_done.set(across.transform(dtype)(plan, batches, count, *places))
    with tir.if_(~is_done.get(), likely=False):
        limits.fail(context, Status.OUT_OF_MEMORY)
    return True


@specialised([WORDS, WORDS, "int64", "int64"], ["bool"])
def _plan(dtype: str, context: Pointer, plan: Pointer, kind: Value, length: Value) -> bool:
    """Fill in all that both schedules need."""
    is_halved = (kind != Kind.COMPLEX) & (length & 1 == 0)
    size = tir.select(is_halved, length // 2, length)
    _start(plan, kind, length, size)
    with tir.if_(is_halved):
        found = tables.turns(context, dtype, Table.HALF_TURNS, size, size + 1, length)
        plan[Plan.HALF_TURNS] = found
    with tir.if_(~_is_smooth(size)):
        limits.fail_unless(_plan_chirp(dtype)(context, plan))
    return True


def _start(plan: Pointer, kind: Value | int, length: Value, size: Value) -> None:
    plan[Plan.KIND], plan[Plan.LENGTH], plan[Plan.TWIDDLES] = kind + 0, length, 0
    plan[Plan.SIZE] = plan[Plan.SMOOTH_SIZE] = size


def _is_smooth(size: Value) -> Value:
    left, factor = tir.Variable(size >> tir.trailing_zeros(size)), tir.Variable(3)
    with tir.forever():
        tir.break_if((left.get() <= LARGEST_RADIX) | (factor.get() > LARGEST_RADIX))
        quotient, rest = tir.split_index(left.get(), factor.get())
        left.set(tir.select(rest == 0, quotient, left.get()))
        factor.set(tir.select(rest == 0, factor.get(), factor.get() + 2))
    return left.get() <= LARGEST_RADIX


@specialised([WORDS, WORDS, "int64"], ["bool"])
def _plan_passes(dtype: str, context: Pointer, plan: Pointer, size: Value) -> bool:
    plan[Plan.ROOTS] = tables.turns(context, dtype, Table.ROOTS, size, size, size)
    return True


@specialised([WORDS, WORDS], ["bool"])
def _plan_four_steps(dtype: str, context: Pointer, plan: Pointer) -> bool:
    size, lanes = plan[Plan.SMOOTH_SIZE], lanes_of(dtype)
    height = _near_root(size)
    width = size // height
    for part, length in ((plan + within.COLUMNS, height), (plan + within.ROWS, width)):
        _start(part, Kind.COMPLEX, length, length)
        limits.fail_unless(_plan_passes(dtype)(context, part, length))

    def steps(places: Value) -> Value:
        group, row = tir.split_index(tir.extract(places, 0) // lanes, height)
        return row * (places % lanes + group * lanes)

    count = height * (width + lanes - 1 & -lanes)
    twiddles = tables.turns(context, dtype, Table.TWIDDLES, size, count, size, steps)
    plan[within.COLUMNS + Plan.TWIDDLES] = twiddles
    return True


def _near_root(size: Value) -> Value:
    """A divisor near the square root. It has half of the twos, so that vectors are whole."""
    twos = 1 << tir.trailing_zeros(size) // 2
    odd = size >> tir.trailing_zeros(size)
    root = tir.intrinsic("llvm.sqrt", "float64", size.cast("float64")).cast("int64")
    factor = tir.Variable(root // twos)
    with tir.forever():
        tir.break_if(tir.split_index(odd, factor.get())[1] == 0)
        factor.set(factor.get() - 1)
    return twos * factor.get()


@specialised([WORDS, WORDS], ["bool"])
def _plan_chirp(dtype: str, context: Pointer, plan: Pointer) -> bool:
    size = plan[Plan.SIZE]
    padded = 4 * size
    for factor in _PADDED_FACTORS:
        doublings = 64 - tir.leading_zeros((2 * size - 2) // factor)
        padded = tir.minimum(padded, factor << doublings)
    plan[Plan.SMOOTH_SIZE] = padded
    chirp = plan[Plan.CHIRP] = tables.turns(
        context, dtype, Table.CHIRP, size, size, 2 * size, lambda k: _square_modulo(k, 2 * size)
    )

    def fill(spectrum: Parts) -> None:
        """The chirp's conjugate to both sides of 0, transformed and scaled for the way back."""
        limits.fail_unless(_plan_four_steps(dtype)(context, plan))
        for part in (spectrum.real, spectrum.imag):
            tir.zero_bytes(part, padded * tir.item_size(dtype))
        with tir.loop(0, size) as k:
            item = tables.parts_of(chirp, dtype).load(k).conjugate()
            count = padded.cast(dtype)
            scaled = Complex(item.real / count, item.imag / count)
            spectrum[k] = spectrum[tir.select(k == 0, 0, padded - k)] = scaled
        memory = platform.allocate_words(2 * padded).cast(dtype)
        limits.fail_unless(memory.address != 0)
        is_done = within.four_steps(plan, spectrum, Parts(memory, memory + padded), spectrum)
        platform.free(memory)
        limits.fail_unless(is_done)

    plan[Plan.CHIRP_SPECTRUM] = tables.find(
        context, dtype, Table.CHIRP_SPECTRUM, size, padded, fill
    )
    return True


def _square_modulo(k: Value, modulus: Value) -> Value:
    """The square may pass 64 bits, but a float finds the quotient to within one."""
    near = k.cast("float64")
    quotient = (near * near / modulus.cast("float64")).cast("int64")
    return tir.wrapping("sub", tir.wrapping("mul", k, k), tir.wrapping("mul", quotient, modulus))
