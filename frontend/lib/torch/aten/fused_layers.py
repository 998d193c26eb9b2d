"""The fused kernels that PyTorch's transformer layers call for inference, when scripted."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.ir.errors import UnsupportedLimitError

FAMILY = StandInFamily(may_be_probed=False)

_ATEN: Any = torch.ops.aten
_OF_KEYS = 1  # the kind of a mask that is [batch, keys]


@implements(_ATEN._native_multi_head_attention.default)
@from_source
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    projected = [functional.linear(x, matrix, shift) for x, matrix, shift in parts]
    q, k, v = [x.view(*x.shape[:2], heads, width // heads).transpose(1, 2) for x in projected]
    if mask is not None:
        mask = mask.bool()[:, None, None] if mask_type == _OF_KEYS else mask.bool()
    scores = q @ k.mT / math.sqrt(width // heads)
    weights = (scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_weights else weights


@implements(_ATEN._transformer_encoder_layer_fwd.default)
@from_source
def _encoder_layer(x: Tensor, width: int, heads: int, *given: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = given[:4], given[4:7]
    first_norm, second_norm, up, down = given[7:9], given[9:11], given[11:13], given[13:15]
    mask, mask_type = (*given[15:], None, None)[:2]

    def normalized(y: Tensor, norm: Any) -> Tensor:
        return functional.layer_norm(y, [width], norm[0], norm[1], eps)

    def attended(y: Tensor) -> Tensor:
        options: Any = (*projections, mask, False, True, mask_type)
        return _attention(y, y, y, width, heads, *options)[0]

    def fed_forward(y: Tensor) -> Tensor:
        hidden = functional.linear(y, up[0], up[1])
        hidden = functional.gelu(hidden) if use_gelu else hidden.relu()
        return functional.linear(hidden, down[0], down[1])

    if norm_first:
        x = x + attended(normalized(x, first_norm))
        return x + fed_forward(normalized(x, second_norm))
    x = normalized(x + attended(x), first_norm)
    return normalized(x + fed_forward(x), second_norm)


@implements(_ATEN._nested_tensor_from_mask_left_aligned.default)
@from_source
def _is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    return bool((mask[:, :-1] >= mask[:, 1:]).all())


@implements(_ATEN._nested_tensor_from_mask.default)
def _nested(x: object, mask: object, mask_check: bool = True) -> NoReturn:
    message = "nested tensors are not supported. Make the encoder with enable_nested_tensor=False."
    raise Raises(UnsupportedLimitError, message)
