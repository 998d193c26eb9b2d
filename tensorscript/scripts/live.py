"""Live programs, which are compiled for each signature. `ts.script` and `ts.trace` make those that
run on the interpreter."""

import copy
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL
from tensorscript.frontend import markers
from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.importers.programs import as_python
from tensorscript.frontend.tracing.traced import Traced, call_under_trace, untraced
from tensorscript.ir.errors import Error
from tensorscript.ir.signature.class_refs import find_imported
from tensorscript.ir.signature.examples import calls_of
from tensorscript.ir.signature.inference import is_module, is_plain_class
from tensorscript.ir.signature.schema import Signature
from tensorscript.runtime.program import Examples
from tensorscript.scripts.source_text import define_functions
from tensorscript.scripts.versions import Mode, Specialisation, Specialisations

if TYPE_CHECKING:
    from tensorscript.graphs.graph import Graph


class Scripted:
    """A script: a view of a live Python program, which shares its weights and state."""

    __slots__ = ()
    __tensorscript_program__: Any = None
    _specialisations: Specialisations

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (call_compiled := call_under_trace()) is not None:
            return call_compiled(self.__tensorscript_program__, args, kwargs)
        return self._specialisations.call(args, kwargs)

    def graph_for(self, *args: Any, **kwargs: Any) -> "Graph":
        """A copy of the graph that a call with these arguments runs."""
        return self._specialisations.find(args, kwargs).graph

    @property
    def graphs(self) -> "list[Graph]":
        """A copy of each graph that has been compiled, with the latest last."""
        return [found.graph for found in self._specialisations.current()]

    @property
    def graph(self) -> "Graph":
        """A copy of the latest graph."""
        return self._latest().graph

    @property
    def schema(self) -> Signature:
        """The typed signature of the latest graph."""
        return self._latest().schema

    @property
    def code(self) -> str:
        """Python source printed from the latest graph."""
        return self.graph.code

    def save(
        self,
        path: Source,
        extra_files: Mapping[str, bytes | str] | None = None,
        dynamic: signatures.Dynamic | None = None,
    ) -> None:
        """Write the latest graph of the call and of each method, with the weights and state.

        Every size is dynamic, or else only those that `dynamic` names.
        """
        from tensorscript.scripts.writer import save_script  # it imports the compiler

        entries = {
            name: (script.__tensorscript_program__, script._latest().parameters)
            for name, script in self._saved_scripts().items()
        }
        save_script(self.__tensorscript_program__, entries, path, extra_files, dynamic)

    def _saved_scripts(self) -> dict[str, "Scripted"]:
        return {CALL: self}

    def _has_graph(self) -> bool:
        is_typed = signatures.from_annotations(self.__tensorscript_program__) is not None
        return is_typed or bool(self._specialisations.kept)

    def _latest(self) -> Specialisation:
        program = self.__tensorscript_program__
        if not self._specialisations.kept:
            parameters = signatures.from_annotations(program)
            if parameters is None:
                raise Error(
                    f"{signatures.program_name(program)} has no graph yet, since that depends on "
                    "the types of its arguments. Call it first, or use graph_for(*arguments)."
                )
            self._specialisations.add(parameters)
        return self._specialisations.current()[-1]

    @property
    def _wrap(self) -> Callable[[Any], Any]:
        return self._specialisations.mode.wrap

    def __copy__(self) -> Any:
        return self._wrap(copy.copy(self.__tensorscript_program__))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._wrap(copy.deepcopy(self.__tensorscript_program__, memo))


class ScriptFunction(Scripted):
    """A script of one function, which binds as a method where the function would."""

    def __init__(self, function: Any, mode: Mode) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__tensorscript_program__ = function
        self._specialisations = Specialisations(function, mode)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        program = untraced(self.__tensorscript_program__)
        binds = hasattr(type(program), "__get__") and not isinstance(program, types.MethodType)
        return types.MethodType(self, instance) if binds and instance is not None else self

    def __reduce__(self) -> Any:
        path = f"{getattr(self, '__module__', '')}:{getattr(self, '__qualname__', '')}"
        is_decorator = find_imported(path) is self
        if is_decorator:
            return path.partition(":")[2]
        return self._wrap, (self.__tensorscript_program__,)

    def __repr__(self) -> str:
        kind = self._specialisations.mode.name
        return f"<{kind} of {signatures.program_name(self.__tensorscript_program__)}>"


