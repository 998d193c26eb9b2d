"""Assignment, augmented assignment and deletion."""

import ast

from tensorscript.frontend.core.control import iteration
from tensorscript.frontend.core.objects import attributes, operators, sequences
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND, Value
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.syntax import masking, variables
from tensorscript.frontend.syntax.early_masks import masked_early
from tensorscript.frontend.syntax.expressions import evaluate, evaluate_operand, operate
from tensorscript.frontend.syntax.variables import frame


def assign(target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        variables.bind(target.id, value)
    elif isinstance(target, ast.Attribute):
        owner = evaluate(target.value)
        session().locate(target)
        attributes.set_attribute(owner, frame().definition.mangled(target.attr), value)
    elif isinstance(target, ast.Subscript):
        owner, key = evaluate(target.value), evaluate(target.slice)
        session().locate(target)
        operators.call_special(owner, "setitem", key, value)
    else:
        assert isinstance(target, ast.Tuple | ast.List)
        session().locate(target)
        starred = [i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        count = len(target.elts)
        items = (
            unpack_around(value, starred[0], count) if starred else iteration.unpack(value, count)
        )
        for part, item in zip(target.elts, items, strict=True):
            assign(part.value if isinstance(part, ast.Starred) else part, item)


def unpack_around(value: Value, star: int, count: int) -> list[Value]:
    """The values of `count` targets, of which the one at `star` takes a list of the rest."""
    items = iteration.collect(value)
    size, after = sequences.length(items), count - star - 1
    message = "not enough values to unpack (expected at least {}, got {})"
    check(size >= count - 1, ValueError, message, count - 1, size)
    rest = operators.get_item(items, slice(star, size - after))
    last = [operators.get_item(items, position) for position in range(-after, 0)]
    return [*(operators.get_item(items, position) for position in range(star)), rest, *last]


def _is_reduced(statement: ast.stmt) -> bool:
    """Whether a later statement masks what this one assigns."""
    return statement in masking.masking_of(frame().definition).assignments


def _storable(statement: ast.stmt, value: Value) -> Value:
    return masked_early(value, masking.masking_of(frame().definition).updates.get(statement, ()))


def assigned_value(statement: ast.stmt, value: ast.expr) -> Value:
    if not isinstance(value, ast.BinOp):
        return evaluate(value)
    return _storable(statement, evaluate_operand(value, _is_reduced(statement)))


def augment(node: ast.AugAssign) -> None:
    def updated(current: Value) -> Value:
        is_reduced = _is_reduced(node)
        value = evaluate_operand(node.value, masking.reduced_operands(node, is_reduced)[1])
        session().locate(node)
        return _storable(node, operate(node.op, current, value, is_reduced, in_place=True))

    target = node.target
    if isinstance(target, ast.Name):
        variables.bind(target.id, updated(evaluate(target)))
        return
    owner = evaluate(target.value)
    if isinstance(target, ast.Attribute):
        name = frame().definition.mangled(target.attr)
        current = attributes.get_attribute(owner, name)
        result = updated(current)
        # An attribute that was changed in place stays a constant reference.
        if result is not current or attributes.has_setter(owner, name):
            attributes.set_attribute(owner, name, result)
    else:
        key = evaluate(target.slice)
        operators.call_special(owner, "setitem", key, updated(operators.get_item(owner, key)))


def delete(target: ast.expr) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            delete(part)
    elif isinstance(target, ast.Subscript):
        operators.call_special(evaluate(target.value), "delitem", evaluate(target.slice))
    elif isinstance(target, ast.Name):
        variables.load(target.id)
        variables.bind(target.id, UNBOUND)
    else:
        assert isinstance(target, ast.Attribute)
        owner, name = evaluate(target.value), frame().definition.mangled(target.attr)
        attributes.get_attribute(owner, name)
        attributes.set_attribute(owner, name, UNBOUND)
