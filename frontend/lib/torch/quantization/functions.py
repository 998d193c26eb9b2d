"""The functions of quantized tensors that have no packed weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import maximum, minimum, positions, spread, sqrt
from tensorscript.frontend.lib.torch.binding.axes import require, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, define_quantized
from tensorscript.frontend.lib.torch.binding.dtypes import convert
from tensorscript.frontend.lib.torch.binding.parameters import (
    Integer,
    PerTensor,
    PerTensors,
    Real,
    Scale,
    Unfit,
    read_integer,
    read_scale,
)
from tensorscript.frontend.lib.torch.quantization import affine
from tensorscript.frontend.lib.torch.quantization.affine import (
    centred,
    dequantize,
    in_steps,
    quantize,
    rectified,
    single,
)
from tensorscript.frontend.lib.torch.quantization.tensors import on_integers
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import Order, is_contiguous, made_notes
from tensorscript.frontend.staging.numbers import BoolLike, max_int, min_int, select, to_float
from tensorscript.frontend.staging.registry import call, from_source
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.types import dims_of

FAMILY = StandInFamily(order=Order.CHANNELS, may_be_probed=False)

Finish = Callable[[Quantized], Quantized]
# The channels that PyTorch's average pools take at once.
_LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability())
_LAST_PARAMETERS = "weight", "bias", "eps", "output_scale", "output_zero_point"
# By the suffix of an operator's name, what it does last.
FUSED: dict[str, Finish] = {"": lambda q: q, "_relu": rectified}


def _as(q: Quantized, x: Tensor) -> Quantized:
    """The values, with the parameters of `q`."""
    return replace(q, integers=affine.to_integers(x, q.scale, q.zero_point, q.integers.dtype))


def _level(q: Quantized, number: Any) -> Tensor:
    return _as(q, single(number)).integers


def _stored_in(q: Quantized, result: Quantized) -> Quantized:
    prims.write(q.integers, result.integers)
    return q


def _define_with_update(name: str, compute: Callable[..., Quantized]) -> None:
    define_quantized(name)(compute)

    @define_quantized(f"{name}_")
    def update(input: PerTensor, *args: Any, **kwargs: Any) -> Quantized:
        return _stored_in(input, OPERATORS[name](input, *args, **kwargs))


def _relu(input: PerTensor) -> Quantized:
    return rectified(input)


@define_quantized("quantized::clamp")
def _clamp(input: PerTensor, min: Real | None = None, max: Real | None = None) -> Quantized:
    require(min is not None or max is not None, "at least one of min and max must be given")
    found = input.integers if min is None else maximum(input.integers, _level(input, min))
    return replace(input, integers=found if max is None else minimum(found, _level(input, max)))


def _hardtanh(input: PerTensor, min_val: Real = -1.0, max_val: Real = 1.0) -> Quantized:
    return _clamp(input, min_val, max_val)


def _relu6(input: PerTensor) -> Quantized:
    return _clamp(input, 0.0, 6.0)


@define_quantized("quantized::relu6")
def _relu6_maybe_in_place(input: PerTensor, inplace: bool = False) -> Quantized:
    return _stored_in(input, _relu6(input)) if inplace else _relu6(input)


@define_quantized("threshold", "quantized::threshold")
def _threshold(input: PerTensor, threshold: Real, value: Real) -> Quantized:
    is_kept = dequantize(input) > single(threshold)
    return replace(input, integers=prims.where(is_kept, input.integers, _level(input, value)))


def _keeping_parameters(name: str) -> Callable[..., Quantized]:
    def apply(input: PerTensor, *args: Any, **kwargs: Any) -> Quantized:
        return _as(input, OPERATORS[name](dequantize(input), *args, **kwargs))

    return apply


for _name, _compute in {
    "relu": _relu,
    "relu6": _relu6,
    "hardtanh": _hardtanh,
    "gelu": _keeping_parameters("gelu"),
    "leaky_relu": _keeping_parameters("leaky_relu"),
}.items():
    _define_with_update(_name, _compute)
define_quantized("clamp", "clip")(_clamp)


def _define_bounded(name: str, least: int) -> None:
    """Its values lie between `least` and 1, which the integers' whole range stands for."""

    @define_quantized(name)
    def apply(input: PerTensor) -> Quantized:
        low, high = affine.limits(dtype := input.integers.dtype)
        zero_point = (low + high + 1) // 2 if least or dtype == "int32" else low
        scale = (1 - least) / (high - low + 1)
        return quantize(OPERATORS[name](dequantize(input)), scale, zero_point, dtype)


