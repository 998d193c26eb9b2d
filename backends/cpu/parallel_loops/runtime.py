"""Runs a loop whose trips are independent: on all threads, once the clock shows that this repays.

Each piece of the loop has a context of its own. If a check fails in one, all stop, what they
wrote is put back, and the trips run again in order. So the error, and what was written before it,
are those of the plain loop.
"""

import enum

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, limits, platform, pool
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.backends.runtime.abi import HEADER_BYTES, WORD, Block, Context, Status

MOST_DETAILS = 64  # words that a failed check may store

# In nanoseconds.
_LEAST_SHARED = 40_000
_LEAST_TIMED = 2_000
_PAUSE = 20_000  # so much of a short loop's time passes before it is timed again
_BYTES_PER_NANOSECOND = 2  # a copy is put aside only if it takes a small part of the time

_CYCLES_PER_NANOSECOND = 3
_TRIPS_PER_THREAD = 4  # with fewer, the threads are left to the trips' own kernels
_MOST_TIME = 1e15
_SPINS, _NAP_MICROSECONDS = 1 << 14, 50


class Job(enum.IntEnum):
    """The words that describe one run of a loop."""

    PART = 0  # bool (captures, context, first trip, count)
    CAPTURES = enum.auto()
    TRIPS = enum.auto()
    UNIT = enum.auto()
    FITS = enum.auto()  # whether the trips are independent in this run
    HAS_KERNELS = enum.auto()
    LAST_TIME = enum.auto()  # the address of a float64: a trip's nanoseconds in the last run
    PAUSE = enum.auto()  # a result: for how many runs the loop need not be timed
    CONTEXT = enum.auto()
    CALLER = enum.auto()  # its thread
    FIRST = enum.auto()  # the first trip that is shared
    UNSTARTED = enum.auto()  # units of trips
    UNFINISHED = enum.auto()
    SPAN_COUNT = enum.auto()
    SPANS = enum.auto()  # the address and the size of each span of bytes to put back


def _trips(job: Pointer, context: Pointer, first: Index, count: Index) -> Value:
    status: Value = tir.call_address(
        job[Job.PART], "int32", job[Job.CAPTURES], context, first, count
    )
    return status == 0


@tir.routine([WORDS, WORDS], ["bool"])
def run(context: Pointer, job: Pointer) -> bool:
    """Run ever more trips in order, until the rest promise to be long or there are none."""
    trips, done = job[Job.TRIPS], tir.Variable(0)
    last_time, saved_bytes = tir.pointer_at(job[Job.LAST_TIME], "float64"), tir.Variable(0)
    with tir.loop(0, job[Job.SPAN_COUNT]) as span:
        saved_bytes.set(saved_bytes.get() + job[Job.SPANS + 2 * span + 1])
    least = _LEAST_SHARED + saved_bytes.get() // _BYTES_PER_NANOSECOND
    start, each = platform.nanoseconds(), tir.Variable(last_time[0])
    may_share, job[Job.PAUSE] = tir.Variable(job[Job.FITS] != 0), 0
    with tir.forever():
        first, left = done.get(), trips - done.get()
        tir.break_if(left <= 0)
        rest = tir.minimum(each.get() * left.cast("float64"), _MOST_TIME).cast("int64")
        with tir.if_(may_share.get() & (rest >= least) & (left > job[Job.UNIT]), likely=False):
            threads = pool.free_threads()
            is_enough = (job[Job.HAS_KERNELS] == 0) | (left >= _TRIPS_PER_THREAD * threads)
            with tir.if_((threads > 1) & is_enough):
                job[Job.FIRST] = first
                with tir.if_(_share(context, job, rest, saved_bytes.get())):
                    time = (platform.nanoseconds() - start) * threads
                    last_time[0] = time.cast("float64") / trips.cast("float64")
                    tir.return_(limits.may_go_on(context))
                limits.fail_unless(context[Context.STATUS] == Status.DONE)
            may_share.set(False)
        count = tir.select(may_share.get(), tir.minimum(3 * first + job[Job.UNIT], left), left)
        limits.fail_unless(_trips(job, context, first, count))
        done.set(first + count)
        time = platform.nanoseconds() - start
        last_time[0] = time.cast("float64") / done.get().cast("float64")
        each.set(tir.select(time >= _LEAST_TIMED, last_time[0], 0.0))
        job[Job.PAUSE] = _PAUSE // tir.maximum(time, _PAUSE // 256)
    return True


