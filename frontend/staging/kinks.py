"""Names the elementwise functions whose decomposition has another derivative at some points."""

from collections.abc import Callable
from typing import Any

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.stop_gradients import refusing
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


def between(x: Tensor, low: Any, high: Any) -> Tensor:
    return pointwise("clamp", lambda a, b, c: at_most(at_least(a, b), c), x, low, high)


def chosen(condition: Tensor, first: Any, second: Any) -> Tensor:
    """A program's own `where`: the side that is not chosen still gets a gradient, of zero."""
    return pointwise("where", prims.where, condition, first, second)


def with_slope(value: Tensor, x: Tensor, slope: Any = 1.0) -> Tensor:
    """A copy of `value` whose derivative is `slope` times that of `x`, however it was computed.

    Whether the result needs a gradient at all is still told from `value`, so do not detach that.
    """
    return pointwise("with_slope", lambda it, *_: prims.clone(it), value, x, slope)


def without_derivative(x: Tensor, reason: str, hint: str) -> Tensor:
    """The same memory, with a `CompileError` for any derivative that reaches it."""

    def refused(part: Tensor) -> Tensor:
        return Tensor(refusing(reason, hint, [part.value], [part.value], stage().builder)[0])

    return x.each(refused) if x.dtype in INEXACT else x
