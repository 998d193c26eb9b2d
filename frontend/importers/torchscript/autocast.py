"""Autocast as TorchScript has it: a pass that converts the operands of its own list of operators.

A block in a script changes only what that pass does. The operators then still follow the caller's
autocast, as they do in Python.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from tensorscript.frontend.core.state import autocast, readings
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.importers.torchscript.semantics import DTYPES
from tensorscript.frontend.staging.registry import implements, raw

# The 16-bit dtype of the CPU and of a GPU in the innermost block, or None where it is off.
Dtypes = tuple[torch.dtype | None, torch.dtype | None]
_BLOCK: ContextVar[Dtypes | None] = ContextVar("TorchScript's autocast", default=None)


def may_convert() -> bool:
    """Whether the pass may do anything here. Most programs compile to no more than this."""
    return readings.has_script_autocast()


@implements(may_convert)
@raw
def _may_convert() -> bool:
    autocast.USE.get().reads_switches = True
    may_be_on = autocast.is_on() or _BLOCK in session().library.context
    return may_be_on and bool(session().outside.ask(readings.has_script_autocast))


class Pass:
    """What the pass puts into a graph. As methods, these are compiled from their source."""

    @staticmethod
    def callers(device: str) -> torch.dtype | None:
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None

    @staticmethod
    def dtypes() -> Dtypes:
        return (may_convert() and _BLOCK.get()) or (Pass.callers("cpu"), Pass.callers("cuda"))

    @staticmethod
    def is_enabled(device: str = "cuda") -> bool:
        return Pass.dtypes()[device == "cuda"] is not None

    @staticmethod
    def is_enabled_on_cpu() -> bool:
        return Pass.is_enabled("cpu")

    @staticmethod
    def dtype_for(x: torch.Tensor) -> torch.dtype | None:
        return Pass.dtypes()[1] if x.is_cuda else Pass.dtypes()[0]

    @staticmethod
    def narrowed(x: torch.Tensor) -> torch.Tensor:
        dtype = Pass.dtype_for(x)
        return x.to(dtype) if dtype is not None and x.dtype == torch.float32 else x

    @staticmethod
    def widened(x: torch.Tensor) -> torch.Tensor:
        is_half = x.dtype in (torch.float16, torch.bfloat16)
        return x.float() if is_half and Pass.dtype_for(x) is not None else x

    @staticmethod
    def widened_on_gpu(x: torch.Tensor) -> torch.Tensor:
        return Pass.widened(x) if x.is_cuda else x

    @staticmethod
    def banned(x: torch.Tensor) -> torch.Tensor:
        if Pass.is_enabled() or Pass.is_enabled_on_cpu():
            raise RuntimeError("binary_cross_entropy is unsafe to autocast")
        return x


class Block:
    """`torch.autocast` in a script."""

    def __init__(self, device: str, dtype: int | None, enabled: bool) -> None:
        self.device, self.dtype, self.enabled = device, dtype, enabled

    def __enter__(self) -> None:
        cpu, gpu = Pass.dtypes()
        dtype = torch.get_autocast_dtype(self.device) if self.dtype is None else DTYPES[self.dtype]
        own = dtype if self.enabled else None
        self.token = _BLOCK.set((own, gpu) if self.device == "cpu" else (cpu, own))

    def __exit__(self, *exception: object) -> None:
        _BLOCK.reset(self.token)


_LISTS = {
    Pass.narrowed: """_convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv
        addr baddbmm bmm conv1d conv2d conv3d conv_tbc conv_transpose1d convolution
        cudnn_convolution cudnn_convolution_transpose gru_cell linear lstm_cell matmul mm mv prelu
        rnn_relu_cell rnn_tanh_cell""",
    Pass.widened: """acos add addcdiv addcmul asin atan2 bilinear binary_cross_entropy_with_logits
        cdist cosh cosine_embedding_loss cosine_similarity cross cumprod cumsum dist div dot equal
        erfinv exp expm1 frobenius_norm gelu group_norm hinge_embedding_loss index_put kl_div
        l1_loss layer_norm log log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss
        mul multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d
        nuclear_norm pdist pow prod reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss
        softplus sub sum tan tensordot triplet_margin_loss""",
    Pass.widened_on_gpu: "softmax",
    Pass.banned: "binary_cross_entropy",
}
_CONVERSIONS = {f"aten::{name}": it for it, names in _LISTS.items() for name in names.split()}


def conversion_for(node: Any) -> Callable[[torch.Tensor], torch.Tensor] | None:
    """What the pass does to each operand of the node whose type is `Tensor`."""
    found = _CONVERSIONS.get(node.kind())
    return None if found is None or "!)" in node.schema() else found
