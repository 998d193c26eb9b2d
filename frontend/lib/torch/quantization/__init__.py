"""The operators of `torch.ao`: quantized tensors, quantized layers and fake quantization."""
# ruff: noqa: F401

from tensorscript.frontend.lib.torch.quantization import (
    embeddings,
    fake,
    functions,
    modules,
    products,
    recurrent,
    tensors,
)
