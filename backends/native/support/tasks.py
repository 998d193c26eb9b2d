"""Forked calls at run time.

A fork offers a *task* in one of a few slots, or simply runs if they are full. Whoever empties
the slot runs the task: a worker, a waiting thread, or the owner once it needs the result. A task
starts only after all that it depends on, and waits only for its own tasks, so none deadlocks.

A task that is *taken* by another thread allocates from that thread's context. It holds a
reference to each argument, so it frees none of its owner's blocks, and its owner later adopts
those that it leaves. The program's exceptions are among its results. Any other failure, such as
an interrupt, ends the whole call.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, limits, platform, pool, stacks
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.runtime.abi import LEAVE_POOL, WORD, Block, Context, Pool, Status

CLAIM_WORDS = 3  # the first address, the one after the last, and whether it writes
IS_AWAITED = Block.ROOM  # in a list that a task has yet to fill; other lists leave it 0
_EVERYTHING = (0, 1 << 62, 1)
_NOTHING = (0, 0, 0)

_TAGS = 251
_CONTEXT_WORDS = -(-Context.VALUES // 16) * 16  # no two workers share a pair of cache lines
_CONTEXTS_BYTES = Pool.MOST_THREADS * _CONTEXT_WORDS * WORD

_STACK_TO_HELP = 3 << 19
_SPINS, _NAP_MICROSECONDS = 1 << 12, 50


class Task(enum.IntEnum):
    """The fields of a task's block. The held owners, the claims and the callee's row follow."""

    RUNNER = pool.JOB_RUNNER
    IS_DONE = pool.JOB_IS_DONE
    RING = IS_DONE + 1  # a block header, which anchors what a taken task leaves
    OLDER = RING + Block.NEXT + 1  # the owner's next unfinished task
    SLOT = enum.auto()
    OFFER = enum.auto()
    CALL = enum.auto()
    FUNCTION = enum.auto()
    DEPTH = enum.auto()
    RESULT_COUNT = enum.auto()  # the first held owners are the lists that await the results
    HELD_COUNT = enum.auto()
    CLAIM_COUNT = enum.auto()
    HELD = enum.auto()


def enable() -> None:
    """Let the module fork. Call this before it has any code."""
    blocks.share_between_threads()


@contextmanager
def running(context: tir.Pointer) -> Iterator[None]:
    """Around a whole call: start the workers, and finish every task before the call returns."""
    context[Context.CALL], context[Context.FAILURE] = context.address, Status.DONE
    with tir.if_(tir.atomic_load(_worker_contexts()) == 0, likely=False):
        _make_worker_contexts()
    pool.prepare_for_offers()
    yield
    # After an exception the tasks still finish, since the caller can see what they write.
    with tir.if_(context[Context.STATUS] < Status.FIRST_CHECK):
        _end_others(context)
    finish_all(context)


def finish_all(context: tir.Pointer) -> tir.Value:
    """Wait for every task of the call, and tell whether they all succeeded."""
    succeeded: tir.Value = finish(context, *_EVERYTHING)
    return succeeded


def _end_others(context: tir.Pointer) -> None:
    failure = words_at(context[Context.CALL]) + Context.FAILURE
    tir.compare_and_swap(failure, Status.DONE, context[Context.STATUS])


def _slots() -> tuple[tir.Pointer, tir.Value]:
    slots, count = pool.slots()
    return slots, tir.select(_worker_contexts()[0] != 0, count, 0)


def _tag(context: tir.Pointer) -> tir.Value:
    return (context[Context.CALL] >> 4) % _TAGS


def _claims(task: tir.Pointer) -> tir.Pointer:
    return task + Task.HELD + task[Task.HELD_COUNT]


def _row(task: tir.Pointer) -> tir.Pointer:
    return _claims(task) + task[Task.CLAIM_COUNT] * CLAIM_WORDS


@tir.routine([], ["bool"])
def has_room() -> bool:
    slots, count = _slots()
    with tir.loop(0, count) as slot, tir.if_(tir.atomic_load(slots + slot) == 0):
        tir.return_(True)
    return False


@tir.routine([WORDS, WORDS], ["bool"])
def start(context: tir.Pointer, task: tir.Pointer) -> tir.Value:
    """Offer a task whose words from `FUNCTION` on are filled in."""
    with tir.loop(0, task[Task.HELD_COUNT]) as position:
        blocks.retain(task[Task.HELD + position])
    offer = task[Task.OFFER] = pool.offer_of(task, _tag(context), task[Task.DEPTH])
    task[Task.RUNNER] = tir.function("run_on_worker", ["int64", WORDS], [], _run_on_worker).address
    task[Task.CALL], task[Task.IS_DONE] = context[Context.CALL], 0
    slots, count = _slots()
    with tir.loop(0, count) as number:
        slot = slots + number
        with tir.if_(tir.atomic_load(slot) == 0), tir.if_(tir.compare_and_swap(slot, 0, offer)):
            task[Task.SLOT], task[Task.OLDER] = slot.address, context[Context.TASKS]
            context[Context.TASKS] = task.address
            pool.wake_one()
            # This frees the tasks that are done, so that dropped futures do not pile up.
            tir.return_(finish(context, *_NOTHING))
    _run(context, task)
    _deliver(context, task)
    succeeded: tir.Value = limits.follow_others(context)
    return succeeded


@tir.routine([WORDS, "int64", "int64", "int64"], ["bool"])
def finish(context: tir.Pointer, low: tir.Value, high: tir.Value, writes: tir.Value) -> tir.Value:
    """End this context's tasks that conflict with a claim, and those that are done anyway."""
    first = (context + Context.TASKS).address
    link = tir.Variable(first)
    with tir.forever():
        place = words_at(link.get())
        tir.break_if(place[0] == 0)
        task = words_at(place[0])
        link.set((task + Task.OLDER).address)
        is_done = tir.atomic_load(task + Task.IS_DONE) != 0
        with tir.if_(is_done | (high == _EVERYTHING[1]) | _conflicts(task, low, high, writes)):
            place[0] = task[Task.OLDER]
            _complete(context, task)
            _deliver(context, task)
            link.set(first)  # running it here may have changed the list
    succeeded: tir.Value = limits.follow_others(context)
    return succeeded


