"""What PyTorch's operators do with memory: the order of a result, and the checks of a write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch.backends import opt_einsum

from tensorscript.frontend.core.calls.families import family_of
from tensorscript.frontend.lib.torch.tensor.quantized_type import integers_in
from tensorscript.frontend.staging.memory_notes import (
    Order,
    note_axes,
    note_result,
    require_apart,
    require_unexpanded,
)
from tensorscript.frontend.staging.tensors import Tensor, another
from tensorscript.ir.signature.order_rules import Axes

_NAMES = {
    None: "__getitem__ view_as_complex conj _conj adjoint",
    Order.C: (
        "masked_fill log_sigmoid rrelu softmax log_softmax special_softmax special_log_softmax "
        "tile repeat repeat_interleave triu tril diag_embed matmul linalg_matmul mm bmm addmm "
        "baddbmm linear gather take_along_dim index_select take one_hot layer_norm topk "
        "linalg_det det linalg_matrix_norm linalg_norm norm linalg_pinv pinverse linalg_lu "
        "linalg_matrix_exp matrix_exp quantized::linear quantized::linear_relu "
        "quantized::linear_dynamic quantized::linear_relu_dynamic quantized::linear_dynamic_fp16 "
        "quantized::linear_relu_dynamic_fp16 quantized::linear_leaky_relu quantized::linear_tanh "
        "_int_mm _weight_int8pack_mm"
    ),
    Order.COLUMNS: (
        "linalg_inv inverse linalg_inv_ex linalg_solve linalg_solve_ex linalg_cholesky "
        "linalg_cholesky_ex linalg_qr linalg_eigh linalg_eig linalg_svd linalg_lu_factor "
        "cholesky_solve cholesky_inverse linalg_solve_triangular triangular_solve cholesky geqrf "
        "linalg_lu_factor_ex linalg_lu_solve lu_solve linalg_householder_product orgqr ormqr qr "
        "linalg_ldl_factor linalg_ldl_factor_ex linalg_ldl_solve _lu_with_info svd linalg_lstsq "
        "nonzero argwhere"
    ),
    Order.CHANNELS: (
        "conv2d conv_transpose2d max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d "
        "batch_norm group_norm pixel_shuffle"
    ),
    Order.LIKE: "tensor as_tensor asarray new_tensor sort argsort flip fliplr flipud",
    Order.ELEMENTWISE: "complex polar",
    Order.SIMILAR: (
        "max min glu prelu diff addr kron msort huber_loss kl_div index_fill index_put put "
        "select_scatter slice_scatter diagonal_scatter"
    ),
    Order.JOINED: "avg_pool1d adaptive_avg_pool1d adaptive_max_pool1d",
    Order.UNKNOWN: "einsum rot90 unique unique_dim cartesian_prod",
}
# With `left=False`, these solve the transposed system.
_SOLVING_TRANSPOSED = "linalg_solve", "linalg_solve_ex", "linalg_lu_solve"
# The limits of a call that is run on samples: on its ranks, and on a length that it asks for.
_MOST_AXES, _LONGEST = 8, 4096
_ORDERS = {name: order for order, names in _NAMES.items() for name in names.split()}
# Those that keep a batch of images channels-last, as do all of `upsample`'s kin.
_KEEPING_CHANNELS = (
    *("cat", "concat", "concatenate", "pad", "constant_pad_nd", "interpolate", "channel_shuffle"),
    *("max_pool3d", "avg_pool3d", "max_unpool2d", "native_batch_norm", "_native_batch_norm_legit"),
)
# The views that are a new object even where they change nothing.
_NEW_OBJECTS = (
    *("alias", "detach", "view", "view_as", "reshape", "reshape_as", "expand", "expand_as"),
    *("broadcast_to", "permute", "transpose", "swapaxes", "swapdims", "t", "movedim", "moveaxis"),
    *("narrow", "slice", "squeeze", "unflatten", "einsum", "meshgrid", "split", "chunk"),
    *("split_with_sizes", "tensor_split", "hsplit", "vsplit", "dsplit"),
)
# The in-place operators that write no element, or that let several share their memory.
_TAKING_EXPANDED = (
    *("fill_", "zero_", "masked_fill_", "index_fill_", "index_put_", "_unsafe_index_put_"),
    *("fill_diagonal_", "tril_", "triu_", "detach_", "requires_grad_", "embedding_renorm_"),
)


def _order_of(
    name: str, function: Callable[..., Any], result: Any, args: Any, kwargs: Any
) -> Order | None:
    family = family_of(function)
    if kwargs.get("memory_format") not in (None, torch.preserve_format):
        return None
    if name.endswith("_like"):
        return Order.LIKE
    if name in ("pow", "float_power") and args and not isinstance(args[0], Tensor):
        return Order.C
    if (
        name in ("pad", "constant_pad_nd")
        and getattr(result, "ndim", 4) < 4
        and _adds_elements(result, args)
    ):
        return Order.C
    if family.order_of_low_ranks and getattr(result, "ndim", 4) < 4:
        return family.order_of_low_ranks
    if name.endswith("matrix_power") and type(power := [*args, *kwargs.values()][-1]) is int:
        return Order.COLUMNS if power == -1 else Order.C
    if (name in _KEEPING_CHANNELS or "upsample" in name) and _rank_of(result) > 3:
        return Order.JOINED
    if name in ("max", "min") and not isinstance([*args, None, None][1], Tensor):
        return Order.PLAIN
    order = _ORDERS.get(name, family.order)
    if name in _SOLVING_TRANSPOSED and (left := kwargs.get("left", True)) is not True:
        return Order.C if left is False else Order.UNKNOWN
    if name == "svd" and [*args[2:], kwargs.get("compute_uv", True)][0] is not True:
        return Order.UNKNOWN
    is_batched = bool(args) and getattr(args[0], "ndim", None) == 4
    return Order.PLAIN if order is Order.CHANNELS and not is_batched else order


def _rank_of(result: Any) -> int:
    return getattr(result[0] if isinstance(result, tuple) and result else result, "ndim", 0)


def _adds_elements(padded: Tensor, args: Sequence[Any]) -> bool:
    """Padding that only crops is a `clone`."""
    return bool(args) and any(
        (new > old) is True for new, old in zip(padded.shape, args[0].shape, strict=True)
    )


def _by_rows(name: str, result: Any, args: Any) -> list[Tensor]:
    """A factorisation's values, pivots and codes, and the factor that `svd` transposes."""
    rank = max((it.ndim for it in args if isinstance(it, Tensor)), default=0)
    results = [*result] if isinstance(result, tuple) else [result]
    if name in ("linalg_solve", "linalg_solve_ex", "nonzero", "argwhere"):
        results = [it for at, it in enumerate(results) if at or it.ndim < 2]
    found = [it for it in results if isinstance(it, Tensor) and it.ndim < max(rank, 2)]
    return [*found, results[2]] if name == "svd" else found


