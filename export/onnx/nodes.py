"""ONNX nodes while a model is being built: unnamed, shared where equal, and cheap to drop."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from xdsl.ir import Operation

from tensorscript.ir.text.labels import printable
from tensorscript.ir.types import Dim

# A Python number takes the dtype of the value that it meets.
Operand: TypeAlias = "Value | bool | int | float"
# A list of ints is an int64 vector, and None leaves an optional input out.
Input: TypeAlias = "Value | list[int] | None"

# ONNX Runtime has no `Where` for these. Each goes through a dtype that keeps its bits.
_WHERE_THROUGH = {"bool": "uint8", "int16": "int32", "uint16": "int32", "uint64": "int64"}
# These take bfloat16 in every runtime. Any other operator moves it as float32.
_TAKE_BFLOAT16 = frozenset(
    {
        "Cast",
        "Concat",
        "Gather",
        "Identity",
        "Reshape",
        "Shape",
        "Slice",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)


def element_type(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def held_dtype(dtype: str) -> str:
    """The dtype in which a sequence holds such items. No operator on sequences takes bfloat16."""
    return "float32" if dtype == "bfloat16" else dtype


@dataclass(frozen=True)
class Type:
    """A tensor, or a sequence of such. `dims` is None where even the rank is not known."""

    dtype: str
    dims: tuple[Dim, ...] | None = None
    sequence: bool = False
    optional: bool = False

    def proto(self) -> onnx.TypeProto:
        dims = self.dims and tuple(printable(d) if isinstance(d, str) else d for d in self.dims)
        dtype = held_dtype(self.dtype) if self.sequence else self.dtype
        found = onnx.helper.make_tensor_type_proto(element_type(dtype), dims)
        if self.sequence:
            found = onnx.helper.make_sequence_type_proto(found)
        return onnx.helper.make_optional_type_proto(found) if self.optional else found


def _operator(
    op_type: str, dtype: str | None = None, *, reflected: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        pair = self, self.like(other)
        return self.build.op(op_type, *(pair[::-1] if reflected else pair), dtype=dtype)

    return apply


@dataclass(eq=False)
class Value:
    """A node's output, a graph's input, or a constant, which has an `array` and no scope."""

    build: "Nodes"
    type: Type
    scope: "Scope | None" = None
    node: "Node | None" = None
    array: NDArray[Any] | None = None
    name: str = ""
    # False where a runtime may work it out as it loads the model, from constants and shapes.
    varies: bool = False

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def number(self) -> Any:
        """The one element of a constant, or None."""
        return self.array.item() if self.array is not None and self.array.size == 1 else None

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.build.constant(other, self.dtype)

    def apply(self, op_type: str, *others: Input, **attributes: Any) -> "Value":
        return self.build.op(op_type, self, *others, **attributes)

    def cast(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        if self.array is not None:
            with np.errstate(all="ignore"):
                return self.build.constant(self.array.astype(dtype))
        return self.build.op("Cast", self, dtype=dtype, to=element_type(dtype))

    def shape(self, **span: Any) -> "Value":
        return self.build.op("Shape", self, dtype="int64", **span)

    def size(self, axis: int) -> "Value":
        return self.shape(start=axis, end=axis + 1).apply("Squeeze", [0])

    def reshape(self, shape: "Value | list[int]") -> "Value":
        has_zero = isinstance(shape, Value) or 0 in shape
        return self.apply("Reshape", shape, **({"allowzero": 1} if has_zero else {}))

    def unsqueeze(self, *axes: int) -> "Value":
        if self.array is not None:
            return self.build.constant(np.expand_dims(self.array, axes))
        return self.apply("Unsqueeze", list(axes)) if axes else self

    def transpose(self, order: Sequence[int]) -> "Value":
        unchanged = list(order) == sorted(order)
        return self if unchanged else self.apply("Transpose", perm=tuple(order))

    def where(self, chosen: Operand, otherwise: Operand, dtype: str | None = None) -> "Value":
        """Choose by this condition. `dtype` is for two Python numbers."""
        dtype = dtype or next(v.dtype for v in (chosen, otherwise) if isinstance(v, Value))
        choices = [
            v if isinstance(v, Value) else self.build.constant(v, dtype)
            for v in (chosen, otherwise)
        ]
        through = _WHERE_THROUGH.get(dtype, dtype)
        picked = self.build.op("Where", self, *(v.cast(through) for v in choices), dtype=through)
        return picked.cast(dtype)

    def rounded(self) -> "Value":
        """The value, rounded to its dtype.

        ONNX Runtime keeps float16 as float32 between operators, but not across these two.
        """
        if self.dtype != "float16" or self.array is not None:
            return self
        return self.unsqueeze(0).apply("Squeeze", [0])

    def plus_zero(self) -> "Value":
        """The value plus zero, which turns -0.0 into 0.0. ONNX Runtime would drop an `Add` of 0."""
        return self.apply("Sum", self.like(0))

    def __truediv__(self, other: Operand) -> "Value":
        """On integers it truncates. ONNX Runtime would rewrite `1 / a * b` as `b / a`."""
        divisor = self.like(other)
        if self.array is None or self.number != 1:
            return self.apply("Div", divisor)
        if not self.is_float:
            return abs(divisor).equals(self).cast(self.dtype) * divisor
        inverse = divisor.apply("Reciprocal")
        return inverse * self if self.array.ndim else inverse

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return 0 - self if self.dtype.startswith("u") else self.apply("Neg")

    def __abs__(self) -> "Value":
        return self.apply("Abs")

    def __invert__(self) -> "Value":
        negated = self.made_by("Not")
        return negated[0] if negated else self.apply("Not")

    def made_by(self, op_type: str) -> "Sequence[Value]":
        """The inputs of its node, if that is of this type."""
        if self.node is None or self.node.op_type != op_type:
            return []
        return list(filter(None, self.node.inputs))

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    # It takes the sign of the divisor.
    __mod__ = _operator("Mod")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __lt__, __le__ = _operator("Less", "bool"), _operator("LessOrEqual", "bool")
    __gt__, __ge__ = _operator("Greater", "bool"), _operator("GreaterOrEqual", "bool")
    equals, maximum, minimum = _operator("Equal", "bool"), _operator("Max"), _operator("Min")


@dataclass(eq=False)
class Node:
    """One use of an ONNX operator, with its inputs, attributes and outputs."""

    op_type: str
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    origin: Operation | None
    domain: str = ""
    # What its name says in place of its type.
    label: str = ""
    outputs: list[Value] = field(default_factory=list)

    def subgraphs(self) -> list["Scope"]:
        return [found for found in self.attributes.values() if isinstance(found, Scope)]

    def varies(self) -> bool:
        if self.op_type in ("Loop", "Shape", "Size"):
            return self.op_type == "Loop"
        return any(value.varies for value in self.inputs if value)


@dataclass(eq=False)
class Scope:
    """A graph, or the body of a branch or a loop."""

    parent: "Scope | None"
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[tuple[Value, Type]] = field(default_factory=list)
    made: dict[Hashable, Value] = field(default_factory=dict)


class Nodes:
    """Adds nodes to the current scope, on behalf of the operation `origin`."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.scope = self._main = Scope(None)
        self.origin: Operation | None = None
        self._constants: dict[Hashable, Value] = {}

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        saved = self.scope, self.origin
        self.scope = scope
        yield scope
        self.scope, self.origin = saved

    def outermost(self) -> AbstractContextManager[Scope]:
        return self.inside(self._main)

    def input(self, found: Type, name: str = "") -> Value:
        value = Value(self, found, self.scope, name=name, varies=True)
        self.scope.inputs.append(value)
        return value

    def constant(self, contents: Any, dtype: str | None = None) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(contents, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            name = "str" if array.dtype.kind == "U" else array.dtype.name
            self._constants[key] = Value(self, Type(name, array.shape), array=array)
        return self._constants[key]

    def node(
        self, op_type: str, inputs: Sequence[Input], types: Sequence[Type], **attributes: Any
    ) -> Node:
        """Add a node that is never shared."""
        node = Node(op_type, list(map(self._value, inputs)), attributes, self.origin)
        varies = node.varies()
        node.outputs = [Value(self, found, self.scope, node, varies=varies) for found in types]
        self.scope.nodes.append(node)
        return node

    def op(
        self,
        op_type: str,
        *inputs: Input,
        dtype: str | None = None,
        sequence: bool = False,
        **attributes: Any,
    ) -> Value:
        """The one output of a pure operator, by default with its first input's dtype."""
        values = tuple(map(self._value, inputs))
        dtype = dtype or next(filter(None, values)).dtype
        if dtype == "bfloat16" and op_type not in _TAKE_BFLOAT16:
            values = tuple(
                v.cast(held_dtype(v.dtype)) if v and not v.type.sequence else v for v in values
            )
            if not sequence:
                return self.op(op_type, *values, dtype="float32", **attributes).cast(dtype)
        key = op_type, values, *attributes.items()
        scope: Scope | None = self.scope
        while scope is not None:
            if key in scope.made:
                return scope.made[key]
            scope = scope.parent
        found = Type(dtype, sequence=sequence)
        made = self.scope.made[key] = self.node(op_type, values, [found], **attributes).outputs[0]
        return made

    def _value(self, given: Input) -> Value | None:
        return self.constant(given, "int64") if isinstance(given, list) else given

    def vector(self, *numbers: Value | int) -> Value:
        """An int64 vector of ints and scalars."""
        known = [number.number if isinstance(number, Value) else number for number in numbers]
        if None not in known:
            return self.constant(known, "int64")
        return self.concat([self._as_vector(number) for number in numbers], 0)

    def _as_vector(self, number: Value | int) -> Value:
        if not isinstance(number, Value):
            return self.constant([number], "int64")
        if (squeezed := number.made_by("Squeeze")) and squeezed[0].made_by("Shape"):
            return squeezed[0]
        # Beside its scalar, it is not made again on each trip of an inner loop.
        with self.inside(number.scope or self.scope):
            return number.unsqueeze(0)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def iota(self, length: Value) -> Value:
        return self.op("Range", length.like(0), length, length.like(1))

    def branch(
        self, condition: Value, *sides: Callable[[], Sequence[Value]], types: Sequence[Type]
    ) -> list[Value]:
        """An `If` whose two sides the functions build."""
        if self.scope is not self._main and not condition.varies:
            # ONNX Runtime loses values, or crashes, when it folds an inner `If` away.
            condition = condition & self._true_at_run_time
        scopes = []
        for side in sides:
            with self.inside(Scope(self.scope)) as scope:
                scope.outputs = list(zip(side(), types, strict=True))
            scopes.append(scope)
        return self.node(
            "If", [condition], types, then_branch=scopes[0], else_branch=scopes[1]
        ).outputs

    @cached_property
    def _true_at_run_time(self) -> Value:
        """The result of a loop, which is never folded."""
        one, true = self.constant(1, "int64"), self.constant(True)
        with self.outermost():
            return self.loop(one, true, [(true, BOOL_SCALAR)], lambda _, same: [true, same])[0]

    def loop(
        self,
        trips: Value | None,
        go: Value,
        carried: Sequence[tuple[Value, Type]],
        body: Callable[..., Sequence[Value]],
        scanned: Sequence[Type] = (),
    ) -> list[Value]:
        """A `Loop`. From the trip and the carried values, `body` builds: go, carried, scanned."""
        types = [found for _, found in carried]
        with self.inside(Scope(self.scope)) as scope:
            trip, _, *values = map(self.input, [INT_SCALAR, BOOL_SCALAR, *types])
            scope.outputs = list(
                zip(body(trip, *values), [BOOL_SCALAR, *types, *scanned], strict=True)
            )
        results = [*types, *(Type(found.dtype) for found in scanned)]
        return self.node("Loop", [trips, go, *(v for v, _ in carried)], results, body=scope).outputs


INT_SCALAR, BOOL_SCALAR = Type("int64", ()), Type("bool", ())
