"""The operators that PyTorch's tracers and exporters write in graphs, and people do not."""

from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define_only,
    without_placement,
)
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Integers, Real, unsupported
from tensorscript.frontend.lib.torch.linalg import products
from tensorscript.frontend.lib.torch.math import fourier
from tensorscript.frontend.lib.torch.nn import embeddings
from tensorscript.frontend.lib.torch.tensor import sorting
from tensorscript.frontend.staging.registry import call, from_source, implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(may_be_probed=False)

implements(torch.sym_max)(lambda a, b: call(max, a, b))
implements(torch.sym_min)(lambda a, b: call(min, a, b))
implements(torch.sym_int)(lambda a: call(int, a))
implements(torch.sym_float)(lambda a: call(float, a))
implements(torch.sym_sum)(lambda *a: call(sum, a[0] if isinstance(a[0], list | tuple) else a))


@implements(torch.sym_not)
@from_source
def _not(a: bool) -> bool:
    return not a


@implements(torch.sym_ite)
@from_source
def _if_then_else(condition: bool, first: object, second: object) -> object:
    return first if condition else second


@define_only("_assert_scalar", "_assert_async")
def _assert(input: Any, assert_msg: str = "the assertion failed") -> None:
    check(call(bool, input), RuntimeError, "{}", assert_msg)


@define_only("sym_constrain_range", "sym_constrain_range_for_size")
def _constrain(size: Any, min: int | None = None, max: int | None = None) -> None:
    inside = (True if min is None else size >= min) & (True if max is None else size <= max)
    check(inside, RuntimeError, "{} is outside the range that was exported", size)


@define_only("_assert_tensor_metadata")
def _assert_type(
    a: Tensor,
    size: Any = None,
    stride: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    layout: Any = None,
) -> None:
    fits = dtype is None or str(dtype) == f"torch.{a.dtype}"
    check(fits, RuntimeError, "the program was exported for {}, but got {}", str(dtype), a.dtype)


@define_only("_convolution")
def _traced_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    transposed: bool,
    output_padding: Integers,
    groups: int,
    *cudnn_options: bool,
) -> Any:
    windows = stride, padding, dilation, transposed, output_padding, groups
    return OPERATORS["convolution"](input, weight, bias, *windows)


def _as_triple(found: Any, has_inverse: bool, has_counts: bool) -> tuple[Any, Any, Any]:
    """ATen's forms of `unique` give an empty tensor for each result that is not asked for."""
    values, *rest = found if isinstance(found, tuple) else (found,)
    empty = call(torch.zeros, 0, dtype=torch.int64)
    return values, rest[0] if has_inverse else empty, rest[-1] if has_counts else empty


@define_only("_unique2")
def _unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    return _unique_dim(input, None, sorted, return_inverse, return_counts)


@define_only("unique_dim")
def _unique_dim(
    input: Tensor,
    dim: int | None,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    # Along a dimension, the kernel gives all three whatever it is asked.
    wanted = return_inverse or dim is not None, return_counts or dim is not None
    return _as_triple(sorting.unique(input, sorted, *wanted, dim), *wanted)


@define_only("unique_consecutive")
def _unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    wanted = return_inverse or dim is not None, return_counts or dim is not None
    return _as_triple(sorting.unique_consecutive(input, *wanted, dim), *wanted)


_SYNONYMS = {
    "lshift": "left_shift",
    "rshift": "right_shift",
    "and": "and",
    "or": "or",
    "xor": "xor",
}
for _special, _name in _SYNONYMS.items():
    OPERATORS[f"__{_special}__"] = OPERATORS[f"bitwise_{_name}"]
    OPERATORS[f"__i{_special}__"] = OPERATORS[f"bitwise_{_name}_"]


@define_only("to")
def _to_in_format(
    input: Tensor, target: Any, non_blocking: bool, copy: bool, memory_format: Any
) -> Any:
    return OPERATORS["to"](input, target, non_blocking, copy, memory_format=memory_format)


@define_only("to")
def _to_device_in_format(
    input: Tensor, device: Any, dtype: Any, non_blocking: bool, copy: bool, memory_format: Any
) -> Any:
    return OPERATORS["to"](input, device, dtype, non_blocking, copy, memory_format=memory_format)


@define_only("to")
def _to_layout(
    input: Tensor, *, layout: Any, pin_memory: bool | None = None, **options: Any
) -> Any:
    without_placement({"layout": layout})
    return OPERATORS["to"](input, **options)


@define_only("cdist", "_cdist_forward")
def _distances(x1: Tensor, x2: Tensor, p: Real = 2, compute_mode: int | None = None) -> Tensor:
    return products.cdist(x1, x2, p)


@define_only("stft")
def _stft(
    input: Tensor,
    n_fft: Integer,
    hop_length: Integer | None = None,
    win_length: Integer | None = None,
    window: Tensor | None = None,
    *options: Any,
) -> Any:
    """One overload has `center` and `pad_mode`, and the other goes on with `normalized`."""
    is_centred = len(options) > 1 and isinstance(options[1], str)
    given = options if is_centred else (False, "constant", *options)
    if len(given) > 5 and given[5]:
        raise unsupported("align_to_window")
    return fourier.stft(input, n_fft, hop_length, win_length, window, *given[:5])


@define_only("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """The other three results are for PyTorch's own backward pass, and are left empty."""
    skipped = None if padding_idx is None or padding_idx < 0 else padding_idx
    options = scale_grad_by_freq, ("sum", "mean", "max")[mode], sparse, per_sample_weights
    bags = embeddings.embedding_bag(
        indices, weight, offsets, None, 2, *options, include_last_offset, skipped
    )
    return bags, *(call(torch.zeros, 0, dtype=torch.int64) for _ in range(3))


@define_only("embedding_renorm_", "_no_grad_embedding_renorm_")
def _renormalize(input: Tensor, indices: Tensor, max_norm: Real, norm_type: Real) -> Tensor:
    embeddings.look_up(indices, input, None, max_norm, norm_type)
    return input


@implements(torch._C._set_grad_enabled, torch.autograd.grad_mode._exit_inference_mode)
@from_source
def _set_gradient_mode(enabled: bool) -> None:
    torch.set_grad_enabled(enabled)


@implements(torch.autograd.grad_mode._enter_inference_mode)
@from_source
def _enter_inference_mode(mode: bool) -> bool:
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(not mode)
    return before
