"""The C type of each spec, and the table that tells the host how it lies in flat values."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np

from tensorscript.c_library.c_text import Names, identifier, string, word
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.spec_json import Unresolved

DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_FLOATS = {"float16": "uint16_t", "bfloat16": "uint16_t", "float32": "float", "float64": "double"}
_NUMBERS = {"bool": "bool", "int": "int64", "float": "float64"}
_ANY_SIZE, _FIRST_NAMED_SIZE = -1, -2


@dataclass(frozen=True)
class LeafUse:
    """What a method does with one leaf of its arguments."""

    writes_tensor: bool = False
    writes_list: bool = False
    must_be_dense: bool = False
    must_be_apart: bool = False


@dataclass(frozen=True)
class CType:
    """The C type of one spec.

    `spelling` is None for a value that is known when compiling, and takes no memory.
    """

    spelling: str | None
    label: str  # its part in the names of types that hold it
    table: str
    is_number: bool = False

    @property
    def is_pointer(self) -> bool:
        return self.spelling is not None and self.spelling.endswith("*")

    def declare(self, name: str) -> str:
        return f"{self.spelling}{'' if self.is_pointer else ' '}{name}"

    @property
    def pointer(self) -> str:
        """The spelling of a pointer that cannot change it."""
        return f"{self.spelling}const *" if self.is_pointer else f"const {self.spelling} *"


@dataclass
class Site:
    """Where a value enters or leaves a library.

    A type with no name of its own is named after it.
    """

    name: str
    uses: Iterator[LeafUse] = field(default_factory=lambda: repeat(LeafUse()))
    named_sizes: list[str] = field(default_factory=list)
    # Code may tidy a dict without changing it, so the host compares a dict after the call.
    is_in_dict: bool = False

    def within(self, step: str) -> "Site":
        return replace(self, name=f"{self.name}_{step}")

    def next_use(self) -> LeafUse:
        use = next(self.uses)
        if use.writes_list and not self.is_in_dict:
            raise CompileError(
                f"the program changes a list, dict or object in its argument ({self.name}), "
                "which a C caller would not see",
                "Return the new value, or keep it as state. Tensors may be written in place.",
            )
        return use


class Tables:
    """Constant C data. Equal definitions are made once."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str, str], str] = {}

    def add(self, kind: str, members: Sequence[object], brackets: str = "") -> str:
        key = kind, brackets, ", ".join(map(str, members))
        return self._names.setdefault(key, f"table{len(self._names)}")

    def array(self, kind: str, items: Sequence[object]) -> str:
        return self.add(kind, items, "[]") if items else "NULL"

    def layouts(self, leaves: Sequence[specs.Spec]) -> str:
        return self.array("Layout *const", list(map(self._layout, leaves)))

    def _layout(self, leaf: specs.Spec) -> str:
        size = np.dtype(leaf.dtype).itemsize if isinstance(leaf, specs.Tensor) else 0
        item = self._layout(leaf.item) if isinstance(leaf, specs.List) else "NULL"
        return "&" + self.add("Layout", [word_count(leaf), size, item])

    def lines(self) -> list[str]:
        return [
            f"static const {kind} {name}{brackets} = {{{members}}};"
            for (kind, brackets, members), name in self._names.items()
        ]


def word_count(leaf: specs.Spec) -> int:
    return 2 + 2 * len(leaf.dims) if isinstance(leaf, specs.Tensor) else 1


def constant_name(value: Any) -> str:
    return str(value.name if isinstance(value, enum.Enum | Unresolved) else value)


def _enum_name(value: Any) -> str | None:
    if isinstance(value, Unresolved):
        return value.path.replace(":", ".").split(".")[-2]
    return type(value).__name__ if isinstance(value, enum.Enum) else None


def _element(dtype: str) -> tuple[str, dict[str, Any]]:
    family = dtype.rstrip("0123456789")
    if family not in DLPACK_CODES:
        raise CompileError(f"a library cannot take or give a tensor of {dtype}")
    spelling = _FLOATS.get(dtype) or (dtype if dtype == "bool" else f"{dtype}_t")
    return spelling, {"dtype_code": DLPACK_CODES[family], "item_bytes": np.dtype(dtype).itemsize}