def _conflicts(task: tir.Pointer, low: tir.Value, high: tir.Value, writes: tir.Value) -> tir.Value:
    found = tir.Variable(False)
    with tir.loop(0, task[Task.CLAIM_COUNT]) as position:
        claim = _claims(task) + position * CLAIM_WORDS
        overlaps = tir.maximum(claim[0], low) < tir.minimum(claim[1], high)
        found.set(found.get() | (overlaps & (claim[2] | writes != 0)))
    return found.get()


def _complete(context: tir.Pointer, task: tir.Pointer) -> None:
    with tir.if_(tir.compare_and_swap(words_at(task[Task.SLOT]), task[Task.OFFER], 0)):
        _run(context, task)
    with tir.else_():
        _wait_for(context, task)
        blocks.move_ring(task + Task.RING, context)


@tir.routine([WORDS, WORDS])
def _run(context: tir.Pointer, task: tir.Pointer) -> None:
    with tir.if_(limits.follow_others(context)):
        arguments = context, task[Task.DEPTH], _row(task)
        with tir.if_(tir.call_address(task[Task.FUNCTION], "int32", *arguments) != 0):
            _end_others(context)


@tir.routine([WORDS, WORDS])
def _deliver(context: tir.Pointer, task: tir.Pointer) -> None:
    """Copy each result from the callee's list to the one that was handed out, and free the task."""
    with tir.if_(limits.follow_others(context)), tir.loop(0, task[Task.RESULT_COUNT]) as position:
        made, awaiting = words_at(_row(task)[position]), words_at(task[Task.HELD + position])
        item, step = words_at(made[Block.ITEMS]), made[Block.ITEM_WORDS]
        with tir.loop(0, abs(step)) as word:
            words_at(awaiting[Block.ITEMS])[word] = item[word]
        with tir.if_(step > 0):
            blocks.retain(item[0])
        awaiting[IS_AWAITED] = 0
        blocks.release(context, made.address)
    with tir.loop(0, task[Task.HELD_COUNT]) as position:
        blocks.release(context, task[Task.HELD + position])
    blocks.release(context, task.address)


