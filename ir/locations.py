"""Where an operation came from: a source position, and the path of the module that ran it."""

from functools import lru_cache

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, NameLoc, StringAttr
from xdsl.ir import Operation

from tensorscript.ir.errors import CompileError, SourcePlace


@lru_cache(maxsize=4096)
def make_location(file: str, line: int, column: int, module_path: str = "") -> LocationAttr:
    position = FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))
    return NameLoc(StringAttr(module_path), position) if module_path else position


def source_place(op: Operation) -> SourcePlace | None:
    return place_at(op.location)


def place_at(location: LocationAttr | None) -> SourcePlace | None:
    found = location.location if isinstance(location, NameLoc) else location
    if not isinstance(found, FileLineColLoc):
        return None
    return SourcePlace(found.filename.data, found.line.data, found.column.data)


def module_path(op: Operation) -> str:
    """The dotted name of the submodule, such as "layer1.0.conv1". The root's is empty."""
    return op.location.desc.data if isinstance(op.location, NameLoc) else ""


def error_at(op: Operation, reason: str, hint: str = "") -> CompileError:
    place = source_place(op)
    return CompileError(reason, hint, [place] if place else [])
