"""Finds the Python program behind what PyTorch's own compilers have made."""

import sys
import types
import weakref
from typing import Any

from tensorscript.ir.signature.class_refs import find_imported

# Each object has one translation, so that the program's state has one home.
_TRANSLATED: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()


def as_python(program: Any) -> Any:
    """The function or module that does what the program does. Python is given back as it is."""
    torch = sys.modules.get("torch")
    if torch is None:
        return program
    if isinstance(program, types.FunctionType):
        is_wrapper = program.__globals__.get("__name__") == "torch._dynamo.eval_frame"
        return as_python(vars(program).get("__wrapped__", program)) if is_wrapper else program
    if isinstance(program, find_imported("torch._dynamo.eval_frame:OptimizedModule") or ()):
        return as_python(program._orig_mod)
    if isinstance(program, torch.fx.GraphModule):
        if hasattr(program, "real_recompile"):
            program.real_recompile()
        if not hasattr(program, "range_constraints"):
            return program
    elif not isinstance(program, _compiled_classes(torch)):
        return program
    # Editing an FX graph gives its module a new `forward`.
    key = type(program).forward if isinstance(program, torch.fx.GraphModule) else program
    if key not in _TRANSLATED:
        _TRANSLATED[key] = _translated(torch, program)
    return _TRANSLATED[key]


def _compiled_classes(torch: Any) -> tuple[type, ...]:
    scripted = torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.ScriptMethod
    return *scripted, torch.export.ExportedProgram


def _translated(torch: Any, program: Any) -> object:
    # These import PyTorch.
    from tensorscript.frontend.importers.fx.exported import module_of
    from tensorscript.frontend.importers.torchscript.unit import Unit

    if isinstance(program, torch.jit.ScriptModule):
        return Unit(is_live=True).module(program)
    if isinstance(program, torch.jit.ScriptFunction):
        return Unit(is_live=True).function(program)
    if isinstance(program, torch.ScriptMethod):
        return Unit(is_live=True).bound_method(program)
    return module_of(program if isinstance(program, torch.fx.GraphModule) else program.module())
