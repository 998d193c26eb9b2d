"""Finds where a graph computes what a small pattern graph does."""

from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import INT, NumberType, TensorType, dtype_of
from tensorscript.passes.canonical.folding import Folder
from tensorscript.passes.sizes import Poly, SizeAnalysis


@dataclass
class Match:
    """A place where the graph computes the pattern, with its values for the pattern's inputs."""

    # The graph's value for each input of the pattern.
    inputs: dict[SSAValue, SSAValue] = field(default_factory=dict)
    # The graph's operations that the pattern covers.
    operations: list[Operation] = field(default_factory=list)
    # Pairs of an int of the pattern and one of the graph, which must be equal.
    ints: list[tuple[SSAValue, SSAValue]] = field(default_factory=list)


@dataclass(frozen=True)
class Side:
    """The pattern or the subject of a match: a graph, with its constants and its sizes."""

    graph: Graph
    constants: Folder
    sizes: SizeAnalysis


def match(pattern: Side, subject: Side, value: SSAValue, *, loosely: bool) -> Match | None:
    """Match the pattern's output at `value`.

    `loosely` compares only the kinds of operations, to learn which types the inputs have.
    """
    matcher = _Matcher(pattern, subject, loosely)
    found = matcher.found
    if not matcher.same(pattern.graph.outputs[0], value):
        return None
    if len(found.inputs) < len(pattern.graph.inputs):
        return None
    return found if loosely or _sizes_agree(found, pattern, subject) else None


def _unstretched(op: Operation, side: Side) -> list[SSAValue]:
    """The operands, without the expands that only broadcast them against each other."""
    if not isinstance(op, ops.ElementwiseOp | ops.MatmulOp):
        return list(op.operands)
    plain = [v.owner.source if isinstance(v.owner, ops.ExpandOp) else v for v in op.operands]
    if plain == list(op.operands):
        return plain
    shapes = [side.sizes.dims(value)[::-1] for value in plain]
    for operand in op.operands:
        for axis, size in enumerate(side.sizes.dims(operand)[::-1]):
            given = [shape[axis] for shape in shapes if axis < len(shape)]
            if size not in given and not _is_common_size(size):
                return list(op.operands)
    return plain


def _is_common_size(size: Poly) -> bool:
    return any(size == s.poly and s.origin[0].owner.name == ops.WhereOp.name for s in size.symbols)


class _Matcher:
    def __init__(self, pattern: Side, subject: Side, loosely: bool) -> None:
        self._pattern, self._subject, self._loosely = pattern, subject, loosely
        self._matched: set[tuple[SSAValue, SSAValue]] = set()
        self.found = Match()

    def same(self, wanted: SSAValue, value: SSAValue) -> bool:
        if isinstance(wanted.type, TensorType) != isinstance(value.type, TensorType):
            return False
        if isinstance(wanted, BlockArgument):
            fits = wanted.type == value.type or isinstance(wanted.type, TensorType)
            return fits and self.found.inputs.setdefault(wanted, value) is value
        if (wanted, value) in self._matched:
            return True
        if wanted.type == INT:
            self.found.ints.append((wanted, value))
            return value.type == INT
        if (constant := self._same_constant(wanted, value)) is not None:
            return constant
        if not self._same_operation(wanted.owner, value.owner):
            return False
        self._matched.add((wanted, value))
        return self._loosely or dtype_of(wanted) == dtype_of(value)

    def _same_constant(self, wanted: SSAValue, value: SSAValue) -> bool | None:
        """None where the pattern's value is not a constant."""
        if isinstance(wanted.type, NumberType):
            number = ops.constant_number(wanted)
            return None if number is None else repr(number) == repr(ops.constant_number(value))
        if (mine := self._pattern.constants.array(wanted)) is None:
            return None
        if (theirs := self._subject.constants.array(value)) is None:
            return False
        same_form = (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        return self._loosely or (same_form and np.array_equal(mine, theirs, equal_nan=True))

    def _same_operation(self, wanted: object, op: object) -> bool:
        if type(wanted) is not type(op) or not isinstance(wanted, ops.ValueOp | ops.CompositeOp):
            return False
        assert isinstance(op, ops.Op)
        compared = not self._loosely or isinstance(op, ops.CompositeOp)
        if compared and wanted.properties != op.properties:
            return False
        mine, theirs = _unstretched(wanted, self._pattern), _unstretched(op, self._subject)
        if self._loosely:
            # How many sizes an operation takes depends on the rank.
            pairs = [pair for pair in zip(mine, theirs, strict=False) if _is_telling(pair[0])]
            mine, theirs = [a for a, _ in pairs], [b for _, b in pairs]
        commutes = isinstance(op, ops.ElementwiseOp) and op.COMMUTATIVE
        for order in [theirs, theirs[::-1]][: 1 + commutes] if len(mine) == len(theirs) else []:
            found = self.found
            saved = dict(found.inputs), len(found.operations), len(found.ints), set(self._matched)
            if all(map(self.same, mine, order)):
                found.operations.append(op)
                return True
            found.inputs, operations, ints, self._matched = saved
            del found.operations[operations:], found.ints[ints:]
        return False


def _is_telling(value: SSAValue) -> bool:
    return value.type != INT or isinstance(value, BlockArgument)


def _sizes_agree(found: Match, pattern: Side, subject: Side) -> bool:
    values = {}
    for wanted, value in found.inputs.items():
        for mine, theirs in zip(pattern.sizes.dims(wanted), subject.sizes.dims(value), strict=True):
            values.update(dict.fromkeys(mine.symbols, theirs))
    for wanted, value in found.ints:
        size = pattern.sizes.number(wanted)
        if not size.symbols <= values.keys() or size.substitute(values) != subject.sizes.number(
            value
        ):
            return False
    return True
