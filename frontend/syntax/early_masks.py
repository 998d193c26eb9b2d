"""Masks a wide int as it is stored in an attribute or an item, where the next statements will.

In `self.h *= p; self.h &= M`, nothing can see the product, and masking twice changes nothing.
"""

import ast
import types
from collections.abc import Sequence

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.objects import attributes
from tensorscript.frontend.core.state.values import HeapObject, Union, Value, python_type
from tensorscript.frontend.staging import wide
from tensorscript.frontend.staging.numbers import TOO_BIG, is_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.syntax.expressions import evaluate
from tensorscript.frontend.syntax.variables import frame
from tensorscript.ir.errors import OverflowLimitError


def _is_plain_attribute(owner: Value, name: str) -> bool:
    """Whether getting and setting it runs none of the program's code."""
    if isinstance(owner, Union):
        return False
    cls = python_type(owner)
    member = attributes.class_member(cls, frame().definition.mangled(name))
    hooks = (getattr(cls, it, None) for it in ("__setattr__", "__getattribute__", "__getattr__"))
    is_hooked = any(
        isinstance(hook, types.FunctionType) and not hook.__module__.startswith("torch.")
        for hook in hooks
    )
    is_slot = isinstance(member, types.MemberDescriptorType)
    return not is_hooked and (is_slot or not hasattr(type(member), "__get__"))


def _is_plain(node: ast.expr) -> bool:
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return True
    if not _is_plain(node.value):
        return False
    owner = stand_ins.usable(evaluate(node.value))
    if isinstance(node, ast.Attribute):
        return _is_plain_attribute(owner, node.attr)
    return isinstance(owner, HeapObject) and owner.cls in (list, dict)


def masked_early(value: Value, updates: Sequence[ast.AugAssign]) -> Value:
    """What to store, so that these updates give what they would from the whole value."""
    if not (updates and isinstance(value, wide.Formula)):
        return value
    last = updates[-1]
    if not all(map(_is_plain, [last.target, *(update.value for update in updates)])):
        return value.narrowed()
    operands = [stand_ins.usable(evaluate(update.value)) for update in updates]
    mask = operands[-1]
    if not (is_int(mask) and all(map(is_int, operands))):
        return value.narrowed()
    if isinstance(last.op, ast.BitAnd):
        least, most = wide.span(mask)
        return value & (1 << most.bit_length()) - 1 if least >= 0 else value.narrowed()
    if value.is_plain and value.only_adds:
        return value.narrowed()

    def residue() -> Value:
        check(mask != 0, OverflowLimitError, TOO_BIG)
        return value % mask

    return paths.branch(value.fits(), value.bits, residue)
