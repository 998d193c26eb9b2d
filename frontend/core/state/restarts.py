"""Keeps a program from starting again once for each piece of its state, and for each list.

After a few restarts, an attempt that finds new state, a shared object or too narrow a list does
not stop. It goes on as a *scout* to find the rest, and its graph is thrown away. It reads only
values that those places can hold, so the last attempt takes the scout's paths too.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from tensorscript.frontend.core.state import limits
from tensorscript.frontend.core.state.bookkeeping import Scout
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.stage import stage

_RESTARTS_BEFORE_SCOUTING = 6


@contextmanager
def scouting() -> Iterator[None]:
    """A block that evaluates the program. If it becomes a scout, it ends in `Restart`."""
    here = session()
    if here.speculation.budget.restarts >= _RESTARTS_BEFORE_SCOUTING:
        here.scout = Scout()
    try:
        yield
    except Exception:
        # An error may come from the guesses that are known to be wrong.
        if not (here.scout and here.scout.found):
            raise
    finally:
        scout, here.scout = here.scout, None
    if scout and scout.found:
        raise Restart(None)


def restart_or_scout(name: Hashable) -> Scout:
    """Start again, since a guess about this path or origin was wrong, or else go on as a scout."""
    if (scout := session().scout) is None:
        raise Restart(None)
    scout.found.add(name)
    limits.extend_scouting(scout)
    stage().spoil_records()
    return scout


def is_inside_found(name: str) -> bool:
    """Whether a scout has found this path, or one that holds it. It may be no state of its own."""
    scout, parts = session().scout, name.split(".")
    holders = (".".join(parts[: count + 1]) for count in range(len(parts)))
    return scout is not None and not scout.found.isdisjoint(holders)
