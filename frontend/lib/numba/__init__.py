"""Numba's functions, which are compiled from their source, and its typed containers."""

from tensorscript.frontend.core.calls.families import on_demand


@on_demand("numba")
def _load() -> None:
    from tensorscript.frontend.lib.numba import containers, functions, ufuncs  # noqa: F401
