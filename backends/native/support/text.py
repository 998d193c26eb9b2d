"""Floats to and from decimal text, through the C library. Text is int32 code points."""

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.tir import Index, Pointer, Value

_OTHER_CHARACTERS = 320  # a sign, a point, and the digits of the largest double
_PRECISION_DIGITS = 10


def format_bytes(precision: Index) -> Index:
    """The bytes of scratch memory that `format_float` needs."""
    return 4 * (precision + _OTHER_CHARACTERS)


def format_float(value: Value, precision: Index, style: str, scratch: Pointer) -> Value:
    """Format a float as code points at the start of `scratch`, and give their number."""
    length: Value = _format(value, precision, ord(style), scratch)
    return length


@tir.routine(["float64", "int64", "uint8", "uint8*"], ["int64"])
def _format(value: Value, precision: Value, style: Value, characters: Pointer) -> Value:
    pattern, rest = tir.stack("uint8", _PRECISION_DIGITS + 4), tir.Variable(precision)
    pattern[0], pattern[1] = ord("%"), ord(".")
    with tir.loop(_PRECISION_DIGITS + 1, 1, -1) as place:
        higher, digit = tir.split_index(rest.get(), 10)
        pattern[place] = digit.cast("uint8") + ord("0")
        rest.set(higher)
    pattern[_PRECISION_DIGITS + 2], pattern[_PRECISION_DIGITS + 3] = style, 0
    length = platform.write_float(characters, precision + _OTHER_CHARACTERS, pattern, value)
    with tir.loop(length - 1, -1, -1) as i:
        characters.cast("int32")[i] = characters[i].cast("int32")
    return length


@tir.routine(["int32*", "int64", "uint8*"], ["float64"])
def parse_float(points: Pointer, length: Value, scratch: Pointer) -> Value:
    """Parse code points as a float. `scratch` needs `length + 1` bytes."""
    with tir.loop(0, length) as i:
        scratch[i] = points[i].cast("uint8")
    scratch[length] = 0
    return platform.read_float(scratch)
