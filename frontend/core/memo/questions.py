"""What a call asks of its surroundings while it is recorded: the live objects, heap and facts."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.memo.forms import PLAIN, Forms, Unusual
from tensorscript.frontend.core.state import guards, heap, reads
from tensorscript.frontend.core.state.live_objects import Outside
from tensorscript.frontend.core.state.places import Place, StateEntry
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import CONTENT, HeapObject, ListObject, Value, expect
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.stage import MISSING, stage, tick
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """One thing that a call depends on: `ask(*about)` gave an answer of this form.

    `about` holds the call's own parts, in whose place another call puts its own.
    """

    ask: Callable[..., Value]
    about: tuple[Value, ...]
    answer: Hashable
    # Whether the answer is Python's own object, and not the evaluator's value for one.
    is_live: bool
    # The location of the weight that it gave, if it gave one.
    location: LocationAttr | None


class Recorder:
    """Collects the questions of one call, in order and each once."""

    def __init__(self, forms: Forms) -> None:
        self.forms, self.started = forms, tick()
        self.questions: list[Question] = []
        self.is_spoiled = False
        self._outer = stage().node
        self._asked: set[Hashable] = set()

    def spoil(self) -> None:
        self.is_spoiled = True

    def _is_new(self, key: Hashable) -> bool:
        if self.is_spoiled or key in self._asked:
            return False
        self._asked.add(key)
        return True

    def _add(
        self, ask: Callable[..., Value], about: tuple[Value, ...], answer: Value, is_live: bool
    ) -> None:
        location = stage().builder.location if type(answer) is Tensor else None
        try:
            form = self.forms.of(answer, is_live)
        except Unusual:
            self.spoil()
        else:
            self.questions.append(Question(ask, about, form, is_live, location))

    def _has_parts(self, value: Value, is_live: bool = False) -> bool:
        try:
            return self.forms.are_parts(value, is_live)
        except Unusual:
            self.spoil()
            return False

    def recalled(self, key: Hashable) -> None:
        if not self._is_new(key):
            return
        answer = self._outer.recall(key)
        try:
            self.forms.are_parts(key)
        except Unusual:
            # Mostly it is about the call's own values, of which its caller knows nothing.
            self.is_spoiled = answer is not MISSING
        else:
            self._add(_recall, (key,), answer, False)

    def read_heap(self, owner: HeapObject, key: str) -> None:
        if owner.born > self.started or not self._is_new((heap.read, owner, key)):
            return
        if not self.forms.has(owner):
            # One that no value leads to holds a setting of the process, for all calls alike.
            self.is_spoiled |= owner.born != 0
            self._add(lambda: owner, (), owner, False)
        self._add(heap.read, (owner, key), heap.held_at(self._outer, (owner, key)), False)

    def read_index(self, place: Place) -> None:
        if self._is_new((int, place.key)) and self._has_parts(place.owner):
            self._add(_index_type, (place,), int, False)

    def can_index(self, items: ListObject, content: Value) -> bool:
        """Whether the list is the caller's, and as the caller has left it."""
        is_same = heap.held_at(self._outer, (items, CONTENT)) is content
        return self.is_spoiled or (self.forms.has(items) and is_same)

    def indexed(self, items: ListObject, place: Place, item: Value) -> None:
        if self._is_new((items, place.key)) and self._has_parts(place.owner):
            self._add(_item, (items, place), item, False)

    def asked_id(self, value: object) -> None:
        if not self.is_spoiled and self._has_parts(value):
            self._add(lambda other: outside().id_of(other), (value,), id(value), False)

    def missed_id(self, keys: Collection[Hashable], module: object) -> None:
        if not self.is_spoiled and self._has_parts(module):
            self._add(lambda other: outside().lacks_id(keys, other), (module,), True, False)

    def read_place(self, place: Place, answer: Value) -> None:
        if self._is_new((Place, place.key)):
            self._about_place(_read, place, answer, False)

    def required(self, condition: guards.Condition) -> None:
        if not self._is_new(condition):
            return
        ask, seen = partial(_require, type(condition)), tuple(condition.seen)
        if isinstance(condition.subject, Place):
            self._about_place(ask, condition.subject, seen, True)
        else:
            is_own = self._has_parts(condition.subject, True)
            self._about_live(ask, condition.subject, is_own, seen, True)

    def _about_place(
        self, ask: Callable[..., Value], place: Place, answer: Value, is_live: bool
    ) -> None:
        # A dict that no guard has found is a module's globals.
        is_global = type(place.owner) is dict and not self.forms.has(place.owner)
        self._about_live(
            ask, place, not is_global and self._has_parts(place.owner), answer, is_live
        )

    def _about_live(
        self, ask: Callable[..., Value], subject: Value, is_own: bool, answer: Value, is_live: bool
    ) -> None:
        """Live objects do not change, so a question without parts need not be asked again."""
        if is_own:
            self._add(ask, (subject,), answer, is_live)
        elif type(answer) not in PLAIN:
            self._add(partial(ask, subject), (), answer, is_live)
            if not self.is_spoiled and not self._has_parts(answer):
                self.questions.pop()

    def lifted(self, value: object, name: str, is_watched: bool, answer: Value) -> None:
        if not self.is_spoiled and self._has_parts(value, True):
            self._about_live(partial(_lift, name, is_watched), value, is_watched, answer, False)

    def guarded(self, read: Callable[[], list[object]]) -> None:
        if not isinstance(read, partial) or self._has_parts(read.args):
            self.spoil()

    def called(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        outcome: object,
    ) -> None:
        given = tuple(args), dict(kwargs)
        if self.is_spoiled or not self._has_parts(given):
            return
        count = len(self.forms.parts)
        self._add(partial(_call, function), given, outcome, False)
        # A form leaves out the elements of a tensor, and those of a new one are constants.
        if any(hasattr(part, "dtype") for part in self.forms.parts[count:]):
            self.spoil()


