"""The graphs that a script has compiled, and the choice among them for a call."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorscript.backends.interpreter import Interpreter
from tensorscript.frontend import signatures
from tensorscript.frontend.entry import Translation, translate
from tensorscript.ir import futures, specs
from tensorscript.ir.errors import ArgumentError, CompileError
from tensorscript.ir.marshal import Marshal
from tensorscript.ir.schema import Parameter, Signature
from tensorscript.locks import new_lock
from tensorscript.passes.dead_code import remove_dead_code
from tensorscript.programs import finished

# The least recently used ones are dropped, so that varied calls take bounded memory.
_MOST_KEPT = 64


@dataclass(frozen=True)
class Specialisation:
    parameters: Sequence[Parameter]
    translation: Translation
    interpreter: Interpreter

    @property
    def schema(self) -> Signature:
        return self.translation.graph.schema

    def state(self) -> dict[str, Any]:
        return {name: entry.get() for name, entry in self.translation.state.items()}


class _Call:
    """A call that is ready to run. Making it raises ArgumentError if the arguments do not fit."""

    def __init__(self, found: Specialisation, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.found, self._marshal = found, Marshal()
        self._before = found.state()
        self._state = dict(self._before)
        values = found.schema.bind(args, kwargs)
        self._leaves = found.schema.flatten(self._marshal, values, self._state)

    def run(self) -> Any:
        try:
            return self.found.schema.run_flat(self._marshal, self.found.interpreter, self._leaves)
        finally:
            for name, entry in self.found.translation.state.items():
                if entry.place is not None and self._state[name] is not self._before[name]:
                    entry.place.set(self._state[name])


class Specialisations:
    """`kept` has the most recently used one last."""

    def __init__(self, program: Any) -> None:
        self._program = program
        self.kept: list[Specialisation] = []
        self.lock = new_lock()

    def find(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        futures.wait_for_arguments(args, kwargs)
        with self.lock:
            return self._choose(args, kwargs)[0]

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls that have state take turns."""
        futures.wait_for_arguments(args, kwargs)
        with self.lock:
            found, ready = self._choose(args, kwargs)
            ready = ready or _Call(found, args, kwargs)
            if found.translation.state:
                return ready.run()
        return ready.run()

    def _choose(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, _Call | None]:
        """Trying a specialisation that is kept also prepares its call."""
        current = [found for found in self.kept if found.translation.is_current()]
        ready = None
        for candidate in reversed(current):
            with contextlib.suppress(ArgumentError):
                ready = _Call(candidate, args, kwargs)
                break
        found = ready.found if ready else self._for_call(args, kwargs)
        self.kept = [*(s for s in current if s is not found), found][-_MOST_KEPT:]
        return found, ready

    def add(self, parameters: Sequence[Parameter]) -> None:
        with self.lock:
            self.kept.append(self._build(parameters))

    def _build(self, parameters: Sequence[Parameter]) -> Specialisation:
        translation = translate(self._program, parameters)
        remove_dead_code(finished(translation.graph))
        return Specialisation(parameters, translation, Interpreter(translation.graph))

    def _for_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        exact = signatures.parameters_for(self._program, [(args, kwargs)])
        # A size that has changed once is likely to change again, so it becomes dynamic.
        candidates = (_with_dynamic_sizes(exact, other.parameters) for other in reversed(self.kept))
        if (general := next(filter(None, candidates), None)) is not None:
            with contextlib.suppress(CompileError):
                return self._build(general)
        return self._build(exact)


def _with_dynamic_sizes(
    new: Sequence[Parameter], old: Sequence[Parameter]
) -> list[Parameter] | None:
    """The parameters that take both, if they differ only in sizes."""
    if len(new) != len(old):
        return None
    joined = [replace(a, spec=specs.join(a.spec, b.spec)) for a, b in zip(new, old, strict=True)]
    same = all(len(a.spec.leaves) == len(b.spec.leaves) for a, b in zip(joined, new, strict=True))
    return joined if same else None
