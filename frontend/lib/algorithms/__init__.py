"""Tensor algorithms that NumPy's and PyTorch's functions share.

As in `prims`, nothing here promotes: tensors that meet have one dtype. A result belongs to its
operand's library, and so does the class of each error.
"""

from tensorscript.frontend.lib.algorithms import complexes

__all__ = ["complexes"]
