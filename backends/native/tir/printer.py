"""Prints the builder's code as it was recorded, for people to read."""

from collections.abc import Iterator

from tensorscript.backends.native.tir.nodes import VOID, Block, Data, Definition, Module, Node

_ODDS = {True: "likely", False: "unlikely", None: ""}


def module_text(module: Module) -> str:
    return "\n".join("".join(_function_lines(it)) for it in module.definitions)


def _type(node: Node) -> str:
    return node.dtype if node.lanes == 1 else f"{node.dtype}x{node.lanes}"


def _function_lines(definition: Definition) -> Iterator[str]:
    names = {param: f"%{number}" for number, param in enumerate(definition.params)}
    params = ", ".join(f"{names[param]}: {_type(param)}" for param in definition.params)
    marks = "inline " * definition.is_inline + "cold " * definition.is_cold
    marks += "direct " * (definition.is_direct and not definition.is_cold)
    yield f"{marks}function {definition.symbol}({params}):\n"
    yield from _block_lines(definition.body, names, "  ")


def _block_lines(block: Block, names: dict[Node, str], indent: str) -> Iterator[str]:
    for node in block.nodes:
        operands = ", ".join(names.get(it) or repr(it.detail) for it in node.operands)
        line = " ".join(filter(None, (node.op, _detail(node), operands)))
        if node.dtype != VOID:
            names[node] = f"%{len(names)}"
            line = f"{names[node]}: {_type(node)} = {line}"
        yield f"{indent}{line}{':' if node.bodies else ''}\n"
        for number, body in enumerate(node.bodies):
            if number:
                yield f"{indent}else:\n"
            yield from _block_lines(body, names, indent + "  ")


def _detail(node: Node) -> str:
    if node.op == "if":
        return _ODDS[node.detail]
    if node.op == "snippet":
        return repr(node.detail)
    if isinstance(node.detail, Data):
        return node.detail.symbol or f"<{node.detail.size} constant bytes>"
    return "" if node.detail is None else str(node.detail)
