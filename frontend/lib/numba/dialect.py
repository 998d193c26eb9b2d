"""What operators and calls mean inside a Numba function, where that is not what Python says.

Numba computes with integers of 64 bits, treats Python's numbers as NumPy's, has its own rule for
dividing by zero, and never raises in `math`. Numba itself says what narrower types give.
"""

import ast
import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np
from numba.core.typing.templates import builtin_registry

from tensorscript.frontend.core.calls import installed, stand_ins
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.objects import operators
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import BoundMethod, BuiltinMethod, Value
from tensorscript.frontend.lib.numba import draws
from tensorscript.frontend.lib.numba.frozen_globals import require_same_globals
from tensorscript.frontend.lib.numba.inferred_types import Inference
from tensorscript.frontend.lib.numba.scalar_types import (
    WIDE,
    as_numpy,
    cast,
    dtype_in_numba,
    element_dtype,
    is_array,
    is_scalar,
    options_of,
    signature_of,
    unified,
)
from tensorscript.frontend.lib.numpy.operators import ARITHMETIC, COMPARISONS
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import Int, is_bool, is_int, logical_not
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.syntax import functions, star_args
from tensorscript.frontend.syntax.source.definitions import Definition
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, INTEGERS, wrapped
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.typed_containers import dtype_of

