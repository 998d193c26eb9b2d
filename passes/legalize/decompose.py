"""Replaces elementwise operations with their decompositions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.terms import Algebra, Term
from tensorscript.ir.types import TensorType, dims_agree, dims_of, dtype_of
from tensorscript.passes.base import GraphPass

# Operations to leave as they are, each with the dtypes of the operands for which that holds.
Kept = Mapping[type[ops.ElementwiseOp], Collection[str]]


@dataclass(frozen=True)
class Decompose(GraphPass):
    """The pass that decomposes every elementwise operation that has a decomposition."""

    name = "ts-decompose"

    def run(self, graph: Graph) -> None:
        decompose(graph, {})


def decompose(graph: Graph, kept: Kept) -> None:
    """Rewrite each operation that has a decomposition and is not kept, and so on in the result."""
    pending = list(graph.module.walk())
    while pending:
        if isinstance(op := pending.pop(), ops.ElementwiseOp):
            dtype = dtype_of(op.operands[0])
            if op.has_decomposition(dtype) and dtype not in kept.get(type(op), ()):
                pending += _replace(op, dtype)


def algebra_for(build: Builder, kind: Kind | None, made: list[Operation]) -> Algebra[SSAValue]:
    """Terms that emit operations on tensors of this kind, or on numbers, and add them to `made`."""

    def apply(cls: type[ops.Op], operands: Sequence[SSAValue], to: str) -> SSAValue:
        assert issubclass(cls, ops.ElementwiseOp)
        made.append(new := build.insert(cls.inferred(operands, to, kind)))
        return new.result

    def constant(number: float, to: str) -> SSAValue:
        if kind is not None:
            return build.value(ops.FullOp, number, dtype=to, kind=kind)
        return build.operand({"bool": bool, "int64": int, "float64": float}[to](number))

    return Algebra(apply, constant)


def _replace(op: ops.ElementwiseOp, dtype: str) -> list[Operation]:
    """Gives the operations that take its place."""
    build, found = Builder.before(op), op.result.type
    kind = found.kind if isinstance(found, TensorType) else None
    made: list[Operation] = []

    def formula(*operands: Term) -> Term:
        # The libraries compute float16 in float32, and round once.
        wide = [x.cast("float32" if dtype == "float16" else dtype) for x in operands]
        return op.decompose(*wide).cast(dtype_of(op.result))

    result = algebra_for(build, kind, made).evaluate(formula, op.operands, dtype)
    is_whole = result.owner in made and dims_agree(dims_of(result), dims_of(op.result))
    assert is_whole, f"the decomposition of {op.name} must compute a new value from every operand"
    structure.set_type(result, found)
    op.result.replace_all_uses_with(result)
    structure.erase(op)
    return made
