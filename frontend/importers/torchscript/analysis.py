"""Questions about the nodes and values of a TorchScript graph."""

import re
from typing import Any

# A placeholder of one of these types is a zero. Any other is None.
ZEROS = {"IntType": "0", "FloatType": "0.0", "BoolType": "False"}
_HOLD_NONE = ("OptionalType", "NoneType", "UnionType", "AnyType")


def maybe_uninitialized(graph: Any) -> set[int]:
    """The values that may be the placeholder which an early exit leaves in a variable."""
    found: set[int] = set()
    pending = [node.output() for node in graph.findAllNodes("prim::Uninitialized")]
    while pending:
        value = pending.pop()
        if value.unique() in found or value.type().kind() in (*ZEROS, *_HOLD_NONE):
            continue
        found.add(value.unique())
        for use in value.uses():
            is_result = use.user.kind() == "prim::Return"
            owner = use.user.owningBlock().owningNode() if is_result else use.user
            if owner is not None and owner.kind() == "prim::If":
                pending.append(owner.outputsAt(use.offset))
            elif owner is not None and owner.kind() == "prim::Loop":
                position = use.offset - (1 if is_result else 2)
                carried = list(next(owner.blocks()).inputs())[1:]
                pending += [owner.outputsAt(position), carried[position]]
    return found


def is_true(value: Any) -> bool:
    return value.node().kind() == "prim::Constant" and value.toIValue() is True


def raises(block: Any) -> bool:
    return any(node.kind() == "prim::RaiseException" for node in block.nodes())


def may_write(use: Any) -> bool:
    """Whether the user may change the tensor, or hand it to something that does."""
    schema = use.user.schema()
    return not schema.startswith("aten::") or bool(re.search(r"Tensor\(", schema))


def exit_of(enter: Any, nodes: list[Any], start: int) -> int | None:
    """The position of the node that leaves the context, if it is in the same block."""
    for position in range(start, len(nodes)):
        node = nodes[position]
        if node.kind() == "prim::Exit" and node.input().unique() == enter.input().unique():
            return position
    return None


def nesting(graph: Any) -> tuple[Any, Any] | None:
    """Where an encoder makes a nested tensor: that node, and the mask that its branch drops."""
    made = graph.findAllNodes("aten::_nested_tensor_from_mask")
    if len(made) != 1 or len(graph.findAllNodes("aten::to_padded_tensor")) != 1:
        return None
    block, mask = made[0].owningBlock(), made[0].inputsAt(1).node()
    if block.owningNode() is None or mask.kind() != "aten::logical_not":
        return None
    dropped = [it for it in block.outputs() if it.type().kind() == "NoneType"]
    return (made[0], dropped[0]) if len(dropped) == 1 else None
