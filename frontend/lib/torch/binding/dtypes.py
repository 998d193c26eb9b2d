"""PyTorch's dtypes, and its rules for promoting them."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import DTYPES, FLOATS, HALVES, INEXACT, float_limits
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import is_bool, is_float, to_float
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex, scalar
from tensorscript.ir.dtypes import COMPLEXES, UNSIGNED
from tensorscript.ir.errors import CompileError

P = ParamSpec("P")
R = TypeVar("R")


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise CompileError(
            f"tensors of {dtype} are not supported",
            "Use complex64." if dtype.is_complex else "Use float32, float16 or bfloat16.",
        )
    return name


def torch_dtype(name: str) -> torch.dtype:
    found: torch.dtype = getattr(torch, name)
    return found


def default_float() -> str:
    return dtype_name(torch.get_default_dtype())


def category(dtype: str) -> int:
    """A dtype's rank in promotion: bools, then integers, then floats, then complex numbers."""
    return 0 if dtype == "bool" else 3 if dtype in COMPLEXES else 2 if dtype in FLOATS else 1


def complex_of(dtype: str) -> str:
    return dtype_name(torch_dtype(dtype).to_complex())


def dtype_of_number(number: Any) -> str:
    if is_complex(number):
        return complex_of(default_float())
    return "bool" if is_bool(number) else default_float() if is_float(number) else "int64"


def promote_types(dtypes: Iterable[str]) -> str:
    try:
        return dtype_name(functools.reduce(torch.promote_types, map(torch_dtype, dtypes)))
    except RuntimeError as error:
        raise Raises(RuntimeError, "{}", str(error)) from None


def result_type(*operands: Any) -> str:
    """`torch.result_type`. A 0-d tensor, and then a number, counts only if of a higher category."""
    tensors = [found for found in operands if isinstance(found, Tensor)]
    ranks = (
        [tensor.dtype for tensor in tensors if tensor.ndim],
        [tensor.dtype for tensor in tensors if not tensor.ndim],
        [dtype_of_number(found) for found in operands if not isinstance(found, Tensor)],
    )
    found = [promote_types(dtypes) for dtypes in ranks if dtypes]
    return functools.reduce(lambda weak, strong: _outranking(strong, weak), reversed(found))


def _outranking(strong: str, weak: str) -> str:
    if strong in FLOATS and weak in COMPLEXES:
        return complex_of(strong)
    return max(strong, weak, key=category)


def convert(operand: Any, dtype: str) -> Tensor:
    """A tensor or a number as a tensor of this dtype."""
    if isinstance(operand, Tensor):
        return prims.cast(operand, dtype)
    return scalar(operand, dtype, "torch")


def promote(*operands: Any) -> list[Tensor]:
    dtype = result_type(*operands)
    return [convert(operand, dtype) for operand in operands]


def promote_to_float(*operands: Any) -> list[Tensor]:
    dtype = result_type(*operands)
    return [
        convert(operand, dtype if dtype in INEXACT else default_float()) for operand in operands
    ]


def floating(x: Tensor) -> Tensor:
    return promote_to_float(x)[0]


def require_dtype(x: Tensor, accepted: Iterable[str]) -> Tensor:
    if x.dtype not in accepted:
        raise Raises(NotImplementedError, f"this function is not implemented for {x.dtype}")
    return x


def require_float(x: Tensor) -> Tensor:
    return require_dtype(x, FLOATS)


def require_inexact(x: Tensor) -> Tensor:
    return require_dtype(x, INEXACT)


def require_same_dtype(*tensors: Tensor | None) -> None:
    dtypes = sorted({tensor.dtype for tensor in tensors if tensor is not None})
    if len(dtypes) > 1:
        raise Raises(RuntimeError, f"expected one dtype, but got {' and '.join(dtypes)}")


def require_castable(source: str, target: str) -> None:
    if category(source) > category(target):
        raise Raises(RuntimeError, f"the result type {source} can't be cast to {target}")


def representable(number: Any, dtype: str) -> Any:
    """The number, after PyTorch's check that it does not overflow the dtype it will fill."""
    if dtype in COMPLEXES:
        return number
    if is_complex(number):
        check(number.imag == 0.0, RuntimeError, f"a complex value cannot be converted to {dtype}")
        number = number.real
    if dtype in ("bool", "float64") or is_bool(number):
        return number
    if dtype in FLOATS:
        if dtype == "float32" and not is_float(number):
            return number
        size = abs(to_float(number))
        fits = (size <= float(float_limits(dtype).max)) | (size == math.inf) | (size != size)
    else:
        limits = np.iinfo(dtype)
        wraps = dtype in UNSIGNED and not is_float(number)
        fits = (number >= (-limits.max if wraps else limits.min)) & (number <= limits.max)
    check(fits, RuntimeError, f"value cannot be converted to type {dtype} without overflow")
    return number


def combining(x: Tensor, combine: str = "add") -> str:
    """How a reduction or scatter combines elements of `x`: on bools, a sum is an `or`."""
    return {"add": "max", "mul": "min"}.get(combine, combine) if x.dtype == "bool" else combine


def _recast(value: Any, source: str, target: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_recast(item, source, target) for item in value)
    is_source = isinstance(value, Tensor) and value.dtype == source
    return prims.cast(value, target) if is_source else value


def _widening(function: Callable[P, R], narrow: Iterable[str]) -> Callable[P, R]:
    @functools.wraps(function)
    def widened(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors = [found for found in (*args, *kwargs.values()) if isinstance(found, Tensor)]
        half = next((tensor.dtype for tensor in tensors if tensor.dtype in narrow), None)
        if half is None or result_type(*tensors) != half or kwargs.get("dtype"):
            return function(*args, **kwargs)
        wide = {name: _recast(value, half, "float32") for name, value in kwargs.items()}
        compute: Callable[..., R] = function
        result: R = _recast(compute(*_recast(args, half, "float32"), **wide), "float32", half)
        return result

    return widened


def in_float32(function: Callable[P, R]) -> Callable[P, R]:
    """Compute a 16-bit float result in float32 and round it once, as PyTorch's kernels do."""
    return _widening(function, HALVES)


def bfloat16_in_float32(function: Callable[P, R]) -> Callable[P, R]:
    """`in_float32`, for the products that a back end may have a float16 kernel for."""
    return _widening(function, ["bfloat16"])
