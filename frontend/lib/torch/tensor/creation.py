"""Functions that make tensors from sizes, ranges and Python data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging, building
from tensorscript.frontend.lib.torch.binding.axes import full, iota, require
from tensorscript.frontend.lib.torch.binding.definitions import define_factory, define_method
from tensorscript.frontend.lib.torch.binding.dtypes import (
    default_float,
    dtype_of_number,
    promote_types,
    representable,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    DType,
    Integer,
    IntegerList,
    Integers,
    Real,
    Scalar,
    is_tensor,
    read_integer,
    unsupported,
)
from tensorscript.frontend.lib.torch.math import binary, unary
from tensorscript.frontend.lib.torch.tensor.conversion import SHORT_NAMES, clone
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.arithmetic import range_length
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import (
    apply,
    is_float,
    is_int,
    is_number,
    max_int,
    to_float,
    to_int,
)
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, is_complex
from tensorscript.ir import ops
from tensorscript.ir.dtypes import COMPLEXES, INTEGERS

FAMILY = StandInFamily(order=Order.C)

Filler = Callable[[Sequence[Any], str], Tensor]


def laid_out(fresh: Tensor, memory_format: Any) -> Tensor:
    plain = memory_format in (None, torch.preserve_format, torch.contiguous_format)
    return fresh if plain else clone(fresh, memory_format=memory_format)


def define_filled(name: str, fill: Filler) -> None:
    """Register a filled tensor's three spellings, as in `zeros`, `zeros_like` and `new_zeros`."""

    @define_factory(name)
    def sized(size: Integers, *, dtype: DType | None = None, memory_format: Any = None) -> Tensor:
        return laid_out(fill(size, dtype or default_float()), memory_format)

    @define_factory(f"{name}_like")
    def like(input: Tensor, *, dtype: DType | None = None, memory_format: Any = None) -> Tensor:
        return laid_out(fill(input.shape, dtype or input.dtype), memory_format)

    if hasattr(torch.Tensor, f"new_{name}"):

        @define_factory(f"new_{name}")
        def new(input: Tensor, size: Integers, *, dtype: DType | None = None) -> Tensor:
            return fill(size, dtype or input.dtype)


define_filled("zeros", lambda shape, dtype: full(shape, 0, dtype))
define_filled("empty", lambda shape, dtype: prims.empty(shape, dtype, "torch"))
define_filled("ones", lambda shape, dtype: full(shape, 1, dtype))


@define_factory("full")
def filled(size: IntegerList, fill_value: Scalar, *, dtype: DType | None = None) -> Tensor:
    dtype = dtype or dtype_of_number(fill_value)
    return full(size, representable(fill_value, dtype), dtype)


@define_factory("full_like")
def full_like(
    input: Tensor, fill_value: Scalar, *, dtype: DType | None = None, memory_format: Any = None
) -> Tensor:
    return laid_out(filled(input.shape, fill_value, dtype=dtype or input.dtype), memory_format)


@define_factory("new_full")
def new_full(
    input: Tensor, size: IntegerList, fill_value: Scalar, *, dtype: DType | None = None
) -> Tensor:
    return filled(size, fill_value, dtype=dtype or input.dtype)


@define_factory("scalar_tensor")
def scalar_tensor(s: Scalar, *, dtype: DType | None = None) -> Tensor:
    return filled((), s, dtype=dtype or default_float())


def _require_representable(data: Any, dtype: str) -> None:
    if is_number(data):
        representable(data, dtype)
    elif isinstance(data, list | tuple):
        for item in data:
            _require_representable(item, dtype)


@define_factory("tensor")
def tensor(data: Any, *, dtype: DType | None = None) -> Any:
    numbers = {"int": "int64", "float": default_float(), "complex": dtype_of_number(0j)}
    found = [numbers.get(name, name) for name in building.element_types(data)]
    chosen = dtype or promote_types(found or [default_float()])
    if dtype in INTEGERS - {"int64"}:
        _require_representable(data, chosen)
    made = building.from_data_or_empty(data, chosen, "torch", dtype or default_float())
    has_tensors = any(isinstance(it, Tensor | RunTimeList) for it in tree_leaves(data))
    return detach(made) if has_tensors and isinstance(made, Tensor) else made


@define_factory("new_tensor")
def new_tensor(input: Tensor, data: Any, *, dtype: DType | None = None) -> Any:
    return tensor(data, dtype=dtype or input.dtype)


@define_factory("as_tensor", "asarray")
def as_tensor(data: Any, dtype: DType | None = None, *, copy: bool | None = None) -> Any:
    if copy or not isinstance(data, Tensor) or data.kind == "scalar":
        return tensor(data, dtype=dtype)
    return prims.coerce(data.as_kind("torch"), dtype or data.dtype)


def _legacy(dtype: str, args: Sequence[Any]) -> Any:
    """`torch.FloatTensor` and its kin take data, or the sizes of an empty tensor."""
    if len(args) == 1 and isinstance(args[0], Size | torch.Size):
        return full(args[0], 0, dtype)
    if len(args) != 1 or is_int(args[0]):
        return full([read_integer(size) for size in args] or [0], 0, dtype)
    if is_number(args[0]) or (is_tensor(args[0]) and args[0].dtype != dtype):
        raise Raises(TypeError, f"the data must be a sequence, or a tensor of {dtype}")
    return as_tensor(args[0], dtype)


def _define_legacy(constructor: Any, dtype: str) -> None:
    implements(constructor)(lambda *args: _legacy(dtype, args))


for _short, _dtype in SHORT_NAMES.items():
    _define_legacy(getattr(torch, f"{_short.title()}Tensor"), _dtype)


