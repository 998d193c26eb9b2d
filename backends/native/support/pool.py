"""The pool of threads, which all the programs of a process share.

Every module that needs the pool has its code. The loader gives each the address of the same
words, and keeps the first one loaded, since the workers run its code. The modules of a C library
share words of their own.

A thread first does its own share of a loop, the same one each time so that its data stays in its
cache, and then takes pieces of the others' shares. The caller never waits for a thread that has
not begun. So a busy machine, a failure to start threads and a fork only make the loop serial, as
does a second loop while one is running.

Between loops the workers take *offers*: jobs that wait in a few slots, such as forked calls.
"""

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.backends.runtime.abi import HEADER_BYTES, JOIN_POOL, WORD, Pool
from tensorscript.backends.runtime.threads import THREADS_VARIABLE

MIN_SHARE = 4000  # cycles of work that repay one more thread
_MIN_PIECE = 20_000  # cycles of work that repay dividing a share
_MAX_PIECES = 8
_SPINS = 1 << 15  # about a millisecond, after which a waiting thread gives up its core

# The words of a thread's seat. The caller has seat 0.
_STATE, _ASLEEP, _HANDLE, _IS_BUSY, _NEXT_PIECE, _SEMAPHORE = 0, 1, 2, 3, 8, 16
_IDLE, _POSTED, _RUNNING = range(3)

# A job is a block. A worker calls its runner with the thread and the job, and then marks it done.
JOB_RUNNER, JOB_IS_DONE = HEADER_BYTES // WORD, HEADER_BYTES // WORD + 1
# A slot holds a job's address, under a tag for its call and then its depth in a recursion.
_TAG_SHIFT, _DEPTH_SHIFT = 48, 56
_MOST_DEPTH = 126
_ANY_TAG, _NO_OFFER = -1, (1 << 63) - 1
_SLOTS_PER_THREAD = 4


def _address() -> Pointer:
    return tir.linked_data("pool_address", "int64", 1)


def _pool() -> Pointer:
    return tir.pointer_at(_address()[0], "int64")


def _seat(pool: Pointer, thread: Index) -> Pointer:
    return pool + Pool.SEATS + thread * Pool.SEAT_WORDS


def _set(place: Pointer, value: Index) -> None:
    tir.atomic_update("xchg", place, value)


def _started(pool: Pointer) -> Value:
    """How many threads there are, counting the caller."""
    return tir.atomic_load(pool + Pool.WORKERS) + 1


# Joining and growing the pool.


def _join(address: Value) -> Value:
    """Use the pool at an address. The result is 1 if its workers are to run this module's code."""
    tir.mark_cold()
    pool = tir.pointer_at(address, "int64")
    tir.compare_and_swap(pool + Pool.PROCESS, 0, platform.process_id())
    serve = tir.function("serve", ["int64"], [], _serve)
    is_first = tir.compare_and_swap(pool + Pool.SERVE, 0, serve.address)
    _set(_address(), address)
    return is_first.cast("int64")


def _limit() -> Pointer:
    """The most threads that this module uses, and the process in which that was settled."""
    return tir.global_data("thread_limit", "int64", 2)


def _settled_pool() -> Pointer:
    limit = _limit()
    with tir.if_(tir.atomic_load(limit) == 0, likely=False):
        _settle()
    with tir.if_(limit[1] != _pool()[Pool.PROCESS], likely=False):
        _settle()
    return _pool()


@tir.routine([])
def _settle() -> None:
    tir.mark_cold()
    tir.export(JOIN_POOL, 1, _join)
    with tir.if_(tir.atomic_load(_address()) == 0):
        _join(_own_pool().address)
    wanted = tir.Variable(platform.number_setting(THREADS_VARIABLE))
    with tir.if_(wanted.get() <= 0):
        wanted.set(platform.usable_cores())
    _limit()[1] = _pool()[Pool.PROCESS]
    _set(_limit(), tir.minimum(tir.maximum(wanted.get(), 1), Pool.MOST_THREADS))


def free_threads() -> Value:
    """How many threads a loop that started now could use."""
    is_taken = tir.atomic_load(_settled_pool() + Pool.IS_TAKEN) != 0
    return tir.select(is_taken, 1, _limit()[0])


def _own_pool() -> Pointer:
    return tir.linked_data("pool", "int64", Pool.WORDS)


def _threads_for(pool: Pointer, wanted: Index) -> Value:
    """How many threads there are for some work, the caller included, who has the pool."""
    with tir.if_(_started(pool) < tir.minimum(wanted, _limit()[0]), likely=False):
        _start_workers(pool, wanted)
    core = platform.current_core()
    is_moved = core != pool[Pool.CALLERS_CORE]
    with tir.if_(is_moved, likely=False), tir.if_(~_is_worker(pool)):
        _keep_workers_off(pool, core)
    return tir.minimum(tir.minimum(wanted, _limit()[0]), _started(pool))


