"""Modules and parameters that a program makes during a call.

Such a module is an object like any of the program's own: its children, parameters and buffers are
plain attributes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state.places import MODULE_TABLES, Place
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import UNBOUND, Instance, Value, python_type
from tensorscript.frontend.lib.python.objects import OWN_CLASS, with_static_name
from tensorscript.frontend.staging.exceptions import Untraceable
from tensorscript.frontend.staging.registry import attribute, from_source, implements, method, raw
from tensorscript.frontend.staging.stage import MISSING, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError

FAMILY = StandInFamily(may_be_probed=False)

_MAKE_IT_BEFORE = "Make it in `__init__`."


@method(nn.Module, "__init__")
@raw
def initialise(module: Instance) -> None:
    containers.set_field(module, "training", True)


def fields_of(module: Instance, cls: type) -> dict[str, Value]:
    """The attributes that hold an object of this class."""
    found = {name: containers.get_field(module, name) for name in containers.field_names(module)}
    return {name: it for name, it in found.items() if issubclass(python_type(it), cls)}


_READINGS: dict[str, Callable[[dict[str, Value]], Value]] = {
    "__len__": len,
    "keys": tuple,
    "values": lambda members: tuple(members.values()),
    "items": lambda members: tuple(members.items()),
    "children": lambda members: tuple({id(it): it for it in members.values()}.values()),
}


def structure(module: Instance, name: str) -> Value:
    """What a method that lists the module's members gives."""
    if name == "__iter__":
        name = "keys" if issubclass(module.cls, nn.ModuleDict) else "values"
    if name not in _READINGS or issubclass(module.cls, nn.ParameterList | nn.ParameterDict):
        raise CompileError(
            f"`{name}` is not supported for a module that is made during the call", _MAKE_IT_BEFORE
        )
    return _READINGS[name](fields_of(module, nn.Module))


@raw
def _as_parameter(x: Tensor) -> Tensor:
    stage().node.known[nn.Parameter, x.parts()[0].value] = True
    return x


@implements(nn.Parameter)
@from_source
def parameter(data: Any = None, requires_grad: bool = True) -> Any:
    # By way of a view, it is a value of its own in every dtype.
    made = (torch.empty(0) if data is None else data)[None].detach()[0]
    return _as_parameter(made.requires_grad_() if requires_grad else made)  # type: ignore[arg-type]


def _class_of(x: Tensor) -> type:
    value = x.parts()[0].value
    if x.is_another:
        return torch.Tensor
    if stage().recall((nn.Parameter, value)) is not MISSING:
        return nn.Parameter
    source = session().outside.source_tensor(value)
    return torch.Tensor if source is None else type(source)


OWN_CLASS[torch.Tensor] = _class_of


@method(nn.Module, "__setattr__")
@raw
def set_attribute(module: Value, name: Value, value: Value, /) -> None:
    def is_parameter(option: Value) -> bool:
        return isinstance(option, Tensor) and issubclass(_class_of(option), nn.Parameter)

    def is_made(option: Value) -> bool:
        return isinstance(option, Instance) and issubclass(option.cls, nn.Module)

    def store(known: str) -> None:
        is_new = isinstance(module, nn.Module) and Place(module, known).get() is UNBOUND
        if is_new and unions.ask(value, is_parameter) is not False:
            raise Untraceable("compiled code cannot add a parameter to a module", _MAKE_IT_BEFORE)
        if isinstance(module, nn.Module) and unions.ask(value, is_made) is not False:
            raise Untraceable(
                "a layer that is made during the call cannot be kept in a module", _MAKE_IT_BEFORE
            )
        attributes.store_attribute(module, known, value)

    with_static_name(name, store)


def _define_registration(function: str, table: str) -> None:
    def register(module: Value, name: Value, value: Value) -> None:
        def store(known: str) -> None:
            if isinstance(module, nn.Module) and known not in vars(module)[table]:
                raise Untraceable(
                    f"compiled code cannot register the new name {known!r}",
                    "Register it in `__init__`, with None or an empty tensor.",
                )
            attributes.store_attribute(module, known, value)

        with_static_name(name, store)

    @method(nn.Module, function)
    @raw
    def by_position_or_name(
        owner: Value, /, name: Value, *args: Value, persistent: Value = True, **named: Value
    ) -> None:
        register(owner, name, (*args, *named.values())[0])

    @attribute(nn.Module, table)
    @raw
    def read_table(module: Value) -> Value:
        # The module's attributes would not follow a change.
        if isinstance(module, Instance) or id(vars(module).get(table)) in session().outside.state:
            raise CompileError(
                f"this use of a module's `{table}` is not supported",
                "Use `getattr` and `setattr` on the module.",
            )
        return attributes.own_attribute(module, table)


for _function, _table in zip(
    ("register_parameter", "register_buffer", "add_module"), MODULE_TABLES, strict=True
):
    _define_registration(_function, _table)


@from_source
def set_mode(module: Any, mode: bool) -> Any:
    module.training = mode
    for child in module.children():
        child.train(mode)
    return module


def convert(module: Instance, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Instance:
    """`module.to(...)`."""
    for child in fields_of(module, nn.Module).values():
        invoke(attributes.get_attribute(child, "to"), *args, **kwargs)
    for name, tensor in fields_of(module, torch.Tensor).items():
        if invoke(attributes.get_attribute(tensor, "to"), *args, **kwargs) is not tensor:
            raise CompileError(
                f"compiled code cannot convert a module's {name}", "Make it with that dtype."
            )
    return module
