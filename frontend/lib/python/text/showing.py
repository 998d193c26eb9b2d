"""`str`, `repr`, `ascii` and `print`, for each type of value."""

import enum
import math
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.joins.leaves import codes_of
from tensorscript.frontend.core.objects import attributes
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import is_static, python_type, type_name
from tensorscript.frontend.lib.python.dicts import views
from tensorscript.frontend.lib.python.primitives import definite, folding
from tensorscript.frontend.lib.python.text.basics import (
    concatenated,
    from_codes,
    is_text,
    piece,
    require_text,
)
from tensorscript.frontend.lib.python.text.numerals import Spec, float_text
from tensorscript.frontend.lib.python.text.unicode import ASCII, lookup
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import select
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError

# The libraries whose objects, if they are static, show themselves when compiling.
_LIBRARIES = ("enum", "torch", "numpy", "typing", "pathlib")


def _python_method(value: Any, name: str) -> Any:
    """The method, if it is written in Python and is to be compiled."""
    member = attributes.class_member(python_type(value), name)
    if not isinstance(member, types.FunctionType) or isinstance(value, Tensor):
        return None
    is_foreign = str(member.__module__).partition(".")[0] in _LIBRARIES
    return None if is_foreign and is_static(value) else member


def _number_in(tensor: Tensor) -> Any:
    if tensor.kind != "scalar" or tensor.dtype in ("float16", "float32"):
        raise CompileError(
            f"this {type_name(tensor)} cannot be written as text in compiled code",
            'Write its numbers instead: `x.item()`, `x.tolist()` or `f"{x.mean():.3f}"`.',
        )
    return prims.item(tensor)


@implements(str)
@folding(str)
@definite
def make_text(object: Any = "") -> Any:
    if isinstance(object, Tensor) and object.kind != "torch":
        return invoke(str, _number_in(object))
    if (own := _python_method(object, "__str__")) is not None:
        return require_text(invoke(own, object))
    return plain_text(object)


@method((object, str, BaseException), "__str__")
@raw
def plain_text(value: Any) -> Any:
    cls = python_type(value)
    if issubclass(cls, BaseException):
        return invoke(_message, value)
    if is_static(value) and cls.__str__ is not object.__str__:
        return stand_ins.run_now(str, [value], {})
    return value if is_text(value) else invoke(repr, value)


@from_source
def _message(error: BaseException) -> str:
    if len(error.args) != 1:
        return str(error.args) if error.args else ""
    return repr(error.args[0]) if isinstance(error, KeyError) else str(error.args[0])


@implements(repr)
@folding(repr)
@definite
def representation(value: Any, /) -> Any:
    cls = python_type(value)
    if isinstance(value, Tensor) and value.kind == "torch":
        return invoke(attributes.special_method(value, "__repr__"))
    if isinstance(value, Tensor):
        number = invoke(repr, _number_in(value))
        around = ("np.", "_") if value.dtype == "bool" else (f"np.{value.dtype}(", ")")
        return concatenated(around[0], number, around[1])
    if (own := _python_method(value, "__repr__")) is not None:
        return require_text(invoke(own, value))
    if isinstance(value, Size):
        return concatenated("torch.Size([", invoke(_listed, value), "])")
    owner = next(base for base in cls.__mro__ if "__repr__" in vars(base))
    if owner in _WRITERS and not isinstance(value, enum.Enum):
        return invoke(_WRITERS[owner], value)
    if is_static(value):
        return stand_ins.run_now(repr, [value], {})
    raise CompileError(
        f"a {type_name(value)} has no text that compiled code can write",
        "Give its class a `__repr__`, or write its parts.",
    )


@from_source
def _listed(items: Any) -> str:
    return ", ".join([repr(item) for item in items])


@from_source
def _flag(value: bool) -> Any:
    return piece("TrueFalse", select(value, 0, 4), select(value, 4, 9))


