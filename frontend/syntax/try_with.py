"""`raise`, `try` and `with`."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from tensorscript.frontend.core.control import exceptions, paths, unions
from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state.session import Handler, Label, invoke, session
from tensorscript.frontend.core.state.values import UNBOUND, Instance, Value, is_static, python_type
from tensorscript.frontend.staging.exceptions import NeedsStatic, PathEnded, Raises
from tensorscript.frontend.syntax import finally_effects, variables
from tensorscript.frontend.syntax.assignment import assign
from tensorscript.frontend.syntax.expressions import evaluate
from tensorscript.frontend.syntax.variables import frame

Action = Callable[[], None]
RunBlock = Callable[[Sequence[ast.stmt]], None]


class Inert:
    """A context manager that changes nothing in compiled code, such as `nullcontext()`.

    As a decorator it gives the function back.
    """

    def __call__(self, function: Value) -> Value:
        return function

    def around(self, body: Action) -> None:
        """Evaluate the body of a `with`."""
        body()


INERT = Inert()
# By the class of a library's context manager, what makes the `Inert` that a `with` uses for one.
INERT_FORMS: dict[type, Callable[[Value], Inert]] = {}


def throw(value: Value) -> NoReturn:
    def throw_option(found: Value) -> NoReturn:
        if isinstance(found, type):
            found = invoke(found)
        if isinstance(found, BaseException):
            found = exceptions.new_exception(type(found), session().outside.lift(found.args))
        if not isinstance(found, Instance) or not issubclass(found.cls, BaseException):
            raise Raises(TypeError, "exceptions must derive from BaseException")
        exceptions.throw(found)

    unions.split(value, throw_option)
    raise PathEnded


def run_raise(node: ast.Raise) -> NoReturn:
    if node.exc is None:
        handling = [found for caller in session().frames for found in caller.handling]
        if not handling:
            raise Raises(RuntimeError, "No active exception to reraise")
        throw(handling[-1])
    value = evaluate(node.exc)
    if node.cause is not None:
        evaluate(node.cause)
    session().locate(node)
    throw(value)


@contextmanager
def _catching(label: Label, classes: tuple[type, ...], is_finally: bool = False) -> Iterator[None]:
    session().handlers.append(Handler(label, classes, is_finally))
    try:
        yield
    finally:
        session().handlers.pop()


def _caught_classes(handler: ast.ExceptHandler) -> tuple[type, ...] | None:
    """The exception classes that a clause names, or None if it names anything else."""
    found = BaseException if handler.type is None else evaluate(handler.type)
    if not is_static(found):
        raise NeedsStatic("the class of an `except` clause")
    named = found if isinstance(found, tuple) else (found,)
    is_valid = all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in named)
    return named if is_valid else None


def run_try(node: ast.Try, run_block: RunBlock, finish: Action) -> None:
    """Evaluate a `try` statement. `finish` ends each way through it, before they join."""
    guarded = partial(_try_except, node, run_block, finish)
    if node.finalbody:
        _with_finally(node, guarded, partial(run_block, node.finalbody))
    else:
        guarded()


def _try_except(node: ast.Try, run_block: RunBlock, finish: Action) -> None:
    named = [_caught_classes(handler) for handler in node.handlers]
    # Python objects to a clause only once an exception reaches it.
    classes = [(BaseException,) if found is None else found for found in named]
    done, raised, completed = Label(), Label(), Label()

    def carry_on() -> None:
        paths.resume(completed)
        run_block(node.orelse)
        finish()

    def handle(exception: Value) -> None:
        cls = python_type(exception)
        position = next(i for i, found in enumerate(classes) if issubclass(cls, found))
        if named[position] is None:
            message = "catching classes that do not inherit from BaseException is not allowed"
            raise Raises(TypeError, message)
        handler = node.handlers[position]
        if handler.name is not None:
            variables.bind(handler.name, exception)
        frame().handling.append(exception)
        try:
            run_block(handler.body)
        finally:
            frame().handling.pop()
        if handler.name is not None:
            variables.bind(handler.name, UNBOUND)
        finish()

    with _catching(raised, sum(classes, ())):
        paths.arrive(completed, partial(run_block, node.body))
    paths.arrive(done, carry_on)
    paths.arrive(done, lambda: unions.split(paths.resume(raised), handle))
    paths.resume(done)


def _with_finally(node: ast.Try, body: Action, cleanup: Action) -> None:
    """Most cleanups only restore static values, which nobody sees once the call has failed.

    Such a one need not catch what nothing else catches, so the body's checks stay plain checks.
    """
    if node in session().speculation.cleanups:
        _with_cleanup(body, cleanup)
        return
    watch = finally_effects.Watch(node)
    caught = tuple(cls for handler in session().handlers for cls in handler.catches)
    try:
        _with_cleanup(
            partial(watch.run_body, body), partial(watch.run_cleanup, cleanup), catches=caught
        )
    except PathEnded:
        watch.conclude()
        raise
    watch.conclude()


def _with_cleanup(
    body: Action,
    cleanup: Action,
    on_error: Callable[[Value], None] | None = None,
    catches: tuple[type, ...] = (BaseException,),
) -> None:
    """Run the body, and then the cleanup on each way out of it."""
    here, done, raised, completed = frame(), Label(), Label(), Label()
    outer = here.labels
    detours = {name: Label() for name in outer}

    def leave_through(name: str) -> None:
        payload = paths.resume(detours[name])
        cleanup()
        paths.park(outer[name], payload)

    def after_error() -> None:
        exception = paths.resume(raised)
        if on_error is not None:
            on_error(exception)
            return
        cleanup()
        throw(exception)

    def after_success() -> None:
        paths.resume(completed)
        cleanup()

    here.labels = {**detours, "cleanup": completed}
    try:
        with _catching(raised, catches, is_finally=on_error is None):
            paths.arrive(completed, body)
    finally:
        here.labels = outer
    jumps: list[Action] = [partial(leave_through, name) for name in outer]
    for way_out in [after_success, after_error, *jumps]:
        paths.arrive(done, way_out)
    paths.resume(done)


def run_with(items: Sequence[ast.withitem], body: Action) -> None:
    if not items:
        body()
        return
    item, inner = items[0], partial(run_with, items[1:], body)
    unions.split(evaluate(item.context_expr), partial(_run_within, item, inner))


def _run_within(item: ast.withitem, inner: Action, manager: Value) -> None:
    if make_inert := INERT_FORMS.get(python_type(manager)):
        entered, manager = manager, make_inert(manager)
    else:
        entered = None if isinstance(manager, Inert) else operators.call_special(manager, "enter")

    def enter_and_run() -> None:
        if item.optional_vars is not None:
            assign(item.optional_vars, entered)
        inner()

    if isinstance(manager, Inert):
        manager.around(enter_and_run)
        return
    leave = attributes.get_attribute(manager, "__exit__")

    def on_error(exception: Value) -> None:
        handled = invoke(leave, invoke(type, exception), exception, None)
        paths.branch(operators.truth(handled), lambda: None, lambda: throw(exception))

    def on_success() -> None:
        invoke(leave, None, None, None)

    _with_cleanup(enter_and_run, on_success, on_error)
