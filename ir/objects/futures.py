"""Futures as Python sees them: what `fork` gives, and what crosses a graph's boundary."""

import concurrent.futures
import sys
from collections.abc import Callable, Generator, Iterator
from inspect import ismodule
from typing import Any, NamedTuple, TypeVar

from tensorscript.ir.signature.class_refs import ClassRef, stand_in

T = TypeVar("T")
R = TypeVar("R")


class Future(concurrent.futures.Future[T]):
    """The result of a call, which may not have ended yet. It can also be awaited in `asyncio`."""

    def __init__(self) -> None:
        super().__init__()
        # A call cannot be taken back, so a reader that gives up must not cancel it for the others.
        self.set_running_or_notify_cancel()

    def wait(self) -> T:
        """The result, once there is one. If the call raised, so does this."""
        return self.result()

    def value(self) -> T:
        """The result of a future that is done."""
        if not self.done():
            raise RuntimeError("the future is not done. Use wait() to wait for its value.")
        return self.result()

    def then(self, callback: Callable[["Future[T]"], R]) -> "Future[R]":
        """The future of `callback(self)`, which is called when this one is done."""
        following: Future[R] = Future()
        self.add_done_callback(lambda _: settle(following, lambda: callback(self)))
        return following

    def __await__(self) -> Generator[Any, None, T]:
        # Only a running event loop gets here, so `asyncio` is imported.
        waiting: Generator[Any, None, T] = sys.modules["asyncio"].wrap_future(self).__await__()
        return waiting

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.done():
            raise TypeError("cannot copy or pickle a future that is not done")
        return finished, (outcome_of(self),)


class Raised(NamedTuple):
    """The outcome of a call that raised. The outcome of any other call is its result."""

    error: Any


FUTURE, RAISED = ClassRef.of(Future), ClassRef.of(Raised)


def settle(future: Future[T], compute: Callable[[], T]) -> None:
    """Give the future what `compute` returns or raises."""
    try:
        result = compute()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def fork(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
    """Start a call, whose result or exception `wait` gives.

    In native code it runs beside its caller. Anywhere else it runs at once.
    """
    future: Future[T] = Future()
    settle(future, lambda: function(*args, **kwargs))
    return future


def wait(future: Any) -> Any:
    """The result of an awaitable or a future: ours, PyTorch's or one of `concurrent.futures`."""
    return future.result() if isinstance(future, concurrent.futures.Future) else future.wait()


def is_future(value: object) -> bool:
    torch = sys.modules.get("torch")
    is_torchs = torch is not None and isinstance(value, torch.Future)
    return is_torchs or isinstance(value, concurrent.futures.Future)


def futures_in(value: Any) -> Iterator[Any]:
    """The futures among the items and attributes of an argument, at any depth."""
    pending, seen = [value], set()
    while pending:
        if id(part := pending.pop()) in seen or callable(part) or ismodule(part):
            continue
        seen.add(id(part))
        if is_future(part):
            yield part
        elif isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
        elif type(part).__dictoffset__:  # `hasattr` would run an object's own `__getattr__`
            pending += vars(part).values()


def wait_for_arguments(args: Any, kwargs: Any) -> None:
    """Wait for every future in a call's arguments.

    Do this before taking a program's lock, which whoever completes a future may need.
    """
    for future in futures_in((args, kwargs)):
        outcome_of(future)


def outcome_of(future: Any) -> Any:
    try:
        return wait(future)
    except Exception as error:
        return Raised(error)


def error_in(value: Any) -> Exception | None:
    """The exception, if the value is a future that has failed."""
    outcome = outcome_of(value) if is_future(value) and value.done() else None
    return outcome.error if isinstance(outcome, Raised) else None


def finished(outcome: Any) -> Future[Any]:
    future: Future[Any] = Future()
    if isinstance(outcome, Raised):
        future.set_exception(_as_exception(outcome.error))
    else:
        future.set_result(outcome)
    return future


def _as_exception(error: Any) -> BaseException:
    """One whose class is not imported has come back as a plain record."""
    if isinstance(error, BaseException):
        return error
    fields = dict(vars(error))
    made: BaseException = stand_in(ClassRef.of(type(error)).path, Exception)(*fields.pop("args"))
    vars(made).update(fields)
    return made
