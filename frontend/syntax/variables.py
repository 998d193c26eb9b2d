"""Reading and binding the names of the function that is being compiled."""

import ast
import types
from collections.abc import Hashable, Iterable

from tensorscript.frontend.core.joins.slots import Slot
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import CallFrame, session
from tensorscript.frontend.core.state.values import DEAD, UNBOUND, Closure, Instance, Value
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.syntax.source.scopes import Function

CELL = "contents"


def frame() -> CallFrame:
    return session().frames[-1]


def new_cell(origin: Hashable, value: Value = UNBOUND) -> Instance:
    return Instance(types.CellType, origin, {CELL: value})


def _stored(name: str) -> Value:
    here = frame()
    if name in here.cells:
        cell = here.cells[name]
        if isinstance(cell, Instance):
            return containers.get_field(cell, CELL)
        return session().outside.read(Place(cell, name))
    if name in here.indices:
        return session().outside.read(here.indices[name])
    if name in here.definition.scope.local:
        return heap.read(here.variables, name)
    return session().outside.read_global(here.definition.globals, name)


def load(name: str) -> Value:
    value = _stored(name)
    assert value is not DEAD, f"{name} was thought to be dead"
    if name in frame().definition.scope.local:
        message = "cannot access local variable '{}' where it is not associated with a value"
        return attributes.bound(value, Raises(UnboundLocalError, message, name))
    return attributes.bound(value, Raises(NameError, "name '{}' is not defined", name))


def bind(name: str, value: Value) -> None:
    here = frame()
    if name in here.cells:
        cell = here.cells[name]
        if isinstance(cell, Instance):
            containers.set_field(cell, CELL, value)
        else:
            session().outside.assign(Place(cell, name), value)
    elif name in here.definition.scope.local:
        heap.write(here.variables, name, value)
    else:
        session().outside.assign(Place(here.definition.globals, name), value)


def _plain_locals(statement: ast.stmt) -> Iterable[str]:
    definition = frame().definition
    plain = definition.scope.local - definition.scope.captured
    return (name for name in definition.liveness.assigned(statement) if name in plain)


def forget_dead(statement: ast.stmt, live: frozenset[str]) -> None:
    """Before a join, drop what the statement assigns and nothing reads afterwards."""
    for name in _plain_locals(statement):
        if name not in live:
            heap.write(frame().variables, name, DEAD)


def loop_seeds(loop: ast.stmt, live: frozenset[str]) -> list[Slot]:
    return [(frame().variables, name) for name in _plain_locals(loop) if name in live]


def make_closure(
    node: Function, defaults: Iterable[Value] = (), keywords: Iterable[tuple[str, Value]] = ()
) -> Closure:
    definition = frame().definition.inner(node)
    cells = tuple(frame().cells[name] for name in definition.free)
    return Closure(definition, cells, tuple(defaults), tuple(keywords))