@tir.routine(["int64*", "int64"])
def _start_workers(pool: Pointer, wanted: Value) -> None:
    tir.mark_cold()
    _notice_fork(pool)
    with tir.forever():
        thread = _started(pool)
        tir.break_if(thread >= tir.minimum(wanted, _limit()[0]))
        seat = _seat(pool, thread)
        seat[_STATE], seat[_ASLEEP], seat[_IS_BUSY] = _IDLE, 0, 0
        platform.make_semaphore(seat + _SEMAPHORE)
        with tir.if_(platform.start_thread(seat + _HANDLE, pool[Pool.SERVE], thread)):
            _set(pool + Pool.WORKERS, thread)
        with tir.else_():
            _limit()[0] = thread
        pool[Pool.CALLERS_CORE] = -1


@tir.routine(["int64*", "int64"])
def _keep_workers_off(pool: Pointer, core: Value) -> None:
    """Linux often wakes a thread on its waker's core, where it would only wait its turn."""
    tir.mark_cold()
    _notice_fork(pool)
    pool[Pool.CALLERS_CORE] = core
    platform.keep_off_core(core, _seat(pool, 1) + _HANDLE, pool[Pool.WORKERS], Pool.SEAT_WORDS)


def _is_worker(pool: Pointer) -> Value:
    found, own = tir.Variable(False), platform.thread_handle()
    with tir.loop(1, _started(pool)) as thread, tir.if_(_seat(pool, thread)[_HANDLE] == own):
        found.set(True)
        tir.break_()
    return found.get()


def _notice_fork(pool: Pointer) -> None:
    """In a forked child, forget the workers that stayed in the parent."""
    process = platform.process_id()
    with tir.if_(pool[Pool.PROCESS] != process):
        pool[Pool.WORKERS], pool[Pool.PROCESS] = 0, process
        _settle()


# Loops.


