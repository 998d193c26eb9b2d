"""Threads that do a build's slow jobs, such as LLVM's and NumPy's, while lowering goes on."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from tensorscript.backends.runtime.threads import THREADS_VARIABLE

Job = Callable[[], object]

_MOST_HELPERS = 16
_HELPER_STACK_BYTES = 8 << 20
_SWITCH_SECONDS = 1e-4
_first_build = threading.Lock()


def helper_count() -> int:
    """One for each core but the builder's, which joins them when it has finished."""
    setting = os.environ.get(THREADS_VARIABLE, "")
    if setting.isdecimal() and int(setting):
        cores = int(setting)
    elif hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores - 1, _MOST_HELPERS)


class Helpers:
    """Runs jobs on threads, which end when they find nothing waiting."""

    def __init__(self) -> None:
        self._most_threads = helper_count()
        self._waiting: deque[Job] = deque()
        self._threads: list[threading.Thread] = []
        self._errors: list[Exception] = []

    def start(self, job: Job) -> None:
        self._waiting.append(job)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < self._most_threads:
            thread = threading.Thread(target=self._work, name="tensorscript-build")
            usual = threading.stack_size(_HELPER_STACK_BYTES)  # that may be too little for LLVM
            try:
                with suppress(RuntimeError):  # the system has no more threads
                    thread.start()
                    self._threads.append(thread)
            finally:
                if usual != _HELPER_STACK_BYTES:  # else another build may be about to restore it
                    threading.stack_size(usual)

    def _work(self) -> None:
        while not self._errors:
            try:
                job = self._waiting.popleft()
            except IndexError:
                return
            try:
                job()
            except Exception as error:
                self._errors.append(error)

    def finish(self) -> None:
        """Return once every job is done, or raise the first one's error."""
        self._work()
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def abandon(self) -> None:
        self._waiting.clear()


_CURRENT: ContextVar[Helpers | None] = ContextVar("helpers", default=None)


@contextmanager
def helping() -> Iterator[Helpers]:
    """A block whose background jobs are all done at its end, unless it raises."""
    token = _CURRENT.set(helpers := Helpers())
    try:
        with _quick_switches():
            yield helpers
            helpers.finish()
    finally:
        _CURRENT.reset(token)
        helpers.abandon()


@contextmanager
def _quick_switches() -> Iterator[None]:
    """Hand the interpreter's lock to a helper soon, since it asks a dozen times for each job.

    The setting is the whole process's, so only one of several builds changes it.
    """
    if not _first_build.acquire(blocking=False):
        yield
        return
    usual = sys.getswitchinterval()
    try:
        sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
        yield
    finally:
        sys.setswitchinterval(usual + 1e-9)  # it is rounded down to microseconds
        _first_build.release()


def in_background(job: Job) -> None:
    """Do a job, such as filling a constant, by the end of the build. Outside one, do it at once."""
    if (helpers := _CURRENT.get()) is None:
        job()
    else:
        helpers.start(job)