def _recall(key: Hashable) -> Value:
    return stage().recall(key)


def _read(place: Place) -> Value:
    if place.key in session().outside.state:
        raise Unusual
    return session().outside.read(place)


def _index_type(place: Place) -> Value:
    if place.key in session().outside.state or place.name not in vars(place.owner):
        raise Unusual
    return type(outside().read_index(place))


def _item(items: ListObject, place: Place) -> Value:
    if (item := outside().item_at_index(items, place)) is MISSING:
        raise Unusual
    return item


def _require(kind: type[guards.Condition], subject: object) -> Value:
    return tuple(session().outside.require(kind, subject).seen)


def _lift(name: str, is_watched: bool, value: object) -> Value:
    return session().outside.lift(value, name, is_watched=is_watched)


def _call(
    function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> Value:
    try:
        return stand_ins.run_now(function, args, kwargs)
    except Raises:
        raise Unusual from None


class _Listener:
    """Tells the recorders of the functions that run when compiling, and then the cache."""

    def __init__(self, recorders: list[Recorder], other: reads.Listener | None) -> None:
        self._recorders, self._other = recorders, other

    def condition(self, condition: guards.Condition) -> None:
        if self._other is not None:
            self._other.condition(condition)

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        outcome: object,
    ) -> None:
        for recorder in self._recorders:
            recorder.called(function, args, kwargs, outcome)
        if self._other is not None:
            self._other.call(function, args, kwargs, outcome)

    def state(self, graph: object, entries: Mapping[str, StateEntry]) -> None:
        if self._other is not None:
            self._other.state(graph, entries)

    def give_up(self, reason: str) -> None:
        stage().spoil_records()
        if self._other is not None:
            self._other.give_up(reason)


