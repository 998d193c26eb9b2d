"""The graph as users hold it: one that can be called, inspected and edited."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from xdsl.ir import Operation, SSAValue

from tensorscript.archive.container import Source
from tensorscript.archive.contents import CALL
from tensorscript.backends.interpreter import Interpreter
from tensorscript.driver.build import frozen
from tensorscript.export import dot
from tensorscript.export.python import python_source
from tensorscript.graphs.editing import EditableGraph, is_before
from tensorscript.ir import graph as ir
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.verify import GraphError, lint
from tensorscript.ir.edit import boundary, structure
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.examples import Example, Examples, calls_of
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.text.info import NodeInfo, TensorInfo, identifier
from tensorscript.ir.types import Dim, TensorType, dims_agree
from tensorscript.passes.hardening import harden
from tensorscript.passes.legalize.inline import inline_transient_composites
from tensorscript.passes.rewriter import size_conflict
from tensorscript.passes.sizes.shape_graph import shape_graph
from tensorscript.passes.sizes.shapes import Shapes
from tensorscript.runtime.program import Program


class Graph(EditableGraph):
    """A compiled function as IR, which can be called, inspected, edited and saved.

    Its operations, values and blocks are xDSL's `Operation`, `SSAValue` and `Block`.
    """

    @classmethod
    def of(cls, graph: ir.Graph) -> Self:
        """The same graph, not a copy, with the methods of this class."""
        if isinstance(graph, cls):
            return graph
        held = graph.weights, graph.callbacks, graph.state
        return cls(graph.module, graph.schema, *held, is_trusted=graph.is_trusted)

    def _executor(self) -> Interpreter:
        return Interpreter(self)

    def inlinable(self) -> Self:
        """A copy in the form that a compiled caller inlines."""
        graph = self.copy()
        harden(graph)
        inline_transient_composites(graph)
        return graph

    def __repr__(self) -> str:
        return f"<Graph {self.schema}>"

    @property
    def nodes(self) -> list[Operation]:
        """The entry's operations in order, without those in regions and without its return."""
        return structure.body_of(self.block)

    def find(self, kind: str) -> Operation | None:
        """The first operation of this name."""
        return next((op for op in self.module.walk() if op.name == kind), None)

    def info(self, node: Operation) -> NodeInfo:
        return NodeInfo(node)

    def tensor_info(self, value: SSAValue) -> TensorInfo:
        return TensorInfo.of(value)

    def is_before(self, first: Operation, second: Operation) -> bool:
        return is_before(first, second)

    def constant(self, value: SSAValue) -> Any:
        """The number or read-only array that a constant or a weight is, and else None."""
        op = value.owner
        if isinstance(op, ops.WeightOp) and op.key.data in self.weights:
            weight = self.weights[op.key.data]
            return np.broadcast_to(weight, weight.shape)
        if isinstance(op, ops.ConstantOp):
            return op.array() if isinstance(value.type, TensorType) else op.known_number()
        return None

    def set_name(self, value: SSAValue, name: str) -> None:
        """Set the name that the IR text shows for a value, as near to this one as it can hold."""
        value.name_hint = identifier(name)

    def lint(self) -> None:
        """Raise `GraphError` unless the graph is valid."""
        lint(self.module)

    def alias_db(self) -> AliasDb:
        return AliasDb(self)

    @property
    def code(self) -> str:
        """Python source, with its imports, that `ts.define` compiles to the same results."""
        return python_source(self)

    def to_dot(self) -> str:
        return dot.to_dot(self)

    def to_svg(self) -> str:
        return dot.to_svg(self)

    def save(self, path: Source, extra_files: Mapping[str, bytes | str] | None = None) -> None:
        """Write an archive without code, which is compiled where it is loaded."""
        program, _ = frozen(Program.of_graphs({CALL: self.copy()}), choices=[])
        program.save(path, extra_files)

    def refine(self, value: SSAValue, sizes: Sequence[Dim]) -> None:
        """Promise a tensor's sizes: ints, names, or None to leave one. Calls check an input's."""
        old = value.type
        _promise(value, sizes)
        affected = [use.operation for use in value.uses]
        affected += [value.owner] if isinstance(value.owner, Operation) else []
        for op in affected:
            if conflict := size_conflict(op):
                structure.set_type(value, old)
                raise GraphError(conflict, op)
        boundary.update_parameters(self)
        for function in self.functions.values():
            structure.update_function_type(function)

    def propagate_shapes(
        self,
        examples: Examples = (),
        sizes: Mapping[str, Sequence[Dim]] | None = None,
    ) -> None:
        """Give every tensor's type the sizes that follow from these, as ints or expressions.

        The inputs take the sizes on which all `examples` agree, and those that `sizes` gives
        by name. A mismatch that is certain raises `CompileError`, and nothing changes.
        """
        wanted = self._sizes_in(calls_of(examples) if examples else [])
        names = [parameter.name for parameter in boundary.flat_parameters(self)]
        for name, dims in (sizes or {}).items():
            if name not in names:
                raise GraphError(f"there is no input {name!r}, only {', '.join(names)}")
            wanted[names.index(name)] = dims
        for graph in self.copy(), self:
            for position, dims in wanted.items():
                _promise(graph.inputs[position], dims)
            boundary.update_parameters(graph)
            Shapes(strict=True).run(graph)

    def _sizes_in(self, examples: Sequence[Example]) -> dict[int, Sequence[Dim]]:
        calls = [
            flatten_arguments(
                self.schema, Marshal(), self.schema.bind(it.args, it.kwargs), self.state
            )
            for it in examples
        ]
        found: dict[int, Sequence[Dim]] = {}
        for position in boundary.tensor_positions(self):
            shapes = [call[position].shape for call in calls if call[position] is not None]
            if shapes:
                found[position] = [
                    s[0] if len(set(s)) == 1 else None for s in zip(*shapes, strict=True)
                ]
        return found

    def shape_graph(self) -> Self:
        """The graph from the inputs' shapes to the outputs'. Known sizes are folded into it."""
        return self.of(shape_graph(self))


def _promise(value: SSAValue, sizes: Sequence[Dim]) -> None:
    old = value.type
    if not isinstance(old, TensorType) or not dims_agree(old.dims, sizes):
        raise GraphError(f"{old} cannot have the sizes {list(sizes)}")
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise GraphError(f"{list(sizes)} has a negative size")
    pairs = zip(old.dims, sizes, strict=True)
    merged = [dim if size is None or isinstance(dim, int) else size for dim, size in pairs]
    structure.set_type(value, old.with_dims(merged))
