"""The built-in functions on numbers."""

import math
from typing import Any

from tensorscript.frontend.core import operators, unions
from tensorscript.frontend.staging import numbers
from tensorscript.frontend.staging.registry import compiled, implements, pure, raw

pure(int, float, abs, round, divmod, pow, min, max, str, repr, format)
pure(*(function for function in vars(math).values() if callable(function)))


@implements(int)
@raw
def to_int(value: Any) -> Any:
    def convert(option: Any) -> Any:
        return (
            numbers.to_int(option)
            if numbers.is_number(option)
            else operators.call_special(option, "int")
        )

    return unions.split(value, convert)


@implements(float)
@raw
def to_float(value: Any) -> Any:
    def convert(option: Any) -> Any:
        return (
            numbers.to_float(option)
            if numbers.is_number(option)
            else operators.call_special(option, "float")
        )

    return unions.split(value, convert)


implements(abs)(raw(lambda value: operators.unary("abs", value)))


@implements(min)
@compiled
def least(best: Any, second: Any, *others: Any) -> Any:
    for other in (second, *others):
        best = other if other < best else best
    return best


@implements(max)
@compiled
def greatest(best: Any, second: Any, *others: Any) -> Any:
    for other in (second, *others):
        best = other if other > best else best
    return best