_DIVISIONS = ("truediv", "floordiv", "mod")
# A product with a larger constant is a step of a hash, which means to wrap. In any other, ints
# keep their bounds, and overflow is an error.
_LARGEST_STRIDE = 1 << 20
_SAME_NAMES = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot"
_UFUNCS: dict[int, np.ufunc] = {
    id(getattr(math, name)): getattr(np, ufunc)
    for name, ufunc in (
        *((it, it) for it in _SAME_NAMES.split()),
        *((f"a{it}", f"arc{it}") for it in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
        ("pow", "power"),
    )
}


def _is_narrow(value: Value) -> bool:
    """Whether Numba may type it otherwise than NumPy or Python does."""
    return any(
        dtype_in_numba(it) not in (None, *WIDE) and not is_bool(it) for it in options_of(value)
    )


def _for_each_type(values: Sequence[Value], again: Callable[[], Value]) -> Value | None:
    """`again()` for each option of a union among the values, in a tuple. None if there is none."""
    union = next((it for it in map(heap.resolve, values) if len(options_of(it)) > 1), None)
    return None if union is None else (unions.split(union, lambda _: again()),)


def _as_64_bits(value: Value) -> Value:
    return wrapped(value) if type(value) is int and not INT_MIN <= value <= INT_MAX else value


def _means_to_wrap(name: str, left: Value, right: Value) -> bool:
    if not (is_int(left) and is_int(right)) or Int not in (type(left), type(right)):
        return False
    if name == "lshift":
        return isinstance(left, Int)
    constants = (it for it in (left, right) if isinstance(it, int))
    return name in ("mul", "add") and any(abs(it) > _LARGEST_STRIDE for it in constants)


@dataclass(frozen=True)
class NumbaDialect:
    """The rules under one of Numba's error models, for a function with these arguments."""

    raises_on_zero: bool
    inference: Inference | None = None

    def run(self, function: types.FunctionType, /, *args: Value, **kwargs: Value) -> Value:
        """Call a function by these rules."""
        closure = functions.closure_of(function)
        given = functions.bind_parameters(closure, args, kwargs)
        inference = Inference.of(function, closure.definition.node, given)
        definition = _in_dialect(closure.definition, replace(self, inference=inference))
        result = invoke(replace(closure, definition=definition), *args, **kwargs)
        return inference.returned(unified(result))

    def read(self, node: ast.expr, value: Value) -> Value:
        return value if self.inference is None else self.inference.read(node, value)

    def binary(self, name: str, left: Value, right: Value, *, in_place: bool = False) -> Value:
        left, right = unified(stand_ins.usable(left)), unified(stand_ins.usable(right))
        is_narrow = _is_narrow(left) or _is_narrow(right)
        if is_narrow or name not in COMPARISONS:
            again = functools.partial(self.binary, name, left, right, in_place=in_place)
            if isinstance(found := _for_each_type((left, right), again), tuple):
                return found[0]
        if None in (dtype_in_numba(left), dtype_in_numba(right)) or name == "matmul":
            return operators.binary(name, left, right, in_place=in_place)
        if is_scalar(left) and is_scalar(right):
            return self._on_scalars(name, left, right, is_narrow)
        if not is_narrow:
            return operators.binary(name, left, right, in_place=in_place)
        result = self._call_ufunc({**ARITHMETIC, **COMPARISONS}[name], (left, right))
        if in_place and is_array(left):
            invoke(operator.setitem, left, ..., result)
            return left
        return result

    def _on_scalars(self, name: str, left: Value, right: Value, is_narrow: bool) -> Value:
        if is_narrow and (found := signature_of(getattr(operator, f"__{name}__"), (left, right))):
            wanted = [*map(element_dtype, found.args)]
            if name not in COMPARISONS and name not in ("truediv", "pow"):
                wanted = [element_dtype(found.return_type)] * 2
            left, right = cast(left, wanted[0]), cast(right, wanted[1])
            if name == "pow":
                return cast(self._power(left, right), element_dtype(found.return_type))
        if name == "pow":
            return self._power(left, right)
        if name in _DIVISIONS and self.raises_on_zero:
            is_zero = operators.truth(operators.binary("eq", right, 0))
            check(logical_not(is_zero), ZeroDivisionError, "division by zero")
        elif name in _DIVISIONS or _means_to_wrap(name, left, right):
            left = as_numpy(left, dtype_in_numba(left) or "")
        return _as_64_bits(operators.binary(name, left, right))

    def _power(self, base: Any, exponent: Any) -> Value:
        dtypes = dtype_in_numba(base) or "", dtype_in_numba(exponent) or ""
        is_natural = isinstance(exponent, int) and exponent >= 0
        if is_natural and is_int(base):
            return _as_64_bits(operators.binary("pow", base, exponent))
        base = as_numpy(base, dtypes[0])
        if is_natural or not set(dtypes) <= set(INTEGERS):
            return operators.binary("pow", base, exponent)
        count = as_numpy(exponent, "int64")
        is_pole = prims.item((base == 0) & (count < 0))
        check(
            not self.raises_on_zero or logical_not(is_pole), ZeroDivisionError, "division by zero"
        )
        whole: Any = operators.binary("pow", base, as_numpy(abs(count), base.dtype))
        return prims.where((count < 0) & (abs(base) != 1), 0, whole).as_kind("scalar")

    def unary(self, name: str, operand: Value) -> Value:
        def apply(option: Value) -> Value:
            if is_bool(option) and name == "invert":
                return logical_not(operators.truth(option))
            if is_scalar(option) and _is_narrow(option):
                found = signature_of(getattr(operator, name), [option])
                result = operators.unary(name, option)  # It is widened only afterwards.
                return cast(result, found and element_dtype(found.return_type))
            return operators.unary(name, option)

        return unions.split(operand, apply)

    def call(self, callee: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        if (drawing := draws.drawing_function(callee)) is not None:
            return draws.draw(*drawing, args, kwargs)
        callee = stand_ins.usable(callee)
        if isinstance(callee, types.FunctionType) and (template := _jitable(callee)):
            compiled = [it for it, _ in template._impl_cache.values() if it is not None]
            require_same_globals(callee, *compiled)
            return self.run(callee, *args, **kwargs)
        if not _is_in_numba(callee):
            return star_args.call(callee, args, kwargs)
        args = [*map(_dtype_for_type, args)]
        kwargs = {name: _dtype_for_type(value) for name, value in kwargs.items()}
        takes_number = len(args) == 1 and all(map(is_scalar, options_of(args[0])))
        if takes_number and isinstance(callee, type) and issubclass(callee, np.number):
            return cast(args[0], np.dtype(callee))
        if id(callee) in _UFUNCS or any(map(_is_narrow, (getattr(callee, "receiver", 0), *args))):
            again = functools.partial(self.call, callee, args, kwargs)
            found = _for_each_type(args, again)
            if isinstance(found, tuple):
                return found[0]
            if not kwargs:
                return self._call_typed(callee, [*map(heap.resolve, args)])
        result = star_args.call(callee, args, kwargs)
        return unified(result) if callee is min or callee is max else result

    def _call_ufunc(self, ufunc: np.ufunc, args: Sequence[Value]) -> Value:
        dtypes = [dtype_in_numba(it) for it in args]
        found = signature_of(ufunc, args) if any(map(_is_narrow, args)) else None
        if found is None or None in dtypes or len(args) != ufunc.nin or ufunc.nout > 1:
            return invoke(ufunc, *args)
        # With no weak numbers, NumPy's loop is Numba's unless floats meet wider integers.
        operands = [as_numpy(it, dtype or "") for it, dtype in zip(args, dtypes, strict=True)]
        if (wanted := element_dtype(found.return_type)) == "bool":
            return invoke(ufunc, *operands)
        return invoke(ufunc, *operands, dtype=wanted, casting="unsafe")

    def _call_typed(self, callee: Any, args: list[Value]) -> Value:
        if isinstance(callee, np.ufunc):
            return self._call_ufunc(callee, args)
        if id(callee) in _UFUNCS and len(args) == _UFUNCS[id(callee)].nin:
            is_single = all(dtype_in_numba(it) == "float32" for it in args)
            floats = [as_numpy(it, "float32" if is_single else "float64") for it in args]
            return invoke(_UFUNCS[id(callee)], *floats)
        if callee is int and dtype_in_numba(args[0]) == "uint64":
            return args[0]
        result = invoke(callee, *args)
        has_number = any(map(is_scalar, args))
        if not any(is_scalar(it) or (has_number and is_array(it)) for it in options_of(result)):
            return result
        if isinstance(callee, BoundMethod):
            name = getattr(callee.function, "name", "")
            found = signature_of(None, [callee.receiver, *args], name)
        else:
            found = None if callee is len else signature_of(callee, args)
        wanted = found and element_dtype(found.return_type)
        if wanted is None or not is_array(result):
            return cast(result, wanted)
        if dtype_in_numba(result) == wanted:
            return result
        widened = [as_numpy(it, wanted) if _is_number_array(it) else it for it in args]
        return as_numpy(invoke(callee, *widened), wanted)


def _is_number_array(value: Value) -> bool:
    return isinstance(value, Tensor) and value.dtype != "bool" and _is_narrow(value)


@functools.cache
def _in_dialect(definition: Definition, dialect: NumbaDialect) -> Definition:
    return replace(definition, dialect=dialect, _inner={})


def _is_in_numba(callee: Value) -> bool:
    """Whether it is a library's function or an array's method, which Numba has its own of."""
    if isinstance(callee, BoundMethod):
        return isinstance(callee.function, BuiltinMethod) and isinstance(callee.receiver, Tensor)
    home = str(getattr(callee, "__module__", "")).partition(".")[0]
    return isinstance(callee, np.ufunc) or home in ("builtins", "math", "numpy")


def _dtype_for_type(value: Value) -> Value:
    found = dtype_of(value) if isinstance(value, numba.types.Type) else None
    return value if found is None else found.type


def _jitable(function: types.FunctionType) -> Any:
    """Numba's template, if it compiles this plain function's source. Another version is refused."""
    if installed.is_built_in(home := function.__globals__) or installed.package_of(home) == "numba":
        return None
    for known, numba_type in builtin_registry.globals:
        templates = getattr(numba_type, "templates", ()) if known is function else ()
        for template in (it for it in templates if hasattr(it, "_overload_func")):
            if not template._overload_func.__qualname__.startswith("register_jitable."):
                raise CompileError(
                    f"Numba runs {function.__name__} through an unsupported `@overload`",
                    "Put the code in a function under `@njit` or `@register_jitable`.",
                )
            return template
    return None
