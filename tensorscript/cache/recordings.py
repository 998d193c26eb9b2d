"""Records what the front end reads while it translates, and reads the same in another process.

A recording is a list of steps, each a guard or a call, and one hash of all that they gave. Where
the steps give the same hash, translating again would give the same graph.
"""

import functools
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.cache.descriptions import Description, Indescribable, is_value
from tensorscript.cache.fingerprints import elements_digest
from tensorscript.cache.references import decode, encode
from tensorscript.frontend.core.state import guards, reads
from tensorscript.frontend.core.state.guards import Condition
from tensorscript.frontend.core.state.places import UNBOUND, Guard, Place, StateEntry
from tensorscript.frontend.core.state.readings import as_array
from tensorscript.ir.objects.wrapped_containers import is_written_in_python
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, arrays_in

Step = list[Any]
StateEntries = Mapping[str, StateEntry]

_CALL = "call"
_CHECK_LENGTH = 16
# `transformers` only compares this with what `hash` gives, and a call of that is a step.
_STORED_HASHES = ("_original_object_hash",)
_OF_THE_PROCESS = ("hash", "__hash__", "id")
_C_FUNCTIONS = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)


class Reading:
    """What a process shows of a program: its roots, and what each step gives."""

    def __init__(self, roots: Description) -> None:
        self.description = roots.copy()
        # By id, the tensors that the program reads.
        self._tensors: dict[int, object] = {}

    def encode(self, value: object) -> Any:
        return encode(value, self.description)

    def decode(self, data: Any) -> Any:
        return decode(data, self.description)

    def _add_condition(self, condition: Condition) -> None:
        subject: Any = condition.subject
        seen = subject.seen if isinstance(subject, Guard) else condition.seen
        is_of_module = isinstance(subject, Place) and isinstance(subject.owner, types.ModuleType)
        if is_of_module and seen[0] is UNBOUND:
            # A package may bind a name only once it is asked for it, as the compiler may have.
            with warnings.catch_warnings(action="ignore"):
                seen = [getattr(subject.owner, subject.name, UNBOUND)]
        elif isinstance(subject, Place) and subject.name in _STORED_HASHES:
            seen = [type(it) for it in seen]
        elif isinstance(condition, guards.SameLayout):
            self._tensors[id(subject)] = subject
        elif isinstance(subject, set):
            seen = []  # it was described in an order that all processes share
        self.description.add(tuple(seen))

    def _add_outcome(self, outcome: object) -> None:
        if isinstance(outcome, Exception):
            outcome = type(outcome), str(outcome)
        # A tensor that a call gives becomes a constant.
        self.description.add_with_elements(outcome)

    def _sealed(self, state: StateEntries) -> str:
        """The hash of all the steps, of the state's types, and of which tensors share memory."""
        arrays = [as_array(it) for it in self._tensors.values()]
        for name, entry in state.items():
            if (value := entry.get()) is not UNBOUND:
                self.description.add((name, spec := spec_of(value)))
                arrays += arrays_in(Marshal().flatten(spec, value))
        self.description.add(_overlaps(arrays))
        return self.description.digest()

    def weights_digest(self, state: StateEntries) -> str:
        """The hash of the elements of the tensors that the program reads and does not change."""
        changing = {id(entry.get()) for entry in state.values()}
        return elements_digest(
            as_array(t) for key, t in self._tensors.items() if key not in changing
        )


def _overlaps(arrays: Sequence[NDArray[Any]]) -> tuple[tuple[int, int], ...]:
    """For each array, the lowest of those that it overlaps, and its distance from that."""
    found, first, start, end = {}, 0, 0, 0
    spans = sorted((byte_bounds(it), n) for n, it in enumerate(arrays) if it.size)
    for (low, high), number in spans:
        if low >= end:
            first, start = number, low
        found[number], end = (first, low - start), max(end, high)
    return tuple(found[number] for number in sorted(found))


