"""Calls of ufuncs. NumPy itself says which dtypes each call computes in."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.basics import sqrt
from tensorscript.frontend.lib.algorithms.building import static_value
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    as_mask,
    dtype_name,
    operand_type,
    option,
)
from tensorscript.frontend.lib.numpy.math.formulas import FORMULAS, Formula, constant_power
from tensorscript.frontend.lib.numpy.registration import require_array
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import Order, note_result, require_writable
from tensorscript.frontend.staging.numbers import bounds, is_int
from tensorscript.frontend.staging.registry import implements, pure
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.dtypes import FLOATS, INTEGERS
from tensorscript.ir.errors import CompileError

CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def loop_dtypes(
    ufunc: np.ufunc,
    operands: Sequence[Any],
    outputs: Sequence[Tensor | None] = (),
    dtype: Any = None,
    casting: Any = "same_kind",
) -> list[str]:
    """The dtypes of the operands and the results in the loop that NumPy would run."""
    given = map(operand_type, operands)
    wanted = [
        None if out is None else np.dtype(out.dtype) for out in outputs or [None] * ufunc.nout
    ]
    settings: dict[str, Any] = {"casting": option(casting, "casting", CASTINGS)}
    if dtype is not None:
        settings["signature"] = (None,) * ufunc.nin + (np.dtype(dtype_name(dtype)),) * ufunc.nout
    try:
        found = ufunc.resolve_dtypes((*given, *wanted), **settings)
    except TypeError as error:
        raise Raises(TypeError, "{}", str(error)) from None
    # NumPy compares two Python ints as objects.
    return ["int64" if each.kind == "O" else dtype_name(each) for each in found]


def _may_overflow(value: Any, dtype: str) -> bool:
    if not is_int(value) or dtype not in INTEGERS:
        return False
    low, high = bounds(value)
    return bool(low < np.iinfo(dtype).min or high > np.iinfo(dtype).max)


def _compare_integers(ufunc: np.ufunc, first: Any, second: Any) -> Tensor:
    """Compare exactly, where neither operand's dtype holds the other's values."""
    formula = FORMULAS[ufunc]
    if any(isinstance(x, int) and not -(2**63) <= x < 2**63 for x in (first, second)):
        wide: Tensor = formula(as_array(first, "float64"), as_array(second, "float64"))
        return wide
    a, b = as_array(first), as_array(second)
    signed: Tensor = formula(prims.cast(a, "int64"), prims.cast(b, "int64"))
    if "uint64" not in (a.dtype, b.dtype):
        return signed
    is_huge = prims.cast(a if a.dtype == "uint64" else b, "int64") < 0
    return prims.where(is_huge, bool(ufunc(a.dtype == "uint64", b.dtype == "uint64")), signed)


def _computed(ufunc: np.ufunc, operands: Sequence[Any], dtypes: Sequence[str]) -> Any:
    if ufunc in _COMPARISONS and (
        dtypes[0] != dtypes[1] or any(map(_may_overflow, operands, dtypes))
    ):
        return _compare_integers(ufunc, *operands)
    first = as_array(operands[0], dtypes[0])
    exponent: Any = static_value(operands[1]) if ufunc is np.power else None
    is_number = isinstance(exponent, int | float | np.number)
    has_root = first.dtype != "float16"
    short = constant_power(first, exponent) if is_number and (has_root or exponent != 0.5) else None
    if short is not None:
        return short
    others = list(map(as_array, operands[1:], dtypes[1:]))
    result = FORMULAS[ufunc](first, *others)
    is_open = ufunc is np.power and not is_number and has_root and first.dtype in FLOATS
    if is_open and not is_int(operands[1]) and (others[0].numel() == 1) is True:
        # NumPy takes the root for a lone 0.5, which differs from `pow` at -inf and -0.0.
        is_lone = scalar(not others[0].ndim or first.numel() != 1, "bool")
        return prims.where(is_lone & (others[0] == 0.5), sqrt(first), result)
    return result


def _as_value(fresh: Tensor) -> Tensor:
    return fresh.as_kind("array" if fresh.ndim else "scalar")


def apply(ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """`ufunc(*operands)`, as a new array or scalar, or a tuple of them."""
    result = _computed(ufunc, operands, loop_dtypes(ufunc, operands, (), dtype, casting))
    note_result(result, Order.ELEMENTWISE, operands)
    return tuple(map(_as_value, result)) if ufunc.nout > 1 else _as_value(result)


def _fitted(operand: Any, out: Tensor) -> Any:
    """Only the operands broadcast, so the sizes of `out` are the result's."""
    if not isinstance(operand, Tensor) or not operand.ndim:
        return operand
    return prims.expand(as_array(operand), out.shape[-operand.ndim :] if out.ndim else ())


def apply_into(
    ufunc: np.ufunc,
    operands: Sequence[Any],
    outputs: Sequence[Tensor],
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> None:
    for out in outputs:
        require_writable(out)
    dtypes = loop_dtypes(ufunc, operands, outputs, dtype, casting)
    results = _computed(ufunc, [_fitted(x, outputs[0]) for x in operands], dtypes)
    for out, result in zip(outputs, results if ufunc.nout > 1 else [results], strict=True):
        result = prims.coerce(result, out.dtype)
        if where is not True:
            result = prims.where(_fitted(as_mask(where), out), result, out)
        prims.write(out, result)


def _for_torch(result: Any) -> Any:
    """What `Tensor.__array_wrap__` makes of a result."""
    if isinstance(result, tuple):
        return tuple(map(_for_torch, result))
    return prims.cast(result, "uint8" if result.dtype == "bool" else result.dtype).as_kind("torch")


def _implementation(ufunc: np.ufunc) -> Callable[..., Any]:
    def call(
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
    ) -> Any:
        if not ufunc.nin <= len(args) <= ufunc.nargs:
            raise Raises(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} arrays, not {len(args)}")
        operands = args[: ufunc.nin]
        outputs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
        if any(target is not None for target in outputs):
            apply_into(ufunc, operands, list(map(require_array, outputs)), where, dtype, casting)
            return outputs if ufunc.nout > 1 else outputs[0]
        if where is not True:
            raise CompileError(
                "`where` without `out` leaves the other elements uninitialised",
                "Pass `out` too, such as `out=np.zeros_like(x)`.",
            )
        result = apply(ufunc, *operands, dtype=dtype, casting=casting)
        has_torch = any(isinstance(x, Tensor) and x.kind == "torch" for x in operands)
        return _for_torch(result) if has_torch else result

    return call


def register_ufunc(ufunc: np.ufunc, formula: Formula) -> None:
    FORMULAS[ufunc] = formula
    implements(ufunc)(_implementation(ufunc))
    pure(ufunc)


for _entry in [*FORMULAS.items()]:
    register_ufunc(*_entry)
