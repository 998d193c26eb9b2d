"""Complex tensors, as values inside a program: enough to work on a spectrum."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from tensorscript.frontend.arrays import indexing
from tensorscript.frontend.arrays.basics import at, known_as, same_shape
from tensorscript.frontend.core.values import Complex
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import attribute
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes
from tensorscript.frontend.torch_ops import binary, joining, products, unary, views
from tensorscript.frontend.torch_ops.axes import with_sizes
from tensorscript.frontend.torch_ops.definitions import OPERATORS, define_only, store
from tensorscript.frontend.torch_ops.dtypes import (
    convert,
    default_float,
    require_float,
    require_same_dtype,
    result_type,
)
from tensorscript.frontend.torch_ops.parameters import Real, Unfit, read_operand, unsupported
from tensorscript.frontend.torch_ops.variants import ComplexTensor, Parts
from tensorscript.ir.dtypes import FLOATS


def _read_parts(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of any operand. A real one has None for the second."""
    if isinstance(value, Parts | Complex | complex):
        return value.real, value.imag
    return read_operand(value), None


def _read_complex_list(value: Any) -> list[tuple[Any, Any]]:
    if not isinstance(value, list | tuple):
        raise Unfit("must be a list of fixed length")
    return [_read_parts(item) for item in value]


AnyOperand: TypeAlias = Annotated[Any, _read_parts]
AnyTensors: TypeAlias = Annotated[Any, _read_complex_list]


def joined(real: Tensor, imag: Tensor) -> Parts:
    """A fresh complex tensor from parts that broadcast."""
    shape = broadcast_shapes([real.shape, imag.shape], RuntimeError)
    return Parts(
        *(
            x if same_shape(x.shape, shape) else prims.copy(prims.expand(x, shape))
            for x in (real, imag)
        )
    )


def _part(x: Tensor) -> Tensor:
    if require_float(x).dtype == "float16":
        raise unsupported("a complex tensor of float16", "Use float32.")
    return x


def _promoted(*operands: tuple[Any, Any]) -> list[Parts]:
    dtype = result_type(*(real for real, _ in operands))
    dtype = dtype if dtype in FLOATS else default_float()
    return [
        Parts(_part(convert(a, dtype)), convert(0 if b is None else b, dtype)) for a, b in operands
    ]


@define_only("complex")
def from_parts(real: Tensor, imag: Tensor) -> Parts:
    require_same_dtype(_part(real), imag)
    return joined(prims.clone(real), prims.clone(imag))


@define_only("polar")
def polar(abs: Tensor, angle: Tensor) -> Parts:
    require_same_dtype(_part(abs), angle)
    return joined(abs * unary.cos(angle), abs * unary.sin(angle))


@define_only("view_as_complex")
def view_as_complex(input: Tensor) -> Parts:
    pairs = with_sizes(_part(input), [*input.shape[:-1], 2])
    return Parts(at(pairs, -1, 0), at(pairs, -1, 1))


def magnitude(z: Parts) -> Tensor:
    if z.real.dtype == "float64":
        return binary.hypot(z.real, z.imag)
    a, b = prims.cast(z.real, "float64"), prims.cast(z.imag, "float64")
    return prims.cast(unary.sqrt(a * a + b * b), "float32")


def _angle(z: Parts) -> Tensor:
    return binary.atan2(z.imag, z.real)


def _power(z: Parts, exponent: Any) -> Parts:
    return polar(binary.power(magnitude(z), exponent), _angle(z) * exponent)


def _quotient(a: Parts, b: Parts) -> Parts:
    size = binary.hypot(b.real, b.imag)
    return a.times(b.conjugate().each(lambda x: x / size)).each(lambda x: x / size)


