"""Helpers for axes, sizes and small tensors, which all of PyTorch's stand-ins share."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.lib.algorithms.basics import at, known_as, same_shape
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import min_int
from tensorscript.frontend.staging.registry import call
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor


def require(condition: Any, template: str, *details: Any) -> None:
    """Raise PyTorch's usual RuntimeError unless the condition holds."""
    check(condition, RuntimeError, template, *details)


def require_rank(x: Tensor, *ranks: int) -> None:
    wanted = " or ".join(map(str, ranks))
    require(x.ndim in ranks, f"expected a tensor of {wanted} dimensions, but got {x.ndim}")


def choice(name: str, value: Any, options: dict[Any, Any]) -> Any:
    """The option that a static setting picks."""
    if value not in options:
        raise Raises(RuntimeError, "{}", f"{name} must be one of {list(options)}, not {value!r}")
    return options[value]


def axis_of(x: Tensor, dim: int) -> int:
    """A dimension as a position. A 0-d tensor takes 0 and -1."""
    return prims.axis_in(dim, max(x.ndim, 1))


def axes_of(x: Tensor, dims: Sequence[int] | None) -> list[int]:
    """The axes that a reduction runs over: all of them if it names none."""
    if not dims:
        return list(range(x.ndim))
    axes = [axis_of(x, dim) for dim in dims]
    require(len(set(axes)) == len(axes), "a dim appears more than once")
    return axes if x.ndim else []


def at_least_vector(x: Tensor) -> Tensor:
    return x if x.ndim else prims.unsqueeze(x, 0)


def with_rank_of(result: Tensor, x: Tensor) -> Tensor:
    """The result without the axis that `at_least_vector(x)` added, if it added one."""
    return result if x.ndim or not result.ndim else prims.select(result, 0, 0)


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> list[Any]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def sizes_equal(first: Sequence[Any], second: Sequence[Any]) -> Any:
    same: Any = len(first) == len(second)
    for a, b in zip(first, second, strict=False):
        same = same & (a == b)
    return same


def with_sizes(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    """Check that `x` has these sizes, and describe it by them so that nothing broadcasts."""
    require_rank(x, len(sizes))
    for size, wanted in zip(x.shape, sizes, strict=True):
        require(size == wanted, "expected the size {}, but got {}", wanted, size)
    return x if same_shape(x.shape, sizes) else known_as(x, sizes)


def per_axis(setting: Any, count: int) -> list[Any]:
    """A setting for each of `count` axes. One int stands for the same on every axis."""
    if isinstance(setting, RunTimeList):
        length = setting.length()
        require((length == 1) | (length == count), f"expected 1 or {count} values")
        return [call(operator.getitem, setting, min_int(axis, length - 1)) for axis in range(count)]
    require(len(setting) in (1, count), f"expected 1 or {count} values, but got {len(setting)}")
    return list(setting) * (count // len(setting))


def with_items(x: Tensor) -> Tensor:
    """`x`, after a check that only its first axis, the batch, may be empty."""
    for size in x.shape[1:]:
        require(size > 0, "only the batch may have a size of 0")
    return x


def batched(x: Tensor, rank: int, function: Callable[[Tensor], Any]) -> Any:
    """Apply a function of tensors of this rank to one that may lack the batch axis."""
    require_rank(x, rank - 1, rank)
    if x.ndim == rank:
        return function(x)
    found = function(prims.unsqueeze(x, 0))
    return at(found, 0, 0) if isinstance(found, Tensor) else tuple(at(y, 0, 0) for y in found)


def full(shape: Sequence[Any], number: Any, dtype: str) -> Tensor:
    return prims.full(shape, number, dtype, "torch")


def iota(length: Any, dtype: str = "int64") -> Tensor:
    return prims.cast(prims.iota(length, "torch"), dtype)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return kinks.at_most(kinks.at_least(x, low), high)
