"""Has a backward pass raise as PyTorch's does, if what a call has saved is written or freed.

Only the calls that the front end has marked are followed. The version of each storage that such a
call saves is in a register, and so is whether the call has been freed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import StorageNumbers, add_check
from tensorscript.ir.edit.saved_tensors import AS_AUTOGRAD, FREES, Saved
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.autograd import FREED, MODIFIED

# What a check's last operands are.
_ASIDE, _VERSION, _FREED, _CERTAINLY_FREED = range(4)


@irdl_op_definition
class SavedCheckOp(ops.DerivativeOp):
    """A mark that no pass removes. Its operands are `count` outputs, `inputs`, and then others.

    Those are the registers, the number of one, and what that must hold in the backward pass. If
    the mark is only set aside, they are its tensor or none.
    """

    name = "autodiff.saved_check"
    input_count = prop_def(IntAttr)
    purpose = prop_def(IntAttr)

    def inputs(self) -> list[SSAValue]:
        return list(self.operands[self.count.data :][: self.input_count.data])

    def others(self) -> list[SSAValue]:
        return list(self.operands[self.count.data + self.input_count.data :])


@contextmanager
def checked_marks(graph: Graph, *, is_inner: bool) -> Iterator[None]:
    """A context for differentiating: for the program's own requests, or else for its caller.

    Afterwards the graph has only the marks for the caller that were not used.
    """
    marks = [(op, mark) for op in graph.module.walk() if (mark := Saved.of(op))]
    if marks:
        _arm(graph, marks, is_inner)
    yield
    if marks:
        disarm(graph)


def disarm(graph: Graph) -> None:
    for op in [op for op in graph.module.walk() if isinstance(op, SavedCheckOp)]:
        if op.purpose.data == _ASIDE:
            tensor = next(iter(op.others()), None)
            Saved(op.inputs(), op.outputs(), tensor, is_inner=False).insert(Builder.before(op))
        structure.erase(op)


def _arm(graph: Graph, marks: list[tuple[Operation, Saved]], is_inner: bool) -> None:
    storages = StorageNumbers(graph)
    registers = storages.registers
    _count_writes(graph, [it for _, it in marks if it.is_inner == is_inner], storages)
    for op, mark in marks:
        build = Builder.before(op)
        if mark.is_inner != is_inner:
            purpose, others = _ASIDE, [*filter(None, [mark.tensor])]
        elif mark.tensor is not None:
            number = storages.of(mark.tensor, build)
            purpose, others = _VERSION, [registers.at(build), number, registers.get(build, number)]
        elif is_inner:
            purpose, others = _FREED, [registers.at(build), registers.new(build), build.operand(0)]
        else:
            purpose, others = _CERTAINLY_FREED, []
        counts = {"count": len(mark.outputs), "input_count": len(mark.inputs)}
        build.add(SavedCheckOp, *mark.outputs, *mark.inputs, *others, purpose=purpose, **counts)
        structure.erase(op)
    storages.finish()


def _count_writes(graph: Graph, marks: list[Saved], storages: StorageNumbers) -> None:
    tensors = [mark.tensor for mark in marks if mark.tensor is not None]
    if not tensors:
        return
    aliases, registers = AliasDb(graph), storages.registers
    roots = frozenset[SSAValue]().union(*map(aliases.roots, tensors))
    writes = [op for op in graph.module.walk() if isinstance(op, ops.WriteOp | ops.ScatterOp)]
    for op in [op for op in writes if not roots.isdisjoint(aliases.roots(op.target))]:
        number = storages.of(op.target, build := Builder.before(op))
        registers.set(build, number, build.value(ops.AddOp, registers.get(build, number), 1))


def check_saved(
    op: SavedCheckOp,
    request: Operation,
    is_varied: Callable[[SSAValue], bool],
    is_reached: Callable[[SSAValue], bool],
    build: Builder,
) -> None:
    """Add a mark's check to the backward pass of a request, which has come to it."""
    manner, purpose = request.attributes.get(AS_AUTOGRAD), op.purpose.data
    if purpose == _ASIDE or (manner is None and isinstance(request, ops.RequestOp)):
        return
    is_needed = not op.inputs() or any(map(is_varied, op.inputs()))
    if not is_needed or not any(map(is_reached, op.outputs())):
        return
    if purpose == _CERTAINLY_FREED:
        add_check(build, False, RuntimeError, FREED)
        return
    registers, number, expected = op.others()
    is_same = build.value(ops.EqOp, build.value(ops.GetOp, registers, number), expected)
    add_check(build, is_same, RuntimeError, MODIFIED if purpose == _VERSION else FREED)
    if purpose == _FREED and manner == FREES:
        build.add(ops.SetOp, registers, number, 1)
