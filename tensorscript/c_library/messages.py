"""The exception of each check, as a table from which the host writes `str(exception)`."""

import json
import string
from collections.abc import Iterator
from itertools import accumulate
from types import FunctionType
from typing import Any, NamedTuple

from tensorscript.backends.runtime import abi
from tensorscript.c_library import c_text
from tensorscript.c_library.c_types import CTypes, Site, Tables
from tensorscript.c_library.exception_text import own_text
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.exceptions import exception_class, is_raise_statement
from tensorscript.ir.signature.spec_json import from_json


class _Piece(NamedTuple):
    """A text, and then the value whose leaves start at this detail."""

    text: str
    spec: specs.Spec | None = None
    first_detail: int = 0
    is_quoted: bool = False


def check_row(check: dict[str, Any], types: CTypes, tables: Tables) -> str:
    is_raised = is_raise_statement(check["error"])
    kind = ClassRef(check["error"].split()[0]).name if is_raised else check["error"]
    starts = [0, *accumulate(map(abi.word_count, check["details"]))]
    rows = [
        f"{{{c_text.string(text)}, {types.of(spec, Site('detail')).table if spec else 'NULL'}, "
        f"{starts[first]}, {int(is_quoted)}}}"
        for text, spec, first, is_quoted in (_raised if is_raised else _formatted)(check)
    ]
    file, line = (c_text.string(check["place"][0]), check["place"][1]) if check["place"] else (0, 0)
    return f"{{{c_text.string(kind)}, {file}, {line}, {tables.array('Piece', [*rows, '{0}'])}}}"


def _formatted(check: dict[str, Any]) -> Iterator[_Piece]:
    numbers = iter(range(len(check["details"])))
    for text, field, _, _ in string.Formatter().parse(check["message"]):
        if field is None:
            yield _Piece(text)
        else:
            number = int(field) if field else next(numbers)
            yield _Piece(text, _spec_of(check["details"][number]), number)


def _spec_of(layout: abi.Layout) -> specs.Spec:
    if layout[0] == "tensor":
        return specs.Tensor("array", layout[1], (None,) * layout[2])
    return specs.List(_spec_of(layout[1])) if layout[0] == "list" else specs.Number(layout[0])


def _raised(check: dict[str, Any]) -> Iterator[_Piece]:
    contents, cls = from_json(json.loads(check["message"])), exception_class(check["error"])
    if not isinstance(cls.__str__, FunctionType):
        yield from _arguments(check, contents.items[0])
    elif (pieces := own_text(cls, contents)) is not None:
        yield from (_Piece(*piece) for piece in pieces)
    else:
        yield _Piece(f"{cls.__name__}.__str__ needs Python. Its arguments are: ")
        yield from _arguments(check, contents.items[0])


def _arguments(check: dict[str, Any], arguments: specs.Spec) -> Iterator[_Piece]:
    """As `BaseException` and `KeyError` show them."""
    if not isinstance(arguments, specs.Tuple):
        yield _Piece("", arguments)
        return
    is_single = len(arguments.items) == 1
    is_quoted = not is_single or "builtins:KeyError" in check["error"].split()
    first = 0
    for position, item in enumerate(arguments.items):
        text = "" if is_single else ", " if position else "("
        if isinstance(item, specs.Constant):
            yield _Piece(text + (repr if is_quoted else str)(item.value))
        else:
            yield _Piece(text, item, first, is_quoted)
        first += len(item.leaves)
    if len(arguments.items) > 1:
        yield _Piece(")")
