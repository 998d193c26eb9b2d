"""A compiled program: what `compile` and `load` return."""

import functools
import inspect
import io
import os
import sys
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tensorscript.archive import flat_values
from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL, Contents, MethodContents
from tensorscript.archive.reader import MALFORMED, name_of
from tensorscript.archive.writer import with_extra_files
from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.memory import aligned_copy
from tensorscript.ir.errors import ArchiveError, ArgumentError, Error
from tensorscript.ir.signature.schema import Call, Executor, Signature
from tensorscript.locks import new_lock
from tensorscript.runtime import loader
from tensorscript.runtime.dlpack import ExchangingMarshal
from tensorscript.runtime.executable import Executable, fast_calls
from tensorscript.runtime.gradients import differentiator_of
from tensorscript.runtime.program import Program, ProgramSource, Request
from tensorscript.runtime.state import OwnState, State, rebuilt
from tensorscript.runtime.targets import BACKENDS, best_build, split_device

if TYPE_CHECKING:
    from tensorscript.graphs.graph import Graph
    from tensorscript.ir import graph as ir

_FROZEN = (
    "a compiled program's weights, mode and settings are frozen. "
    "Change the original program, and compile it again."
)
_MODULE_CHANGERS = frozenset(
    {"train", "eval", "load_state_dict", "to", "cpu", "cuda", "half", "float", "double"}
)
# The programs that were unpickled last, by identity and device, so that each is linked once.
_ARRIVED: OrderedDict[tuple[str, str | None], "Compiled"] = OrderedDict()
_MOST_ARRIVED = 8
_ARRIVING = new_lock()


class Method(ProgramSource):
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
        from tensorscript.driver.build import parse_method
        from tensorscript.graphs.graph import Graph

        graph = parse_method(self._contents)
        graph.state = rebuilt(self.schema.state, self._state.snapshot())
        return Graph.of(graph)

    def to_program(self, request: Request) -> "Program[ir.Graph]":
        request.examples_of_call()
        return Program.of_graphs({CALL: self.graph})

    @functools.cached_property
    def _runner(self) -> Executor:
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
        """The function that runs the method, from a tuple and a dict of arguments."""
        # A fork waits for the linker.
        with new_lock():
            runner, signature = self._runner, self.schema
        if cuda.is_target(self.target or ""):
            from tensorscript.runtime.on_gpu import compiled_call

            differentiator = differentiator_of(self._contents, f"cuda:{self._gpu}")
            return compiled_call(
                Executable(signature, runner, self._state, differentiator=differentiator)
            )
        executable = Executable(
            signature,
            runner,
            self._state,
            marshal_class=ExchangingMarshal,
            differentiator=differentiator_of(self._contents),
        )
        return executable.fast_call(fast_calls(runner, signature), executable.call)

    def link(self) -> None:
        """Do now what would slow the first call, if this machine has code to run."""
        if self._build is not None and self._build.backend == "tir":
            _ = self.call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(args, kwargs)

    def __repr__(self) -> str:
        return f"<compiled {self.schema}>"


class Compiled(ProgramSource):
    """A program as native code, with frozen weights and a state of its own.

    Call it as the program is called. Its methods and its state are also attributes.
    """

    methods: Mapping[str, Method]
    state: State
    extra_files: dict[str, bytes]
    _program: Program[MethodContents]
    _device: str | None

    def __init__(
        self, contents: Contents, *, device: str | None = None, arrays_for_tensors: bool = False
    ) -> None:
        spec = next(iter(contents.methods.values())).signature.state
        state = OwnState(spec, contents.state, arrays_for_tensors=arrays_for_tensors)
        methods = {name: Method(it, state, device) for name, it in contents.methods.items()}
        program = Program(contents.methods, state, extra_files=dict(contents.extra_files))
        vars(self).update(
            methods=MappingProxyType(methods),
            state=state,
            extra_files=program.extra_files,
            _program=program,
            _device=device,
        )

    @functools.cached_property
    def _main(self) -> Method:
        try:
            return self.methods[CALL]
        except KeyError:
            names = ", ".join(self.methods)
            raise ArgumentError(f"only these methods were compiled: {names}") from None

    @functools.cached_property
    def _call(self) -> Call:
        return self._main.call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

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
        self._program.save(path, extra_files)

    def save_library(self, folder: str | os.PathLike[str], name: str | None = None) -> None:
        """Write a shared library for C, C++ and TVM, with its weights, header and CMake file.

        It needs a C compiler. `name` starts each C name, and is by default the folder's.
        """
        from tensorscript.c_library.linking import write_library

        write_library(self._program.contents(), folder, name)

    def to_program(self, request: Request) -> "Program[ir.Graph]":
        """The optimised graphs and a copy of the state, for `ts.compile` and the exporters."""
        if request.is_call_only:
            return self._main.to_program(request)
        if request.examples or request.dynamic or request.methods:
            raise ArgumentError(
                "a compiled program keeps its signatures: give no examples, dynamic or methods"
            )
        program = Program.of_graphs({name: it.graph for name, it in self.methods.items()})
        program.state.arrays_for_tensors = self.state.arrays_for_tensors
        return replace(program, extra_files=self.extra_files)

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
        return Compiled(self._program.contents(), device=self._device, arrays_for_tensors=arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """The archive, and beside it all that can differ between two pickles of one program."""
        identity = vars(self).setdefault("_identity", os.urandom(16).hex())
        contents, file = with_extra_files(self._program.contents(), {}), io.BytesIO()
        self.save(file)
        changing = flat_values.encode(contents.state), contents.extra_files
        return arrive, (identity, self._device, file.getvalue(), *changing)

    def __repr__(self) -> str:
        return f"<compiled {'; '.join(str(method.schema) for method in self.methods.values())}>"


def loaded(
    contents: Contents, path: Source, device: str | None, *, is_trusted: bool = True
) -> Compiled:
    """The program that was read from an archive, ready to run on the device."""
    contents = loader.runnable(contents, path, device, is_trusted=is_trusted)
    program = Compiled(contents, device=device, arrays_for_tensors=True)
    # The fast path takes tensors only if PyTorch is imported by then, so it may wait for a call.
    if "torch" in sys.modules or not loader.has_torch():
        try:
            for method in program.methods.values():
                method.link()
        except (RuntimeError, *MALFORMED) as error:
            raise ArchiveError(f"{name_of(path)}: its code cannot be linked: {error}") from error
    return program


def arrive(
    identity: str, device: str | None, archive: bytes, state: Any, files: dict[str, bytes]
) -> Compiled:
    """Unpickle a program. It has a state of its own, and shares an earlier arrival's code."""
    described, storages = state
    leaves = flat_values.decode(described, [aligned_copy(storage) for storage in storages])
    with _ARRIVING:
        key = identity, device
        if key not in _ARRIVED:
            loader.target_of(device)  # It raises if this machine has no such device.
            file = io.BytesIO(archive)
            _ARRIVED[key] = loaded(loader.read(file), file, device)
        _ARRIVED.move_to_end(key)
        first = _ARRIVED[key]
        if len(_ARRIVED) > _MOST_ARRIVED:
            _ARRIVED.popitem(last=False)
        contents = Contents(dict(first._program.methods), leaves, files)
        program = Compiled(contents, device=device, arrays_for_tensors=True)
        for name, method in first.methods.items():
            if method.target is not None:
                program.methods[name]._runner = method._runner
    vars(program)["_identity"] = identity
    return program
