"""The types of Python values, and how each lies in a graph's flat values, its *leaves*.

A graph knows only numbers, tensors, lists and opaque objects. A spec says how a tuple, a
string, a dict or an object of the user's is spread over them.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from typing import Any, Literal

from tensorscript.ir.dtypes import COMPLEXES, Kind, complex_dtype, numpy_dtype
from tensorscript.ir.signature.class_refs import DICT, LIST, TUPLE, ClassRef

LITERALS = (type(None), bool, int, float, complex, str, bytes, type(...))
# Where the flags begin in the tombstones of a `Dict`.
HOLE_FLAGS = 2
# The class of the `Tuple` that holds a complex tensor's real and imaginary parts.
COMPLEX_TENSOR = ClassRef("numpy:complexfloating")


@dataclass(frozen=True)
class Spec:
    """The type of a Python value, which says how the value is flattened into leaves."""

    @cached_property
    def leaves(self) -> tuple["Spec", ...]:
        """One `Number`, `Tensor`, `Opaque` or `List` of such for each flat value."""
        return tuple(self._leaves())

    def _leaves(self) -> Iterable["Spec"]:
        return (self,)

    def is_subtype_of(self, other: "Spec") -> bool:
        return join(other, self) == other


def leaves_of(specs: Iterable[Spec]) -> list[Spec]:
    return [leaf for spec in specs for leaf in spec.leaves]


@dataclass(frozen=True)
class Never(Spec):
    """No value: the items of an empty list, or the result of a call that always raises."""

    def _leaves(self) -> Iterable[Spec]:
        return ()

    def __str__(self) -> str:
        return "Never"


@dataclass(frozen=True)
class Number(Spec):
    """A Python bool, int or float."""

    name: Literal["bool", "int", "float"]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Complex(Spec):
    """A Python complex number, whose leaves are two floats."""

    def _leaves(self) -> Iterable[Spec]:
        return FLOAT, FLOAT

    def __str__(self) -> str:
        return "complex"


@dataclass(frozen=True)
class Tensor(Spec):
    """A tensor, an array or a NumPy scalar.

    A dimension is a constant, a name that stands for one size throughout a call, or None.
    """

    kind: Kind
    dtype: str
    dims: tuple[int | str | None, ...]

    def __post_init__(self) -> None:
        if self.dtype == "bfloat16":
            numpy_dtype(self.dtype)

    def __str__(self) -> str:
        if self.kind == "scalar":
            return f"np.{self.dtype}"
        dims = ", ".join("?" if dim is None else str(dim) for dim in self.dims)
        return f"{'Tensor' if self.kind == 'torch' else 'ndarray'}[{self.dtype}, ({dims})]"


@dataclass(frozen=True)
class Text(Spec):
    """A string, whose leaf is an int32 vector of code points."""

    def _leaves(self) -> Iterable[Spec]:
        return (Tensor("array", "int32", (None,)),)

    def __str__(self) -> str:
        return "str"


@dataclass(frozen=True)
class Opaque(Spec):
    """An object that the compiler has no type for. Only the interpreter can pass it along."""

    cls: ClassRef

    def __str__(self) -> str:
        return self.cls.name


def same_constant(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    # The repr tells 0.0 from -0.0. Devices and dtypes are values, though not literals.
    by_value = type(first) in LITERALS or type(first).__name__.endswith(
        ("device", "DType", "Unresolved")
    )
    return by_value and repr(first) == repr(second)


@dataclass(frozen=True, eq=False)
class Constant(Spec):
    """One value, known when compiling: None, an enum member, a dtype, a function."""

    value: Any
    # What it joins as, when it meets another value. The front end sets it for staged values.
    wider: Spec | None = field(default=None, compare=False)

    def _leaves(self) -> Iterable[Spec]:
        return ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and same_constant(self.value, other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __str__(self) -> str:
        return "None" if self.value is None else f"Literal[{self.value!r:.60}]"


@dataclass(frozen=True)
class Tuple(Spec):
    """A tuple, named tuple, slice or range. `names` are a named tuple's fields."""

    items: tuple[Spec, ...]
    cls: ClassRef = TUPLE
    names: tuple[str, ...] = ()

    def _leaves(self) -> Iterable[Spec]:
        return leaves_of(self.items)

    def __str__(self) -> str:
        if (whole := as_one_tensor(self)) is not None:
            return str(whole)
        if self == LONG:
            return "int65"
        return self.cls.name if self.names else _subscripted(self.cls.name, self.items)


@dataclass(frozen=True)
class Mutable(Spec):
    """The base of the specs of mutable values.

    `origin` is the front end's note of where such a value is made. It is not part of the type.
    """

    origin: Hashable = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Record(Mutable):
    """A mutable value of fixed structure: an object, or a list or dict with known keys."""

    cls: ClassRef
    container: Literal["object", "list", "dict"]
    keys: tuple[Any, ...]
    fields: tuple[Spec, ...]

    def _leaves(self) -> Iterable[Spec]:
        return leaves_of(self.fields)

    def __str__(self) -> str:
        if self.container == "object":
            return self.cls.name
        if self.container == "list":
            return f"[{', '.join(map(str, self.fields))}]"
        pairs = zip(self.keys, self.fields, strict=True)
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in pairs) + "}"


