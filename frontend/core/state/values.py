"""The values that the evaluator has beside static objects, staged numbers and tensors.

A tuple or slice is the Python object, whatever it holds. Lists, dicts and objects that the
program makes live on a virtual heap, and reach the graph only as far as they must.
"""

import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, ClassVar, TypeAlias, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.frontend.core.state.places import DEAD as DEAD
from tensorscript.frontend.core.state.places import UNBOUND as UNBOUND
from tensorscript.frontend.core.state.places import Marker as Marker
from tensorscript.frontend.core.state.places import unwrap_script as unwrap_script
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Bool, Float, FloatLike, Int, IntLike, Staged
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.stage import tick
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.staging.wide import Formula, Long
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef

if TYPE_CHECKING:
    from tensorscript.frontend.syntax.source.definitions import Definition

# Whatever an expression gives. A static value is the program's own Python object, of any class,
# so code narrows this with `isinstance` to a `Staged`, a `Bundle` or a `HeapObject`.
Value: TypeAlias = object
T = TypeVar("T")


def expect(cls: type[T], value: Value) -> T:
    """The value, which the evaluator itself has made as an object of this class."""
    assert isinstance(value, cls), f"expected a {cls.__name__}, not a {type(value).__name__}"
    return value


@dataclass(frozen=True)
class Unusable:
    """A value that a join could not express. Only reading it is an error."""

    reason: str
    hint: str = ""
    # Set for an iterator that was consumed as a whole. Those of this origin must be stepped.
    iterator_origin: Hashable = None
    # Set for objects that refer to each other in a ring. They can pass once they are pooled.
    ring_origins: tuple[Hashable, ...] = ()


class Text(Staged):
    """A string that comes at run time, as int32 code points."""

    def __init__(self, codes: Tensor) -> None:
        self.codes = codes
        self.born = tick()


class Opaque(Staged):
    """A Python object that the graph only carries."""

    def __init__(self, value: SSAValue, cls: ClassRef) -> None:
        self.value, self.cls = value, cls
        self.born = tick()


class Union(Staged):
    """A value of one of several types: `options[tag]`.

    A path may have ruled some out: see `heap.live_options`.
    """

    def __init__(self, tag: Int, options: tuple[Value, ...]) -> None:
        self.tag, self.options = tag, options
        self.born = tick()


CROSSING_BUNDLES: dict[ClassRef, type["Bundle"]] = {}


@dataclass(frozen=True, eq=False)
class Bundle:
    """An immutable group of values, which joins part by part.

    To a program its class is `STANDS_FOR`.
    """

    STANDS_FOR: ClassVar[type] = object
    # The name of its spec, if it can be an argument or a result.
    CROSSES_AS: ClassVar[ClassRef | None] = None
    # Whether it is a tensor, so that a stand-in is called for each type that a part may have.
    IS_TENSOR: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if cls.CROSSES_AS is not None:
            CROSSING_BUNDLES[cls.CROSSES_AS] = cls

    def parts(self) -> tuple[Value, ...]:
        return tuple(getattr(self, part.name) for part in fields(self))


@dataclass(frozen=True, eq=False)
class Complex(Bundle):
    """A complex number, whose parts may be staged."""

    STANDS_FOR: ClassVar[type] = complex
    real: FloatLike
    imag: FloatLike


@dataclass(frozen=True, eq=False)
class Range(Bundle):
    """A `range`, whose bounds and step may be staged."""

    STANDS_FOR: ClassVar[type] = range
    CROSSES_AS: ClassVar[ClassRef] = ClassRef.of(range)
    start: IntLike
    stop: IntLike
    step: IntLike


@dataclass(frozen=True, eq=False)
class Closure(Bundle):
    """A function. `cells` has a cell, ours or Python's, for each free name of the definition."""

    STANDS_FOR: ClassVar[type] = types.FunctionType
    definition: "Definition"
    cells: tuple[Value, ...]
    defaults: tuple[Value, ...]
    keyword_defaults: tuple[tuple[str, Value], ...]


