"""How much the evaluator inlines and unrolls before it refuses."""

import ast
import math
import operator
from collections import Counter
from collections.abc import Sequence, Sized
from itertools import islice
from typing import Self

from tensorscript.frontend.core.state.bookkeeping import Scout
from tensorscript.frontend.core.state.session import CallFrame, session
from tensorscript.frontend.staging.exceptions import Restart, Untraceable
from tensorscript.frontend.staging.stage import tick
from tensorscript.ir import thread_stack
from tensorscript.ir.errors import CompileError, SourcePlace

MOST_NESTED_CALLS = 500
MOST_STEPS = 2_000_000
# A program takes more than this only in proportion to its size, or in loops whose end is in sight.
# All its attempts share them.
FREE_STEPS = 200_000
_STEPS_OF_A_STATEMENT, _STEPS_OF_A_WEIGHT = 30, 2000
_STEPS_OF_A_TENSOR_CALL = 5
# What a program's size earns, it earns again in each of its usual restarts.
_USUAL_RESTARTS, _MOST_RESTARTS = 16, 300
_STEPS_TO_SCOUT = 5000
# A loop may end early, so it is judged by its pace only once it has used this share of them.
_SHARE_TO_JUDGE = 0.02
# Calls of one function may differ in cost, so their forecast must be this many times too high.
_FORECAST_MARGIN = 4
_SHOWN_CALLS = 4
# Of the C stack, for the expressions of one statement and the libraries that they run.
_SPARE_STACK_BYTES = 80 << 10
# The items of a sequence, or the bits of an integer, that is computed when compiling.
MOST_CONSTANT_SIZE = 10_000_000
_POWERS = pow, operator.pow, operator.ipow


def _too_long(most: int | None = None) -> CompileError:
    return Untraceable(
        f"inlining and unrolling this takes more than {most or MOST_STEPS:,} steps",
        "Let the loop run over `range` or a list of one type, with a counter that need not be "
        "known when compiling, or compile the program in parts.",
        session().chain()[-_SHOWN_CALLS:],
    )


def _steps() -> int:
    """Each staged value, object and fork takes a tick, and so does asking."""
    return tick() - session().started


def count_statement(statement: ast.stmt | None = None) -> None:
    here, steps = session(), _steps()
    budget = here.speculation.budget
    budget.statements.add(id(statement))
    if steps > MOST_STEPS:
        raise _too_long()
    if steps + budget.wasted > FREE_STEPS + budget.granted:
        earned = _earned_steps()
        if steps + budget.wasted > FREE_STEPS + earned + budget.granted:
            raise _too_long(FREE_STEPS + earned + max(budget.granted, 0))
    if here.scout and steps > here.scout.last_step:
        raise Restart(None)
    if statement is None or "body" in statement._fields:
        _require_stack()


def _earned_steps() -> int:
    budget = session().speculation.budget
    budget.weights = max(budget.weights, len(session().outside.weights))
    return len(budget.statements) * _STEPS_OF_A_STATEMENT + budget.weights * _STEPS_OF_A_WEIGHT


def extend_scouting(scout: Scout) -> None:
    """Let a scout that has just found something go on for a while."""
    scout.last_step = _steps() + _STEPS_TO_SCOUT


def count_failed_attempt() -> None:
    """Take the steps that the attempt had not deserved from those that later ones may take."""
    budget = session().speculation.budget
    is_usual = budget.restarts <= _USUAL_RESTARTS
    deserved = budget.granted + _earned_steps() if is_usual else min(budget.granted, 0)
    budget.wasted += max(_steps() - deserved, 0)
    budget.granted = 0


def count_restart(program: Sequence[SourcePlace]) -> None:
    """Count an attempt that has proved a guess wrong."""
    budget = session().speculation.budget
    budget.restarts += 1
    count_failed_attempt()
    if budget.wasted > FREE_STEPS or budget.restarts >= _MOST_RESTARTS:
        raise CompileError(
            f"compiling has started again {budget.restarts} times, each time because a list or an "
            "attribute must hold more than was thought, and the types still do not settle",
            "Keep similar values in one list or tensor, give each list items of one type, and "
            "avoid structures that nest ever deeper.",
            session().diagnostics.last_error[1][-_SHOWN_CALLS:] or program,
        )


def count_copy(*, skipped: int, operations: int) -> None:
    """Count a copied call by its operations, and not by the ticks that it has `skipped`."""
    session().started += skipped - operations
    count_statement()


def count_tensor_call() -> None:
    """Count what a call of a tensor function costs beyond its ticks, against the free steps."""
    session().speculation.budget.granted -= _STEPS_OF_A_TENSOR_CALL


