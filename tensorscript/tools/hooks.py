"""Hooks on what is compiled, and counters and timers that a program bumps."""

import time
from collections.abc import Callable
from typing import Literal, Protocol

from tensorscript.driver.observers import OBSERVERS
from tensorscript.frontend.markers import ignore
from tensorscript.graphs.graph import Graph
from tensorscript.ir.errors import ArgumentError
from tensorscript.locks import new_lock

Hook = Callable[[Graph], object]
Aggregation = Literal["sum", "average"]


def on_compile(hook: Hook) -> Callable[[], None]:
    """Call `hook` with a copy of each graph that Python code is compiled to, before any pass.

    The result is a function that removes the hook.
    """
    if not callable(hook):
        raise ArgumentError(f"the hook must be callable, but got {hook!r:.60}")
    key = object()
    OBSERVERS[key] = lambda graph: hook(Graph.of(graph.copy()))

    def remove() -> None:
        OBSERVERS.pop(key, None)

    return remove


class Logger(Protocol):
    """What `set_logger` takes: an object that receives each `bump`."""

    def add(self, name: str, amount: float, /) -> object: ...


class Counters:
    """A logger that keeps the sum of each counter, or the average of those that are named."""

    def __init__(self, **aggregations: Aggregation) -> None:
        if unknown := set(aggregations.values()) - {"sum", "average"}:
            raise ArgumentError(f'an aggregation is "sum" or "average", not {unknown.pop()!r}')
        self._aggregations = aggregations
        self._totals: dict[str, tuple[float, int]] = {}
        self._lock = new_lock()

    def add(self, name: str, amount: float) -> None:
        with self._lock:
            total, count = self._totals.get(name, (0, 0))
            self._totals[name] = total + amount, count + 1

    def __getitem__(self, name: str) -> float:
        total, count = self._totals.get(name, (0, 0))
        return total / count if count and self._aggregations.get(name) == "average" else total


_logger: Logger | None = None
# Compiled code reads this as a constant, so without a logger the calls below leave nothing.
_is_logging = False


def set_logger(logger: Logger | None) -> Logger | None:
    """Send each `bump` to this object's `add`, and give the logger that it replaces."""
    global _logger, _is_logging
    if logger is not None and not callable(getattr(logger, "add", None)):
        raise ArgumentError(f"a logger needs a method add(name, amount), unlike {logger!r:.60}")
    previous, _logger, _is_logging = _logger, logger, logger is not None
    return previous


@ignore
def _log(name: str, amount: float) -> None:
    if _logger is not None:
        _logger.add(name, amount)


@ignore
def _clock() -> float:
    return time.perf_counter()


def bump(name: str, amount: float = 1) -> None:
    """Add to a named counter of the logger that `set_logger` has set."""
    if _is_logging:
        _log(name, amount)


def time_point() -> float:
    """Read a clock: seconds from an arbitrary start, or 0 without a logger.

    To time some code, `bump` a counter by the difference of two readings.
    """
    return _clock() if _is_logging else 0.0
