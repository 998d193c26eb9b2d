"""A script from an archive: its graphs, and the weights and state that they use, by name."""

import inspect
import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL, Contents
from tensorscript.backends.interpreter import Interpreter
from tensorscript.driver.build import parse_method
from tensorscript.driver.gradients import GraphSource
from tensorscript.frontend.entry.signatures import Dynamic, with_dynamic
from tensorscript.graphs.graph import Graph
from tensorscript.ir import graph as ir
from tensorscript.ir.edit.weight_inputs import with_weights_as_inputs
from tensorscript.ir.errors import ArgumentError, Error
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.examples import calls_of
from tensorscript.ir.signature.gradients.recording import Differentiator
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, is_torch_tensor
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.torch_arrays import array_of
from tensorscript.passes.hardening import require_plain_exceptions
from tensorscript.runtime.executable import Executable
from tensorscript.runtime.program import Examples, Program, ProgramSource, Request
from tensorscript.runtime.state import State

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


class LoadedMethod(ProgramSource):
    """One entry point of a loaded script, which runs on the reference interpreter."""

    def __init__(self, owner: "LoadedScript", graph: Graph) -> None:
        self._owner, self._graph, self._interpreter = owner, graph, Interpreter(graph)

    @property
    def schema(self) -> Signature:
        return self._graph.schema

    @property
    def __signature__(self) -> inspect.Signature:
        return self.schema.python

    @property
    def graph(self) -> Graph:
        """A copy of the graph, which shares the script's weights and state."""
        graph = self._graph.copy()
        graph.state = self._owner._program.state.read()
        return graph

    __tensorscript_program__ = graph

    def graph_for_examples(self, examples: Examples, dynamic: Dynamic | None) -> Graph:
        """The graph, with the sizes on which the examples agree made constant."""
        graph = self.graph
        if any(getattr(self._owner, hooks, None) for hooks in _HOOKS):
            raise ArgumentError("a loaded script's hooks cannot be compiled: remove them first")
        if not examples:
            return graph
        rows = (self.schema.bind(it.args, it.kwargs) for it in calls_of(examples))
        columns = zip(*rows, strict=True)
        given = [
            replace(parameter, spec=specs.join_all(map(spec_of, column)))
            for parameter, column in zip(self.schema.parameters, columns, strict=True)
        ]
        named = [it for it in with_dynamic(given, dynamic or {}) if it.name in (dynamic or ())]
        graph.propagate_shapes(examples, {it.name: getattr(it.spec, "dims", ()) for it in named})
        return graph

    def to_program(self, request: Request) -> Program[ir.Graph]:
        graph = self.graph_for_examples(request.examples_of_call(), request.dynamic)
        return Program.of_graphs({CALL: graph})

    @cached_property
    def _executable(self) -> Executable:
        owners = {_address(it): it for it in self._owner._weights.values()}
        weights = [(it, owners.get(_address(it), it)) for it in self._graph.weights.values()]
        graph, state = self._graph, self._owner._program.state
        gradients = Differentiator(lambda: GraphSource(with_weights_as_inputs(graph), Interpreter))
        return Executable(self.schema, self._interpreter, state, weights, differentiator=gradients)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._executable.call(args, kwargs)


