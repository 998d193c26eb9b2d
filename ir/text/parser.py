"""Reads IR text, and reports what is wrong with it by line and column."""

import io
import re
from collections.abc import Sequence
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, MultipleSpansParseError, ParseError
from xdsl.utils.lexer import Input, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from tensorscript.ir.analysis.verify import GraphError, lint
from tensorscript.ir.dialect import make_context


class TextError(GraphError):
    """IR text that does not parse or verify. The line and the column count from 1."""

    def __init__(self, reason: str, text: str, offset: int) -> None:
        start = text.rfind("\n", 0, offset) + 1
        self.line, self.column = text.count("\n", 0, offset) + 1, offset - start + 1
        # A line that holds a constant or a signature can be very long.
        start = max(start, offset - 100)
        shown = text[start : offset + 100].partition("\n")[0]
        caret = " " * (offset - start) + "^"
        super().__init__(f"line {self.line}, column {self.column}: {reason}\n{shown}\n{caret}")


class TextPrinter(Printer):
    """An IR printer that accepts a lone surrogate in a file's name, which xDSL's own refuses."""

    @cached_property
    def _texts(self) -> dict[int, tuple[Attribute, str]]:
        """By identity, which is quicker to hash. Holding each keeps its identity its own."""
        return {}

    def print_attribute(self, attribute: Attribute) -> None:
        """Many operations share a type or a location, so each is put into words once."""
        if id(attribute) not in self._texts:
            stream, self.stream = self.stream, (text := io.StringIO())
            super().print_attribute(attribute)
            self.stream, self._texts[id(attribute)] = stream, (attribute, text.getvalue())
        self.print_string(self._texts[id(attribute)][1], indent=0)

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text:
            super().print_string(text, indent=indent)
        else:
            self._current_column += len(text)
            self.stream.write(text)

    def print_string_literal(self, string: str) -> None:
        # xDSL prints byte by byte, and each operation's location has a file's name.
        if string.isascii() and string.isprintable() and '"' not in string and "\\" not in string:
            self.print_string(f'"{string}"')
        else:
            self.print_bytes_literal(string.encode("utf-8", "surrogatepass"))


class _Lexer(MLIRLexer):
    # xDSL's own pattern takes exponential time to refuse a string that has no end.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """xDSL prints text beyond ASCII as escapes, but would read those back as bytes."""
        return Token(MLIRTokenKind.STRING_LIT, super()._lex_string_literal(start_pos).span)


class _Parser(Parser):
    def __init__(self, text: str, extra_ops: Sequence[type[Operation]]) -> None:
        super().__init__(make_context(), "")
        for cls in extra_ops:
            self.ctx.load_op(cls)
        self._parser_state = ParserState(_Lexer(Input(text, "<text>")))
        self.starts: dict[Operation | None, int] = {}

    def parse_optional_str_literal(self) -> str | None:
        token = self._parse_optional_token(MLIRTokenKind.STRING_LIT)
        if token is None:
            return None
        return StringLiteral.from_span(token.span).bytes_contents.decode("utf-8", "surrogatepass")

    def parse_optional_attribute(self) -> Attribute | None:
        text = self.parse_optional_str_literal()
        return super().parse_optional_attribute() if text is None else StringAttr(text)

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        self.starts[op] = start
        return op


def parse_module(text: str, extra_ops: Sequence[type[Operation]] = ()) -> ModuleOp:
    text, parser = text.removeprefix("\N{BYTE ORDER MARK}"), None
    try:
        parser = _Parser(text, extra_ops)
        module = parser.parse_module()
    except (ParseError, MultipleSpansParseError) as error:
        raise TextError(error.msg, text, error.span.start) from None
    except (DiagnosticException, ValueError, RecursionError) as error:
        reason = "the regions nest too deeply" if isinstance(error, RecursionError) else str(error)
        raise TextError(reason, text, parser.pos if parser else 0) from None
    try:
        lint(module)
    except GraphError as error:
        raise TextError(error.reason, text, parser.starts.get(error.op, 0)) from None
    return module
