"""The language in which derivatives are written: values of a graph, with operators and views."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.attributes import Plain
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.types import (
    ListType,
    NumberType,
    TensorType,
    dims_of,
    dtype_of,
    type_of_tensor,
)
from tensorscript.passes.rewriter import conform

Size: TypeAlias = "int | Expr"
Element: TypeAlias = "float | Expr"


def _operator(name: str, *, reflected: bool = False) -> Callable[["Expr", Element], "Expr"]:
    def apply(self: "Expr", other: Element) -> "Expr":
        return _elementwise(name, *((other, self) if reflected else (self, other)))

    return apply


class Expr:
    """A tensor, number or list of the graph. Computing with it adds operations through `build`.

    Nothing is checked, and only a size that is 1 in a type broadcasts. A number takes the dtype of
    the tensor that it meets.
    """

    __slots__ = ("build", "value")

    def __init__(self, build: Builder, value: SSAValue) -> None:
        self.build, self.value = build, value

    @property
    def dtype(self) -> str:
        return dtype_of(self.value)

    @property
    def dims(self) -> list[int | None]:
        """The sizes that its type has."""
        return [dim if isinstance(dim, int) else None for dim in dims_of(self.value)]

    @property
    def rank(self) -> int:
        return len(dims_of(self.value))

    @property
    def is_number(self) -> bool:
        return isinstance(self.value.type, NumberType)

    @property
    def shape(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Size:
        if (dim := self.dims[axis]) is not None:
            return dim
        value = self.value
        # A copy that is asked only for its size would have to be made.
        while isinstance(value.owner, ops.CopyOp):
            value = value.owner.source
        return Expr(self.build, self.build.size(value, axis))

    def emit(
        self,
        cls: type[ops.ValueOp],
        *operands: Element,
        dtype: str | None = None,
        **properties: Plain,
    ) -> "Expr":
        """The result of an operation on this value and the operands."""
        values = map(raw, (self, *operands))
        return Expr(
            self.build, self.build.value(cls, *values, dtype=dtype, kind=None, **properties)
        )

    def apply(self, name: str, *others: Element) -> "Expr":
        """The elementwise operation `ts.<name>`."""
        return _elementwise(name, self, *others)

    def full(self, fill: Element, shape: Sequence[Size] = (), dtype: str | None = None) -> "Expr":
        """A new tensor of its library, and by default of its dtype."""
        kind = self.value.type.kind if isinstance(self.value.type, TensorType) else "array"
        operands = map(raw, (fill, *shape))
        made = self.build.value(ops.FullOp, *operands, dtype=dtype or self.dtype, kind=kind)
        return Expr(self.build, made)

    def zeros(self) -> "Expr":
        if self.is_number:
            return Expr(self.build, self.build.operand(0.0))
        return self.full(0, self.shape)

    def iota(self, length: Size) -> "Expr":
        kind = type_of_tensor(self.value).kind
        made = self.build.value(ops.IotaOp, raw(length), dtype="int64", kind=kind)
        return Expr(self.build, made)

    def positions(self, axis: int) -> "Expr":
        """The positions along an axis, laid out to broadcast against it."""
        return self.iota(self.size(axis)).spread(self.rank - 1 - axis % self.rank)

    def cast(self, dtype: str) -> "Expr":
        if dtype == self.dtype:
            return self
        is_direct = "bfloat16" not in (dtype, self.dtype) or "float32" in (dtype, self.dtype)
        return (self if is_direct else self.cast("float32")).emit(ops.CastOp, dtype=dtype)

    def widened(self) -> "Expr":
        """In a dtype that has arithmetic."""
        return self.cast("float32") if self.dtype == "bfloat16" else self

    def copy(self) -> "Expr":
        return self if self.is_number else self.emit(ops.CopyOp)

    def item(self) -> "Expr":
        return self.widened().emit(ops.ItemOp)

    def typed(self, wanted: Attribute) -> "Expr":
        """With a type that knows each size that `wanted` does."""
        return Expr(self.build, conform(self.build, self.value, wanted))

    def select(self, axis: int, index: Size) -> "Expr":
        return self.emit(ops.SelectOp, index, axis=axis % self.rank)

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> "Expr":
        return self.emit(ops.SliceOp, start, length, step, axis=axis % self.rank)

    def flip(self, axis: int) -> "Expr":
        size = self.size(axis)
        return self.narrow(axis, size - 1, size, -1)

    def unsqueeze(self, *axes: int) -> "Expr":
        for axis in axes:
            self = self.emit(ops.UnsqueezeOp, axis=axis % (self.rank + 1))
        return self

    def spread(self, count: int) -> "Expr":
        """With `count` more axes of size 1 behind."""
        return self.unsqueeze(*[-1] * count)

    def permute(self, order: Sequence[int]) -> "Expr":
        is_same = list(order) == list(range(self.rank))
        return self if is_same else self.emit(ops.TransposeOp, order=tuple(order))

    def move(self, source: int, destination: int) -> "Expr":
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(destination % self.rank, source % self.rank)
        return self.permute(order)

    def as_image(self) -> "Expr":
        """The view with the channels second, of an image that has them last."""
        view = self.move(-1, 1)
        assert isinstance(view.value.owner, ops.TransposeOp)
        view.value.owner.attributes[ops.CHANNELS_LAST] = UnitAttr()
        return view

    def transposed(self) -> "Expr":
        return self.move(-1, -2)

    def reshape(self, shape: Sequence[Size]) -> "Expr":
        return self.emit(ops.ReshapeOp, *shape)

    def flatten(self, first: int, end: int) -> "Expr":
        """With the axes from `first` to before `end` as one."""
        if end == first + 1:
            return self
        shape = self.shape
        return self.reshape([*shape[:first], product(shape[first:end]), *shape[end:]])

    def stretched(self, like: "Expr") -> "Expr":
        """Broadcast to the shape of `like`."""
        wide = self.unsqueeze(*[0] * (like.rank - self.rank))
        stretches = [a == 1 and b != 1 for a, b in zip(wide.dims, like.dims, strict=True)]
        if not any(stretches):
            return wide
        sizes = [(like if grows else wide).size(axis) for axis, grows in enumerate(stretches)]
        return wide.emit(ops.ExpandOp, *sizes)

    def summed_to(self, dims: Sequence[int | None]) -> "Expr":
        """The transpose of broadcasting a tensor that has these sizes in its type."""
        extra = self.rank - len(dims)
        kept = [at for at, dim in enumerate(dims) if dim == 1 and self.dims[extra + at] != 1]
        return self.reduce("add", [*range(extra), *(extra + at for at in kept)]).unsqueeze(*kept)

    def reduce(self, combine: str, axes: Sequence[int], *, keep: bool = False) -> "Expr":
        if not axes:
            return self
        ordered = tuple(sorted(axis % self.rank for axis in axes))
        found = self.widened().emit(ops.ReduceOp, axes=ordered, combine=combine).cast(self.dtype)
        return found.unsqueeze(*ordered) if keep else found

    def sum(self, *axes: int) -> "Expr":
        """The sum over axes, which stay with size 1."""
        return self.reduce("add", axes, keep=True)

    def scan(self, combine: str, axis: int) -> "Expr":
        return self.emit(ops.ScanOp, axis=axis % self.rank, combine=combine)

    def gather(self, indices: Sequence["Expr"], axis: int) -> "Expr":
        return self.emit(ops.GatherOp, *indices, axis=axis)

    def write(self, source: Element) -> None:
        self.build.add(ops.WriteOp, self.value, self.like(source).value)

    def scatter(self, values: Element, indices: Sequence["Expr"], axis: int, combine: str) -> None:
        target = self if combine == "set" else self.widened()
        stored = target.like(values).cast(target.dtype)
        operands = (it.value for it in (target, stored, *indices))
        self.build.add(ops.ScatterOp, *operands, axis=axis, combine=combine)
        if target is not self:
            self.write(target.cast(self.dtype))

    def like(self, other: Element) -> "Expr":
        """`other` as an operand that can meet this one."""
        if self.is_number and not isinstance(other, Expr):
            number = {"float64": float, "int64": int, "bool": bool}[self.dtype](other)
            return Expr(self.build, self.build.operand(number))
        if isinstance(other, Expr) and (self.is_number or not other.is_number):
            return other
        return self.full(other)

    def length(self) -> "Expr":
        return self.emit(ops.LengthOp)

    def get(self, index: Size) -> "Expr":
        return self.emit(ops.GetOp, index)

    def append(self, item: "Expr") -> None:
        self.build.add(ops.AppendOp, self.value, item.value)

    def __matmul__(self, other: "Expr") -> "Expr":
        if self.dims[-1] == 1 and other.dims[-2] == 1:
            return self * other
        return self.emit(ops.MatmulOp, other)

    def __neg__(self) -> "Expr":
        return self.apply("neg")

    def __abs__(self) -> "Expr":
        return self.apply("abs")

    def __invert__(self) -> "Expr":
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a value: use `where` or `either`")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __mod__ = _operator("floor_div"), _operator("mod")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    equals, differs = _operator("eq"), _operator("ne")


def raw(operand: Element) -> SSAValue | float:
    return operand.value if isinstance(operand, Expr) else operand


def _typed_among(operands: Sequence[Element]) -> Expr:
    staged = [it for it in operands if isinstance(it, Expr)]
    return next((it for it in staged if not it.is_number), staged[0])


def _elementwise(name: str, *operands: Element) -> Expr:
    typed = _typed_among(operands)
    first, *others = (typed.like(it).widened() for it in operands)
    cls = ops.OPERATIONS[f"ts.{name}"]
    assert issubclass(cls, ops.ElementwiseOp)
    result = first.emit(cls, *others)
    return result if issubclass(cls, ops.CompareOp) else result.cast(typed.dtype)


def where(condition: Expr, chosen: Element, otherwise: Element) -> Expr:
    typed = _typed_among([chosen, otherwise])
    if condition.is_number and not typed.is_number:
        condition = typed.full(condition, dtype="bool")
    return condition.emit(ops.WhereOp, typed.like(chosen), typed.like(otherwise))


def product(sizes: Sequence[Size]) -> Size:
    result: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if isinstance(size, Expr):
            result = size if isinstance(result, int) and result == 1 else size * result
    return result


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    first, *others = parts
    return first.emit(ops.ConcatOp, *others, axis=axis % first.rank) if others else first


def without_symbols(found: Attribute) -> Attribute:
    """The type with only its constant sizes."""
    if isinstance(found, ListType):
        return ListType(without_symbols(found.item))
    if isinstance(found, TensorType):
        return found.with_dims([dim if isinstance(dim, int) else None for dim in found.dims])
    return found


def new_list(build: Builder, item: Attribute) -> Expr:
    return Expr(build, build.add(ops.ListOp, types=[ListType(without_symbols(item))])[0])


def placeholder(build: Builder, found: Attribute) -> SSAValue:
    """A value to stand where nothing reads one. Unlike an undefined value, it has sizes."""
    if isinstance(found, ListType):
        return new_list(build, found.item).value
    if not isinstance(found, TensorType):
        return build.undefined(found)
    sizes = [dim if isinstance(dim, int) else 0 for dim in found.dims]
    return build.add(ops.FullOp, 0, *sizes, types=[without_symbols(found)])[0]


@contextmanager
def each_trip(build: Builder, trips: Size) -> Iterator[Expr]:
    """Build the body of a loop that carries nothing. Gives the number of the trip."""
    with build.inside(loop_body([])) as body:
        yield Expr(build, body.args[0])
        build.add(ops.YieldOp, True)
    build.add(ops.LoopOp, raw(trips), True, blocks=[body])


@contextmanager
def only_if(condition: Expr) -> Iterator[None]:
    """Build operations that run if a bool holds."""
    build = condition.build
    with build.inside(Block()) as then:
        yield
        build.add(ops.YieldOp)
    with build.inside(Block()) as otherwise:
        build.add(ops.YieldOp)
    build.add(ops.IfOp, condition.value, blocks=[then, otherwise])


def either(condition: Expr, then: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
    """A branch between two tensors of one rank and dtype."""
    build, blocks, sides = condition.build, [Block(), Block()], []
    for block, side in zip(blocks, (then, otherwise), strict=True):
        with build.inside(block):
            sides.append(side())
            build.add(ops.YieldOp, sides[-1].value)
    dims = [a if a == b else None for a, b in zip(sides[0].dims, sides[1].dims, strict=True)]
    found = type_of_tensor(sides[0].value).with_dims(dims)
    return Expr(build, build.add(ops.IfOp, condition.value, types=[found], blocks=blocks)[0])