_define_bounded("sigmoid", 0)
_define_bounded("hardsigmoid", 0)
_define_bounded("tanh", -1)


def _real(value: Any) -> Any:
    return dequantize(value) if isinstance(value, Quantized) else value


def _define_of_values(name: str) -> None:
    @define_quantized(name)
    def apply(*operands: Any) -> Any:
        return OPERATORS[name](*map(_real, operands))


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "item", "__float__"):
    _define_of_values(_name)


def _through(name: str, scale: Any, zero_point: Any, q: Quantized, *args: Any) -> Quantized:
    result = OPERATORS[name](dequantize(q), *map(_real, args))
    return quantize(result, scale, zero_point, q.integers.dtype)


def _define_through(name: str) -> None:
    """It takes the float operator's arguments, and then the result's scale and zero point."""

    @define_quantized(f"quantized::{name}")
    def apply(input: PerTensor, *args: Any, **kwargs: Any) -> Quantized:
        named = (kwargs[key] for key in _LAST_PARAMETERS if key in kwargs)
        *given, scale, zero_point = *args, *named
        if name == "instance_norm":
            given = [*given[:2], None, None, True, 0.0, given[2], False]
        return _through(name, read_scale(scale), read_integer(zero_point), input, *given)


for _name in ("hardswish", "sigmoid", "softmax", "layer_norm", "group_norm", "instance_norm"):
    _define_through(_name)


@define_quantized("quantized::prelu")
def _prelu(
    input: PerTensor, weight: PerTensor, output_scale: Scale, output_zero_point: Integer
) -> Quantized:
    """PyTorch rounds the slope 1 of the positive side as it does the weight."""
    x, one = dequantize(input), dequantize(_as(weight, single(1.0)))
    result = prims.where(x > 0, x * one, OPERATORS["prelu"](x, dequantize(weight)))
    return quantize(result, output_scale, output_zero_point, input.integers.dtype)


@define_quantized("quantized::leaky_relu")
def _leaky_relu(
    input: PerTensor, slope: Real, inplace: bool, output_scale: Scale, output_zero_point: Integer
) -> Quantized:
    return _through("leaky_relu", output_scale, output_zero_point, input, slope)


def _define_exponential(name: str) -> None:
    @define_quantized(f"quantized::{name}")
    def apply(input: PerTensor, scale: Scale, zero_point: Integer, *factors: Real) -> Quantized:
        return _through(name, scale, zero_point, input, *factors)


_define_exponential("elu")
_define_exponential("celu")


@define_quantized("dropout", "feature_dropout", "dropout_", "feature_dropout_")
def _dropout(input: Quantized, p: Any, train: bool) -> Quantized:
    if train:
        raise Unfit("must not train")
    return input


def _define_batch_norm(names: Sequence[str], finish: Finish) -> None:
    @define_quantized(*names)
    def apply(
        input: PerTensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        var: Tensor,
        eps: Real,
        output_scale: Scale,
        output_zero_point: Integer,
    ) -> Quantized:
        x = input.integers
        require(x.ndim >= 2, "expected at least 2 dimensions")
        inverse = 1 / sqrt(var + single(eps))
        factor = inverse * weight * single(input.scale / output_scale)
        shift = (bias - mean * inverse * weight) / single(output_scale)
        factor, shift = (
            spread(with_sizes(it, [x.shape[1]]), after=x.ndim - 2) for it in (factor, shift)
        )
        steps = factor * centred(input) + shift
        # An empty input is handed back as it is.
        is_empty = x.numel() == 0
        scale = select(is_empty, input.scale, output_scale)
        zero_point = select(is_empty, input.zero_point, output_zero_point)
        made = finish(in_steps(steps, output_scale, output_zero_point, x.dtype))
        return Quantized(made.integers, scale, zero_point)


def _common_dtype(operands: Sequence[Quantized]) -> str:
    dtypes = {q.integers.dtype for q in operands}
    require(len(dtypes) == 1, "the quantized operands must have one dtype")
    return dtypes.pop()


