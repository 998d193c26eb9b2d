"""`numba.typed.List` and `Dict`: a plain list or dict, and the dtypes that its numbers take."""

from collections.abc import Callable, Iterator
from typing import Any

from numba.typed import Dict, List

from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.objects.attributes import get_attribute
from tensorscript.frontend.core.state.live_objects import LIFTERS
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Instance, Unusable, Value
from tensorscript.frontend.lib.numba.scalar_types import boxed, cast, is_scalar, options_of
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.ir.objects.typed_containers import CONTENTS, DTYPES, dtype_of

for _class in (List, Dict):
    LIFTERS[_class] = lambda container: Unusable(
        "a typed list or dict cannot be read from a global or a module's attribute",
        "Pass it as an argument, or make it a plain list or dict.",
    )


@raw
def _new(cls: type, contents: Value, dtypes: tuple[Value, ...]) -> Instance:
    return Instance(cls, (session().site(), cls), {CONTENTS: contents, DTYPES: dtypes})


@raw
def _stored(value: Value, dtype: Any) -> Value:
    """An item as the container holds it. Python reads its numbers as its own."""
    is_number = all(map(is_scalar, options_of(value)))
    return boxed(cast(value, dtype)) if is_number or isinstance(value, tuple) else value


@implements(List)
@from_source
def _make_list(iterable: Any = (), /) -> Any:
    return _new(List, [_stored(item, None) for item in iterable], (None,))


@method(List, "empty_list")
@raw
def _empty_list(cls: type, item_type: Any, allocated: Any = 0) -> Instance:
    return _new(List, containers.new_list(), (dtype_of(item_type),))


@implements(Dict)
@from_source
def _make_dict(entries: Any = (), /) -> Any:
    made = _new(Dict, {}, (None, None))
    _update(made, entries)
    return made


@method(Dict, "empty")
@raw
def _empty_dict(cls: type, key_type: Any, value_type: Any, n_keys: Any = 0) -> Instance:
    return _new(Dict, containers.new_dict({}), (dtype_of(key_type), dtype_of(value_type)))


def _passed_on(name: str) -> Callable[..., Value]:
    @definite
    def call(container: Instance, /, *args: Value, **kwargs: Value) -> Value:
        contents = containers.get_field(container, CONTENTS)
        return invoke(get_attribute(contents, name), *args, **kwargs)

    return call


_SHARED = "__len__ __contains__ __delitem__ pop clear"
for _name in f"{_SHARED} count index remove reverse sort".split():
    method(List, _name)(_passed_on(_name))
for _name in f"{_SHARED} __getitem__ get keys values items popitem".split():
    method(Dict, _name)(_passed_on(_name))


@method((List, Dict), "__iter__")
@from_source
def _iterate(container: Any) -> Iterator[Any]:
    yield from container._contents


@method((List, Dict), "copy")
@from_source
def _copy(container: Any) -> Any:
    return _new(type(container), container._contents.copy(), container._dtypes)


@method((List, Dict), "__eq__")
@from_source
def _equal(container: Any, other: Any) -> Any:
    return container._contents == (other._contents if isinstance(other, List | Dict) else other)


@method((List, Dict), "__ne__")
@from_source
def _unequal(container: Any, other: Any) -> Any:
    return not _equal(container, other)


@method(List, "__getitem__")
@from_source
def _list_item(items: Any, index: Any) -> Any:
    found = items._contents[index]
    return _new(List, found, items._dtypes) if isinstance(index, slice) else found


@method(List, "__setitem__")
@from_source
def _set_list_item(items: Any, index: Any, value: Any) -> None:
    if isinstance(index, slice):
        items._contents[index] = [_stored(item, items._dtypes[0]) for item in value]
    else:
        items._contents[index] = _stored(value, items._dtypes[0])


@method(List, "append")
@from_source
def _append(items: Any, item: Any) -> None:
    items._contents.append(_stored(item, items._dtypes[0]))


@method(List, "insert")
@from_source
def _insert(items: Any, i: Any, item: Any) -> None:
    items._contents.insert(i, _stored(item, items._dtypes[0]))


@method(List, "extend")
@from_source
def _extend(items: Any, iterable: Any) -> None:
    items._contents.extend([_stored(item, items._dtypes[0]) for item in iterable])


@method(Dict, "__setitem__")
@from_source
def _set_entry(entries: Any, key: Any, value: Any) -> None:
    entries._contents[_stored(key, entries._dtypes[0])] = _stored(value, entries._dtypes[1])


@method(Dict, "setdefault")
@from_source
def _set_default(entries: Any, key: Any, default: Any) -> Any:
    if key not in entries:
        entries[key] = default
    return entries[key]


@method(Dict, "update")
@from_source
def _update(entries: Any, other: Any) -> None:
    for key, value in other.items() if isinstance(other, dict | Dict) else other:
        entries[key] = value
