"""The native filters under `scipy.ndimage`. As there, sums are in float64 whatever the dtype."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import scipy.ndimage
from scipy.ndimage import _morphology, _nd_image, _rank_filter_1d

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    any_true,
    as_index,
    at,
    full_like,
    known_as,
    maximum,
    minimum,
    spread,
    with_size,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range
from tensorscript.frontend.lib.numpy.arguments import as_number, axis_of, for_each_axis, static_int
from tensorscript.frontend.lib.scipy import windows
from tensorscript.frontend.lib.scipy.arguments import own_source, twin, unsupported
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.numbers import Int, assume, size_product
from tensorscript.frontend.staging.registry import foldable, implements
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import ValueLimitError

foldable(scipy.ndimage)

# NumPy's names for SciPy's modes, in the order of their codes.
_MODES = ("edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant")
_EPSILON = sys.float_info.epsilon
_MOST_IN_A_NETWORK = 27


def _extended(
    x: Tensor, widths: Sequence[Any], origins: Sequence[Any], mode: Any, fill: Any
) -> Tensor:
    """In float64, with the margins that a window of these widths reaches."""
    margins = [
        (width // 2 + origin, (width - 1) // 2 - origin)
        for width, origin in zip(widths, origins, strict=True)
    ]
    margins = [(assume(before, 0), assume(after, 0)) for before, after in margins]
    name = _MODES[static_int(mode, "the mode")]
    shape = [size + width - 1 for size, width in zip(x.shape, widths, strict=True)]
    padded: Tensor = either(
        x.numel() == 0,
        lambda: prims.full(shape, 0, "float64", "array"),
        lambda: arranging.pad(prims.cast(x, "float64"), margins, name, as_number(fill)),
    )
    return known_as(padded, shape)


def _along(x: Tensor, axis: Any, value: Any, others: int) -> list[Any]:
    return with_size([others] * x.ndim, axis, as_index(value))


def _store(output: Tensor, values: Tensor) -> None:
    is_whole = output.dtype not in INEXACT
    prims.write(output, prims.cast(values, "int64") if is_whole else values)


def _along_any_axis(target: Any) -> Callable[[Callable[..., None]], None]:
    """Register a filter whose third argument is an axis, which may come at run time."""

    def register(apply: Callable[..., None]) -> None:
        @implements(target)
        def with_axis(x: Tensor, size: Any, axis: Any, *rest: Any) -> None:
            def use(chosen: Any) -> None:
                apply(x, size, axis_of(chosen, x.ndim), *rest)

            for_each_axis(axis, use) if isinstance(axis, Int) else use(axis)

    return register


@_along_any_axis(_nd_image.correlate1d)
def _correlate_1d(
    x: Tensor, weights: Tensor, axis: Any, output: Tensor, mode: Any, fill: Any, origin: Any
) -> None:
    width = weights.shape[0]
    widths = _along(x, axis, width, 1)
    padded = _extended(x, widths, _along(x, axis, origin, 0), mode, fill)

    def plain() -> None:
        _store(output, windows.correlated(padded, prims.regroup(weights, widths)))

    if output.dtype in INEXACT:
        return plain()

    def term(place: Any) -> Tensor:
        return known_as(windows.shifted(padded, widths, _along(x, axis, place, 0)), x.shape)

    def in_pairs() -> None:
        # The result is rounded towards 0, so the last bit shows. These are SciPy's very steps.
        total = term(width // 2) * at(weights, 0, width // 2)

        def add(k: Any) -> None:
            product = (term(k) + term(width - 1 - k)) * at(weights, 0, k)
            prims.write(total, total + prims.where(product == 0, 0, product))

        for_range(width // 2, add)
        _store(output, total)

    is_symmetric = all_true(abs(weights - arranging.flip(weights, [0])) <= _EPSILON)
    either((width % 2 == 1) & is_symmetric, in_pairs, plain)


@implements(_nd_image.correlate)
def _correlate(
    x: Tensor, weights: Tensor, output: Tensor, mode: Any, fill: Any, origins: Any
) -> None:
    def add(total: Tensor, values: Tensor, place: Sequence[Any]) -> Tensor:
        weight = windows.element(weights, place)
        return total + prims.where(abs(weight) > _EPSILON, values * weight, 0)

    padded = _extended(x, weights.shape, origins, mode, fill)
    _store(output, windows.folded(padded, weights.shape, add, 0))


@_along_any_axis(_nd_image.uniform_filter1d)
def _running_mean(
    x: Tensor, size: Any, axis: Any, output: Tensor, mode: Any, fill: Any, origin: Any
) -> None:
    """A running sum, in which a NaN lasts to the end of its line, as it does in SciPy."""
    padded = _extended(x, _along(x, axis, size, 1), _along(x, axis, origin, 0), mode, fill)
    width, length = as_index(size), padded.shape[axis]
    late = arranging.pad_constant(padded, axis, width, 0, (0, 0))
    dropped = known_as(prims.narrow(late, axis, 0, length), padded.shape)
    sums = prims.scan(padded - dropped, "add", axis)
    _store(output, prims.narrow(sums, axis, width - 1, assume(length - width + 1, 0)) / width)


def _require_numbers(padded: Tensor) -> None:
    message = "what this filter makes of NaN depends on its algorithm. Replace the NaNs first."
    check(all_true(padded == padded), ValueLimitError, message)


@_along_any_axis(_nd_image.min_or_max_filter1d)
def _extreme_1d(
    x: Tensor,
    size: Any,
    axis: Any,
    output: Tensor,
    mode: Any,
    fill: Any,
    origin: Any,
    is_least: int,
) -> None:
    widths, pick = _along(x, axis, size, 1), minimum if is_least else maximum
    padded = _extended(x, widths, _along(x, axis, origin, 0), mode, fill)
    _require_numbers(padded)
    start = math.inf if is_least else -math.inf
    _store(output, windows.folded(padded, widths, lambda a, b, _: pick(a, b), start))


@implements(_nd_image.min_or_max_filter)
def _extreme(
    x: Tensor,
    footprint: Tensor,
    structure: Tensor | None,
    output: Tensor,
    mode: Any,
    fill: Any,
    origins: Any,
    is_least: int,
) -> None:
    def pick(total: Tensor, values: Tensor, place: Sequence[Any]) -> Tensor:
        if structure is not None:
            height = windows.element(structure, place)
            values = values - height if is_least else values + height
        better = minimum(total, values) if is_least else maximum(total, values)
        return prims.where(windows.element(footprint, place), better, total)

    padded = _extended(x, footprint.shape, origins, mode, fill)
    _require_numbers(padded)
    _store(
        output, windows.folded(padded, footprint.shape, pick, math.inf if is_least else -math.inf)
    )


def _sorted_by_network(values: list[Tensor]) -> list[Tensor]:
    """Batcher's merge exchange. What the wanted rank does not need is dropped later."""
    count, top = len(values), 1 << max(len(values) - 1, 1).bit_length() - 1
    for bit in (top >> it for it in range(top.bit_length())):
        wanted, distance, reach = 0, bit, top
        while reach >= bit:
            for low in (it for it in range(count - distance) if it & bit == wanted):
                a, b = values[low], values[low + distance]
                values[low], values[low + distance] = minimum(a, b), maximum(a, b)
            wanted, distance, reach = bit, reach - bit, reach >> 1 if reach > bit else 0
    return values


