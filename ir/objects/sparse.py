"""Sparse COO tensors as arguments and results, which cross as a tuple of their parts."""

import importlib
import sys
from typing import Any

from tensorscript.ir.signature.class_refs import ClassRef

SPARSE = ClassRef("torch:sparse_coo_tensor")


def is_sparse(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and bool(value.is_sparse)


def sparse_parts(tensor: Any) -> tuple[Any, ...]:
    return tensor._indices(), tensor._values(), tuple(tensor.shape), tensor.is_coalesced()


def make_sparse(indices: Any, values: Any, shape: tuple[int, ...], is_coalesced: bool) -> Any:
    make = importlib.import_module("torch").sparse_coo_tensor
    return make(indices, values, shape, is_coalesced=is_coalesced, check_invariants=False)
