"""Locks that a fork waits for, so that a child never inherits one held, or a state half written."""

import threading
import weakref

from tensorscript.ir.system import at_fork

_LOCKS: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_CHANGING = threading.RLock()
_held_for_fork: list[threading.RLock] = []


def new_lock() -> threading.RLock:
    return awaited(threading.RLock())


def awaited(lock: threading.RLock) -> threading.RLock:
    """Make each `fork` of the process wait for this lock."""
    with _CHANGING:
        _LOCKS.add(lock)
    return lock


def _take_all() -> None:
    """It holds no other while it waits for one, whose holder may need the others."""
    first = _CHANGING
    while True:
        first.acquire()
        held, wanted = [first], [_CHANGING]
        for lock in wanted:
            if not lock.acquire(blocking=False):
                break
            held.append(lock)
            if len(held) == 2:
                wanted += _LOCKS
        else:
            _held_for_fork.extend(held)
            return
        first = lock
        _release(held)


def _release(locks: list[threading.RLock] = _held_for_fork) -> None:
    held, locks[:] = locks[:], []
    for lock in held:
        lock.release()


at_fork(before=_take_all, after_in_parent=_release, after_in_child=_release)
