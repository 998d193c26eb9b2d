"""The functions by which a live program and its guards read the process.

They import none of the compiler, so a program from the cache can have its guards without it.
"""

import functools
import os
import sys
import warnings
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy._core import umath
from numpy.typing import NDArray

from tensorscript.frontend.core.state.places import UNBOUND
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.torch_arrays import array_of, memory_of

if TYPE_CHECKING:
    import torch
    from torch import nn

# It holds a new object whenever the error state changes, and is much quicker than `np.geterr`.
_ERROR_STATE = vars(umath)["_extobj_contextvar"]
# By id, the tensors that only the compiler holds. Even a live program may fold and pack them.
UNCHANGING: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
AUTOCAST_DEVICES = "cpu", "cuda"
# For each of those, whether autocast is on, and its dtype.
AutocastSettings = tuple[tuple[bool, object], ...]


def as_array(tensor: object) -> NDArray[np.generic]:
    """The elements of a PyTorch tensor, or of a NumPy array or scalar."""
    if is_torch_tensor(tensor):
        return array_of(tensor.resolve_conj().resolve_neg())
    return np.asanyarray(tensor)


def part_of(tensor: object, suffix: str) -> NDArray[np.generic]:
    """The memory of the weight whose key has this suffix."""
    if is_torch_tensor(tensor) and tensor.is_cuda:
        array = memory_of(tensor.resolve_conj().resolve_neg())
    else:
        array = as_array(tensor)
    return getattr(array, suffix[1:]) if suffix else array


@functools.lru_cache(maxsize=8)
def _traps_in(state: object) -> bool:
    return not {"raise", "call"}.isdisjoint(np.geterr().values())


def numpy_traps() -> bool:
    return _traps_in(_ERROR_STATE.get())


@functools.cache
def _interned(settings: AutocastSettings) -> AutocastSettings:
    return settings


def autocast_settings() -> AutocastSettings:
    """The same object for the same settings."""
    torch = sys.modules["torch"]
    read = (
        (torch.is_autocast_enabled(it), torch.get_autocast_dtype(it)) for it in AUTOCAST_DEVICES
    )
    return _interned(tuple(read))


def has_script_autocast() -> bool:
    """Whether TorchScript's own autocast pass is on. Only setting that tells."""
    switch = sys.modules["torch"]._C._jit_set_autocast_mode
    switch(is_on := switch(True))
    return bool(is_on)


def environment_variable(key: str) -> list[object]:
    return [os.getenv(key)]


def context_value(variable: ContextVar[object]) -> list[object]:
    return [variable.get(UNBOUND)]


def attribute_names(owner: object) -> list[object]:
    return [*vars(owner)]


def training_modes(module: "nn.Module") -> list[object]:
    return [member.training for member in module.modules()]


def float_dtypes(module: "nn.Module") -> list[object]:
    tensors = [*module.parameters(), *module.buffers()]
    return [tensor.dtype for tensor in tensors if tensor.is_floating_point()]


def warning_filters() -> list[object]:
    return [*warnings.filters]


def logs_at(name: str, level: int) -> list[object]:
    return [sys.modules["logging"].getLogger(name).isEnabledFor(level)]


def is_plain_leaf(tensor: "torch.Tensor") -> list[object]:
    """Whether its gradient only goes to its `grad`."""
    return [tensor.is_leaf and not (tensor._backward_hooks or tensor._post_accumulate_grad_hooks)]


def array_bytes(array: NDArray[np.generic]) -> list[object]:
    return [array.tobytes()]


def numba_options(compiled: Any) -> str:
    """What the decorator of a Numba function was told, as far as that changes its results."""
    if hasattr(compiled, "py_func"):
        declared = () if compiled._can_compile else compiled.nopython_signatures
        options = map(compiled.targetoptions.get, ("error_model", "forceobj"))
        return repr((declared, *options, compiled.locals))
    builder = getattr(compiled, "gufunc_builder", None)
    declared = builder._sigs if builder else compiled.types
    return repr(
        (
            (compiled._frozen or not builder) and declared,
            compiled._frozen,
            builder and builder.signature,
        )
    )
