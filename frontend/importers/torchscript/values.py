"""Reads a value that TorchScript holds, such as an attribute or a constant.

PyTorch hands an object or an enumeration's member to Python only if it has the class from which
they were compiled. So those are taken apart by small graphs, which give their plain parts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tensorscript.frontend.importers.attribute_names import python_name
from tensorscript.frontend.importers.torchscript.types import Member, Types, scripted_class

_C: Any = torch._C


@dataclass(frozen=True)
class Access:
    """A way to a value: `build` adds the nodes that give it to a graph, which takes `roots`."""

    build: Callable[[Any], Any]
    kind: Any
    roots: tuple[Any, ...] = ()

    @staticmethod
    def to_constant(node: Any) -> "Access":
        return Access(
            lambda graph: graph.insertNode(graph.createClone(node, lambda it: it)).output(),
            node.output().type(),
        )

    @staticmethod
    def to_object(held: Any) -> "Access":
        kind = held._type()
        return Access(lambda graph: graph.addInput().setType(kind), kind, (held,))

    def then(self, operator: str, kind: Any, *constants: object, name: str = "") -> "Access":
        def build(graph: Any) -> Any:
            node = graph.create(
                operator, [self.build(graph), *map(graph.insertConstant, constants)]
            )
            return graph.insertNode(node.s_("name", name) if name else node).output().setType(kind)

        return Access(build, kind, self.roots)

    def get(self) -> Any:
        graph = _C.Graph()
        graph.registerOutput(self.build(graph))
        return _C._create_function_from_graph("read", graph)(*self.roots)


def is_plain(kind: Any) -> bool:
    """Whether values of this type pass between PyTorch and Python as they are."""
    if kind.kind() == "ClassType":
        return bool(kind.annotation_str.startswith("__torch__.torch.classes."))
    if kind.kind() == "EnumType":
        return scripted_class(kind) is not None
    return all(map(is_plain, kind.containedTypes()))


class Reader:
    """Makes the Python value for each value of one program. An object is made once."""

    def __init__(self, known: Types) -> None:
        self._types = known
        self._objects: dict[int, object] = {}

    def read(self, access: Access) -> object:
        kind, inner = access.kind, access.kind.containedTypes()
        match None if is_plain(kind) else kind.kind():
            case "EnumType":
                name = access.then("prim::EnumName", _C.StringType.get()).get()
                return Member(name, access.then("prim::EnumValue", inner[0]).get())
            case "ClassType":
                return self._object(access)
            case "OptionalType":
                if access.then("aten::__is__", _C.BoolType.get(), None).get():
                    return None
                return self.read(access.then("prim::unchecked_cast", inner[0]))
            case "ListType":
                positions = range(access.then("aten::len", _C.IntType.get()).get())
                return [self.read(access.then("aten::__getitem__", *inner, i)) for i in positions]
            case "DictType":
                keys = access.then("aten::keys", _C.ListType(inner[0])).get()
                return {k: self.read(access.then("aten::__getitem__", inner[1], k)) for k in keys}
            case "TupleType":
                parts = (access.then("prim::TupleIndex", it, i) for i, it in enumerate(inner))
                cls, items = self._types.named_tuple(kind), tuple(map(self.read, parts))
                return items if cls is None else cls(*items)
        return access.get()

    def _object(self, access: Access) -> object:
        address = access.then("prim::id", _C.IntType.get()).get()
        if address not in self._objects:
            made: object = object.__new__(self._types.class_of(access.kind))
            self._objects[address] = made
            for name, kind in fields_of(access.kind):
                value = self.read(access.then("prim::GetAttr", kind, name=name))
                object.__setattr__(made, python_name(name), value)
        return self._objects[address]


def fields_of(kind: Any) -> list[tuple[str, Any]]:
    """A class has the attributes that its `__init__` assigns, in that order."""
    if not kind.containedTypes():
        return []
    graph = _C._create_object_with_type(kind)._get_method("__init__").graph
    assigned = (it for it in graph.findAllNodes("prim::SetAttr") if it.inputsAt(0).type() == kind)
    names = dict.fromkeys(node.s("name") for node in assigned)
    return list(zip(names, kind.containedTypes(), strict=True))
