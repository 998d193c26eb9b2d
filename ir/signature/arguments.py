"""Flattens a call's arguments and state, and refuses those that the program was not made for."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np

from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.objects import futures
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients import autograd
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch, arrays_in, is_torch_tensor
from tensorscript.ir.signature.marshal.identities import CHOOSES_RECORDS
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.signature.torch_arrays import storage_offset


def flatten_arguments(
    signature: Signature, marshal: Marshal, values: Sequence[Any], state: dict[str, Any]
) -> list[Any]:
    leaves: list[Any] = []
    marshal.chooses_records = CHOOSES_RECORDS in signature.traits
    for parameter, value in zip(signature.parameters, values, strict=True):
        name = parameter.name
        marshal.may_pass_back = name in signature.passed_back
        marshal.unordered = value if name in signature.unordered else None
        if type(value) is int and name in signature.takes_int and signature.int_range:
            value = (
                float(value)
                if signature.int_range[0] <= value <= signature.int_range[-1]
                else value
            )
        elif type(value) is np.float64 and name in signature.takes_float64:
            value, marshal.float64_argument = value.item(), name
        leaves += _checked(signature, marshal, f"argument '{name}", parameter.spec, value)
    for at, position in enumerate(signature.uses_grad):
        for tensor in marshal.tensors_in(leaves[position]):
            cells = signature.grad_cells[2 * at : 2 * at + 2]
            marshal.afterwards.append(autograd.lend_grad(tensor, state, *cells))
    for cell in filter(None, signature.leaf_cells + signature.own_cells):
        marshal.afterwards.append(partial(autograd.take_grad, marshal.new_grads, state, cell))
    if signature.state.keys:
        marshal.may_pass_back = "" in signature.passed_back
        leaves += _checked(signature, marshal, "'state", signature.state, state)
    for position in signature.contiguous:
        _require_contiguous(signature, position, marshal.whole_of(leaves[position]))
    for position in signature.gradient_free + signature.gradient_needed:
        _require_tracking(signature, position, marshal.tensors_in(leaves[position]))
    for position in signature.apart:
        _require_apart(signature, position, leaves)
    return leaves


def _require_apart(signature: Signature, position: int, leaves: list[Any]) -> None:
    written = list(arrays_in([leaves[position]]))
    for at, leaf in enumerate(leaves):
        pairs = combinations(written, 2) if at == position else product(written, arrays_in([leaf]))
        if any(np.shares_memory(*pair) for pair in pairs):
            raise ArgumentError(
                f"{_argument(signature, position)}: it overlaps {_argument(signature, at)}. "
                "The program writes it, and its gradients cannot follow that write into the "
                "other. Pass a copy, or pass one tensor and take the views inside the program."
            )


def _require_tracking(signature: Signature, position: int, tensors: Sequence[Any]) -> None:
    is_needed = position in signature.gradient_needed
    if any(tensor.requires_grad != is_needed for tensor in tensors):
        kind = "requires" if is_needed else "does not require"
        raise ArgumentError(
            f"{_argument(signature, position)}: expected a tensor that {kind} gradients, since "
            "the program asks whether it does. Compile with an example like it, or pass "
            f"`x.{'requires_grad_' if is_needed else 'detach'}()`."
        )


def _require_contiguous(signature: Signature, position: int, leaf: Any) -> None:
    if isinstance(leaf, list):
        for item in leaf:
            _require_contiguous(signature, position, item)
    elif hasattr(leaf, "flags") and not leaf.flags.c_contiguous:
        raise ArgumentError(
            f"{_argument(signature, position)}: expected a contiguous tensor, but got one with "
            "other strides. The program reads its strides, or writes through a reshaped copy "
            "of it. Pass `x.contiguous()` or `np.ascontiguousarray(x)`."
        )
    elif position in signature.at_start and storage_offset(leaf):
        raise ArgumentError(
            f"{_argument(signature, position)}: expected a tensor that starts its storage, since "
            "the program uses offsets in that storage. Pass `x.clone()`."
        )


def require_absent(signature: Signature, name: str, marshal: Marshal, leaves: list[Any]) -> None:
    for position, leaf in enumerate(leaves):
        if any(hasattr(tensor, name) for tensor in marshal.tensors_in(leaf)):
            raise ArgumentError(
                f"{_argument(signature, position)}: this tensor has the attribute {name!r}, which "
                "the program looks for and compiled code cannot see. Pass its value as an "
                "argument of its own, and `x.detach()` for the tensor."
            )


def _argument(signature: Signature, position: int) -> str:
    names = [p.name for p in signature.parameters for _ in p.spec.leaves]
    return f"{signature.name}() argument '{names[position] if position < len(names) else 'state'}'"


def _checked(
    signature: Signature, marshal: Marshal, what: str, spec: Spec, value: Any
) -> list[Any]:
    try:
        return marshal.flatten(spec, value)
    except Mismatch as mismatch:
        raise ArgumentError(
            f"{signature.name}() {what}{mismatch.path}': expected {mismatch.expected}, but got "
            f"{_describe(mismatch.value)}. {_advice(mismatch.value)}"
        ) from futures.error_in(mismatch.value)


def _advice(value: Any) -> str:
    if not getattr(getattr(value, "dtype", None), "isnative", True):
        return "Convert it to this machine's byte order: `x.astype(x.dtype.newbyteorder())`."
    return "To accept it, compile with an example like it."


def _describe(value: Any) -> str:
    if value is None or type(value) in specs.SCALARS:
        return f"{type(value).__name__} {value!r:.40}"
    if is_torch_tensor(value) and value.is_neg():
        return "a tensor whose negation is put off, which `x.resolve_neg()` carries out"
    spec = spec_of(value)
    if isinstance(spec, specs.Opaque) and hasattr(value, "dtype"):
        return f"{spec} of dtype {value.dtype}"
    return str(spec)
