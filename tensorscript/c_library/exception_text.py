"""Turns an exception's own `__str__` into a template, by running it on placeholders."""

import re
from typing import Any, NoReturn

from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE

# A text, and then a value: its spec, its first leaf, and whether it is shown by `repr`.
Piece = tuple[str, specs.Spec | None, int, bool]
# Any change of case, and most other edits, spoil a mark.
_MARK = re.compile("\ue000aZ ([0-9]+) ([01])[ \t]*\ue001")


class _Placeholder:
    """A value that is known only at run time. All that it allows is to be shown."""

    def __init__(self, first_leaf: int, padding: str) -> None:
        self.__mark = f"\ue000aZ {first_leaf} {{}}{padding}\ue001"

    def __str__(self) -> str:
        return self.__mark.format(0)

    def __repr__(self) -> str:
        return self.__mark.format(1)

    def __refuse(self, *_: object) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __hash__ = __refuse
    __class__ = property(__refuse)


def own_text(cls: type[BaseException], contents: specs.Tuple) -> list[Piece] | None:
    """The template of an exception's text.

    None if the text depends on run-time values in another way than by showing them. `contents`
    describes the exception's arguments and attributes.
    """
    try:
        short, long = (_template(cls, contents, padding) for padding in ("", " \t" * 500))
    except Exception:
        return None
    is_intact = not any(re.search("[\ue000\ue001]", text) for text, *_ in short)
    return short if short == long and is_intact else None


def _template(cls: type[BaseException], contents: specs.Tuple, padding: str) -> list[Piece]:
    shown: dict[int, specs.Spec] = {}

    def values_of(parts: tuple[specs.Spec, ...], first: int) -> list[Any]:
        values = []
        for part in parts:
            values.append(value_of(part, first))
            first += len(part.leaves)
        return values

    def value_of(spec: specs.Spec, first: int) -> Any:
        if isinstance(spec, specs.Constant):
            return spec.value
        if isinstance(spec, specs.Tuple) and spec.cls == TUPLE:
            return tuple(values_of(spec.items, first))
        if isinstance(spec, specs.Record) and spec.container == "dict":
            return dict(zip(spec.keys, values_of(spec.fields, first), strict=True))
        if isinstance(spec, specs.Union) and specs.NONE in spec.options:
            raise TypeError  # a placeholder cannot refuse `is None`
        shown[first] = spec
        return _Placeholder(first, padding)

    arguments, attributes = values_of(contents.items, 0)
    exception = cls.__new__(cls, *arguments)
    exception.args = arguments
    vars(exception).update(attributes)
    *parts, last = _MARK.split(str(exception))
    marks = zip(parts[::3], map(int, parts[1::3]), parts[2::3], strict=True)
    pieces: list[Piece] = [(text, shown[at], at, how == "1") for text, at, how in marks]
    return [*pieces, (last, None, 0, False)]