@dataclass(frozen=True)
class Cell(Mutable):
    """A record's field that is assigned by reference: its columns hold one item."""

    item: Spec

    def _leaves(self) -> Iterable[Spec]:
        return columns(self.item)

    def __str__(self) -> str:
        return str(self.item)


@dataclass(frozen=True)
class List(Mutable):
    """A list or tuple whose length is known only at run time."""

    item: Spec
    cls: ClassRef = LIST

    def _leaves(self) -> Iterable[Spec]:
        return columns(self.item)

    def __str__(self) -> str:
        return f"{self.cls.name}[{self.item}{', ...' if self.cls == TUPLE else ''}]"


@dataclass(frozen=True)
class Dict(Mutable):
    """A dict or set: the columns of its keys and values, in order, its tombstones and a hash index.

    The last two are lists of ints, which a caller passes empty. Compiled code builds the index when
    it finds it empty. Tombstones are entries that have been removed: their list has their number,
    the position of the first live entry, and a flag for each position up to the last tombstone. A
    set's values are None, and in the place of tombstones it has a `set_layout`.
    """

    key: Spec
    value: Spec
    cls: ClassRef = DICT

    def _leaves(self) -> Iterable[Spec]:
        return *columns(self.key), *columns(self.value), List(INT), List(INT)

    def __str__(self) -> str:
        is_set = self.cls.name in ("set", "frozenset")
        return _subscripted(self.cls.name, [self.key] if is_set else [self.key, self.value])


@dataclass(frozen=True)
class Union(Spec):
    """One of several types. Its leaves are an int that picks an option, then every option's.

    The leaves of the other options are undefined.
    """

    options: tuple[Spec, ...]

    def _leaves(self) -> Iterable[Spec]:
        return INT, *leaves_of(self.options)

    def __str__(self) -> str:
        return " | ".join(map(str, self.options))


@dataclass(frozen=True)
class Stream(Spec):
    """A program's result that is a generator. Its leaves are those of the `value` that it returns.

    Its items, and what it is `sent`, cross at each `ts.suspend`.
    """

    item: Spec
    sent: Spec
    value: Spec
    # Whether some calls give a plain `value`, and no generator.
    is_optional: bool = False
    # The entries of the state that it does not read again after an item.
    unread: tuple[str, ...] = ()
    # For the item's leaves, what a signature's fields of these names say of the result's.
    gradient_sources: tuple[int, ...] = ()
    read_only: tuple[int, ...] = ()
    # Whether it may write a PyTorch tensor that it has yielded, stored or been sent.
    writes_items: bool = False
    # Whether what it does depends on the gradient mode that it has set around a yield.
    asks_mode: bool = False

    def _leaves(self) -> Iterable[Spec]:
        return self.value.leaves

    def __str__(self) -> str:
        whole = _subscripted("Generator", [self.item, self.sent, self.value])
        return f"{whole} | {self.value}" if self.is_optional else whole


NEVER, NONE, TEXT, COMPLEX = Never(), Constant(None), Text(), Complex()
BOOL, INT, FLOAT = Number("bool"), Number("int"), Number("float")
SCALARS: dict[type, Spec] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX, str: TEXT}
# An int of 65 bits, such as a 64-bit hash: its low word, signed, and whether it is negative.
LONG = Tuple((INT, BOOL), ClassRef.of(int), ("bits", "negative"))


def scalar_spec(value: object) -> Spec | None:
    """The type of a number or a string."""
    is_long = type(value) is int and (2**63 <= value < 2**64 or -(2**64) <= value < -(2**63))
    return LONG if is_long else SCALARS.get(type(value))


def _subscripted(name: str, items: Iterable[Spec]) -> str:
    return f"{name}[{', '.join(map(str, items)) or '()'}]"


def in_parts(tensor: Tensor) -> Spec:
    """The spec of a tensor whose dtype may be complex."""
    if tensor.dtype not in COMPLEXES:
        return tensor
    part = replace(tensor, dtype=COMPLEXES[tensor.dtype])
    return Tuple((part, part), COMPLEX_TENSOR, ("real", "imag"))


def as_one_tensor(spec: Spec) -> Tensor | None:
    """The inverse of `in_parts`, or None for a spec that is no tensor's."""
    if isinstance(spec, Tuple) and spec.cls == COMPLEX_TENSOR:
        part = spec.items[0]
        return replace(part, dtype=complex_dtype(part.dtype)) if isinstance(part, Tensor) else None
    return spec if isinstance(spec, Tensor) else None


