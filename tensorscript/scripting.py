"""`ts.script`: a program that is compiled for each signature, and runs on the interpreter."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorscript.backends.interpreter import Interpreter
from tensorscript.frontend import signatures
from tensorscript.frontend.entry import Translation, translate
from tensorscript.graph import Graph
from tensorscript.ir import specs
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.marshal import Marshal
from tensorscript.ir.schema import Parameter, Signature
from tensorscript.programs import with_layouts_checked


@dataclass(frozen=True)
class _Specialisation:
    parameters: Sequence[Parameter]
    translation: Translation
    interpreter: Interpreter

    @property
    def schema(self) -> Signature:
        return self.translation.graph.schema

    def state(self) -> dict[str, Any]:
        return {name: entry.get() for name, entry in self.translation.state.items()}

    def takes(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        try:
            self.schema.flatten(Marshal(), self.schema.bind(args, kwargs), self.state())
        except ArgumentError:
            return False
        return True

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        state = self.state()
        try:
            return self.schema.call(self.interpreter, args, kwargs, state)
        finally:
            for name, entry in self.translation.state.items():
                if entry.place is not None and state[name] is not entry.get():
                    entry.place.set(state[name])


class Script:
    def __init__(self, program: Any) -> None:
        self.__tensorscript_program__ = program
        self._specialisations: list[_Specialisation] = []
        self._lock = threading.RLock()

    __tensorscript_program__: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._specialise(args, kwargs).call(args, kwargs)

    def graph_for(self, *args: Any, **kwargs: Any) -> Graph:
        return Graph.of(self._specialise(args, kwargs).translation.graph)

    def _specialise(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Specialisation:
        with self._lock:
            kept = [found for found in self._specialisations if found.translation.is_current()]
            found = next((s for s in reversed(kept) if s.takes(args, kwargs)), None)
            found = found or self._translate(args, kwargs, kept)
            self._specialisations = [*(s for s in kept if s is not found), found]
            return found

    def _translate(
        self, args: Sequence[Any], kwargs: dict[str, Any], earlier: Sequence[_Specialisation]
    ) -> _Specialisation:
        program = self.__tensorscript_program__

        def build(parameters: Sequence[Parameter]) -> _Specialisation:
            translation = translate(program, parameters)
            return _Specialisation(
                parameters, translation, Interpreter(with_layouts_checked(translation.graph))
            )

        exact = signatures.parameters_for(program, [(args, kwargs)])
        # A size that has changed once is likely to change again, so it becomes dynamic.
        for other in reversed(earlier):
            if (general := _with_dynamic_sizes(exact, other.parameters)) is not None:
                with contextlib.suppress(CompileError):
                    return build(general)
                break
        return build(exact)


def _with_dynamic_sizes(
    new: Sequence[Parameter], old: Sequence[Parameter]
) -> list[Parameter] | None:
    """The parameters that take both, if they differ only in sizes."""
    if len(new) != len(old):
        return None
    joined = [replace(a, spec=specs.join(a.spec, b.spec)) for a, b in zip(new, old, strict=True)]
    same = all(len(a.spec.leaves) == len(b.spec.leaves) for a, b in zip(joined, new, strict=True))
    return joined if same else None


def script(program: Any) -> Script:
    return Script(program)
