"""How much the evaluator inlines and unrolls before it refuses."""

from collections.abc import Sequence

from tensorscript.frontend.core.session import session
from tensorscript.frontend.staging.stage import tick
from tensorscript.ir.errors import CompileError, SourcePlace

MOST_NESTED_CALLS = 500
MOST_STEPS = 2_000_000
# A loop may end early, so it is judged by its pace only once it has used this share of them.
_SHARE_TO_JUDGE = 0.02
_SHOWN_CALLS = 4


def _too_long() -> CompileError:
    return CompileError(
        f"inlining and unrolling this takes more than {MOST_STEPS:,} steps",
        "Let the loop run over `range` or a list of one type, with a counter that need not be "
        "known when compiling, or compile the program in parts.",
        session().chain()[-_SHOWN_CALLS:],
    )


def _steps() -> int:
    """Each staged value, object and fork takes a tick, and so does asking."""
    return tick() - session().started


def count_statement() -> None:
    if _steps() > MOST_STEPS:
        raise _too_long()


class Unrolling:
    """Refuses a loop as soon as even its cheapest trip shows that the rest will not fit."""

    def __init__(self, trips: int) -> None:
        self._trips, self._done = trips, 0
        self._start = self._before = _steps()
        self._cheapest = MOST_STEPS

    def trip_ended(self) -> None:
        now = _steps()
        self._done += 1
        self._before, self._cheapest = now, min(self._cheapest, now - self._before)
        rest = self._cheapest * (self._trips - self._done)
        is_judged = self._done > 1 and now - self._start > _SHARE_TO_JUDGE * MOST_STEPS
        if is_judged and now + rest > MOST_STEPS:
            raise _too_long()


def too_deep(chain: Sequence[SourcePlace]) -> CompileError:
    return CompileError(
        f"calls nest more than {MOST_NESTED_CALLS} deep, or an expression nests too deeply",
        "Call the functions one after another, and give parts of the expression names.",
        chain[-_SHOWN_CALLS:],
    )


def require_room_for_call() -> None:
    if len(session().frames) >= MOST_NESTED_CALLS:
        raise too_deep(session().chain())
