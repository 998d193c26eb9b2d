"""Tells, by a loop's structure, when its first trips set something up and are better unrolled."""

import ast
from types import CellType

from tensorscript.frontend.core.joins.slots import Slot
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import CONTENT, HeapObject, Instance, Value
from tensorscript.ir.signature import specs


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
