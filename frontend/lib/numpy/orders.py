"""The order in memory that NumPy gives the results of its functions, and their identity."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorscript.frontend.core.calls.families import family_of
from tensorscript.frontend.staging.memory_notes import Order

_NAMES = {
    Order.C: (
        "argmax argmin nanargmax nanargmin argsort argpartition take repeat outer tensordot cov "
        "corrcoef solve inv cholesky pinv isin digitize searchsorted"
    ),
    Order.LIKE: "sort partition cumsum cumprod nancumsum nancumprod nan_to_num",
    Order.ELEMENTWISE: "clip isclose isposinf isneginf fix sinc angle",
    Order.JOINED: "concatenate concat hstack vstack",
    Order.UNKNOWN: (
        "einsum argwhere delete unique apply_along_axis nanquantile nanpercentile histogram2d "
        "histogramdd eig"
    ),
}
_ORDERS = {name: order for order, names in _NAMES.items() for name in names.split()}
# The views that are a new object even where they change nothing.
NEW_OBJECTS = (
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "rollaxis", "expand_dims"),
    *("flip", "flipud", "fliplr", "rot90"),
)


def order_of(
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
    return _ORDERS.get(name, Order.PLAIN)