def columns(item: Spec) -> list[Spec]:
    """One list for each of an item's leaves. With none, a list of bools keeps the length."""
    return [List(leaf) for leaf in item.leaves or (BOOL,)]


def members(spec: Spec) -> Iterator[Spec]:
    for name in ("items", "fields", "options", "item", "key", "sent", "value"):
        held = () if isinstance(spec, Constant) else getattr(spec, name, ())
        yield from held if isinstance(held, tuple) else (held,)


def walk(spec: Spec) -> Iterator[Spec]:
    """The spec and all its parts."""
    yield spec
    for part in members(spec):
        yield from walk(part)


def options_of(spec: Spec) -> tuple[Spec, ...]:
    return spec.options if isinstance(spec, Union) else () if spec == NEVER else (spec,)


def widened(spec: Spec) -> Spec:
    """The type of a constant number or string. Any other spec stays as it is."""
    if not isinstance(spec, Constant):
        return spec
    return spec.wider or scalar_spec(spec.value) or spec


def of_any_size(part: Any) -> Any:
    """A spec, or a field of one, with every dimension dynamic."""
    if isinstance(part, Tensor):
        return replace(part, dims=(None,) * len(part.dims))
    if isinstance(part, tuple):
        return tuple(map(of_any_size, part))
    if not isinstance(part, Spec) or isinstance(part, Constant):
        return part
    changed = {f.name: of_any_size(getattr(part, f.name)) for f in fields(part)}
    return replace(part, **changed)


def join_all(specs: Iterable[Spec]) -> Spec:
    return reduce(join, [NEVER, *specs])


def join(first: Spec, second: Spec) -> Spec:
    """The narrowest spec that holds both. The options of `first` keep their positions."""
    if first is second or first == second:
        return first
    options = list(options_of(first))
    for new in options_of(second):
        for position, old in enumerate(options):
            if (merged := _merge(old, new)) is not None:
                options[position] = merged
                break
        else:
            options.append(new)
    return options[0] if len(options) == 1 else Union(tuple(options))


def _join_pairs(first: Iterable[Spec], second: Iterable[Spec]) -> tuple[Spec, ...]:
    return tuple(join(a, b) for a, b in zip(first, second, strict=True))


def content_of(spec: Spec) -> Spec:
    return spec.item if isinstance(spec, Cell) else spec


def as_growable(spec: Spec) -> Spec:
    """The `List` or `Dict` that holds a container of fixed structure, where there is one."""
    if isinstance(spec, Tuple) and spec.cls == TUPLE:
        return List(join_all(map(widened, spec.items)), TUPLE)
    if not isinstance(spec, Record) or spec.container == "object":
        return spec
    values = join_all(widened(content_of(item)) for item in spec.fields)
    if spec.container == "list":
        return List(values, spec.cls, origin=spec.origin)
    return Dict(join_all(map(_key_spec, spec.keys)), values, spec.cls, origin=spec.origin)


def _key_spec(key: Any) -> Spec:
    return Tuple(tuple(map(_key_spec, key))) if type(key) is tuple else widened(Constant(key))


def _merge_tensors(a: Tensor, b: Tensor) -> Spec | None:
    if (a.kind, a.dtype, len(a.dims)) != (b.kind, b.dtype, len(b.dims)):
        return None
    dims = tuple(x if x == y else None for x, y in zip(a.dims, b.dims, strict=True))
    return in_parts(replace(a, dims=dims))


def _merge(a: Spec, b: Spec) -> Spec | None:
    """One spec, not a union, that holds both, if there is one."""
    if a == b:
        return a
    if isinstance(a, Cell) or isinstance(b, Cell):
        cell = a if isinstance(a, Cell) else b
        assert isinstance(cell, Cell)
        return replace(cell, item=join(content_of(a), content_of(b)))
    a, b = widened(a), widened(b)
    if a == b:
        return a
    if INT in (a, b) and LONG in (a, b):
        return LONG
    if (first := as_one_tensor(a)) is not None and (second := as_one_tensor(b)) is not None:
        return _merge_tensors(first, second)
    if getattr(a, "cls", a) != getattr(b, "cls", b):
        return None
    if isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        return replace(a, items=_join_pairs(a.items, b.items))
    if isinstance(a, Record) and isinstance(b, Record) and a.keys == b.keys:
        return replace(a, fields=_join_pairs(a.fields, b.fields))
    both_fixed = isinstance(a, Tuple) and isinstance(b, Tuple)
    a, b = as_growable(a), as_growable(b)
    if isinstance(a, List) and isinstance(b, List):
        item = join(a.item, b.item)
        is_mixed = both_fixed and any(isinstance(part, Union) for part in walk(item))
        return None if is_mixed else replace(a, item=item)
    if isinstance(a, Dict) and isinstance(b, Dict):
        return replace(a, key=join(a.key, b.key), value=join(a.value, b.value))
    return None
