"""Python's operators and conversions on arrays and NumPy scalars."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import building, indexing
from tensorscript.frontend.lib.algorithms.basics import any_true, as_index, real_part
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy.arguments import as_array, as_number
from tensorscript.frontend.lib.numpy.math.formulas import FORMULAS, rint, truth
from tensorscript.frontend.lib.numpy.math.products import matmul
from tensorscript.frontend.lib.numpy.math.rounding import rounded
from tensorscript.frontend.lib.numpy.math.ufuncs import apply, apply_into, loop_dtypes
from tensorscript.frontend.lib.numpy.registration import ARRAYS, SCALARS, as_result, writable
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import is_float, is_number, to_float, to_int
from tensorscript.frontend.staging.registry import method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex
from tensorscript.ir.dtypes import FLOATS, SIGNED

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


def _is_operand(other: Any) -> bool:
    if isinstance(other, Tensor):
        return other.kind != "torch"
    return is_number(other) or is_complex(other) or isinstance(other, building.SEQUENCES)


def _is_two(exponent: Any) -> bool:
    """NumPy squares an array for this exponent, which for bools gives another dtype."""
    return type(exponent) is int and exponent == 2


def _takes_half_root(ufunc: np.ufunc, x: Tensor, other: Any) -> Any:
    """Whether it is `** 0.5` of a float16 array, which is a root, though the ufunc's is not."""
    is_half_power = ufunc is np.power and (x.kind, x.dtype) == ("array", "float16")
    return is_half_power and is_float(other) and other == 0.5


def _is_scalar(value: Any) -> bool:
    return is_number(value) or (isinstance(value, Tensor) and value.kind == "scalar")


def _scalar_power(base: Any, exponent: Any) -> Any:
    """Scalars use C's `pow`, whose root of -inf and of -0.0 is not the ufunc's."""
    dtype = loop_dtypes(np.power, (base, exponent))[0]
    known = building.static_value(exponent)
    if dtype in FLOATS and known is None:
        return as_result(FORMULAS[np.power](as_array(base, dtype), as_array(exponent, dtype)))
    result = apply(np.power, base, exponent)
    if dtype not in FLOATS or known != 0.5:
        return result
    is_lowest = as_array(base, dtype) == -math.inf
    return prims.where(is_lowest, math.inf, abs(result)).as_kind("scalar")


def _binary(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def operate(x: Tensor, other: Any) -> Any:
        is_list = isinstance(other, building.SEQUENCES)
        if ufunc is np.multiply and x.kind == "scalar" and is_list:
            return NotImplemented  # The scalar repeats the list.
        if ufunc in (np.equal, np.not_equal) and (other is None or isinstance(other, str)):
            return as_result(prims.full(x.shape, ufunc is np.not_equal, "bool", "array"))
        if not _is_operand(other):
            return NotImplemented
        if ufunc is np.power and not reflected and x.kind == "array" and _is_two(other):
            return apply(np.square, x)
        operands = (other, x) if reflected else (x, other)
        if ufunc is np.power and x.kind == "scalar" and _is_scalar(other):
            return _scalar_power(*operands)
        is_root = not reflected and _takes_half_root(ufunc, x, other)
        return either(is_root, lambda: apply(np.sqrt, x), lambda: apply(ufunc, *operands))

    return operate


def _in_place(ufunc: np.ufunc) -> Callable[[Tensor, Any], Any]:
    def operate(x: Tensor, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        either(
            _takes_half_root(ufunc, x, other),
            lambda: apply_into(np.sqrt, [x], [x]),
            lambda: apply_into(ufunc, [x, other], [x]),
        )
        return x

    return operate


def _unary(ufunc: np.ufunc) -> Callable[[Tensor], Any]:
    return lambda x: apply(ufunc, x)


for _name, _ufunc in ARITHMETIC.items():
    method(ARRAYS, f"__{_name}__")(_binary(_ufunc))
    method(ARRAYS, f"__r{_name}__")(_binary(_ufunc, reflected=True))
    if _ufunc.nout == 1:
        method(np.ndarray, f"__i{_name}__")(_in_place(_ufunc))
for _name, _ufunc in COMPARISONS.items():
    method(ARRAYS, f"__{_name}__")(_binary(_ufunc))
for _name, _ufunc in UNARY.items():
    method(ARRAYS, f"__{_name}__")(_unary(_ufunc))


@method(np.ndarray, "__matmul__")
def _matmul(x: Tensor, other: Any) -> Any:
    return as_result(matmul(x, writable(other))) if _is_operand(other) else NotImplemented


@method(np.ndarray, "__rmatmul__")
def _reflected_matmul(x: Tensor, other: Any) -> Any:
    return as_result(matmul(writable(other), x)) if _is_operand(other) else NotImplemented


@method(np.ndarray, "__imatmul__")
def _matmul_in_place(x: Tensor, other: Any) -> Tensor:
    loop_dtypes(np.matmul, [x, other], [x])
    product = matmul(x, writable(other))
    fits = product.ndim == x.ndim and product.shape[-1] == x.shape[-1]
    check(fits, ValueError, "an in-place matrix product must keep the shape")
    prims.write(x, product)
    return x


@method(ARRAYS, "__getitem__")
def _get_item(x: Tensor, index: Any) -> Tensor:
    return indexing.get(writable(x), index)


@method(np.ndarray, "__setitem__")
def _set_item(x: Tensor, index: Any, value: Any) -> None:
    def converted(is_view: bool) -> Any:
        if is_complex(value):
            return value
        # Unlike an array, a scalar that is NaN or too large does not go into signed integers.
        is_scalar = isinstance(value, Tensor) and value.kind == "scalar"
        if is_view and is_scalar and x.dtype in SIGNED and not np.can_cast(value.dtype, x.dtype):
            return as_array(prims.item(value), x.dtype)
        return as_array(value, x.dtype)

    indexing.put(x, index, converted)


@method(np.ndarray, "__len__")
def _length(x: Tensor) -> Any:
    if not x.ndim:
        raise Raises(TypeError, "len() of unsized object")
    return x.shape[0]


@method(np.ndarray, "__contains__")
def _contains(x: Tensor, value: Any) -> Any:
    return _is_operand(value) and any_true(apply(np.equal, x, value))


@method(ARRAYS, "__bool__")
def _truth(x: Tensor) -> Any:
    ambiguous = "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"
    check(x.numel() == 1, ValueError, ambiguous, x.numel())
    return prims.item(truth(x))


def _as_real(x: Tensor) -> Tensor:
    check(x.kind == "scalar" or not is_complex(x), TypeError, "a complex array is no real number")
    return real_part(x)


@method(ARRAYS, "__int__")
def _to_int(x: Tensor) -> Any:
    return to_int(as_number(_as_real(x)))


@method(ARRAYS, "__float__")
def _to_float(x: Tensor) -> Any:
    return to_float(as_number(prims.cast(x, "float64") if x.dtype == "uint64" else _as_real(x)))


method(ARRAYS, "__index__")(as_index)


@method(SCALARS, "__round__")
def _round(x: Tensor, ndigits: Any = None) -> Any:
    return to_int(prims.item(rint(x))) if ndigits is None else as_result(rounded(x, ndigits))


@method(SCALARS, "is_integer")
def _is_integer(x: Tensor) -> Any:
    return x.dtype not in FLOATS or prims.item(x - rint(x) == 0)
