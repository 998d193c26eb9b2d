"""Branches and loops, as `with` blocks."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.backends.native.tir.memory import Variable
from tensorscript.backends.native.tir.nodes import Effect, current_definition, emit, inside
from tensorscript.backends.native.tir.values import Index, Value, as_value, known


@contextmanager
def if_(condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
    """A block that runs if the condition holds.

    `likely` says which way the branch nearly always goes, if that is known.
    """
    test = as_value(condition, "bool")
    assert test.lanes == 1, "a branch needs a scalar: use any_lane or select"
    with inside(emit("if", operands=[test.node], detail=likely, effect=Effect.WRITES)):
        yield


@contextmanager
def else_() -> Iterator[None]:
    """The other side of a branch. It must come straight after an `if_` block."""
    branch = current_definition().current.nodes[-1]
    assert branch.op == "if" and len(branch.bodies) == 1, "else_ must follow if_"
    with inside(branch):
        yield


@contextmanager
def forever(most_trips: int | None = None) -> Iterator[None]:
    """A loop that only `break_`, `break_if` or `return_` leaves."""
    definition = current_definition()
    definition.loop_depth += 1
    definition.has_loops |= most_trips != 1
    with inside(emit("forever", detail=most_trips, effect=Effect.WRITES)):
        yield
    definition.loop_depth -= 1


def break_() -> None:
    assert current_definition().loop_depth, "break_ outside a loop"
    emit("break", effect=Effect.WRITES)


def break_if(condition: Value | bool) -> None:
    with if_(condition, likely=False):
        break_()


@contextmanager
def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """Count as `range` does, in int64. A step that is not a constant must be positive."""
    first, last, stride = known(start), known(stop), known(step)
    counter = Variable(start, "int64")
    trips = (
        max(-((first - last) // stride), 0)
        if first is not None and last is not None and stride
        else None
    )
    with forever(trips):
        index = counter.get()
        if trips == 1:
            yield as_value(start)
            break_()
            return
        break_if(index <= stop if stride is not None and stride < 0 else index >= stop)
        yield index
        counter.set(index + step)
