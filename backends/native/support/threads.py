"""`parallel_for`, and the pool of threads behind it.

Each loaded module has a pool, which starts with its first parallel loop and stops when the
module is unloaded. A thread first does its own share of a loop, the same one each time so
that its data stays in its cache, and then takes pieces of the others' shares. The caller
never waits for a thread that has not begun. So a busy machine, a failure to start threads
and a fork only make the loop serial, as does a second loop while one is running.

Between loops the same workers run forked calls, in a module that has any.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.backends.runtime.threads import STOP_THREADS, THREADS_VARIABLE

_MIN_SHARE = 4000  # cycles of work that repay one more thread
_MIN_PIECE = 20_000  # cycles of work that repay dividing a share
_MAX_PIECES = 8
_MAX_THREADS = 256
_SPINS = 1 << 15  # about a millisecond, after which a waiting thread gives up its core
_CORE_WORDS = 64  # in a set of cores
QUOTA_FILE = "/sys/fs/cgroup/cpu.max"

# The pool is a header and a slot for each thread, all of int64 words. The caller has slot 0.
_BUSY, _LIMIT, _STARTED, _PROCESS, _CALLERS_CORE = range(5)
_TASK, _CAPTURES, _COUNT, _THREADS, _PIECES = range(8, 13)
_STATE, _ASLEEP, _HANDLE, _IS_BUSY, _NEXT_PIECE, _SEMAPHORE = 0, 1, 2, 3, 8, 16
_SLOT_WORDS = 32
_IDLE, _POSTED, _RUNNING, _STOP = range(4)


@dataclass(frozen=True)
class OtherWork:
    """Functions that emit what the workers do between parallel loops."""

    start: Callable[[], Pointer]  # makes a worker's own state
    is_waiting: Callable[[], Value]
    do_some: Callable[[Value, Pointer], Value]  # from the thread and its state, to whether it did
    stop: Callable[[Pointer], None]


def parallel_for(
    count: Index, body: Callable[[Value, Value], None], cycles: Index, outlined: bool = False
) -> None:
    """Emit `body(start, stop)` for ranges that cover `range(count)`, in any order.

    `cycles` estimates the whole loop's time on one core; small work stays on this thread.
    The body may use the values around it, but not their `Variable`s. With `outlined`, even
    small work gets a function, and so a stack frame, of its own.
    """
    fixed_count, fixed_cycles = tir.known(count), tir.known(cycles)
    if fixed_count in (0, 1) or (fixed_cycles is not None and fixed_cycles < 2 * _MIN_SHARE):
        whole = functools.partial(body, tir.as_value(0), tir.as_value(count))
        if outlined:
            tir.outline("serial", whole)
        else:
            whole()
        return
    part, captured = tir.closure("part", ["int64", "int64"], [], body)
    is_worthwhile = (tir.as_value(cycles) >= 2 * _MIN_SHARE) & (tir.as_value(count) > 1)
    with tir.if_(is_worthwhile):
        places = _capture_offsets(part)
        captures = tir.stack("uint8", places[-1])
        for value, offset in zip(captured, places, strict=False):
            tir.put(captures + offset, value, value.type)
        _launch(_task(part).address, captures, count, cycles)
    with tir.else_():
        part(0, count, *captured)


def _capture_offsets(part: tir.Function) -> list[int]:
    offsets = [0]
    for kind in part.params[2:]:
        offsets.append(offsets[-1] + 8 * tir.split_type(kind)[1])
    return offsets


def _task(part: tir.Function) -> tir.Function:
    def unpack(captures: Pointer, start: Value, stop: Value) -> None:
        places = zip(_capture_offsets(part), part.params[2:], strict=False)
        part(start, stop, *(tir.take(captures + offset, kind) for offset, kind in places))

    return tir.function(("task", part.symbol), ["uint8*", "int64", "int64"], [], unpack)


def give_workers(work: OtherWork) -> None:
    tir.current_module().memo[OtherWork] = work


def _other_work() -> OtherWork | None:
    return tir.current_module().memo.get(OtherWork)


def start_all() -> None:
    """Have every worker ready for other work."""
    _stop_on_unload()
    with tir.if_(tir.compare_and_swap(_pool() + _BUSY, 0, 1)):
        _notice_fork()
        _start_workers(tir.as_value(_MAX_THREADS))
        _keep_workers_off_this_core()
        _set(_pool() + _BUSY, 0)


def thread_count() -> Value:
    """How many threads have started, counting the caller."""
    return tir.atomic_load(_pool() + _STARTED) + 1


def wake_one() -> None:
    with tir.loop(1, thread_count()) as thread:
        slot = _slot(thread)
        with tir.if_(tir.atomic_load(slot + _ASLEEP) != 0, likely=False):
            _wake(slot)
            tir.break_()


@contextmanager
def busy(thread: Value) -> Iterator[None]:
    """Mark a worker as busy with other work, which may take long."""
    _set(_slot(thread) + _IS_BUSY, 1)
    yield
    _set(_slot(thread) + _IS_BUSY, 0)


@tir.routine([], ["bool"])
def stand_in_for_busy_worker() -> bool:
    """Do a busy worker's share of the loop that is running, and tell whether there was one."""
    with tir.loop(1, thread_count()) as thread:
        slot = _slot(thread)
        is_posted = tir.atomic_load(slot + _STATE) == _POSTED
        with tir.if_(is_posted & (tir.atomic_load(slot + _IS_BUSY) != 0)):
            _do_share(thread)
            tir.return_(True)
    return False


