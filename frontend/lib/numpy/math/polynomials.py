"""Polynomials, as vectors of coefficients with the highest power first."""

from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import (
    as_index,
    at,
    divided,
    full_like,
    known_as,
    over_all,
    spread,
    sqrt,
    squared_size,
)
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.numpy.arguments import (
    as_floats,
    common_dtype,
    promoted,
    require_rank,
    static_int,
)
from tensorscript.frontend.lib.numpy.creation import vander
from tensorscript.frontend.lib.numpy.math.linalg import least_squares, narrowest_eigenvalues
from tensorscript.frontend.lib.numpy.math.numerical import convolve
from tensorscript.frontend.lib.numpy.math.reductions import total
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume, max_int, min_int
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError, UnsupportedLimitError


@computes(np.polyval)
def _polyval(p: Tensor, x: Tensor) -> Tensor:
    require_rank(p, (1,), "the coefficients")
    if (p.shape[0] == 0) is True:
        return full_like(x, 0)
    keeps_dtype = common_dtype(p, x) == x.dtype
    no_terms = "with no coefficients, polyval has the dtype of x. Give x that of the coefficients."
    check(keeps_dtype or p.shape[0] > 0, UnsupportedLimitError, no_terms)
    coefficients, x = promoted(p, x)
    value = full_like(x, 0)
    for_range(p.shape[0], lambda k: prims.write(value, value * x + at(coefficients, 0, k)))
    return value


@computes(np.polyder)
def _polyder(p: Tensor, m: Any = 1) -> Tensor:
    require_rank(p, (1,), "the coefficients")
    order = static_int(m, "the order of a derivative")
    check(order >= 0, ValueError, "Order of derivative must be positive (see polyint)")
    for _ in range(order):
        kept = prims.slice_axis(p, 0, slice(None, -1))
        p = apply(np.multiply, kept, kept.shape[0] - prims.iota(kept.shape[0]))
    return p


@computes(np.polyfit)
def _polyfit(x: Tensor, y: Tensor, deg: Any, *, w: Tensor | None = None) -> Tensor:
    count = as_index(deg) + 1
    check(count > 0, ValueError, "expected deg >= 0")
    check(x.numel() > 0, TypeError, "expected non-empty vector for x")
    check(x.shape[0] == y.shape[0], TypeError, "expected x and y to have same length")
    powers, values = vander(as_floats(x), count), as_floats(y)
    if w is not None:
        powers = apply(np.multiply, powers, spread(w, after=1))
        values = apply(np.multiply, values, spread(w, after=y.ndim - 1))
    scale = sqrt(total(squared_size(powers), 0))
    cutoff = x.shape[0] * float(np.finfo(as_floats(x).dtype).eps)
    fitted = least_squares(divided(powers, scale), values, cutoff)[0]
    wide = fitted.each(lambda part: prims.cast(part, "float64"))
    return divided(wide, spread(prims.cast(scale, "float64"), after=y.ndim - 1))


@computes(np.polyint)
def _polyint(p: Tensor) -> Tensor:
    require_rank(p, (1,), "the coefficients")
    raised = apply(np.divide, p, p.shape[0] - prims.iota(p.shape[0]))
    return arranging.pad(raised, [(0, 1)])


def _register_sum(target: Any, ufunc: np.ufunc) -> None:
    @computes(target)
    def combine(a1: Tensor, a2: Tensor) -> Any:
        if max(a1.ndim, a2.ndim) > 1:
            raise CompileError("the coefficients must be vectors", "Add one column at a time.")
        both = [prims.flatten(x) for x in (a1, a2)]
        size = max_int(*(x.shape[0] for x in both))
        padded = [arranging.pad(x, [(assume(size - x.shape[0], 0), 0)]) for x in both]
        return apply(ufunc, *(known_as(x, [size]) for x in padded))


_register_sum(np.polyadd, np.add)
_register_sum(np.polysub, np.subtract)


def _without_leading_zeros(p: Tensor) -> Tensor:
    p = prims.flatten(p)
    p = arranging.pad(p, [(0, 1 - min_int(p.shape[0], 1))])
    last = p.shape[0] - 1
    first = over_all(prims.where(p != 0, prims.iota(p.shape[0]), last), "min")
    return prims.slice_axis(p, 0, slice(prims.item(first), None))


@computes(np.polymul)
def _polymul(a1: Tensor, a2: Tensor) -> Tensor:
    return convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))


@implements(np.roots)
@from_source
def _roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix, and a 0 for each trailing zero."""
    p = np.atleast_1d(p)
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    used = np.flatnonzero(p)
    if not len(used):
        return np.zeros(0)
    kept = p[used[0] : used[-1] + 1] * 1.0
    zeros = len(p) - 1 - used[-1]
    if len(kept) == 1:
        return np.zeros(zeros)
    companion = np.eye(len(kept) - 1, k=-1, dtype=kept.dtype)
    companion[0] = -kept[1:] / kept[0]
    return np.pad(narrowest_eigenvalues(companion), (0, zeros))
