"""The program object, which holds a program's methods, weights and state.

The API's callable classes are views of one. To let `ts.compile` and the exporters take a new kind
of input, subclass `ProgramSource`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL, Contents, MethodContents, Script
from tensorscript.archive.writer import with_extra_files, write_archive
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.examples import Examples as Examples
from tensorscript.runtime.state import State

if TYPE_CHECKING:
    from tensorscript.ir.graph import Graph

Methods = Mapping[str, Examples] | Sequence[str]
M = TypeVar("M")


@dataclass(frozen=True, eq=False)
class Program(Generic[M]):
    """Methods that share one state. Each is a `Graph` until it is built into `MethodContents`."""

    methods: Mapping[str, M]
    state: State
    # The weights that callers pass in, and so may change. With None, they are frozen: each
    # method has a copy, which passes may fold and kernels may pack.
    weights: Script | None = None
    extra_files: dict[str, bytes] = field(default_factory=dict)

    @staticmethod
    def of_graphs(graphs: "Mapping[str, Graph]") -> "Program[Graph]":
        """The program of graphs that all have the same state."""
        first = next(iter(graphs.values()))
        return Program(graphs, State(first.schema.state, first.state.copy, first.state.__setitem__))

    def contents(self: "Program[MethodContents]") -> Contents:
        """What an archive of it holds."""
        # Weights that are passed in may share memory with the state, which a copy would lose.
        leaves = self.state.snapshot() if self.weights is None else self.state.leaves()
        return Contents(dict(self.methods), leaves, self.extra_files, self.weights)

    def save(
        self: "Program[MethodContents]",
        path: Source,
        extra_files: Mapping[str, bytes | str] | None = None,
    ) -> None:
        write_archive(with_extra_files(self.contents(), extra_files), path)


@dataclass(frozen=True)
class Request:
    """Which methods are wanted of a program, and for what arguments. See `ts.compile`."""

    examples: Examples = ()
    dynamic: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None
    methods: Methods | None = None
    # Whether one graph is wanted, that of the call, and not all the methods that there are.
    is_call_only: bool = False

    def examples_by_method(self) -> dict[str, Examples]:
        methods = self.methods or [CALL]
        if isinstance(methods, str) or not all(isinstance(name, str) for name in methods):
            raise ArgumentError(
                "methods must be a list of names, or map names to examples, "
                f"but got {methods!r:.60}"
            )
        if isinstance(methods, Mapping):
            wanted = dict(methods)
        else:
            wanted = {name: self.examples if name == CALL else [()] for name in methods}
        return {CALL: self.examples, **wanted} if self.examples and CALL not in wanted else wanted

    def examples_of_call(self) -> Examples:
        """The examples for the call, of a source that has no other method."""
        wanted = self.examples_by_method()
        for name in wanted.keys() - {CALL}:
            raise ArgumentError(f"a method has no method '{name}'")
        return wanted[CALL]


class ProgramSource:
    """An object that supplies its own graphs, so that the front end does not read it as Python.

    Sources subclass it, since a user's own object may have a `to_program` that means another thing.
    """

    def to_program(self, request: Request) -> "Program[Graph]":
        """The program, with graphs that the caller may change."""
        raise NotImplementedError