def _plus_number(q: Quantized, number: Any) -> Quantized:
    """It moves the zero point, and widens the scale where that would leave the range."""
    low, high = affine.limits(dtype := q.integers.dtype)
    shift = call(round, number / q.scale)
    moved = q.zero_point - shift
    scale = to_float(max_int(moved, high) - min_int(moved, low)) / (high - low) * q.scale
    steps = (centred(q) + single(shift)) * (single(q.scale) * (1 / single(scale)))
    return in_steps(steps, scale, max_int(min_int(moved, high), low), dtype)


def _times_number(q: Quantized, number: Any) -> Quantized:
    """It changes the scale, and mirrors the integers for a negative number."""
    dtype, sign = q.integers.dtype, select(number > 0, 1, select(number < 0, -1, 0))
    start = select(number < 0, sum(affine.limits(dtype)), 0)
    integers = prims.cast(q.integers, "int64") * convert(sign, "int64") + convert(start, "int64")
    scale = select(number == 0, 1.0, abs(number) * q.scale)
    return Quantized(prims.cast(integers, dtype), scale, q.zero_point * sign + start)


def _joined(parts: Sequence[Quantized], dim: Any, scale: Any, zero_point: Any) -> Quantized:
    dtype = _common_dtype(parts)

    def converted(q: Quantized) -> Tensor:
        if ((q.scale == scale) & (q.zero_point == zero_point)) is True:
            return q.integers
        return affine.to_integers(dequantize(q), scale, zero_point, dtype)

    return Quantized(OPERATORS["cat"](list(map(converted, parts)), dim), scale, zero_point)


@from_source
def _join_list(join: Any, parts: Any, dim: int, scale: Any, zero_point: Any) -> Any:
    if not parts:
        return join([], dim)
    scale = parts[0].q_scale() if scale is None else scale
    zero_point = parts[0].q_zero_point() if zero_point is None else zero_point
    alike = [torch.quantize_per_tensor(q.dequantize(), scale, zero_point, q.dtype) for q in parts]
    whole = join([q.int_repr() for q in alike], dim)
    return torch._make_per_tensor_quantized_tensor(whole, scale, zero_point)


def _define_join_of_list(name: str, join: Any, finish: Finish = FUSED[""]) -> None:
    @define_quantized(name)
    def apply(tensors: Any, dim: int = 0, scale: Any = None, zero_point: Any = None) -> Quantized:
        if not isinstance(tensors, RunTimeList):
            raise Unfit("must be a list of run-time length")
        return finish(_join_list(join, tensors, dim, scale, zero_point))


# These come first, since the other forms ask for a fixed length.
_define_join_of_list("stack", torch.stack)
_define_join_of_list("quantized::cat_relu", torch.cat, rectified)
for _name in ("cat", "concat", "concatenate", "quantized::cat"):
    _define_join_of_list(_name, torch.cat)


def _define_with_number(name: str, suffix: str, compute: Callable[..., Quantized]) -> None:
    @define_quantized(f"quantized::{name}{suffix}", f"quantized::{name}_scalar{suffix}")
    def apply(qa: PerTensor, b: Real) -> Quantized:
        return FUSED[suffix](compute(qa, b))

    @define_quantized(f"quantized::{name}{suffix}")
    def reflected(b: Real, qa: PerTensor) -> Quantized:
        return apply(qa, b)


def _define_fused(suffix: str, finish: Finish) -> None:
    @define_quantized(f"quantized::add{suffix}")
    def add(qa: PerTensor, qb: PerTensor, scale: Scale, zero_point: Integer) -> Quantized:
        total = dequantize(qa) + dequantize(qb)
        return finish(quantize(total, scale, zero_point, _common_dtype([qa, qb])))

    @define_quantized(f"quantized::mul{suffix}")
    def multiply(qa: PerTensor, qb: PerTensor, scale: Scale, zero_point: Integer) -> Quantized:
        factor = single(qa.scale) * single(qb.scale) * (1 / single(scale))
        steps = centred(qa) * centred(qb) * factor
        return finish(in_steps(steps, scale, zero_point, _common_dtype([qa, qb])))

    @define_quantized(f"quantized::cat{suffix}")
    def cat(qx: PerTensors, dim: int, scale: Scale | None, zero_point: Integer | None) -> Quantized:
        scale = qx[0].scale if scale is None else scale
        zero_point = qx[0].zero_point if zero_point is None else zero_point
        return finish(_joined(qx, dim, scale, zero_point))

    _define_with_number("add", suffix, _plus_number)
    _define_with_number("mul", suffix, _times_number)
    names = [f"quantized::batch_norm{rank}{suffix}" for rank in ("", "1d", "2d", "3d")]
    _define_batch_norm(names + ["quantized_batch_norm"] * (not suffix), finish)


