"""What all operations share: construction, text, effects and the shape rule.

Operations never raise. Whatever one needs of its operands (an index in range, equal
sizes) has been established by a `ts.check` before it, so no pass may move an operation
above a check without proof that it is safe there.
"""

import enum
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol, Self

from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind
from xdsl.utils.exceptions import VerifyException

from tensorscript.ir.attributes import Plain, parse_plain, print_plain, to_attribute
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.types import (
    Dim,
    ListType,
    TensorType,
    compatible,
    dims_agree,
    dims_of,
    dtype_of,
    tensor_type,
)
from tensorscript.ir.xdsl_shortcuts import Concrete, hold_operands, new_operation

# A size in the caller's own arithmetic: an int, or anything with `+`, `-`, `*` and `//`.
Size = Any


class Sizes(Protocol):
    """The interface through which a shape rule reads its operands' sizes.

    Type inference, analyses and code generators each implement it for their own kind of size.
    """

    def dims(self, tensor: SSAValue) -> Sequence[Size]: ...

    def number(self, value: SSAValue) -> Size: ...

    def from_data(self) -> Size:
        """A size that only running the operation tells."""


class Aliasing(enum.Enum):
    """How a tensor or list result relates to the first operand."""

    FRESH = enum.auto()  # new memory; a tensor is contiguous, in C order
    VIEW = enum.auto()
    VIEW_OR_COPY = enum.auto()  # the strides decide
    ITEM = enum.auto()  # one of the list's items
    CONSTANT = enum.auto()  # memory that no call may write or hand to its caller
    FORWARDED = enum.auto()  # whatever a region, a callee or Python gives


class DeclaredEffects(MemoryEffect):
    """Tells xDSL's stock passes what an operation's class variables say."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        assert isinstance(op, Op)
        if op.WRITES or op.ORDERED:
            return {EffectInstance(MemoryEffectKind.READ), EffectInstance(MemoryEffectKind.WRITE)}
        effects = {EffectInstance(MemoryEffectKind.READ)} if op.read_operands() else set()
        if op.ALIASING in (Aliasing.FRESH, Aliasing.VIEW_OR_COPY):
            effects |= {EffectInstance(MemoryEffectKind.ALLOC, r) for r in references(op.results)}
        return effects


_REFERENCES = TensorType, ListType


def references(values: Iterable[SSAValue]) -> list[SSAValue]:
    """The values that point at mutable memory."""
    return [value for value in values if type(value.type) in _REFERENCES]


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def require_compatible(values: Sequence[SSAValue], types: Sequence[Attribute], what: str) -> None:
    require(len(values) == len(types), f"{what}: expected {len(types)} values, not {len(values)}")
    for value, wanted in zip(values, types, strict=True):
        if not compatible(value.type, wanted):
            raise VerifyException(f"{what}: expected {wanted}, found {value.type}")


# The operations of the dialect by name. Each class whose name starts with "ts." adds itself.
OPERATIONS: dict[str, type["Op"]] = {}


class Op(IRDLOperation, metaclass=Concrete):
    """An operation of the dialect, written `ts.name(operands) {properties} : types regions`."""

    ALIASING: ClassVar[Aliasing] = Aliasing.FRESH
    READS: ClassVar[bool] = True  # it looks at the contents of its operands, not only the sizes
    WRITES: ClassVar[bool] = False  # it changes the contents of its first operand
    ORDERED: ClassVar[bool] = False  # it has an effect outside memory, such as raising

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # `irdl_op_definition` makes a second class of each, which takes the place of the first.
        if vars(cls).get("name", "").startswith("ts."):
            OPERATIONS[cls.name] = cls

    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **properties: Plain,
    ) -> Self:
        """Make a detached operation with these result types."""
        attributes = {name: to_attribute(value) for name, value in properties.items()}
        return new_operation(cls, operands, types, attributes, regions)

    def read_operands(self) -> list[SSAValue]:
        return references(self.operands) if self.READS else []

    def print(self, printer: Printer) -> None:
        def entry(item: tuple[str, Attribute]) -> None:
            printer.print_string(f"{item[0]} = ")
            print_plain(printer, item[1])

        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        if self.properties:
            printer.print_string(" ")
            with printer.in_braces():
                printer.print_list(self.properties.items(), entry)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        if self.regions:
            printer.print_string(" do")
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)
        printer.print_op_attributes(self.attributes, print_keyword=True)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def operand() -> SSAValue:
            # Operand types are not repeated in the text, so a use must follow its definition.
            named = parser.parse_unresolved_operand()
            defined = parser.ssa_values.get(named.operand_name)
            if defined is None or named.index >= len(defined):
                parser.raise_error("this value is not defined before its use", named.span)
            return defined[named.index]

        def entry() -> tuple[str, Attribute]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parse_plain(parser)

        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, operand)
        entries = parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions = []
        if parser.parse_optional_keyword("do"):
            while (region := parser.parse_optional_region()) is not None:
                regions.append(region)
        extra = parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            operands=operands,
            result_types=types,
            properties=dict(entries or ()),
            attributes=extra.data if extra else {},
            regions=regions,
        )


hold_operands(Op)


class _Unknown:
    """A size that the types do not give. Arithmetic on it gives it back."""

    def _absorb(self, other: object) -> "_Unknown":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = _absorb
    __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _absorb


class _SizesInTypes:
    def dims(self, tensor: SSAValue) -> list[Size]:
        return [dim if isinstance(dim, int) else _Unknown() for dim in dims_of(tensor)]

    def number(self, value: SSAValue) -> Size:
        known = value.owner.known_number() if isinstance(value.owner, ValueOp) else None
        return _Unknown() if known is None else known

    def from_data(self) -> Size:
        return _Unknown()


class ValueOp(Op):
    """An operation with one result, whose dtype and shape follow from rules."""

    result = result_def()
    traits = traits_def(DeclaredEffects())

    @classmethod
    def inferred(
        cls,
        operands: Sequence[SSAValue],
        dtype: str | None = None,
        kind: Kind | None = None,
        **properties: Plain,
    ) -> Self:
        """Make a detached operation. `dtype` is for those whose operands do not imply one."""
        op = cls.of(operands, [_UNTYPED], (), **properties)
        op.result._type = op.infer_type(dtype, kind)
        return op

    def infer_type(self, dtype: str | None, kind: Kind | None) -> Attribute:
        dtype = self.result_dtype() or dtype
        assert dtype is not None, f"{self.name} needs a dtype"
        dims = self.static_dims()
        kinds = (v.type.kind for v in self.operands if isinstance(v.type, TensorType))
        kind = kind or next(kinds, "array")
        return tensor_type("array" if dims and kind == "scalar" else kind, dtype, dims)

    def result_dtype(self) -> str | None:
        """The dtype that the operands imply, or None where the result's type chooses it."""
        return dtype_of(self.operands[0])

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        """The result's sizes. This one rule serves types, analyses and code generation."""
        return ()

    def static_dims(self) -> tuple[Dim, ...]:
        # A negative size can only be in code that a failed check makes unreachable.
        return tuple(d if isinstance(d, int) and d >= 0 else None for d in self.shape(_IN_TYPES))

    def known_number(self) -> int | float | bool | None:
        return None

    def verify_operands(self) -> None:
        """Check what the operand definitions cannot say."""

    def verify_(self) -> None:
        self.verify_operands()
        found = self.result.type
        if isinstance(found, TensorType):
            dtype, dims = self.result_dtype() or found.dtype, self.static_dims()
            if dtype != found.dtype or not dims_agree(dims, found.dims):
                raise VerifyException(f"the result is {dtype}{list(dims)}, not {found}")


