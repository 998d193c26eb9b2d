"""Reads arguments as PyTorch's parser does, from the annotations of an implementation.

`Tensor` takes a PyTorch tensor. `int`, `bool` and `str` take static values. The
aliases below take staged ones too. A NumPy scalar or a 0-d tensor may stand for a number.
"""

import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import torch

from tensorscript.frontend.lib.torch.binding.dtypes import dtype_name
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.lib.torch.tensor.sparse_type import Sparse
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Int, Staged, is_bool, is_int, is_number, to_float
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, is_complex
from tensorscript.ir.dtypes import INTEGERS
from tensorscript.ir.errors import CompileError

Reader = Callable[[Any], Any]

_MOST_AXES = 64
_PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}
# NumPy's spellings, which PyTorch's parser accepts, and ATen's name for the first operand.
_SYNONYMS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "self": "input",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}


class Unfit(Exception):
    """The error for an argument that a parameter does not take."""


class OpenDimension(Exception):
    """A signal that a `dim` argument is known only at run time."""

    def __init__(self, value: Int) -> None:
        self.value = value


def is_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and value.kind == "torch"


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return {"torch": "a tensor", "array": "a NumPy array", "scalar": "a number"}[value.kind]
    if isinstance(value, Sparse):
        return "a sparse tensor"
    if isinstance(value, RunTimeList):
        return "a list"
    return type(value).__name__.lower() if is_number(value) else type(value).__name__


def _expect(fits: bool, wanted: str, value: Any) -> Any:
    if not fits:
        raise Unfit(f"must be {wanted}, not {_describe(value)}")
    return value


def read_tensor(value: Any) -> Any:
    return _expect(is_tensor(value), "a tensor", value)


def read_scalar(value: Any) -> Any:
    # PyTorch reads any NumPy scalar that is no integer as a float.
    if isinstance(value, np.bool_):
        return float(value)
    if isinstance(value, Tensor) and (value.kind, value.dtype) == ("scalar", "bool"):
        return to_float(prims.item(value))
    if isinstance(value, Tensor) and value.kind != "array" and not value.ndim:
        return prims.item(value)
    value = value.item() if isinstance(value, np.generic) else value
    return _expect(is_number(value) or is_complex(value), "a number", value)


def read_operand(value: Any) -> Any:
    return value if is_tensor(value) else read_scalar(value)