@tir.routine(["int64", "uint8*", "int64", "int64"])
def run_loop(part: Value, captures: Pointer, count: Value, cycles: Value) -> None:
    """Call `part(captures, start, stop)` for ranges that cover `range(count)`."""
    tir.mark_direct()
    pool = _settled_pool()
    with tir.if_(~tir.compare_and_swap(pool + Pool.IS_TAKEN, 0, 1), likely=False):
        tir.call_address(part, "int32", captures, 0, count)
        tir.return_()
    threads = _threads_for(pool, tir.minimum(count, cycles // MIN_SHARE))
    pieces = tir.minimum(tir.minimum(cycles // _MIN_PIECE, count) // threads, _MAX_PIECES)
    pool[Pool.PART], pool[Pool.CAPTURES], pool[Pool.COUNT] = part, captures.address, count
    pool[Pool.THREADS], pool[Pool.PIECES] = threads, tir.maximum(pieces, 1)
    with tir.loop(0, threads) as thread:
        _seat(pool, thread)[_NEXT_PIECE] = 0
    with tir.loop(1, threads) as thread:
        seat = _seat(pool, thread)
        _set(seat + _STATE, _POSTED)
        with tir.if_(tir.atomic_load(seat + _ASLEEP) != 0, likely=False):
            _wake(seat)
    _work(pool, 0)
    _await_workers(pool, threads)
    _set(pool + Pool.IS_TAKEN, 0)


def _wake(seat: Pointer) -> None:
    with tir.if_(tir.compare_and_swap(seat + _ASLEEP, 1, 0)):
        platform.signal_semaphore(seat + _SEMAPHORE)


def _await_workers(pool: Pointer, threads: Value) -> None:
    absent = tir.Variable(False)
    with tir.loop(1, threads) as thread:
        state = _seat(pool, thread) + _STATE
        with tir.if_(tir.compare_and_swap(state, _POSTED, _IDLE), likely=False):
            absent.set(True)
        spins = tir.Variable(0)
        with tir.forever():
            tir.break_if(tir.atomic_load(state) == _IDLE)
            with tir.if_(_spun_out(spins), likely=False):
                platform.yield_core()
    with tir.if_(absent.get(), likely=False):
        _notice_fork(pool)


def _spun_out(spins: tir.Variable) -> Value:
    tir.spin_hint()
    spins.set(spins.get() + 1)
    return spins.get() >= _SPINS


@tir.routine(["int64*", "int64"])
def _work(pool: Pointer, own: Value) -> None:
    tir.mark_direct()
    threads, pieces = pool[Pool.THREADS], pool[Pool.PIECES]
    size, extra = tir.split_index(pool[Pool.COUNT], threads * pieces)
    with tir.loop(own, own + threads) as turn:
        share = tir.select(turn < threads, turn, turn - threads)
        cursor = _seat(pool, share) + _NEXT_PIECE
        with tir.forever():
            tir.break_if(tir.atomic_load(cursor) >= pieces)
            piece = tir.atomic_update("add", cursor, 1)
            tir.break_if(piece >= pieces)
            number = share * pieces + piece
            start, stop = (n * size + tir.minimum(n, extra) for n in (number, number + 1))
            captures = tir.pointer_at(pool[Pool.CAPTURES], "uint8")
            tir.call_address(pool[Pool.PART], "int32", captures, start, stop)


def _do_share(pool: Pointer, thread: Value) -> None:
    state = _seat(pool, thread) + _STATE
    with tir.if_(tir.compare_and_swap(state, _POSTED, _RUNNING)):
        _work(pool, thread)
        _set(state, _IDLE)


@tir.routine([], ["bool"])
def stand_in_for_busy_worker() -> bool:
    """Do a busy worker's share of the loop that is running, and tell whether there was one."""
    pool = _pool()
    with tir.loop(1, _started(pool)) as thread:
        seat = _seat(pool, thread)
        is_posted = tir.atomic_load(seat + _STATE) == _POSTED
        with tir.if_(is_posted & (tir.atomic_load(seat + _IS_BUSY) != 0)):
            _do_share(pool, thread)
            tir.return_(True)
    return False


# Offers.


@tir.routine([])
def prepare_for_offers() -> None:
    """Start all of this module's workers. It must come before any other use of offers."""
    pool = _settled_pool()
    with tir.if_(tir.compare_and_swap(pool + Pool.IS_TAKEN, 0, 1)):
        _notice_fork(pool)
        _threads_for(pool, Pool.MOST_THREADS)
        _set(pool + Pool.IS_TAKEN, 0)
    _set(pool + Pool.TAKERS, _limit()[0])


def _slots_for(threads: Value) -> Value:
    return tir.select(threads > 1, tir.minimum(threads * _SLOTS_PER_THREAD, Pool.MOST_OFFERS), 0)


def slots() -> tuple[Pointer, Value]:
    """The slots in which this module makes offers, and their number. An empty one holds 0."""
    pool = _pool()
    return pool + Pool.OFFERS, _slots_for(tir.minimum(_started(pool), _limit()[0]))


def offer_of(job: Pointer, tag: Value, depth: Value) -> Value:
    """What a slot holds for a job. The tag is a byte."""
    return job.address | tag << _TAG_SHIFT | tir.minimum(depth, _MOST_DEPTH) << _DEPTH_SHIFT


def wake_one() -> None:
    pool = _pool()
    with tir.loop(1, tir.minimum(_started(pool), _limit()[0])) as thread:
        seat = _seat(pool, thread)
        with tir.if_(tir.atomic_load(seat + _ASLEEP) != 0, likely=False):
            _wake(seat)
            tir.break_()


def take_offer(tag: Index, slot_count: Value) -> Value:
    """The job that is highest in its recursion, and so likely the largest. If there is none, 0."""
    pool = _pool()
    best, place, job = tir.Variable(_NO_OFFER), tir.Variable(0), tir.Variable(0)
    with tir.loop(0, slot_count) as slot:
        offer = tir.atomic_load(pool + Pool.OFFERS + slot)
        is_wanted = (tir.as_value(tag) == _ANY_TAG) | ((offer >> _TAG_SHIFT & 0xFF) == tag)
        with tir.if_((offer != 0) & is_wanted & (offer < best.get())):
            best.set(offer)
            place.set(slot)
    offer, chosen = best.get(), pool + Pool.OFFERS + place.get()
    with tir.if_(offer != _NO_OFFER), tir.if_(tir.compare_and_swap(chosen, offer, 0)):
        job.set(offer & (1 << _TAG_SHIFT) - 1)
    return job.get()


# The workers.


def _serve(thread: Value) -> None:
    tir.mark_direct()
    pool, spins = _pool(), tir.Variable(0)
    seat = _seat(pool, thread)
    with tir.forever():
        # The flag is set before the last look, so that work which comes later wakes the thread.
        is_tired = _spun_out(spins)
        with tir.if_(is_tired, likely=False):
            _set(seat + _ASLEEP, 1)
        is_posted, job = tir.atomic_load(seat + _STATE) == _POSTED, tir.Variable(0)
        takers = tir.atomic_load(pool + Pool.TAKERS)
        with tir.if_(~is_posted & (thread < takers)):
            job.set(take_offer(_ANY_TAG, _slots_for(takers)))
        has_work = is_posted | (job.get() != 0)
        with tir.if_(is_tired, likely=False):
            with tir.if_(has_work):
                _wake(seat)
            platform.await_semaphore(seat + _SEMAPHORE)
        with tir.if_(is_posted):
            _do_share(pool, thread)
        with tir.if_(job.get() != 0):
            words = tir.pointer_at(job.get(), "int64")
            _set(seat + _IS_BUSY, 1)
            tir.call_address(words[JOB_RUNNER], "int32", thread, words)
            _set(seat + _IS_BUSY, 0)
            _set(words + JOB_IS_DONE, 1)
        spins.set(tir.select(has_work | is_tired, 0, spins.get()))
