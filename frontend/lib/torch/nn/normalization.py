"""Layer, batch, group and RMS normalisation."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.lib.torch.binding.axes import full, require, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define, stands_for
from tensorscript.frontend.lib.torch.binding.dtypes import (
    in_float32,
    require_float,
    require_inexact,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Integers, Real
from tensorscript.frontend.lib.torch.math import reductions, unary
from tensorscript.frontend.lib.torch.tensor import views
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.dtypes import HALVES, float_limits
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import to_float
from tensorscript.frontend.staging.tensors import Tensor


def _if_constant(function: str, inputs: Sequence[Any], body: Callable[[], Tensor]) -> Tensor:
    """A composite's settings are constants, so an epsilon that is not one leaves it unnamed."""
    return prims.composite(function, inputs, body) if isinstance(inputs[-1], float) else body()


def _with_wide_parameters(norm: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a 16-bit input have float32 parameters, as it does under autocast."""

    @functools.wraps(norm)
    def apply(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        given = (it.dtype for it in (*args, *kwargs.values()) if isinstance(it, Tensor))
        if input.dtype not in HALVES or "float32" not in given:
            return norm(input, *args, **kwargs)
        return prims.cast(norm(prims.cast(input, "float32"), *args, **kwargs), input.dtype)

    return apply


def _centred_and_scale(x: Tensor, axes: Sequence[int], eps: Any) -> tuple[Tensor, Tensor]:
    centred = x - reductions.mean(x, axes, True)
    scale = unary.rsqrt(reductions.mean(centred * centred, axes, True) + eps)
    return centred, scale


def _standardised(x: Tensor, axes: Sequence[int], eps: Any) -> Tensor:
    centred, scale = _centred_and_scale(x, axes, eps)
    return named("standardise", [x, scale], [], lambda: centred * scale)


def _parameter(given: Tensor | None, shape: Sequence[Any], default: int, x: Tensor) -> Tensor:
    require_same_dtype(x, given)
    return full(shape, default, x.dtype) if given is None else with_sizes(given, shape)


def _with_last_sizes(x: Tensor, sizes: Sequence[Any]) -> tuple[Tensor, int]:
    """`x` checked against a `normalized_shape`, and the first axis of that."""
    axis = x.ndim - len(sizes)
    require(len(sizes) > 0 and axis >= 0, "normalized_shape does not fit the input")
    return with_sizes(require_inexact(x), [*x.shape[:axis], *sizes]), axis


@define("layer_norm")
@_with_wide_parameters
@in_float32
def layer_norm(
    input: Tensor,
    normalized_shape: Integers,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Real = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    x, axis = _with_last_sizes(require_float(input), normalized_shape)
    scale, shift = _parameter(weight, x.shape[axis:], 1, x), _parameter(bias, x.shape[axis:], 0, x)
    return _if_constant(
        "layer_norm",
        [x, scale, shift, axis, eps],
        lambda: operator.mul(*_centred_and_scale(x, range(axis, x.ndim), eps)) * scale + shift,
    )


@define("native_layer_norm")
def native_layer_norm(
    input: Tensor, normalized_shape: Integers, weight: Tensor | None, bias: Tensor | None, eps: Real
) -> tuple[Tensor, Tensor, Tensor]:
    result = layer_norm(input, normalized_shape, weight, bias, eps)
    x, axes = detach(input), range(-len(normalized_shape), 0)
    scale = unary.rsqrt(reductions.variance(x, axes, 0, True) + eps)
    return result, reductions.mean(x, axes, True), scale


@define("rms_norm")
@in_float32
def rms_norm(
    input: Tensor, normalized_shape: Integers, weight: Tensor | None = None, eps: Real | None = None
) -> Tensor:
    x, axis = _with_last_sizes(input, normalized_shape)
    eps = float(float_limits(x.dtype).eps) if eps is None else eps

    def normalise() -> Tensor:
        result = x * unary.rsqrt(reductions.mean(x * x, range(axis, x.ndim), True) + eps)
        if weight is None:
            return result
        return result * prims.cast(with_sizes(weight, x.shape[axis:]), x.dtype)

    tensors = [x] if weight is None else [x, weight]
    return named("rms_norm", tensors, [axis, to_float(eps)], normalise)


def _per_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    require_same_dtype(x, weight, bias)
    if weight is not None:
        x = x * spread(with_sizes(weight, [x.shape[1]]), after=x.ndim - 2)
    return x if bias is None else x + spread(with_sizes(bias, [x.shape[1]]), after=x.ndim - 2)


@stands_for(torch.nn.functional.group_norm)
@define("group_norm")
@_with_wide_parameters
@in_float32
def group_norm(
    input: Tensor,
    num_groups: Integer,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Real = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    require(input.ndim >= 2, "group_norm needs at least 2 dimensions")
    grouped = views.unflatten(require_float(input), 1, [num_groups, -1])
    result = _standardised(grouped, range(2, grouped.ndim), eps)
    return _per_channel(prims.regroup(result, input.shape), weight, bias)


@define("native_group_norm")
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: Integer,
    C: Integer,
    HxW: Integer,
    group: Integer,
    eps: Real,
) -> tuple[Tensor, Tensor, Tensor]:
    groups = prims.flatten(views.unflatten(input, 1, [group, -1]), 2)
    scale = unary.rsqrt(reductions.variance(groups, [2], 0, False) + eps)
    return group_norm(input, group, weight, bias, eps), reductions.mean(groups, [2]), scale


def _with_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, eps: Any
) -> Tensor:
    channels = mean.shape
    x = with_sizes(x, [x.shape[0], *channels, *x.shape[2:]])
    defaults = (weight, 1), (bias, 0), (mean, 0), (variance, 1)
    scale, shift, mean, variance = (_parameter(t, channels, n, x) for t, n in defaults)

    def body() -> Tensor:
        factor = scale * unary.rsqrt(variance + eps)
        return _per_channel(x, factor, shift - mean * factor)

    return _if_constant("batch_norm", [x, scale, shift, mean, variance, eps], body)


@in_float32
def _with_own_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: Sequence[int], eps: Any
) -> Tensor:
    return _per_channel(_standardised(x, axes, eps), weight, bias)


def _track(running: Tensor | None, batch: Tensor, momentum: Any, is_skipped: Any) -> None:
    if running is not None:
        observed = reductions.mean(batch, [0]) if batch.ndim == 2 else batch
        moved = running * (1 - momentum) + prims.cast(observed, running.dtype) * momentum
        if is_skipped is not False:
            moved = prims.where(full((), is_skipped, "bool"), running, moved)
        prims.write(detach(running), moved)


def _define_channel_norm(name: str, *, over_batch: bool) -> None:
    @define(name)
    @_with_wide_parameters
    def apply(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: Real,
        eps: Real,
        cudnn_enabled: bool = True,
    ) -> Tensor:
        if require_float(input).ndim < 2:
            require(input.numel() == 0, f"{name} needs at least 2 dimensions")
            return prims.clone(input)
        if not training:
            if running_mean is None or running_var is None:
                raise Raises(
                    RuntimeError, "the running statistics must be given in evaluation mode"
                )
            return in_float32(_with_statistics)(input, weight, bias, running_mean, running_var, eps)
        axes = [*[0] * over_batch, *range(2, input.ndim)]
        is_skipped = over_batch and input.numel() == 0
        _track(running_mean, reductions.mean(input, axes), momentum, is_skipped)
        _track(running_var, reductions.variance(input, axes, 1, False), momentum, is_skipped)
        return _with_own_statistics(input, weight, bias, axes, eps)


_define_channel_norm("batch_norm", over_batch=True)
_define_channel_norm("instance_norm", over_batch=False)


@define("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Real,
    eps: Real,
) -> tuple[Tensor, Tensor, Tensor]:
    """Batch normalisation, with the batch's mean and inverse deviation (empty in evaluation)."""
    result = OPERATORS["batch_norm"](
        input, weight, bias, running_mean, running_var, training, momentum, eps
    )
    if not training:
        return result, full([0], 0, input.dtype), full([0], 0, input.dtype)
    x, axes = detach(input), [0, *range(2, input.ndim)]
    variance = in_float32(reductions.variance)(x, axes, 0, False)
    return result, reductions.mean(x, axes), unary.rsqrt(variance + eps)


@define("_native_batch_norm_legit")
def _without_statistics(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: Real,
    eps: Real,
) -> tuple[Tensor, ...]:
    return native_batch_norm(input, weight, bias, None, None, training, momentum, eps)


@define("_batch_norm_with_update")
def _with_update(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Real,
    eps: Real,
) -> tuple[Tensor, ...]:
    found = native_batch_norm(input, weight, bias, running_mean, running_var, True, momentum, eps)
    return *found, full([0], 0, "uint8")


@define("_weight_norm")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    kept = None if dim == -1 else prims.axis_in(dim, v.ndim)
    axes = [axis for axis in range(v.ndim) if axis != kept]
    return v * (g / (reductions.vector_norm(v, 2, axes, dim != -1) if axes else abs(v)))
