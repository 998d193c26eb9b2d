"""The versions that a live program has compiled, and the choice among them for a call."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorscript.backends.runtime.fast_call import decline
from tensorscript.driver.capture import announced
from tensorscript.frontend.core.state.places import Place, StateEntry
from tensorscript.frontend.core.state.readings import part_of
from tensorscript.frontend.core.state.session import Speculation
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.translate import Translation, translate
from tensorscript.graphs.graph import Graph
from tensorscript.ir import graph as ir
from tensorscript.ir.edit.weight_inputs import with_weights_as_inputs
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import is_module
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.schema import Call, Executor, Parameter
from tensorscript.locks import new_lock
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.runtime.executable import Executable, fast_calls
from tensorscript.runtime.state import State

# The least recently used ones are dropped, so that varied calls take bounded memory.
_MOST_KEPT = 64
# One whose guards fail may be right again, as after `train()` and `eval()`.
_MOST_STALE = 4
_LONGEST_KEY = 16
_CHANGES_OF_A_VARIABLE = 2


@dataclass(frozen=True)
class Mode:
    """How a live program runs its graphs: as `ts.script` does, or as `ts.jit` does."""

    name: str
    # The public function that makes such a program.
    wrap: Callable[[Any], Any]
    # The graph that it is given takes its weights as the last inputs.
    build: Callable[[ir.Graph], Executor]
    # Whether building costs so much that a version should take all that it can.
    generalises: bool = False


class Specialisation:
    """One version of a live program: a graph, its guards, and what runs it."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        translation: Translation,
        mode: Mode,
        lock: threading.RLock,
    ) -> None:
        self.parameters, self.translation = parameters, translation
        graph = translation.graph
        remove_dead_code(announced(graph))
        self.schema, self.guards = graph.schema, translation.guards
        executor = mode.build(with_weights_as_inputs(graph))
        access = partial(_read_state, translation), partial(_write_state, translation)
        state = State(self.schema.state, *access, lock)
        self.executable = Executable(self.schema, executor, state, passes_weights=True)
        self._fast_calls = fast_calls(executor, self.schema)
        self.has_shortcut, self.has_state = self._fast_calls is not None, bool(state)
        self._bind()

    def _bind(self) -> None:
        """Take the memory that the weights have now."""
        graph, sources = self.translation.graph, self.translation.weights
        graph.weights |= {k: part_of(sources[k][0].subject, sources[k][1]) for k in graph.weights}
        graph.state = self.executable.state.read()
        weights = [(array, sources[key][0].subject) for key, array in graph.weights.items()]
        self.executable = replace(self.executable, weights=weights)
        # It gives NotImplemented for arguments that it does not take.
        self.shortcut: Call = self.executable.fast_call(self._fast_calls, decline)
        # This comes last, so that no other thread finds the new guards with the old weights.
        self.guards.arm()

    def is_current(self) -> bool:
        """Whether the version's guards hold, if need be once it is bound to new values."""
        if self.guards.hold():
            return True
        if is_rebound := self.guards.rebind():
            self._bind()
        return is_rebound

    @property
    def graph(self) -> Graph:
        """A copy, with the program's own weights and state."""
        graph = Graph.of(self.translation.graph).copy()
        graph.state = self.executable.state.read()
        return graph


def _read_state(translation: Translation) -> dict[str, Any]:
    changed = translation.changed
    return {
        name: changed[name].subject if name in changed else entry.get()
        for name, entry in translation.state.items()
    }


def _write_state(translation: Translation, name: str, value: Any) -> None:
    if (place := translation.state[name].place) is not None:
        place.set(value)