class Replay(Reading):
    """Takes the steps of a recording. It raises an exception where this process cannot."""

    def __init__(self, roots: Description, recording: Mapping[str, Any]) -> None:
        super().__init__(roots)
        self._steps: list[Step] = recording["steps"]
        for step in self._steps:
            if step[0] == _CALL:
                self._call(*step[1:])
            else:
                self._add_condition(self._condition(step))
        self.state: dict[str, StateEntry] = {
            key: StateEntry(name, place and Place(*place), fixed)
            for key, name, place, fixed in self.decode(recording["state"])
        }
        if self._sealed(self.state) != recording["digest"]:
            raise LookupError("the program differs")

    def _call(self, check: str, call: Any) -> None:
        function, args, kwargs = self.decode(call)
        # Only the call that translating would make next may run.
        if not self.description.digest().startswith(check):
            raise LookupError("the program differs")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                outcome = function(*args, **dict(kwargs))
                outcome = tuple(outcome) if isinstance(outcome, Iterator) else outcome
        except Exception as error:
            outcome = error
        self._add_outcome(outcome)

    def _condition(self, step: Step) -> Condition:
        kind: type[Condition] = vars(guards)[step[0]]
        subject = self.decode(step[1])
        if kind is guards.SameReading:
            read = functools.partial(*subject)
            return kind(Guard(read, read()))
        return kind(Place(*subject) if kind is guards.SameBinding else subject)

    def condition_at(self, number: int) -> Condition:
        """The guard of one step, on this process's objects."""
        return self._condition(self._steps[number])


class Recorder(Reading):
    """The `Listener` that makes a recording. It gives up on what it cannot record."""

    def __init__(self, roots: Description) -> None:
        super().__init__(roots)
        self.failure: str | None = None
        self._steps: list[Step] = []
        self._numbers: dict[object, int] = {}
        # By id: each condition with its step, and each graph with its state.
        self._conditions: dict[int, tuple[Condition, int | None]] = {}
        self._states: dict[int, tuple[object, StateEntries]] = {}
        self._own_tables: dict[int, object] = {}

    def give_up(self, reason: str) -> None:
        self.failure = self.failure or reason

    def _attempt(self, record: Callable[..., None], *details: object) -> None:
        if self.failure is None:
            try:
                record(*details)
            except Exception as error:
                self.give_up(f"{type(error).__name__}: {error}")

    def condition(self, condition: Condition) -> None:
        self._attempt(self._record_condition, condition)

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        outcome: object,
    ) -> None:
        if not _is_self_contained(function, (*args, *kwargs.values()), outcome):
            self._attempt(self._record_call, (function, tuple(args), (*kwargs.items(),)), outcome)

    def state(self, graph: object, entries: StateEntries) -> None:
        self._states[id(graph)] = graph, entries

    def _record_condition(self, condition: Condition) -> None:
        kind, subject = type(condition), condition.subject
        if vars(guards).get(kind.__name__) is not kind:
            raise Indescribable(f"a guard of the kind {kind.__name__}")
        owner = subject.owner if isinstance(subject, Place) else subject
        is_of_object = kind not in (guards.SameAnswer, guards.SameReading)
        if is_of_object and self.description.number_of(owner) is None and self._is_fixed(owner):
            self._own_tables |= {id(it): it for it in _nested(condition.seen)}
            self._conditions[id(condition)] = condition, None
            return
        if isinstance(subject, Place):
            subject = _parts_of_place(subject)
        elif isinstance(subject, Guard):
            read = functools.partial(subject.read)
            if read.keywords:
                raise Indescribable(f"the guard {read}")
            subject = read.func, *read.args
        step = [kind.__name__, self.encode(subject)]
        # Each attempt at a graph reads the same again. Only a cached property may have changed.
        key = repr(step), id(condition.seen[0]) if kind is guards.SameBinding else None
        if key not in self._numbers:
            self._numbers[key] = len(self._steps)
            self._steps.append(step)
            self._add_condition(condition)
        self._conditions[id(condition)] = condition, self._numbers[key]

    def _is_fixed(self, value: object) -> bool:
        """Whether it is a constant, or a part of the compiler, which its fingerprint covers."""
        # The cells of any function but ours were numbered with it.
        if is_value(value) or type(value) in (tuple, slice, types.CellType) or _is_ours(value):
            return True
        if id(value) not in self._own_tables and type(value) in (dict, list, set, frozenset):
            ours = (
                it for name, it in list(sys.modules.items()) if name.startswith("tensorscript.")
            )
            names = [it for module in ours for it in vars(module).values()]
            self._own_tables |= {id(it): it for it in _nested(names)}
        return id(value) in self._own_tables and type(value) in (dict, list, set, frozenset)

    def _record_call(self, call: object, outcome: object) -> None:
        count = len(self.description.objects)
        encoded = self.encode(call)
        is_known = len(self.description.objects) == count and repr(encoded) in self._numbers
        if is_known and all(map(self._has_met, _nested([outcome]))):
            return
        self._numbers[repr(encoded)] = len(self._steps)
        self._steps.append([_CALL, self.description.digest()[:_CHECK_LENGTH], encoded])
        self._add_outcome(outcome)

    def _has_met(self, value: object) -> bool:
        return is_value(value) or self.description.number_of(value) is not None

    def number_of(self, condition: Condition) -> int | None:
        """The step of a guard, or None if it always holds."""
        return self._conditions[id(condition)][1]

    def state_of(self, graph: object) -> StateEntries:
        return self._states[id(graph)][1]

    def recording(self, state: StateEntries) -> dict[str, Any]:
        """The JSON data that `Replay` takes."""
        if self.failure is not None:
            raise Indescribable(self.failure)
        places = tuple(
            (key, it.name, it.place and _parts_of_place(it.place), it.fixed)
            for key, it in state.items()
        )
        return {"steps": self._steps, "state": self.encode(places), "digest": self._sealed(state)}


