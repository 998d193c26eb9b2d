"""The types of the dialect: three kinds of number, tensors, lists and opaque objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, Self, cast

from xdsl.ir import Attribute, Data, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tensorscript.ir.dtypes import KINDS, STORED, Kind, numpy_dtype
from tensorscript.ir.xdsl_shortcuts import Concrete

# A constant is a promise that code may rely on. A string is a symbolic expression: on an
# entry function's arguments equal names promise equal sizes, and elsewhere it only informs.
Dim = int | str | None
_NUMBERS: dict[type, Attribute] = {}


class NumberType(ParametrizedAttribute, TypeAttribute, metaclass=Concrete):
    """A Python number, which computes as a scalar of `DTYPE`. Each class has one object."""

    DTYPE: ClassVar[str]

    def __new__(cls) -> Self:
        return cast(Self, _NUMBERS.setdefault(cls, super().__new__(cls)))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def __init_subclass__(cls) -> None:
        # Types are compared all the time, and a dataclass would do so in Python code.
        for name in ("__eq__", "__hash__"):
            setattr(cls, name, getattr(object, name))


@irdl_attr_definition
class IntType(NumberType):
    """A Python int, held in 64 bits."""

    name = "ts.int"
    DTYPE: ClassVar[str] = "int64"


@irdl_attr_definition
class FloatType(NumberType):
    """A Python float."""

    name = "ts.float"
    DTYPE: ClassVar[str] = "float64"


@irdl_attr_definition
class BoolType(NumberType):
    """A Python bool."""

    name = "ts.bool"
    DTYPE: ClassVar[str] = "bool"


@irdl_attr_definition
class OpaqueType(ParametrizedAttribute, TypeAttribute):
    """A Python object that only the interpreter can carry."""

    name = "ts.opaque"


@irdl_attr_definition
class ListType(ParametrizedAttribute, TypeAttribute, metaclass=Concrete):
    """A reference to a mutable list. It holds tensors and lists by reference too."""

    name = "ts.list"
    item: Attribute


@dataclass(frozen=True)
class TensorInfo:
    """The parameters of a `TensorType`: its kind, dtype and dimensions."""

    kind: Kind
    dtype: str
    dims: tuple[Dim, ...]


@irdl_attr_definition
class TensorType(Data[TensorInfo], TypeAttribute, metaclass=Concrete):
    """A tensor: a view of a storage. The kind tells readers the library; operations ignore it."""

    name = "ts.tensor"

    @cached_property
    def kind(self) -> Kind:
        return self.data.kind

    @cached_property
    def dtype(self) -> str:
        return self.data.dtype

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return self.data.dims

    @cached_property
    def rank(self) -> int:
        return len(self.data.dims)

    def with_dims(self, dims: Sequence[Dim]) -> "TensorType":
        return tensor_type(self.kind, self.dtype, tuple(dims))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TensorInfo:
        def word(choices: Sequence[str]) -> str:
            start = parser.pos
            found = parser.parse_identifier()
            if found not in choices:
                parser.raise_error(f"expected one of {', '.join(choices)}", start)
            parser.parse_punctuation(",")
            return found

        def dim() -> Dim:
            if parser.parse_optional_punctuation("?"):
                return None
            symbol = parser.parse_optional_str_literal()
            return symbol or parser.parse_integer(allow_boolean=False, allow_negative=False)

        with parser.in_angle_brackets():
            kind, dtype = word(KINDS), word(sorted(STORED))
            numpy_dtype(dtype)
            dims = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, dim)
        return TensorInfo(cast(Kind, kind), dtype, tuple(dims))

    def print_parameter(self, printer: Printer) -> None:
        def dim(size: Dim) -> None:
            if isinstance(size, str):
                printer.print_string_literal(size)
            else:
                printer.print_string("?" if size is None else str(size))

        printer.print_string(f"<{self.kind}, {self.dtype}, [")
        printer.print_list(self.dims, dim)
        printer.print_string("]>")


INT, FLOAT, BOOL, OPAQUE = IntType(), FloatType(), BoolType(), OpaqueType()
NUMBER_TYPES: dict[str, NumberType] = {t.DTYPE: t for t in (INT, FLOAT, BOOL)}


@cache
def tensor_type(kind: Kind, dtype: str, dims: tuple[Dim, ...]) -> TensorType:
    numpy_dtype(dtype)  # From now on, NumPy knows the name.
    return TensorType(TensorInfo(kind, dtype, dims))


# A string is an array of code points.
TEXT = tensor_type("array", "int32", (None,))


def type_of_tensor(value: SSAValue) -> TensorType:
    found = value.type
    assert isinstance(found, TensorType), f"expected a tensor, found {found}"
    return found


def dtype_of(value: SSAValue) -> str:
    """The dtype of a tensor or a number."""
    found = value.type
    if type(found) is TensorType:
        return found.dtype
    assert isinstance(found, NumberType), f"expected a tensor or a number, found {found}"
    return found.DTYPE


def dims_of(value: SSAValue) -> tuple[Dim, ...]:
    """The dimensions of a tensor. Anything else has none."""
    found = value.type
    return found.dims if type(found) is TensorType else ()


def innermost_type(found: Attribute) -> Attribute:
    """What a list holds, through any lists of lists. Any other type is itself."""
    return innermost_type(found.item) if isinstance(found, ListType) else found


def number_type_for(dtype: str) -> NumberType:
    """The Python number that holds an element of this dtype."""
    return BOOL if dtype == "bool" else FLOAT if "float" in dtype else INT


def dims_agree(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    return len(first) == len(second) and all(
        a == b or not isinstance(a, int) or not isinstance(b, int)
        for a, b in zip(first, second, strict=True)
    )


def compatible(first: Attribute, second: Attribute) -> bool:
    """Whether one value can have both types, which may know different dimensions."""
    if isinstance(first, TensorType) and isinstance(second, TensorType):
        return first.dtype == second.dtype and dims_agree(first.dims, second.dims)
    if isinstance(first, ListType) and isinstance(second, ListType):
        return compatible(first.item, second.item)
    return first == second
