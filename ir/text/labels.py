"""Short names for values and operations, for people to read."""

import io

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.ir.text.parser import TextPrinter
from tensorscript.ir.types import ListType, TensorType

_GRAPHVIZ_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def value_names(module: Operation) -> dict[SSAValue, str]:
    """The name, such as "%3", that each value has in the graph's text."""
    names: dict[SSAValue, str] = {}

    class Recorder(TextPrinter):
        def print_ssa_value(self, value: SSAValue) -> str:
            name = super().print_ssa_value(value)
            names[value] = f"%{name}"
            return name

    Recorder(io.StringIO()).print_op(module)
    return names


def type_label(found: Attribute) -> str:
    if isinstance(found, TensorType):
        return f"{found.dtype}[{', '.join('?' if d is None else str(d) for d in found.dims)}]"
    if isinstance(found, ListType):
        return f"list[{type_label(found.item)}]"
    return found.name.removeprefix("ts.")


def printable(text: str) -> str:
    """The text on one line, with Python's escapes for what cannot be seen."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(*lines: str) -> str:
    """A Graphviz string."""
    escaped = (printable(line).translate(_GRAPHVIZ_ESCAPES) for line in lines)
    return '"' + "\\n".join(escaped) + '"'