@implements(torch.Tensor)
def _default_legacy(*args: Any) -> Any:
    return args[0] if len(args) == 1 and is_tensor(args[0]) else _legacy(default_float(), args)


@define_method("new", placed=True)
def new(input: Tensor, *args: Any) -> Any:
    return _legacy(input.dtype, args)


def _stepped(positions: Tensor, start: Any, step: Any) -> Tensor:
    positions = positions if binary.is_exactly(step, 1) else positions * step
    return positions if binary.is_exactly(start, 0) else positions + start


@define_factory("arange")
def arange_to(end: Scalar, *, dtype: DType | None = None) -> Tensor:
    return arange(0, end, dtype=dtype)


@define_factory("arange")
def arange(
    start: Scalar = 0, end: Scalar = None, step: Scalar = 1, *, dtype: DType | None = None
) -> Tensor:
    if end is None:
        raise Raises(TypeError, "arange() is missing its end")
    whole = not any(map(is_float, (start, end, step)))
    dtype = dtype or ("int64" if whole else default_float())
    require(dtype != "bool", "arange is not implemented for bool")
    require(step != 0, "step must be nonzero")
    ordered = ((step > 0) & (end >= start)) | ((step < 0) & (end <= start))
    require(ordered, "upper bound and lower bound inconsistent with step sign")
    if whole:
        start, end, step = map(to_int, (start, end, step))
        return prims.cast(_stepped(iota(range_length(start, end, step)), start, step), dtype)
    if dtype not in FLOATS and not all(
        not is_float(n) or (isinstance(n, float) and n % 1 == 0) for n in (start, step)
    ):
        raise unsupported("an integer arange with a fractional start or step", "Use ints.")
    if dtype == "int64":
        return arange(to_int(start), to_int(end), to_int(step))
    steps = to_float(end - start) / step
    require(abs(steps) < math.inf, "the range is not finite")
    count = math.ceil(steps) if isinstance(steps, float) else to_int(apply(ops.CeilOp, steps))
    return prims.cast(_stepped(iota(count, "float64"), start, step), dtype)


@define_factory("linspace")
def linspace(start: Real, end: Real, steps: Integer, *, dtype: DType | None = None) -> Tensor:
    require(steps >= 0, "number of steps must be non-negative")
    dtype = dtype or default_float()
    if dtype in INTEGERS:
        start, end = to_float(to_int(start)), to_float(to_int(end))
    step, places = (end - start) / max_int(steps - 1, 1), iota(steps, "float64")
    # Counting the second half from the end makes the last value exact.
    from_end = end - ((steps - 1) - places) * step
    return prims.cast(
        prims.where(places < max_int(steps // 2, 1), places * step + start, from_end), dtype
    )


@define_factory("linspace")
def _between(start: Scalar, end: Scalar, steps: Integer, *, dtype: DType | None = None) -> Tensor:
    dtype = dtype or dtype_of_number(0j)
    require(dtype in COMPLEXES, f"complex ends cannot give points of {dtype}")
    ends = [(n.real, n.imag) if is_complex(n) else (to_float(n), 0.0) for n in (start, end)]
    pairs = zip(*ends, strict=True)
    return ComplexTensor(*(linspace(a, b, steps, dtype=COMPLEXES[dtype]) for a, b in pairs))


@define_factory("logspace")
def logspace(
    start: Scalar, end: Scalar, steps: Integer, base: Real = 10.0, *, dtype: DType | None = None
) -> Tensor:
    if is_complex(start) or is_complex(end):
        exponents, usual = _between(start, end, steps, dtype="complex128"), dtype_of_number(0j)
    else:
        exponents = linspace(to_float(start), to_float(end), steps, dtype="float64")
        usual = default_float()
    return prims.cast(binary.power(base, exponents), dtype or usual)


@define_factory("eye")
def eye(n: Integer, m: Integer | None = None, *, dtype: DType | None = None) -> Tensor:
    rows, columns = prims.checked_sizes([n, n if m is None else m], RuntimeError)
    return arranging.eye(rows, columns, 0, dtype or default_float(), "torch")


def window(length: Any, periodic: bool, dtype: str | None, shape: unary.Unary) -> Tensor:
    """A window function's values. `shape` maps the places, from 0 to 1, to those values."""
    require(length >= 0, "the window length must not be negative")
    require(dtype is None or dtype in FLOATS, "a window needs a floating point dtype")
    places = iota(length, "float64") / max_int(length if periodic else length - 1, 1)
    values = prims.where(full((), length == 1, "bool"), 1.0, shape(places))
    return prims.cast(values, dtype or default_float())


@define_factory("hamming_window")
def hamming_window(
    window_length: Integer,
    periodic: bool = True,
    alpha: Real = 0.54,
    beta: Real = 0.46,
    *,
    dtype: DType | None = None,
) -> Tensor:
    return window(window_length, periodic, dtype, lambda t: alpha - unary.cos(t * math.tau) * beta)


def _define_window(name: str, shape: unary.Unary) -> None:
    @define_factory(name)
    def make(
        window_length: Integer, periodic: bool = True, *, dtype: DType | None = None
    ) -> Tensor:
        return window(window_length, periodic, dtype, shape)


_define_window("hann_window", lambda t: 0.5 - unary.cos(t * math.tau) * 0.5)
_define_window("bartlett_window", lambda t: 1 - abs(t * 2 - 1))
_define_window(
    "blackman_window",
    lambda t: 0.42 - unary.cos(t * math.tau) * 0.5 + unary.cos(t * (2 * math.tau)) * 0.08,
)
