"""Nodes that are spelled as LLVM instructions, such as atomics, gathers and shuffles."""

import functools
from collections.abc import Sequence

from tensorscript.backends.native.tir.nodes import POINTER, VOID, Effect, Node, emit, item_size

_NAMED_TYPES = {
    "bool": "i1",
    "float16": "half",
    "float32": "float",
    "float64": "double",
    POINTER: "ptr",
    VOID: "void",
}


@functools.cache
def llvm_type(dtype: str, lanes: int = 1) -> str:
    """To LLVM, a bfloat16 is just its bits."""
    item = _NAMED_TYPES.get(dtype) or f"i{8 * item_size(dtype)}"
    return item if lanes == 1 else f"<{lanes} x {item}>"


def snippet(
    text: str,
    dtype: str = VOID,
    lanes: int = 1,
    operands: Sequence[Node] = (),
    effect: Effect = Effect.PURE,
) -> Node:
    """Emit LLVM instructions, without branches, that leave their result in `%r`.

    In the text, `$0` is the first operand with its type, `%a0` the same without, and `$r`
    the type of the result.
    """
    return emit("snippet", dtype, lanes, operands, text, effect)
