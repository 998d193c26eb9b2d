"""Names the elementwise functions whose decomposition has another derivative at some points."""

from collections.abc import Callable
from typing import Any

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.tensors import Tensor, broadcast, elementwise, scalar
from tensorscript.ir import ops


def pointwise(function: str, body: Callable[..., Tensor], *operands: Any) -> Tensor:
    """`body` of the operands, broadcast. On floats it is the composite `function`."""
    dtype = [it.dtype for it in operands if isinstance(it, Tensor)][-1]
    if "float" not in dtype:
        return body(*operands)
    tensors = broadcast(*(it if isinstance(it, Tensor) else scalar(it, dtype) for it in operands))
    return named(function, tensors, [], lambda: body(*tensors))


def at_least(x: Tensor, low: Any) -> Tensor:
    """A maximum in which `x` gets all the gradient of a tie."""
    return pointwise("clamp_min", lambda a, b: elementwise(ops.MaxOp, a, b), x, low)


def at_most(x: Tensor, high: Any) -> Tensor:
    return pointwise("clamp_max", lambda a, b: elementwise(ops.MinOp, a, b), x, high)


def chosen(condition: Tensor, first: Any, second: Any) -> Tensor:
    """A program's own `where`: the side that is not chosen still gets a gradient, of zero."""
    return pointwise("where", prims.where, condition, first, second)