def read_integer(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in INTEGERS and (value.numel() == 1) is True:
        return prims.item(value)
    value = value.item() if isinstance(value, np.generic) else value
    _expect(is_int(value), "an int", value)
    return operator.index(value) if isinstance(value, int) else value


def _static(read: Reader) -> Reader:
    def read_static(value: Any) -> Any:
        found = read(value)
        if isinstance(found, Staged):
            raise NeedsStatic
        return found

    return read_static


def sequence_of(read: Reader) -> Reader:
    def read_each(value: Any) -> list[Any]:
        if isinstance(value, RunTimeList):
            raise NeedsStatic("the length of this list")
        _expect(isinstance(value, list | tuple), "a list or tuple", value)
        return [read(item) for item in value]

    return read_each


def _one_or_several(read: Reader) -> Reader:
    several = sequence_of(read)
    return lambda value: several(
        value if isinstance(value, list | tuple | RunTimeList) else [value]
    )


def _read_tensors(value: Any) -> Any:
    return value if isinstance(value, RunTimeList) else sequence_of(read_tensor)(value)


def _read_per_axis(value: Any) -> Any:
    return value if isinstance(value, RunTimeList) else _one_or_several(read_integer)(value)


def read_dtype(value: Any) -> str:
    found = _PYTHON_DTYPES.get(value, value) if isinstance(value, type) else value
    return dtype_name(_expect(isinstance(found, torch.dtype), "a dtype", found))


def _read_bool(value: Any) -> Any:
    is_numpy = isinstance(value, Tensor) and value.kind == "scalar"
    value = prims.item(value) if is_numpy else value
    return _expect(is_bool(value), "a bool", value)


def _read_real(value: Any) -> Any:
    number = read_scalar(value)
    return to_float(_expect(is_number(number), "a real number", number))


def _read_text(value: Any) -> Any:
    if isinstance(value, Staged) and not isinstance(value, Tensor) and not is_number(value):
        raise NeedsStatic
    return _expect(isinstance(value, str), "a str", value)


def read_scale(value: Any) -> Any:
    is_one = is_tensor(value) and (value.numel() == 1) is True
    return _read_real(prims.item(value) if is_one else value)


def _read_per_tensor(value: Any) -> Any:
    fits = isinstance(value, Quantized) and not value.is_per_channel
    return _expect(fits, "a tensor with one scale", value)


# A tensor or a number.
Operand: TypeAlias = Annotated[Any, read_operand]
Scalar: TypeAlias = Annotated[Any, read_scalar]
Real: TypeAlias = Annotated[Any, _read_real]
Integer: TypeAlias = Annotated[Any, read_integer]
Reals: TypeAlias = Annotated[Sequence[Any], _one_or_several(_read_real)]
Integers: TypeAlias = Annotated[Sequence[Any], _one_or_several(read_integer)]
# Unlike `Integers`, it does not take a lone int.
IntegerList: TypeAlias = Annotated[Sequence[Any], sequence_of(read_integer)]
# A setting for each axis of a picture, to be read with `per_axis`. It may be a `RunTimeList`.
PerAxis: TypeAlias = Annotated[Any, _read_per_axis]
Dims: TypeAlias = Annotated[Sequence[int], _one_or_several(_static(read_integer))]
Tensors: TypeAlias = Annotated[Sequence[Tensor], sequence_of(read_tensor)]
# `Tensors`, or a `RunTimeList` of them.
TensorList: TypeAlias = Annotated[Any, _read_tensors]
# A number, or a name such as "fro".
NormOrder: TypeAlias = Annotated[Any, lambda v: v if isinstance(v, str) else read_scalar(v)]
# A tensor of any layout or dtype, of which only the shape is read.
Shaped: TypeAlias = Annotated[Any, lambda v: v if isinstance(v, Sparse) else read_tensor(v)]
# A `Real`, or a tensor of one element, which is how an observer gives a scale.
Scale: TypeAlias = Annotated[Any, read_scale]
# A quantized tensor that has one scale for all its channels.
PerTensor: TypeAlias = Annotated[Quantized, _read_per_tensor]
PerTensors: TypeAlias = Annotated[Sequence[Quantized], sequence_of(_read_per_tensor)]
DType: TypeAlias = Annotated[str, read_dtype]

_READERS: dict[Any, Reader] = {
    Any: lambda value: value,
    Tensor: read_tensor,
    Sparse: lambda value: _expect(isinstance(value, Sparse), "a sparse tensor", value),
    Quantized: lambda value: _expect(isinstance(value, Quantized), "a quantized tensor", value),
    ComplexTensor: lambda value: _expect(is_complex(read_tensor(value)), "complex", value),
    int: _static(read_integer),
    bool: _static(_read_bool),
    str: _read_text,
}


def _reader(annotation: Any) -> Reader:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        (present,) = (part for part in parts if part is not type(None))
        read = _reader(present)
        return lambda value: None if value is None else read(value)
    found: Reader = parts[1] if origin is Annotated else _READERS[annotation]
    return found


class Parameters:
    """The parameters of one implementation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def __str__(self) -> str:
        plain = [p.replace(annotation=p.empty) for p in self._signature.parameters.values()]
        return str(inspect.Signature(plain))

    def _packed(self, args: Sequence[Any]) -> Sequence[Any]:
        """`x.view(2, 3)` is `x.view((2, 3))`, where the list is all that may be passed."""
        known = self._signature.parameters.values()
        positional = [p for p in known if p.kind is p.POSITIONAL_OR_KEYWORD]
        last = len(positional) - 1
        lone = last == 0 or (last == 1 and positional[0].name == "input")
        if lone and len(args) > last + 1 and positional[last].annotation in (Integers, Dims):
            return [*args[:last], args[last:]]
        return args

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """Match arguments with parameters, or raise `Unfit`."""
        known = self._signature.parameters
        named = {n if n in known else _SYNONYMS.get(n, n): value for n, value in kwargs.items()}
        try:
            return self._signature.bind(*self._packed(args), **named)
        except TypeError as error:
            raise Unfit(str(error)) from None

    def read(self, bound: inspect.BoundArguments) -> None:
        """Convert each argument to what its parameter wants, or raise `Unfit`."""
        for name, value in bound.arguments.items():
            parameter = self._signature.parameters[name]
            read = _reader(parameter.annotation)
            try:
                if parameter.kind is parameter.VAR_POSITIONAL:
                    bound.arguments[name] = tuple(map(read, value))
                else:
                    bound.arguments[name] = read(value)
            except Unfit as error:
                raise Unfit(f"argument '{name}' {error}") from None
            except NeedsStatic:
                # A narrow range suggests a loop's counter, which unrolling makes static.
                if "dim" in name and isinstance(value, Int) and value.high - value.low > _MOST_AXES:
                    raise OpenDimension(value) from None
                what = "the length of " if isinstance(value, RunTimeList) else ""
                raise NeedsStatic(f"{what}the argument '{name}'") from None


def unsupported(what: str, hint: str = "Leave it out, or compute this part outside.") -> Exception:
    return CompileError(f"{what} is not supported", hint)
