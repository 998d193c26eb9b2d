"""The containers in which an exported program takes its arguments and gives its results."""

import collections
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.utils import _pytree as pytree

from tensorscript.frontend.importers.source import FunctionSource, tuple_of

_PLAIN: dict[object, object] = {
    immutable_dict: dict,
    immutable_list: list,
    collections.defaultdict: dict,
}


@dataclass(frozen=True)
class Tree:
    """A container's class, what PyTorch notes of it, and its items. A leaf has no class."""

    cls: Any = None
    context: Any = None
    children: tuple["Tree", ...] = ()

    @staticmethod
    def of_spec(spec: Any) -> "Tree":
        children = tuple(map(Tree.of_spec, spec.children()))
        if spec.type is collections.namedtuple:
            return Tree(spec.context, None, children)
        context = spec.context[1] if spec.type is collections.defaultdict else spec.context
        return Tree(_PLAIN.get(spec.type, spec.type), context, children)

    @staticmethod
    def of_json(node: Mapping[str, Any], named_tuples: Mapping[str, Any]) -> "Tree":
        """Only classes that this process has registered are used. Any other becomes a dict."""
        if (name := node["type"]) is None:
            return Tree()
        children = tuple(Tree.of_json(child, named_tuples) for child in node["children_spec"])
        context, registered = node["context"], pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
        if name == "collections.namedtuple":
            make: Any = collections.namedtuple
            fields = named_tuples[context]["field_names"]
            cls = registered.get(context) or make(context.rpartition(".")[2], fields, rename=True)
            return Tree(cls, None, children)
        if name == "collections.defaultdict":
            return Tree(dict, context["dict_context"], children)
        cls, context = registered.get(name), json.loads(context)
        if cls is not None:
            return Tree(_PLAIN.get(cls, cls), context, children)
        # A dataclass lists its fields, and then those that were None.
        keys = context[0] if context and isinstance(context[0], list) else context
        if not isinstance(keys, list) or len(keys) != len(children):
            raise ValueError(f"it takes or gives a {name}, whose package is not imported")
        return Tree(dict, keys, children)

    @property
    def _is_dict(self) -> bool:
        return self.cls in (dict, collections.OrderedDict)

    def unpack(self, source: FunctionSource, name: str) -> Iterator[str]:
        """Write the lines that take a variable apart, and give the variable of each leaf."""
        if self.cls is None:
            yield name
            return
        if self._is_dict:
            whole = tuple_of(f"{name}[{source.literal(key)}]" for key in self.context)
        elif issubclass(self.cls, tuple | list):
            whole = name
        else:
            whole = f"{source.call(pytree.SUPPORTED_NODES[self.cls].flatten_fn, name)}[0]"
        parts = [source.fresh(f"{name}_{position}") for position in range(len(self.children))]
        source.line(f"{tuple_of(parts)} = {whole}")
        for child, part in zip(self.children, parts, strict=True):
            yield from child.unpack(source, part)

    def packed(self, source: FunctionSource, leaves: Iterator[str]) -> str:
        """The expression that builds the containers around these leaves."""
        if self.cls is None:
            return next(leaves)
        items = [child.packed(source, leaves) for child in self.children]
        if self._is_dict:
            pairs = map("{}: {}".format, map(source.literal, self.context), items)
            display = f"{{{', '.join(pairs)}}}"
            return display if self.cls is dict else source.call(self.cls, display)
        if self.cls in (list, tuple):
            return tuple_of(items) if self.cls is tuple else f"[{', '.join(items)}]"
        if hasattr(self.cls, "_fields"):
            return source.call(self.cls, *items)
        unflatten = source.refer(pytree.SUPPORTED_NODES[self.cls].unflatten_fn, "unflatten")
        return f"{unflatten}([{', '.join(items)}], {source.literal(self.context)})"

    def filled(self, leaves: Iterator[object]) -> Any:
        """The containers themselves, around these values."""
        if self.cls is None:
            return next(leaves)
        items = [child.filled(leaves) for child in self.children]
        if hasattr(self.cls, "_fields"):
            return self.cls(*items)
        return pytree.SUPPORTED_NODES[self.cls].unflatten_fn(items, self.context)