class Specialisations:
    """The cache of a live program's versions. A call takes one whose guards hold, or adds one."""

    def __init__(self, program: Any, mode: Mode) -> None:
        self._program, self.mode = program, mode
        # The most recently chosen one is last.
        self.kept: list[Specialisation] = []
        self.latest: Specialisation | None = None
        # The one that last took arguments of these types.
        self._by_types: dict[Hashable, Specialisation] = {}
        # How often a number that the program reads has made it compile again, by place.
        self._changes: Counter[Hashable] = Counter()
        self._variables: dict[Hashable, Place] = {}
        self._lock = new_lock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the version for these arguments. Calls that have state take turns."""
        is_alone = len(self.kept) == 1
        found = self.latest if is_alone else self._by_types.get(_types_of(args, kwargs))
        if found is not None and found.has_shortcut:
            if found.has_state:
                # Another version's call may change what the guards read.
                with self._lock:
                    result = found.shortcut(args, kwargs) if found.guards.hold() else NotImplemented
            else:
                result = found.shortcut(args, kwargs) if found.guards.hold() else NotImplemented
            if result is not NotImplemented:
                self.latest = found
                return result
        futures.wait_for_arguments(args, kwargs)
        with self._lock:
            found, ready = self._choose(args, kwargs)
            ready = ready or found.executable.prepare(args, kwargs)
            if found.has_state:
                return ready()
        return ready()

    def find(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        futures.wait_for_arguments(args, kwargs)
        with self._lock:
            return self._choose(args, kwargs)[0]

    def add(self, parameters: Sequence[Parameter]) -> None:
        with self._lock:
            self.latest = self._build(parameters, {})
            self.kept.append(self.latest)

    def current(self) -> list[Specialisation]:
        """The versions that are right for the program as it is, and then the latest."""
        with self._lock:
            found = [it for it in self.kept if it.is_current() and it is not self.latest]
            return [*found, self.latest] if self.latest else found

    def _choose(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, Callable[[], Any] | None]:
        """Trying a specialisation that is kept also prepares its call."""
        key = _types_of(args, kwargs)
        stale: list[Specialisation] = []
        likely, ready = self._by_types.get(key), None
        for found in dict.fromkeys(filter(None, (likely, *reversed(self.kept)))):
            if not found.is_current():
                stale.append(found)
                continue
            with contextlib.suppress(ArgumentError):
                ready = found.executable.prepare(args, kwargs)
                break
        else:
            self._note_changes(stale[:1])
            found = self._for_call(args, kwargs)
            self.kept = [it for it in self.kept if it not in stale[_MOST_STALE:]][1 - _MOST_KEPT :]
            self._by_types = {k: it for k, it in self._by_types.items() if it in self.kept}
        if len(self._by_types) > _MOST_KEPT * _MOST_KEPT:
            self._by_types = {}
        self.kept = [*(it for it in self.kept if it is not found), found]
        self.latest = self._by_types[key] = found
        return found, ready

    def _note_changes(self, stale: Sequence[Specialisation]) -> None:
        """A number that keeps changing, such as a step count, is passed with the state."""
        for found in stale if self.mode.generalises else ():
            for place in found.guards.changed_numbers():
                self._changes[place.key] += 1
                if self._changes[place.key] == _CHANGES_OF_A_VARIABLE:
                    self._variables[place.key] = place

    def _build(
        self, parameters: Sequence[Parameter], variables: dict[Hashable, Place]
    ) -> Specialisation:
        speculation = Speculation(
            state={key: StateEntry(it.name, it) for key, it in variables.items()}
        )
        translation = translate(self._program, parameters, speculation, is_live=True)
        return Specialisation(parameters, translation, self.mode, self._lock)

    def _for_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        exact = signatures.parameters_for(self._program, [(args, kwargs)])
        general = [it for it in self._more_general(exact) if it != exact]
        for parameters in [*general, exact] if self._variables else ():
            with contextlib.suppress(CompileError):
                return self._build(parameters, self._variables)
        self._variables = {}
        for parameters in general:
            with contextlib.suppress(CompileError):
                return self._build(parameters, {})
        return self._build(exact, {})

    def _more_general(self, exact: Sequence[Parameter]) -> Iterator[list[Parameter]]:
        if self.mode.generalises:
            yield [replace(it, spec=specs.of_any_size(it.spec)) for it in exact]
        # A size that has changed once is likely to change again, so it becomes dynamic.
        candidates = (_with_dynamic_sizes(exact, other.parameters) for other in reversed(self.kept))
        if (joined := next(filter(None, candidates), None)) is not None:
            yield joined


def _types_of(args: Sequence[Any], kwargs: dict[str, Any]) -> Hashable:
    """Equal for the arguments that one version is likely to take."""
    return *kwargs, *map(_type_of, (*args, *kwargs.values()))


def _type_of(value: Any) -> object:
    cls = type(value)
    if cls in specs.SCALARS:
        return cls
    if cls is np.ndarray or is_torch_tensor(value):
        return cls, value.dtype, value.ndim
    if cls is tuple and len(value) <= _LONGEST_KEY:
        return tuple(map(_type_of, value))
    return id(value) if is_module(value) else cls


def _with_dynamic_sizes(
    new: Sequence[Parameter], old: Sequence[Parameter]
) -> list[Parameter] | None:
    """The parameters that take both, if they differ only in sizes."""
    if len(new) != len(old):
        return None
    joined = [replace(a, spec=specs.join(a.spec, b.spec)) for a, b in zip(new, old, strict=True)]
    same = all(len(a.spec.leaves) == len(b.spec.leaves) for a, b in zip(joined, new, strict=True))
    return joined if same else None
