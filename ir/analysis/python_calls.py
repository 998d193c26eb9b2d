"""Refusing the calls of Python in a graph, for the back ends that cannot make them."""

from collections.abc import Collection

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at, source_place


def callee_name(op: ops.PythonCallOp) -> str:
    """The name that the user knows, without the number that each call of a function gets."""
    return op.callee.data.partition("#")[0]


def refuse_python_calls(graph: Graph, caller: str, hint: str, but: Collection[str] = ()) -> None:
    """Raise one error that names every call of Python in the graph, with its line.

    The callees in `but` are allowed. In `hint`, `{name}` is the first refused one's name.
    """
    calls = [op for op in graph.module.walk() if isinstance(op, ops.PythonCallOp)]
    if refused := [op for op in calls if callee_name(op) not in but]:
        first, *others = refused
        listed = dict.fromkeys(f"Nor {callee_name(op)}:\n{source_place(op) or ''}" for op in others)
        reason = f"{caller} cannot call Python ({first.name} {first.callee.data})"
        raise error_at(first, reason, "\n".join([*listed, hint.format(name=callee_name(first))]))
