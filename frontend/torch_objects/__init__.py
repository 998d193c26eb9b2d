"""PyTorch beside its operators: modules, gradient modes and `torch.jit`'s special forms."""

import importlib

import torch.distributed.rpc

from tensorscript.frontend.torch_objects import cuda, gradient_modes, jit, modules

__all__ = ["cuda", "gradient_modes", "jit", "modules"]

if torch.distributed.rpc.is_available():
    importlib.import_module(f"{__name__}.rpc")
