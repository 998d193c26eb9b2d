"""The losses that programs use as scores. The rest come through ATen's decompositions."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import all_true, at, maximum, over_all, spread
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    full,
    iota,
    replaced,
    require,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    F,
    Operator,
    define,
    stands_for,
)
from tensorscript.frontend.lib.torch.binding.dtypes import (
    in_float32,
    promote,
    require_castable,
    require_float,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Real
from tensorscript.frontend.lib.torch.math import binary, reductions, unary
from tensorscript.frontend.lib.torch.nn import activations
from tensorscript.frontend.lib.torch.tensor.creation import as_tensor
from tensorscript.frontend.lib.torch.tensor.indexing import checked_index, masked_scatter_
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.numbers import max_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor

_NONE, _MEAN, _SUM = range(3)
# PyTorch's Python bindings misread the default that ATen declares, which is the mean.
_BINDINGS_REDUCE = not torch.kl_div(*torch.ones(2, 1, device="cpu")).ndim


def _define_loss(*names: str) -> Callable[[F], F]:
    """`define`, with a default `reduction` for the Python bindings apart from ATen's."""

    def register(function: F) -> F:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def binding(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs)
            given.arguments.setdefault("reduction", _MEAN if _BINDINGS_REDUCE else _NONE)
            return function(*given.args, **given.kwargs)

        for name in names:
            OPERATORS[name] = Operator(name)
            stands_for(getattr(torch._C._nn, name, None) or getattr(torch, name))(binding)
        return define(*names)(function)

    return register


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == _NONE:
        return losses
    return reductions.mean(losses) if reduction == _MEAN else reductions.total(losses)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else prims.cast(binary.mul(losses, weight), losses.dtype)


