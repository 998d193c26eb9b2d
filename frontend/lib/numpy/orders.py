"""The order in memory that NumPy gives the results of its functions, and their identity."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorscript.frontend.core.calls.families import family_of
from tensorscript.frontend.staging.memory_notes import Order, note_axes, note_result, values_in
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.types import TensorType

_NAMES = {
    Order.C: (
        "argmax argmin nanargmax nanargmin argsort argpartition take repeat outer tensordot cov "
        "corrcoef solve inv cholesky pinv isin digitize searchsorted"
    ),
    Order.LIKE: "sort partition cumsum cumprod nancumsum nancumprod nan_to_num",
    Order.ELEMENTWISE: "clip isclose isposinf isneginf fix sinc angle",
    Order.JOINED: "concatenate concat hstack vstack",
    Order.FORTRAN: "pad insert",
    Order.PLAIN: (
        "matmul dot inner kron multi_dot matrix_power qr svd eigh lstsq polyfit compress choose "
        "percentile quantile tile resize meshgrid tril triu vander diag diagflat cross interp "
        "select vecmat matvec"
    ),
    Order.UNKNOWN: (
        "einsum delete unique apply_along_axis nanquantile nanpercentile histogram2d "
        "histogramdd eig"
    ),
}
_ORDERS = {name: order for order, names in _NAMES.items() for name in names.split()}
_DEFAULT_AXES = {"stack": 0, "dstack": 2, "trapezoid": -1}
# The views that are a new object even where they change nothing.
NEW_OBJECTS = (
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "rollaxis", "expand_dims"),
    *("flip", "flipud", "fliplr", "rot90"),
)


def _order_of(
    function: Callable[..., Any], name: str, arguments: Mapping[str, Any], result: Any
) -> Order | None:
    if family_of(function).order is None:
        return None
    if name == "matmul" and getattr(result, "ndim", None) == 2:
        return Order.C
    if (name == "svd" and arguments.get("hermitian")) or (
        name == "qr" and arguments.get("mode") == "raw"
    ):
        return Order.UNKNOWN  # one of the results is a transpose
    if name == "roll" and arguments.get("axis") is None:
        return Order.PLAIN
    return Order.COLUMNS if name == "argwhere" else _ORDERS.get(name, Order.SIMILAR)


def note_order(
    function: Callable[..., Any], name: str, arguments: Mapping[str, Any], result: Any
) -> None:
    """Note the order of a call's result. An axis that it adds or reduces moves the others."""
    order, operands = _order_of(function, name, arguments, result), [*arguments.values()]
    note_result(result, order, operands)
    first = next((it.type for it in values_in(operands[:1])), None)
    if order is Order.SIMILAR and isinstance(result, Tensor) and isinstance(first, TensorType):
        axis = arguments.get("axis", _DEFAULT_AXES.get(name))
        if axes := _source_axes(first.rank, result.ndim, axis, is_stacked=name.endswith("stack")):
            note_axes(result, Order.MAPPED, axes)


def _source_axes(old: int, new: int, axis: Any, *, is_stacked: bool) -> tuple[int, ...]:
    named = axis if type(axis) is tuple else (axis,)
    if not (old and new and all(type(it) is int for it in named)):
        return ()
    if is_stacked:
        return (*range(axis % new), -1, *range(axis % new, old)) if new == old + 1 else ()
    kept = tuple(it for it in range(old) if it not in {one % old for one in named})
    return kept if len(kept) == new else ()
