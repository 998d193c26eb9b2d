"""Run-time control flow for algorithms that are written with `prims`.

A body is a closure that emits operations. It keeps its state in tensors that it writes in place,
whose sizes therefore stay known. It may be called several times while its loop is compiled.
"""

from collections.abc import Callable
from typing import Any

from tensorscript.frontend.staging.registry import from_source

_MOST_UNROLLED = 4


@from_source
def _counted(count: int, body: Callable[[Any], None]) -> None:
    for index in range(count):
        body(index)


def for_range(count: Any, body: Callable[[Any], None]) -> None:
    """`body(i)` for each i below `count`. A few trips are unrolled, so their sizes are static."""
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        for index in range(count):
            body(index)
    else:
        _counted(count, body)


@from_source
def repeat_while(step: Callable[[], Any]) -> None:
    """Call `step` until it gives False."""
    going = True
    while going:
        going = step()


@from_source
def _branched(condition: bool, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if condition:
        return chosen()
    return otherwise()


def either(condition: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`chosen() if condition else otherwise()`, for a static or staged bool."""
    if isinstance(condition, bool):
        return chosen() if condition else otherwise()
    return _branched(condition, chosen, otherwise)