@_define_loss("mse_loss")
@in_float32
def mse_loss(input: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(unary.square(require_float(binary.sub(input, target))), reduction)


@_define_loss("l1_loss")
def l1_loss(input: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(abs(binary.sub(input, target)), reduction)


@_define_loss("smooth_l1_loss")
@in_float32
def smooth_l1_loss(
    input: Tensor, target: Tensor, reduction: int = _MEAN, beta: Real = 1.0
) -> Tensor:
    require(beta >= 0, "smooth_l1_loss does not support negative values for beta.")
    gap = require_float(binary.sub(input, target))
    losses = prims.where(abs(gap) >= beta, abs(gap) - 0.5 * beta, gap * gap * 0.5 / beta)
    return _reduced(losses, reduction)


@_define_loss("huber_loss")
@in_float32
def huber_loss(input: Tensor, target: Tensor, reduction: int = _MEAN, delta: Real = 1.0) -> Tensor:
    require(delta > 0, "huber_loss does not support non-positive values for delta.")
    return binary.mul(smooth_l1_loss(input, target, reduction, delta), delta)


@_define_loss("kl_div")
@in_float32
def kl_div(
    input: Tensor, target: Tensor, reduction: int = _MEAN, log_target: bool = False
) -> Tensor:
    if log_target:
        return _reduced(binary.mul(unary.exp(target), binary.sub(target, input)), reduction)
    return _reduced(binary.sub(binary.xlogy(target, target), binary.mul(target, input)), reduction)


@_define_loss("binary_cross_entropy")
@in_float32
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    require_same_dtype(require_float(input), target)
    for shares in input, target:
        require(all_true((shares >= 0) & (shares <= 1)), "all elements should be between 0 and 1")

    def compute(x: Tensor, shares: Tensor) -> Tensor:
        yes, no = maximum(unary.log(x), -100), maximum(unary.log1p(-x), -100)
        return (shares - 1) * no - shares * yes

    losses = kinks.pointwise("binary_cross_entropy", compute, input, target)
    return _reduced(_weighted(losses, weight), reduction)


@_define_loss("binary_cross_entropy_with_logits")
@in_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    require_castable(input.dtype, target.dtype)
    x, shares = promote(input, target)
    log_chance = activations.log_sigmoid(x)
    if pos_weight is not None:
        log_chance = log_chance * ((prims.cast(pos_weight, x.dtype) - 1) * shares + 1)
    losses = _weighted((1 - shares) * x - log_chance, weight)
    return prims.cast(_reduced(losses, reduction), target.dtype)


@_define_loss("multi_margin_loss")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: Real = 1,
    margin: Real = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    require((p == 1) | (p == 2), "only p == 1 and p == 2 supported")
    require(input.ndim <= 2 and target.ndim <= 1, "expected a matrix of scores and a vector")
    require_same_dtype(require_float(input), weight)
    x = spread(input, 2 - input.ndim)
    count, classes = x.shape
    require(classes > 0, "expected at least one class")
    labels = checked_index(with_sizes(at_least_vector(target), [count]), classes, RuntimeError)
    places = spread(labels, after=1)
    gaps = margin - arranging.take_along_axis(x, places, 1, checked=False) + x
    costs = binary.power(prims.where((gaps > 0) & (places != iota(classes)), gaps, 0), p)
    losses = reductions.mean(costs, [1])
    if weight is not None:
        losses = losses * prims.gather(with_sizes(weight, [classes]), [labels], checked=False)
    return _reduced(losses if target.ndim else at(losses, 0, 0), reduction)


@_define_loss("multilabel_margin_loss")
def multilabel_margin_loss(input: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    x = at_least_vector(require_float(input))
    labels, classes = with_sizes(at_least_vector(target), x.shape), x.shape[-1]
    prims.require_in_range(labels, -1, classes, RuntimeError)
    is_listed = prims.scan(labels >= 0, "min", -1)
    matches = (spread(labels, after=1) == iota(classes)) & spread(is_listed, after=1)
    is_other = ~prims.reduce(matches, "max", [-2], keep=True)
    scores = arranging.take_along_axis(x, labels, -1, checked=False)
    margins = 1 - spread(scores, after=1) + prims.unsqueeze(x, -2)
    counted = prims.where(spread(is_listed, after=1) & is_other & (margins > 0), margins, 0)
    return _reduced(reductions.total(counted, [-2, -1]) / classes, reduction)


def _padded_labels(targets: Tensor, lengths: Tensor) -> Tensor:
    """[batch, longest], from that or from the labels of all sequences in one vector."""
    if targets.ndim == 2:
        return targets
    present = iota(prims.item(maximum(over_all(lengths, "max"), 0))) < spread(lengths, after=1)
    return masked_scatter_(full(present.shape, 0, targets.dtype), present, targets)


def _shifted(x: Tensor, count: int, fill: Any) -> Tensor:
    return with_sizes(
        prims.narrow(arranging.pad(x, [(count, 0)], fill=fill), 1, 0, x.shape[1]), x.shape
    )


@_define_loss("ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: Integer = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """The CTC loss, by the forward algorithm over the labels, with blanks around each."""
    require(log_probs.numel() > 0, "log_probs tensor must not be empty")
    chances = log_probs if log_probs.ndim == 3 else prims.unsqueeze(log_probs, 1)
    frames, lengths = (
        with_sizes(prims.flatten(as_tensor(given, "int64")), [chances.shape[1]])
        for given in (input_lengths, target_lengths)
    )
    labels = _padded_labels(targets, lengths)
    prims.require_in_range(frames, 0, chances.shape[0] + 1, RuntimeError)
    prims.require_in_range(lengths, 0, labels.shape[1] + 1, RuntimeError)
    states = full([chances.shape[1], 2 * labels.shape[1] + 1], blank, "int64")
    prims.write(prims.narrow(states, 1, 1, labels.shape[1], 2), labels)
    places, ends = iota(states.shape[1]), spread(lengths, after=1) * 2
    states = prims.where(places < ends, states, blank)
    may_skip = states != _shifted(states, 2, blank)
    paths = prims.where(places == 0, full(states.shape, 0, chances.dtype), -math.inf)

    def advance(time: Any) -> None:
        skipping = prims.where(may_skip, _shifted(paths, 2, -math.inf), -math.inf)
        arriving = binary.logaddexp(
            binary.logaddexp(paths, _shifted(paths, 1, -math.inf)), skipping
        )
        emitted = arranging.take_along_axis(at(chances, 0, time), states, 1, wrap=False)
        prims.write(paths, prims.where(spread(frames, after=1) > time, arriving + emitted, paths))

    for_range(chances.shape[0], advance)
    finished = prims.where((places == ends) | (places == ends - 1), paths, -math.inf)
    likelihoods = reductions.logsumexp(finished, [1])
    losses = named("ctc_loss", [likelihoods, chances, frames], [], lambda: -likelihoods)
    losses = prims.where(losses == math.inf, 0, losses) if zero_infinity else losses
    if reduction == _MEAN:
        losses = binary.true_divide(losses, maximum(lengths, 1))
    return _reduced(losses if log_probs.ndim == 3 else at(losses, 0, 0), reduction)


def _class_weights(scores: Tensor, weight: Tensor | None) -> tuple[Tensor, int]:
    """The weights, laid out along the axis of the classes, and that axis."""
    check(scores.ndim > 0, ValueError, "Expected 1 or more dimensions")
    axis = min(scores.ndim - 1, 1)
    classes = [scores.shape[axis]]
    require_same_dtype(require_float(scores), weight)
    weights = full(classes, 1, scores.dtype) if weight is None else with_sizes(weight, classes)
    return spread(weights, after=scores.ndim - axis - 1), axis


def _labelled_loss(
    log_chances: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: Any,
    smoothing: Any = 0,
) -> Tensor:
    weights, axis = _class_weights(log_chances, weight)
    require(target.dtype in ("int64", "uint8"), "the target must be of dtype int64")
    if target.ndim == log_chances.ndim == 1:
        target = prims.reshape(target, [])
    target = with_sizes(prims.cast(target, "int64"), replaced(log_chances.shape, axis))
    counted = target != ignore_index
    labels, classes = prims.where(counted, target, 0), log_chances.shape[axis]
    prims.require_in_range(labels, 0, classes, IndexError)
    costs = -log_chances * weights
    picked = arranging.take_along_axis(costs, prims.unsqueeze(labels, axis), axis, checked=False)
    losses = at(picked, axis, 0)
    if (smoothing > 0) is not False:
        smoothed = losses * (1 - smoothing) + reductions.mean(costs, [axis]) * smoothing
        losses = prims.where(full((), smoothing > 0, "bool"), smoothed, losses)
    losses = prims.where(counted, losses, 0)
    if reduction != _MEAN:
        return _reduced(losses, reduction)
    shares = prims.gather(prims.flatten(weights), [labels], checked=False)
    return reductions.total(losses) / reductions.total(prims.where(counted, shares, 0))


@_define_loss("nll_loss_nd", "nll_loss", "nll_loss2d")
@in_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: Integer = -100,
) -> Tensor:
    return _labelled_loss(input, target, weight, reduction, ignore_index)


@_define_loss("cross_entropy_loss")
@in_float32
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: Integer = -100,
    label_smoothing: Real = 0.0,
) -> Tensor:
    require(label_smoothing <= 1, "label_smoothing must be between 0.0 and 1.0")
    weights, axis = _class_weights(input, weight)
    log_chances = activations.log_softmax(input, axis)
    if target.dtype not in FLOATS:
        return _labelled_loss(log_chances, target, weight, reduction, ignore_index, label_smoothing)
    shares, log_chances, weights = promote(with_sizes(target, input.shape), log_chances, weights)
    shares = shares * (1 - label_smoothing) + label_smoothing / max_int(input.shape[axis], 1)
    return _reduced(-reductions.total(log_chances * shares * weights, [axis]), reduction)
