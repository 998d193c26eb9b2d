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
        return _of_graph_module(torch, program)
    scripted = torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.ScriptMethod
    if not isinstance(program, (*scripted, torch.export.ExportedProgram)):
        return program
    if program not in _TRANSLATED:
        _TRANSLATED[program] = _translated(torch, program)
    return _TRANSLATED[program]


def _of_graph_module(torch: Any, module: Any) -> Any:
    """Its `forward` is plain Python, unless it takes containers apart with PyTorch's help."""
    if hasattr(module, "real_recompile"):
        module.real_recompile()
    if not hasattr(module.graph._codegen, "pytree_info"):
        return module
    # Each module has a `forward` of its own, and gets a new one when its graph is edited.
    kept = vars(type(module).forward)
    if __name__ not in kept:
        kept[__name__] = _translated(torch, module)
    return kept[__name__]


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
