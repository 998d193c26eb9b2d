"""Instructions that TIR cannot spell, as tiny LLVM functions that are always inlined.

TIR has no wrapping arithmetic (TVM marks every sum `nsw` or `nuw`), atomics, gathers,
global data or function pointers. TVM links these in through `pragma_import_llvm`.
"""

from collections.abc import Sequence

from tensorscript.backends.native.tir.nodes import (
    POINTER,
    VOID,
    Effect,
    Node,
    current_module,
    emit,
    item_size,
)

_NAMED_TYPES = {
    "bool": "i1",
    "float16": "half",
    "float32": "float",
    "float64": "double",
    POINTER: "ptr",
    VOID: "void",
}


def llvm_type(dtype: str, lanes: int = 1) -> str:
    item = _NAMED_TYPES.get(dtype) or f"i{8 * item_size(dtype)}"
    return item if lanes == 1 else f"<{lanes} x {item}>"


def snippet(
    text: str,
    dtype: str = VOID,
    lanes: int = 1,
    operands: Sequence[Node] = (),
    effect: Effect = Effect.PURE,
) -> Node:
    """Emit LLVM instructions that leave their result in `%r`.

    In the text, `$0` is the first operand with its type, `%a0` the same without, and `$r`
    the type of the result.
    """
    module = current_module()
    types = tuple(llvm_type(operand.dtype, operand.lanes) for operand in operands)
    result = llvm_type(dtype, lanes)
    key = ("snippet", text, types, result)
    if key not in module.memo:
        symbol = module.memo[key] = module.new_symbol("snippet")
        params = [f"{kind} %a{number}" for number, kind in enumerate(types)]
        for number in reversed(range(len(params))):
            text = text.replace(f"${number}", params[number])
        ending = "ret void" if dtype == VOID else f"ret {result} %r"
        head = f"define {result} @{symbol}({', '.join(params)})"
        module.llvm_lines.append(f"{head} {{\n{text.replace('$r', result)}\n{ending}\n}}")
    return emit("extern", dtype, lanes, operands, module.memo[key], effect)


def declare(symbol: str) -> str:
    """Let snippets name a symbol that is defined in TIR or in the C library."""
    module = current_module()
    if ("declared", symbol) not in module.memo:
        module.memo["declared", symbol] = True
        # TVM would mark a declared function as always inlined. The linker matches by name.
        module.llvm_lines.append(f"@{symbol} = external global i8")
    return f"@{symbol}"


def address_of(name: str) -> Node:
    return snippet(f"%r = getelementptr i8, ptr {name}, i64 0", POINTER)
