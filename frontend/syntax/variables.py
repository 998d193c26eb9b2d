"""Reading and binding the names of the function that is being compiled."""

import ast
import types
from collections.abc import Hashable, Iterable

from tensorscript.frontend.core.joins.slots import Slot
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import CallFrame, session
from tensorscript.frontend.core.state.values import (
    DEAD,
    UNBOUND,
    Closure,
    Instance,
    Marker,
    Union,
    Unusable,
    Value,
)
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.syntax.source.scopes import Function

CELL = "contents"
# A variable that holds anything else can just be read.
_DOUBTFUL = frozenset({Marker, Union, Unusable})


def frame() -> CallFrame:
    return session().frames[-1]


def new_cell(origin: Hashable, value: Value = UNBOUND) -> Instance:
    return Instance(types.CellType, origin, {CELL: value})


def _stored(here: CallFrame, name: str) -> Value:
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
    here = session().frames[-1]
    if type(value := _stored(here, name)) not in _DOUBTFUL:
        return value
    assert value is not DEAD, f"{name} was thought to be dead"
    if name in here.definition.scope.local:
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


def _plain_locals(here: CallFrame, statement: ast.stmt) -> list[str]:
    scope, assigned = here.definition.scope, here.definition.liveness.assigned(statement)
    return [name for name in assigned if name in scope.local and name not in scope.captured]


def forget_dead(statement: ast.stmt, live: frozenset[str]) -> None:
    """Before a join, drop what the statement assigns and nothing reads afterwards."""
    here = frame()
    for name in _plain_locals(here, statement):
        if name not in live:
            heap.write(here.variables, name, DEAD)


def loop_seeds(loop: ast.stmt, live: frozenset[str]) -> list[Slot]:
    here = frame()
    return [(here.variables, name) for name in _plain_locals(here, loop) if name in live]


def make_closure(
    node: Function, defaults: Iterable[Value] = (), keywords: Iterable[tuple[str, Value]] = ()
) -> Closure:
    definition = frame().definition.inner(node)
    cells = tuple(frame().cells[name] for name in definition.free)
    return Closure(definition, cells, tuple(defaults), tuple(keywords))
