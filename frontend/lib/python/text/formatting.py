"""`format`, `str.format` and the `%` operator. A template is static, except for ints in it."""

import operator
import re
import string
from collections.abc import Iterator
from itertools import count
from typing import Any

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Text, is_static, python_type, type_name
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.lib.python.primitives import definite, folding
from tensorscript.frontend.lib.python.text import numerals
from tensorscript.frontend.lib.python.text.basics import (
    concatenated,
    ingredients,
    is_text,
    remember,
    require_text,
)
from tensorscript.frontend.lib.python.text.numerals import Spec
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.numbers import Int, is_bool, is_float, is_number, to_int
from tensorscript.frontend.staging.registry import from_source, implements, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError, ValueLimitError

# Stands in a specification for an int that comes at run time.
_HOLE = "\uffff"
_SPEC = re.compile(
    rf"(?:(?P<fill>.)?(?P<align>[<>=^]))?(?P<sign>[-+ ]?)(?P<z>z?)(?P<alternate>#?)(?P<zero>0?)"
    rf"(?P<width>\d+|{_HOLE})?(?P<grouping>[,_]?)(?:\.(?P<precision>\d+|{_HOLE}))?(?P<kind>.?)",
    re.DOTALL,
)
_PERCENT = re.compile(
    r"%(?:\((?P<key>[^)]*)\))?(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    r"[hlL]?(?P<kind>.?)",
    re.DOTALL,
)
_ACCESS = re.compile(r"\.(?P<attribute>[^.[]+)|\[(?P<key>[^\]]+)\]")
_CONVERSIONS = {"s": str, "r": repr, "a": ascii}
_FLOAT_KINDS = frozenset("eEfFgG%")


def _size(written: str | None, staged: Iterator[Any]) -> Any:
    if written != _HOLE:
        return None if written is None else int(written)
    size = next(staged)
    check(size >= 0, ValueLimitError, "compiled code takes no negative width or precision")
    return size


def _parsed(written: Any, sample: Any) -> Spec:
    """The specification for values like `sample`, or the ValueError that Python has for it."""
    parts = ingredients(written)
    template = "".join(part if isinstance(part, str) else _HOLE for part in parts)
    if not all(isinstance(part, str | Int) for part in parts):
        raise NeedsStatic("the format")
    stand_ins.run_now(format, [sample, template.replace(_HOLE, "1")], {})
    found = _SPEC.fullmatch(template)
    if found is None or found["fill"] == _HOLE:
        raise NeedsStatic("the format")
    staged = (part for part in parts if isinstance(part, Int))
    usual = "<" if sample == "" else "=" if found["zero"] else ">"
    return Spec(
        found["fill"] or found["zero"] or " ",
        found["align"] or usual,
        found["sign"],
        bool(found["z"]),
        bool(found["alternate"]),
        _size(found["width"], staged),
        found["grouping"],
        _size(found["precision"], staged),
        found["kind"],
    )


def _number_text(number: Any, spec: Spec) -> Any:
    as_float = is_float(number) or spec.kind in _FLOAT_KINDS
    if spec.kind == "n" or (spec.alternate and as_float):
        raise CompileError(
            "the format type 'n', and '#' for a float, are not supported",
            "Use 'd', 'f' or 'g', with ',' to separate thousands.",
        )
    if as_float:
        return invoke(numerals.float_text, reals.real(number), spec)
    text = invoke(numerals.int_text, to_int(number), spec)
    return remember(text, [number]) if is_static(spec) and spec == Spec() else text


def _string_text(text: Any, spec: Spec) -> Any:
    if spec.precision is not None:
        text = operators.get_item(text, slice(spec.precision))
    return invoke(numerals.aligned, spec, "", text)


@implements(format)
@folding(format)
@definite
def formatted(value: Any, format_spec: Any = "", /) -> Any:
    is_plain = isinstance(require_text(format_spec), str) and not format_spec
    if isinstance(value, Tensor) and not value.ndim:
        value = prims.item(value)
    if is_text(value):
        return value if is_plain else _string_text(value, _parsed(format_spec, ""))
    if is_number(value) and python_type(value) in (bool, int, float):
        if is_plain and is_bool(value):
            return invoke(str, value)
        return _number_text(value, _parsed(format_spec, python_type(value)(1)))
    if _has_own_format(value):
        return operators.call_special(value, "format", format_spec)
    if is_plain:
        return invoke(str, value)
    if isinstance(value, Tensor) or python_type(value) is complex:
        raise CompileError(
            f"a format cannot be applied to this {type_name(value)}",
            "Format single real numbers, such as `x.mean()`, `x[0]` or `z.real`.",
        )
    if is_static(value):
        return stand_ins.run_now(format, [value, _template(format_spec)], {})
    raise Raises(TypeError, "unsupported format string passed to {}", type_name(value))


def _has_own_format(value: Any) -> bool:
    module = getattr(python_type(value).__format__, "__module__", None)
    return module not in (None, "enum") and not isinstance(value, Tensor)