for _suffix, _finish in FUSED.items():
    _define_fused(_suffix, _finish)


@define_quantized("cat", "concat", "concatenate")
def _cat(tensors: PerTensors, dim: int = 0) -> Quantized:
    return _joined(tensors, dim, tensors[0].scale, tensors[0].zero_point)


@define_quantized("stack")
def _stack(tensors: PerTensors, dim: int = 0) -> Quantized:
    return _cat([on_integers("unsqueeze", q, [dim], {}) for q in tensors], dim)


@define_quantized("quantized::matmul")
def _matmul(qa: PerTensor, qb: PerTensor, scale: Scale, zero_point: Integer) -> Quantized:
    return _through("matmul", scale, zero_point, qa, qb)


@define_quantized("pad")
def _pad(input: PerTensor, pad: Any, mode: str = "constant", value: Real | None = None) -> Any:
    fill = prims.item(_level(input, 0.0 if value is None else value))
    return on_integers("pad", input, [pad, mode, fill if mode == "constant" else value], {})


@define_quantized("constant_pad_nd")
def _constant_pad(input: PerTensor, pad: Any, value: Real = 0.0) -> Any:
    return _pad(input, pad, "constant", value)


@define_quantized("masked_fill")
def _masked_fill(input: PerTensor, mask: Tensor, value: Real) -> Any:
    return on_integers("masked_fill", input, [mask, _level(input, value)], {})


def _define_max_pool(count: int) -> None:
    name = f"max_pool{count}d"

    @define_quantized(f"quantized_{name}", f"quantized::{name}", name)
    def apply(input: PerTensor, *args: Any, **kwargs: Any) -> Quantized:
        # The float operator's form for one axis takes no integers.
        x = prims.cast(input.integers, "float64") if count == 1 else input.integers
        found = OPERATORS[name](x, *args, **kwargs)
        require(isinstance(found, Tensor), "a quantized max pool gives no indices")
        return replace(input, integers=prims.cast(found, input.integers.dtype))


def _has_channels_last(x: Tensor) -> BoolLike:
    """Whether Python's tensor has that order, from a quantized convolution or from the caller."""
    made = made_notes()

    def sources(value: SSAValue) -> Sequence[SSAValue]:
        note = made.get(value)
        return note.operands[:1] if note and note.order is not Order.CHANNELS_LAST else ()

    *_, first = chain = [*traverse([x.value], sources)]
    if any(it in made and made[it].order is Order.CHANNELS_LAST for it in chain):
        return True
    is_given = first not in made and len(dims_of(first)) == x.ndim
    return is_given and is_contiguous(prims.move_axis(Tensor(first), 1, -1))


def _define_average(name: str) -> None:
    """Ties are common here. They go to an even integer, or in vector kernels to an even step."""

    @define_quantized(name)
    def apply(input: PerTensor, *args: Any, **kwargs: Any) -> Quantized:
        steps, zero = OPERATORS[name](centred(input), *args, **kwargs), single(input.zero_point)
        to_even_step: Any = _goes_to_qnnpack(name, input, kwargs.get("ceil_mode") or any(args[3:4]))
        is_pool = name.startswith("avg_pool") and input.ndim > 3 and not to_even_step
        if _LANES and is_pool and (is_last := _has_channels_last(input.integers)) is not False:
            in_vectors = steps.shape[1] // _LANES * select(is_last, _LANES, 0)
            to_even_step = positions(steps.shape, 1, "torch") < in_vectors
        if isinstance(to_even_step, Tensor):
            steps = prims.where(to_even_step, affine.rounded(steps), steps)
        levels = (affine.rounded(steps) if to_even_step is True else steps) + zero
        return replace(input, integers=affine.to_integers(levels, 1.0, 0, input.integers.dtype))


def _goes_to_qnnpack(name: str, q: Quantized, rounds_up: Any) -> bool:
    is_listed = name.endswith("avg_pool2d") and q.ndim == 4 and q.integers.dtype == "uint8"
    return is_listed and not rounds_up and affine.engine() == "qnnpack"


for _count in (1, 2, 3):
    _define_max_pool(_count)
    for _name in ("avg_pool", "adaptive_avg_pool"):
        _define_average(f"{_name}{_count}d")
for _name in ("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "upsample_bilinear2d", "mean"):
    _define_average(_name)
