"""A call on the interpreter that stops at each `ts.suspend`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from tensorscript.ir.signature.coroutines import Stop

# From a suspension's results to the next one's operands and the values that are live there. At
# the end it gives the call's results, and None.
Advance = Callable[[Sequence[Any] | None], tuple[Sequence[Any], Iterable[Any] | None]]


class InterpretedCoroutine:
    """A `Coroutine` whose arrays and lists are the caller's very own."""

    changed: Collection[int] | None = None

    def __init__(self, advance: Advance) -> None:
        self._advance: Advance | None = advance
        self._live: list[Any] = []
        self._held: set[int] | None = None

    def step(self, given: Sequence[Any], edited: Sequence[list[Any]]) -> Stop:
        assert self._advance is not None
        self._live, self._held = [], None
        leaves, live = self._advance(given or None)
        if live is None:
            return Stop(None, leaves)
        self._live = list(live)
        return Stop(leaves[0], leaves[1:])

    def holds(self, leaf: Any) -> bool:
        if self._held is None:
            found, self._held = self._live.copy(), set()
            for value in found:
                if isinstance(value, list) and id(value) not in self._held:
                    found += value if value and not isinstance(value[0], int | float) else ()
                self._held.add(id(value))
        return id(leaf) in self._held

    def abandon(self) -> None:
        self._advance, self._live = None, []