def _wait_for(context: tir.Pointer, task: tir.Pointer) -> None:
    """Meanwhile this thread does other work, of its own call so that none delays another."""
    may_help = ~stacks.lacks_room(context, size=_STACK_TO_HELP)
    spins, (_, count) = tir.Variable(0), _slots()
    with tir.forever():
        tir.break_if(tir.atomic_load(task + Task.IS_DONE) != 0)
        tir.spin_hint()
        spins.set(spins.get() + 1)
        with tir.if_(pool.stand_in_for_busy_worker()):
            spins.set(0)
        with tir.if_(may_help), tir.if_((other := pool.take_offer(_tag(context), count)) != 0):
            _run_taken(context, words_at(other))
            tir.atomic_update("xchg", words_at(other) + Task.IS_DONE, 1)
            spins.set(0)
        with tir.if_(spins.get() > _SPINS):
            platform.sleep(_NAP_MICROSECONDS)
        took_long = (spins.get() == 0) | (spins.get() > _SPINS)
        with tir.if_(took_long), tir.if_(~limits.may_go_on(context)):
            _end_others(context)


@tir.routine([WORDS, WORDS])
def _run_taken(context: tir.Pointer, task: tir.Pointer) -> None:
    """The task borrows the context, with a ring and a list of tasks that start empty."""
    call = words_at(task[Task.CALL])
    is_own_call = context[Context.CALL] == call.address
    lent: dict[int, tir.Index] = {
        Block.PREVIOUS: context.address,
        Block.NEXT: context.address,
        Context.TASKS: 0,
        Context.STATUS: Status.DONE,
        Context.CALL: call.address,
        Context.CONSTANTS: call[Context.CONSTANTS],
        Context.DEPTH_LIMIT: call[Context.DEPTH_LIMIT],
        Context.STACK_RESERVE: call[Context.STACK_RESERVE],
        Context.INTERRUPT: tir.select(is_own_call, context[Context.INTERRUPT], 0),
    }
    saved = {field: context[field] for field in lent}
    for field, value in lent.items():
        context[field] = value
    _run(context, task)
    finish(context, *_EVERYTHING)
    ring = task + Task.RING
    ring[Block.PREVIOUS] = ring[Block.NEXT] = ring.address
    blocks.give_away(context)
    blocks.move_ring(context, ring)
    for field, value in saved.items():
        context[field] = value


def _worker_contexts() -> tir.Pointer:
    """The address of a context for each worker, in which it keeps this module's freed blocks."""
    return tir.global_data("worker_contexts", "int64", 1)


@tir.routine([])
def _make_worker_contexts() -> None:
    tir.mark_cold()
    tir.export(LEAVE_POOL, 0, _free_worker_contexts)
    address = platform.map_zeros(_CONTEXTS_BYTES)
    with tir.if_(address != 0), tir.if_(~tir.compare_and_swap(_worker_contexts(), 0, address)):
        platform.unmap(address, _CONTEXTS_BYTES)


def _free_worker_contexts() -> int:
    tir.mark_cold()
    address = tir.atomic_update("xchg", _worker_contexts(), 0)
    with tir.if_(address != 0):
        with tir.loop(1, Pool.MOST_THREADS) as thread:
            context = words_at(address) + thread * _CONTEXT_WORDS
            with tir.if_(context[Context.CACHED_BYTES] != 0):
                blocks.trim(context)
        platform.unmap(address, _CONTEXTS_BYTES)
    return 0


def _run_on_worker(thread: tir.Value, task: tir.Pointer) -> None:
    context = words_at(_worker_contexts()[0]) + thread * _CONTEXT_WORDS
    limits.start_call(context, tir.as_value(0))
    stacks.start(context, 0)
    _run_taken(context, task)
