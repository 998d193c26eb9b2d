"""Runs statements. `_RULES` has one function for each kind of node."""

import ast
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import iteration, paths
from tensorscript.frontend.core.objects import attributes
from tensorscript.frontend.core.state import limits
from tensorscript.frontend.core.state.session import Label, invoke, session
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.staging.numbers import BoolLike, logical_not
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.syntax import assignment, patterns, try_with, variables
from tensorscript.frontend.syntax.expressions import evaluate, make_function, test
from tensorscript.frontend.syntax.variables import frame
from tensorscript.ir.errors import CompileError

_HINTS: dict[type, str] = {
    ast.ClassDef: "Define the class outside the function.",
    ast.TryStar: "Use a plain `except`.",
}


def run_block(statements: Sequence[ast.stmt]) -> None:
    start = stage().node
    for statement in statements:
        paths.keep_shallow(start)
        session().locate(statement)
        limits.count_statement(statement)
        rule = _RULES.get(type(statement))
        if rule is None:
            hint = _HINTS.get(type(statement), "Write it with plain functions and loops.")
            raise CompileError(f"a {type(statement).__name__} statement is not supported", hint)
        rule(statement)


def _finish(statement: ast.stmt) -> None:
    variables.forget_dead(statement, frame().definition.liveness.after[statement])


def _arm(statement: ast.stmt, block: Sequence[ast.stmt]) -> None:
    run_block(block)
    _finish(statement)
    session().locate(statement)


def _if(node: ast.If) -> None:
    def run(done: Label) -> None:
        def leave(block: Sequence[ast.stmt]) -> None:
            _arm(node, block)
            paths.park(done)

        rest: Sequence[ast.stmt] = [node]
        while len(rest) == 1 and isinstance(clause := rest[0], ast.If):
            paths.keep_shallow(done.node)
            paths.leave_if(test(clause.test), partial(leave, clause.body))
            rest = clause.orelse
        _arm(node, rest)

    paths.joined(run)


@contextmanager
def _labels(**labels: Label) -> Iterator[None]:
    here = frame()
    outer, here.labels = here.labels, {**here.labels, **labels}
    try:
        yield
    finally:
        here.labels = outer


def _trip(node: ast.For | ast.While, done: Label, live: frozenset[str]) -> None:
    """The body of a loop, with its `continue` and `break` statements joined."""
    following, leaving = Label(), Label()

    def end_trip() -> None:
        run_block(node.body)
        variables.forget_dead(node, live)

    def leave() -> None:
        paths.resume(leaving)
        _finish(node)

    frame().loops.append((node, live))
    try:
        with _labels(on_continue=following, on_break=leaving):
            paths.arrive(following, end_trip)
    finally:
        frame().loops.pop()
    session().locate(node)
    paths.arrive(done, leave)
    paths.resume(following)


def _jump(name: str) -> None:
    loop, live = frame().loops[-1]
    if "cleanup" not in frame().labels:
        after = frame().definition.liveness.after[loop]
        variables.forget_dead(loop, live if name == "on_continue" else after)
    paths.park(frame().labels[name])


def _for(node: ast.For) -> None:
    live = frame().definition.liveness.between_trips[node]
    iterable = evaluate(node.iter)

    def run(done: Label) -> None:
        def visit(item: Value) -> None:
            assignment.assign(node.target, item)
            _trip(node, done, live)

        variables.forget_dead(node, live)
        session().locate(node)
        iteration.iterate(iterable, visit, variables.loop_seeds(node, live))
        _arm(node, node.orelse)

    paths.joined(run)


def _while(node: ast.While) -> None:
    live = frame().definition.liveness.between_trips[node]

    def condition() -> BoolLike:
        go = test(node.test)
        session().locate(node)
        return go

    def run(done: Label) -> None:
        variables.forget_dead(node, live)
        iteration.repeat(
            condition, partial(_trip, node, done, live), variables.loop_seeds(node, live)
        )
        _arm(node, node.orelse)

    paths.joined(run)


def _match(node: ast.Match) -> None:
    subject = evaluate(node.subject)

    def run_case(case: ast.match_case, failed: Label) -> None:
        patterns.match(case.pattern, subject, failed)
        if case.guard is not None:
            patterns.require(test(case.guard), failed)
        _arm(node, case.body)

    def run(done: Label) -> None:
        for case in node.cases:
            paths.keep_shallow(done.node)
            failed = Label()
            paths.arrive(done, partial(run_case, case, failed))
            paths.resume(failed)
        _finish(node)

    paths.joined(run)


def _assign(node: ast.Assign) -> None:
    value = assignment.assigned_value(node, node.value)
    for target in node.targets:
        assignment.assign(target, value)


def _annotated_assign(node: ast.AnnAssign) -> None:
    if node.value is not None:
        assignment.assign(node.target, assignment.assigned_value(node, node.value))


def _assert(node: ast.Assert) -> None:
    def fail() -> None:
        message = [] if node.msg is None else [evaluate(node.msg)]
        session().locate(node)
        try_with.throw(invoke(AssertionError, *message))

    paths.leave_if(logical_not(test(node.test)), fail)


def _return(node: ast.Return) -> None:
    value = None if node.value is None else evaluate(node.value)
    paths.park(frame().labels["on_return"], value)


def _define(node: ast.FunctionDef) -> None:
    decorators = [evaluate(decorator) for decorator in node.decorator_list]
    function: Value = make_function(node)
    for decorator in reversed(decorators):
        function = invoke(decorator, function)
    variables.bind(node.name, function)


def _import(node: ast.Import | ast.ImportFrom) -> None:
    def module(name: str) -> Value:
        package = frame().definition.globals.get("__package__")
        return stand_ins.run_now(importlib.import_module, [name, package], {})

    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            parent = module("." * node.level + (node.module or ""))
            if not hasattr(parent, alias.name):
                module(f"{attributes.get_attribute(parent, '__name__')}.{alias.name}")
            variables.bind(alias.asname or alias.name, attributes.get_attribute(parent, alias.name))
        else:
            found, top = module(alias.name), alias.name.partition(".")[0]
            variables.bind(alias.asname or top, found if alias.asname else module(top))


def _delete(node: ast.Delete) -> None:
    for target in node.targets:
        assignment.delete(target)


def _nothing(node: ast.stmt) -> None:
    pass


_RULES: dict[type[ast.stmt], Callable[..., object]] = {
    ast.Expr: lambda node: evaluate(node.value),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated_assign,
    ast.AugAssign: assignment.augment,
    ast.Delete: _delete,
    ast.If: _if,
    ast.For: _for,
    ast.While: _while,
    ast.Match: _match,
    ast.Break: lambda node: _jump("on_break"),
    ast.Continue: lambda node: _jump("on_continue"),
    ast.Return: _return,
    ast.Raise: try_with.run_raise,
    ast.Assert: _assert,
    ast.Try: lambda node: try_with.run_try(node, run_block, partial(_finish, node)),
    ast.With: lambda node: try_with.run_with(node.items, partial(run_block, node.body)),
    ast.FunctionDef: _define,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Pass: _nothing,
    ast.Global: _nothing,
    ast.Nonlocal: _nothing,
}
