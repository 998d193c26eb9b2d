"""The Python functions, classes and modules for one TorchScript program."""

import types
from typing import Any

import torch
from torch import nn

from tensorscript.frontend.importers.attribute_names import python_name
from tensorscript.frontend.importers.torchscript import copies, live
from tensorscript.frontend.importers.torchscript.functions import translated
from tensorscript.frontend.importers.torchscript.types import Types, path_of
from tensorscript.frontend.importers.torchscript.values import Access, Reader, is_plain

_C: Any = torch._C
_JIT: Any = torch.jit
_CONTAINERS = {
    f"torch.nn.modules.container.{it.__name__}": it
    for it in (nn.Sequential, nn.ModuleList, nn.ModuleDict)
}
# Sorting and comparing call these without naming them.
_COMPARISONS = ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__")
# What `torch.jit.ScriptModule` keeps for itself.
_INTERNALS = {"_c", "_concrete_type", "_initializing", "_actual_script_module", "_methods", "_name"}


class Unit:
    """Translates what one program holds, each thing once.

    The modules of a unit that `is_live` keep in step with those that they were made from. Any
    other unit is a file's, whose tensors are on the CPU wherever they were when it was saved.
    """

    def __init__(self, *, is_live: bool) -> None:
        self._is_live = is_live
        self.types = Types(self._fill)
        self._reader = Reader(self.types)
        self._functions: dict[tuple[str, ...], types.FunctionType] = {}
        self._modules: dict[int, nn.Module] = {}

    def function(self, scripted: Any) -> types.FunctionType:
        return translated(self, scripted.name, scripted.graph, scripted.schema)

    def bound_method(self, scripted: Any) -> object:
        owner = _JIT._recursive.wrap_cpp_module(scripted.owner)
        return getattr(self.module(owner), python_name(scripted.name))

    def callee(self, call: Any) -> types.FunctionType:
        named, *args = call.inputs()
        # The graph takes the types of the arguments, which may be narrower than the parameters'.
        key = tuple(value.type().annotation_str for value in call.inputs())
        if key not in self._functions:
            # PyTorch gives the callee's graph only by inlining a call of it.
            graph = _C.Graph()
            inputs = [graph.insertNode(graph.createClone(named.node(), lambda it: it)).output()]
            inputs += [graph.addInput().setType(it.type()) for it in args]
            made = graph.insertNode(graph.create("prim::CallFunction", inputs))
            graph.registerOutput(made.output().setType(call.output().type()))
            _C._jit_pass_inline(graph)
            title = ".".join(path_of(named.type()).split(".")[-2:])
            self._functions[key] = translated(self, title, graph)
        return self._functions[key]

    def method(
        self, kind: Any, name: str, *, is_module: bool = False, shares: bool = True
    ) -> types.FunctionType:
        if (
            key := (kind.annotation_str, name if shares else f"{name}, copying")
        ) not in self._functions:
            found = _C._create_object_with_type(kind)._get_method(name)
            title = f"{path_of(kind).rpartition('.')[2]}.{name}"
            on_entry = live.Origin.follow if is_module and self._is_live else None
            self._functions[key] = translated(
                self, title, found.graph, found.schema, on_entry, shares=shares
            )
        return self._functions[key]

    def constant(self, node: Any) -> object:
        if node.kind() == "prim::ConstantMKLDNNTensor":
            return node.t("value").to_dense()
        value = node.output()
        found = (
            value.toIValue()
            if is_plain(value.type())
            else self._reader.read(Access.to_constant(node))
        )
        is_moved = isinstance(found, torch.device) and not self._is_live
        return torch.device("cpu") if is_moved else found

    def _fill(self, cls: type, kind: Any) -> None:
        is_module = issubclass(cls, nn.Module)
        for name in set(kind.method_names()) - {"__getstate__", "__setstate__"}:
            method = self.method(kind, name, is_module=is_module)
            declared = _C._create_object_with_type(kind)._get_method(name).schema.arguments
            if any(copies.is_copied(it.type) for it in declared[1:]):
                setattr(cls, copies.sharing_name(name), method)
                method = self.method(kind, name, is_module=is_module, shares=not is_module)
            is_operator = name in _COMPARISONS and not is_module
            setattr(cls, name if is_operator else python_name(name), method)
            if is_module and name != "forward" and not name.startswith("_"):
                torch.jit.export(method)

    def module(self, scripted: Any) -> nn.Module:
        """The Python module for a `ScriptModule`, which shares its tensors."""
        held = scripted._c
        known = live.MODULES if self._is_live else self._modules
        if (made := known.get(hash(held))) is not None:
            return made
        kind, base = held._type(), live.LiveModule if self._is_live else nn.Module
        container = _CONTAINERS.get(path_of(kind), nn.Module)
        bases = tuple(dict.fromkeys([container, base] if base is nn.Module else [base, container]))
        cls = self.types.class_of(kind, bases)
        if members := _python_members(scripted):
            cls = type(cls.__name__, (cls,), {**members, "__module__": cls.__module__})
        made = known[hash(held)] = object.__new__(cls)
        nn.Module.__init__(made)
        attributes = self._copy_attributes(scripted, made)
        children = dict(scripted._modules.items())
        # Freezing hides from Python those that it keeps.
        for name, child in _C.ModuleDict(held).items():
            if name not in children:
                children[name] = _JIT._recursive.wrap_cpp_module(child)
        for name, child in children.items():
            made._modules[python_name(name)] = self.module(child)
        for table in ("_forward_pre_hooks", "_forward_hooks"):
            for key, hook in getattr(scripted, table).items():
                is_scripted = isinstance(hook, _C.ScriptFunction)
                getattr(made, table)[key] = self.function(hook) if is_scripted else hook
        if self._is_live:
            live.attach(made, held, attributes)
        return made

    def _copy_attributes(self, scripted: Any, made: nn.Module) -> dict[str, Any]:
        """Give the module the attributes, and return the type of each."""
        held = scripted._c
        declared = _C.ConcreteModuleType.from_jit_type(held._type())
        made._parameters.update({python_name(k): it for k, it in _C.ParameterDict(held).items()})
        made._buffers.update({python_name(k): it for k, it in _C.BufferDict(held).items()})
        kinds = {name: kind for name, (kind, _) in declared.get_attributes().items()}
        for name, kind in kinds.items():
            if (ours := python_name(name)) not in made._parameters and ours not in made._buffers:
                access = Access.to_object(held).then("prim::GetAttr", kind, name=name)
                vars(made)[ours] = (
                    held.getattr(name) if is_plain(kind) else self._reader.read(access)
                )
        for name, value in (declared.get_constants() | vars(scripted)).items():
            if name not in _INTERNALS and not hasattr(made, name) and name not in scripted._modules:
                is_bound = getattr(value, "__self__", None) is scripted
                vars(made)[name] = types.MethodType(value.__func__, made) if is_bound else value
        return kinds


def _python_members(scripted: Any) -> dict[str, object]:
    """What a subclass of `ScriptModule` leaves to Python."""
    own = (it for it in reversed(type(scripted).__mro__) if issubclass(it, torch.jit.ScriptModule))
    return {
        name: member
        for cls in own
        if not cls.__module__.startswith("torch.jit.")
        for name, member in vars(cls).items()
        if name not in ("__init__", "__module__", "__dict__", "__weakref__", "__doc__", *_INTERNALS)
        and not scripted._c._has_method(name)
    }
