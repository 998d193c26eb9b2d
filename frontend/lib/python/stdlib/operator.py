"""The `operator` module, and `functools.cmp_to_key`."""

import functools
import operator
from typing import Any

from tensorscript.frontend.core.objects import operators
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.staging.numbers import logical_not
from tensorscript.frontend.staging.registry import from_source, implements, method, raw

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"


def _register_binary(name: str, *, in_place: bool = False) -> None:
    original = getattr(operator, f"__{'i' * in_place}{name}__")
    implements(original)(raw(lambda a, b, /: operators.binary(name, a, b, in_place=in_place)))


def _register_unary(name: str) -> None:
    implements(getattr(operator, name))(raw(lambda a, /: operators.unary(name, a)))


for _name in _ARITHMETIC.split():
    _register_binary(_name)
    _register_binary(_name, in_place=True)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _register_binary(_name)
for _name in ("neg", "pos", "invert", "abs"):
    _register_unary(_name)

implements(operator.inv)(from_source(lambda a, /: ~a))
implements(operator.concat)(from_source(lambda a, b, /: a + b))
implements(operator.truth)(raw(lambda a, /: operators.truth(a)))
implements(operator.not_)(raw(lambda a, /: logical_not(operators.truth(a))))
implements(operator.index)(raw(lambda a, /: operators.as_index(a)))
implements(operator.is_)(raw(lambda a, b, /: operators.is_same(a, b)))
implements(operator.is_not)(raw(lambda a, b, /: logical_not(operators.is_same(a, b))))
implements(operator.getitem)(raw(lambda a, key, /: operators.get_item(a, key)))
implements(operator.setitem)(raw(lambda a, *args: operators.call_special(a, "setitem", *args)))
implements(operator.delitem)(raw(lambda a, key, /: operators.call_special(a, "delitem", key)))
implements(operator.countOf)(from_source(lambda items, value, /: list(items).count(value)))
implements(operator.indexOf)(from_source(lambda items, value, /: list(items).index(value)))
implements(operator.call)(raw(lambda function, /, *args, **named: invoke(function, *args, **named)))


@from_source
def _getter(get: Any, keys: tuple[Any, ...]) -> Any:
    if len(keys) == 1:
        return lambda value: get(value, keys[0])
    return lambda value: tuple([get(value, key) for key in keys])


@implements(operator.itemgetter)
@from_source
def item_getter(first: Any, /, *others: Any) -> Any:
    return _getter(operator.getitem, (first, *others))


@implements(operator.attrgetter)
@from_source
def attribute_getter(first: str, /, *others: str) -> Any:
    def follow(value: Any, path: str) -> Any:
        return functools.reduce(getattr, path.split("."), value)

    return _getter(follow, (first, *others))


@implements(operator.methodcaller)
@from_source
def method_caller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lambda value: getattr(value, name)(*args, **kwargs)


@method((operator.itemgetter, operator.attrgetter, operator.methodcaller), "__call__")
@raw
def call_outside_getter(getter: Any, value: Any, /) -> Any:
    """Call an `itemgetter` or the like from outside, by making it again as `pickle` would."""
    maker, args = getter.__reduce__()
    return invoke(invoke(maker, *session().outside.lift(args)), value)


class _Compared:
    def __init__(self, compare: Any, obj: Any) -> None:
        self.compare, self.obj = compare, obj

    def __lt__(self, other: "_Compared") -> Any:
        return self.compare(self.obj, other.obj) < 0

    def __le__(self, other: "_Compared") -> Any:
        return self.compare(self.obj, other.obj) <= 0

    def __eq__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) == 0


@implements(functools.cmp_to_key)
@from_source
def comparison_as_key(mycmp: Any) -> Any:
    return lambda obj: _Compared(mycmp, obj)
