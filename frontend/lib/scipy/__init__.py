"""SciPy's native functions. Its Python is compiled, and each part loads once SciPy's own has."""
# ruff: noqa: F401

from tensorscript.frontend.core.calls.families import on_demand


@on_demand("scipy._lib._array_api")
def _load_helpers() -> None:
    from tensorscript.frontend.lib.scipy import helpers


@on_demand("scipy.special")
def _load_special() -> None:
    from tensorscript.frontend.lib.scipy.special import bessel, elementary, incomplete, polynomials


@on_demand("scipy.linalg")
def _load_linalg() -> None:
    from tensorscript.frontend.lib.scipy import linalg


@on_demand("scipy.fft")
def _load_fft() -> None:
    from tensorscript.frontend.lib.scipy import fft


@on_demand("scipy.signal")
def _load_signal() -> None:
    from tensorscript.frontend.lib.scipy import peaks, signal


@on_demand("scipy.ndimage")
def _load_ndimage() -> None:
    from tensorscript.frontend.lib.scipy import ndimage


@on_demand("scipy.sparse")
def _load_sparse() -> None:
    from tensorscript.frontend.lib.scipy import sparse


@on_demand("scipy.spatial")
def _load_distances() -> None:
    from tensorscript.frontend.lib.scipy import distances


@on_demand("scipy.stats")
def _load_stats() -> None:
    from tensorscript.frontend.lib.scipy import results, stats


@on_demand("scipy.optimize")
def _load_roots() -> None:
    from tensorscript.frontend.lib.scipy import roots


@on_demand("scipy.integrate")
def _load_quadrature() -> None:
    from tensorscript.frontend.lib.scipy import quadrature


@on_demand("scipy.interpolate")
def _load_interpolate() -> None:
    from tensorscript.frontend.lib.scipy import interpolate
