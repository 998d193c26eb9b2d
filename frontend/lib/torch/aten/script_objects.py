"""The objects of `torch.classes`. A program only carries them."""

from functools import partial
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.values import Opaque
from tensorscript.frontend.lib.torch.aten import foreign
from tensorscript.frontend.lib.torch.binding.parameters import unsupported
from tensorscript.frontend.staging.registry import method

FAMILY = StandInFamily(may_be_probed=False)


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
