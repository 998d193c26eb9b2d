"""Groups the memory that any one name could stand for, so that a group is treated alike."""

from collections.abc import Iterable, Iterator

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.disjoint_set import DisjointSet

from tensorscript.ir import ops
from tensorscript.ir.edit.structure import terminator
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType, TensorType

# The tensors or lists that a value holds at one level. Level 0 is the innermost, and the
# highest is the value itself: a list of tensors has its items at 0, and itself at 1.
Layer = tuple[SSAValue, int]


def level_of(found: Attribute) -> int:
    """The level of a type's memory: -1 for a number, 0 for a tensor, and 1 more for each list."""
    if isinstance(found, ListType):
        return level_of(found.item) + 1
    return 0 if isinstance(found, TensorType) else -1


def levels(value: SSAValue) -> range:
    return range(level_of(value.type) + 1)


def top(value: SSAValue) -> Layer:
    return value, level_of(value.type)


def is_write(op: Operation) -> bool:
    return isinstance(op, ops.Op) and op.WRITES


def stored_items(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each list that the operation puts something in, with that item."""
    if isinstance(op, ops.SetOp | ops.AppendOp):
        yield op.target, op.item
    elif isinstance(op, ops.ListOp):
        yield from ((op.result, item) for item in op.items)


class Families:
    """A partition of a graph's memory into families.

    Layers are in one family if memory can pass from one to the other, in either direction.
    """

    def __init__(self, graph: Graph) -> None:
        self._functions = graph.functions
        self._layers: set[Layer] = set()
        self._sets: DisjointSet[Layer] = DisjointSet()
        operations = list(graph.module.walk())
        for op in operations:
            for first, second in self._flows(op):
                self._unite(first, second)
        self.written = {self.of(top(op.operands[0])) for op in operations if is_write(op)}

    def of(self, layer: Layer) -> Layer:
        """The layer that stands for this one's family."""
        return self._sets.find(layer) if layer in self._layers else layer

    def _unite(self, first: SSAValue, second: SSAValue) -> None:
        for level in min(levels(first), levels(second), key=len):
            for layer in {(first, level), (second, level)} - self._layers:
                self._layers.add(layer)
                self._sets.add(layer)
            self._sets.union((first, level), (second, level))

    def _flows(self, op: Operation) -> Iterable[tuple[SSAValue, SSAValue]]:
        if isinstance(op, ops.ViewOp | ops.ViewOrCopyOp | ops.GetOp):
            return [(op.operands[0], op.result)]
        if isinstance(op, ops.SameListOp):
            return [(op.lhs, op.rhs)]
        if isinstance(op, ops.IfOp):
            sides = [ops.yielded(region) for region in op.regions]
            return _pairs(op.results, *sides)
        if isinstance(op, ops.LoopOp):
            return _pairs(op.results, op.initial, op.body.block.args[1:], ops.yielded(op.body)[1:])
        if isinstance(op, ops.CallOp):
            block = self._functions[op.callee.data].body.block
            returned = terminator(block).operands
            return [*_pairs(op.arguments, block.args), *_pairs(op.results, returned)]
        return stored_items(op)


def _pairs(
    firsts: Iterable[SSAValue], *others: Iterable[SSAValue]
) -> list[tuple[SSAValue, SSAValue]]:
    return [pair for other in others for pair in zip(firsts, other, strict=True)]
