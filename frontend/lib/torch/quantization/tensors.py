"""Making quantized tensors, asking about them, and moving their integers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.torch.binding.axes import require
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define_only,
    define_quantized,
)
from tensorscript.frontend.lib.torch.binding.dtypes import torch_dtype
from tensorscript.frontend.lib.torch.binding.parameters import (
    Integer,
    PerTensor,
    Scale,
    Tensors,
    Unfit,
    unsupported,
)
from tensorscript.frontend.lib.torch.quantization import affine
from tensorscript.frontend.lib.torch.tensor.quantized_type import (
    Quantized,
    QuantizedTensor,
    integers_in,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import to_int
from tensorscript.frontend.staging.registry import attribute, call
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.objects.quantized import INTEGER_DTYPES

FAMILY = StandInFamily(order=Order.CHANNELS, may_be_probed=False)

_QUANTIZED_DTYPES = {plain: torch_dtype(name) for name, plain in INTEGER_DTYPES.items()}
# These give some of the integers, or tell of the shape or the memory.
_OF_INTEGERS = """
    __getitem__ _reshape_alias _unsafe_view _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d as_strided channel_shuffle chunk expand
    expand_as flatten flip index index_select max min movedim narrow permute
    pixel_shuffle pixel_unshuffle ravel reflection_pad1d reflection_pad2d repeat reshape reshape_as
    select slice sort split split_with_sizes squeeze swapaxes t topk transpose unbind unflatten
    unfold unsqueeze upsample_nearest1d upsample_nearest2d upsample_nearest3d view view_as
"""
# These also keep each channel where it is.
_OF_ANY_INTEGERS = """
    alias clone contiguous cpu detach dim element_size is_contiguous is_floating_point ndimension
    nelement numel size stride sym_numel sym_size to
"""


def _integer_dtype(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name in ("quint4x2", "quint2x4"):
        raise unsupported(f"making a tensor of {dtype}", "Quantize it outside the program.")
    require(name in INTEGER_DTYPES, f"{dtype} is not a quantized dtype")
    return INTEGER_DTYPES[name]


def _in_float32(x: Tensor) -> Tensor:
    require(x.dtype == "float32", f"Quantize only works on Float Tensor, got {x.dtype}")
    return x


def _zero_point(value: Any) -> Any:
    return to_int(prims.item(value)) if isinstance(value, Tensor) else value


def _per_channel(x: Tensor, scales: Tensor, zero_points: Tensor, axis: int) -> list[Tensor]:
    require(0 <= axis < x.ndim, "the channel axis is out of range")
    require(scales.dtype in FLOATS, "the scales must be floats")
    dtypes = ("float32", "float32") if zero_points.dtype in FLOATS else ("float64", "int64")
    pairs = zip((scales, zero_points), dtypes, strict=True)
    return [affine.along(prims.cast(vector, dtype), x, axis) for vector, dtype in pairs]


@define_only("quantize_per_tensor")
def quantize_per_tensor(input: Tensor, scale: Scale, zero_point: Integer, dtype: Any) -> Quantized:
    return affine.quantize(_in_float32(input), scale, zero_point, _integer_dtype(dtype))


@define_only("quantize_per_tensor")
def _by_tensors(input: Tensor, scale: Tensor, zero_point: Tensor, dtype: Any) -> Quantized:
    return quantize_per_tensor(input, prims.item(scale), _zero_point(zero_point), dtype)


@define_only("quantize_per_tensor")
def _each(tensors: Tensors, scales: Tensor, zero_points: Tensor, dtype: Any) -> Any:
    return tuple(
        _by_tensors(x, prims.select(scales, 0, at), prims.select(zero_points, 0, at), dtype)
        for at, x in enumerate(tensors)
    )


@define_only("quantize_per_channel")
def quantize_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: Any
) -> Quantized:
    scale, zero_point = _per_channel(_in_float32(input), scales, zero_points, axis)
    return affine.quantize(input, scale, zero_point, _integer_dtype(dtype))


@define_only("_choose_qparams_per_tensor")
def _choose_parameters(input: Tensor, reduce_range: bool = False) -> Any:
    scale, zero_point = affine.dynamic_parameters(affine.single(input), "uint8", reduce_range)
    return prims.item(scale), _zero_point(zero_point)


@define_only("quantize_per_tensor_dynamic")
def quantize_dynamically(input: Tensor, dtype: Any, reduce_range: bool) -> Any:
    if dtype == torch.float16:
        return prims.cast(input, "float16")
    found = affine.dynamic_parameters(_in_float32(input), _integer_dtype(dtype), reduce_range)
    return _by_tensors(input, *found, dtype)


def _stored(x: Tensor) -> Tensor:
    require(x.dtype in _QUANTIZED_DTYPES, f"a quantized tensor cannot be made of {x.dtype}")
    return prims.clone(x)


@define_only("_make_per_tensor_quantized_tensor")
def _of_integers(input: Tensor, scale: Scale, zero_point: Integer) -> Quantized:
    return Quantized(_stored(input), scale, zero_point)


@define_only("_make_per_channel_quantized_tensor")
def _of_channels(input: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> Quantized:
    return Quantized(_stored(input), *_per_channel(input, scale, zero_point, axis))


@define_quantized("dequantize")
def dequantize(input: Any) -> Any:
    if isinstance(input, list | tuple):
        return tuple(map(dequantize, input))
    return affine.dequantize(input) if isinstance(input, Quantized) else _as_float32(input)


@define_only("dequantize")
def _as_float32(input: Tensor) -> Tensor:
    return affine.single(input)


def _define_reader(name: str, read: Callable[[Quantized], Any], per_channel: bool | None) -> None:
    @define_quantized(name)
    def apply(input: Quantized) -> Any:
        kind = "channel" if per_channel else "tensor"
        require(per_channel in (None, input.is_per_channel), f"{name} needs a scale per {kind}")
        return read(input)


def _scheme(q: Quantized) -> torch.qscheme:
    if not q.is_per_channel:
        return torch.per_tensor_affine
    has_floats = q.zero_point.dtype in FLOATS
    return torch.per_channel_affine_float_qparams if has_floats else torch.per_channel_affine


_define_reader("int_repr", lambda q: prims.clone(q.integers), None)
_define_reader("qscheme", _scheme, None)
_define_reader("q_scale", lambda q: q.scale, False)
_define_reader("q_zero_point", lambda q: q.zero_point, False)
_define_reader("q_per_channel_scales", lambda q: prims.flatten(q.scale), True)
_define_reader("q_per_channel_zero_points", lambda q: prims.flatten(q.zero_point), True)
_define_reader("q_per_channel_axis", lambda q: q.integers.ndim - q.scale.ndim, True)


def _like(q: Quantized, found: Any) -> Any:
    """Each tensor of its integers' dtype as a quantized one. Indices and sizes stay as they are."""
    if type(found) in (list, tuple) or hasattr(found, "n_sequence_fields"):
        return type(found)([_like(q, item) for item in found])
    is_same = isinstance(found, Tensor) and found.dtype == q.integers.dtype
    if not is_same:
        return found
    return q if found is q.integers else replace(q, integers=found)


