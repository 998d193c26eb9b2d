"""Forked and delayed calls. Compiled code runs these classes' own source."""

from typing import Any


class Future:
    """A forked call. It has run by the time that `fork` returns."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def wait(self) -> Any:
        return self._value

    def value(self) -> Any:
        return self._value

    def done(self) -> bool:
        return True


class Awaitable:
    """A call that runs when it is first waited for."""

    def __init__(self, function: Any, args: Any, value: Any = None) -> None:
        self._function, self._args, self._value = function, args, value

    def wait(self) -> Any:
        if self._function is not None:
            self._value, self._function = self._function(*self._args), None
        return self._value