def _pool() -> Pointer:
    return tir.global_data("pool", "int64", (_MAX_THREADS + 1) * _SLOT_WORDS)


def _slot(thread: Index) -> Pointer:
    return _pool() + (thread + 1) * _SLOT_WORDS


def _set(place: Pointer, value: Index) -> None:
    tir.atomic_update("xchg", place, value)


def _process() -> Value:
    process: Value = tir.extern("getpid", "int32")
    return process.cast("int64")


def _stop_on_unload() -> None:
    memo = tir.current_module().memo
    if STOP_THREADS not in memo:
        stop = memo[STOP_THREADS] = tir.function("stop_pool", [], [], _stop_workers)
        tir.on_unload(stop)
        tir.export(STOP_THREADS, 0, lambda: stop() or 0)


@tir.routine(["int64", "uint8*", "int64", "int64"])
def _launch(task: Value, captures: Pointer, count: Value, cycles: Value) -> None:
    _stop_on_unload()
    pool = _pool()
    with tir.if_(~tir.compare_and_swap(pool + _BUSY, 0, 1), likely=False):
        tir.call_address(task, "int32", captures, 0, count)
        tir.return_()
    threads = _start_workers(tir.minimum(count, cycles // _MIN_SHARE))
    _keep_workers_off_this_core()
    pieces = tir.minimum(tir.minimum(cycles // _MIN_PIECE, count) // threads, _MAX_PIECES)
    pool[_TASK], pool[_CAPTURES], pool[_COUNT] = task, captures.address, count
    pool[_THREADS], pool[_PIECES] = threads, tir.maximum(pieces, 1)
    with tir.loop(0, threads) as thread:
        _slot(thread)[_NEXT_PIECE] = 0
    with tir.loop(1, threads) as thread:
        _post(_slot(thread), _POSTED)
    _work(0)
    _await_workers(threads)
    _set(pool + _BUSY, 0)


def _post(slot: Pointer, state: int) -> None:
    _set(slot + _STATE, state)
    with tir.if_(tir.atomic_load(slot + _ASLEEP) != 0, likely=False):
        _wake(slot)


def _wake(slot: Pointer) -> None:
    with tir.if_(tir.compare_and_swap(slot + _ASLEEP, 1, 0)):
        tir.extern("sem_post", "int32", slot + _SEMAPHORE)


def _await_workers(threads: Value) -> None:
    absent = tir.Variable(False)
    with tir.loop(1, threads) as thread:
        state = _slot(thread) + _STATE
        with tir.if_(tir.compare_and_swap(state, _POSTED, _IDLE), likely=False):
            absent.set(True)
        spins = tir.Variable(0)
        with tir.forever():
            tir.break_if(tir.atomic_load(state) == _IDLE)
            with tir.if_(_spun_out(spins), likely=False):
                tir.extern("sched_yield", "int32")
    with tir.if_(absent.get(), likely=False):
        _notice_fork()


def _notice_fork() -> None:
    """In a forked child, forget the workers that stayed in the parent."""
    with tir.if_(_pool()[_PROCESS] != _process()):
        _pool()[_LIMIT], _pool()[_STARTED] = 0, 0


def _spun_out(spins: tir.Variable) -> Value:
    tir.spin_hint()
    spins.set(spins.get() + 1)
    return spins.get() >= _SPINS


@tir.routine(["int64"])
def _work(own: Value) -> None:
    pool = _pool()
    threads, pieces = pool[_THREADS], pool[_PIECES]
    size, extra = tir.split_index(pool[_COUNT], threads * pieces)
    with tir.loop(own, own + threads) as turn:
        share = tir.select(turn < threads, turn, turn - threads)
        cursor = _slot(share) + _NEXT_PIECE
        with tir.forever():
            tir.break_if(tir.atomic_load(cursor) >= pieces)
            piece = tir.atomic_update("add", cursor, 1)
            tir.break_if(piece >= pieces)
            number = share * pieces + piece
            start, stop = (n * size + tir.minimum(n, extra) for n in (number, number + 1))
            captures = tir.pointer_at(pool[_CAPTURES], "uint8")
            tir.call_address(pool[_TASK], "int32", captures, start, stop)


def _do_share(thread: Value) -> None:
    with tir.if_(tir.compare_and_swap(_slot(thread) + _STATE, _POSTED, _RUNNING)):
        _work(thread)
        _set(_slot(thread) + _STATE, _IDLE)


def _serve(thread: Value) -> None:
    if (other := _other_work()) is None:
        _serve_until_stopped(thread, None)
    else:
        state = other.start()
        _serve_until_stopped(thread, lambda: other.do_some(thread, state))
        other.stop(state)


def _serve_until_stopped(thread: Value, do_other: Callable[[], Value] | None) -> None:
    slot, spins = _slot(thread), tir.Variable(0)
    with tir.forever():
        state = tir.atomic_load(slot + _STATE)
        tir.break_if(state == _STOP)
        with tir.if_(state == _POSTED):
            _do_share(thread)
            spins.set(0)
        if do_other is not None:
            with tir.if_(do_other()):
                spins.set(0)
        with tir.if_(_spun_out(spins), likely=False):
            _sleep(slot)
            spins.set(0)


def _sleep(slot: Pointer) -> None:
    _set(slot + _ASLEEP, 1)
    has_work, other = tir.atomic_load(slot + _STATE) != _IDLE, _other_work()
    with tir.if_(has_work if other is None else has_work | other.is_waiting()):
        _wake(slot)  # work came just before the flag was set
    with tir.forever():
        tir.break_if(tir.extern("sem_wait", "int32", slot + _SEMAPHORE) == 0)


def _start_workers(wanted: Value) -> Value:
    """How many threads there are for this loop, the caller included."""
    pool = _pool()
    with tir.if_(pool[_STARTED] + 1 < tir.minimum(wanted, pool[_LIMIT]), likely=False):
        _notice_fork()
    with tir.if_(pool[_LIMIT] == 0, likely=False):
        pool[_LIMIT], pool[_PROCESS] = _thread_limit(), _process()
    with tir.forever():
        thread = pool[_STARTED] + 1
        threads = tir.minimum(wanted, pool[_LIMIT])
        tir.break_if(thread >= threads)
        slot, serve = _slot(thread), tir.function("serve", ["int64"], [], _serve)
        slot[_STATE], slot[_ASLEEP], slot[_IS_BUSY] = _IDLE, 0, 0
        zero = tir.constant(0, "int32")
        tir.extern("sem_init", "int32", slot + _SEMAPHORE, zero, zero)
        failure = tir.extern("pthread_create", "int32", slot + _HANDLE, 0, serve.address, thread)
        pool[tir.select(failure == 0, _STARTED, _LIMIT)] = thread
        pool[_CALLERS_CORE] = -1
    return tir.minimum(wanted, pool[_LIMIT])


def _thread_limit() -> Value:
    """The setting, or else the number of cores that this thread may use."""
    limit = tir.Variable(0)
    setting = tir.extern("getenv", "uint8*", tir.constant_data(f"{THREADS_VARIABLE}\0".encode()))
    with tir.if_(setting.address != 0):
        limit.set(tir.extern("atoll", "int64", setting))
    with tir.if_(limit.get() <= 0):
        limit.set(tir.minimum(_count_cores(_allowed_cores()), _container_quota()))
    return tir.minimum(tir.maximum(limit.get(), 1), _MAX_THREADS)


def _container_quota() -> Value:
    """A container may see every core, and yet be given the time of only a few."""
    cores, size = tir.Variable(_MAX_THREADS), 64
    path, mode = tir.constant_data(f"{QUOTA_FILE}\0".encode()), tir.constant_data(b"re\0")
    file = tir.extern("fopen", "int64", path, mode)
    with tir.if_(file != 0):
        # It holds the quota, or "max", and then the period.
        line, rest = tir.stack("uint8", size), tir.stack("int64", 1)
        tir.zero_bytes(line, size)
        tir.extern("fread", "int64", line, 1, size - 1, file)
        tir.extern("fclose", "int32", file)
        quota = tir.extern("strtoll", "int64", line, rest, tir.constant(10, "int32"))
        period = tir.extern("atoll", "int64", rest[0])
        with tir.if_((quota > 0) & (period > 0)):
            cores.set((quota + period - 1) // period)
    return cores.get()


def _allowed_cores() -> Pointer:
    cores = tir.stack("int64", _CORE_WORDS)
    tir.zero_bytes(cores, 8 * _CORE_WORDS)
    tir.extern("sched_getaffinity", "int32", tir.constant(0, "int32"), 8 * _CORE_WORDS, cores)
    return cores


def _count_cores(cores: Pointer) -> Value:
    count = tir.Variable(0)
    with tir.loop(0, _CORE_WORDS) as word:
        count.set(count.get() + tir.intrinsic("llvm.ctpop", "int64", cores[word]))
    return count.get()


def _keep_workers_off_this_core() -> None:
    """Linux often wakes a thread on its waker's core, where it would only wait its turn."""
    pool = _pool()
    core = tir.extern("sched_getcpu", "int32").cast("int64") & 64 * _CORE_WORDS - 1
    with tir.if_(core != pool[_CALLERS_CORE], likely=False), tir.if_(~_is_worker()):
        _notice_fork()
        pool[_CALLERS_CORE], cores = core, _allowed_cores()
        with tir.if_(_count_cores(cores) > pool[_STARTED]):
            cores[core >> 6] = cores[core >> 6] & ~(1 << (core & 63))
        with tir.loop(1, pool[_STARTED] + 1) as thread:
            handle = _slot(thread)[_HANDLE]
            tir.extern("pthread_setaffinity_np", "int32", handle, 8 * _CORE_WORDS, cores)


def _any_worker(test: Callable[[Pointer], Value]) -> Value:
    """Only other work can make it true."""
    if _other_work() is None:
        return tir.as_value(False)
    found = tir.Variable(False)
    with tir.loop(1, thread_count()) as thread:
        found.set(found.get() | test(_slot(thread)))
    return found.get()


def _is_worker() -> Value:
    return _any_worker(lambda slot: slot[_HANDLE] == tir.extern("pthread_self", "int64"))


def _stop_workers() -> None:
    pool = _pool()
    # A daemon thread may still be in a loop, or have forked a call, when the process exits.
    with tir.if_(_any_worker(lambda slot: tir.atomic_load(slot + _IS_BUSY) != 0)):
        tir.return_()
    is_ours = (pool[_PROCESS] == _process()) & tir.compare_and_swap(pool + _BUSY, 0, 1)
    with tir.if_(is_ours), tir.loop(1, pool[_STARTED] + 1) as thread:
        _post(_slot(thread), _STOP)
        tir.extern("pthread_join", "int32", _slot(thread)[_HANDLE], 0)
