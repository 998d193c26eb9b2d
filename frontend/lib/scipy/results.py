"""The results of SciPy's tests, which are tuples with more attributes, as objects."""

from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Instance, Value
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.objects.wrapped_containers import ITEMS


def _register_class(cls: Any) -> None:
    @implements(cls)
    @raw
    def make(*args: Value, **kwargs: Value) -> Instance:
        items = (*args, *(kwargs[name] for name in cls._fields[len(args) :]))
        made = Instance(cls, (session().site(), cls), {ITEMS: items[: len(cls._fields)]})
        invoke(attributes.special_method(made, "__init__"), *args, **kwargs)
        return made


@raw
def _initialise(result: Any, /, *args: Value, **kwargs: Value) -> None:
    for name in result.cls._extra_fields:
        containers.set_field(result, name, kwargs[name])


@from_source
def _iterate(result: Any) -> Iterator[Any]:
    yield from result._items


@from_source
def _item(result: Any, index: Any) -> Any:
    return result._items[index]


# SciPy writes the methods of these classes at run time, so they have no source.
_BASES = [cls for cls in tuple.__subclasses__() if "_extra_fields" in vars(cls)]
for _base in _BASES:
    method(_base, "__init__")(_initialise)
    method(_base, "__iter__")(_iterate)
    method(_base, "__getitem__")(_item)
    method(_base, "__len__")(raw(lambda result: len(result.cls._fields)))
    method(_base, "__setattr__")(raw(lambda *given: containers.set_field(*given)))
for _class in traverse(_BASES, type.__subclasses__):
    _register_class(_class)