class RecordingOutside(Outside):
    """The `Outside` that tells the calls being recorded what they read."""

    def __init__(self) -> None:
        super().__init__()
        self._recorders: list[Recorder] = []

    @contextmanager
    def recording(self, recorder: Recorder) -> Iterator[None]:
        listener, here = reads.LISTENER.get(), stage()
        if not self._recorders:
            listener = _Listener(self._recorders, listener)
        token = reads.LISTENER.set(listener)
        self._recorders.append(recorder)
        here.recorders.append(recorder)
        try:
            yield
        finally:
            here.recorders.pop()
            self._recorders.pop()
            reads.LISTENER.reset(token)

    def _unrecorded(self, answer: Callable[[], T]) -> T:
        """Answer a question without recording those that it leads to, which it asks each time."""
        recorders = self._recorders[:]
        self._recorders.clear()
        try:
            return answer()
        finally:
            self._recorders += recorders

    def _spoil(self) -> None:
        for recorder in self._recorders:
            recorder.spoil()

    def read(self, place: Place) -> Value:
        if not self._recorders:
            return super().read(place)
        if place.key in self.state:
            self._spoil()
        answer = self._unrecorded(partial(super().read, place))
        for recorder in self._recorders:
            recorder.read_place(place, answer)
        return answer

    def read_index(self, place: Place) -> Value:
        """The int that a module holds here, on which the calls being recorded do not depend."""
        index = self._unrecorded(partial(super().read, place))
        for recorder in self._recorders:
            recorder.read_index(place)
        return index

    def item_at_index(self, items: Value, place: Place) -> Value:
        """`items[index]` for such an int, or MISSING if they would have to depend on the int."""
        if not isinstance(items, ListObject) or items.cls is not list or items.was_moved:
            return MISSING
        content, index = heap.held_at(stage().node, (items, CONTENT)), self.read_index(place)
        if not (isinstance(content, tuple) and type(index) is int and 0 <= index < len(content)):
            return MISSING
        if not all(recorder.can_index(items, content) for recorder in self._recorders):
            return MISSING
        for seen in heap.READS:
            seen.add((items, CONTENT))
        for recorder in self._recorders:
            recorder.indexed(items, place, content[index])
        return content[index]

    def id_of(self, value: object) -> int:
        """`id(value)`, on which the calls being recorded then depend."""
        for recorder in self._recorders:
            recorder.asked_id(value)
        return id(value)

    def lacks_id(self, keys: Collection[Hashable], module: object) -> bool:
        """`id(module) not in keys`. If so, the calls being recorded do not depend on the id."""
        if id(module) in keys:
            return False
        for recorder in self._recorders:
            recorder.missed_id(keys, module)
        return True

    def require(self, kind: type[guards.Condition], subject: object) -> guards.Condition:
        condition = super().require(kind, subject)
        for recorder in self._recorders:
            recorder.required(condition)
        return condition

    def lift(self, value: object, name: str = "", *, is_watched: bool = False) -> Value:  # type: ignore[override]
        if not self._recorders:
            return super().lift(value, name, is_watched=is_watched)
        answer = self._unrecorded(partial(super().lift, value, name, is_watched=is_watched))
        for recorder in self._recorders:
            recorder.lifted(value, name, is_watched, answer)
        return answer

    def guard(self, key: Hashable, read: Callable[[], list[object]]) -> None:
        super().guard(key, read)
        for recorder in self._recorders:
            recorder.guarded(read)

    def assign(self, place: Place, value: Value) -> None:
        self._spoil()
        super().assign(place, value)

    def at_root(self, op: ops.ValueOp) -> Tensor:
        self._spoil()
        return super().at_root(op)

    def source_tensor(self, value: SSAValue) -> "torch.Tensor | None":
        # Its callers follow a tensor back through the graph, further than a form does.
        self._spoil()
        return super().source_tensor(value)

    def source_of(self, container: HeapObject) -> object:
        self._spoil()
        return super().source_of(container)


def outside() -> RecordingOutside:
    return expect(RecordingOutside, session().outside)
