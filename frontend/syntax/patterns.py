"""The patterns of a `match` statement. Each binds its names, or leaves for the next case."""

import ast
from collections.abc import Mapping, Sequence
from functools import partial

from tensorscript.frontend.core.control import iteration, paths, unions
from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state.session import Label, invoke
from tensorscript.frontend.core.state.values import UNBOUND, Value, python_type
from tensorscript.frontend.staging.numbers import BoolLike, logical_not
from tensorscript.frontend.syntax import variables
from tensorscript.frontend.syntax.assignment import unpack_around
from tensorscript.frontend.syntax.expressions import evaluate

_MATCH_THEMSELVES = (bool, int, float, str, bytes, tuple, list, dict, set, frozenset)


def require(condition: BoolLike, failed: Label) -> None:
    paths.leave_if(logical_not(condition), lambda: paths.park(failed))


def match(pattern: ast.pattern, value: Value, failed: Label) -> None:
    match pattern:
        case ast.MatchValue():
            require(operators.truth(operators.binary("eq", value, evaluate(pattern.value))), failed)
        case ast.MatchSingleton():
            require(operators.is_same(value, pattern.value), failed)
        case ast.MatchAs() | ast.MatchStar():
            if isinstance(pattern, ast.MatchAs) and pattern.pattern is not None:
                match(pattern.pattern, value, failed)
            if pattern.name is not None:
                variables.bind(pattern.name, value)
        case ast.MatchOr():
            _either(pattern.patterns, value, failed)
        case ast.MatchSequence():
            _sequence(pattern.patterns, value, failed)
        case ast.MatchMapping():
            _mapping(pattern, value, failed)
        case ast.MatchClass():
            _instance(pattern, value, failed)


def _either(patterns: Sequence[ast.pattern], value: Value, failed: Label) -> None:
    def first_that_fits(matched: Label) -> None:
        for pattern in patterns[:-1]:
            missed = Label()
            paths.arrive(matched, partial(match, pattern, value, missed))
            paths.resume(missed)
        match(patterns[-1], value, failed)

    paths.joined(first_that_fits)


def _is_sequence(value: Value) -> bool:
    cls = python_type(value)
    return issubclass(cls, Sequence) and not issubclass(cls, str | bytes)


def _sequence(patterns: Sequence[ast.pattern], value: Value, failed: Label) -> None:
    require(unions.ask(value, _is_sequence), failed)
    size, count = operators.as_index(invoke(len, value)), len(patterns)
    stars = [i for i, pattern in enumerate(patterns) if isinstance(pattern, ast.MatchStar)]
    require(size >= count - 1 if stars else size == count, failed)
    items = unpack_around(value, stars[0], count) if stars else iteration.unpack(value, count)
    for pattern, item in zip(patterns, items, strict=True):
        match(pattern, item, failed)


def _mapping(pattern: ast.MatchMapping, value: Value, failed: Label) -> None:
    require(unions.ask(value, lambda option: issubclass(python_type(option), Mapping)), failed)
    keys = [evaluate(key) for key in pattern.keys]
    for key, inner in zip(keys, pattern.patterns, strict=True):
        require(operators.contains(value, key), failed)
        match(inner, operators.get_item(value, key), failed)
    if pattern.rest is not None:
        rest = invoke(dict, value)
        for key in keys:
            operators.call_special(rest, "delitem", key)
        variables.bind(pattern.rest, rest)


def _instance(pattern: ast.MatchClass, value: Value, failed: Label) -> None:
    cls = evaluate(pattern.cls)
    require(operators.truth(invoke(isinstance, value, cls)), failed)
    if cls in _MATCH_THEMSELVES and pattern.patterns:
        match(pattern.patterns[0], value, failed)
        return
    names = [*getattr(cls, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
    for name, inner in zip(names, [*pattern.patterns, *pattern.kwd_patterns], strict=True):
        found = attributes.find_attribute(value, name)
        require(unions.ask(found, lambda option: option is not UNBOUND), failed)
        match(inner, found, failed)
