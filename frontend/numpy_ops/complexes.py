"""Complex arrays, as pairs of float arrays. They exist only inside a program.

Each implementation here is a second one: the first, for real arrays, has declined the call.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorscript.frontend.arrays import building
from tensorscript.frontend.arrays.basics import full_like, maximum
from tensorscript.frontend.core.values import Bundle, Complex
from tensorscript.frontend.numpy_ops import operators
from tensorscript.frontend.numpy_ops.arguments import as_array, as_floats, promoted
from tensorscript.frontend.numpy_ops.registration import ARRAYS, as_result
from tensorscript.frontend.numpy_ops.shapes import broadcast_arrays
from tensorscript.frontend.numpy_ops.ufuncs import apply
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import is_number
from tensorscript.frontend.staging.registry import (
    ATTRIBUTES,
    METHODS,
    attribute,
    call,
    compiled,
    implements,
    method,
)
from tensorscript.frontend.staging.signals import NoOverload
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import specs
from tensorscript.ir.names import ClassRef


class complex_ndarray(np.ndarray[Any, Any]):
    """The class that a program sees, under which the methods of complex arrays are registered."""


@dataclass(frozen=True, eq=False)
class ComplexArray(Bundle):
    """Both parts have one shape and one dtype."""

    STANDS_FOR: ClassVar[type] = complex_ndarray
    real: Tensor
    imag: Tensor


_PAIR = ClassRef.of(ComplexArray)


def is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_complex, value))
    if isinstance(value, RunTimeList):
        return value.item == specs.COMPLEX or getattr(value.item, "cls", None) == _PAIR
    return building.is_complex(value)


def parts(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of a number, an array, or a list of them."""
    if building.is_complex(value):
        return value.real, value.imag
    if isinstance(value, RunTimeList) and is_complex(value):
        lists = zip(value.item.leaves, value.columns, strict=True)
        real, imag = (RunTimeList(specs.List(leaf), (column,)) for leaf, column in lists)
        return real, imag
    if isinstance(value, list | tuple):
        pairs = [parts(item) for item in value]
        return [real for real, _ in pairs], [imag for _, imag in pairs]
    return value, 0.0 if is_number(value) else full_like(as_array(value), 0)


def paired(real: Any, imag: Any) -> ComplexArray:
    """A new array."""
    both = broadcast_arrays(*map(as_floats, promoted(real, imag)))
    return ComplexArray(*(as_result(prims.copy(part)) for part in both))


def _require_complex(*values: Any) -> None:
    if not any(map(is_complex, values)):
        raise NoOverload("this form is for complex numbers")


def _bilinear(product: Callable[[Any, Any], Any]) -> Callable[[Any, Any], ComplexArray]:
    def multiply(x: Any, y: Any, /) -> ComplexArray:
        _require_complex(x, y)
        (a, b), (c, d) = parts(x), parts(y)
        if not is_complex(x):
            return paired(product(a, c), product(a, d))
        if not is_complex(y):
            return paired(product(a, c), product(b, c))
        real = apply(np.subtract, product(a, c), product(b, d))
        return paired(real, apply(np.add, product(a, d), product(b, c)))

    return multiply


def _by_parts(ufunc: np.ufunc) -> Callable[..., ComplexArray]:
    return lambda *values: paired(*map(functools.partial(apply, ufunc), *map(parts, values)))


multiply = _bilinear(functools.partial(apply, np.multiply))


def _conjugate(z: Any) -> ComplexArray:
    return paired(z.real, -z.imag)


def _divide(x: Any, y: Any) -> ComplexArray:
    if not is_complex(y):
        return paired(*(apply(np.divide, part, y) for part in parts(x)))
    *_, real, imag = promoted(parts(x)[0], *parts(y))
    # Scaling keeps the squares in range.
    scale = maximum(abs(real), abs(imag))
    real, imag = real / scale, imag / scale
    return _divide(multiply(x, ComplexArray(real, -imag)), (real * real + imag * imag) * scale)


