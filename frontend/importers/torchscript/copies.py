"""The copies that TorchScript makes of the lists, dicts and objects that Python passes to it."""

from typing import Any

from tensorscript.frontend.importers.attribute_names import python_name
from tensorscript.frontend.importers.source import FunctionSource, tuple_of
from tensorscript.frontend.importers.torchscript.semantics import Builtins
from tensorscript.frontend.importers.torchscript.types import Types, is_module_type
from tensorscript.frontend.importers.torchscript.values import fields_of, is_plain


def sharing_name(name: str) -> str:
    """The name of a method's twin that copies nothing, which TorchScript's own calls use."""
    return f"_sharing_{name}"


def is_copied(kind: Any) -> bool:
    if kind.kind() == "ClassType":
        return not is_plain(kind) and not is_module_type(kind)
    is_container = kind.kind() in ("ListType", "DictType", "AnyType")
    return is_container or any(map(is_copied, kind.containedTypes()))


def copied(source: FunctionSource, types: Types, text: str, kind: Any) -> str:
    """An expression for a copy that shares only its tensors with the value."""

    def of(part: str, inner: Any) -> str:
        return copied(source, types, part, inner)

    if not is_copied(kind):
        return text
    inner = kind.containedTypes()
    match kind.kind():
        case "OptionalType":
            return f"(None if {text} is None else {of(text, inner[0])})"
        case "ListType" if is_copied(inner[0]):
            item = source.fresh("item")
            return f"[{of(item, inner[0])} for {item} in {text}]"
        case "ListType":
            return source.call(Builtins.copied_list, text)
        case "DictType":
            key, item = source.fresh("key"), source.fresh("item")
            return f"{{{key}: {of(item, inner[1])} for {key}, {item} in {text}.items()}}"
        case "TupleType":
            items = [of(f"{text}[{at}]", it) for at, it in enumerate(inner)]
            cls = types.named_tuple(kind)
            return tuple_of(items) if cls is None else source.call(cls, *items)
        case "ClassType":
            named = ((python_name(name), it) for name, it in fields_of(kind) if is_copied(it))
            pairs = (f"({name!a}, {of(source.attribute(text, name), it)})" for name, it in named)
            return source.call(Builtins.copied_object, text, *pairs)
    return source.call(Builtins.copied_any, text)
