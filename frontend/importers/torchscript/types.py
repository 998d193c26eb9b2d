"""The Python classes and annotations for TorchScript's types."""

import collections
import functools
import numbers
import operator
import re
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tensorscript.frontend.importers.torchscript import autocast
from tensorscript.ir.signature.class_refs import find_imported

_C: Any = torch._C
_JIT: Any = torch.jit
_ANNOTATIONS: dict[str, object] = {
    "TensorType": torch.Tensor,
    "IntType": int,
    "FloatType": float,
    "BoolType": bool,
    "ComplexType": complex,
    "StringType": str,
    "NoneType": types.NoneType,
    "NumberType": numbers.Number,
    "DeviceObjType": torch.device,
    "AnyListType": list,
    "AnyTupleType": tuple,
}
_GENERICS: dict[str, Any] = {"ListType": list, "DictType": dict, "TupleType": tuple}
_LIBRARY_CLASSES: dict[str, type] = {
    "torch.autograd.grad_mode.no_grad": torch.no_grad,
    "torch.amp.autocast_mode.autocast": autocast.Block,
    "torch.cpu.amp.autocast_mode.autocast": autocast.Block,
    "torch.cuda.amp.autocast_mode.autocast": autocast.Block,
}


class Member(NamedTuple):
    """A member of an enumeration whose Python class this process lacks."""

    name: str
    value: int | float | str


def path_of(kind: Any) -> str:
    """The dotted name that a class or a function had in Python."""
    return re.sub(r"^__torch__\.|___torch_mangle_\d+\.", "", kind.annotation_str)


def library_class(kind: Any) -> type | None:
    """PyTorch's own class, where the evaluator knows that better than TorchScript's copy."""
    return _LIBRARY_CLASSES.get(path_of(kind))


def scripted_class(kind: Any) -> type | None:
    """The class of this name that the process has compiled with TorchScript, if any."""
    found: type | None = _JIT._state._get_python_class(kind.annotation_str)
    return found


def is_module_type(kind: Any) -> bool:
    return kind.kind() == "ClassType" and bool(
        _C._create_object_with_type(kind).hasattr("training")
    )


@functools.cache
def exception_class(path: str) -> type[Exception]:
    """The class of this name if it is imported and runs no code of its own, or else a namesake."""
    module, _, name = path.removeprefix("__torch__.").rpartition(".")
    found = find_imported(f"{module or '__main__'}:{name}")
    if not (isinstance(found, type) and issubclass(found, Exception)):
        return type(name, (RuntimeError,), {"__module__": "__torch__"})
    own = {it: vars(Exception)[it] for it in ("__new__", "__init__")}
    if any(isinstance(getattr(found, it), types.FunctionType) for it in own):
        return type(name, (found,), {**own, "__module__": "__torch__"})
    return found


def _field_names(kind: Any) -> list[str]:
    """PyTorch gives a named tuple's fields only in the text of a graph."""
    graph = _C.Graph()
    graph.addInput().setType(kind)
    text = str(graph).partition("NamedTuple(")[2]
    names, depth = [], 0
    for token in re.findall(r"\w+ :|[()]", text):
        depth += (token == "(") - (token == ")")
        if depth == 0 and token != ")":
            names.append(token[:-2])
    return names[: len(kind.elements())]


class Types:
    """The classes of one TorchScript program. `fill` gives a new class its methods."""

    def __init__(self, fill: Callable[[type, Any], None]) -> None:
        self._fill = fill
        self._classes: dict[str, type] = {}

    def class_of(self, kind: Any, bases: tuple[type, ...] = ()) -> type:
        if not bases and (known := scripted_class(kind)) is not None:
            return known
        if (key := kind.annotation_str) not in self._classes:
            module, _, name = f"__torch__.{path_of(kind)}".rpartition(".")
            self._classes[key] = type(name, bases, {"__module__": module})
            self._fill(self._classes[key], kind)
        return self._classes[key]

    def named_tuple(self, kind: Any) -> type | None:
        if not (key := kind.annotation_str).startswith("__torch__"):
            return None
        if key not in self._classes:
            module, _, name = f"__torch__.{path_of(kind)}".rpartition(".")
            make: Any = collections.namedtuple
            self._classes[key] = make(name, _field_names(kind), rename=True, module=module)
        return self._classes[key]

    def annotation(self, kind: Any) -> Any:
        name = kind.kind()
        if name in ("ClassType", "EnumType"):
            is_plain = name == "ClassType" and not is_module_type(kind)
            return scripted_class(kind) or (self.class_of(kind) if is_plain else Any)
        if name in ("OptionalType", "UnionType"):
            options = [self.annotation(option) for option in kind.containedTypes()]
            options += [types.NoneType] * (name == "OptionalType")
            return Any if Any in options else functools.reduce(operator.or_, options)
        if name in _GENERICS:
            return _GENERICS[name][tuple(map(self.annotation, kind.containedTypes()))]
        return _ANNOTATIONS.get(name, Any)
