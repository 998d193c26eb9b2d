"""Read-only descriptions of operations and values, as plain Python values."""

import math
import re
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, VariadicDef

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.ir.analysis.verify import GraphError
from tensorscript.ir.attributes import Plain
from tensorscript.ir.errors import SourcePlace
from tensorscript.ir.locations import module_path, source_place
from tensorscript.ir.types import Dim, TensorType


def settings_of(op: Operation) -> dict[str, Plain]:
    found: dict[str, Any] = op.properties if isinstance(op, ops.Op) else {}
    return {name: attribute.data for name, attribute in found.items()}


def schema_of(cls: type[IRDLOperation]) -> str:
    """An operation's schema, such as "ts.concat(*parts, axis=)": operands, then settings."""
    definition = cls.get_irdl_definition()
    operands = ["*" * isinstance(kind, VariadicDef) + name for name, kind in definition.operands]
    return f"{cls.name}({', '.join([*operands, *(f'{name}=' for name in definition.properties)])})"


def is_ordered(op: Operation) -> bool:
    """Whether it may raise, print, draw random numbers or never end, in its regions too."""
    return any(
        inner.ORDERED or (isinstance(inner, ops.LoopOp) and not inner.is_counted())
        for inner in op.walk()
        if isinstance(inner, ops.Op)
    )


def identifier(name: str) -> str:
    """A name that both Python and the IR's text accept."""
    cleaned = re.sub(r"[^A-Za-z0-9_]+", "_", name) or "_"
    return f"_{cleaned}" if cleaned[0].isdigit() else cleaned


@dataclass(frozen=True)
class NodeInfo:
    """A read-only description of one operation."""

    node: Operation

    @property
    def settings(self) -> dict[str, Plain]:
        return settings_of(self.node)

    @property
    def schema(self) -> str:
        assert isinstance(self.node, IRDLOperation)
        return schema_of(type(self.node))

    def matches(self, schema: str) -> bool:
        """Whether it has this schema, whose settings may have values, as in `axis=0`."""
        wanted, mine = schema.replace(" ", ""), re.escape(self.schema.replace(" ", ""))
        for name, value in self.settings.items():
            written = re.escape(repr(value).replace(" ", ""))
            mine = mine.replace(f"{name}=", f"{name}=(?:{written})?")
        return re.fullmatch(mine, wanted.replace('"', "'")) is not None

    @property
    def source(self) -> SourcePlace | None:
        return source_place(self.node)

    @property
    def module_path(self) -> str:
        return module_path(self.node)

    @property
    def is_random(self) -> bool:
        """Whether it may draw random numbers. A call may."""
        drawing = ops.DrawingOp, ops.RandomOp, ops.CallOp, ops.CallOutOp
        return any(isinstance(inner, drawing) for inner in self.node.walk())

    @property
    def has_effects(self) -> bool:
        writes = any(isinstance(inner, ops.Op) and inner.WRITES for inner in self.node.walk())
        return writes or is_ordered(self.node)


@dataclass(frozen=True)
class TensorInfo:
    """A description of a tensor value: its dtype, sizes and strides.

    A size is an int, a symbolic expression or None. Strides count elements.
    """

    dtype: str
    sizes: tuple[Dim, ...]
    strides: tuple[int | None, ...]
    # The target decides where a compiled program runs. In a graph every tensor is the host's.
    device: str = "cpu"

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def symbols(self) -> frozenset[str]:
        written = " ".join(size for size in self.sizes if isinstance(size, str))
        return frozenset(re.findall(r"[A-Za-z_]\w*(?![\w(])", written))

    @classmethod
    def of(cls, value: SSAValue) -> "TensorInfo":
        if not isinstance(value.type, TensorType):
            raise GraphError(f"expected a tensor, found {value.type}")
        return cls(value.type.dtype, value.type.dims, tuple(_strides(value)))


def _strides(value: SSAValue) -> list[int | None]:
    assert isinstance(value.type, TensorType)
    op, dims = value.owner, value.type.dims
    if is_allocated(value) or isinstance(op, ops.ContiguousOp | ops.ConstantOp):
        tails = [[d for d in dims[axis + 1 :] if isinstance(d, int)] for axis in range(len(dims))]
        return [
            math.prod(tail) if len(tail) == len(dims) - axis - 1 else None
            for axis, tail in enumerate(tails)
        ]
    if not isinstance(op, ops.TransposeOp | ops.SelectOp | ops.SliceOp):
        return [None] * len(dims)
    strides = _strides(op.source)
    if isinstance(op, ops.TransposeOp):
        return [strides[axis] for axis in op.order.data]
    stride = strides.pop(op.axis.data)
    if isinstance(op, ops.SliceOp):
        step = ops.constant_number(op.step)
        strides.insert(op.axis.data, None if stride is None or step is None else stride * int(step))
    return strides