_UNARY: dict[str, Callable[[Parts], Any]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "abs": magnitude,
    "absolute": magnitude,
    "angle": _angle,
    "is_complex": lambda z: True,
    "is_floating_point": lambda z: False,
    "view_as_real": lambda z: joining.stack([z.real, z.imag], -1),
    "conj": Parts.conjugate,
    "conj_physical": lambda z: Parts(prims.clone(z.real), -z.imag),
    "exp": lambda z: polar(unary.exp(z.real), z.imag),
    "log": lambda z: Parts(unary.log(magnitude(z)), _angle(z)),
    "sqrt": lambda z: _power(z, 0.5),
    "square": lambda z: z.times(z),
    "reciprocal": lambda z: _quotient(*_promoted((1, None), (z.real, z.imag))),
}
_BINARY: dict[str, Callable[[Parts, Parts], Parts]] = {
    "add": lambda a, b: Parts(a.real + b.real, a.imag + b.imag),
    "sub": lambda a, b: Parts(a.real - b.real, a.imag - b.imag),
    "mul": Parts.times,
    "div": _quotient,
}
# These do the same to each part.
_LINEAR = """
    chunk clone contiguous cumsum detach expand flatten flip mean movedim narrow neg pad permute
    repeat reshape resolve_conj roll select split squeeze sum t transpose unbind unflatten unfold
    unsqueeze view index_select gather diagonal fft_fftshift fft_ifftshift zeros_like empty_like
"""


def _paired(real: Any, imag: Any) -> Any:
    if isinstance(real, Tensor):
        return Parts(real, known_as(imag, real.shape))
    if not isinstance(real, tuple):
        raise unsupported("a complex result whose rank or number depends on the arguments")
    return tuple(map(_paired, real, imag))


def _define_unary(name: str) -> None:
    @define_only(name)
    def apply(input: Parts) -> Any:
        return _UNARY[name](input)


def _define_binary(name: str) -> None:
    @define_only(name)
    def apply(input: AnyOperand, other: AnyOperand) -> Parts:
        return joined(*_BINARY[name](*_promoted(input, other)).parts())

    @define_only(f"{name}_")
    def in_place(input: Parts, other: AnyOperand) -> Parts:
        result = apply(_read_parts(input), other)
        store(input.real, result.real)
        store(input.imag, result.imag)
        return input


def _define_linear(name: str) -> None:
    @define_only(name)
    def apply(input: Parts, *args: Any, **kwargs: Any) -> Any:
        if name == "pad" and (len(args) > 2 or kwargs.get("value")):
            raise unsupported("padding a complex tensor with a value")
        return _paired(*(OPERATORS[name](x, *args, **kwargs) for x in (input.real, input.imag)))


def _define_join(name: str) -> None:
    @define_only(name)
    def apply(tensors: AnyTensors, dim: int = 0) -> Any:
        if all(imag is None for _, imag in tensors):
            raise unsupported(f"{name} of these values")
        parts = [joined(*z.parts()) for z in _promoted(*tensors)]
        reals, imags = [z.real for z in parts], [z.imag for z in parts]
        return _paired(OPERATORS[name](reals, dim), OPERATORS[name](imags, dim))


for _name in _UNARY:
    _define_unary(_name)
for _name in _BINARY:
    _define_binary(_name)
for _name in _LINEAR.split():
    _define_linear(_name)
for _name in ("cat", "stack"):
    _define_join(_name)


@define_only("where")
def where(condition: Tensor, input: AnyOperand, other: AnyOperand) -> Parts:
    a, b = _promoted(input, other)
    return joined(binary.where(condition, a.real, b.real), binary.where(condition, a.imag, b.imag))


@define_only("pow")
def power(input: Parts, exponent: Real) -> Any:
    return _UNARY["square"](input) if binary.is_exactly(exponent, 2) else _power(input, exponent)


@define_only("matmul", "mm")
def matmul(input: Parts, other: Parts) -> Parts:
    return input.times(other, products.matmul)


@define_only("__getitem__")
def _get_item(z: Parts, index: Any) -> Any:
    return _paired(indexing.get(z.real, index), indexing.get(z.imag, index))


@define_only("__setitem__")
def _set_item(z: Parts, index: Any, value: AnyOperand) -> None:
    real, imag = value
    indexing.put(z.real, index, real)
    indexing.put(z.imag, index, 0 if imag is None else imag)


attribute(ComplexTensor, "real")(lambda z: z.real)
attribute(ComplexTensor, "imag")(lambda z: z.imag)
attribute(ComplexTensor, "T")(lambda z: z.each(views.reversed_axes))
attribute(ComplexTensor, "mT")(lambda z: z.each(views.adjoint))
