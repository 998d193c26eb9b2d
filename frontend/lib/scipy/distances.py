"""`cdist`, `pdist` and `squareform`."""

import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from tensorscript.frontend.lib.scipy.arguments import twin, unsupported
from tensorscript.frontend.staging.registry import foldable, from_source

foldable(distance)


@from_source
def _points(x: Any, metric: Any) -> Any:
    """A column for each point, scaled as the metric needs, so that lanes run along the points."""
    x = np.asarray(x, np.float64)
    if x.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    x = x - x.mean(axis=1, keepdims=True) if metric == "correlation" else x
    is_angle = metric in ("cosine", "correlation")
    return np.ascontiguousarray((x / np.linalg.norm(x, axis=1, keepdims=True) if is_angle else x).T)


@from_source
def _from_one(u: Any, others: Any, metric: Any, p: Any) -> Any:
    u = u[:, None]
    if metric in ("euclidean", "sqeuclidean"):
        squares = ((u - others) ** 2).sum(axis=0)
        return np.sqrt(squares) if metric == "euclidean" else squares
    if metric == "cityblock":
        return np.abs(u - others).sum(axis=0)
    if metric == "chebyshev" or (metric == "minkowski" and p == math.inf):
        return np.fmax(np.abs(u - others), 0).max(axis=0, initial=0)
    if metric == "minkowski":
        return (np.abs(u - others) ** p).sum(axis=0) ** (1 / p)
    if metric in ("cosine", "correlation"):
        return 1 - np.clip((u * others).sum(axis=0), -1, 1)
    if metric == "hamming":
        return (u != others).mean(axis=0)
    if not callable(metric):
        unsupported("this metric")
    return np.array([metric(u[:, 0], v) for v in others.T], np.float64)


@twin(distance.cdist)
def _between(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = 2.0) -> Any:
    a, b = _points(XA, metric), _points(XB, metric)
    if len(a) != len(b):
        raise ValueError("XA and XB must have the same number of columns")
    found = np.empty((a.shape[1], b.shape[1]))
    for row in range(len(found)):
        found[row] = _from_one(a[:, row], b, metric, p)
    return found


@twin(distance.pdist)
def _within(X: Any, metric: Any = "euclidean", *, p: Any = 2.0) -> Any:
    x = _points(X, metric)
    count = x.shape[1]
    found, start = np.empty(count * (count - 1) // 2), 0
    for row in range(count - 1):
        found[start : start + count - 1 - row] = _from_one(x[:, row], x[:, row + 1 :], metric, p)
        start += count - 1 - row
    return found


@twin(distance.squareform)
def _square_form(X: Any, *, checks: bool = True) -> Any:
    x = np.asarray(X)
    if x.ndim == 2:
        if len(x) != x.shape[1] or (checks and ((x != x.T).any() or x.diagonal().any())):
            raise ValueError("The matrix must be square and symmetric, with a zero diagonal.")
        return x[~np.tri(len(x), dtype=bool)]
    count = max(math.ceil(math.sqrt(2 * len(x))), 1)
    if x.ndim != 1 or count * (count - 1) != 2 * len(x):
        raise ValueError("Incompatible vector size. It must be a binomial coefficient.")
    found, start = np.zeros((count, count), x.dtype), 0
    for row in range(count - 1):
        found[row, row + 1 :] = x[start : start + count - 1 - row]
        start += count - 1 - row
    return np.where(np.tri(count, dtype=bool), found.T, found)
