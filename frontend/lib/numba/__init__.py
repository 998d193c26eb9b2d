"""Numba's functions, which are compiled from their source, and its typed containers."""

from tensorscript.frontend.core.calls.families import for_known_versions


@for_known_versions("numba")
def _load() -> None:
    from tensorscript.frontend.lib.numba import containers, functions, ufuncs  # noqa: F401
