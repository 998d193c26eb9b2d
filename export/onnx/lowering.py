"""Walks a graph in functional form, and offers each rule what it needs to lower an operation."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.export.onnx.implied_checks import LocalSizes, RepeatedChecks
from tensorscript.export.onnx.nodes import Nodes, Type, Value
from tensorscript.export.onnx.options import Options
from tensorscript.ir import ops
from tensorscript.ir.edit.structure import body_of, terminator
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import INT, NumberType, TensorType
from tensorscript.passes.legalize import rules

# Given the lowering, the operation and its operands' values. It gives the results' values.
Rule = Callable[..., Value | Sequence[Value]]
Rules = rules.Rules[Rule]


class Inexpressible(Exception):
    """Raised for what ONNX cannot express: a reason and a hint, to which the walk adds the line."""


def tensor_type_for(found: Attribute) -> Type:
    """The ONNX type of a tensor, or of a number, which is a tensor of rank 0."""
    if isinstance(found, NumberType):
        return Type(found.DTYPE, ())
    if not isinstance(found, TensorType):
        raise Inexpressible("ONNX cannot hold this Python object, or lists nested so deeply")
    return Type(found.dtype, tuple(dim if isinstance(dim, int) else None for dim in found.dims))


def _may_round(op: Operation) -> bool:
    is_exact = isinstance(op, ops.NegOp | ops.AbsOp | ops.MaxOp | ops.MinOp | ops.WhereOp)
    sums = ops.ReduceOp | ops.ScanOp | ops.MatmulOp | ops.SlidingOp | ops.ScatteredOp
    return not is_exact and isinstance(op, ops.ElementwiseOp | ops.CompositeOp | ops.FullOp | sums)


class Lowering:
    """Lowers one graph to ONNX, and holds the nodes so far and each SSA value's ONNX value."""

    def __init__(self, graph: Graph, options: Options, table: Rules) -> None:
        self.graph, self.options = graph, options
        self.build = Nodes(options.opset)
        self.sizes = LocalSizes(graph)
        self.repeated = RepeatedChecks(graph, self.sizes)
        self.values: dict[SSAValue, Value] = {}
        self.weights: dict[str, Value] = {}
        # An int64 zero that exists only if every check so far has passed.
        self.passed: Value | None = None
        self._rules = table

    def block(self, block: Block) -> list[Value]:
        """Lower the operations, and give the values that the block hands on."""
        for op in body_of(block):
            self.build.origin = op
            try:
                results = self._operation(op)
            except Inexpressible as refusal:
                raise error_at(op, *refusal.args) from None
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[value] for value in terminator(block).operands]

    def _operation(self, op: Operation) -> Sequence[Value]:
        rule = self._rules.find(op)
        if rule is None:
            raise Inexpressible(f"ONNX has nothing for {op.name}")
        operands = self.repeated.unexpanded.get(op, op.operands)
        results = rule(self, op, *(self.values[operand] for operand in operands))
        results = [results] if isinstance(results, Value) else results
        return [value.rounded() for value in results] if _may_round(op) else results

    def require(self, condition: Value, label: str) -> None:
        """Make the run fail unless a bool scalar is true: a lookup goes out of bounds."""
        zero = self.passed or self.build.constant(0, "int64")
        if negated := condition.made_by("Not"):
            position = negated[0].where(1, zero)
        else:
            position = condition.where(zero, 1)
        lookup = self.build.node("Gather", [[0], position], [zero.type])
        lookup.label = label
        self.passed = lookup.outputs[0]

    def derived(self, key: str, array: NDArray[Any]) -> Value:
        """A weight that the file holds in another form than the graph does."""
        self.graph.weights[key] = array
        return self.weights.setdefault(key, Value(self.build, Type(array.dtype.name, array.shape)))

    def need_opset(self, least: int, what: str) -> None:
        if self.options.opset < least:
            raise Inexpressible(f"{what} needs opset {least}", f"Export with opset={least}.")

    def at_least(self, number: SSAValue, least: int) -> bool:
        """Whether it is a Python int that is certainly no smaller."""
        return number.type == INT and self.sizes.interval(number)[0] >= least

    def index(self, op: ops.SelectOp | ops.GetOp) -> Value:
        """The index, which may count from the end."""
        found = self.repeated.index_of(op)
        return self.build.constant(found, "int64") if isinstance(found, int) else self.values[found]
