"""NaN in containers. Python takes two as equal if they are one object; a graph cannot tell."""

from xdsl.ir import Block

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.values import Complex, Union, Value, is_static
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import BoolLike, Float, logical_not
from tensorscript.frontend.staging.registry import raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.errors import ValueLimitError

_BY_IDENTITY = (
    "whether a container takes two NaNs for equal depends on their being one object, which "
    "compiled code cannot tell: test with `math.isnan` first"
)


def _may_be_nan(value: Value) -> bool:
    if isinstance(value, Union):
        return any(map(_may_be_nan, heap.live_options(value).values()))
    if isinstance(value, Tensor):
        return not value.ndim and "int" not in value.dtype and value.dtype != "bool"
    is_known = isinstance(value, float | complex) and value != value
    return is_known or isinstance(value, Float | Complex)


def is_nan(value: Value) -> BoolLike:
    if not _may_be_nan(value := heap.resolve(value)):
        return False
    if isinstance(value, Union):
        return unions.split(value, is_nan)
    if isinstance(value, Tensor):
        return is_nan(prims.item(value))
    if isinstance(value, Complex):
        return is_nan(value.real) | is_nan(value.imag)
    unequal: BoolLike = value != value
    return unequal


def is_one_object(first: Value, second: Value) -> bool:
    """Whether they are certainly one object in Python. Two equal sums are one staged float."""
    if first is second and isinstance(first, Float):
        return isinstance(first.value.owner, Block | ops.GetOp | ops.IfOp | ops.LoopOp)
    return first is second


@raw
def require_not_both_nan(first: Value, second: Value) -> None:
    if _may_be_nan(first) and _may_be_nan(second) and not is_static((first, second)):
        check(logical_not(is_nan(first) & is_nan(second)), ValueLimitError, _BY_IDENTITY)
