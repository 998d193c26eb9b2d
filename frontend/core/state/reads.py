"""Reports what an evaluation reads of the process, so that a cache can be keyed on it.

Guards cover what may change within one process. Another process may differ in more: in what a
function that runs when compiling gives, in an object's address, or in the hash of a string.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from tensorscript.frontend.core.state.guards import Condition
    from tensorscript.frontend.core.state.places import StateEntry

T = TypeVar("T")


class Listener(Protocol):
    """What is told of each read, in order, from all the attempts at all the graphs of a compile."""

    def condition(self, condition: "Condition") -> None: ...

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        outcome: object,
    ) -> None:
        """A function ran when compiling. `outcome` is its result, or the exception it raised."""

    def state(self, graph: object, entries: Mapping[str, "StateEntry"]) -> None:
        """A graph is finished, and its state lies in these places."""

    def give_up(self, reason: str) -> None:
        """The evaluation depends on something that another process cannot read again."""


LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)


def note_condition(condition: "Condition") -> None:
    if (listener := LISTENER.get()) is not None:
        listener.condition(condition)


def note_call(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    outcome: object,
) -> None:
    if (listener := LISTENER.get()) is not None:
        listener.call(function, args, kwargs, outcome)


def note_state(graph: object, entries: Mapping[str, "StateEntry"]) -> None:
    if (listener := LISTENER.get()) is not None:
        listener.state(graph, entries)


def note_unrepeatable(reason: str) -> None:
    if (listener := LISTENER.get()) is not None:
        listener.give_up(reason)


def called(function: Callable[..., T], *args: object) -> T:
    """Call a function whose result may be another in another process."""
    result = function(*args)
    note_call(function, args, {}, result)
    return result
