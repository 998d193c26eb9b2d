"""Calling an `nn.Module`, with its hooks, and looking into its containers."""

from collections.abc import Callable, ItemsView, KeysView, ValuesView
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.fx.graph_module import _WrappedCall

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.objects import containers, operators
from tensorscript.frontend.core.state import readings
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Instance, is_static, python_type
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.python.lists import with_int_slice
from tensorscript.frontend.lib.torch.nn import made_modules
from tensorscript.frontend.staging.arithmetic import wrap_index
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.numbers import min_int, select
from tensorscript.frontend.staging.registry import from_source, method, raw
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.placement import is_for_gpu

FAMILY = StandInFamily(may_be_probed=False, guards_modules=True)

_LISTS = (nn.Sequential, nn.ModuleList, nn.ParameterList)
_DICTS = (nn.ModuleDict, nn.ParameterDict)
_WALKS = ("modules", "children", "parameters", "buffers")


def _hooks(module: nn.Module, kind: str) -> tuple[tuple[Any, bool], ...]:
    """Each hook, and whether it takes keyword arguments."""
    watch = session().outside.watch_table
    tables, with_names = [watch(torch.nn.modules.module, f"_global_{kind}")], ()
    if not isinstance(module, Instance):
        tables.append(watch(module, f"_{kind}"))
        with_names = getattr(module, f"_{kind}_with_kwargs")
    return tuple((hook, key in with_names) for table in tables for key, hook in table.items())


@method(nn.Module, "__call__")
@from_source
def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    for hook, takes_names in _hooks(module, "forward_pre_hooks"):
        changed = hook(module, args, kwargs) if takes_names else hook(module, args)
        if changed is not None and takes_names:
            args, kwargs = changed
        elif changed is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result = module.forward(*args, **kwargs)
    for hook, takes_names in _hooks(module, "forward_hooks"):
        changed = hook(module, args, kwargs, result) if takes_names else hook(module, args, result)
        if changed is not None:
            result = changed
    return result


