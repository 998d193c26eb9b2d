"""`ts.yielding`, as it runs in plain Python."""

import contextvars
import queue
import sys
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def _settings_of_torch() -> Callable[[], None]:
    """A function that gives another thread this one's gradient mode and autocast."""
    if (torch := sys.modules.get("torch")) is None:
        return lambda: None
    records = torch.is_grad_enabled()
    casts = [
        (it, torch.is_autocast_enabled(it), torch.get_autocast_dtype(it)) for it in ("cpu", "cuda")
    ]

    def adopt() -> None:
        torch.set_grad_enabled(records)
        for device, is_enabled, dtype in casts:
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)

    return adopt


def yielding(function: Callable[[Callable[[T], None]], R]) -> Generator[T, None, R]:
    """A generator of the values that `function` passes to its one argument, a callback.

    `function` waits in the callback until the next item is asked for, and its result is the
    generator's return value. Closing the generator raises `GeneratorExit` from the callback.
    Compiled code suspends there. Plain Python runs `function` in a thread.
    """
    outcomes: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    goes_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
    adopt_settings = _settings_of_torch()

    def put(item: T) -> None:
        outcomes.put(("item", item))
        if not goes_on.get():
            raise GeneratorExit

    def run() -> None:
        try:
            adopt_settings()
            outcomes.put(("result", function(put)))
        except BaseException as error:
            outcomes.put(("error", error))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    kind, value = outcomes.get()
    while kind == "item":
        try:
            yield value
        except BaseException as error:
            goes_on.put(False)
            # No other thread runs once Python is exiting.
            kind, value = ("error", error) if sys.is_finalizing() else outcomes.get()
            if isinstance(value, GeneratorExit) and kind == "error":
                raise
        else:
            goes_on.put(True)
            kind, value = outcomes.get()
    if kind == "error":
        raise value
    result: R = value
    return result
