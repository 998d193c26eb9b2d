"""The graph that computes another's output shapes from its input shapes."""

from collections.abc import Iterable
from functools import reduce

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, OpResult, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit.boundary import flat_parameters
from tensorscript.ir.graph import ENTRY, Graph, leaf_spec
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Parameter, Signature
from tensorscript.ir.types import INT, NumberType, TensorType, dims_of
from tensorscript.passes.canonical.canonicalize import Canonicalize
from tensorscript.passes.sizes import Poly, Symbol, analyze_sizes
from tensorscript.passes.sizes.polynomials import Atom, Compound, Ramp


class _DependsOnData(Exception):
    pass


def shape_graph(graph: Graph) -> Graph:
    """A graph that computes this one's output shapes.

    It takes a shape for each tensor input, each number as it is, and None for a list.

    It gives the shape of each output, with None for a size that depends on data, and for an
    output that is not a tensor. That is the shape of a call that succeeds: nothing is checked.
    """
    writer = _Writer(graph)
    pairs = zip(flat_parameters(graph), graph.inputs, strict=False)
    parameters = tuple(Parameter(given.name, writer.add_input(value)) for given, value in pairs)
    shapes = [writer.add_output(value) for value in graph.outputs]
    result = shapes[0] if len(shapes) == 1 else specs.Tuple(tuple(shapes))
    writer.block.add_op(ReturnOp(*writer.results))
    signature = writer.block.arg_types, [INT] * len(writer.results)
    module = ModuleOp([FuncOp(ENTRY, signature, Region(writer.block))])
    made = Graph(module, Signature(f"{graph.schema.name}_shapes", parameters, result))
    Canonicalize().run(made)
    return made


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.block = Block()
        self.results: list[SSAValue] = []
        self._analysis = analyze_sizes(graph)
        self._build = Builder(self.block)
        # By a value and one of its entries, as symbols name their origins.
        self._made: dict[tuple[SSAValue, int], SSAValue] = {}

    def add_input(self, value: SSAValue) -> specs.Spec:
        is_number = isinstance(value.type, NumberType)
        for entry, found in enumerate([value.type] if is_number else [INT] * len(dims_of(value))):
            self._made[value, entry] = self.block.insert_arg(found, len(self.block.args))
        if isinstance(value.type, TensorType):
            return specs.Tuple((specs.INT,) * value.type.rank)
        return leaf_spec(value.type) if is_number else specs.NONE

    def add_output(self, value: SSAValue) -> specs.Spec:
        if not isinstance(value.type, TensorType):
            return specs.NONE
        items: list[specs.Spec] = []
        for size in self._analysis.dims(value):
            try:
                self.results.append(self._poly(size))
                items.append(specs.INT)
            except _DependsOnData:
                items.append(specs.NONE)
        return specs.Tuple(tuple(items))

    def _fold(self, cls: type[ops.ValueOp], first: int, rest: Iterable[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self._build.value(cls, a, b), rest, self._build.operand(first))

    def _poly(self, size: Poly) -> SSAValue:
        terms = size.terms.items()
        products = (self._fold(ops.MulOp, scale, map(self._atom, atoms)) for atoms, scale in terms)
        return self._fold(ops.AddOp, 0, products)

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, Symbol):
            return self._computed(*atom.origin)
        assert isinstance(atom, Compound)
        parts = [self._poly(part) for part in atom.parts]
        if isinstance(atom, Ramp):
            return self._build.value(ops.MaxOp, *parts, 0)
        return self._build.value(ops.FloorDivOp, *parts)

    def _entry(self, value: SSAValue, entry: int = 0) -> SSAValue:
        if value.type == INT or isinstance(value.type, TensorType):
            return self._poly(self._analysis.dims(value)[entry])
        return self._computed(value, entry)

    def _computed(self, value: SSAValue, entry: int) -> SSAValue:
        """What the analysis has only a symbol for is computed as the graph computes it."""
        if (value, entry) not in self._made:
            op = value.owner
            if isinstance(op, ops.IfOp) and isinstance(value, OpResult):
                sides = [self._entry(ops.yielded(r)[value.index], entry) for r in op.regions]
                made = self._build.value(ops.WhereOp, self._entry(op.condition), *sides)
            elif isinstance(op, _ON_NUMBERS) and isinstance(value.type, NumberType):
                operands = {operand: self._entry(operand) for operand in op.operands}
                made = self._build.insert(op.clone(operands)).results[0]
            else:
                raise _DependsOnData
            self._made[value, entry] = made
        return self._made[value, entry]


_ON_NUMBERS = (ops.ElementwiseOp, ops.ConstantOp, ops.OverflowsOp)