def _template(text: Any) -> str:
    if isinstance(text, Text):
        raise NeedsStatic("the format string")
    return str(text)


@method(str, "format")
@definite
def format_fields(template: Any, /, *args: Any, **kwargs: Any) -> Any:
    def named(name: str) -> Any:
        if name not in kwargs:
            raise Raises(KeyError, "{}", name)
        return kwargs[name]

    return _Fields(args, named).fill(_template(template))


@method(str, "format_map")
@definite
def format_map(template: Any, mapping: Any, /) -> Any:
    return _Fields((), lambda name: operators.get_item(mapping, name)).fill(_template(template))


class _Fields:
    def __init__(self, args: tuple[Any, ...], named: Any) -> None:
        self._args, self._named, self._numbers = args, named, count()
        self._ways_of_numbering: set[bool] = set()

    def fill(self, template: str) -> Any:
        parts = []
        for literal, field, spec, conversion in stand_ins.run_now(
            string.Formatter().parse, [template], {}
        ):
            parts.append(literal)
            if field is not None:
                value = self._converted(self._value(field), conversion)
                parts.append(invoke(format, value, self.fill(spec or "")))
        return concatenated(*parts)

    def _converted(self, value: Any, conversion: str | None) -> Any:
        if conversion is not None and conversion not in _CONVERSIONS:
            raise Raises(ValueError, "Unknown conversion specifier {}", conversion)
        return value if conversion is None else invoke(_CONVERSIONS[conversion], value)

    def _value(self, field: str) -> Any:
        name = re.split(r"[.[]", field)[0]
        value = self._named(name) if name and not name.isdecimal() else self._numbered(name)
        for access in _ACCESS.finditer(field, len(name)):
            if key := access["key"]:
                value = operators.get_item(value, int(key) if key.isdecimal() else key)
            else:
                value = attributes.get_attribute(value, access["attribute"])
        return value

    def _numbered(self, name: str) -> Any:
        self._ways_of_numbering.add(bool(name))
        if len(self._ways_of_numbering) > 1:
            raise Raises(ValueError, "cannot switch between automatic and manual field numbering")
        number = int(name) if name else next(self._numbers)
        if number >= len(self._args):
            raise Raises(IndexError, "Replacement index {} out of range", number)
        return self._args[number]


@method(str, "__mod__")
@definite
def interpolate(template: Any, values: Any) -> Any:
    template, parts, done = _template(template), [], 0
    is_mapping = issubclass(python_type(values), dict)
    waiting = list(values if isinstance(values, tuple) else _alone(values))

    def take() -> Any:
        if not waiting:
            raise Raises(TypeError, "not enough arguments for format string")
        return waiting.pop(0)

    for found in _PERCENT.finditer(template):
        parts.append(template[done : found.start()])
        done = found.end()
        if found.group() == "%%":
            parts.append("%")
        else:
            spec = _percent_spec(found, take)
            value = take() if found["key"] is None else operators.get_item(values, found["key"])
            parts.append(_percent_text(value, spec))
    if waiting and not is_mapping:
        raise Raises(TypeError, "not all arguments converted during string formatting")
    return concatenated(*parts, template[done:])


def _alone(value: Any) -> tuple[Any]:
    if issubclass(python_type(value), tuple):
        raise NeedsStatic("the number of values to format")
    return (value,)


def _percent_spec(found: re.Match[str], take: Any) -> Spec:
    def size(written: str | None) -> Any:
        if written == "*":
            return _size(_HOLE, iter([operators.as_index(take())]))
        return _size(written or None, iter(()))

    flags, kind = found["flags"], found["kind"].replace("i", "d").replace("u", "d")
    if not kind or kind not in "sracdoxXeEfFgG":
        raise Raises(ValueError, "unsupported format character '{}'", kind)
    zeros = "0" in flags and "-" not in flags and kind not in "srac"
    return Spec(
        fill="0" if zeros else " ",
        align="<" if "-" in flags else "=" if zeros else ">",
        sign="+" if "+" in flags else " " if " " in flags else "",
        alternate="#" in flags,
        width=size(found["width"]),
        precision=0 if found["precision"] == "" else size(found["precision"]),
        kind=kind,
    )


@definite
def _percent_text(value: Any, spec: Spec) -> Any:
    if spec.kind in _CONVERSIONS:
        return _string_text(invoke(_CONVERSIONS[spec.kind], value), spec)
    if spec.kind == "c" and is_text(value):
        value = invoke(ord, value)
    if spec.kind in _FLOAT_KINDS:
        return _number_text(reals.real(value), spec)
    if spec.kind == "d" and not is_text(value):
        value = invoke(int, value)
    return _number_text(operators.as_index(value), spec._replace(kind=spec.kind.strip("d")))


def _register_base(original: Any, spec: str) -> None:
    implements(original)(from_source(lambda number, /: format(operator.index(number), spec)))


_register_base(bin, "#b")
_register_base(oct, "#o")
_register_base(hex, "#x")
