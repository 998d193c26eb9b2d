"""Outside places that stay on the virtual heap during a call, and are stored when it returns.

A tensor's `grad` and an optimiser's entries are such places. There are hundreds, and they change
their types within a call, as from None to a tensor. As ordinary state, each would start evaluation
again, and each read would give a union.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins.value_specs import Describer, settled
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.places import Place, StateEntry
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND, Instance, Union, Value
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import spec_of


@dataclass(eq=False)
class Deferred:
    """The fields of one object. One that `holder` lacks is as it was when the call began.

    Attributes:
        place: gives the outside place of a field, or None if the program has made it.
        is_kept: whether a snapshot keeps what it never reads.
        taken: where the caller takes the field from, if not where it has put it.
    """

    holder: Instance
    place: Callable[[str], Place | None] = lambda name: None
    label: str = ""
    is_kept: bool = False
    taken: Place | None = None

    @classmethod
    def own(cls, born: int) -> "Deferred":
        return cls(Instance(Deferred, Deferred, born=born))

    def read(self, name: str) -> Value:
        """The field's value, or UNBOUND."""
        _require_entry_function()
        found, place = containers.get_field(self.holder, name), self.place(name)
        if place is None or not any(it is UNBOUND for it in _options(found)):
            return found
        if found is UNBOUND:
            return _on_entry(place)
        found = unions.split(found, lambda it: _on_entry(place) if it is UNBOUND else it)
        # A test of this union must narrow the next read too.
        self.write(name, found)
        return found

    def write(self, name: str, value: Value) -> None:
        _require_entry_function()
        containers.set_field(self.holder, name, value)

    def assign(self, name: str, value: Value) -> None:
        """Write it for the program. A place that is state gets it at once, in case that fails."""
        self.write(name, value)
        place = self.place(name)
        if place is not None and place.key in session().speculation.state:
            unions.split(value, partial(_store, self.taken or place))
        elif place is not None:
            gradients().unstored += 1


def _require_entry_function() -> None:
    if not session().outside.in_entry_function:
        raise CompileError(
            "a function that recurses on run-time values cannot use `grad`, `requires_grad_`, "
            "`backward` or an optimiser",
            "Do that outside the recursion. Gradients do flow through it.",
        )


def _options(value: Value) -> list[Value]:
    value = heap.resolve(value)
    if not isinstance(value, Union):
        return [value]
    return [it for option in heap.live_options(value).values() for it in _options(option)]


def _on_entry(place: Place) -> Value:
    session().speculation.gradients.read.add(place.key)
    found: Value = stage().once(("on entry", place.key), partial(session().outside.read, place))
    return heap.resolve(found)


def store_deferred(*, is_live: bool) -> None:
    """Store what the program has changed."""
    for place, value in settle_deferred(is_live=is_live):
        unions.split(value, partial(_store, place))


def settle_deferred(*, is_live: bool) -> list[tuple[Place, Value]]:
    """What has to be stored if the call ends here. All those places become state at once."""
    speculation = session().speculation
    guesses, stores, is_settled = speculation.gradients, [], True
    for fields in gradients().deferred.values():
        for name in list(fields.holder.initial):
            if (place := fields.place(name)) is None:
                continue
            value = containers.get_field(fields.holder, name)
            if place.key in speculation.state:
                stores.append((place, value))
            elif new := [it for it in _options(value) if not _is_unchanged(it, place)]:
                guesses.changed.add(place.key)
                if is_live or fields.is_kept or place.key in guesses.read:
                    make_state(place, f"{fields.label}.{name}".lstrip("."), new)
                    is_settled = False
    if not is_settled:
        raise Restart(None)
    return stores


def has_unstored_changes() -> bool:
    """Whether a call that ends here would leave a place as it was, though it has been assigned."""
    state = session().speculation.state
    return any(
        not _is_unchanged(option, place)
        for fields in gradients().deferred.values()
        for name in list(fields.holder.initial)
        if (place := fields.place(name)) is not None and place.key not in state
        for option in _options(containers.get_field(fields.holder, name))
    )


def _store(place: Place, value: Value) -> None:
    if value is not UNBOUND:
        session().outside.assign(place, value)


def _is_unchanged(value: Value, place: Place) -> bool:
    if value is UNBOUND:
        return True
    # What was never read has no guard, so it may be anything on another call.
    was_read = place.key in session().speculation.gradients.read
    return was_read and value is _on_entry(place)


def make_state(place: Place, name: str, values: list[Value]) -> None:
    """Have the next attempt keep the place as state, which can hold these values too."""
    speculation, now = session().speculation, place.get()
    described = [settled(Describer().describe(it), stored=True) for it in values]
    first = specs.Constant(UNBOUND) if now is UNBOUND else spec_of(now)
    speculation.state.pop(id(now), None)
    speculation.state[place.key] = StateEntry(name, place)
    speculation.items[place.key] = specs.join_all([first, *described])
