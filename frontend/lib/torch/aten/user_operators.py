"""Operators from outside ATen: through their Python source, or else as calls of PyTorch."""

import gc
import inspect
import sys
import types
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef

from tensorscript.frontend.calls.exported_operators import opaque_if_asked
from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.joins.value_specs import Describer
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.torch.aten import foreign
from tensorscript.frontend.lib.torch.autograd.custom import as_operator
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.registry import call, method
from tensorscript.ir.errors import CompileError

# In the order in which the dispatcher prefers them for a CPU tensor.
_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "")


class _Entered(BaseException):
    """Stops a call at its first Python function, before any of that has run."""


def _stop_at_entry(frame: types.FrameType, event: str, argument: Any) -> None:
    if event == "call":
        raise _Entered(frame)


def _registered_function(overload: Any, examples: Any) -> Any:
    """The dispatcher does not say which function it holds, so a call of it is cut short."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    kernel = torch.library.get_kernel(overload, "CPU")
    frame, profiler, collects = None, sys.getprofile(), gc.isenabled()
    gc.disable()  # A finalizer must not be taken for the kernel.
    try:
        sys.setprofile(_stop_at_entry)
        kernel.call_boxed(keys, *examples[0], **examples[1])
    except _Entered as entered:
        (frame,) = entered.args
    except RuntimeError:
        return None
    finally:
        sys.setprofile(profiler)
        if collects:
            gc.enable()
    held = (f for f in gc.get_referents(frame) if isinstance(f, types.FunctionType))
    function = next((f for f in held if frame and f.__code__ is frame.f_code), None)
    if function is None or frame is None:
        return None
    # A bound method or a partial has arguments of its own, which the function alone would lack.
    names = list(inspect.signature(function).parameters)
    expected = [argument.name for argument in overload._schema.arguments]
    is_whole = frame.f_code.co_flags & inspect.CO_VARARGS or len(names) == len(expected)
    return function if is_whole else None


def _python_kernel(overload: Any, examples: Any) -> Any:
    name = overload._schema.name
    if (custom := OPDEFS.get(name)) is not None:
        kernel = custom._backend_fns.get("cpu") or custom._backend_fns.get(None)
        return kernel and _without_wrapper(kernel, custom)
    path = overload.name().replace("::", "/")
    key = next((key for key in _KEYS if f"{path}/{key}" in torch.library._impls), None)
    is_overridden = key != "CPU" and overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)
    return None if key is None or is_overridden else _registered_function(overload, examples)


def _without_wrapper(kernel: Any, custom: CustomOpDef) -> Any:
    """PyTorch's wrapper asks whether the kernel is switched off."""
    found = inspect.getclosurevars(inspect.unwrap(kernel)).nonlocals
    return custom._init_fn if found["device_type"] in custom._disabled_kernel else found["fn"]


def _overload_for(operator: Any, examples: Any) -> Any:
    if isinstance(operator, torch._ops.OpOverload):
        return operator
    names = operator.overloads()
    if len(names) > 1:
        resolve = vars(torch._C)["_jit_resolve_packet"]
        names = [resolve(operator._qualified_op_name, *examples[0], **examples[1])]
    return getattr(operator, names[0] or "default")


def _in_schema_order(schema: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The arguments as the dispatcher passes them: by position, with the schema's defaults."""
    positional, named = list(args), dict(kwargs)
    for parameter in schema.arguments[len(args) :]:
        if parameter.name not in named and not parameter.has_default_value():
            raise CompileError(f"{schema.name} is missing its argument {parameter.name!r}")
        value = named.pop(parameter.name, parameter.default_value)
        if parameter.kwarg_only:
            named[parameter.name] = value
        else:
            positional.append(value)
    kinds = (parameter.type.kind() for parameter in schema.arguments)
    pairs = zip(positional, kinds, strict=False)
    return [call(float, value) if kind == "FloatType" else value for value, kind in pairs], named


def _has_own_gradient(overload: Any) -> bool:
    """Whether autograd does not look into its kernel."""
    keys = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.AutogradCPU
    return any(map(overload.has_kernel_for_dispatch_key, keys))


def call_user_operator(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(operator, "overloadpacket", operator)._qualified_op_name
    taken = Describer(since=0).describe(stand_ins.from_library((tuple(args), kwargs)))
    examples = foreign.example_of(taken, 1)
    overload = _overload_for(operator, examples)
    kernel = _python_kernel(overload, examples)
    if kernel is not None and not foreign.any_quantized(args, kwargs):
        positional, named = _in_schema_order(overload._schema, args, kwargs)
        body = partial(call, opaque_if_asked(name, kernel), *positional, **named)
        if _has_own_gradient(overload):
            custom = OPDEFS.get(name)
            setup, backward = custom and custom._setup_context_fn, custom and custom._backward_fn
            body = partial(
                as_operator, name, lambda run=body: run(), setup, backward, positional, named
            )
        try:
            return stand_ins.to_library(paths.tentatively(lambda: stand_ins.from_library(body())))
        except CompileError as error:
            if isinstance(error, NeedsStatic) and session().loops.unrollable:
                raise  # It may compile once a loop around it is unrolled.
            warnings.warn(f"the operator {name} stays in Python, because {error}", stacklevel=1)
    predict = partial(foreign.declared_result, overload._schema, fake=True)
    return foreign.call_pytorch(name, overload, args, kwargs, predict)


@method(CustomOpDef, "__call__")
def _call_custom_operator(operator: CustomOpDef, /, *args: Any, **kwargs: Any) -> Any:
    return call_user_operator(operator._opoverload, args, kwargs)
