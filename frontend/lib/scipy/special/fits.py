"""Registers special functions, and names the operations that their formulas use."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.special

from tensorscript.frontend.lib.numpy.mapping import mapped
from tensorscript.frontend.lib.numpy.math.ufuncs import register_ufunc
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import foldable
from tensorscript.frontend.staging.tensors import (
    Tensor,
    complex_refusal,
    elementwise,
    is_complex,
    scalar,
)
from tensorscript.ir import ops

F = TypeVar("F", bound=Callable[..., Any])

foldable(scipy.special)


def _operation(cls: type[ops.ElementwiseOp]) -> Callable[..., Tensor]:
    return functools.partial(elementwise, cls)


exp, expm1, log, log1p = map(_operation, (ops.ExpOp, ops.Expm1Op, ops.LogOp, ops.Log1pOp))
sin, cos, floor, rint = map(_operation, (ops.SinOp, ops.CosOp, ops.FloorOp, ops.RoundOp))
power, copysign = map(_operation, (ops.PowOp, ops.CopysignOp))
erf, erfc, lgamma = map(_operation, (ops.ErfOp, ops.ErfcOp, ops.LgammaOp))


def each(kernel: Callable[..., Any], *operands: Tensor | float) -> Tensor:
    """Apply a function of NumPy scalars, for a formula whose steps depend on the element."""
    arrays = [it if isinstance(it, Tensor) else scalar(it, "float64") for it in operands]
    return mapped(kernel, arrays, "float64")


def special(*names: str) -> Callable[[F], F]:
    """Give these ufuncs a formula of float64 tensors. Those that SciPy lacks are skipped."""

    def register(compute: F) -> F:
        def formula(*operands: Tensor) -> Any:
            if any(map(is_complex, operands)):
                raise complex_refusal()
            found = compute(*(prims.cast(x, "float64") for x in operands))
            narrow = functools.partial(prims.cast, dtype=operands[-1].dtype)
            return tuple(map(narrow, found)) if isinstance(found, tuple) else narrow(found)

        for name in names:
            ufunc = getattr(scipy.special._ufuncs, name, None)
            if isinstance(ufunc, np.ufunc):
                register_ufunc(ufunc, formula)
        return compute

    return register
