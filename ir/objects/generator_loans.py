"""Lends the state of random generators to compiled code, for the length of a call.

A generator has one `Loan`, however it is reached, so all that draw from it share its words.
Calls that draw from one generator take turns, and NumPy's own draws wait for them too. `random`
and PyTorch have no lock to hold, so other threads find their generator in a fresh state meanwhile.
If one does draw, the generator goes on from there.
"""

import hashlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.objects.generator_states import (
    ACCESS,
    NUMBA_ACCESS,
    NUMBA_GENERATORS,
    NumbaGenerator,
    global_generator,
    with_key,
)
from tensorscript.ir.objects.generators import GLOBAL_GENERATORS, KEY_WORDS, Family, word_count
from tensorscript.ir.system import at_fork

P = ParamSpec("P")
R = TypeVar("R")
_PHILOX_STEP = 4  # the offset of a CUDA generator is a multiple of this


class _Held(threading.local):
    """The loans that this thread has taken, in order."""

    def __init__(self) -> None:
        self.loans: list[Loan] = []


_HELD = _Held()


class Loan:
    """A random generator's state, as the words that compiled code draws from.

    With no `generator`, it is the state of the family's global one.
    """

    def __init__(self, family: Family, generator: Any = None) -> None:
        self.family = family
        self.words: NDArray[np.uint32] = np.zeros(word_count(family), np.uint32)
        self._generator = generator
        self._access = NUMBA_ACCESS if isinstance(generator, NumbaGenerator) else ACCESS[family]
        self._memory = self.words.data.cast("B")
        self._lock: Any = threading.RLock()
        self._engine_lock: Any = None
        # The generator's state when it was taken, and the state that it was left in.
        self._depth, self._taken, self._left = 0, b"", b""
        self._fresh_key = b""
        _BY_WORDS[id(self.words)] = self

    @property
    def generator(self) -> Any:
        return global_generator(self.family) if self._generator is None else self._generator

    def read(self) -> bytes:
        return self._access.read(self.generator)

    def write(self, words: bytes) -> None:
        self._access.write(self.generator, words)

    def refresh(self) -> None:
        """Bring the words up to date, unless a call has them."""
        if self._lock.acquire(blocking=False):
            try:
                if not self._depth:
                    self._memory[:] = self.read()
            finally:
                self._lock.release()

    def take(self) -> None:
        self._lock.acquire()
        self._depth += 1
        _HELD.loans.append(self)
        if self._depth == 1:
            generator, self._taken, self._left = self.generator, b"", b""
            if (engine := getattr(generator, "_bit_generator", None)) is not None:
                engine.lock.acquire()
                self._engine_lock = engine.lock
            self._memory[:] = self._taken = self._access.read(generator)
            is_shared = engine is None and self._access is not NUMBA_ACCESS
            if is_shared and threading.active_count() > 1:
                self._fresh_key = self._fresh_key or os.urandom(4 * KEY_WORDS)
                self._left = with_key(self._taken, self._fresh_key)
                self._access.write(generator, self._left)

    def _put_back(self) -> None:
        generator, words = self.generator, self.words.tobytes()
        if self._left and self._access.read(generator) != self._left:
            self._fresh_key = b""
        elif words != (self._left or self._taken):
            self._access.write(generator, words)

    def give_back(self) -> None:
        try:
            if self._depth == 1 and self._taken:
                self._put_back()
        finally:
            if self._depth == 1 and self._engine_lock is not None:
                self._engine_lock.release()
                self._engine_lock = None
            self._depth -= 1
            self._lock.release()

    def forget_borrower(self) -> None:
        """Reset the loan in a forked child, which lacks the thread that took it."""
        if self._engine_lock is not None:
            self._engine_lock._at_fork_reinit()
        self._lock, self._engine_lock, self._depth = threading.RLock(), None, 0
        self._fresh_key = b""


_BY_WORDS: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()
_BY_ENGINE: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()
GLOBAL_LOANS = {
    name: Loan(it, NUMBA_GENERATORS.get(name)) for name, it in GLOBAL_GENERATORS.items()
}


def _after_fork() -> None:
    for loan in list(_BY_WORDS.values()):
        if loan not in _HELD.loans:
            loan.forget_borrower()


at_fork(after_in_child=_after_fork)


def _give_back_down_to(count: int) -> None:
    held = _HELD.loans
    while len(held) > count:
        held.pop().give_back()


