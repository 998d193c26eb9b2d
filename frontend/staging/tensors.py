"""Staged tensors, and how an operation on them is emitted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    IntLike,
    Staged,
    assume,
    operand,
    same_int,
    select,
    size_of,
    size_product,
)
from tensorscript.frontend.staging.stage import check, stage, tick
from tensorscript.ir import ops
from tensorscript.ir.attributes import Plain
from tensorscript.ir.dtypes import COMPLEXES, SIZE_MAX, Kind, complex_dtype, wrapped
from tensorscript.ir.errors import CompileError
from tensorscript.ir.types import type_of_tensor

# By dtype, what takes the place of `emit` for the dtypes that a graph cannot compute in.
EMULATIONS: dict[str, Callable[..., "Tensor"]] = {}


def _operator(cls: type[ops.ElementwiseOp], *, reflected: bool = False) -> Callable[..., "Tensor"]:
    return lambda self, *other: elementwise(cls, *((*other, self) if reflected else (self, *other)))


class Tensor(Staged):
    """A PyTorch tensor, NumPy array or NumPy scalar.

    The operators here are for library code: they broadcast, but they do not promote. Both
    tensors have one dtype, and a number takes it. A program's own `a + b` goes to the
    `__add__` that its library has registered.
    """

    # Whether it is a view of the whole of another object, which has the same value in the graph.
    is_another = False

    def __init__(
        self, value: SSAValue, sizes: Sequence[IntLike | None] = (), kind: Kind | None = None
    ) -> None:
        found = type_of_tensor(value)
        self.value = value
        self.kind: Kind = kind or found.kind
        self.dtype = found.dtype
        self.ndim = found.rank
        self.born = tick()
        # A NumPy scalar cannot change, so its value may be known when compiling.
        self.known: np.generic | None = None
        given = sizes or [None] * found.rank
        self.shape: tuple[Any, ...] = tuple(
            dim if isinstance(dim, int) else self._asked(axis) if size is None else size
            for axis, (dim, size) in enumerate(zip(found.dims, given, strict=True))
        )

    def _asked(self, axis: int) -> IntLike:
        return size_of(stage().pure(ops.SizeOp, self.value, axis=axis))

    def numel(self) -> Any:
        return size_product(self.shape)

    def parts(self) -> tuple["Tensor", ...]:
        """The graph's tensors that hold it."""
        return (self,)

    def each(self, function: Callable[["Tensor"], "Tensor"]) -> "Tensor":
        """Apply the same function to each of the `parts`."""
        return function(self)

    def as_kind(self, kind: Kind) -> "Tensor":
        """The same memory, as another library's value. Only a fresh result may become a scalar."""
        return self if kind == self.kind else self.each(lambda x: Tensor(x.value, x.shape, kind))

    @property
    def shape_error(self) -> type[Exception]:
        """The exception class that this tensor's library raises for sizes that do not fit."""
        return RuntimeError if self.kind == "torch" else ValueError

    __add__, __radd__ = _operator(ops.AddOp), _operator(ops.AddOp, reflected=True)
    __sub__, __rsub__ = _operator(ops.SubOp), _operator(ops.SubOp, reflected=True)
    __mul__, __rmul__ = _operator(ops.MulOp), _operator(ops.MulOp, reflected=True)
    __truediv__, __rtruediv__ = _operator(ops.DivOp), _operator(ops.DivOp, reflected=True)
    __floordiv__, __mod__ = _operator(ops.FloorDivOp), _operator(ops.ModOp)
    __and__, __or__, __xor__ = _operator(ops.AndOp), _operator(ops.OrOp), _operator(ops.XorOp)
    __lt__, __gt__ = _operator(ops.LtOp), _operator(ops.LtOp, reflected=True)
    __le__, __ge__ = _operator(ops.LeOp), _operator(ops.LeOp, reflected=True)
    __eq__: Any = _operator(ops.EqOp)
    __ne__: Any = _operator(ops.NeOp)
    __neg__, __abs__, __invert__ = _operator(ops.NegOp), _operator(ops.AbsOp), _operator(ops.NotOp)
    __hash__ = Staged.__hash__


