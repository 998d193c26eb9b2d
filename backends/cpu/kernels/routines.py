"""Routines of the run-time library that have a version for each dtype."""

import functools
from collections.abc import Callable, Hashable, Sequence

from tensorscript.backends.native import tir


def specialised(
    params: Sequence[str], results: Sequence[str] = ()
) -> Callable[[tir.Body], Callable[..., tir.Body]]:
    """As `tir.routine`, for a body whose first parameters are a dtype and other constants.

    Calling the result with those gives the routine. "T" in `params` stands for the dtype.
    """

    def decorate(body: tir.Body) -> Callable[..., tir.Body]:
        @functools.cache
        def version(dtype: str, *settings: Hashable) -> tir.Body:
            bound = functools.update_wrapper(functools.partial(body, dtype, *settings), body)
            return tir.routine([kind.replace("T", dtype) for kind in params], results)(bound)

        return version

    return decorate
