"""Quantized tensors and the objects of `torch.classes`. A program only carries them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.values import Opaque
from tensorscript.frontend.lib.torch.aten import foreign
from tensorscript.frontend.lib.torch.binding.parameters import unsupported
from tensorscript.frontend.staging import registry
from tensorscript.frontend.staging.registry import implements, method
from tensorscript.ir.signature import specs

FAMILY = StandInFamily(may_be_probed=False)

_METHODS = """
    dequantize int_repr q_scale q_zero_point q_per_channel_axis q_per_channel_scales
    q_per_channel_zero_points qscheme
"""


def _calling(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: foreign.call_pure(function.__name__, function, args, kwargs)


for _name in _METHODS.split():
    method(torch.Tensor, _name)(_calling(getattr(torch.Tensor, _name)))
for _name in dir(torch._C._VariableFunctions):
    if _name in _METHODS.split() or _name.startswith(("quantize", "_make_per_", "choose_qparams")):
        implements(getattr(torch, _name))(_calling(getattr(torch, _name)))


def _or_of_quantized(name: str, plain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(x: Any) -> Any:
        if not foreign.is_quantized_tensor(x):
            return plain(x)
        if name in ("dtype", "ndim", "is_quantized"):
            sample = foreign.example_of(specs.Opaque(x.cls), 1) if isinstance(x, Opaque) else x
            return getattr(sample, name)
        return foreign.call_pure(name, operator.attrgetter(name), [x], {})

    return read


for _name in ("shape", "ndim", "dtype", "is_quantized", "itemsize", "nbytes", "T", "mT"):
    _key = torch.Tensor, _name
    registry.ATTRIBUTES[_key] = _or_of_quantized(_name, registry.ATTRIBUTES[_key])


def _call_by_name(target: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(target, name)(*args, **kwargs)


def _schema_of(target: Any, name: str) -> Any:
    """For an object of any class, the methods of that name must all give one type."""
    if not isinstance(target, Opaque):
        return target._get_method(name).schema if target._has_method(name) else None
    known = [s for s in vars(torch._C)["_jit_get_custom_class_schemas"]() if s.name == name]
    results = {tuple(str(result.type) for result in schema.returns) for schema in known}
    return known[0] if len(results) == 1 else None


@method(vars(torch._C)["ScriptClass"], "__call__")
def _construct(cls: Any, *args: Any, **kwargs: Any) -> Any:
    return foreign.call_pytorch(
        "torch.classes", cls, args, kwargs, lambda *_: foreign.SCRIPT_OBJECT
    )


@method(torch.ScriptObject, "__getattr__")
def _member(target: Any, name: str) -> Any:
    found = _schema_of(target, name)
    if found is None:
        raise unsupported(
            f"the attribute {name!r} of a torch.classes object",
            "Use it in a function that is marked with `ts.ignore`, and annotate the result.",
        )

    def call(*args: Any, **kwargs: Any) -> Any:
        predict = partial(foreign.declared_result, found, fake=False)
        title = f"torch.classes.{name}"
        return foreign.call_pytorch(title, _call_by_name, [target, name, *args], kwargs, predict)

    return call
