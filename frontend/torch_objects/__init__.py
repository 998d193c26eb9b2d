"""PyTorch beside its operators: modules, gradient modes and `torch.jit`'s special forms."""

import torch.distributed.rpc

from tensorscript.frontend.torch_objects import cuda, gradient_modes, jit, modules

__all__ = ["cuda", "gradient_modes", "jit", "modules"]

if torch.distributed.rpc.is_available():
    from tensorscript.frontend.torch_objects import rpc  # noqa: F401