@method(_WrappedCall, "__call__")
@from_source
def call_graph_module(self: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An FX module's call, without the handler that prints its generated source."""
    if self.cls_call is not None:
        return self.cls_call(module, *args, **kwargs)
    return super(self.cls, module).__call__(*args, **kwargs)


def _inspect(module: nn.Module, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a method that only reads the module's structure, which the graph then depends on."""
    if isinstance(module, Instance):
        return made_modules.structure(module, function.__name__)
    outside = session().outside
    known = stand_ins.concrete_arguments(args, kwargs)
    if known is None:
        raise NeedsStatic(f"the argument of {function.__name__}")
    tables = ["_modules"]
    if any(word in function.__name__ for word in ("parameter", "buffer")) or isinstance(
        module, nn.ParameterList | nn.ParameterDict
    ):
        _require_no_assigned_tensors(module)
        tables += ["_parameters", "_buffers"]
    for member in module.modules():
        # TorchScript's tables are fixed.
        for table in () if isinstance(member, torch.jit.ScriptModule) else tables:
            outside.watch_table(member, table)
    found = stand_ins.run_now(function, [module, *known[0]], known[1])
    is_view = isinstance(found, KeysView | ValuesView | ItemsView)
    return outside.lift(tuple(found) if is_view else found, is_watched=True)


def _require_no_assigned_tensors(module: nn.Module) -> None:
    for entry in session().speculation.state.values():
        if (place := entry.place) and any(
            place.owner is it and (place.name in it._buffers or place.name in it._parameters)
            for it in module.modules()
        ):
            raise CompileError(
                f"cannot list the module's tensors, because the program assigns {entry.name}",
                "Update it in place, with `copy_`, or read the tensors by name.",
            )


def _reading(function: Callable[..., Any], *, as_iterator: bool) -> Callable[..., Any]:
    @raw
    def read(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        found = _inspect(module, function, *args, **kwargs)
        return invoke(iter, found) if as_iterator else found

    return read


def _register(
    owners: tuple[type, ...], names: tuple[str, ...], *, as_iterator: bool = False
) -> None:
    for owner in owners:
        for name in names:
            method(owner, name)(_reading(getattr(owner, name), as_iterator=as_iterator))


_register((nn.Module,), (*_WALKS, *(f"named_{name}" for name in _WALKS)), as_iterator=True)
_register((nn.Module,), ("get_submodule", "get_parameter", "get_buffer"))
_register((*_LISTS, *_DICTS), ("__iter__",), as_iterator=True)
_register((*_LISTS, *_DICTS), ("__len__",))
_register(_DICTS, ("keys", "values", "items"))


def _sliced(module: Any, owner: Any, span: slice) -> Any:
    """Each value of a bound that is not known gets its own branch, and its own container."""
    if not is_static(span.step):
        raise NeedsStatic("the step of a slice of modules")
    length = _inspect(module, owner.__len__)
    # Only a backward slice can have a bound before the first member.
    lowest = -1 if (span.step or 1) < 0 else 0

    def for_each_value(bound: Any, use: Callable[[Any], Any]) -> Any:
        if is_static(bound):
            return use(bound)
        place = select(bound < 0, min_int(bound, 0) + length, bound)

        def starting_at(first: int) -> Any:
            known = first if first >= 0 else -length - 1
            is_this = first == length + lowest or place <= first
            return either(is_this, lambda: use(known), lambda: starting_at(first + 1))

        return starting_at(lowest)

    def between(start: Any, stop: Any) -> Any:
        return _inspect(module, owner.__getitem__, slice(start, stop, span.step))

    return for_each_value(
        span.start, lambda start: for_each_value(span.stop, partial(between, start))
    )


@method(_LISTS, "__getitem__")
@raw
def list_item(module: Any, key: Any) -> Any:
    owner: Any = next(base for base in _LISTS if issubclass(python_type(module), base))
    if isinstance(key, slice):
        return with_int_slice(key, lambda span: _sliced(module, owner, span))
    members = _inspect(module, owner.__iter__)
    index = wrap_index(operators.as_index(key), len(members), "the index is out of range")
    return containers.pick(members, index)


@from_source
def _search(members: Any, key: Any) -> Any:
    for name, member in members:
        if name == key:
            return member
    raise KeyError(key)


def _named_members(module: Any) -> Any:
    return _inspect(
        module, next(base for base in _DICTS if issubclass(python_type(module), base)).items
    )


@method(_DICTS, "__getitem__")
@raw
def dict_item(module: Any, key: Any) -> Any:
    return unions.split(key, lambda name: invoke(_search, _named_members(module), name))


@method(_DICTS, "__contains__")
@raw
def dict_contains(module: Any, key: Any) -> Any:
    return operators.contains(tuple(name for name, _ in _named_members(module)), key)


@method(nn.Module, "eval")
def keep_evaluating(module: nn.Module | Instance) -> object:
    return keep_mode(module, False)


@method(nn.Module, "train")
def keep_mode(module: nn.Module | Instance, mode: bool = True) -> object:
    if isinstance(module, Instance):
        return made_modules.set_mode(module, mode)
    if any(member.training != mode for member in module.modules()):
        raise CompileError(
            "compiled code cannot change a module's mode", "Call `eval()` before compiling."
        )
    session().outside.guard((id(module), "mode"), partial(readings.training_modes, module))
    return module


@method(nn.Module, "to")
def keep_type(module: nn.Module | Instance, *args: Any, **kwargs: Any) -> object:
    """Accept a conversion of a module that changes nothing, and refuse any other.

    Libraries convert a layer on each call, in case it is not yet as they need it.
    """
    if isinstance(module, Instance):
        return made_modules.convert(module, args, kwargs)
    wanted = [arg for arg in (*args, *kwargs.values()) if not isinstance(arg, bool | None)]
    read = partial(readings.float_dtypes, module)

    def holds(option: Any) -> bool:
        if isinstance(option, torch.dtype):
            return all(dtype == option for dtype in read())
        here = "cuda" if is_for_gpu() else "cpu"
        return isinstance(option, str | torch.device) and torch.device(option).type == here

    if not all(map(holds, wanted)):
        raise CompileError("compiled code cannot convert a module", "Call `to` before compiling.")
    session().outside.guard((id(module), "dtypes"), read)
    return module
