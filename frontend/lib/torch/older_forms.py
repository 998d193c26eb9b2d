"""Spellings from PyTorch's early versions, which it still takes."""

from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.python.objects import ALSO_INSTANCE_OF
from tensorscript.frontend.lib.torch.binding.axes import iota, require
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define_factory,
    define_only,
)
from tensorscript.frontend.lib.torch.binding.dtypes import default_float
from tensorscript.frontend.lib.torch.binding.parameters import DType, Real, Scalar
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import to_int
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=None)

ALSO_INSTANCE_OF[torch.Tensor] = torch.autograd.Variable


@implements(torch.autograd.Variable)
@from_source
def variable(data: Any = None, requires_grad: bool = False, volatile: bool = False) -> Any:
    if data is None:
        return torch.empty(0)
    if not isinstance(data, torch.Tensor):
        raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
    return data.detach().requires_grad_() if requires_grad else data.detach()


def _define_scaled_operands(name: str, keyword: str) -> None:
    """As in `x.add(2, y)`, which is `x.add(y, alpha=2)`."""

    @define_only(name)
    def scaled(input: Tensor, scale: Scalar, first: Tensor, *rest: Tensor) -> Any:
        return OPERATORS[name](input, first, *rest, **{keyword: scale})


def _define_scaled_product(name: str) -> None:
    """As in `x.addmm(beta, alpha, a, b)` and `torch.addmm(beta, x, alpha, a, b)`."""

    @define_only(name)
    def method_both(input: Tensor, beta: Scalar, alpha: Scalar, a: Tensor, b: Tensor) -> Any:
        return OPERATORS[name](input, a, b, beta=beta, alpha=alpha)

    @define_only(name)
    def function_both(beta: Scalar, input: Tensor, alpha: Scalar, a: Tensor, b: Tensor) -> Any:
        return method_both(input, beta, alpha, a, b)

    @define_only(name)
    def function_one(beta: Scalar, input: Tensor, a: Tensor, b: Tensor) -> Any:
        return method_both(input, beta, 1, a, b)

    _define_scaled_operands(name, "beta")


for _suffix in ("", "_"):
    for _name, _keyword in {
        "add": "alpha",
        "sub": "alpha",
        "addcmul": "value",
        "addcdiv": "value",
    }.items():
        _define_scaled_operands(_name + _suffix, _keyword)
    for _name in ("addmm", "addmv", "addr", "addbmm", "baddbmm"):
        _define_scaled_product(_name + _suffix)


@define_factory("range")
def closed_range(start: Real, end: Real, step: Real = 1.0, *, dtype: DType | None = None) -> Tensor:
    """`torch.range`, which includes its end."""
    require((step != 0) & ((end - start) * step >= 0), "the bounds do not fit the step's sign")
    positions = prims.cast(iota(to_int((end - start) / step + 1)), "float64")
    return prims.cast(positions * step + start, dtype or default_float())