@dataclass(frozen=True)
class _Sample:
    dtype: str
    shape: tuple[int, ...]


def _sampled_order(name: str, result: Any, args: Any, kwargs: Any) -> tuple[Order, Axes] | None:
    """The order of the result's axes, where the ranks and settings of the call decide it."""
    is_sampled = name in ("einsum", "rot90") or name.startswith("fft_")
    if not is_sampled or not isinstance(result, Tensor) or not 1 < result.ndim <= _MOST_AXES:
        return None
    tensors: list[Tensor] = []

    def sample(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors.append(value)
            dtype = "complex64" if value.dtype.startswith("complex") else "float32"
            return _Sample(dtype, tuple(1 if (it == 1) is True else 2 for it in value.shape))
        if isinstance(value, list | tuple):
            return tuple(map(sample, value))
        if not isinstance(value, int | str | None) or (type(value) is int and value > _LONGEST):
            raise TypeError
        return value

    try:
        given = sample(args), sample(tuple(kwargs.items()))
    except TypeError:
        return None
    # With more operands, `opt_einsum` has their sizes choose the order of the products.
    is_planned = len(tensors) > 2 and opt_einsum.is_available() and opt_einsum.enabled
    is_small = all(it.ndim <= _MOST_AXES for it in tensors)
    if is_planned or not is_small or (axes := _order_for_samples(name, *given, False)) is None:
        return None
    # A contraction ends in a matrix product, whose result does not follow its operands.
    is_product = name == "einsum" and len(tensors) > 1 and _contracts(args[0])
    is_fixed = is_product and axes == _order_for_samples(name, *given, True)
    return Order.FIXED if is_fixed else Order.SAMPLED, axes


def _contracts(equation: object) -> bool:
    """Whether the last operand has a label that an earlier one has too, and the result lacks."""
    given, _, kept = str(equation).partition("->")
    earlier, _, last = given.rpartition(",")
    return any(it.isalpha() and it in earlier and it not in kept for it in last)


@lru_cache(maxsize=256)
def _order_for_samples(name: str, args: Any, kwargs: Any, is_reversed: bool) -> Axes | None:
    def made(value: Any) -> Any:
        if isinstance(value, _Sample):
            step, dtype = -1 if is_reversed else 1, getattr(torch, value.dtype)
            ones = torch.ones(value.shape[::step], dtype=dtype, device="cpu")
            return ones.permute([*range(ones.ndim)][::step])
        return tuple(map(made, value)) if isinstance(value, tuple) else value

    function = getattr(torch.fft if name.startswith("fft_") else torch, name.removeprefix("fft_"))
    try:
        result = function(*made(args), **dict(made(kwargs)))
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None
    axes = tuple(sorted(range(result.ndim), key=lambda axis: -result.stride(axis)))
    return axes if result.permute(axes).is_contiguous() else None


def noted(
    name: str, function: Callable[..., Any], result: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """An operator's result, with a note of its order."""
    order, operands = _order_of(name, function, result, args, kwargs), [*args, *kwargs.values()]
    note_result(integers_in(result), order, integers_in(operands))
    if order is Order.UNKNOWN and (sampled := _sampled_order(name, result, args, kwargs)):
        note_axes(result, *sampled)
    if order is Order.COLUMNS:
        note_result(_by_rows(name, result, args), Order.C, operands)
    return _as_new_objects(result, operands) if name in _NEW_OBJECTS else result


def _as_new_objects(result: Any, operands: list[Any]) -> Any:
    if type(result) is tuple:
        return tuple(_as_new_objects(it, operands) for it in result)
    given = (it for part in operands for it in (part if type(part) in (list, tuple) else [part]))
    is_operand = isinstance(result, Tensor) and any(result is it for it in given)
    return another(result) if is_operand else result


def check_write(name: str, args: Sequence[Any], out: Any, *, is_pointwise: bool) -> None:
    """Raise as an operator does for the tensor that it writes, if it writes one."""
    is_in_place = name.endswith("_") and not name.endswith("__")
    copies = name == "fill_" and isinstance(args[-1], Tensor) and len(args) > 1
    target = args[0] if copies or (is_in_place and name not in _TAKING_EXPANDED) else out
    if not isinstance(target, Tensor):
        return
    require_unexpanded(target)
    for operand in args if is_pointwise or name == "copy_" else ():
        if isinstance(operand, Tensor):
            require_apart(target, operand)
