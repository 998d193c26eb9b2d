"""SciPy's native functions. Its Python is compiled, and each part loads once SciPy's own has."""
# ruff: noqa: F401

from tensorscript.frontend.core.calls.families import for_known_versions


@for_known_versions("scipy._lib._array_api")
def _load_helpers() -> None:
    from tensorscript.frontend.lib.scipy import helpers


@for_known_versions("scipy.special")
def _load_special() -> None:
    from tensorscript.frontend.lib.scipy.special import (
        bessel,
        elementary,
        incomplete,
        polynomials,
        zeta,
    )


@for_known_versions("scipy.linalg")
def _load_linalg() -> None:
    from tensorscript.frontend.lib.scipy import linalg


@for_known_versions("scipy.fft")
def _load_fft() -> None:
    from tensorscript.frontend.lib.scipy import fft


@for_known_versions("scipy.signal")
def _load_signal() -> None:
    from tensorscript.frontend.lib.scipy import peaks, signal


@for_known_versions("scipy.ndimage")
def _load_ndimage() -> None:
    from tensorscript.frontend.lib.scipy import ndimage


@for_known_versions("scipy.sparse")
def _load_sparse() -> None:
    from tensorscript.frontend.lib.scipy import sparse


@for_known_versions("scipy.spatial")
def _load_distances() -> None:
    from tensorscript.frontend.lib.scipy import distances


@for_known_versions("scipy.stats")
def _load_stats() -> None:
    from tensorscript.frontend.lib.scipy import results, stats


@for_known_versions("scipy.optimize")
def _load_optimize() -> None:
    from tensorscript.frontend.lib.scipy import minimizers, roots


@for_known_versions("scipy.integrate")
def _load_quadrature() -> None:
    from tensorscript.frontend.lib.scipy import quadrature


@for_known_versions("scipy.interpolate")
def _load_interpolate() -> None:
    from tensorscript.frontend.lib.scipy import interpolate