class ComplexTensor(Tensor):
    """A complex tensor, which a graph holds as two float tensors. `emit` takes it as it is."""

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        same = all(map(same_int, real.shape, imag.shape))
        self.real, self.imag = real, imag if same else Tensor(imag.value, real.shape, real.kind)
        self.kind, self.ndim, self.shape = real.kind, real.ndim, real.shape
        self.dtype, self.born, self.known = complex_dtype(real.dtype), tick(), None
        stage().complex_parts.update((real.value, imag.value))

    @property
    def value(self) -> SSAValue:  # type: ignore[override]
        raise complex_refusal()

    def parts(self) -> tuple[Tensor, ...]:
        return self.real, self.imag

    def each(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        return ComplexTensor(function(self.real), function(self.imag))


def from_parts(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else ComplexTensor(*parts)


def another(x: Tensor) -> Tensor:
    """A new Python object for the same tensor, as `x[...]` is. No operation is emitted."""
    made = x.each(lambda part: Tensor(part.value, part.shape, part.kind))
    made.is_another = True
    return made


def complex_refusal() -> CompileError:
    return CompileError(
        "this function is not supported for complex numbers",
        "Apply it to the real and imaginary parts, or to the magnitude.",
    )


def is_complex(value: Any) -> bool:
    """Whether it is a complex number or tensor, static or staged."""
    is_staged_number = getattr(type(value), "STANDS_FOR", None) is complex
    return is_staged_number or isinstance(value, complex | ComplexTensor)


class _OperandSizes:
    """Answers a shape rule from the staged operands."""

    def __init__(self, values: Sequence[SSAValue], operands: Sequence[Any]) -> None:
        self._operands = dict(zip(values, operands, strict=True))

    def dims(self, tensor: SSAValue) -> Sequence[Any]:
        found = self._operands[tensor]
        return found.shape if isinstance(found, Tensor) else ()

    def number(self, value: SSAValue) -> Any:
        return self._operands[value]

    def from_data(self) -> None:
        return None


def value_of(staged: Any) -> SSAValue:
    if isinstance(staged, SSAValue):
        return staged
    return staged.value if isinstance(staged, Tensor) else operand(staged)


def emit(
    cls: type[ops.ValueOp],
    *operands: Any,
    dtype: str | None = None,
    kind: Kind | None = None,
    **properties: Plain,
) -> Tensor:
    """Add an operation that gives a tensor. Nothing is checked: see `prims` for that."""
    dtypes = {dtype, *(found.dtype for found in operands if isinstance(found, Tensor))}
    special = next((name for name in (*COMPLEXES, "bfloat16") if name in dtypes), None)
    add = EMULATIONS[special] if special else emit_as_it_is
    return add(cls, *operands, dtype=dtype, kind=kind, **properties)


def emit_as_it_is(
    cls: type[ops.ValueOp],
    *operands: Any,
    dtype: str | None = None,
    kind: Kind | None = None,
    **properties: Plain,
) -> Tensor:
    kinds = [found.kind for found in operands if isinstance(found, Tensor)]
    kind = kind or ("torch" if "torch" in kinds else "array")
    values = [value_of(found) for found in operands]
    op = cls.inferred(values, dtype, kind, **properties)
    shape = op.shape(_OperandSizes(values, operands))
    sizes = [None if size is None else assume(size, 0, SIZE_MAX) for size in shape]
    dims = [size if isinstance(size, int) else None for size in sizes]
    op.result._type = type_of_tensor(op.result).with_dims(dims)
    return Tensor(stage().builder.insert(op).result, sizes)


def scalar(number: Any, dtype: str, kind: Kind = "array") -> Tensor:
    """A tensor of rank 0 that holds a number, converted as C would."""
    if isinstance(number, int) and not isinstance(number, bool) and abs(number) >= 2**63:
        number = float(number) if dtype in INEXACT else wrapped(number)
    if is_complex(number) and dtype not in COMPLEXES:
        raise Raises(TypeError, f"a complex number cannot be converted to {dtype}")
    return emit(ops.FullOp, number, dtype=dtype, kind=kind)


def _common_size(sizes: Sequence[Any], error: type[Exception]) -> Any:
    common: Any = 1
    for size in sizes:
        if same_int(size, 1) or same_int(size, common):
            continue
        if same_int(common, 1):
            common = size
            continue
        fits = (common == size) | (common == 1) | (size == 1)
        check(fits, error, "the sizes {} and {} cannot be broadcast together", common, size)
        if not isinstance(common, int):
            common = size if isinstance(size, int) else select(common == 1, size, common)
    return common


def broadcast_shapes(shapes: Sequence[Sequence[Any]], error: type[Exception]) -> list[Any]:
    rank = max(map(len, shapes), default=0)
    padded = [[1] * (rank - len(shape)) + list(shape) for shape in shapes]
    return [_common_size(column, error) for column in zip(*padded, strict=True)]


def stretch(tensor: Tensor, shape: Sequence[Any]) -> Tensor:
    """Expand the sizes that may be 1 at run time, to a shape that they are known to fit."""
    old = tensor.shape
    tail = shape[len(shape) - len(old) :]
    new = [1 if same_int(size, 1) else wanted for size, wanted in zip(old, tail, strict=True)]
    return tensor if all(map(same_int, old, new)) else emit(ops.ExpandOp, tensor, *new)


def broadcast(*tensors: Tensor) -> list[Tensor]:
    """The tensors as an elementwise operation takes them."""
    error = RuntimeError if any(t.kind == "torch" for t in tensors) else ValueError
    shape = broadcast_shapes([tensor.shape for tensor in tensors], error)
    return [stretch(tensor, shape) for tensor in tensors]


def elementwise(cls: type[ops.ElementwiseOp], *operands: Any) -> Tensor:
    """Broadcast and apply. Numbers take the dtype of the tensors, which all have one."""
    values = operands[1:] if cls is ops.WhereOp else operands
    dtypes = {value.dtype for value in values if isinstance(value, Tensor)}
    assert len(dtypes) == 1, f"{cls.name} needs one dtype, not {dtypes}"
    (dtype,) = dtypes
    takes = cls is ops.WhereOp or dtype in cls.ACCEPTS or dtype in EMULATIONS
    assert takes, f"{cls.name} does not take {dtype}"
    tensors = [value if isinstance(value, Tensor) else scalar(value, dtype) for value in operands]
    return emit(cls, *broadcast(*tensors))
