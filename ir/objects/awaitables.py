"""Awaitables: calls that are delayed until needed. Compiled code runs this module's own source."""

import operator
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_UNREFLECTED = "eq ne lt le gt ge neg pos abs invert getitem index"


class _Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]


class _Ready(NamedTuple):
    value: Any


class Awaitable(Generic[T]):
    """A call that runs once: when it is first waited for, or first used as its result."""

    def __init__(self, state: _Call | _Ready) -> None:
        self._state = state

    def wait(self) -> T:
        state = self._state
        if isinstance(state, _Call):
            state = self._state = _Ready(state.function(*state.args, **dict(state.keywords)))
        value: T = state.value
        return value

    def __getattr__(self, name: str) -> Any:
        # Copying, pickling and debuggers look for such names, and that is no use of the result.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.wait(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.wait(), dtype, copy=copy)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        named = {name: results_in(value) for name, value in (kwargs or {}).items()}
        return function(*results_in(args), **named)


def results_in(value: Any) -> Any:
    """The value with each awaitable replaced by its result, inside lists and tuples too."""
    if isinstance(value, Awaitable):
        return value.wait()
    return type(value)(map(results_in, value)) if type(value) in (list, tuple) else value


def _forward(name: str, operation: Callable[..., Any], *, reflected: bool = False) -> None:
    def on_result(self: Awaitable[Any], *others: Any) -> Any:
        return operation(*others, self.wait()) if reflected else operation(self.wait(), *others)

    setattr(Awaitable, f"__{name}__", on_result)


for _name in _ARITHMETIC.split():
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
for _name in f"{_ARITHMETIC} {_UNREFLECTED}".split():
    _forward(_name, getattr(operator, f"__{_name}__"))
for _conversion in (bool, int, float, len, iter):
    _forward(_conversion.__name__, _conversion)


def awaitable(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
    """Delay a call until its result is needed."""
    return Awaitable(_Call(function, args, tuple(kwargs.items())))


def awaitable_nowait(value: T) -> Awaitable[T]:
    """An awaitable whose result is at hand."""
    return Awaitable(_Ready(value))