class CTypes:
    """Makes the C type of each spec. `declarations` are in an order in which C can read them."""

    def __init__(self, prefix: str, names: Names, tables: Tables) -> None:
        self.declarations: list[str] = []
        self._prefix, self._names, self._tables = prefix, names, tables
        self._declared: dict[tuple[object, ...], str] = {}

    def of(self, spec: specs.Spec, site: Site) -> CType:
        match spec:
            case specs.Never():
                return self._made(spec, "NEVER", None, "never")
            case specs.Constant(value=None):
                return self._made(spec, "NONE", None, "none")
            case specs.Constant():
                name = constant_name(spec.value)
                return self._made(spec, "CONSTANT", None, word(name), name=string(name))
            case specs.Number():
                site.next_use()
                label = _NUMBERS[spec.name]
                spelling, settings = _element(label)
                return self._made(spec, spec.name.upper(), spelling, label, is_number=1, **settings)
            case specs.Text():
                site.next_use()
                return self._made(spec, "TEXT", "const char *", "str")
            case specs.Complex():
                parts = [("real", specs.FLOAT), ("imag", specs.FLOAT)]
                return self._record(spec, "TUPLE", "complex", parts, site)
            case specs.Tensor():
                return self._tensor(spec, site)
            case specs.Tuple(items=(real, imag)) if whole := specs.as_one_tensor(spec):
                label = f"{whole.dtype}_{len(whole.dims)}d"
                return self._record(spec, "TUPLE", label, [("real", real), ("imag", imag)], site)
            case specs.Tuple():
                keys = spec.names or tuple(map(str, range(len(spec.items))))
                label = spec.cls.name if spec.names else site.name
                return self._record(
                    spec, "TUPLE", label, list(zip(keys, spec.items, strict=True)), site
                )
            case specs.Record():
                label = spec.cls.name if spec.container == "object" else site.name
                members = list(zip(map(str, spec.keys), spec.fields, strict=True))
                kind = "TUPLE" if spec.container == "list" else "RECORD"
                return self._record(spec, kind, label, members, site)
            case specs.Cell():
                item = self._column(spec.item, site)
                return self._made(spec, "CELL", item.spelling, item.label, [("", 0, item)])
            case specs.List() | specs.Dict():
                return self._sequence(spec, site)
            case specs.Union():
                return self._union(spec, site)
        raise CompileError(f"a library cannot take or give a {spec}")

    def _made(
        self,
        spec: specs.Spec,
        kind: str,
        spelling: str | None,
        label: str,
        fields: Sequence[tuple[str, object, CType]] = (),
        **settings: object,
    ) -> CType:
        rows = [f"{{{string(name)}, {offset}, {it.table}}}" for name, offset, it in fields]
        members = {
            "kind": f"KIND_{kind}",
            "name": string(str(spec)),
            "size": f"sizeof({spelling})" if spelling else 0,
            "is_tuple": int(isinstance(spec, specs.Tuple) or getattr(spec, "cls", None) == TUPLE),
            "leaf_count": len(spec.leaves),
            "leaves": self._tables.layouts(spec.leaves),
            "field_count": len(rows),
            "fields": self._tables.array("Field", rows),
            **settings,
        }
        table = self._tables.add("Type", [f".{key} = {value}" for key, value in members.items()])
        return CType(spelling, label, f"&{table}", "is_number" in settings)

    def _struct(self, label: str, members: Sequence[str]) -> str:
        key = label, *members
        if key not in self._declared:
            name = self._declared[key] = self._names.new(f"{self._prefix}_{word(label)}")
            body = "".join(f"    {member};\n" for member in members)
            self.declarations.append(f"typedef struct {{\n{body}}} {name};")
        return self._declared[key]

    def _enum(self, label: str, members: Sequence[str]) -> str:
        key = label, tuple(members)
        if key not in self._declared:
            name = self._declared[key] = self._names.new(f"{self._prefix}_{word(label)}")
            body = "".join(f"    {self._names.new(f'{name}_{member}')},\n" for member in members)
            self.declarations.append(f"typedef enum {{\n{body}}} {name};")
        return self._declared[key]

    def _tensor(self, spec: specs.Tensor, site: Site) -> CType:
        use, rank = site.next_use(), len(spec.dims)
        element, settings = _element(spec.dtype)
        if not rank and not use.writes_tensor:
            return self._made(spec, "ELEMENT", element, spec.dtype, is_number=1, **settings)
        label = f"{'mutable_' * use.writes_tensor}{spec.dtype}_{rank}d"
        members = [f"{'' if use.writes_tensor else 'const '}{element} *data"]
        members += [f"int64_t shape[{rank}]", "const int64_t *strides"] if rank else []
        dims = [_dim_code(dim, site.named_sizes) for dim in spec.dims]
        settings |= {"rank": rank, "dims": self._tables.array("Word", dims)}
        settings |= {"is_written": int(use.writes_tensor), "must_be_dense": int(use.must_be_dense)}
        settings["must_be_apart"] = int(use.must_be_apart)
        return self._made(spec, "TENSOR", self._struct(label, members), label, **settings)

    def _record(
        self,
        spec: specs.Spec,
        kind: str,
        label: str,
        members: Sequence[tuple[str, specs.Spec]],
        site: Site,
    ) -> CType:
        parts = [(key, self.of(member, site.within(word(key)))) for key, member in members]
        return self.struct_of(spec, kind, label, parts)

    def struct_of(
        self, spec: specs.Spec, kind: str, label: str, parts: Sequence[tuple[str, CType]]
    ) -> CType:
        local = Names(*(part.spelling or "" for _, part in parts))
        named = [(key, local.new(identifier(key)), part) for key, part in parts]
        members = [part.declare(name) for _, name, part in named if part.spelling]
        struct = self._struct(label, members) if members else None
        fields = [
            (key, f"offsetof({struct}, {name})" if part.spelling else 0, part)
            for key, name, part in named
        ]
        return self._made(spec, kind, struct, word(label), fields)

    def _column(self, item: specs.Spec, site: Site) -> CType:
        if not item.leaves:
            site.next_use()
        return self.of(item, site)

    def _sequence(self, spec: specs.List | specs.Dict, site: Site) -> CType:
        if isinstance(spec, specs.List):
            kind, names, sides = "LIST", ["items"], [self._column(spec.item, site.within("item"))]
        else:
            site = replace(site, is_in_dict=True)
            key = self._column(spec.key, site.within("key"))
            sides = [key, self._column(spec.value, site.within("value"))]
            is_set = spec.cls.name in ("set", "frozenset")
            kind, names = ("SET", ["items"]) if is_set else ("DICT", ["keys", "values"])
            for _ in ("holes", "index"):
                site.next_use()
        shown = list(zip(names, sides, strict=False))
        label = "_".join([*(side.label for _, side in shown), kind.lower()])
        pointers = [f"{it.pointer if it.spelling else 'const void *'}{name}" for name, it in shown]
        struct = self._struct(label, ["int64_t length", *pointers])
        return self._made(spec, kind, struct, label, [("", 0, side) for side in sides])

    def _union(self, spec: specs.Union, site: Site) -> CType:
        site.next_use()
        options = [self.of(option, site) for option in spec.options]
        held = [option for option in options if option.spelling]
        fields: list[tuple[str, object, CType]] = [("", 0, option) for option in options]
        if len(options) == 2 and held and specs.NONE in spec.options:
            pointer = held[0].spelling if specs.TEXT in spec.options else held[0].pointer
            return self._made(spec, "OPTIONAL", pointer, f"optional_{held[0].label}", fields)
        tags = [option.label for option in options]
        if not held:
            classes = (_enum_name(getattr(option, "value", None)) for option in spec.options)
            label = word(next(filter(None, classes), site.name))
            return self._made(spec, "UNION", self._enum(label, tags), label, fields, is_number=1)
        label, local = "_or_".join(tags), Names()
        members = " ".join(f"{it.declare(local.new(identifier(it.label)))};" for it in held)
        struct = self._struct(
            label, [f"{self._enum(f'{label}_is', tags)} is", f"union {{ {members} }} as"]
        )
        fields = [("", f"offsetof({struct}, as)", option) for option in options]
        return self._made(spec, "UNION", struct, label, fields)


def _dim_code(dim: int | str | None, named_sizes: list[str]) -> int:
    if not isinstance(dim, str):
        return _ANY_SIZE if dim is None else dim
    if dim not in named_sizes:
        named_sizes.append(dim)
    return _FIRST_NAMED_SIZE - named_sizes.index(dim)
