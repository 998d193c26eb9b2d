"""Keeps a translated module in step with the `ScriptModule` that it was made from.

The two share their tensors. Any other attribute is copied, in whichever direction it has changed.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from tensorscript.frontend.importers.attribute_names import python_name
from tensorscript.frontend.importers.torchscript.types import scripted_class
from tensorscript.ir.signature import specs

_ORIGIN = "_torchscript_origin"
# By the address of TorchScript's object, which the module keeps alive.
MODULES: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()


class LiveModule(nn.Module):
    """A translated module whose assignments reach its origin."""

    def __setattr__(self, name: str, value: Any) -> None:
        origin = vars(self).get(_ORIGIN)
        if origin is not None and name in origin.names:
            origin.held.setattr(origin.names[name], value)
        _store(self, name, value) if name in self._parameters else super().__setattr__(name, value)


class Origin:
    """The TorchScript object behind a module, and its attributes that Python can hold.

    `writes` counts the calls that have changed a list or an object in place. Assigning it hands
    those back.
    """

    def __init__(self, module: nn.Module, held: Any, names: dict[str, str]) -> None:
        vars(self).update(writes=0, module=module, held=held, names=names)

    module: nn.Module
    held: Any
    # TorchScript's name for each attribute, by Python's.
    names: dict[str, str]
    writes: int

    def __setattr__(self, name: str, value: int) -> None:
        vars(self)[name] = value
        for origin in origins_in(self.module):
            for ours, theirs in origin.names.items():
                origin.held.setattr(theirs, getattr(origin.module, ours))

    def parts(self) -> Iterator[object]:
        """The containers and objects in the attributes."""
        pending = [getattr(self.module, name) for name in self.names]
        while pending:
            if (inner := _contents(value := pending.pop())) is not None:
                yield value
                pending += inner

    @staticmethod
    def follow(module: nn.Module) -> None:
        """Take over what has changed in the origins of the module and of its children."""
        for origin in origins_in(module):
            for ours, theirs in origin.names.items():
                value = origin.held.getattr(theirs)
                if not _same(value, getattr(origin.module, ours)):
                    _store(origin.module, ours, value)


def attach(module: nn.Module, held: Any, kinds: dict[str, Any]) -> None:
    names = {python_name(name): name for name, kind in kinds.items() if _crosses(kind)}
    vars(module)[_ORIGIN] = Origin(module, held, names)


def origins_in(module: nn.Module) -> list[Origin]:
    return [vars(it)[_ORIGIN] for it in module.modules() if _ORIGIN in vars(it)]


def _crosses(kind: Any) -> bool:
    if kind.kind() in ("ClassType", "EnumType") and scripted_class(kind) is None:
        return False
    return all(map(_crosses, kind.containedTypes()))


def _store(module: nn.Module, name: str, value: Any) -> None:
    tables: list[Any] = [module._parameters, module._buffers]
    next((table for table in tables if name in table), vars(module))[name] = value


def _contents(value: object) -> list[object] | None:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    is_object = torch.jit._state._get_script_class(type(value)) is not None  # type: ignore
    return list(vars(value).values()) if is_object and not hasattr(value, "_value_") else None


def _same(first: object, second: object) -> bool:
    if first is second or specs.same_constant(first, second):
        return True
    ours, theirs = _contents(first), _contents(second)
    if ours is None or theirs is None:
        return False
    return len(ours) == len(theirs) and all(map(_same, ours, theirs))
