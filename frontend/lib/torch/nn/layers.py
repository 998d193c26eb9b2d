"""Stand-ins for the few parts of `torch.nn` whose own source cannot be compiled."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.torch.binding.autocast import lowered
from tensorscript.frontend.lib.torch.linalg import products
from tensorscript.frontend.lib.torch.tensor import views
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.frontend.staging.tensors import Tensor


@implements(nn.RNNBase._update_flat_weights)
def _update_flat_weights(module: nn.RNNBase) -> None:
    """It only refreshes a cache of the parameters, so once is enough."""
    module._update_flat_weights()


@implements(PackedSequence)
def _packed_sequence(
    data: Tensor, batch_sizes: Tensor, sorted_indices: Any = None, unsorted_indices: Any = None
) -> Any:
    if sorted_indices is not None and unsorted_indices is None:
        unsorted_indices = prims.arg_sort(sorted_indices, 0)
    return tuple.__new__(PackedSequence, (data, batch_sizes, sorted_indices, unsorted_indices))


@implements(vars(F)["_in_projection_packed"])
def _project(q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Tensor | None = None) -> Any:
    """The original asks `q is k`, which only picks the quicker of two equal ways."""
    if q is k is v:
        return views.chunk(products.linear(*lowered(q, w, b)), 3, -1)
    q, k, v, w, b = lowered(q, k, v, w, b)
    biases = [None] * 3 if b is None else views.chunk(b, 3)
    return tuple(map(products.linear, (q, k, v), views.chunk(w, 3), biases))


@implements(F.triplet_margin_with_distance_loss)
@from_source
def _triplet_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    *,
    distance_function: Any = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    """The original raises where `torch.jit.is_scripting()` holds."""
    if margin <= 0 or reduction not in ("none", "mean", "sum"):
        raise ValueError("the margin must be greater than 0, and the reduction a valid one")
    distance = torch.pairwise_distance if distance_function is None else distance_function
    apart = distance(anchor, negative)
    if swap:
        apart = torch.minimum(apart, distance(positive, negative))
    losses = (distance(anchor, positive) - apart + margin).relu()
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _time_first(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Transpose each, and keep those that are one tensor so."""
    distinct = {id(x): x for x in tensors}
    swapped = {key: prims.permute(x, [1, 0, 2]) for key, x in distinct.items()}
    return tuple(swapped[id(x)] for x in tensors)


@implements(nn.MultiheadAttention.forward)
@from_source
def _multi_head_attention(
    self: Any,
    query: Any,
    key: Any,
    value: Any,
    key_padding_mask: Any = None,
    need_weights: bool = True,
    attn_mask: Any = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    swaps = self.batch_first and query.dim() == 3
    if swaps:
        query, key, value = _time_first(query, key, value)
    output, weights = F.multi_head_attention_forward(
        query,
        key,
        value,
        self.embed_dim,
        self.num_heads,
        self.in_proj_weight,
        self.in_proj_bias,
        self.bias_k,
        self.bias_v,
        self.add_zero_attn,
        self.dropout,
        self.out_proj.weight,
        self.out_proj.bias,
        self.training,
        key_padding_mask,
        need_weights,
        attn_mask,
        self.in_proj_weight is None,
        self.q_proj_weight,
        self.k_proj_weight,
        self.v_proj_weight,
        average_attn_weights=average_attn_weights,
        is_causal=is_causal,
    )
    return output.transpose(0, 1) if swaps else output, weights


def _has_fast_path() -> bool:
    return bool(session().outside.ask(torch.backends.mha.get_fastpath_enabled))


@from_source
def _is_untracked(layer: Any, src: Any) -> Any:
    """Whether PyTorch takes its fast path, as far as that depends on its settings."""
    if not _has_fast_path() or torch.is_autocast_enabled():
        return False
    if not torch.is_grad_enabled():
        return True
    return not (any(it.requires_grad for it in layer.parameters()) or src.requires_grad)


@from_source
def _is_fused(layer: Any, src: Any) -> Any:
    """Whether PyTorch gives an encoder layer to its one kernel."""
    attention = layer.self_attn
    if src.dim() != 3 or layer.training or not attention.batch_first or attention.num_heads % 2:
        return False
    if attention.in_proj_bias is None or not attention._qkv_same_embed_dim:
        return False
    if not layer.activation_relu_or_gelu or layer.norm1.eps != layer.norm2.eps:
        return False
    has_hooks = any(it._forward_hooks or it._forward_pre_hooks for it in layer.modules())
    return not has_hooks and _is_untracked(layer, src)


_encoder_layer_steps = from_source(nn.TransformerEncoderLayer.forward)


@implements(nn.TransformerEncoderLayer.forward)
@from_source
def _encoder_layer(self: Any, src: Any, *args: Any, **kwargs: Any) -> Any:
    """Under the CPU's autocast, the fused kernel adds into its 16-bit products."""
    result = _encoder_layer_steps(self, src, *args, **kwargs)
    is_narrowed = torch.is_autocast_enabled("cpu") and src.is_cpu and src.dtype != torch.float64
    if is_narrowed and _is_fused(self, src):
        return result.to(torch.get_autocast_dtype("cpu"))
    return result


@implements(nn.TransformerEncoder.forward)
@from_source
def _transformer_encoder(
    self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Any:
    output = src
    for layer in self.layers:
        output = layer(
            output,
            src_mask=mask,
            is_causal=is_causal is True,
            src_key_padding_mask=src_key_padding_mask,
        )
    # Without gradients, PyTorch skips padding at the ends of sequences and gives zeros there.
    skips_padding = self.use_nested_tensor and not self.layers[0].training and src.dim() == 3
    if (
        skips_padding
        and mask is None
        and src_key_padding_mask is not None
        and _is_untracked(self.layers[0], src)
    ):
        padding = src_key_padding_mask.to(torch.bool)
        is_at_the_ends = (padding[:, :-1] <= padding[:, 1:]).all()
        output = output.masked_fill(padding[:, :, None] & is_at_the_ends, 0.0)
    return output if self.norm is None else self.norm(output)