@dataclass(frozen=True, eq=False)
class BoundMethod(Bundle):
    """A function that is bound to its receiver."""

    STANDS_FOR: ClassVar[type] = types.MethodType
    function: Value
    receiver: Value


@dataclass(frozen=True, eq=False)
class Super(Bundle):
    """What `super()` gives: the receiver, with look-ups that start behind the class `after`."""

    after: type
    receiver: Value


@dataclass(frozen=True, eq=False)
class BuiltinMethod:
    """A method that a class defines in C, or that a registered implementation stands in for."""

    owner: type
    name: str
    implementations: tuple[Callable[..., Value], ...]


@dataclass(eq=False)
class HeapObject:
    """A mutable object. `initial` holds its first fields, and each path has its own writes.

    `origin` names where it was made, and is the same when evaluation starts again.
    """

    cls: type
    origin: Hashable
    initial: dict[str, Value] = field(default_factory=dict)
    born: int = field(default_factory=tick)
    # It was rebuilt from leaves, or taken apart into them. See `identity`.
    is_copy: bool = False
    was_moved: bool = False


class Instance(HeapObject):
    """An object with attributes. Closure cells, iterators and exceptions are instances too."""


# The one field of a container.
CONTENT = "<content>"


class ListObject(HeapObject):
    """A list, or a tuple of run-time length. Its content is a tuple or a `RunTimeList`."""


class DictObject(HeapObject):
    """A dict or set. Its content is a dict with static keys, never changed, or a `RunTimeDict`."""


class Variables(HeapObject):
    """The local variables of one call."""


@dataclass(frozen=True, eq=False)
class RunTimeDict:
    """The content of a dict or set whose keys come at run time, laid out as `specs.Dict` says."""

    spec: specs.Dict
    keys: RunTimeList
    values: RunTimeList
    holes: RunTimeList
    index: RunTimeList


@dataclass(frozen=True, eq=False)
class Boxed:
    """A field that other references to its object share: a run-time list of one item."""

    box: RunTimeList


_STAGED_TYPES: dict[type, type] = {Float: float, Bool: bool, Text: str}
_STAGED_TYPES |= dict.fromkeys([Int, Long, Formula], int)


def python_type(value: Value) -> type:
    """What `type(value)` is in the program. The value is not a union."""
    cls = type(value)
    if cls in _STAGED_TYPES:
        return _STAGED_TYPES[cls]
    if isinstance(value, Tensor):
        if value.kind == "scalar":
            return np.dtype(value.dtype).type
        found: type = sys.modules["torch"].Tensor if value.kind == "torch" else np.ndarray
        return found
    if isinstance(value, HeapObject):
        return value.cls
    if isinstance(value, Bundle) and value.STANDS_FOR is not object:
        return value.STANDS_FOR
    if isinstance(value, Opaque):
        return value.cls.resolve() or object
    return sys.modules["torch"].Size if cls is Size else cls


def type_name(value: Value) -> str:
    return python_type(value).__name__


def is_static(value: Value) -> bool:
    """Whether the value is the very object that Python would have, all the way down."""
    if isinstance(value, tuple):
        return all(map(is_static, value))
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    return not isinstance(value, Staged | Bundle | HeapObject | BuiltinMethod)


def tuple_like(cls: type, items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple of this class, without running the class's own code."""
    if cls is tuple:
        return tuple(items)
    if ClassRef.of(cls).path == "torch:Size":
        return Size(items)
    return cls(tuple(items)) if hasattr(cls, "n_sequence_fields") else tuple.__new__(cls, items)


def map_tuple(function: Callable[[Value], Value], value: tuple[Value, ...]) -> tuple[Value, ...]:
    items = [function(item) for item in value]
    # Some classes, such as that of `sys.version_info`, make no more objects.
    if hasattr(value, "n_sequence_fields") and all(map(operator.is_, items, value)):
        return value
    return tuple_like(type(value), items)
