"""PyTorch's dtypes, and its rules for promoting them."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import is_bool, is_float, to_float
from tensorscript.frontend.staging.signals import Raises
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.dtypes import DTYPES, FLOATS, UNSIGNED
from tensorscript.ir.errors import CompileError

P = ParamSpec("P")
R = TypeVar("R")


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise CompileError(
            f"tensors of {dtype} are not supported",
            "Keep the real and imaginary parts in float tensors."
            if dtype.is_complex
            else "Use float32 or float16.",
        )
    return name


def torch_dtype(name: str) -> torch.dtype:
    found: torch.dtype = getattr(torch, name)
    return found


def default_float() -> str:
    return dtype_name(torch.get_default_dtype())


def category(dtype: str) -> int:
    """Bools come below integers, and integers below floats."""
    return 0 if dtype == "bool" else 2 if dtype in FLOATS else 1


def dtype_of_number(number: Any) -> str:
    return "bool" if is_bool(number) else default_float() if is_float(number) else "int64"


def promote_types(dtypes: Iterable[str]) -> str:
    try:
        return dtype_name(functools.reduce(torch.promote_types, map(torch_dtype, dtypes)))
    except RuntimeError as error:
        raise Raises(RuntimeError, "{}", str(error)) from None


def result_type(*operands: Any) -> str:
    """A 0-d tensor, and then a number, counts only if it is of a higher category."""
    tensors = [found for found in operands if isinstance(found, Tensor)]
    ranks = (
        [tensor.dtype for tensor in tensors if tensor.ndim],
        [tensor.dtype for tensor in tensors if not tensor.ndim],
        [dtype_of_number(found) for found in operands if not isinstance(found, Tensor)],
    )
    return max((promote_types(dtypes) for dtypes in ranks if dtypes), key=category)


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
    return [convert(operand, dtype if dtype in FLOATS else default_float()) for operand in operands]


def floating(x: Tensor) -> Tensor:
    return promote_to_float(x)[0]


def require_dtype(x: Tensor, accepted: Iterable[str]) -> Tensor:
    if x.dtype not in accepted:
        raise Raises(NotImplementedError, f"this function is not implemented for {x.dtype}")
    return x


def require_float(x: Tensor) -> Tensor:
    return require_dtype(x, FLOATS)


def require_same_dtype(*tensors: Tensor | None) -> None:
    dtypes = sorted({tensor.dtype for tensor in tensors if tensor is not None})
    if len(dtypes) > 1:
        raise Raises(RuntimeError, f"expected one dtype, but got {' and '.join(dtypes)}")


def require_castable(source: str, target: str) -> None:
    if category(source) > category(target):
        raise Raises(RuntimeError, f"the result type {source} can't be cast to {target}")


def representable(number: Any, dtype: str) -> Any:
    """The number, after PyTorch's check that it does not overflow the dtype it will fill."""
    if dtype in ("bool", "float64") or is_bool(number):
        return number
    if dtype in FLOATS:
        if dtype == "float32" and not is_float(number):
            return number
        size = abs(to_float(number))
        fits = (size <= float(np.finfo(dtype).max)) | (size == math.inf) | (size != size)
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


def in_float32(function: Callable[P, R]) -> Callable[P, R]:
    """Compute a float16 result in float32 and round it once, as PyTorch's kernels do."""

    @functools.wraps(function)
    def widened(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors = [found for found in (*args, *kwargs.values()) if isinstance(found, Tensor)]
        has_half = any(tensor.dtype == "float16" for tensor in tensors)
        if not has_half or result_type(*tensors) != "float16" or kwargs.get("dtype"):
            return function(*args, **kwargs)
        wide = {name: _recast(value, "float16", "float32") for name, value in kwargs.items()}
        compute: Callable[..., R] = function
        result: R = _recast(
            compute(*_recast(args, "float16", "float32"), **wide), "float32", "float16"
        )
        return result

    return widened
