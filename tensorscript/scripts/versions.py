"""The versions that a live program has compiled, and the choice among them for a call."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime.fast_call import decline
from tensorscript.driver.capture import finished
from tensorscript.frontend.core.state.live_objects import part_of
from tensorscript.frontend.core.state.places import Place, StateEntry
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
from tensorscript.ir.signature.marshal import Marshal, is_torch_tensor
from tensorscript.ir.signature.schema import Call, Parameter, Runner, Signature
from tensorscript.locks import new_lock
from tensorscript.passes.canonical.dce import remove_dead_code

# The least recently used ones are dropped, so that varied calls take bounded memory.
_MOST_KEPT = 64
# One whose guards fail may be right again, as after `train()` and `eval()`.
_MOST_STALE = 4
_LONGEST_KEY = 16
_CHANGES_OF_A_VARIABLE = 2

# From the weights to a call that gives NotImplemented for arguments that it does not take.
Shortcut = Callable[[Sequence[NDArray[Any]], bool], Call]


@dataclass(frozen=True)
class Executor:
    """How a live program runs its graphs, which take their weights as the last inputs."""

    name: str
    # The public function that makes such a program.
    wrap: Callable[[Any], Any]
    build: Callable[[ir.Graph, Signature], tuple[Runner, Shortcut | None]]
    # Whether building costs so much that a version should take all that it can.
    generalises: bool = False


class Specialisation:
    """One graph, ready to run on the program's own weights and state."""

    def __init__(
        self, parameters: Sequence[Parameter], translation: Translation, executor: Executor
    ) -> None:
        self.parameters, self.translation = parameters, translation
        graph = translation.graph
        remove_dead_code(finished(graph))
        self.schema, self.guards = graph.schema, translation.guards
        self._runner, self._shortcut = executor.build(with_weights_as_inputs(graph), self.schema)
        self.has_shortcut = self._shortcut is not None
        self.shortcut: Call = decline
        self._bind()

    def _bind(self) -> None:
        """Take the memory that the weights have now."""
        arrays = self.translation.graph.weights
        tensors = {key: it.subject for key, (it, _) in self.translation.weights.items()}
        arrays |= {key: part_of(tensors[key], self.translation.weights[key][1]) for key in arrays}
        self.translation.graph.state = self.state()
        self._weights = [(array, tensors[key]) for key, array in arrays.items()]
        if self._shortcut is not None:
            is_tracked = any(getattr(it, "requires_grad", False) for it in tensors.values())
            self.shortcut = self._shortcut(list(arrays.values()), is_tracked)
        # This comes last, so that no other thread finds the new guards with the old weights.
        self.guards.arm()

    def is_current(self) -> bool:
        """Whether the graph is right for the program as it is. If so, it is made ready for it."""
        if self.guards.hold():
            return True
        if is_rebound := self.guards.rebind():
            self._bind()
        return is_rebound

    def state(self) -> dict[str, Any]:
        changed = self.translation.changed
        return {
            name: changed[name].subject if name in changed else entry.get()
            for name, entry in self.translation.state.items()
        }

    @property
    def graph(self) -> Graph:
        """A copy, with the program's own weights and state."""
        graph = Graph.of(self.translation.graph).copy()
        graph.state = self.state()
        return graph

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
        """A call that is ready to run. It raises ArgumentError if the arguments do not fit."""
        marshal, before, weights = Marshal(), self.state(), self._weights
        state = dict(before)
        marshal.add_weights(weights)
        leaves = self.schema.flatten(marshal, self.schema.bind(args, kwargs), state)

        def with_weights(given: list[Any]) -> Sequence[Any]:
            return self._runner([*given, *(array for array, _ in weights)])

        def run() -> Any:
            try:
                return self.schema.run_flat(marshal, with_weights, leaves)
            finally:
                for name, entry in self.translation.state.items():
                    if entry.place is not None and state[name] is not before[name]:
                        entry.place.set(state[name])

        return run


class Specialisations:
    def __init__(self, program: Any, executor: Executor) -> None:
        self._program, self.executor = program, executor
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
        """Calls that have state take turns."""
        is_alone = len(self.kept) == 1
        found = self.latest if is_alone else self._by_types.get(_types_of(args, kwargs))
        if found is not None and found.has_shortcut and found.guards.hold():
            result = found.shortcut(args, kwargs)
            if result is not NotImplemented:
                self.latest = found
                return result
        futures.wait_for_arguments(args, kwargs)
        with self._lock:
            found, ready = self._choose(args, kwargs)
            ready = ready or found.prepare(args, kwargs)
            if found.translation.state:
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
        """Those that are right for the program as it is, and then the latest."""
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
                ready = found.prepare(args, kwargs)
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
        for found in stale if self.executor.generalises else ():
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
        return Specialisation(parameters, translation, self.executor)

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
        if self.executor.generalises:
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