def on_integers(name: str, q: Quantized, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    others = [*args, *kwargs.values()]
    if name.endswith("_as"):
        args = integers_in(args)
    elif any(isinstance(it, Quantized | torch.dtype) for it in others):
        raise Unfit("takes one quantized tensor, and no dtype")
    operator = OPERATORS.get(name) or partial(call, getattr(torch.ops.aten, name))
    found = operator(q.integers, *args, **kwargs)
    if not isinstance(found, Tensor | list | tuple) and name in _MOVING:
        raise unsupported(f"{name} of a quantized tensor into a number of parts that is not fixed")
    return _like(q, found)


def _define_moving(name: str) -> None:
    @define_quantized(name)
    def apply(input: PerTensor, *args: Any, **kwargs: Any) -> Any:
        return on_integers(name, input, args, kwargs)


def _define_keeping(name: str) -> None:
    @define_quantized(name)
    def apply(input: Quantized, *args: Any, **kwargs: Any) -> Any:
        return on_integers(name, input, args, kwargs)


def _define_attribute(name: str) -> None:
    @attribute(QuantizedTensor, name)
    def read(q: Quantized) -> Any:
        require(name not in ("T", "mT") or not q.is_per_channel, "cannot transpose the channels")
        return _like(q, call(getattr, q.integers, name))


_MOVING = _OF_INTEGERS.split()
for _name in _MOVING:
    _define_moving(_name)
for _name in _OF_ANY_INTEGERS.split():
    _define_keeping(_name)
for _name in ("itemsize", "nbytes", "T", "mT", "data", "device", "requires_grad"):
    _define_attribute(_name)
for _name in ("is_cuda", "is_cpu", "is_leaf", "grad", "grad_fn"):
    _define_attribute(_name)
attribute(QuantizedTensor, "is_quantized")(lambda q: True)
attribute(QuantizedTensor, "dtype")(lambda q: _QUANTIZED_DTYPES[q.integers.dtype])
