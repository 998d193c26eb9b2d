"""Asks the installed PyTorch what a call keeps for its backward pass, by making it on samples."""

import math
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.gradients import Mode, gradients
from tensorscript.frontend.core.state.values import ListObject, Value
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.numbers import Bool, Float, Int
from tensorscript.frontend.staging.stage import Call, stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import BILINEAR, holds_floats
from tensorscript.ir.types import dims_of

if TYPE_CHECKING:
    import torch

# Every size or number above this is shrunk.
_LARGEST_KEPT = 8
_MOST_ELEMENTS = 1 << 18
_SETTINGS = (int, float, bool, str, complex, type(None), type(...))
_NONLINEAR = (*BILINEAR, ops.DivOp, ops.FloatUnaryOp, ops.PoolOp)


class Kept(NamedTuple):
    """What a call keeps for the gradient of one operand. Its results count after its operands."""

    keeps_any: bool = False
    tensors: frozenset[int] = frozenset()


@dataclass(frozen=True)
class _Outline:
    """The dtype of a tensor, and those of its sizes that are known."""

    dtype: str
    sizes: tuple[int | None, ...]


@dataclass(frozen=True)
class _Setting:
    cls: type
    value: Value


class _NoSample(Exception):
    pass


def _outlined(value: Value, tensors: list[Tensor]) -> Hashable:
    """All that a sample of the value depends on. Its tensors are added to the list."""
    value = heap.resolve(value)
    if isinstance(value, Tensor) and value.kind == "torch":
        tensors.append(value)
        dims = dims_of(value.parts()[0].value)
        return _Outline(value.dtype, tuple([it if isinstance(it, int) else None for it in dims]))
    if isinstance(value, ListObject):
        value = containers.content(value)
    if isinstance(value, tuple):
        return tuple([_outlined(it, tensors) for it in value])
    if isinstance(value, slice):
        return slice, *[_outlined(it, tensors) for it in (value.start, value.stop, value.step)]
    if isinstance(value, Int | Float | Bool):
        value = 1 if isinstance(value, Int) else 0.5 if isinstance(value, Float) else True
    if type(value) in _SETTINGS or type(value).__module__ == "torch":
        return _Setting(type(value), value)
    raise _NoSample


def noting(
    function: Callable[..., Value] | None,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    stand_in: Callable[[], Value],
) -> Value:
    """`stand_in()`. If it is one of PyTorch's, the call is noted in place of those inside it.

    Without a `function`, PyTorch is not asked.
    """
    if "torch" not in sys.modules or gradients().mode is Mode.OFF:
        return stand_in()
    calls, operands, results = stage().calls, list[Tensor](), list[Tensor]()
    try:
        outline = _outlined((tuple(args), tuple(kwargs.values())), operands)
    except _NoSample:
        return stand_in()
    count, before = len(calls), stage().builder.block.last_op
    result = stand_in()
    last = stage().builder.block.last_op
    if last is None or last is before or not any(it.dtype in INEXACT for it in operands):
        return result
    keeps_result = any(it.kept is _keeps_result for it in calls[count:])
    del calls[count:]
    made = heap.resolve(result)
    for it in made if isinstance(made, tuple) else [args[0] if made is None else made]:
        if isinstance(it := heap.resolve(it), Tensor):
            results.append(it)
    parts = [tuple([part.value for part in it.parts()]) for it in (*operands, *results)]
    guess = partial(_guessed, before, last, len(operands), keeps_result)
    probe = partial(_kept_by, function, tuple(kwargs), outline, guess)
    calls.append(Call(probe, tuple(parts[: len(operands)]), tuple(parts[len(operands) :]), last))
    return result


def note_kept_result() -> None:
    """For a stand-in that takes no sample: PyTorch saves its first result too."""
    if (last := stage().builder.block.last_op) is not None:
        stage().calls.append(Call(_keeps_result, (), (), last))


def _keeps_result(operand: int) -> Kept:
    return Kept(True)


def parts_at(call: Call, position: int) -> Sequence[SSAValue]:
    return next(iter((*call.operands, *call.results)[position:]), ())


_KNOWN: dict[Hashable, Kept | None] = {}


