"""Reads arguments as NumPy does: arrays, dtypes, shapes, axes and named options."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.core.control import tree
from tensorscript.frontend.core.objects.compounds import CompoundDtype
from tensorscript.frontend.lib.algorithms import building
from tensorscript.frontend.lib.algorithms.basics import as_index, at
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Int, Staged, is_float, is_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex
from tensorscript.ir.dtypes import COMPLEXES, DTYPES
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.compound_arrays import is_compound_dtype
from tensorscript.ir.signature.specs import options_of


def dtype_name(dtype: Any, default: str = "float64") -> str:
    """The name of whatever `np.dtype` takes."""
    if dtype is None:
        return default
    if isinstance(dtype, Staged):
        raise NeedsStatic("the dtype")
    # A ufunc also takes the class of a dtype.
    is_class = isinstance(dtype, type) and issubclass(dtype, np.dtype) and dtype is not np.dtype
    try:
        found = np.dtype(dtype.type if is_class else dtype)
    except TypeError as error:
        raise Raises(TypeError, "{}", str(error)) from None
    if found.name not in (*DTYPES, *COMPLEXES) or not found.isnative:
        raise (CompoundDtype if is_compound_dtype(found) else CompileError)(
            f"arrays of dtype {found} are not supported",
            "Use bool, an integer dtype, float16, float32, float64, complex64 or complex128.",
        )
    return str(found.name)


def data_dtype(data: Any) -> str:
    """The dtype of `np.array(data)`."""
    types = building.element_types(data)
    return str(np.result_type(*types).name) if types else "float64"


def as_array(value: Any, dtype: str | None = None) -> Tensor:
    """`np.asarray`, except that a NumPy scalar stays one. A Python number must fit the dtype."""
    if isinstance(value, Tensor):
        if value.dtype == "bfloat16":
            raise CompileError("NumPy's functions take no bfloat16", "Convert it to float32.")
        return prims.cast(
            value.as_kind("array") if value.kind == "torch" else value, dtype or value.dtype
        )
    return building.from_data(value, dtype or data_dtype(value), "array")


def _fits(item: Any, dtype: str) -> bool:
    return bool(np.can_cast(data_dtype(item), dtype))


@from_source
def _all_fit(items: Any, dtype: str) -> bool:
    fits = True
    for item in items:
        fits &= _fits(item, dtype)
    return fits


def with_array(data: Any, then: Callable[[Tensor], Any]) -> Any:
    """`then(np.array(data))`. What a list holds at run time may decide the dtype and the rank."""
    widest = data_dtype(data)
    narrower = []
    if isinstance(data, RunTimeList):
        found = {np.result_type(*building.spec_types(o), bool) for o in options_of(data.item)}
        narrower = [dtype.name for dtype in sorted(found) if dtype != widest]

    def first_fitting(dtypes: list[str]) -> Any:
        def use() -> Any:
            return building.from_data_or_empty(data, dtypes[0], "array", "float64", then)

        if len(dtypes) == 1:
            return use()
        return either(_all_fit(data, dtypes[0]), use, lambda: first_fitting(dtypes[1:]))

    return first_fitting([*narrower, widest])


def float_dtype(dtype: str) -> str:
    """The dtype of a mean."""
    return dtype if dtype in INEXACT else "float64"


def as_floats(x: Tensor) -> Tensor:
    return prims.cast(x, float_dtype(x.dtype))


def operand_type(value: Any) -> Any:
    """An operand's type for promotion: the class of a Python number, which is weak, or a dtype."""
    if is_complex(value) and not isinstance(value, Tensor):
        return complex
    return int if is_int(value) else float if is_float(value) else np.dtype(data_dtype(value))


def common_dtype(*values: Any) -> str:
    """`np.result_type` of arrays, nested data and Python's numbers, which are weak."""
    kinds = [found() if isinstance(found := operand_type(v), type) else found for v in values]
    return str(np.result_type(*kinds).name)


def require_cast(dtype: str, out: Any, casting: Any = "same_kind") -> None:
    """Raise unless NumPy lets `dtype` be stored in `out`, which is an array, a dtype or None."""
    wanted = out.dtype if isinstance(out, Tensor) else dtype_name(out, dtype)
    if not np.can_cast(dtype, wanted, casting):
        raise Raises(TypeError, f"Cannot cast array data from {dtype} to {wanted}")


def as_mask(where: Any) -> Tensor:
    """A `where` argument. Python's data is converted, but an array must hold bools."""
    if isinstance(where, Tensor) and where.kind != "scalar" and where.dtype != "bool":
        raise Raises(TypeError, f"Cannot cast array data from {where.dtype} to bool")
    return as_array(where, "bool")


def promoted(*values: Any) -> list[Tensor]:
    dtype = common_dtype(*values)
    return [as_array(value, dtype) for value in values]


def as_number(value: Any) -> Any:
    """A Python number, from one or from an array of rank 0."""
    if not isinstance(value, Tensor):
        return value
    if value.ndim:
        raise Raises(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    return prims.item(value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, building.SEQUENCES) or (isinstance(value, Tensor) and value.ndim > 0)


def items_of(value: Any) -> list[Any]:
    """The items of a sequence or an array, whose number must be static."""
    if isinstance(value, RunTimeList):
        raise NeedsStatic("the length of this list")
    if not isinstance(value, Tensor):
        return list(value)
    if not isinstance(value.shape[0], int):
        raise NeedsStatic("the length of this array")
    return [at(value, 0, position) for position in range(value.shape[0])]


def ints_of(value: Any) -> list[Any]:
    """A shape, or any other argument that is one int or several."""
    return [as_index(item) for item in (items_of(value) if is_sequence(value) else [value])]


def static_int(value: Any, what: str) -> int:
    found = as_index(value)
    if not isinstance(found, int):
        raise NeedsStatic(what)
    return found


class _RunTimeAxis(NeedsStatic):
    def __init__(self, axis: Int, rank: int) -> None:
        super().__init__("the axis")
        self.axis, self.rank = axis, rank


def _require_axis(axis: Any, rank: int) -> None:
    template = "axis {} is out of bounds for array of dimension {}"
    check((axis >= -rank) & (axis < rank), np.exceptions.AxisError, template, axis, rank)


def axis_of(axis: Any, rank: int) -> int:
    position = as_index(axis)
    if not isinstance(position, int):
        raise _RunTimeAxis(position, rank)
    _require_axis(position, rank)
    return position % rank


def for_each_axis(axis: Int, use: Callable[[Any], Any]) -> Any:
    """`use(axis)` for a staged axis, in one branch for each value. A trial run finds the rank."""
    try:
        with tree.trial():
            return use(axis)
    except _RunTimeAxis as needed:
        if needed.axis is not axis:
            raise
        rank = needed.rank
    _require_axis(axis, rank)

    def starting_at(first: int) -> Any:
        is_this = first == rank - 1 or axis % rank == first
        return either(is_this, lambda: use(first), lambda: starting_at(first + 1))

    return starting_at(0)


def axes_of(axis: Any, rank: int) -> list[int]:
    """One axis, several, or None for all."""
    if axis is None:
        return list(range(rank))
    axes = [axis_of(item, rank) for item in ints_of(axis)]
    if len(set(axes)) < len(axes):
        raise Raises(ValueError, "an axis is repeated")
    return axes


def along(x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """The array and the axis to work along, where None means the flattened array."""
    if axis is None:
        return prims.flatten(x), 0
    x = x if x.ndim else prims.flatten(x)
    return x, axis_of(axis, x.ndim)


def require_rank(x: Tensor, ranks: Sequence[int], what: str = "the array") -> None:
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise Raises(ValueError, f"{what} must have {wanted} dimensions, not {x.ndim}")


def option(value: Any, name: str, supported: Collection[Any]) -> Any:
    """A static setting, which must be one of those that are implemented."""
    if isinstance(value, Staged):
        raise NeedsStatic(f"`{name}`")
    if value not in supported:
        choices = ", ".join(map(repr, supported))
        raise CompileError(f"{name}={value!r} is not supported", f"Use one of {choices}.")
    return value
