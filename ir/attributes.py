"""The plain values that operations take as properties, and their compact text."""

from functools import lru_cache

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

Plain = bool | int | str | tuple[int, ...]


@irdl_attr_definition
class IntsAttr(Data[tuple[int, ...]]):
    """A tuple of ints, as an operation's property."""

    name = "ts.ints"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        return tuple(
            parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_integer)
        )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


@irdl_attr_definition
class FlagAttr(Data[bool]):
    """A bool, as an operation's property."""

    name = "ts.flag"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> bool:
        with parser.in_angle_brackets():
            return parser.parse_boolean()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{str(self.data).lower()}>")


@lru_cache(maxsize=4096, typed=True)
def _attribute_of(value: Plain) -> Attribute:
    if isinstance(value, bool):
        return FlagAttr(value)
    if isinstance(value, int):
        return IntAttr(value)
    return StringAttr(value) if isinstance(value, str) else IntsAttr(value)


def to_attribute(value: Plain) -> Attribute:
    return _attribute_of(value if isinstance(value, (int, str)) else tuple(map(int, value)))


def print_plain(printer: Printer, attribute: Attribute) -> None:
    if isinstance(attribute, FlagAttr):
        printer.print_string(str(attribute.data).lower())
    elif isinstance(attribute, IntAttr):
        printer.print_string(str(attribute.data))
    elif isinstance(attribute, IntsAttr):
        printer.print_string(str(list(attribute.data)))
    else:
        printer.print_attribute(attribute)


def parse_plain(parser: AttrParser) -> Attribute:
    if (flag := parser.parse_optional_boolean()) is not None:
        return FlagAttr(flag)
    if (number := parser.parse_optional_integer()) is not None:
        return IntAttr(number)
    ints = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
    return parser.parse_attribute() if ints is None else IntsAttr(tuple(ints))