class ScriptObject(Scripted):
    """A scripted module or object. It is an instance of the program's class, with the same
    attributes, in which each method that the user wrote is a script."""

    __slots__ = ()
    _methods: dict[str, ScriptFunction]

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if not isinstance(found, types.MethodType) or not _is_compiled_method(self, name, found):
            return found
        if name == "forward" and isinstance(self.__tensorscript_program__, Traced):
            return self.__call__
        known = self._methods.get(name)
        if known is None or known.__tensorscript_program__.__func__ is not found.__func__:
            known = self._methods[name] = ScriptFunction(
                getattr(self.__tensorscript_program__, name), self._specialisations.mode
            )
        return known

    def define(self, source: str) -> None:
        """Add each function in the text as a method. It sees the caller's names."""
        program = untraced(self.__tensorscript_program__)
        for name, function in define_functions(source, inspect.currentframe()).items():
            vars(program)[name] = types.MethodType(function, program)

    def method_names(self) -> list[str]:
        """The methods that are scripts."""
        program = untraced(self.__tensorscript_program__)
        names = (
            name for name in dir(program) if callable(inspect.getattr_static(program, name, None))
        )
        return [name for name in names if isinstance(getattr(self, name), ScriptFunction)]

    def _saved_scripts(self) -> dict[str, Scripted]:
        """The methods that have been called, and those marked for export that need no call."""
        found: dict[str, Scripted] = {}
        for name in self.method_names():
            method = getattr(self, name)
            marker = getattr(method.__tensorscript_program__, "_torchscript_modifier", "")
            is_exported = str(marker).startswith("export")
            if method._specialisations.kept or (is_exported and method._has_graph()):
                found[name] = method
        is_called = callable(self.__tensorscript_program__) and self._has_graph()
        return found | {CALL: self} if is_called or not found else found

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._wrap, (self.__tensorscript_program__,)


def _is_compiled_method(owner: ScriptObject, name: str, method: types.MethodType) -> bool:
    if name.startswith("__") or isinstance(method.__self__, type) or hasattr(ScriptObject, name):
        return False
    if not isinstance(method.__func__, types.FunctionType) or markers.marker_of(method) == "ignore":
        return False
    if name == "forward" or not is_module(owner):
        return True
    is_torchs = str(method.__module__).startswith("torch.")
    return not is_torchs and not hasattr(find_imported("torch.nn:Module"), name)


@functools.cache
def _scripted_class(cls: type) -> type:
    slots = ("__tensorscript_program__", "_specialisations", "_methods")
    return type(cls)(
        cls.__name__, (ScriptObject, cls), {"__slots__": slots, "__module__": __name__}
    )


def _is_graph(program: object) -> bool:
    """Whether it is a `ts.Graph`. Naming that class would import the compiler."""
    cls = find_imported("tensorscript.graphs.graph:Graph")
    return cls is not None and isinstance(program, cls)


def script(program: Any) -> Any:
    """Make a script: a live program that is compiled to graphs, and runs on the interpreter.

    It takes a function, a module or an object. A class is compiled where it is used.
    """
    return (
        program if _is_graph(program) or isinstance(program, type) else live(program, _INTERPRETER)
    )


_INTERPRETER = Mode("script", script)


def live(program: Any, mode: Mode) -> Any:
    """A program with the interface of this one, whose calls run in this mode."""
    if isinstance(program, Scripted):
        if program._specialisations.mode is mode:
            return program
        program = program.__tensorscript_program__
    owner = untraced(program := as_python(program))
    has_attributes = hasattr(owner, "__dict__") and is_plain_class(type(owner))
    if (
        inspect.isroutine(owner)
        or isinstance(owner, type)
        or _is_graph(owner)
        or not has_attributes
    ):
        signatures.require_program(owner)
        return ScriptFunction(program, mode)
    cls: type = type(owner)
    made: Any = object.__new__(_scripted_class(cls))
    object.__setattr__(made, "__dict__", vars(owner))
    object.__setattr__(made, "__tensorscript_program__", program)
    object.__setattr__(made, "_specialisations", Specialisations(program, mode))
    object.__setattr__(made, "_methods", {})
    return made


def trace(program: Any, examples: Examples) -> Any:
    """Make a script by running the program on examples, so that it needs no source.

    A script that the program calls keeps its loops and branches. A branch on a tensor's values
    is a `CompileError`.

    Args:
        program: a function, a module, or a module's bound method.
        examples: argument tuples, or dicts of keyword arguments. A dimension that differs between
            them is dynamic.
    """
    if isinstance(program, Scripted) or _is_graph(program):
        return program
    if (imported := as_python(program)) is not program:
        return script(imported)
    signatures.require_program(program)
    parameters = signatures.from_examples(program, examples)
    made = script(Traced(program, calls_of(examples)))
    made._specialisations.add(parameters)
    return made


def define(source: str) -> types.SimpleNamespace:
    """Make a script of each function in a source text. The text sees the caller's names."""
    functions = define_functions(source, inspect.currentframe())
    return types.SimpleNamespace(
        **{name: script(unwrap_script(f)) for name, f in functions.items()}
    )
