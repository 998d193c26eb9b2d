"""Rewrites a generator as a state machine, for programs that take its items one at a time.

All its variables move to cells. One more, the state, holds the number of the yield that it
stopped at, and is 0 while it runs. Each step walks back into the body, skipping every
statement and test until it reaches that yield.
"""

import ast
import itertools
import types
from collections.abc import Callable, Sequence
from functools import cache

from tensorscript.frontend.core.control.closing import CLEANUP_REFUSAL
from tensorscript.frontend.core.control.iteration import Yielded
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND, Closure, Value
from tensorscript.frontend.syntax.source.definitions import Definition
from tensorscript.frontend.syntax.source.scopes import own_nodes
from tensorscript.frontend.syntax.variables import new_cell
from tensorscript.ir.errors import CompileError, SourcePlace

_STATE, _SENT, _THROWN, _ITEM = ".state", ".sent", ".thrown", ".item"
_RUNNING, _UNSTARTED = 0, -1
_END = object()
# By the code of a library's wrapper around a generator function, what gives its stand-in.
WRAPPERS: dict[types.CodeType, Callable[[types.FunctionType], Value]] = {}


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _given(value: Value) -> ast.Constant:
    """A node that evaluates to any object, and not only to those that have literals."""
    node = ast.Constant(None)
    vars(node)["value"] = value
    return node


def _state_in(states: Sequence[int]) -> ast.expr:
    tests: list[ast.expr] = [ast.Compare(_load(_STATE), [ast.Eq()], [_given(s)]) for s in states]
    return ast.BoolOp(ast.Or(), tests) if tests else _given(False)


def _if_running(*body: ast.stmt) -> ast.stmt:
    return ast.If(_state_in([_RUNNING]), list(body), [])


def _has_yield(node: ast.AST) -> bool:
    return any(isinstance(found, ast.Yield | ast.YieldFrom) for found in own_nodes([node]))


