"""The built-in functions that run through an iterable."""

import functools
import sys
from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.core.objects import operators
from tensorscript.frontend.core.objects.mixed_numbers import mixed_extreme
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.lib.python.dicts.views import to_be_ranked
from tensorscript.frontend.lib.python.numeric.reals import is_finite
from tensorscript.frontend.lib.python.primitives import choose, folding, run_on_constants
from tensorscript.frontend.staging.exact_floats import exact_sum
from tensorscript.frontend.staging.numbers import is_int, max_int, min_int
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import MISSING

ABSENT = object()
_EMPTY = (
    "() iterable argument is empty"
    if sys.version_info >= (3, 12)
    else "() arg is an empty sequence"
)
# From Python 3.12 on, `sum` makes up for the rounding of floats.
COMPENSATED_SUM = sum([0.1] * 10) == 1.0
# From 3.14 on, it does so for ints among them too, and for complex numbers.
_COMPENSATES_ALL = sys.version_info >= (3, 14)


@raw
def _beats(new: Any, best: Any, greatest: bool) -> Any:
    return operators.truth(operators.binary("gt" if greatest else "lt", new, best))


@raw
def _better(new: Any, best: Any, greatest: bool) -> Any:
    if is_int(new) and is_int(best):
        return max_int(best, new) if greatest else min_int(best, new)
    if (mixed := mixed_extreme(new, best, greatest)) is not MISSING:
        return mixed
    return choose(_beats(new, best, greatest), new, best)


@from_source
def _extreme(candidates: Any, key: Any, default: Any, greatest: bool) -> Any:
    best: Any = None
    for item in to_be_ranked(candidates, key):
        if key is None:
            best = (item if best is None else _better(item, best[0], greatest),)
        else:
            rank = key(item)
            if best is None or _beats(rank, best[1], greatest):
                best = item, rank
    if best is not None:
        return best[0]
    if default is ABSENT:
        raise ValueError(("max" if greatest else "min") + _EMPTY)
    return default


def _register_extreme(original: Any) -> None:
    @implements(original)
    @raw
    def extreme(first: Any, /, *others: Any, key: Any = None, default: Any = ABSENT) -> Any:
        candidates = (first, *others) if others else first
        if key is None and default is ABSENT:
            if (known := run_on_constants(original, [candidates], {})) is not MISSING:
                return known
            if others:
                return functools.reduce(
                    lambda best, new: _better(new, best, original is max), candidates
                )
        return invoke(_extreme, candidates, key, default, original is max)


_register_extreme(min)
_register_extreme(max)


@implements(sum)
@folding(sum)
@from_source
def total(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, str):
        raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
    if COMPENSATED_SUM:
        return _compensated_total(iterable, start)
    for item in iterable:
        start = start + item
    return start


@from_source
def _compensated_total(iterable: Any, total: Any) -> Any:
    lost = lost_imag = 0.0
    for item in iterable:
        is_real = type(item) is float or (_COMPENSATES_ALL and type(item) in (int, bool))
        if type(total) is float and is_real:
            total, error = exact_sum(total, float(item))
            lost += error
        elif _COMPENSATES_ALL and type(total) is complex and (is_real or type(item) is complex):
            real, error = exact_sum(total.real, float(item if is_real else item.real))
            imag, error_imag = (total.imag, 0.0) if is_real else exact_sum(total.imag, item.imag)
            total, lost, lost_imag = complex(real, imag), lost + error, lost_imag + error_imag
        elif type(item) in (int, bool):
            total = total + item
        else:
            total, lost, lost_imag = _corrected(total, lost, lost_imag) + item, 0.0, 0.0
    return _corrected(total, lost, lost_imag)


@from_source
def _corrected(total: Any, lost: float, lost_imag: float) -> Any:
    if type(total) is complex:
        return complex(_corrected(total.real, lost, 0.0), _corrected(total.imag, lost_imag, 0.0))
    return total + lost if type(total) is float and lost and is_finite(lost) else total


@implements(any)
@folding(any)
@from_source
def any_true(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110 - this is `any`
        if item:
            return True
    return False


@implements(all)
@folding(all)
@from_source
def all_true(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110 - this is `all`
        if not item:
            return False
    return True


@implements(map)
@from_source
def mapped(function: Any, first: Any, /, *others: Any, **options: Any) -> Iterator[Any]:
    if options and sys.version_info < (3, 14):
        raise TypeError("map() takes no keyword arguments")
    return (function(*row) for row in zip(first, *others, **options))  # noqa: B905


@implements(filter)
@from_source
def filtered(function: Any, iterable: Any, /) -> Iterator[Any]:
    return (item for item in iterable if (item if function is None else function(item)))


@implements(functools.reduce)
@from_source
def reduced(function: Any, iterable: Any, /, initial: Any = ABSENT) -> Any:
    for item in iterable:
        initial = item if initial is ABSENT else function(initial, item)
    if initial is ABSENT:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial
