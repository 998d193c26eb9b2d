"""A tensor's attributes, its copies in other dtypes, and the Python values that it gives."""

from collections.abc import Callable
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import building
from tensorscript.frontend.lib.algorithms.basics import all_true, any_true
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import require, sizes_equal, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import (
    define_factory,
    define_only,
    define_update,
    fitted,
    stands_for,
)
from tensorscript.frontend.lib.torch.binding.devices import device_of, moved
from tensorscript.frontend.lib.torch.binding.dtypes import (
    dtype_name,
    representable,
    result_type,
    torch_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    DType,
    IntegerList,
    Operand,
    Shaped,
    is_tensor,
    read_dtype,
    unsupported,
)
from tensorscript.frontend.lib.torch.math import binary
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.lib.torch.tensor.sparse_type import Sparse
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import FLOATS, INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import notes
from tensorscript.frontend.staging.numbers import size_product, to_bool, to_float, to_int
from tensorscript.frontend.staging.registry import attribute, call, implements, method, pure
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor, another, is_complex
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.dtypes import SIGNED

FAMILY = StandInFamily(order=None, may_be_probed=False)

# The method that converts to each dtype. With a capital, it names the legacy constructor too.
SHORT_NAMES = {
    "bool": "bool",
    "byte": "uint8",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
# What `type` calls each dtype.
_TYPE_NAMES = {
    **{f"torch.{short.title()}Tensor": name for short, name in SHORT_NAMES.items()},
    "torch.BFloat16Tensor": "bfloat16",
    "torch.ComplexFloatTensor": "complex64",
    "torch.ComplexDoubleTensor": "complex128",
}
_CONSTANT_ATTRIBUTES = {
    "layout": torch.strided,
    **dict.fromkeys(["is_meta", "is_mps", "is_xpu", "is_xla"], False),
    **dict.fromkeys(["is_sparse", "is_sparse_csr", "is_nested", "is_quantized"], False),
    "is_mkldnn": False,
}


def _constantly(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


for _name, _value in _CONSTANT_ATTRIBUTES.items():
    attribute(torch.Tensor, _name)(_constantly(_value))

attribute(torch.Tensor, "shape")(lambda x: Size(x.shape))
attribute(torch.Tensor, "ndim")(lambda x: x.ndim)
attribute(torch.Tensor, "dtype")(lambda x: torch_dtype(x.dtype))
attribute(torch.Tensor, "itemsize")(lambda x: torch_dtype(x.dtype).itemsize)
attribute(torch.Tensor, "nbytes")(lambda x: torch_dtype(x.dtype).itemsize * x.numel())
attribute(torch.Tensor, "data")(lambda x: another(detach(x, shares_version=False)))
method((Size, torch.Size), "numel")(lambda sizes: size_product(sizes))
implements(torch.is_tensor)(lambda obj: is_tensor(obj) or isinstance(obj, Sparse | Quantized))
pure(torch.device, torch.finfo, torch.iinfo, torch.promote_types, torch.can_cast)
pure(torch.get_default_dtype, torch.get_default_device, torch.cuda.is_available)


@stands_for(torch.Size)
def _size_object(sizes: IntegerList = ()) -> Size:
    return Size(sizes)


@define_only("size", "sym_size")
def size(input: Shaped, dim: int | None = None) -> Any:
    if dim is None:
        return Size(input.shape)
    return input.shape[prims.axis_in(dim, input.ndim)]


@define_only("dim", "ndimension")
def rank(input: Shaped) -> Any:
    return input.ndim


@define_only("numel", "nelement", "sym_numel")
def numel(input: Shaped) -> Any:
    return size_product(input.shape)


def _is_put_off(x: Tensor) -> bool:
    """PyTorch conjugates lazily, which it has not done to a real tensor or a new one."""
    for chain in (viewed(part.value) for part in x.parts()):
        if not stage().complex_parts.isdisjoint(chain) and notes().made.keys().isdisjoint(chain):
            raise unsupported(
                "asking whether this complex tensor's conjugation is put off",
                "Call .resolve_conj() or .resolve_neg() without asking.",
            )
    return False


def _fact(compute: Callable[[Tensor], Any], *names: str) -> None:
    @define_only(*names)
    def ask(input: Tensor) -> Any:
        return compute(input)


_fact(lambda x: torch_dtype(x.dtype).itemsize, "element_size")
_fact(lambda x: x.dtype in FLOATS, "is_floating_point")
_fact(lambda x: x.dtype in INEXACT | SIGNED, "is_signed")
_fact(lambda x: False, "is_pinned")
_fact(_is_put_off, "is_conj", "is_neg")
_fact(lambda x: -1, "get_device")
_fact(detach, "detach")
_fact(lambda x: x, "alias", "lift_fresh")
_fact(lambda x: x, "resolve_neg", "to_dense")
_fact(prims.clone, "lift_fresh_copy", "detach_copy", "alias_copy")
_fact(prims.item, "item", "_local_scalar_dense")
_fact(building.to_lists, "tolist")


@define_only("result_type")
def _result_type(tensor: Operand, other: Operand) -> torch.dtype:
    return torch_dtype(result_type(tensor, other))


@define_only("is_same_size")
def is_same_size(input: Tensor, other: Tensor) -> Any:
    return sizes_equal(input.shape, other.shape)


@define_only("equal")
def equal(input: Tensor, other: Tensor) -> Any:
    def same_elements() -> Any:
        return all_true(binary.eq(input, with_sizes(other, input.shape)))

    return either(is_same_size(input, other), same_elements, lambda: False)


@define_only("numpy")
def numpy(input: Tensor, *, force: bool = False) -> Tensor:
    check(input.dtype != "bfloat16", TypeError, "Got unsupported ScalarType BFloat16")
    return input.as_kind("array")


@implements(torch.from_numpy)
def from_numpy(array: Any) -> Tensor:
    if not isinstance(array, Tensor) or array.kind != "array":
        raise Raises(TypeError, "from_numpy expected an np.ndarray")
    return array.as_kind("torch")


@method(torch.Tensor, "__len__")
def _length(x: Tensor) -> Any:
    check(x.ndim > 0, TypeError, "len() of a 0-d tensor")
    return x.shape[0]


@define_only("is_nonzero", "__bool__")
def is_nonzero(input: Tensor) -> Any:
    require(
        input.numel() == 1, "Boolean value of Tensor with {} values is ambiguous", input.numel()
    )
    return to_bool(prims.item(input != 0 if is_complex(input) else input))


def _only_element(x: Tensor, error: type[Exception]) -> Any:
    check(x.numel() == 1, error, "only one element tensors can be converted to Python scalars")
    number = prims.item(x)
    return representable(number, "float64") if is_complex(number) else number


_fact(lambda x: to_int(_only_element(x, ValueError)), "__int__")
_fact(lambda x: to_float(_only_element(x, ValueError)), "__float__")


@define_only("__index__")
def _as_index(x: Tensor) -> Any:
    check(x.dtype not in INEXACT, TypeError, "only integer tensors can be converted to an index")
    return to_int(_only_element(x, TypeError))


@define_only("__contains__")
def _contains(x: Tensor, element: Operand) -> Any:
    return any_true(binary.eq(x, element))


@define_only("__format__")
def _format(x: Tensor, format_spec: Any) -> Any:
    return call(format, x, format_spec)


def in_format(x: Tensor, memory_format: Any, arrange: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `prims.copy` or `prims.contiguous` in the order of a memory format."""
    if memory_format == torch.contiguous_format:
        return arrange(x)
    rank = {torch.channels_last: 4, torch.channels_last_3d: 5}.get(memory_format)
    require(x.ndim == rank, f"a tensor of {x.ndim} dimensions cannot use {memory_format}")
    return prims.move_axis(arrange(prims.move_axis(x, 1, -1)), -1, 1)


def _keeps_format(memory_format: Any) -> bool:
    return memory_format in (None, torch.preserve_format)


@define_only("contiguous")
def contiguous(input: Tensor, *, memory_format: Any = torch.contiguous_format) -> Tensor:
    return in_format(input, memory_format, prims.contiguous)


@define_only("clone")
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    if _keeps_format(memory_format):
        return prims.clone(input)
    return in_format(input, memory_format, prims.copy)


def converted(
    x: Tensor, dtype: str | None, copy: bool = False, memory_format: Any = None
) -> Tensor:
    result = prims.coerce(x, dtype or x.dtype)
    if copy and result is x:
        return clone(x, memory_format=memory_format)
    # `to` copies for the contiguous format only what may be channels-last.
    is_kept = result is x and memory_format == torch.contiguous_format and x.ndim not in (4, 5)
    if is_kept or _keeps_format(memory_format):
        return result
    return in_format(result, memory_format, prims.contiguous)


@define_only("to")
def to_dtype(
    input: Tensor,
    dtype: DType,
    non_blocking: bool = False,
    copy: bool = False,
    *,
    memory_format: Any = None,
) -> Tensor:
    return converted(input, dtype, copy, memory_format)


@define_only("to", "type_as")
def to_like(
    input: Tensor,
    other: Tensor,
    non_blocking: bool = False,
    copy: bool = False,
    *,
    memory_format: Any = None,
) -> Tensor:
    return converted(moved(input, device_of(other)), other.dtype, copy, memory_format)


@define_only("to")
def to_device(
    input: Tensor,
    device: Any = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    *,
    memory_format: Any = None,
) -> Tensor:
    return converted(moved(input, device), dtype, copy, memory_format)


@define_only("cpu")
def cpu(input: Tensor, memory_format: Any = None) -> Tensor:
    return to_device(input, "cpu", memory_format=memory_format)


@define_only("cuda")
def cuda(
    input: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> Tensor:
    return to_device(input, "cuda" if device is None else device, memory_format=memory_format)


@define_factory("_to_copy")
def _to_copy(input: Tensor, *, dtype: DType | None = None, memory_format: Any = None) -> Tensor:
    return converted(input, dtype, True, memory_format)


@define_only("prims::convert_element_type")
def _convert_element_type(input: Tensor, dtype: DType) -> Tensor:
    return converted(input, dtype)


def _define_conversion(name: str, dtype: torch.dtype) -> None:
    @define_only(name)
    def convert(input: Tensor, *, memory_format: Any = None) -> Tensor:
        return converted(input, dtype_name(dtype), memory_format=memory_format)


for _name in (*SHORT_NAMES, "bfloat16", "cfloat", "cdouble", "chalf"):
    _define_conversion(_name, torch_dtype(SHORT_NAMES.get(_name, _name)))


@define_only("type")
def legacy_type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return next(name for name, found in _TYPE_NAMES.items() if found == input.dtype)
    if dtype is torch.Tensor:
        dtype = torch.get_default_dtype()
    if not isinstance(dtype, str):
        return converted(input, read_dtype(getattr(dtype, "dtype", dtype)))
    if dtype not in _TYPE_NAMES:
        raise unsupported(f"the tensor type {dtype!r}", "Use .to() with a dtype.")
    return converted(input, _TYPE_NAMES[dtype])


@define_update("copy")
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    prims.write(input, fitted(src, input.shape))
    return input


@define_update("fill")
def fill_(input: Tensor, value: Operand) -> Tensor:
    prims.write(input, binary.fill_value(value, input.dtype))
    return input


@define_update("zero")
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)
