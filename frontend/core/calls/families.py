"""What the stand-ins of one file have in common, which the file declares as its `FAMILY`.

The stand-ins of a library that few programs use are loaded only once it is imported.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.frontend.staging.memory_notes import Order

# By a library's module, what loads its stand-ins.
_UNLOADED: dict[str, Callable[[], None]] = {}


@dataclass(frozen=True)
class StandInFamily:
    """The settings that one file's stand-ins share. The defaults are for a file with none."""

    # The memory order of the library's results. None if the stand-ins emit just the views and
    # copies that the library makes.
    order: Order | None = Order.PLAIN
    # The same, for results of too low a rank to be channels-last, if that differs.
    order_of_low_ranks: Order | None = None
    # False if the real functions have effects, start threads, or trust their indices, so that
    # they must not be tried on samples.
    may_be_probed: bool = True
    # True if PyTorch saves the operands of those that it must not be asked about.
    saves_operands: bool = False
    # True if they leave a guard on all that they read of a module, so that equal layers can share.
    guards_modules: bool = False


def family_of(stand_in: Callable[..., object]) -> StandInFamily:
    family: StandInFamily = getattr(sys.modules.get(stand_in.__module__), "FAMILY", StandInFamily())
    return family


def on_demand(library: str) -> Callable[[Callable[[], None]], None]:
    """Have a function that imports stand-ins wait until the library's module is imported."""
    return functools.partial(_UNLOADED.__setitem__, library)


def for_known_versions(library: str) -> Callable[[Callable[[], None]], None]:
    """`on_demand`, for stand-ins of private names, which another version of the library may lack.

    Its functions are then refused, and a program that only imports it still compiles.
    """

    def register(load: Callable[[], None]) -> None:
        def attempt() -> None:
            with contextlib.suppress(ImportError, AttributeError):
                load()

        on_demand(library)(attempt)

    return register


def load_demanded() -> None:
    """Load the stand-ins of each library that has been imported, as a program may just have."""
    for library in [name for name in _UNLOADED if name in sys.modules]:
        _UNLOADED[library]()
        _UNLOADED.pop(library, None)
