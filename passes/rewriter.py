"""Replaces values so that the graph stays valid, even where their types know different sizes."""

from collections.abc import Sequence
from functools import cached_property

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import require_compatible
from tensorscript.ir.types import ListType, TensorType, compatible


def knows_as_much(new: Attribute, old: Attribute) -> bool:
    """Whether `new` has every constant size that `old` has."""
    if new is old:
        return True
    if isinstance(new, TensorType) and isinstance(old, TensorType):
        pairs = zip(new.dims, old.dims, strict=True)
        return all(mine == theirs or not isinstance(theirs, int) for mine, theirs in pairs)
    if isinstance(new, ListType) and isinstance(old, ListType):
        return knows_as_much(new.item, old.item)
    return True


def can_stand_for(new: SSAValue, old: Attribute) -> bool:
    """Whether `new` can replace `old`.

    A tensor can be told its sizes by `conform`, but a list cannot.
    """
    return not isinstance(old, ListType) or is_undefined(new) or knows_as_much(new.type, old)


def conform(build: Builder, value: SSAValue, wanted: Attribute) -> SSAValue:
    """The value, or a view of it, with a type that knows as much as `wanted`."""
    if value.type == wanted:
        return value
    if is_undefined(value) or not compatible(value.type, wanted):
        return build.undefined(wanted)
    if knows_as_much(value.type, wanted):
        return value
    assert isinstance(wanted, TensorType)
    sizes = [
        dim if isinstance(dim, int) else build.size(value, axis)
        for axis, dim in enumerate(wanted.dims)
    ]
    return build.value(ops.ExpandOp, value, *sizes)


def is_undefined(value: SSAValue) -> bool:
    return isinstance(value.owner, ops.UndefinedOp)


def is_contiguous(value: SSAValue) -> bool:
    """Whether its definition shows that the tensor is contiguous in C order."""
    while isinstance(op := value.owner, ops.ReshapeOp | ops.UnsqueezeOp):
        value = op.operands[0]
    return is_allocated(value) or isinstance(op, ops.ContiguousOp)


def always_fails(op: Operation) -> bool:
    if isinstance(op, ops.CheckOp):
        return ops.constant_number(op.condition) is False
    return isinstance(op, ops.IfOp) and all(ends_in_failure(r.block) for r in op.regions)


def ends_in_failure(block: Block) -> bool:
    op = structure.terminator(block).prev_op
    while isinstance(op, ops.DeclaredOp):
        op = op.prev_op
    return op is not None and always_fails(op)


class Rewriter:
    """The edits of one sweep over a graph. Call `finish` after them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.changed = False
        # They have an operand whose type has learned a size.
        self._suspects: dict[Operation, None] = {}

    @cached_property
    def aliases(self) -> AliasDb:
        """The alias analysis, made on first use, which must come between two whole edits."""
        return AliasDb(self.graph)

    def forward(self, old: SSAValue, new: SSAValue, build: Builder) -> None:
        """Give the users of `old` the same number, tensor or list under another name."""
        if old.first_use is None:
            return
        new = conform(build, new, old.type)
        if new.type != old.type:
            self._suspect_users(old)
        name = new.name_hint
        old.replace_all_uses_with(new)
        if isinstance(new.owner, ops.DeclaredOp):
            new.name_hint = name
        self.changed = True

    def replace(self, op: Operation, values: Sequence[SSAValue]) -> None:
        build = Builder.before(op)
        for old, new in zip(op.results, values, strict=True):
            self.forward(old, new, build)
        self.erase(op)

    def erase(self, op: Operation) -> None:
        structure.erase(op)
        self.changed = True

    def set_operand(self, op: Operation, index: int, value: SSAValue) -> None:
        if value.type != op.operands[index].type:
            self.suspect(op)
        op.operands[index] = value
        self.changed = True

    def retype(self, value: SSAValue, new: Attribute) -> None:
        if new != value.type:
            structure.set_type(value, new)
            self._suspect_users(value)
            if isinstance(value.owner, Operation):
                self.suspect(value.owner)
            self.changed = True

    def inline(self, op: Operation, block: Block) -> None:
        """Put one of the operation's regions, which takes no arguments, in its place."""
        structure.move_before(structure.body_of(block), op)
        self.replace(op, tuple(structure.terminator(block).operands))

    def cut_after(self, op: Operation) -> None:
        """Drop the rest of the block, which is never reached."""
        assert op.parent is not None
        end = structure.terminator(op.parent)
        rest, following = [], op.next_op
        while following is not end and following is not None:
            rest.append(following)
            following = following.next_op
        if all(map(is_undefined, end.operands)) and all(
            isinstance(other, ops.DeclaredOp) for other in rest
        ):
            return
        build = Builder.before(end)
        end.operands = [build.undefined(found) for found in structure.expected_types(op.parent)]
        for other in reversed(rest):
            structure.erase(other)
        self.changed = True

    def suspect(self, op: Operation) -> None:
        """Have `finish` check that the operation's sizes agree."""
        self._suspects[op] = None

    def _suspect_users(self, value: SSAValue) -> None:
        self._suspects.update((use.operation, None) for use in value.uses)

    def finish(self) -> bool:
        """Settle the types, and tell whether anything changed.

        Sizes that have become known may contradict each other, in code that a check guards
        or that never runs. Such an operation becomes a failure.
        """
        for op in self._suspects:
            if op.get_toplevel_object() is self.graph.module and (reason := size_conflict(op)):
                build = Builder.before(op)
                message = reason.replace("{", "{{").replace("}", "}}")
                build.add(ops.CheckOp, False, error="RuntimeError", message=message)
                assert op.prev_op is not None
                self.cut_after(op.prev_op)
        self._suspects.clear()
        for function in self.graph.functions.values():
            structure.update_function_type(function)
        return self.changed


def size_conflict(op: Operation) -> str | None:
    """Why the operation's types do not fit together, if they do not."""
    try:
        if isinstance(op, ops.YieldOp | ReturnOp):
            assert op.parent is not None
            require_compatible(op.operands, structure.expected_types(op.parent), "result")
        elif isinstance(op, ops.LoopOp):
            require_compatible(op.initial, op.result_types, "initial value")
        elif not op.regions:
            op.verify_()
    except VerifyException as error:
        return f"{op.name}: {error}"
    return None
