"""Tells, by a loop's structure, when its first trips set something up and are better unrolled."""

import ast
from collections.abc import Iterable, Sequence
from types import CellType

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.core.joins.slots import Slot
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import CONTENT, HeapObject, Instance, Value
from tensorscript.ir import ops
from tensorscript.ir.signature import specs
from tensorscript.ir.types import TensorType

_MOST_FOLDED_OPERATIONS = 100


def has_flag(loop: ast.AST) -> bool:
    """Whether this `while` loop tests a variable, and then sets it to a bool on every trip.

    Its first trip is then unlike the others, and joining it with them would make unions.
    """
    tested: set[str] = set()
    for statement in loop.body if isinstance(loop, ast.While) else ():
        match statement:
            case ast.If(test=ast.Name(name) | ast.UnaryOp(ast.Not(), ast.Name(name))):
                tested.add(name)
            case ast.Assign([ast.Name(name)], ast.Constant(bool())) if name in tested:
                return True
    return False


def _is_object(spec: specs.Spec) -> bool:
    return isinstance(spec, specs.Record) and spec.container == "object"


def _has_attributes(owner: Value) -> bool:
    return isinstance(owner, Instance) and owner.cls is not CellType


def holds_tensors_of_an_object(slot: Slot, spec: specs.Spec) -> bool:
    """Whether a slot with this spec is part of something like a cache.

    A container that no object holds is not: it collects results, and grows on every trip.
    """
    parts = list(specs.walk(spec))
    if not any(isinstance(part, specs.Tensor) for part in parts):
        return False
    if not (_has_attributes(slot[0]) or any(map(_is_object, parts))):
        return False
    return slot[1] != CONTENT or _is_attribute(slot[0])


def collects_objects(slot: Slot, spec: specs.Spec) -> bool:
    """Whether a slot with this spec is a growing list of objects that an object holds."""
    is_growing = slot[1] == CONTENT and isinstance(spec, specs.List)
    return is_growing and any(map(_is_object, specs.walk(spec))) and _is_attribute(slot[0])


def needs_no_data(given: Iterable[SSAValue | None], head: Block, body: Sequence[Operation]) -> bool:
    """Whether a loop only works out settings from constants, so that unrolled it leaves nothing."""
    if len(body) > _MOST_FOLDED_OPERATIONS or not all(map(_may_fold, body)):
        return False
    inside = {head, *body}
    used = (*filter(None, given), *(operand for op in body for operand in op.operands))
    return all(value.owner in inside or _is_constant(value) for value in used)


def _may_fold(op: Operation) -> bool:
    if isinstance(op, ops.LoopOp) or (
        getattr(op, "ORDERED", True) and not isinstance(op, ops.CheckOp)
    ):
        return False
    # Text and tables of constants are vectors of ints or bools.
    tensors = [it for it in op.result_types if isinstance(it, TensorType)]
    return all(it.kind != "torch" and it.rank < 2 and "float" not in it.dtype for it in tensors)


def _is_constant(value: SSAValue) -> bool:
    if isinstance(op := value.owner, ops.ListOp):
        return all(map(_is_constant, op.operands))
    return isinstance(op, ops.ConstantOp | ops.UndefinedOp)


def _is_attribute(target: HeapObject) -> bool:
    """Whether it is an attribute of some object that the variables of the open calls reach."""
    pending: list[Value] = [(it.variables, it.cells) for it in session().frames]
    seen: set[HeapObject] = set()
    while pending:
        value = heap.resolve(pending.pop())
        if isinstance(value, tuple | dict):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, HeapObject) and value not in seen:
            seen.add(value)
            held = [heap.read(value, key) for key in value.initial]
            if _has_attributes(value) and any(it is target for it in held):
                return True
            pending += held
    return False
