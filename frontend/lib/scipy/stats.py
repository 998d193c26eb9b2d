"""The methods that SciPy's distributions share. Each distribution's own formulas are compiled.

SciPy hands a formula only the valid elements. Here it gets all, and the others are replaced.
"""

import inspect
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.stats import _axis_nan_policy, _stats_py, gaussian_kde, rv_continuous, rv_discrete
from scipy.stats._distn_infrastructure import rv_continuous_frozen, rv_discrete_frozen, rv_generic

from tensorscript.frontend.lib.scipy.arguments import own_source, twin
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.registry import attribute, from_source, method


def _bound(shapes: str | None, has_scale: bool, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The shape parameters, the location and the scale. SciPy writes this function at run time."""
    kind, defaults = inspect.Parameter.POSITIONAL_OR_KEYWORD, {"loc": 0, "scale": 1}
    names = (shapes or "").replace(",", " ").split()
    parameters = [inspect.Parameter(name, kind) for name in names]
    parameters += [inspect.Parameter(k, kind, default=v) for k, v in defaults.items()][
        : 1 + has_scale
    ]
    try:
        given = defaults | inspect.Signature(parameters).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Raises(TypeError, "{}", str(error)) from None
    return tuple(given[name] for name in (*names, "loc", "scale"))


@attribute(rv_generic, "_parse_args")
@from_source
def _parser(dist: Any) -> Any:
    def parse(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        *shapes, loc, scale = _bound(dist.shapes, isinstance(dist, rv_continuous), *args, **kwargs)
        return tuple(shapes), loc, scale

    return parse


@attribute(rv_generic, "_parse_args_stats")
@from_source
def _parser_with_moments(dist: Any) -> Any:
    return lambda *args, moments="mv", **kwargs: (*dist._parse_args(*args, **kwargs), moments)


@method((rv_generic, rv_continuous, rv_discrete), "freeze")
@from_source
def _freeze(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy makes a copy of the distribution, which differs only if it is given a generator."""
    is_continuous = isinstance(dist, rv_continuous)
    made = object.__new__(rv_continuous_frozen if is_continuous else rv_discrete_frozen)
    made.args, made.kwds, made.dist = args, kwargs, dist
    made.a, made.b = dist._get_support(*dist._parse_args(*args, **kwargs)[0])
    return made


@method((rv_generic, rv_discrete), "rvs")
@from_source
def _draw(
    dist: Any, /, *args: Any, size: Any = None, random_state: Any = None, **kwargs: Any
) -> Any:
    shapes, loc, scale = dist._parse_args(*args, **kwargs)
    if not np.all(np.logical_and(dist._argcheck(*shapes), scale > 0)):
        raise ValueError("Domain error in arguments.")
    shape = (
        np.broadcast_shapes(*[np.shape(it) for it in (*shapes, loc, scale)])
        if size is None
        else size
    )
    if random_state is None:
        random_state = dist._random_state
    elif isinstance(random_state, int | np.integer):
        random_state = np.random.RandomState(random_state)
    found = np.asarray(dist._rvs(*shapes, size=shape, random_state=random_state) * scale + loc)
    if isinstance(dist, rv_discrete):
        return found.astype(np.int64) if found.ndim else int(found)
    return found[()]


@from_source
def _parameters(dist: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The shapes, the location and the scale as arrays, where they are valid, and the support."""
    given, loc, scale = dist._parse_args(*args, **kwargs)
    *shapes, loc, scale = [np.asarray(it) for it in (*given, loc, scale)]
    is_valid = np.logical_and(dist._argcheck(*shapes), scale > 0)
    return shapes, loc, scale, is_valid, *dist._get_support(*shapes)


@from_source
def _standardised(dist: Any, x: Any, loc: Any, scale: Any) -> Any:
    x = np.asarray(x)
    return np.asarray(x - loc if isinstance(dist, rv_discrete) else (x - loc) / scale, np.float64)


def _register_density(name: str, owner: type, outside: float) -> None:
    @method(owner, name)
    @from_source
    def density(self: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        shapes, loc, scale, is_valid, low, high = _parameters(self, args, kwargs)
        z = _standardised(self, x, loc, scale)
        found = getattr(self, "_" + name)(z, *shapes)
        if owner is rv_discrete:
            is_inside = (z >= low) & (z <= high) & self._nonzero(z, *shapes)
            found = np.clip(found, 0, 1) if name == "pmf" else found
        else:
            is_inside = self._support_mask(z, *shapes)
            found = found / scale if name == "pdf" else found - np.log(scale)
        return np.where(is_valid & (z == z), np.where(is_inside, found, outside), self.badvalue)[()]


def _register_tail(name: str, below: float, above: float) -> None:
    @method((rv_continuous, rv_discrete), name)
    @from_source
    def tail(self: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        shapes, loc, scale, is_valid, low, high = _parameters(self, args, kwargs)
        z = _standardised(self, x, loc, scale)
        found = np.asarray(getattr(self, "_" + name)(z, *shapes), np.float64)
        is_below = (z < low) | (z == -np.inf) if isinstance(self, rv_discrete) else z <= low
        found = np.where(z >= high, above, np.where(is_below, below, found))
        return np.where(is_valid & (z == z), found, self.badvalue)[()]


def _register_quantile(name: str) -> None:
    @method(rv_continuous, name)
    @from_source
    def quantile(self: Any, q: Any, /, *args: Any, **kwargs: Any) -> Any:
        shapes, loc, scale, is_valid, low, high = _parameters(self, args, kwargs)
        q, ends = np.asarray(q), (low, high) if name == "ppf" else (high, low)
        found = np.asarray(getattr(self, "_" + name)(q, *shapes), np.float64)
        found = np.where(q == 0, ends[0], np.where(q == 1, ends[1], found)) * scale + loc
        return np.where(is_valid & (q >= 0) & (q <= 1), found, self.badvalue)[()]


for _name, _owner in (("pdf", rv_continuous), ("pmf", rv_discrete)):
    _register_density(_name, _owner, 0.0)
    _register_density(f"log{_name}", _owner, -np.inf)
_register_tail("cdf", 0.0, 1.0)
_register_tail("sf", 1.0, 0.0)
_register_tail("logcdf", -np.inf, 0.0)
_register_tail("logsf", 0.0, -np.inf)
_register_quantile("ppf")
_register_quantile("isf")


@twin(_axis_nan_policy._broadcast_shapes)
def _broadcast_shapes(shapes: Any, axis: Any = None) -> Any:
    """The common shape, or with `axis`, each shape with all its other axes broadcast."""
    if axis is None or not shapes:
        return np.broadcast_shapes(*shapes) if shapes else shapes
    rank = max([len(shape) for shape in shapes])
    axes = normalize_axis_tuple(axis, rank)
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    places = tuple(range(rank))
    common = np.broadcast_shapes(*[[1 if k in axes else it[k] for k in places] for it in padded])
    return [tuple([it[k] if k in axes else common[k] for k in places]) for it in padded]


@twin(_axis_nan_policy._broadcast_shapes_remove_axis)
def _shape_without(shapes: Any, axis: Any = None) -> Any:
    if axis is None:
        return _broadcast_shapes(shapes)
    shape = _broadcast_shapes(shapes, axis)[0]
    axes = normalize_axis_tuple(axis, len(shape))
    return tuple([size for k, size in enumerate(shape) if k not in axes])


@twin(_stats_py._xp_mean)
def _mean(
    x: Any, /, *, axis: Any = None, keepdims: bool = False, xp: Any = None, **options: Any
) -> Any:
    """SciPy's own calls itself on an empty array, with no end that the compiler can see."""
    is_plain = options.get("nan_policy", "propagate") == "propagate"
    if not is_plain or options.get("weights") is not None or options.get("dtype") is not None:
        return own_source(_stats_py._xp_mean)(x, axis=axis, keepdims=keepdims, xp=xp, **options)
    return np.mean(x, axis, keepdims=keepdims)


@method(gaussian_kde, "evaluate", "__call__")
@from_source
def _estimate_density(kde: Any, points: Any) -> Any:
    given = np.atleast_2d(points)
    if len(given) != kde.d:
        if given.shape != (1, kde.d):
            raise ValueError("the points and the data have different dimensions")
        given = given.T
    data, places = np.linalg.solve(kde.cho_cov, kde.dataset), np.linalg.solve(kde.cho_cov, given)
    found = np.empty(places.shape[1], np.result_type(kde.covariance, given))
    for k in range(len(found)):
        found[k] = (kde.weights * np.exp(-0.5 * ((data - places[:, k, None]) ** 2).sum(0))).sum()
    return found / (np.diagonal(kde.cho_cov) * (2 * np.pi) ** 0.5).prod()
