"""The versions that a live program has compiled, and the choice among them for a call."""

import contextlib
import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorscript.backends.runtime.fast_path.fast_call import decline
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.cache import live as cache
from tensorscript.cache.live import Bindings
from tensorscript.cache.programs import Entry
from tensorscript.cache.recordings import listening
from tensorscript.driver.devices import on_its_device
from tensorscript.driver.garbage_collection import rare_collections
from tensorscript.driver.imports import importing_compiler
from tensorscript.driver.observers import OBSERVERS
from tensorscript.frontend.core.state.guards import SameClass
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.readings import part_of
from tensorscript.frontend.entry import signatures
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients import autocast
from tensorscript.ir.signature.gradients.autograd import GradientError, backward_hooks
from tensorscript.ir.signature.gradients.recording import Differentiator, Source
from tensorscript.ir.signature.gradients.training_calls import training_calls
from tensorscript.ir.signature.inference import is_module
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.placement import (
    PLACEMENT,
    NeedsGpu,
    Placement,
    is_for_gpu,
    placement_of,
)
from tensorscript.ir.signature.schema import Call, Executor, Parameter
from tensorscript.ir.signature.torch_arrays import readable
from tensorscript.locks import new_lock
from tensorscript.runtime.executable import Executable, fast_calls
from tensorscript.runtime.state import State

if TYPE_CHECKING:
    from tensorscript.graphs.graph import Graph
    from tensorscript.ir import graph as ir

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
    # Native code costs so much to build that it is cached, and a version takes all that it can.
    is_native: bool = False
    # The only sizes that vary, where the caller knows them.
    dynamic: signatures.Dynamic | None = None


class Specialisation:
    """One version of a live program: a graph, its guards, and what runs it."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        bindings: Bindings,
        executor: Executor,
        graph: "Callable[[], ir.Graph]",
        lock: threading.RLock,
    ) -> None:
        """`graph` gives the graph without its weights, which one from the cache must parse."""
        self.parameters, self._bindings, self._graph = parameters, bindings, graph
        self.schema, self.guards = bindings.schema, bindings.guards
        access = partial(_read_state, bindings), partial(_write_state, bindings)
        state = State(self.schema.state, *access, lock)
        source = partial(
            _derivatives, graph, bindings, is_native=isinstance(executor, NativeRunner)
        )
        self._modules: list[Any] = []
        check = partial(_require_no_hooks, self.schema.name, self._modules)
        differentiator = Differentiator(source, check)
        self.executable = Executable(
            self.schema,
            executor,
            state,
            passes_weights=True,
            differentiator=differentiator,
            watch=self.guards.watch,
        )
        self.placement = PLACEMENT.get() or Placement()
        if self.placement.gpu is None:
            self._fast_calls = fast_calls(executor, self.schema)
        else:
            from tensorscript.runtime import on_gpu

            is_direct = not self.placement.has_host_tensors
            self.executable, self._fast_calls = on_gpu.on_gpu(self.executable, is_direct=is_direct)
        self.has_shortcut, self.has_state = self._fast_calls is not None, bool(state)
        self.uses_autocast_cache = bool(self.schema.cached_casts or self.schema.clears_casts)
        self._bind()

    def _bind(self) -> None:
        """Take the memory that the weights have now."""
        sources = self._bindings.weights.values()
        weights = [(part_of(it.subject, suffix), it.subject) for it, suffix in sources]
        self.executable = replace(self.executable, weights=weights)
        # It gives NotImplemented for arguments that it does not take.
        is_free = not self.has_state and self.placement.gpu is None
        rest: Call = partial(_general_call, self.executable) if is_free else decline
        executor, differentiator = self.executable.executor, self.executable.differentiator
        if is_free and differentiator and _gives_new_tensors(executor):
            rest = training_calls(self.schema, differentiator, weights, rest)
        self.shortcut: Call = self.executable.fast_call(self._fast_calls, rest)
        conditions = (it for it in self.guards.conditions if type(it) is SameClass)
        self._modules[:] = [it.subject for it in conditions if is_module(it.subject)]
        if self.uses_autocast_cache:
            named, names = self._bindings.weights, self.schema.cached_casts
            self._cast_weights = autocast.Leaves(
                (it, named[it][0].subject) for it in names if it in named
            )
            self._cast_inputs = [it for it in names if it not in named]
            self.shortcut = partial(self._checked, self.shortcut)
        # This comes last, so that no other thread finds the new guards with the old weights.
        self.guards.arm()

    def _checked(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with contextlib.suppress(ArgumentError):
            self.check_autocast_cache(args, kwargs)
        return call(args, kwargs)

    def check_autocast_cache(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Refuse a call in which PyTorch would use a weight's old value from the caller's block."""
        if not autocast.is_in_block():
            return
        schema, torch = self.schema, sys.modules["torch"]
        if schema.clears_casts:
            torch.clear_autocast_cache()
            return
        given = zip(schema.parameters, schema.bind(args, kwargs), strict=True)
        named = {it.name: value for it, value in given} | _read_state(self._bindings)
        names = filter(named.__contains__, self._cast_inputs)
        found = [(name, it) for name in names for it in autocast.tensors_in(named[name], set())]
        autocast.require_fresh(self._cast_weights, autocast.Leaves(found))

    def is_current(self) -> bool:
        """Whether the version's guards hold, if need be once it is bound to new values."""
        if self.guards.hold():
            return True
        if is_rebound := self.guards.rebind():
            self._bind()
        return is_rebound

    @property
    def graph(self) -> "Graph":
        """A copy, with the program's own weights and state."""
        from tensorscript.graphs.graph import Graph

        graph = Graph.of(self._graph()).copy()
        arrays = (readable(array) for array, _ in self.executable.weights)
        graph.weights = dict(zip(self._bindings.weights, arrays, strict=True))
        graph.state = self.executable.state.read()
        return graph


