"""Calls of what PyTorch's compilers have made, which compile as their translations into Python."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects import attributes
from tensorscript.frontend.core.state import reads
from tensorscript.frontend.core.state.live_objects import LIFTERS
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.importers.programs import as_python
from tensorscript.frontend.importers.torchscript import live
from tensorscript.frontend.importers.torchscript.semantics import Builtins
from tensorscript.frontend.staging import numbers
from tensorscript.frontend.staging.numbers import Int, IntLike
from tensorscript.frontend.staging.registry import implements, method, raw
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, wrapped

FAMILY = StandInFamily(may_be_probed=False)

# Adding less than this, or a size, overflows only from the very end of the range.
_SMALL = 1 << 32
_ON_SIZES = (ops.AddOp, ops.SubOp, ops.MulOp, ops.FloorDivOp, ops.ModOp, ops.MinOp, ops.MaxOp)


def _translation(program: Any) -> Any:
    found, outside = as_python(program), session().outside
    if found is program:
        return program
    if isinstance(program, nn.Module) and "_orig_mod" in vars(program).get("_modules", ()):
        outside.name(program._orig_mod, outside.name(program, ""))
        return outside.read(Place(program, "_orig_mod"))
    reads.note_unrepeatable("it calls what PyTorch has compiled")
    if isinstance(program, torch.fx.GraphModule):
        outside.watch_member(type(program), "forward")
    elif isinstance(found, live.LiveModule):
        _follow(found)
    outside.name(found, outside.name(program, ""))
    return found


LIFTERS[nn.Module] = _translation


@method((torch.jit.ScriptFunction, torch.ScriptMethod, torch.jit.ScriptModule), "__call__")
@raw
def _call_translation(program: Any, /, *args: Any, **kwargs: Any) -> Any:
    return invoke(_translation(program), *args, **kwargs)


method(live.LiveModule, "__setattr__")(raw(lambda *given: attributes.store_attribute(*given)))


def _followed(module: nn.Module) -> list[object]:
    live.Origin.follow(module)
    return []


@implements(live.Origin.follow)
def _follow(module: nn.Module) -> None:
    """The guard always holds. It brings the module up to date for the guards that come after it."""
    outside, state = session().outside, session().speculation.state
    outside.guard((id(module), "origin"), partial(_followed, module))
    changed = {id(it.place.owner if it.place else it.fixed) for it in state.values()}
    for origin in live.origins_in(module) if changed else ():
        if not changed.isdisjoint(map(id, origin.parts())):
            outside.name(origin, f"{outside.name(origin.module, '')}.origin".lstrip("."))
            count = Place(origin, "writes")
            outside.assign(count, invoke(Builtins.add, outside.read(count), 1))


def _is_of_sizes(value: SSAValue) -> bool:
    if isinstance(value.owner, _ON_SIZES):
        return all(map(_is_of_sizes, value.owner.operands))
    return isinstance(value.owner, ops.SizeOp | ops.LengthOp | ops.ConstantOp)


def _is_small(number: IntLike) -> bool:
    if max(map(abs, numbers.bounds(number))) < _SMALL:
        return True
    return isinstance(number, Int) and all(_is_of_sizes(atom.value) for atom, _ in number.terms)


def _wrapping(
    exact: Callable[[Any, Any], Any], cls: type[ops.ValueOp], is_safe: Callable[..., bool]
) -> Callable[[Any, Any], Any]:
    """TorchScript's ints wrap. Counters and sizes are checked instead, which keeps their bounds."""

    def compute(first: Any, second: Any) -> Any:
        if isinstance(first, int) and isinstance(second, int):
            return wrapped(exact(first, second))
        first, second = first + 0, second + 0
        ends = [exact(a, b) for a in numbers.bounds(first) for b in numbers.bounds(second)]
        fits = min(ends) >= INT_MIN and max(ends) <= INT_MAX
        if fits or is_safe(map(_is_small, (first, second))):
            return exact(first, second)
        return numbers.apply(cls, first, second)

    return compute


implements(Builtins.is_known_same)(lambda a, b: a is b)
implements(Builtins.add)(_wrapping(lambda a, b: a + b, ops.AddOp, any))
implements(Builtins.subtract)(_wrapping(lambda a, b: a - b, ops.SubOp, any))
implements(Builtins.multiply)(_wrapping(lambda a, b: a * b, ops.MulOp, all))
