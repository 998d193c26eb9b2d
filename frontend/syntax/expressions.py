"""Evaluates expressions. `_RULES` has one function for each kind of node."""

import ast
import contextlib
import operator
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import ParamSpec, TypeVar

from tensorscript.frontend.core.calls import installed, stand_ins
from tensorscript.frontend.core.control import iteration, paths, unions
from tensorscript.frontend.core.joins import pools
from tensorscript.frontend.core.memo.questions import outside
from tensorscript.frontend.core.objects import attributes, containers, operators, wide_arithmetic
from tensorscript.frontend.core.state import heap, limits
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    Closure,
    ListObject,
    Super,
    Value,
    expect,
)
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import Bool, BoolLike, logical_not
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.wide import Formula
from tensorscript.frontend.syntax import (
    layer_keys,
    log_calls,
    masking,
    set_displays,
    star_args,
    variables,
)
from tensorscript.frontend.syntax.layer_keys import Followed
from tensorscript.frontend.syntax.source.definitions import definition_of
from tensorscript.frontend.syntax.source.scopes import Comprehension, Function, as_generator
from tensorscript.frontend.syntax.variables import frame
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects import wrapped_containers

P = ParamSpec("P")
R = TypeVar("R")

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
# Each operand of `and` or `or` nests the next, so a longer chain is taken in halves.
_LONGEST_CHAIN = 12
_PLAIN_CALL = contextlib.nullcontext()
_CONVERSIONS: dict[int, Callable[[Value], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def evaluate(node: ast.expr) -> Value:
    rule = _RULES.get(type(node))
    session().locate(node)
    if rule is None:
        raise CompileError(f"`{type(node).__name__.lower()}` is not supported here")
    return rule(node)


def in_dialect(node: ast.expr, value: Value) -> Value:
    dialect = frame().definition.dialect
    return value if dialect is None else dialect.read(node, value)


def _at(node: ast.expr, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Do a node's own work, now that its operands have been evaluated."""
    session().locate(node)
    return function(*args, **kwargs)


def test(node: ast.expr) -> BoolLike:
    """Evaluate an expression's truth, with what each outcome tells of unions."""
    if isinstance(node, ast.BoolOp):
        return _all_or_any(isinstance(node.op, ast.And), [partial(test, v) for v in node.values])
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return logical_not(test(node.operand))
    return _at(node, operators.truth, evaluate(node))


def _all_or_any(is_and: bool, tests: Sequence[Callable[[], BoolLike]]) -> BoolLike:
    if len(tests) > _LONGEST_CHAIN:
        tests = [partial(_all_or_any, is_and, half) for half in _halves(tests)]
    first = tests[0]()
    if len(tests) == 1:
        return first
    seen = [first]

    def rest() -> BoolLike:
        seen.append(_all_or_any(is_and, tests[1:]))
        return seen[-1]

    def settled() -> BoolLike:
        return not is_and

    found = paths.branch(first, *((rest, settled) if is_and else (settled, rest)))
    if isinstance(found, Bool) and isinstance(first, Bool):
        # Only the outcome that needs every test says something about them all.
        found = Bool(found.value)
        for part in seen:
            found.narrows[is_and].update(part.narrows[is_and] if isinstance(part, Bool) else {})
    return found


def _short_circuit(is_and: bool, first: Value, rest: Callable[[], Value]) -> Value:
    def keep() -> Value:
        return paths.decided(first) if isinstance(first, Bool) else heap.resolve(first)

    return paths.branch(operators.truth(first), *((rest, keep) if is_and else (keep, rest)))


def _halves(operands: Sequence[R]) -> tuple[Sequence[R], Sequence[R]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _boolean(node: ast.BoolOp) -> Value:
    def of(values: Sequence[ast.expr]) -> Value:
        if len(values) == 1:
            return evaluate(values[0])
        first, rest = _halves(values) if len(values) > _LONGEST_CHAIN else (values[:1], values[1:])
        return _short_circuit(isinstance(node.op, ast.And), of(first), lambda: of(rest))

    return of(node.values)


def _conditional(node: ast.IfExp) -> Value:
    def run(done: Label) -> Value:
        def leave(arm: ast.expr) -> None:
            paths.park(done, evaluate(arm))

        rest: ast.expr = node
        while isinstance(rest, ast.IfExp):
            paths.keep_shallow(done.node)
            paths.leave_if(test(rest.test), partial(leave, rest.body))
            rest = rest.orelse
        return evaluate(rest)

    if isinstance(node.orelse, ast.IfExp):
        return paths.joined(run)
    return paths.branch(test(node.test), lambda: evaluate(node.body), lambda: evaluate(node.orelse))


def _compare_pair(op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        same = operators.is_same(left, right)
        return same if isinstance(op, ast.Is) else logical_not(same)
    if isinstance(op, ast.In | ast.NotIn):
        inside = operators.contains(right, left)
        return inside if isinstance(op, ast.In) else logical_not(inside)
    return operate(op, left, right, False)


def _compare(node: ast.Compare) -> Value:
    def from_position(left: Value, position: int) -> Value:
        right = evaluate(node.comparators[position])
        result = _at(node, _compare_pair, node.ops[position], left, right)
        if position == len(node.ops) - 1:
            return result
        return _short_circuit(True, result, lambda: from_position(right, position + 1))

    return from_position(evaluate(node.left), 0)


def _unary(node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return test(node)
    return _apply_unary(node, evaluate(node.operand))


def _apply_unary(node: ast.UnaryOp, operand: Value) -> Value:
    dialect = frame().definition.dialect
    unary = operators.unary if dialect is None else dialect.unary
    return _at(node, unary, OPERATORS[type(node.op)], operand)


def _binary(node: ast.BinOp, is_reduced: bool = False) -> Value:
    on_left, on_right = masking.reduced_operands(node, is_reduced)
    left, right = evaluate_operand(node.left, on_left), evaluate_operand(node.right, on_right)
    return _at(node, operate, node.op, left, right, is_reduced)


def evaluate_operand(node: ast.expr, is_reduced: bool) -> Value:
    """Evaluate an operand. If `&` or `%` will reduce it, an int may be wider than 64 bits."""
    if is_reduced and isinstance(node, ast.BinOp):
        return _binary(node, is_reduced)
    if is_reduced and isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.Invert):
        value = evaluate_operand(node.operand, is_reduced)
        if isinstance(value, Formula):
            return _at(node, operate, ast.Sub(), -isinstance(node.op, ast.Invert), value, True)
        return _apply_unary(node, value)
    return evaluate(node)


def operate(
    op: ast.operator | ast.cmpop,
    left: Value,
    right: Value,
    is_reduced: bool,
    in_place: bool = False,
) -> Value:
    name = OPERATORS[type(op)]
    if (dialect := frame().definition.dialect) is not None:
        return dialect.binary(name, left, right, in_place=in_place)
    found = wide_arithmetic.postponed(name, left, right) if is_reduced else None
    return operators.binary(name, left, right, in_place=in_place) if found is None else found


def _items(nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    return tuple(map(evaluate, nodes))


def _is_reduced_by(callee: Value, position: int) -> bool:
    """Whether a function of the user's starts by masking this argument, as `u32(x)` does."""
    if isinstance(callee, BoundMethod):
        return _is_reduced_by(callee.function, position + 1)
    if isinstance(callee, types.FunctionType) and not installed.is_built_in(callee.__globals__):
        try:
            definition = definition_of(callee)
        except CompileError:
            return False
    elif isinstance(callee, Closure):
        definition = callee.definition
    else:
        return False
    names = definition.parameters[position : position + 1]
    return not masking.masking_of(definition).parameters.isdisjoint(names)


def _arguments(callee: Value, nodes: Sequence[ast.expr], followed: Followed) -> list[Value]:
    found: list[Value] = []
    is_spread = False
    for node in nodes:
        if isinstance(node, ast.Starred):
            is_spread = True
            found += _at(node, star_args.spread, evaluate(node.value))
        elif callee is float and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            operands = evaluate(node.left), evaluate(node.right)
            found.append(_at(node, wide_arithmetic.power_for_float, *operands))
        elif isinstance(node, ast.BinOp):
            found.append(evaluate_operand(node, _is_reduced_by(callee, len(found))))
        elif is_spread:
            found.append(evaluate(node))
        else:
            found.append(layer_keys.argument(node, len(found), followed, evaluate))
    return found


def _list(node: ast.List | ast.Tuple) -> ListObject:
    if not any(isinstance(item, ast.Starred) for item in node.elts):
        return _at(node, containers.new_list, _items(node.elts))
    made = containers.new_list()
    for item in node.elts:
        if isinstance(item, ast.Starred):
            _at(item, iteration.iterate, evaluate(item.value), partial(containers.append, made))
        else:
            containers.append(made, evaluate(item))
    return made


def _tuple(node: ast.Tuple) -> Value:
    if any(isinstance(item, ast.Starred) for item in node.elts):
        return _at(node, invoke, tuple, _list(node))
    limits.count_nested(items := _items(node.elts))
    return items


def _dict(node: ast.Dict) -> Value:
    made = containers.new_dict({})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            _at(node, invoke, attributes.get_attribute(made, "update"), evaluate(value))
        else:
            _at(node, operators.call_special, made, "setitem", evaluate(key), evaluate(value))
    return pools.new_row(dict, made.origin, **{wrapped_containers.ENTRIES: made}) or made


def _keywords(node: ast.Call, followed: Followed) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for keyword in node.keywords:
        if (key := keyword.arg) is None:
            entries = star_args.keywords(evaluate(keyword.value))
        else:
            entries = {key: layer_keys.argument(keyword.value, key, followed, evaluate)}
        for name in entries.keys() & found.keys():
            raise Raises(TypeError, "got multiple values for the keyword argument '{}'", name)
        found.update(entries)
    return found


def _call(node: ast.Call) -> Value:
    def finish(callee: Value) -> Value:
        if callee is super and not node.args:
            return _implicit_super()
        followed: Followed = {}
        args, kwargs = _arguments(callee, node.args, followed), _keywords(node, followed)
        with layer_keys.passing(callee, followed) if followed else _PLAIN_CALL:
            dialect = frame().definition.dialect
            call = star_args.call if dialect is None else dialect.call
            result = _at(node, call, callee, args, kwargs)
        session().locate(node)
        return result if dialect is None else dialect.read(node, result)

    if not isinstance(method := node.func, ast.Attribute):
        return finish(evaluate(method))
    # Each option of a union makes its own call, since joining the methods would blur them.
    name = frame().definition.mangled(method.attr)
    return unions.split(
        evaluate(method.value),
        lambda receiver: (
            None
            if log_calls.is_handled(node, receiver, evaluate)
            or layer_keys.finds_nothing(node, receiver)
            else finish(_at(method, attributes.get_attribute, receiver, name))
        ),
    )


def _implicit_super() -> Super:
    definition = frame().definition
    if "__class__" not in definition.free or not definition.parameters:
        raise Raises(RuntimeError, "super(): no arguments")
    cls = expect(type, variables.load("__class__"))
    return Super(cls, variables.load(definition.parameters[0]))


def make_function(node: Function) -> Closure:
    defaults = [evaluate(default) for default in node.args.defaults]
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    keywords = [(name.arg, evaluate(default)) for name, default in pairs if default is not None]
    return variables.make_closure(node, defaults, keywords)


def _comprehension(node: Comprehension) -> Value:
    source = evaluate(node.generators[0].iter)
    generator = _at(node, invoke, variables.make_closure(as_generator(node)), source)
    if isinstance(node, ast.GeneratorExp):
        return generator
    kind = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}[type(node)]
    return invoke(kind, generator)


def _formatted(node: ast.FormattedValue) -> Value:
    value = evaluate(node.value)
    if node.conversion in _CONVERSIONS:
        value = _at(node, invoke, _CONVERSIONS[node.conversion], value)
    return invoke(format, value, evaluate(node.format_spec) if node.format_spec else "")


def _joined_string(node: ast.JoinedStr) -> Value:
    parts = _items(node.values)
    known = [part for part in parts if isinstance(part, str)]
    if len(known) == len(parts):
        return "".join(known)
    return _at(node, invoke, attributes.get_attribute("", "join"), parts)


def _named(node: ast.NamedExpr) -> Value:
    value = evaluate(node.value)
    variables.bind(node.target.id, value)
    return value


def _yield(node: ast.Yield | ast.YieldFrom) -> Value:
    on_yield = frame().on_yield
    assert on_yield is not None
    value = evaluate(node.value) if node.value else None
    if isinstance(node, ast.Yield):
        return _at(node, on_yield, value)
    return _at(node, iteration.delegate, value, on_yield)


def _attribute(node: ast.Attribute) -> Value:
    name = frame().definition.mangled(node.attr)
    return _at(node, attributes.get_attribute, evaluate(node.value), name)


def _subscript(node: ast.Subscript) -> Value:
    container = evaluate(node.value)
    if (found := layer_keys.follow(node.slice)) is None:
        return _at(node, operators.get_item, container, evaluate(node.slice))
    if (item := outside().item_at_index(container, found[1])) is not MISSING:
        return _at(node, stand_ins.usable, item)
    return _at(node, operators.get_item, container, session().outside.read(found[1]))


def _slice(node: ast.Slice) -> slice:
    return slice(
        *(evaluate(part) if part else None for part in (node.lower, node.upper, node.step))
    )


_RULES: dict[type[ast.expr], Callable[..., Value]] = {
    ast.Constant: operator.attrgetter("value"),
    ast.Name: lambda node: in_dialect(node, variables.load(node.id)),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: lambda node: in_dialect(node, _boolean(node)),
    ast.Compare: _compare,
    ast.IfExp: lambda node: in_dialect(node, _conditional(node)),
    ast.Call: _call,
    ast.Lambda: make_function,
    ast.NamedExpr: _named,
    ast.Tuple: _tuple,
    ast.List: _list,
    ast.Set: lambda node: set_displays.evaluate_set(node, evaluate),
    ast.Dict: _dict,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.JoinedStr: _joined_string,
    ast.FormattedValue: _formatted,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
