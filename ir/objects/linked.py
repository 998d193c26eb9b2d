"""Trees and other linked structures in a result, which leave a graph as rows of pools."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from tensorscript.ir.objects.wrapped_containers import ENTRIES
from tensorscript.ir.signature.class_refs import ClassRef, stand_in

# The one field of a pooled instance.
ROW = "<row>"


class Linked(NamedTuple):
    """A result, with the pools that its nodes are in.

    A pool is the path of a class, the name of an attribute, and that attribute of each row.
    """

    root: Any
    pools: Sequence[tuple[str, str, Any]]
    # What a pool holds for a node that lacks the attribute.
    unset: Any


LINKED = ClassRef.of(Linked)
# By the path of its class and its row.
Nodes = dict[tuple[str, int], Any]


def node(nodes: Nodes, ref: ClassRef, row: int) -> Any:
    """The one object of this row. It is empty until `link` fills it."""
    if (ref.path, row) not in nodes:
        cls: Any = ref.resolve() or stand_in(ref.path, SimpleNamespace)
        nodes[ref.path, row] = cls.__new__(cls)
    return nodes[ref.path, row]


def link(nodes: Nodes, result: Linked) -> Any:
    """Give each node its attributes, and give the root."""
    for path, name, column in result.pools:
        for row, value in enumerate(column):
            is_unset = type(value) is type(result.unset) and value == result.unset
            if (target := nodes.get((path, row))) is None or is_unset:
                continue
            if name == ENTRIES:
                target.update(value)
            elif isinstance(target, SimpleNamespace):
                setattr(target, name, value)
            else:
                object.__setattr__(target, name, value)
    return result.root
