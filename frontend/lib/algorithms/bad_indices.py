"""The partial writes that a library leaves behind when it meets an index out of range."""

from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.algorithms.basics import at
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import assume, number_of, operand
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops


def is_handled(error: type[Exception]) -> bool:
    return any(issubclass(error, handler.catches) for handler in session().handlers)


def if_out_of_range(indices: Tensor, low: Any, high: Any, store: Callable[[Tensor], None]) -> None:
    """If a vector has a bad index, call `store` with those before it. The caller then raises."""

    def failing() -> None:
        first = prims.item(at(prims.nonzero((indices < low) | (indices >= high)), 0, 0))
        store(prims.narrow(indices, 0, 0, assume(first, 0)))

    inside = stage().builder.value(ops.InRangeOp, indices.value, operand(low), operand(high))
    either(number_of(inside), lambda: None, failing)


def store_rows_before_bad_index(
    x: Tensor, indices: Tensor, values: Any, combine: str, error: type[Exception], *, wrap: bool
) -> None:
    """Store the rows that PyTorch's `x[indices] = values` stores on one thread before a bad index.

    Nothing is emitted unless a handler could see the result.
    """
    if not is_handled(error) or indices.ndim != 1 or indices.dtype not in ("int32", "int64"):
        return

    def store(earlier: Tensor) -> None:
        rows = values
        if isinstance(values, Tensor) and values.ndim == x.ndim:
            rows = prims.expand(values, [indices.shape[0], *x.shape[1:]])
            rows = prims.narrow(rows, 0, 0, earlier.shape[0])
        prims.scatter(x, [earlier], rows, 0, combine, checked=False)

    if x.ndim >= max(getattr(values, "ndim", 0), 1):
        size = x.shape[0]
        if_out_of_range(prims.cast(indices, "int64"), -size if wrap else 0, size, store)
