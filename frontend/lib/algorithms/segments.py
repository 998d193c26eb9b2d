"""Sums of consecutive runs of rows. Segment i is from `edges[i]` up to `edges[i + 1]`."""

from typing import Any

from tensorscript.frontend.lib.algorithms.basics import library_of
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import composite
from tensorscript.frontend.staging.tensors import Tensor


def taken(x: Tensor, places: Tensor) -> Tensor:
    """The rows at places that are certainly in range."""
    return prims.gather(x, [places], checked=False)


def lengths_of(edges: Tensor) -> Tensor:
    count = edges.shape[0] - 1
    return prims.narrow(edges, 0, 1, count) - prims.narrow(edges, 0, 0, count)


def slots_of(edges: Tensor, length: Any) -> Tensor:
    """For each row, its segment counted from 1. The rows outside get a spare slot at each end."""
    marks = prims.full([length + 1], 0, "int64", library_of(edges))
    prims.scatter(marks, [edges], 1, 0, "add", checked=False)
    return prims.scan(prims.narrow(marks, 0, 0, length), "add", 0)


@composite("segment_sum")
def sums_between(x: Tensor, edges: Tensor) -> Tensor:
    """The rows must be float32 or float64. The edges must not fall, nor leave the rows."""
    count = edges.shape[0] - 1
    totals = prims.full([count + 2, *x.shape[1:]], 0, x.dtype, library_of(x))
    prims.scatter(totals, [slots_of(edges, x.shape[0])], x, 0, "add", checked=False)
    return prims.copy(prims.narrow(totals, 0, 1, count))
