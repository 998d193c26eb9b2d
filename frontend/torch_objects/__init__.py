"""PyTorch beside its operators: modules, gradient modes and `torch.jit`'s special forms."""

from tensorscript.frontend.torch_objects import cuda, jit, modules

__all__ = ["cuda", "jit", "modules"]
