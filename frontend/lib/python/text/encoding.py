"""Bytes inside a program: the UTF-8 form of a string, and the way back."""

import codecs
import operator
import sys
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.objects import operators, sequences
from tensorscript.frontend.core.objects.sequences import Counted
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import is_static, python_type
from tensorscript.frontend.lib.python.primitives import definite, folding
from tensorscript.frontend.lib.python.text.basics import code_at, from_codes, position
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.numbers import is_int, select
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.errors import CompileError

_REPLACEMENT = 0xFFFD


@dataclass(frozen=True, eq=False)
class Bytes(Counted):
    """A `bytes` object inside a program. `letters` is a string with a code point for each byte."""

    STANDS_FOR: ClassVar[type] = bytes
    letters: Any

    def container(self) -> Any:
        return self.letters

    def length(self) -> Any:
        return sequences.length(self.letters)

    def item_at(self, position: Any) -> Any:
        return code_at(self.letters, position)


@definite
def _letters(data: Any) -> Any:
    if python_type(data) is not bytes:
        raise Raises(TypeError, "a bytes-like object is required")
    return data.letters if isinstance(data, Bytes) else data.decode("latin-1")


@raw
def _bytes(letters: Any) -> Any:
    return letters.encode("latin-1") if isinstance(letters, str) else Bytes(letters)


@raw
def _require_utf8(encoding: Any, errors: Any, known: tuple[str, ...]) -> None:
    if not is_static((encoding, errors)):
        raise NeedsStatic("the encoding")
    if stand_ins.run_now(codecs.lookup, [encoding], {}).name != "utf-8" or errors not in known:
        raise CompileError(
            f"the encoding {encoding!r} with errors={errors!r} is not supported",
            f"Use 'utf-8', with errors={' or '.join(map(repr, known))}.",
        )


@implements(bytes)
@folding(bytes)
@definite
def make_bytes(source: Any, encoding: Any = None) -> Any:
    if python_type(source) is str:
        if encoding is None:
            raise Raises(TypeError, "string argument without an encoding")
        return invoke(encode, source, encoding)
    if is_int(source):
        check(source >= 0, ValueError, "negative count")
        return _bytes(operators.binary("mul", "\0", source))
    if python_type(source).__module__ == "numpy":
        raise CompileError("bytes() of an array is not supported", "Use `bytes(x.tolist())`.")
    return _bytes(from_codes(invoke(_checked_bytes, source)))


@from_source
def _checked_bytes(source: Any) -> list[int]:
    codes = [operator.index(item) for item in source]
    check(all(0 <= code < 256 for code in codes), ValueError, "bytes must be in range(0, 256)")
    return codes


method(bytes, "__len__")(from_source(lambda data: len(_letters(data))))
method(bytes, "__add__")(from_source(lambda a, b: _bytes(_letters(a) + _letters(b))))
method(bytes, "__eq__")(
    from_source(lambda a, b: isinstance(b, bytes) and _letters(a) == _letters(b))
)
method(bytes, "join")(from_source(lambda a, parts: _bytes(_letters(a).join(map(_letters, parts)))))


@method(bytes, "__getitem__")
@from_source
def get_item(data: bytes, key: Any) -> Any:
    found = _letters(data)[key]
    return _bytes(found) if isinstance(key, slice) else ord(found)


def _is_surrogate(code: Any) -> Any:
    return (code >= 0xD800) & (code < 0xE000)


def _followers(code: Any) -> Any:
    """How many bytes come after the first in a code point's form."""
    return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@method(str, "encode")
@from_source
def encode(text: str, encoding: str = "utf-8", errors: str = "strict") -> Any:
    _require_utf8(encoding, errors, ("strict",))
    codes = []
    for at, letter in enumerate(text):
        code = ord(letter)
        if _is_surrogate(code):
            raise UnicodeEncodeError("utf-8", text, at, at + 1, "surrogates not allowed")
        more = _followers(code)
        codes.append((0, 0xC0, 0xE0, 0xF0)[more] | code >> 6 * more)
        for shift in range(6 * more - 6, -1, -6):
            codes.append(0x80 | code >> shift & 0x3F)
    return _bytes(from_codes(codes))


@from_source
def _next_letter(data: str, start: int) -> tuple[int, int]:
    """The code point at `start` and where it ends, or -1 and the end of its valid beginning."""
    code = code_at(data, start)
    more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
    if more == 0 or not 0xC2 <= code <= 0xF4:
        return select(code < 0x80, code, -1), start + 1
    code &= 0x3F >> more
    for at in range(start + 1, start + 1 + more):
        if at == len(data) or code_at(data, at) >> 6 != 2:
            return -1, at
        code = position(code) << 6 | code_at(data, at) & 0x3F
        least = code << 6 * (start + more - at)
        if _followers(least) != more or least > sys.maxunicode or _is_surrogate(least):
            return -1, at
    return code, start + 1 + more


@method(bytes, "decode")
@from_source
def decode(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> Any:
    _require_utf8(encoding, errors, ("strict", "replace", "ignore"))
    codes, start = [], 0
    while start < len(data):
        code, stop = _next_letter(_letters(data), position(start))
        if code < 0 and errors == "strict":
            raise UnicodeDecodeError("utf-8", b"", start, stop, "invalid data")
        if code >= 0 or errors == "replace":
            codes.append(select(code < 0, _REPLACEMENT, code))
        start = stop
    return from_codes(codes)