class _Rewriter:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.states: list[int] = []
        self.temporaries: list[str] = []

    def block(self, statements: Sequence[ast.stmt]) -> tuple[list[ast.stmt], list[int]]:
        """The rewritten statements, and the states that resume within them."""
        rewritten: list[ast.stmt] = []
        first = len(self.states)
        for yields, run in itertools.groupby(statements, _has_yield):
            if not yields:
                rewritten.append(_if_running(*run))
                continue
            for statement in run:
                before = len(self.states)
                body = self._resumable(statement)
                entry = _state_in([_RUNNING, *self.states[before:]])
                rewritten.append(ast.copy_location(ast.If(entry, body, []), statement))
        return rewritten, self.states[first:]

    def _resumable(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr(ast.Yield() as found) if not (found.value and _has_yield(found.value)):
                return self._yield(found, [])
            case ast.Assign(value=ast.Yield() as found):
                return self._yield(found, [ast.Assign(node.targets, _load(_SENT))])
            case ast.Expr(ast.YieldFrom() as found):
                name = self._temporary()
                body: list[ast.stmt] = [ast.Expr(ast.Yield(_load(name)))]
                return self._resumable(ast.For(ast.Name(name, ast.Store()), found.value, body, []))
            case ast.If() if not _has_yield(node.test):
                then, inside = self.block(node.body)
                return [ast.If(self._entering(inside, node.test), then, self.block(node.orelse)[0])]
            case ast.While() if not _has_yield(node.test):
                body, inside = self.block(node.body)
                return [
                    ast.While(self._entering(inside, node.test), body, self.block(node.orelse)[0])
                ]
            case ast.For() if not _has_yield(node.iter):
                return self._for(node)
            case ast.Try() if not any(
                map(_has_yield, (*node.handlers, *node.orelse, *node.finalbody))
            ):
                final = [_if_running(*node.finalbody)] if node.finalbody else []
                return [ast.Try(self.block(node.body)[0], node.handlers, node.orelse, final)]
        place = SourcePlace(
            self.definition.file, node.lineno, node.col_offset, self.definition.name
        )
        raise CompileError(
            "a generator that is stepped with `next` or `zip` cannot yield in this statement",
            "Make the `yield` a statement of its own, outside `with`, `except` and `match`.",
            [*session().chain(), place],
        )

    def _entering(self, inside: Sequence[int], test: ast.expr) -> ast.expr:
        return ast.BoolOp(
            ast.Or(), [_state_in(inside), ast.BoolOp(ast.And(), [_state_in([_RUNNING]), test])]
        )

    def _temporary(self) -> str:
        self.temporaries.append(f".kept{len(self.temporaries)}")
        return self.temporaries[-1]

    def _yield(self, node: ast.Yield, on_resume: list[ast.stmt]) -> list[ast.stmt]:
        self.states.append(len(self.states) + 1)
        stop = [
            _assign(_ITEM, ast.Call(_given(Yielded), [node.value or _given(None)], [])),
            _assign(_STATE, _given(self.states[-1])),
            ast.Return(_load(_ITEM)),
        ]
        thrown = ast.Compare(_load(_THROWN), [ast.IsNot()], [_given(None)])
        throw = ast.If(thrown, [ast.Raise(_load(_THROWN))], [])
        return [
            ast.If(
                _state_in([_RUNNING]), stop, [_assign(_STATE, _given(_RUNNING)), throw, *on_resume]
            )
        ]

    def _for(self, node: ast.For) -> list[ast.stmt]:
        iterator, item = self._temporary(), f"{_ITEM}{len(self.temporaries)}"
        start = _if_running(_assign(iterator, ast.Call(_given(iter), [node.iter], [])))
        taken = ast.NamedExpr(
            ast.Name(item, ast.Store()), ast.Call(_given(next), [_load(iterator), _given(_END)], [])
        )
        body = [ast.Assign([node.target], _load(item)), *node.body]
        loop = ast.While(ast.Compare(taken, [ast.IsNot()], [_given(_END)]), body, node.orelse)
        return [start, *self._resumable(ast.copy_location(loop, node))]


@cache
def _step_definition(definition: Definition) -> Definition:
    rewriter = _Rewriter(definition)
    body, _ = rewriter.block(definition.body)
    kept = sorted({*definition.scope.local, *rewriter.temporaries, _STATE})
    begin = ast.If(_state_in([_UNSTARTED]), [_assign(_STATE, _given(_RUNNING))], [])
    whole = [ast.Nonlocal([*definition.free, *kept]), _if_running(ast.Return()), begin, *body]
    arguments = ast.arguments([], [ast.arg(_SENT), ast.arg(_THROWN)], None, [], [], None, [])
    node = ast.copy_location(
        ast.FunctionDef(definition.name, arguments, whole, []), definition.node
    )
    free = (*definition.free, *kept)
    return Definition(
        ast.fix_missing_locations(node),
        definition.file,
        definition.globals,
        free,
        definition.class_name,
        definition.dialect,
    )


def stepper(closure: Closure, arguments: tuple[Value, ...]) -> Closure:
    """The generator's step function, which takes a value to send and an exception to throw.

    It gives a `Yielded`, or anything else once the generator has ended.
    """
    definition = _step_definition(closure.definition)
    values = {
        **dict(zip(closure.definition.parameters, arguments, strict=True)),
        _STATE: _UNSTARTED,
    }
    own = definition.free[len(closure.cells) :]
    cells = [new_cell((session().site(), name), values.get(name, UNBOUND)) for name in own]
    return Closure(definition, (*closure.cells, *cells), (), ())


def _runs_on_closing(node: ast.Try) -> bool:
    if node.finalbody or any(it.type is None for it in node.handlers):
        return True
    named = (part for it in node.handlers if it.type for part in ast.walk(it.type))
    return any(getattr(it, "id", "") in ("GeneratorExit", "BaseException") for it in named)


def require_no_cleanup(definition: Definition) -> None:
    """Refuse a generator that yields inside a `try` with a `finally`, or that catches its closing.

    Python runs that clause when it drops an unfinished generator, which we do not notice.
    """
    for node in own_nodes(definition.body):
        if isinstance(node, ast.Try) and _runs_on_closing(node) and _has_yield(node):
            place = SourcePlace(definition.file, node.lineno, node.col_offset, definition.name)
            raise CompileError(*CLEANUP_REFUSAL, [*session().chain(), place])