class LoadedScript(ProgramSource):
    """A script from an archive. Its weights and state are attributes, at the paths they had."""

    def __init__(self, contents: Contents, load: Callable[[Source], Any]) -> None:
        """`load` is the function that opens a pickle of it."""
        assert contents.script is not None
        self._script, self._load = contents.script, load
        spec = next(iter(contents.methods.values())).signature.state
        state = State(spec, self._read_state, self._set, arrays_for_tensors=True)
        self._program = Program(contents.methods, state, contents.script)
        self.extra_files = dict(contents.extra_files)
        graphs = {name: Graph.of(parse_method(it)) for name, it in contents.methods.items()}
        for graph in graphs.values():
            if not graph.is_trusted:
                require_plain_exceptions(graph)
        self.methods = {name: LoadedMethod(self, graph) for name, graph in graphs.items()}
        # What has a path that is taken, or that leads through a value.
        self._pathless: dict[str, Any] = {}
        self._weights: dict[str, Any] = {}
        self._addresses: dict[str, int] = {}
        vars(self).update({k: v for k, v in self.methods.items() if k not in vars(self)})
        # One marshal, so that a tensor with several names is one object.
        marshal = Marshal()
        values = marshal.rebuild(self._script.tensors, iter(self._script.leaves))
        values |= marshal.rebuild(spec, iter(contents.state))
        for name, value in self._prepared(values).items():
            table, key = self._new_place(name)
            table[key] = value
            if name not in state:
                self._weights[name], self._addresses[name] = value, _address(value)

    def _prepared(self, values: dict[str, Any]) -> dict[str, Any]:
        return values

    def _child(self, owner: Any, key: str, *, make: bool) -> Any:
        """The holder of the attributes under this key, or None if there cannot be one."""
        found = vars(owner).setdefault(key, SimpleNamespace()) if make else vars(owner).get(key)
        return found if isinstance(found, SimpleNamespace) else None

    def _table(self, owner: Any, name: str) -> dict[str, Any]:
        table: dict[str, Any] = vars(owner)
        return table

    def _holder(self, name: str, *, make: bool) -> Any:
        owner = self
        for key in name.split(".")[:-1]:
            owner = owner if owner is None else self._child(owner, key, make=make)
        return owner

    def _new_place(self, name: str) -> tuple[dict[str, Any], str]:
        owner, key = self._holder(name, make=True), name.rpartition(".")[2]
        if owner is None or key in self._table(owner, name):
            return self._pathless, name
        return self._table(owner, name), key

    def _place(self, name: str) -> tuple[dict[str, Any], str]:
        if name in self._pathless:
            return self._pathless, name
        owner, key = self._holder(name, make=False), name.rpartition(".")[2]
        if owner is None or key not in self._table(owner, name):
            raise Error(f"{name} was removed from the loaded script, which needs it")
        return self._table(owner, name), key

    def _get(self, name: str) -> Any:
        table, key = self._place(name)
        return table[key]

    def _set(self, name: str, value: Any) -> None:
        table, key = self._place(name)
        table[key] = value

    def _read_state(self) -> dict[str, Any]:
        """The state's values. It checks that the weights are in the memory that the graphs read."""
        for name, weight in self._weights.items():
            if self._get(name) is not weight or _address(weight) != self._addresses[name]:
                raise Error(
                    f"{name} was replaced or converted, which a loaded script cannot follow. "
                    "Change its values in place, or with load_state_dict()."
                )
        return {name: self._get(name) for name in self._program.state}

    @property
    def main_method(self) -> LoadedMethod:
        if CALL not in self.methods:
            raise ArgumentError(f"only these methods were saved: {', '.join(self.methods)}")
        return self.methods[CALL]

    @property
    def schema(self) -> Signature:
        return self.main_method.schema

    @property
    def graph(self) -> Graph:
        return self.main_method.graph

    @property
    def code(self) -> str:
        return self.graph.code

    def save(self, path: Source, extra_files: Mapping[str, bytes | str] | None = None) -> None:
        """Write the graphs, with the current weights and state."""
        with self._program.state.lock:
            tensors = {name: self._get(name) for name in self._script.tensors.keys}
            weights = self._script.holding(tensors)
            program = replace(self._program, weights=weights, extra_files=self.extra_files)
            program.save(path, extra_files)

    def to_program(self, request: Request) -> Program[ir.Graph]:
        """The script as a `Program`: by default all its methods, with their saved signatures."""
        if request.is_call_only:
            return self.main_method.to_program(request)
        request = replace(request, methods=request.methods or list(self.methods))
        wanted = request.examples_by_method()
        if not isinstance(request.methods, Mapping):
            wanted = dict.fromkeys(wanted, ())
        if request.examples:
            wanted[CALL] = wanted.get(CALL) or request.examples
        for name in wanted.keys() - self.methods.keys():
            raise ArgumentError(f"{name!r} is not among the saved methods {list(self.methods)}")
        graphs = {
            name: self.methods[name].graph_for_examples(examples, request.dynamic)
            for name, examples in wanted.items()
        }
        program = Program.of_graphs(graphs)
        program.state.arrays_for_tensors = True
        return replace(program, extra_files=self.extra_files)

    def __reduce_ex__(self, protocol: Any) -> Any:
        file = io.BytesIO()
        self.save(file)
        file.seek(0)
        return self._load, (file,)

    def __repr__(self) -> str:
        return f"<loaded script {'; '.join(str(it.schema) for it in self.methods.values())}>"


class LoadedProgram(LoadedScript):
    """A script that was no PyTorch module, or that is loaded without PyTorch."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.main_method(*args, **kwargs)

    @property
    def __tensorscript_program__(self) -> Graph:
        return self.graph

    def state_dict(self) -> dict[str, Any]:
        """The weights by name, not copied."""
        return {name: self._get(name) for name in self._script.tensors.keys}

    def load_state_dict(self, weights: Mapping[str, Any], strict: bool = True) -> None:
        """Copy new values into the weights. If one does not fit, none is changed."""
        own = {name: _array(value) for name, value in self.state_dict().items()}
        if strict and own.keys() != weights.keys():
            raise ArgumentError(
                f"the weights lack {sorted(own.keys() - weights.keys())}, "
                f"and have the unknown {sorted(weights.keys() - own.keys())}"
            )
        given = {name: _array(value) for name, value in weights.items() if name in own}
        for name, value in given.items():
            old = own[name]
            if value.shape != old.shape or not np.can_cast(value.dtype, old.dtype, "same_kind"):
                raise ArgumentError(
                    f"the weight {name!r} is {old.dtype}{list(old.shape)}, "
                    f"but got {value.dtype}{list(value.shape)}"
                )
        with self._program.state.lock:
            for name, value in given.items():
                own[name][...] = value


def _array(value: Any) -> Any:
    return array_of(value) if is_torch_tensor(value) else np.asarray(value)


def _address(value: Any) -> int:
    return int(value.data_ptr() if is_torch_tensor(value) else value.ctypes.data)
