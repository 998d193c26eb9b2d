"""The fast path of the recorded calls of a training loop, whose passes are already compiled.

It serves programs from real tensors and numbers to new tensors, which have no state and no effects.
Whatever is unusual about a call or its backward pass goes to the general `Recording`.
"""

import sys
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any

from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.gradients.autograd import WEIGHTS, input_bit
from tensorscript.ir.signature.gradients.fingerprints import Watch
from tensorscript.ir.signature.gradients.inner_results import guard_inner_results
from tensorscript.ir.signature.gradients.reached import count_of_masks, reached_inputs
from tensorscript.ir.signature.gradients.recording import (
    Differentiator,
    Effects,
    Passes,
    Recording,
    node,
)
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.schema import Call, Signature

# The fields of a signature that may differ from their defaults. The others ask more of a call.
_HARMLESS = (
    *("gradient_sources", "certain_sources", "is_differentiable", "orders"),
    *("gradient_free", "gradient_needed", "inner_results"),
)
_MOST_KEYS = 256
_NO_EFFECTS = Effects()


class _Repetition(Recording):
    """A recording of flat values that has its tape, and all of whose results are the node's."""

    def __init__(
        self, differentiator: Differentiator, passes: Passes, leaves: list[Any], tensors: list[Any]
    ) -> None:
        self._differentiator, self._effects, self._passes = differentiator, _NO_EFFECTS, passes
        self._inputs, self._first, self._first_tensors = passes.selection.inputs, leaves, tensors

    def start(self, count: int, apply: Any) -> Any:
        """Make the call and its node, and give the results' tensors."""
        assert self._passes is not None
        leaves, tensors = self._first, self._first_tensors
        found, self._count = self._passes.forward(leaves), count
        self._results, self._tape = own, _ = found[:count], found[count:]
        self._outputs = {at: (at, it.shape, it.dtype) for at, it in enumerate(own)}
        given = [(it, leaves[at], at, False) for at, it in enumerate(tensors) if it is not None]
        made = apply(self, (own, ()), *[tensors[at] for at in self._inputs])
        results = [(it.detach(), own[at]) for at, it in enumerate(made)]
        self._given, self._watch = given, Watch([it[:2] for it in given] + results)
        return made

    def backward(self, cotangents: Sequence[Any]) -> list[Any]:
        torch, passes = sys.modules["torch"], self._passes
        assert passes is not None
        seeds = [it for it in cotangents if it is not None]
        used = tuple([at for at, it in enumerate(cotangents) if it is not None])
        is_usual = used == passes.selection.outputs and not torch.is_grad_enabled()
        if not is_usual or self._is_freed or self._watch.changed():
            return super().backward(cotangents)
        self._differentiator.check()
        count, tape, first = count_of_masks(len(self._inputs), len(used)), self._tape, self._first
        arrays = [it.contiguous().numpy(force=True) for it in seeds]
        given = [*[first[at] for at in passes.kept], *tape[count:], *arrays, *[True] * len(used)]
        found, convert = passes.backward(given), torch.from_numpy
        reached = reached_inputs(tape[:count], len(self._inputs), seeds)
        self._free_unless_retained()
        return [convert(it) if reached[at] else None for at, it in enumerate(found)]


def _is_plain(spec: specs.Spec) -> bool:
    return isinstance(spec, specs.Tensor) and spec.kind == "torch" and spec.dtype != "bfloat16"


def _is_served(signature: Signature, weights: Sequence[tuple[Any, Any]]) -> bool:
    result = signature.result
    is_tuple = isinstance(result, specs.Tuple) and result.cls == TUPLE
    results = result.items if isinstance(result, specs.Tuple) and is_tuple else [result]
    asked = (it for it in fields(signature) if it.default is not MISSING)
    return (
        all(it.name in _HARMLESS or getattr(signature, it.name) == it.default for it in asked)
        and all(
            _is_plain(it.spec) or isinstance(it.spec, specs.Number) for it in signature.parameters
        )
        and all(it.kind.startswith("POSITIONAL") for it in signature.parameters)
        and all(map(_is_plain, results))
        and 0 < len(signature.float_results) == len(results)
        and all(
            it is not owner and it.dtype.kind != "V" and not owner.is_complex()
            for it, owner in weights
            if hasattr(owner, "requires_grad")
        )
    )


def _tracks_all_results(signature: Signature, args: Sequence[Any], bits: int) -> bool:
    """Whether these arguments fit, and every result then requires gradients and is in C order."""
    try:
        leaves = flatten_arguments(signature, Marshal(), args, {})
    except ArgumentError:
        return False
    masks = signature.certain_sources or signature.gradient_masks
    is_in_order = not signature.orders or signature.result_orders.around(list, leaves, ()) is list
    return is_in_order and all(masks[at] & bits for at in signature.float_results)


def training_calls(
    signature: Signature,
    differentiator: Differentiator,
    weights: Sequence[tuple[Any, Any]],
    otherwise: Call,
) -> Call:
    """The code must give results that share no memory, and take the weights as its last inputs."""
    if not _is_served(signature, weights):
        return otherwise
    torch, count = sys.modules["torch"], len(signature.float_results)
    arrays, is_tuple = [it for it, _ in weights], isinstance(signature.result, specs.Tuple)
    owners = [it if hasattr(it, "requires_grad") else None for _, it in weights]
    # It skips what `Function.apply` does for `torch.func`.
    apply = super(torch.autograd.Function, node()).apply
    accepted: dict[object, bool] = {}

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_recording = torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active()
        if kwargs or len(args) != len(signature.parameters) or not is_recording:
            return otherwise(args, kwargs)
        tensors = [it if type(it) is torch.Tensor else None for it in args] + owners
        inputs = tuple([at for at, it in enumerate(tensors) if it is not None and it.requires_grad])
        passes = differentiator.likely.get((inputs, ()))
        if passes is None or passes.selection.inputs != inputs:
            return otherwise(args, kwargs)
        leaves, key = list(args), list[object](inputs)
        for at, value in enumerate(args):
            if tensors[at] is not None and value.is_cpu and value.layout is torch.strided:
                key += value.dtype, value.shape, value.stride(), value.is_neg()
            elif type(value) in (bool, int, float) and abs(value) < 2**63:
                key.append(type(value))
            else:
                return otherwise(args, kwargs)
        if (is_taken := accepted.get(known := tuple(key))) is None:
            bits = sum({input_bit(at) if at < len(args) else WEIGHTS for at in inputs})
            if len(accepted) > _MOST_KEYS:
                accepted.clear()
            is_taken = accepted[known] = _tracks_all_results(signature, args, bits)
        if not is_taken:
            return otherwise(args, kwargs)
        for at, value in enumerate(args):
            if tensors[at] is not None:
                leaves[at] = value.numpy(force=True)
        made = _Repetition(differentiator, passes, leaves + arrays, tensors).start(count, apply)
        if signature.inner_results:
            guard_inner_results(signature.name, [made[at] for at in signature.inner_results])
        return made if is_tuple else made[0]

    return call