class TensorOp(ValueOp):
    """An operation whose result is a tensor."""

    def verify_(self) -> None:
        require(isinstance(self.result.type, TensorType), "the result must be a tensor")
        super().verify_()


class FixedTypeOp(ValueOp):
    """An operation whose result is a number or a list's item, of a type that it can tell."""

    def result_type(self) -> Attribute:
        raise NotImplementedError

    def infer_type(self, dtype: str | None, kind: Kind | None) -> Attribute:
        return self.result_type()

    def verify_(self) -> None:
        self.verify_operands()
        require_compatible(self.results, [self.result_type()], "result")


class EffectOp(Op):
    """An operation that is there for its effect."""

    traits = traits_def(DeclaredEffects())


_UNTYPED = tensor_type("array", "bool", ())
_IN_TYPES = _SizesInTypes()


def broadcast_shape(sizes: Sizes, tensors: Sequence[SSAValue], skip: int = 0) -> list[Size]:
    """Align shapes on the right, leaving out the last `skip` axes of each.

    Only a dimension that is 1 in its *type* stretches. All others are equal, so a size that
    may turn out to be 1 at run time goes through `ts.expand` first.
    """
    shape: list[Size] = []
    for tensor in tensors:
        typed = dims_of(tensor)
        found = [None if d == 1 else s for d, s in zip(typed, sizes.dims(tensor), strict=True)]
        found = found[: len(found) - skip]
        shape = [None] * (len(found) - len(shape)) + shape
        for axis, size in enumerate(found, len(shape) - len(found)):
            if size is not None and (shape[axis] is None or isinstance(size, int)):
                shape[axis] = size
    return [1 if size is None else size for size in shape]


def require_stretches(dims: Sequence[Dim], target: Sequence[Dim]) -> None:
    """Require that `dims` broadcast to `target`."""
    require(len(dims) <= len(target), f"rank {len(dims)} does not fit in rank {len(target)}")
    tail = target[len(target) - len(dims) :]
    fits = dims_agree([None if dim == 1 else dim for dim in dims], tail)
    require(fits, f"{list(dims)} does not broadcast to {list(target)}")


def require_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"axis {axis} is not in a tensor of rank {rank}")


def require_same_dtype(values: Sequence[SSAValue]) -> None:
    dtypes = {dtype_of(value) for value in values}
    require(len(dtypes) == 1, f"expected one dtype, found {sorted(dtypes)}")
