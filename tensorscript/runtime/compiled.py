"""A compiled program: what `compile` and `load` return."""

import functools
import importlib
import inspect
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import tensorscript
from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL, Contents, MethodContents
from tensorscript.archive.writer import with_extra_files, write_archive
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.fast_call import direct_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir.errors import ArgumentError, Error
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.schema import Call, Runner, Signature
from tensorscript.locks import new_lock
from tensorscript.runtime import pickles
from tensorscript.runtime.dlpack import ExchangingMarshal
from tensorscript.runtime.state import State, rebuilt
from tensorscript.runtime.targets import BACKENDS, best_build, split_device

if TYPE_CHECKING:
    from tensorscript.graphs.graph import Graph

_FROZEN = (
    "a compiled program's weights, mode and settings are frozen. "
    "Change the original program, and compile it again."
)
_MODULE_CHANGERS = frozenset(
    {"train", "eval", "load_state_dict", "to", "cpu", "cuda", "half", "float", "double"}
)


def _general_call(runner: Runner, signature: Signature, state: State) -> Call:
    # A runner on a GPU has its own, whose tensors stay there.
    marshal_class: type[Marshal] = getattr(runner, "marshal_class", ExchangingMarshal)

    parts = (part for parameter in signature.parameters for part in specs.walk(parameter.spec))
    takes_futures = any(getattr(part, "cls", None) == futures.FUTURE for part in parts)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        marshal = marshal_class(arrays_for_tensors=state.arrays_for_tensors)
        if not signature.state.keys:
            return signature.call_with(marshal, runner, args, kwargs, {})
        if takes_futures:
            futures.wait_for_arguments(args, kwargs)
        with state.lock:
            return signature.call_with(marshal, runner, args, kwargs, state.live)

    return call


class Method:
    """One entry point of a compiled program."""

    def __init__(self, contents: MethodContents, state: State, device: str | None) -> None:
        self._contents = contents
        self._state = state
        self._build = best_build(contents.builds, device)
        _, self._gpu = split_device(device)

    @property
    def schema(self) -> Signature:
        return self._contents.signature

    @property
    def __signature__(self) -> inspect.Signature:
        return self.schema.python

    @property
    def target(self) -> str | None:
        """The target whose code runs on this machine, if any does."""
        return self._build.code.target if self._build else None

    @property
    def graph(self) -> "Graph":
        """The optimised graph, with a copy of the current state. Changing it changes no code."""
        graph = importlib.import_module("tensorscript.driver.build").parse_method(self._contents)
        graph.state = rebuilt(self.schema.state, self._state.snapshot())
        return tensorscript.Graph.of(graph)

    @functools.cached_property
    def _runner(self) -> Runner:
        if self._build is None:
            targets = ", ".join(build.code.target for build in self._contents.builds)
            for_gpu = any(cuda.is_target(build.code.target) for build in self._contents.builds)
            why = f": {cuda.describe_gpus()}" if for_gpu else ""
            raise Error(
                f"{self.schema.name}() was compiled for {targets}, which this machine cannot run"
                f"{why}. "
                'Save it for a machine that can, or add "cpu" to the targets.'
            )
        return BACKENDS[self._build.backend].runner(self._build.code, self._gpu)

    @functools.cached_property
    def call(self) -> Call:
        """It takes the positional arguments as a tuple, and the keyword ones as a dict."""
        # A fork waits for the linker.
        with new_lock():
            runner, signature = self._runner, self.schema
        general = _general_call(runner, signature, self._state)
        bind = direct_calls(runner, signature) if isinstance(runner, NativeRunner) else None
        return bind((), False, general) if bind else general

    def link(self) -> None:
        """Do now what would slow the first call, if this machine has code to run."""
        if self._build is not None and self._build.backend == "tir":
            _ = self.call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def __repr__(self) -> str:
        return f"<compiled {self.schema}>"


class Compiled:
    """Call it as the program is called. Its methods and its state are also attributes."""

    methods: Mapping[str, Method]
    state: State
    extra_files: dict[str, bytes]
    _contents: dict[str, MethodContents]
    _device: str | None

    def __init__(
        self, contents: Contents, *, device: str | None = None, arrays_for_tensors: bool = False
    ) -> None:
        spec = next(iter(contents.methods.values())).signature.state
        state = State(spec, contents.state, arrays_for_tensors=arrays_for_tensors)
        methods = {name: Method(it, state, device) for name, it in contents.methods.items()}
        vars(self).update(
            methods=MappingProxyType(methods),
            state=state,
            extra_files=dict(contents.extra_files),
            _contents=contents.methods,
            _device=device,
        )

    @functools.cached_property
    def _main(self) -> Method:
        try:
            return self.methods[CALL]
        except KeyError:
            names = ", ".join(self.methods)
            raise ArgumentError(f"only these methods were compiled: {names}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._main.call(args, kwargs)

    @property
    def schema(self) -> Signature:
        return self._main.schema

    @property
    def graph(self) -> "Graph":
        return self._main.graph

    @property
    def target(self) -> str | None:
        """The target whose code runs on this machine, if any does."""
        return next(iter(self.methods.values())).target

    def save(self, path: Source, extra_files: Mapping[str, bytes | str] | None = None) -> None:
        """Write the code, the weights and the current state to a path or a binary file object.

        `extra_files` are added to those that the program already carries. Text is kept as UTF-8.
        """
        write_archive(with_extra_files(self._snapshot(), extra_files), path)

    def save_library(self, folder: str | os.PathLike[str], name: str | None = None) -> None:
        """Write a shared library for C, C++ and TVM, with its weights, header and CMake file.

        It needs a C compiler. `name` starts each C name, and is by default the folder's.
        """
        linking = importlib.import_module("tensorscript.c_library.linking")
        linking.write_library(self._snapshot(), folder, name)

    def _snapshot(self) -> Contents:
        return Contents(self._contents, self.state.snapshot(), self.extra_files)

    def __getattr__(self, name: str) -> Any:
        if name in self.methods:
            return self.methods[name]
        if name in self.state:
            return self.state[name]
        if name in _MODULE_CHANGERS:
            raise AttributeError(f"cannot call {name}(): {_FROZEN}")
        raise AttributeError(
            f"{name!r} is not among the compiled methods {list(self.methods)} "
            f"or the state {list(self.state)}"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.state:
            raise AttributeError(f"cannot set {name!r}: {_FROZEN}")
        self.state[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.methods, *filter(str.isidentifier, self.state)]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Compiled":
        """The copy has a state of its own, and shares the code and weights, which never change."""
        arrays = self.state.arrays_for_tensors
        return Compiled(self._snapshot(), device=self._device, arrays_for_tensors=arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.packed(self)

    def __repr__(self) -> str:
        return f"<compiled {'; '.join(str(method.schema) for method in self.methods.values())}>"