@implements(_nd_image.rank_filter)
def _rank(
    x: Tensor, rank: Any, footprint: Tensor, output: Tensor, mode: Any, fill: Any, origins: Any
) -> None:
    widths, rank = footprint.shape, as_index(rank)
    padded, count = _extended(x, widths, origins, mode, fill), size_product(widths)
    _require_numbers(padded)
    if isinstance(count, int) and count <= _MOST_IN_A_NETWORK:
        values = [
            prims.where(
                windows.element(footprint, at), windows.shifted(padded, widths, at), math.inf
            )
            for at in windows.places_in(widths)
        ]
        ranked = _sorted_by_network(values)
        if isinstance(rank, int):
            return _store(output, ranked[rank])
        wanted = full_like(padded, rank, ())
        chosen = functools.reduce(
            lambda a, k: prims.where(wanted == k, ranked[k], a), range(count), ranked[0]
        )
        return _store(output, chosen)
    for axis, width in enumerate(widths):
        padded = prims.window(padded, axis, width, 1)
    lanes = prims.flatten(prims.where(footprint, padded, math.inf), x.ndim)
    place = spread(prims.select(prims.arg_sort(lanes, -1), -1, rank), after=1)
    return _store(output, at(arranging.take_along_axis(lanes, place, -1, checked=False), -1, 0))


@implements(_rank_filter_1d.rank_filter)
def _rank_1d(
    x: Tensor, rank: Any, size: Any, output: Tensor, mode: Any, fill: Any, origin: Any
) -> None:
    whole = prims.full([as_index(size)], True, "bool", "array")
    _rank(x, rank, whole, output, mode, fill, [as_index(origin)])


@implements(_nd_image.binary_erosion)
def _erosion(
    x: Tensor,
    structure: Tensor,
    mask: Tensor | None,
    output: Tensor,
    border: Any,
    origins: Any,
    is_inverted: Any,
    has_centre: Any,
    lists_changes: Any,
) -> Any:
    """One erosion, or a dilation if it `is_inverted`. It tells whether anything changed."""
    if lists_changes:
        unsupported("repeating this without `brute_force=True`")

    def pick(total: Tensor, values: Tensor, place: Sequence[Any]) -> Tensor:
        better = maximum(total, values) if is_inverted else minimum(total, values)
        return prims.where(windows.element(structure, place), better, total)

    before = x != 0
    padded = _extended(before, structure.shape, origins, _MODES.index("constant"), border != 0)
    after = windows.folded(padded, structure.shape, pick, not is_inverted) != 0
    after = after if mask is None else prims.where(mask != 0, after, before)
    has_changed = any_true(after != before)
    prims.write(output, after)
    return has_changed


@twin(_morphology._binary_erosion)
def _repeated_erosion(*args: Any) -> Any:
    """SciPy's other algorithm only keeps a list of what has changed."""
    return own_source(_morphology._binary_erosion)(*args[:8], True, *args[9:])