@from_source
def _complex(z: complex) -> str:
    bare = z.real == 0.0 and math.copysign(1.0, z.real) > 0.0
    parts = [float_text(x, Spec(sign="+"), False) for x in [z.real, z.imag]]
    if bare:
        return parts[1].removeprefix("+") + "j"
    return "(" + parts[0].removeprefix("+") + parts[1] + "j)"


@from_source
def _append_escaped(codes: list[int], code: int) -> None:
    mark, count = (0, 2) if code < 0x100 else (1, 4) if code < 0x10000 else (2, 8)
    codes.extend([ord("\\"), ord("xuU"[mark])])
    for shift in range(4 * count - 4, -1, -4):
        codes.append(ord("0123456789abcdef"[code >> shift & 15]))


@from_source
def _quoted(text: str) -> Any:
    quote = ord('"') if "'" in text and '"' not in text else ord("'")
    codes = [quote]
    for letter in text:
        code = ord(letter)
        named = {9: ord("t"), 10: ord("n"), 13: ord("r"), 92: 92}.get(code, 0)
        if named or code == quote:
            codes.extend([ord("\\"), named or quote])
        elif lookup("isprintable", code):
            codes.append(code)
        else:
            _append_escaped(codes, code)
    codes.append(quote)
    return from_codes(codes)


@implements(ascii)
@folding(ascii)
@from_source
def in_ascii(value: Any, /) -> Any:
    codes: list[int] = []
    for letter in repr(value):
        if ord(letter) < ASCII:
            codes.append(ord(letter))
        else:
            _append_escaped(codes, ord(letter))
    return from_codes(codes)


@from_source
def _dict(table: dict[Any, Any]) -> str:
    return "{" + ", ".join([f"{key!r}: {value!r}" for key, value in table.items()]) + "}"


@from_source
def _set(items: set[Any]) -> str:
    if not items:
        return f"{type(items).__name__}()"
    return f"{{{_listed(items)}}}" if type(items) is set else f"frozenset({{{_listed(items)}}})"


@from_source
def _ordered_dict(table: dict[Any, Any]) -> str:
    shown = _dict(table) if _ORDERED_AS_DICT else f"[{_listed(table.items())}]"
    return f"OrderedDict({shown * bool(table)})"


@from_source
def _deque(queue: deque[Any]) -> str:
    return f"deque([{_listed(queue)}]{'' if queue.maxlen is None else f', maxlen={queue.maxlen}'})"


_ORDERED_AS_DICT = sys.version_info >= (3, 12)
_WRITERS: dict[type, Callable[[Any], str]] = {
    bool: _flag,
    int: format,
    float: format,
    complex: _complex,
    str: _quoted,
    list: from_source(lambda items: f"[{_listed(items)}]"),
    tuple: from_source(lambda items: f"({_listed(items)}{',' * (len(items) == 1)})"),
    range: from_source(lambda r: f"range({r.start}, {r.stop}{f', {r.step}' * (r.step != 1)})"),
    slice: from_source(lambda span: f"slice({span.start!r}, {span.stop!r}, {span.step!r})"),
    dict: _dict,
    set: _set,
    frozenset: _set,
    OrderedDict: _ordered_dict,
    defaultdict: from_source(
        lambda table: f"defaultdict({table.default_factory!r}, {_dict(table)})"
    ),
    deque: _deque,
    BaseException: from_source(lambda error: f"{type(error).__name__}({_listed(error.args)})"),
    **dict.fromkeys(views.VIEWS, from_source(lambda v: f"{type(v).__name__}([{_listed(v)}])")),
}


@implements(print)
@from_source
def print_values(
    *values: Any,
    sep: str | None = " ",
    end: str | None = "\n",
    file: Any = None,
    flush: bool = False,
) -> None:
    line = (" " if sep is None else sep).join([str(value) for value in values])
    _write(line + ("\n" if end is None else end), file)


@definite
def _write(text: Any, file: Any) -> None:
    if file is not None and file is not sys.stdout:
        raise CompileError(
            "compiled code prints only to standard output",
            "Leave out `file=`, or return the text and write it outside.",
        )
    stage().builder.add(ops.PrintOp, codes_of(text).value)
