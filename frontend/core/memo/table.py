"""Decides which calls are worth recording, and finds the record that a call can repeat."""

import types
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tensorscript.frontend.core.calls.families import family_of
from tensorscript.frontend.core.calls.stand_ins import Arguments, Keywords
from tensorscript.frontend.core.memo import records, surroundings
from tensorscript.frontend.core.memo.forms import Forms, Unusual
from tensorscript.frontend.core.memo.records import Record
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Closure, HeapObject, Value
from tensorscript.frontend.staging.packages import stands_in_for_tensors
from tensorscript.frontend.staging.registry import SourceStandIn
from tensorscript.frontend.staging.stage import MISSING, stage, tick
from tensorscript.ir.signature.inference import is_module

# A call of fewer ticks is as quick to evaluate as to repeat.
_LEAST_TICKS = 16
# A function starts with this credit. A hit adds to it, and a miss takes from it.
_CREDIT, _HIT, _MISS, _UNUSUAL = 12, 2, -1, -4
_MOST_RECORDS_OF_A_FORM = 8
# A call that takes this share of its caller's ticks is all that its caller does.
_THIN = 0.85


@dataclass
class _History:
    """The calls so far of one function, on one class of first argument."""

    # What the latest call took, or 0 if its result could not have been copied.
    ticks: int = 0
    credit: int = _CREDIT
    # By the form of the arguments and the settings.
    records: dict[Hashable, list[Record]] = field(default_factory=dict)


class Memo:
    """The records of one evaluation's calls.

    They do not outlast it, so whatever a recorded call has told the session once and for all,
    such as a guard on a global, need not be repeated.
    """

    def __init__(self) -> None:
        self._histories: dict[tuple[object, ...], _History] = defaultdict(_History)
        self._recording: list[_History] = []

    def call(
        self, closure: Closure, args: Arguments, kwargs: Keywords, evaluate: Callable[[], Value]
    ) -> Value:
        """The value of `evaluate`, which evaluates this call."""
        # One decorator's wrappers share a definition, and differ in their cells.
        cells = [id(cell) for cell in closure.cells if type(cell) is types.CellType]
        history = self._histories[closure.definition, type(args[0]) if args else None, *cells]
        if not self._is_worth_recording(history):
            started = tick()
            result = evaluate()
            history.ticks = 0 if _has_new_object(result, started) else tick() - started
            return result
        forms = Forms(surroundings.tables())
        try:
            form = forms.of((closure, tuple(args), kwargs, surroundings.settings()))
        except Unusual:
            history.credit += _UNUSUAL
            return evaluate()
        known = history.records.setdefault((form, surroundings.context(), _place(closure)), [])
        if (result := _repeated(history, known, forms)) is not MISSING:
            history.credit += _HIT
            return result
        self._recording.append(history)
        try:
            result, made = records.record(forms, evaluate)
        finally:
            self._recording.pop()
        history.credit += _UNUSUAL if made is None else _MISS
        if made is not None:
            known[:] = made, *known[: _MOST_RECORDS_OF_A_FORM - 1]
        return result

    def _is_worth_recording(self, history: _History) -> bool:
        if history.ticks < _LEAST_TICKS or history.credit <= 0:
            return False
        # Of a function and its thin wrappers, only the outermost is recorded.
        return not self._recording or history.ticks < _THIN * self._recording[-1].ticks


def note_stand_in(stand_in: Callable[..., Value], args: Arguments, kwargs: Keywords) -> None:
    """Spoil the open records if a stand-in gets a module, which it may read with no guard."""
    if not stage().recorders or isinstance(stand_in, SourceStandIn):
        return
    has_module = any(map(is_module, (*args, *kwargs.values())))
    is_tensors = has_module and stands_in_for_tensors(stand_in.__module__)
    if is_tensors and not family_of(stand_in).guards_modules:
        stage().spoil_records()


def _has_new_object(result: Value, started: int) -> bool:
    if isinstance(result, tuple):
        return any(_has_new_object(item, started) for item in result)
    return isinstance(result, HeapObject) and result.born > started


def _repeated(history: _History, known: list[Record], forms: Forms) -> Value:
    for found in list(known):
        try:
            if (result := found.repeat(forms.copy())) is not MISSING:
                return result
        except Unusual:
            known.remove(found)
            history.credit += _UNUSUAL
    return MISSING


def _place(closure: Closure) -> Hashable:
    """The user's line, which a library's operations take as their location."""
    return session().user_place() if closure.definition.is_library else None