@tir.routine([WORDS, WORDS, "int64", "int64"], ["bool"])
def _share(context: Pointer, job: Pointer, time: Value, saved_bytes: Value) -> bool:
    """Run the rest on all threads. If that fails and sets no status, nothing is changed."""
    tir.mark_cold()
    saved = blocks.allocate(context, saved_bytes)
    with tir.if_(saved == 0):
        limits.fail(context, Status.DONE)
    _copy_spans(job, saved, to_block=True)
    units = (job[Job.TRIPS] - job[Job.FIRST] - 1) // job[Job.UNIT] + 1
    job[Job.CONTEXT], job[Job.CALLER] = context.address, platform.thread_handle()
    job[Job.UNSTARTED] = job[Job.UNFINISHED] = units
    context[Context.FAILURE] = Status.DONE
    piece = tir.function("piece", [WORDS, "int64", "int64"], [], _piece)
    pool.run_loop(
        piece.address, job, units, tir.maximum(time * _CYCLES_PER_NANOSECOND, 2 * pool.MIN_SHARE)
    )
    failure = context[Context.FAILURE]
    with tir.if_(failure != Status.DONE):
        _copy_spans(job, saved, to_block=False)
    blocks.release(context, saved)
    context[Context.STATUS] = tir.select(failure >= Status.FIRST_CHECK, Status.DONE, failure)
    limits.fail_unless(failure == Status.DONE)
    return True


def _copy_spans(job: Pointer, block: Value, *, to_block: bool) -> None:
    place = tir.Variable(block + HEADER_BYTES)
    with tir.loop(0, job[Job.SPAN_COUNT]) as span:
        address, size = job[Job.SPANS + 2 * span], job[Job.SPANS + 2 * span + 1]
        ends = [tir.pointer_at(at, "uint8") for at in (place.get(), address)]
        tir.copy_bytes(ends[not to_block], ends[to_block], size)
        place.set(place.get() + size)


def _piece(job: Pointer, start: Value, stop: Value) -> None:
    tir.mark_cold()
    call, is_caller = words_at(job[Job.CONTEXT]), platform.thread_handle() == job[Job.CALLER]
    context = tir.stack("int64", Context.VALUES + MOST_DETAILS)
    tir.zero_bytes(context, Context.VALUES * WORD)
    limits.start_call(context, tir.as_value(0))
    context[Block.PREVIOUS] = context[Block.NEXT] = context.address
    context[Context.CALL], context[Context.CONSTANTS] = call.address, call[Context.CONSTANTS]
    with tir.if_(is_caller):
        for field in Context.INTERRUPT, Context.LAST_ASKED, Context.COROUTINE:
            context[field] = call[field]
    tir.atomic_update("sub", job + Job.UNSTARTED, stop - start)
    first = job[Job.FIRST] + start * job[Job.UNIT]
    count = tir.minimum((stop - start) * job[Job.UNIT], job[Job.TRIPS] - first)
    with tir.if_(limits.follow_others(context)), tir.if_(~_trips(job, context, first, count)):
        tir.compare_and_swap(call + Context.FAILURE, Status.DONE, context[Context.STATUS])
    blocks.finish(context)
    blocks.trim(context)
    tir.atomic_update("sub", job + Job.UNFINISHED, stop - start)
    with tir.if_(is_caller):
        _await_others(job, context)
        with tir.if_(context[Context.STATUS] == Status.STOPPED):
            tir.atomic_update("xchg", call + Context.FAILURE, Status.STOPPED)


def _await_others(job: Pointer, context: Pointer) -> None:
    """After its last piece the caller still looks for a signal, since a trip may never end."""
    spins = tir.Variable(0)
    with tir.forever():
        tir.break_if(context[Context.STATUS] != Status.DONE)
        tir.break_if(tir.atomic_load(job + Job.UNSTARTED) != 0)
        tir.break_if(tir.atomic_load(job + Job.UNFINISHED) == 0)
        tir.spin_hint()
        spins.set(spins.get() + 1)
        with tir.if_(spins.get() > _SPINS):
            platform.sleep(_NAP_MICROSECONDS)
            limits.may_go_on(context)
