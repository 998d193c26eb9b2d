"""Python's operators on tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorscript.frontend.core.state.values import Complex
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS
from tensorscript.frontend.lib.torch.binding.parameters import is_tensor
from tensorscript.frontend.lib.torch.math import binary
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.lib.torch.tensor.sparse_type import Sparse
from tensorscript.frontend.staging.numbers import is_number
from tensorscript.frontend.staging.registry import call, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import BITS

# Each special method's ATen operator, and the NumPy function that takes over beside an array.
_ARITHMETIC = {
    "add": ("add", np.add),
    "sub": ("sub", np.subtract),
    "mul": ("mul", np.multiply),
    "truediv": ("div", np.true_divide),
    "floordiv": ("floor_divide", np.floor_divide),
    "mod": ("remainder", np.remainder),
    "pow": ("pow", np.power),
    "and": ("bitwise_and", np.bitwise_and),
    "or": ("bitwise_or", np.bitwise_or),
    "xor": ("bitwise_xor", np.bitwise_xor),
    "lshift": ("bitwise_left_shift", np.left_shift),
    "rshift": ("bitwise_right_shift", np.right_shift),
}


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor) and value.kind == "array"


def _is_operand(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.kind != "array"
    return is_number(value) or isinstance(
        value, complex | Complex | np.generic | Sparse | Quantized
    )


def _through_numpy(function: Any, x: Tensor, other: Any) -> Any:
    """PyTorch declines an array. NumPy then computes, and wraps the result as a tensor."""
    if not _is_array(other):
        return NotImplemented
    return call(function, x.as_kind("array"), other).as_kind("torch")


def _or_not_implemented(function: Callable[..., Any]) -> Callable[[Tensor, Any], Any]:
    return lambda x, other: function(x, other) if _is_operand(other) else NotImplemented


def _define_arithmetic(special: str, name: str, numpy_function: Any) -> None:
    operator = OPERATORS[name]

    def forward(x: Tensor, other: Any) -> Any:
        if _is_operand(other):
            return operator(x, other)
        return _through_numpy(numpy_function, x, other)

    def reflected(x: Tensor, other: Any) -> Any:
        if special != "truediv":
            return operator(other, x)
        inverse = OPERATORS["reciprocal"](x)
        return inverse if binary.is_exactly(other, 1) else OPERATORS["mul"](inverse, other)

    method(torch.Tensor, f"__{special}__")(forward)
    method(torch.Tensor, f"__r{special}__")(_or_not_implemented(reflected))
    method(torch.Tensor, f"__i{special}__")(_or_not_implemented(OPERATORS[f"{name}_"]))


for _special, _targets in _ARITHMETIC.items():
    _define_arithmetic(_special, *_targets)

for _name in ("lt", "le", "gt", "ge"):
    method(torch.Tensor, f"__{_name}__")(_or_not_implemented(OPERATORS[_name]))


@method(torch.Tensor, "__eq__")
def _equal(x: Tensor, other: Any) -> Any:
    """It is the only comparison that takes an array."""
    other = other.as_kind("torch") if _is_array(other) else other
    return OPERATORS["eq"](x, other) if _is_operand(other) else NotImplemented


@method(torch.Tensor, "__ne__")
def _not_equal(x: Tensor, other: Any) -> Any:
    if _is_array(other):
        return True  # Both libraries decline, so Python compares the identities.
    return OPERATORS["ne"](x, other) if _is_operand(other) else NotImplemented


for _special, _name in {
    "neg": "neg",
    "pos": "positive",
    "abs": "abs",
}.items():
    method(torch.Tensor, f"__{_special}__")(OPERATORS[_name])


@method(torch.Tensor, "__invert__")
def _invert(x: Tensor) -> Any:
    check(x.dtype in BITS, TypeError, "~ is only implemented on integer and bool tensors")
    return OPERATORS["bitwise_not"](x)


@method(torch.Tensor, "__matmul__")
def _matrix_product(x: Tensor, other: Any) -> Any:
    if is_tensor(other) or isinstance(other, Sparse):
        return OPERATORS["matmul"](x, other)
    return _through_numpy(np.matmul, x, other)


@method(torch.Tensor, "__rmatmul__")
def _reflected_matrix_product(x: Tensor, other: Any) -> Any:
    return OPERATORS["matmul"](other, x) if is_tensor(other) else NotImplemented