def lending(loans: Sequence[Loan], function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a function so that it holds these loans while it runs.

    The generators get their state back even if it raises.
    """
    if not loans:
        return function
    # One order for all threads keeps two calls from waiting for each other.
    ordered = sorted(loans, key=lambda loan: (loan in GLOBAL_LOANS.values(), id(loan)))

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        count = len(_HELD.loans)
        try:
            for loan in ordered:
                loan.take()
            return function(*args, **kwargs)
        finally:
            _give_back_down_to(count)

    return run


@contextmanager
def given_back() -> Iterator[None]:
    """A context that returns the loans, so that Python code in the middle of a call can draw."""
    loans = list(_HELD.loans)
    _give_back_down_to(0)
    try:
        yield
    finally:
        for loan in loans:
            loan.take()


def _gpu_generators() -> Sequence[Any]:
    return getattr(sys.modules.get("torch.cuda"), "default_generators", ())


def seeded_by_gpu(index: int, function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a function so that PyTorch's generator for this GPU seeds its draws, and moves on.

    The CPU's generator lends only its words. It serves where PyTorch has none for the GPU.
    """
    loan = GLOBAL_LOANS["torch"]

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if index >= len(generators := _gpu_generators()):
            return function(*args, **kwargs)
        seed, offset = generators[index].initial_seed(), generators[index].get_offset()
        generators[index].set_offset(offset + _PHILOX_STEP)
        key = hashlib.shake_128(f"{seed} {offset}".encode()).digest(4 * KEY_WORDS)
        before = loan.words.copy()
        loan.words[:] = np.frombuffer(with_key(before.tobytes(), key), np.uint32)
        try:
            return function(*args, **kwargs)
        finally:
            loan.words[:] = before

    return lending([loan], run)


# By its name, or by the number of its GPU.
States = dict[str | int, Any]


def global_states() -> States:
    states: States = {name: loan.read() for name, loan in GLOBAL_LOANS.items()}
    states.update((index, it.get_state()) for index, it in enumerate(_gpu_generators()))
    return states


def _set_global_states(states: States) -> None:
    for key, state in states.items():
        if isinstance(key, int):
            _gpu_generators()[key].set_state(state)
        else:
            GLOBAL_LOANS[key].write(state)


@contextmanager
def rewinding(start: States | None = None) -> Iterator[None]:
    """A context that restores the global generators, so the next run draws the same numbers.

    Inside it they begin at `start`, if that is given.
    """
    saved = global_states()
    try:
        _set_global_states(start or {})
        yield
    finally:
        _set_global_states(saved)


class CrossingGenerators:
    """The random generators among the arguments and results of one call."""

    def __init__(self) -> None:
        self._loans: list[Loan] = []
        self._made: dict[int, tuple[Family, NDArray[Any], Any]] = {}

    def __iter__(self) -> Iterator[Any]:
        return (loan.generator for loan in self._loans)

    def words_of(self, family: Family, generator: Any) -> NDArray[np.uint32]:
        if generator is global_generator(family):
            loan = GLOBAL_LOANS[family]
        else:
            key = id(generator.bit_generator if family == "generator" else generator)
            loan = _BY_ENGINE.get(key) or _BY_ENGINE.setdefault(key, Loan(family, generator))
        loan.refresh()
        self._loans.append(loan)
        return loan.words

    def lent_to(self, function: Callable[P, R]) -> Callable[P, R]:
        """Wrap a function so that it holds the loans of these generators while it runs."""
        return lending(self._loans, function)

    def generator_of(self, family: Family, words: NDArray[Any]) -> Any:
        """The generator that the words stand for, or a new one in their state."""
        if (loan := _BY_WORDS.get(id(words))) is not None:
            return loan.generator
        if id(words) not in self._made:
            if words.dtype != np.uint32 or words.shape != (word_count(family),):
                raise ValueError("this is not the state of a random generator")
            self._made[id(words)] = family, words, ACCESS[family].new()
            ACCESS[family].write(self._made[id(words)][2], words.tobytes())
        return self._made[id(words)][2]

    def write_out(self) -> None:
        """Update the generators that were made of the graph's words, after the graph's draws."""
        for family, words, generator in self._made.values():
            ACCESS[family].write(generator, words.tobytes())

    def read_back(self) -> None:
        """Update the graph's words from the generators made of them, after Python's draws."""
        for family, words, generator in self._made.values():
            words[:] = np.frombuffer(ACCESS[family].read(generator), np.uint32)