@contextmanager
def listening(recorder: Recorder | None) -> Iterator[None]:
    token = reads.LISTENER.set(recorder)
    try:
        yield
    finally:
        reads.LISTENER.reset(token)


def _parts_of_place(place: Place) -> tuple[object, str]:
    if type(place) is not Place:
        raise Indescribable(f"a {type(place).__name__}")
    return place.owner, place.name


def _nested(values: Sequence[object]) -> Iterator[object]:
    """The values, with each tuple's items in its place."""
    for value in values:
        yield from _nested(value) if type(value) is tuple else (value,)


def _is_ours(value: object) -> bool:
    names = vars(value) if isinstance(value, types.ModuleType) else value
    if type(names) is dict:
        return "__spec__" in names and str(names.get("__name__")).startswith("tensorscript.")
    named = value if isinstance(value, type | types.FunctionType) else type(value)
    return _package_of(named) == "tensorscript"


def _package_of(named: object) -> str:
    return str(getattr(named, "__module__", "")).partition(".")[0]


def _is_self_contained(function: object, args: Sequence[object], outcome: object) -> bool:
    """Whether a call only computes with constants, or rearranges the evaluator's own values."""
    if function is slice or (args and type(args[0]) is list and outcome is None):
        return True
    is_numpy = _package_of(function) == "numpy"
    is_c_class = isinstance(function, type) and not is_written_in_python(function)
    computes = is_numpy or is_c_class or isinstance(function, (np.ufunc, *_C_FUNCTIONS))
    if not (computes and args) or getattr(function, "__name__", "") in _OF_THE_PROCESS:
        return False
    return all(map(_is_constant, args)) and (
        isinstance(outcome, Exception) or _is_constant(outcome)
    )


def _is_constant(value: Any) -> bool:
    """Whether it holds nothing of the program's. A list or an array here is a fresh one."""
    if is_value(value) or type(value) is np.ndarray:
        return True
    if isinstance(value, tuple) or type(value) in (list, set, frozenset):
        return _is_constant(type(value)) and all(map(_is_constant, value))
    if type(value) is dict:
        return all(map(_is_constant, value.items()))
    if type(value) is slice:
        return _is_constant((value.start, value.stop, value.step))
    if isinstance(value, type):
        return not is_written_in_python(value) or _package_of(value) in ("numpy", "tensorscript")
    return False
