"""Has a backward pass raise as PyTorch's does, if what a call has saved is written or freed.

Only the calls that the front end has marked are followed. The version of each storage that such a
call saves is in a register, and so is whether the call has been freed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import StorageNumbers, add_check
from tensorscript.ir.edit.dependence_masks import whether_varied
from tensorscript.ir.edit.saved_tensors import AS_AUTOGRAD, FREES, Saved
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.gradients.autograd import FREED, MODIFIED
from tensorscript.passes.autodiff.doubts import Doubts, of_sum
from tensorscript.passes.autodiff.expressions import only_if

# What a check is for.
_ASIDE, _VERSION, _FREED, _CERTAINLY_FREED = range(4)


@irdl_op_definition
class SavedCheckOp(ops.DerivativeOp):
    """A mark that no pass removes. Its first `count` operands are the mark's outputs.

    The others are whether the call has saved anything, the registers, the number of one, and what
    that must hold in the backward pass. If it is only set aside, they are those of the mark.
    """

    name = "autodiff.saved_check"
    purpose = prop_def(IntAttr)


@contextmanager
def checked_marks(graph: Graph, inputs: Sequence[SSAValue], *, is_inner: bool) -> Iterator[None]:
    """A context for differentiating by the inputs: for the program's requests, or for its caller.

    Afterwards the graph has only the marks for the caller that were not used.
    """
    marks = {op: mark for op in graph.module.walk() if (mark := Saved.of(op))}
    if marks:
        _arm(graph, marks, inputs, is_inner)
    yield
    if marks:
        disarm(graph)


def disarm(graph: Graph) -> None:
    for op in [op for op in graph.module.walk() if isinstance(op, SavedCheckOp)]:
        if op.purpose.data == _ASIDE:
            Saved.restore(op.inputs(), Builder.before(op))
        structure.erase(op)


def _arm(
    graph: Graph, marks: dict[Operation, Saved], inputs: Sequence[SSAValue], is_inner: bool
) -> None:
    chosen = {op: mark for op, mark in marks.items() if mark.is_inner == is_inner}
    flags = whether_varied(graph, {op: it.inputs for op, it in chosen.items() if it.inputs}, inputs)
    storages = StorageNumbers(graph)
    registers = storages.registers
    _count_writes(graph, list(chosen.values()), storages)
    for op, mark in marks.items():
        build, outputs, others = Builder.before(op), mark.outputs, list[Operand]()
        if op not in chosen:
            purpose, outputs, others = _ASIDE, [], [*op.operands]
        elif mark.tensor is not None:
            purpose, number = _VERSION, storages.of(mark.tensor, build)
            others = [
                flags.get(op, True),
                registers.at(build),
                number,
                registers.get(build, number),
            ]
        elif is_inner:
            purpose, others = _FREED, [True, registers.at(build), registers.new(build), 0]
        else:
            purpose = _CERTAINLY_FREED
        build.add(SavedCheckOp, *outputs, *others, count=len(outputs), purpose=purpose)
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
    reached: Callable[[SSAValue], Doubts | None],
    build: Builder,
) -> None:
    """Add a mark's check to the backward pass of a request, which has come to it."""
    manner = request.attributes.get(AS_AUTOGRAD)
    if manner is None and isinstance(request, ops.RequestOp):
        return
    if found := list(filter(None, map(reached, op.outputs()))):
        doubts = reduce(of_sum, found)
        with only_if(doubts.is_present(build)) if doubts.flags else nullcontext():
            _check(op, build, frees=manner == FREES)


def _check(op: SavedCheckOp, build: Builder, *, frees: bool) -> None:
    if (purpose := op.purpose.data) == _CERTAINLY_FREED:
        add_check(build, False, RuntimeError, FREED)
        return
    has_saved, registers, number, expected = op.inputs()
    is_same = build.value(ops.EqOp, build.value(ops.GetOp, registers, number), expected)
    is_sound = build.value(ops.OrOp, is_same, build.value(ops.NotOp, has_saved))
    add_check(build, is_sound, RuntimeError, MODIFIED if purpose == _VERSION else FREED)
    if purpose == _FREED and frees:
        build.add(ops.SetOp, registers, number, 1)
