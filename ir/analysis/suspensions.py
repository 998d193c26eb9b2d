"""Checks where a graph suspends its call, and refuses streams for the back ends that cannot."""

from tensorscript.ir import ops
from tensorscript.ir.edit.structure import ancestors
from tensorscript.ir.graph import Graph, leaf_type
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.coroutines import Point
from tensorscript.ir.types import BOOL, compatible


def is_stream(graph: Graph) -> bool:
    return isinstance(graph.schema.result, specs.Stream)


def suspensions(graph: Graph) -> list[ops.SuspendOp]:
    return [op for op in graph.module.walk() if isinstance(op, ops.SuspendOp)]


def require_valid_suspensions(graph: Graph) -> None:
    """Each must lie in the entry's own loops and branches, and have the signature's types."""
    stream = graph.schema.result
    for op in suspensions(graph):
        around = (it for it in ancestors(op) if it is not graph.entry and it is not graph.module)
        if not all(isinstance(it, ops.IfOp | ops.LoopOp) for it in around):
            raise error_at(
                op,
                "a stream cannot give an item from inside a recursion, a fork or a transform",
                "Return the value from there, and yield it outside.",
            )
        point = ops.constant_number(op.arguments[0])
        if not isinstance(stream, specs.Stream) or not isinstance(point, int):
            raise error_at(op, "this needs a constant point, and a signature that gives a stream")
        items = () if point & Point.START else stream.item.leaves
        wanted = [*map(leaf_type, items), BOOL, *map(leaf_type, stream.sent.leaves)]
        found = [value.type for value in (*op.arguments[1:], *op.results)]
        if len(op.arguments) != 1 + len(items) or len(found) != len(wanted):
            raise error_at(op, f"this does not have the leaves of {stream}")
        if not all(map(compatible, wanted, found)):
            raise error_at(op, f"this does not have the types of {stream}")


def refuse_stream(graph: Graph, what: str, hint: str) -> None:
    if is_stream(graph):
        place = [graph.entry, *suspensions(graph)][-1]
        raise error_at(place, f"{graph.schema.name} returns a generator, which {what}", hint)