def _power(z: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and 1 < exponent <= 8:
        return functools.reduce(multiply, [z] * exponent)
    if is_complex(exponent):
        return _exp(multiply(_log(paired(*parts(z))), exponent))
    turned = apply(np.multiply, _angle(z), exponent)
    return _polar(apply(np.power, _magnitude(z), exponent), turned)


def _polar(magnitude: Any, angle: Any) -> ComplexArray:
    return multiply(magnitude, ComplexArray(apply(np.cos, angle), apply(np.sin, angle)))


def _magnitude(z: Any) -> Any:
    return apply(np.hypot, z.real, z.imag)


@implements(np.angle)
def _angle(z: Any, deg: Any = False) -> Any:
    angle = apply(np.arctan2, *parts(z)[::-1])
    return apply(np.degrees, angle) if deg else angle


def _exp(z: Any) -> ComplexArray:
    return _polar(apply(np.exp, z.real), z.imag)


def _log(z: Any) -> ComplexArray:
    return paired(apply(np.log, _magnitude(z)), _angle(z))


def _comparing(ufunc: np.ufunc, combine: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda x, y: apply(combine, *map(functools.partial(apply, ufunc), parts(x), parts(y)))


_matmul = _bilinear(functools.partial(call, np.matmul))
_FORMULAS: dict[Any, Callable[..., Any]] = {
    np.add: _by_parts(np.add),
    np.subtract: _by_parts(np.subtract),
    np.negative: _by_parts(np.negative),
    np.multiply: multiply,
    np.divide: _divide,
    np.power: _power,
    np.square: lambda z: multiply(z, z),
    np.sqrt: lambda z: _power(z, 0.5),
    np.absolute: _magnitude,
    np.conjugate: _conjugate,
    np.exp: _exp,
    np.log: _log,
    np.equal: _comparing(np.equal, np.logical_and),
    np.not_equal: _comparing(np.not_equal, np.logical_or),
    np.matmul: _matmul,
    np.real: lambda z: z.real,
    np.imag: lambda z: z.imag,
    np.iscomplexobj: lambda z: True,
    np.isrealobj: lambda z: False,
    **{f: _bilinear(functools.partial(call, f)) for f in (np.dot, np.outer, np.kron)},
}


def _on_complex(formula: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def compute(x: Any, y: Any = None, /) -> Any:
        operands = [x] if y is None else [y, x] if reflected else [x, y]
        _require_complex(*operands)
        return formula(
            *(paired(*parts(v)) if isinstance(v, building.SEQUENCES) else v for v in operands)
        )

    return compute


def _in_place(formula: Callable[..., Any]) -> Callable[[ComplexArray, Any], Any]:
    def update(z: ComplexArray, other: Any) -> Any:
        if not z.real.ndim:
            return NotImplemented
        _set_item(z, ..., formula(z, other))
        return z

    return update


def _refuse(z: ComplexArray, *others: Any) -> None:
    raise building.complex_refusal()


def _register_operators() -> None:
    for target, formula in _FORMULAS.items():
        implements(target)(_on_complex(formula))
    binary = {**operators.ARITHMETIC, "matmul": np.matmul}
    for name, ufunc in {**binary, **operators.COMPARISONS, **operators.UNARY}.items():
        if ufunc not in _FORMULAS:
            continue
        owners = (*ARRAYS, complex_ndarray)
        method(owners, f"__{name}__")(_on_complex(_FORMULAS[ufunc]))
        if name in binary:
            method(owners, f"__r{name}__")(_on_complex(_FORMULAS[ufunc], reflected=True))
            method(complex_ndarray, f"__i{name}__")(_in_place(_FORMULAS[ufunc]))


def linear(function: Any) -> Callable[..., ComplexArray]:
    """Apply to each part a function that is linear in its first argument."""

    def on_each_part(z: Any, /, *args: Any, **kwargs: Any) -> ComplexArray:
        _require_complex(z)
        if kwargs.keys() & {"out", "dtype", "initial", "constant_values"}:
            raise building.complex_refusal()
        return ComplexArray(*(call(function, part, *args, **kwargs) for part in parts(z)))

    return on_each_part


def _register_linear() -> None:
    for name in ("sum", "mean", "cumsum", "reshape", "ravel", "transpose", "swapaxes", "copy"):
        implements(getattr(np, name))(linear(getattr(np, name)))
        method(complex_ndarray, name)(linear(getattr(np.ndarray, name)))
    for name in ("flatten", "__getitem__"):
        method(complex_ndarray, name)(linear(getattr(np.ndarray, name)))
    joins = np.concatenate, np.stack, np.vstack, np.hstack
    for function in (*joins, np.roll, np.flip, np.diff, np.zeros_like):
        implements(function)(linear(function))


_register_operators()
_register_linear()
method(complex_ndarray, "conj", "conjugate")(_conjugate)
method(complex_ndarray, "__len__")(lambda z: call(len, z.real))
attribute(complex_ndarray, "real")(lambda z: z.real)
attribute(complex_ndarray, "imag")(lambda z: z.imag)
attribute(complex_ndarray, "shape")(lambda z: z.real.shape)
attribute(complex_ndarray, "ndim")(lambda z: z.real.ndim)
attribute(complex_ndarray, "size")(lambda z: z.real.numel())
attribute(complex_ndarray, "dtype")(lambda z: np.result_type(z.real.dtype, "complex64"))
attribute(complex_ndarray, "T")(linear(np.transpose))


@implements(np.array)
def _array(a: Any, /) -> Any:
    _require_complex(a)
    if isinstance(a, RunTimeList):
        # NumPy would give a real vector.
        check(a.length() > 0, ValueError, "an empty list cannot become a complex array")
    return paired(*parts(a))


@implements(np.asarray)
def _as_array(a: Any, /) -> Any:
    return a if isinstance(a, ComplexArray) else _array(a)


@implements(np.where)
def _where(condition: Any, x: Any, y: Any, /) -> ComplexArray:
    _require_complex(x, y)
    return paired(
        *(call(np.where, condition, *pair) for pair in zip(parts(x), parts(y), strict=True))
    )


@method(complex_ndarray, "item")
def _to_complex(z: ComplexArray) -> Complex:
    return Complex(prims.item(z.real), prims.item(z.imag))


@method(complex_ndarray, "__setitem__")
def _set_item(z: ComplexArray, index: Any, value: Any) -> None:
    # Writing the real part must not change what the imaginary part is read from.
    new = paired(*parts(value))
    for target, part in zip(z.parts(), new.parts(), strict=True):
        call(np.ndarray.__setitem__, target, index, part)


@method(complex_ndarray, "__iter__")
@compiled
def _rows(z: Any) -> Iterator[Any]:
    for position in range(len(z)):
        yield z[position]


def _part_dtype(dtype: Any) -> str:
    if dtype is None or np.dtype(dtype).name not in ("complex64", "complex128"):
        raise NoOverload("this form is for complex dtypes")
    return str(np.finfo(dtype).dtype.name)


@implements(np.array, np.asarray)
@method((np.ndarray, complex_ndarray), "astype")
def _converted(a: Any, /, dtype: Any) -> ComplexArray:
    return paired(*(as_array(part, _part_dtype(dtype)) for part in parts(a)))


def _register_filled(target: Any) -> None:
    @implements(target)
    def filled(shape: Any, /, dtype: Any) -> ComplexArray:
        real = call(target, shape, _part_dtype(dtype))
        return ComplexArray(real, full_like(real, 0))


for _target in np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like:
    _register_filled(_target)

# What is left of a real array's members would misread a pair.
for _owner, _name in [*METHODS, *ATTRIBUTES]:
    _key = complex_ndarray, _name
    if _owner is np.ndarray and _key not in METHODS and _key not in ATTRIBUTES:
        (method if (_owner, _name) in METHODS else attribute)(*_key)(_refuse)