def count_nested(items: tuple[object, ...]) -> None:
    """Count a step for each tuple inside a new one, since each use of that may visit them all."""
    found = [item for item in items if type(item) is tuple]
    for inner in islice(found, MOST_STEPS):
        found += [item for item in inner if type(item) is tuple]
    session().started -= len(found)


def _require_stack() -> None:
    if (left := thread_stack.bytes_left()) is not None and left < _SPARE_STACK_BYTES:
        raise CompileError(
            "calls nest too deeply for this thread's stack",
            "Compile on the main thread, or start this one after `threading.stack_size(8 << 20)`.",
            session().chain()[-_SHOWN_CALLS:],
        )


class Unrolling:
    """A context that refuses a loop once its cheapest trip shows that the rest will not fit."""

    def __init__(self, trips: int) -> None:
        self._trips, self._done = trips, 0
        self._start = self._before = _steps()
        self._cheapest = MOST_STEPS
        self._granted = session().speculation.budget.granted

    def __enter__(self) -> Self:
        session().loops.trips_left.append(self._trips)
        return self

    def __exit__(self, *_: object) -> None:
        session().loops.trips_left.pop()

    def trip_ended(self) -> None:
        now, left = _steps(), session().loops.trips_left
        self._done += 1
        self._before, self._cheapest = now, min(self._cheapest, now - self._before)
        left[-1] = self._trips - self._done
        session().speculation.budget.granted = self._granted + now - self._start
        if self._done < 2 or now - self._start <= _SHARE_TO_JUDGE * MOST_STEPS:
            return
        in_all = self._cheapest * self._trips * math.prod(left[:-1])
        if now + self._cheapest * left[-1] > MOST_STEPS or in_all > _FORECAST_MARGIN * MOST_STEPS:
            raise _too_long()


class Inlining:
    """Refuses a costly call as soon as its callers' source shows too many more like it."""

    def __init__(self) -> None:
        self._start = _steps()

    def call_ended(self) -> None:
        cost = _steps() - self._start
        if cost > _SHARE_TO_JUDGE * MOST_STEPS:
            frames = session().frames
            depths = Counter(id(frame.definition) for frame in frames)
            # A recursion ends, and has a limit of its own.
            callers = (frame for frame in frames[:-1] if depths[id(frame.definition)] == 1)
            if cost * math.prod(map(_like_calls, callers)) > _FORECAST_MARGIN * MOST_STEPS:
                raise _too_long()


def _like_calls(frame: CallFrame) -> int:
    """How often the frame's function calls what it is calling now, outside any block."""
    if not isinstance(frame.node, ast.Call):
        return 1
    callee = ast.dump(frame.node.func)
    plain = (line for line in frame.definition.body if "value" in line._fields)
    calls = (node for line in plain for node in ast.walk(line) if isinstance(node, ast.Call))
    return max(1, sum(ast.dump(call.func) == callee for call in calls))


def too_deep(chain: Sequence[SourcePlace]) -> CompileError:
    return CompileError(
        f"calls nest more than {MOST_NESTED_CALLS} deep, or an expression nests too deeply",
        "Call the functions one after another, and give parts of the expression names.",
        chain[-_SHOWN_CALLS:],
    )


def require_room_for_call() -> None:
    if len(session().frames) >= MOST_NESTED_CALLS:
        raise too_deep(session().chain())
    _require_stack()


def _result_size(function: object, args: Sequence[object]) -> int:
    """About how many items or bits the result has, for the calls that can make a great many."""
    match args:
        case [int(base), int(exponent), *modulus] if function in _POWERS and not any(modulus):
            return (base.bit_length() - 1) * exponent
        case [int(number), int(by)] if function in (operator.lshift, operator.ilshift):
            return by * bool(number)
        case [int(number)] if function is math.factorial:
            return number * number.bit_length()
        case [Sized() as items, int(count)] | [int(count), Sized() as items]:
            return len(items) * count if function in (operator.mul, operator.imul) else 0
    return 0


def require_small_constant(function: object, args: Sequence[object]) -> None:
    """Refuse the few calls on small constants that could take hours, or all of memory."""
    is_plain = all(type(arg) in (int, str, bytes, tuple, list) for arg in args)
    if is_plain and _result_size(function, args) > MOST_CONSTANT_SIZE:
        raise CompileError(
            f"this constant has more than {MOST_CONSTANT_SIZE:,} items or bits",
            "Use a tensor or an array, or pass its size as an argument.",
        )