def _derivatives(graph: "Callable[[], ir.Graph]", bindings: Bindings, *, is_native: bool) -> Source:
    from tensorscript.scripts import compiling

    return compiling.derivatives_of(graph(), bindings.weights, is_native=is_native)


def _gives_new_tensors(executor: Executor) -> bool:
    found = executor.code.metadata if isinstance(executor, NativeRunner) else {}
    return bool(found.get("has_own_results")) and set(found["passed_back"]) == {None}


def _general_call(executable: Executable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a call that only the fast path declines, such as one that autograd records."""
    try:
        ready = executable.prepare(args, kwargs)
    except ArgumentError:
        return NotImplemented
    return ready()


def _require_no_hooks(name: str, modules: Sequence[Any]) -> None:
    hooked = [it for it in modules if it._backward_hooks or it._backward_pre_hooks] or modules[:1]
    if hooked and backward_hooks(hooked[0]):
        raise GradientError(
            f"a {type(hooked[0]).__name__} in {name}() has a backward hook, which compiled code "
            "cannot run. Remove it, or make it an autograd.Function."
        )


def _read_state(bindings: Bindings) -> dict[str, Any]:
    changed = bindings.changed
    return {
        name: changed[name].subject if name in changed else entry.get()
        for name, entry in bindings.state.items()
    }


def _write_state(bindings: Bindings, name: str, value: Any) -> None:
    if (place := bindings.state[name].place) is not None:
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
            if found.uses_autocast_cache:
                found.check_autocast_cache(args, kwargs)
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
            if found.placement.gpu is not None and not found.placement.takes((args, kwargs)):
                continue
            with contextlib.suppress(ArgumentError):
                ready = found.executable.prepare(args, kwargs)
                break
        else:
            self._note_changes(stale[:1])
            found = self._placed(args, kwargs)
            self.kept = [it for it in self.kept if it not in stale[_MOST_STALE:]][1 - _MOST_KEPT :]
            self._by_types = {k: it for k, it in self._by_types.items() if it in self.kept}
        if len(self._by_types) > _MOST_KEPT * _MOST_KEPT:
            self._by_types = {}
        self.kept = [*(it for it in self.kept if it is not found), found]
        self.latest = self._by_types[key] = found
        return found, ready

    def _note_changes(self, stale: Sequence[Specialisation]) -> None:
        """A number that keeps changing, such as a step count, is passed with the state."""
        for found in stale if self.mode.is_native else ():
            for place in found.guards.changed_numbers():
                self._changes[place.key] += 1
                if self._changes[place.key] == _CHANGES_OF_A_VARIABLE:
                    self._variables[place.key] = place

    def _build(
        self,
        parameters: Sequence[Parameter],
        variables: dict[Hashable, Place],
        *,
        is_optional: bool = False,
    ) -> Specialisation:
        """A new version. If it `is_optional`, nobody reads why it is refused."""
        program, entry = self._program, None
        with rare_collections():
            if self.mode.is_native and not variables and not OBSERVERS and not is_for_gpu():
                entry = Entry.of(lambda: ("jit", program, tuple(parameters)))
            if entry is not None and (found := cache.load(entry)) is not None:
                bindings, code = found
                graph = functools.cache(partial(_parsed, bindings))
                return Specialisation(parameters, bindings, NativeRunner(code), graph, self._lock)
            if entry is not None and is_optional and cache.was_refused(entry):
                raise CompileError("the cache says that the program does not take these types")
            return self._compile(parameters, variables, entry, is_optional=is_optional)

    def _compile(
        self,
        parameters: Sequence[Parameter],
        variables: dict[Hashable, Place],
        entry: Entry | None,
        *,
        is_optional: bool,
    ) -> Specialisation:
        # This imports the compiler, which a hit does without.
        with importing_compiler():
            from tensorscript.scripts import compiling

        try:
            with listening(entry.recorder if entry else None):
                graph, bindings = compiling.translated(self._program, parameters, variables)
        except CompileError:
            if entry is not None and is_optional:
                cache.store_refusal(entry)
            raise
        executor, key = compiling.executor_of(graph, bindings, is_native=self.mode.is_native)
        if entry is not None and key is not None:
            cache.store(entry, replace(bindings, text=graph.text(locations=True)), key)
        graph.weights, graph.state = {}, {}
        return Specialisation(parameters, bindings, executor, lambda: graph, self._lock)

    def _placed(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        """A new version for the call. It runs on the GPU that the call or the program uses."""
        placement = placement_of((args, kwargs))
        if self.mode.is_native:
            return on_its_device(placement, None, lambda _: self._for_call(args, kwargs))
        if placement.gpu is not None:
            raise NeedsGpu(f"an argument is on cuda:{placement.gpu}")
        return self._for_call(args, kwargs)

    def _for_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        exact = signatures.parameters_for(self._program, [(args, kwargs)])
        try:
            return self._for_parameters(exact)
        except CompileError:
            narrow = signatures.parameters_for(self._program, [(args, kwargs)], is_narrow=True)
            if [it.spec for it in narrow] != [it.spec for it in exact]:
                with contextlib.suppress(CompileError):
                    return self._for_parameters(narrow)
            raise

    def _for_parameters(self, exact: list[Parameter]) -> Specialisation:
        general = [it for it in self._more_general(exact) if it != exact]
        for parameters in [*general, exact] if self._variables else ():
            with contextlib.suppress(CompileError):
                return self._build(parameters, self._variables)
        self._variables = {}
        for parameters in general:
            with contextlib.suppress(CompileError):
                return self._build(parameters, {}, is_optional=True)
        return self._build(exact, {})

    def _more_general(self, exact: Sequence[Parameter]) -> Iterator[list[Parameter]]:
        if self.mode.dynamic is not None:
            yield signatures.with_dynamic(exact, self.mode.dynamic)
        elif self.mode.is_native:
            yield [replace(it, spec=specs.of_any_size(it.spec)) for it in exact]
        # A size that has changed once is likely to change again, so it becomes dynamic.
        candidates = (_with_dynamic_sizes(exact, other.parameters) for other in reversed(self.kept))
        if (joined := next(filter(None, candidates), None)) is not None:
            yield joined


def _parsed(cached: Bindings) -> "ir.Graph":
    """The graph of a version that came from the cache."""
    from tensorscript.ir.graph import Graph

    return replace(Graph.parse(cached.text), schema=cached.schema, is_trusted=True)


def _types_of(args: Sequence[Any], kwargs: dict[str, Any]) -> Hashable:
    """Equal for the arguments that one version is likely to take."""
    return *kwargs, *map(_type_of, (*args, *kwargs.values()))


def _type_of(value: Any) -> object:
    cls = type(value)
    if cls in specs.SCALARS:
        return cls
    if cls is np.ndarray or is_torch_tensor(value):
        return cls, value.dtype, value.ndim, cls is np.ndarray or value.is_cpu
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