def _kept_by(
    function: Callable[..., Value] | None,
    names: tuple[str, ...],
    outline: Hashable,
    guess: Callable[[], Kept],
    operand: int,
) -> Kept:
    if function is None:
        return guess()
    if (key := (function, names, outline, operand)) not in _KNOWN:
        sizes = dict.fromkeys([2, 3, *_small_sizes(outline), _LARGEST_KEPT])
        tries = (_tried(function, names, outline, operand, size) for size in sizes if size > 1)
        _KNOWN[key] = next(filter(None, tries), None)
    return _KNOWN[key] or guess()


def _guessed(before: Operation | None, last: Operation, count: int, keeps_result: bool) -> Kept:
    """With no sample: a call that is not linear keeps its operands, and a last activation."""
    if keeps_result:
        return Kept(True, frozenset(range(count + 1)))
    op: Operation | None = last
    while op is not None and op is not before:
        if any(isinstance(it, _NONLINEAR) and holds_floats(it.results[0]) for it in op.walk()):
            is_activated = isinstance(last, ops.TanhOp) or ops.composite_name(last) == "relu"
            return Kept(True, frozenset(range(count + is_activated)))
        op = op.prev_op
    return Kept()


def _small_sizes(outline: Hashable) -> Iterator[int]:
    if isinstance(outline, _Outline):
        yield from (it for it in outline.sizes if it is not None and it <= _LARGEST_KEPT)
    elif isinstance(outline, tuple):
        for item in outline:
            yield from _small_sizes(item)


def _sample(outline: Any, size: int, tensors: "list[torch.Tensor]") -> Any:
    torch = sys.modules["torch"]
    if isinstance(outline, _Outline):
        shape = [size if it is None or it > _LARGEST_KEPT else it for it in outline.sizes]
        if math.prod(shape) > _MOST_ELEMENTS:
            raise _NoSample
        made = torch.zeros(shape, dtype=getattr(torch, outline.dtype), device="cpu")
        if outline.dtype in INEXACT:
            # These are probabilities, and as matrices they are positive definite.
            made += 0.25
            (made.diagonal(0, -2, -1) if len(shape) > 1 else made).add_(0.5)
        tensors.append(made)
        return made
    if isinstance(value := getattr(outline, "value", None), int) and value > _LARGEST_KEPT:
        return size
    if isinstance(outline, _Setting):
        return value
    if outline and outline[0] is slice:
        return slice(*(_sample(it, size, tensors) for it in outline[1:]))
    return tuple(_sample(it, size, tensors) for it in outline)


def _tried(
    function: Callable[..., Value], names: Sequence[str], outline: Hashable, operand: int, size: int
) -> Kept | None:
    torch, tensors, packed = sys.modules["torch"], list["torch.Tensor"](), list["torch.Tensor"]()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(False),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
        ):
            args, values = _sample(outline, size, tensors)
            # It is no leaf, so that the call may write it.
            tensors[operand].add_(torch.zeros_like(tensors[operand], requires_grad=True))
            first = tensors[operand].grad_fn
            before = [(it._version, it.detach().clone()) for it in tensors]
            with torch.autograd.graph.saved_tensors_hooks(packed.append, lambda it: it):
                made = function(*args, **dict(zip(names, values, strict=True)))
    except Exception:
        return None
    made = made if isinstance(made, tuple | list) else [args[0] if made is None else made]
    results = list(filter(torch.is_tensor, made))
    held = {it.untyped_storage().data_ptr() for it in packed if it.numel()}
    kept = {
        at for at, it in enumerate(tensors + results) if it.untyped_storage().data_ptr() in held
    }
    # Running statistics change with no new version, and so without spoiling an earlier call.
    kept -= {
        at
        for at, (it, (version, old)) in enumerate(zip(tensors, before, strict=True))
        if it._version == version and not it.equal(old)
    }
    # A number that PyTorch wraps in a tensor passes no hook.
    nodes = (it.grad_fn for it in results if it.grad_fn is not first)
    keeps_any = bool(packed) or any(hasattr(type(it), "_raw_saved_other") for it in nodes)
    return Kept(keeps_any, frozenset(kept))
