"""Prints one function as LLVM's instructions."""

import functools
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from tensorscript.backends.native.tir.nodes import (
    POINTER,
    VOID,
    Block,
    Data,
    Definition,
    Effect,
    Node,
    item_size,
)
from tensorscript.backends.native.tir.snippets import llvm_type
from tensorscript.ir.dtypes import FLOATS, SIGNED

# For floats, signed integers and the others.
_INSTRUCTIONS = {
    "add": ("fadd", "add nsw", None),
    "sub": ("fsub", "sub nsw", None),
    "mul": ("fmul", "mul nsw", None),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": (None, "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
    "lshift": (None, "shl", "shl"),
    "rshift": (None, "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
}
ODDS = {True: "!0", None: "!1", False: "!2"}
_DEEPEST_DEFERRED = 24
# `nobuiltin` keeps LLVM from calling another function, which may round otherwise.
_PURE_CALL = " nobuiltin willreturn memory(none)"


class Symbols(Protocol):
    """The unit that a function is printed in, which names and declares what is outside it."""

    functions: Mapping[str, Definition]
    has_polynomials: bool

    def function(self, symbol: str) -> str: ...

    def data(self, data: Data) -> str: ...

    def extern(self, node: Node) -> str: ...

    def new_loop(self, may_unroll: bool) -> str: ...


def count_uses(block: Block, uses: dict[Node, int]) -> None:
    """Count the uses by nodes that are needed. One in a deeper block counts as several."""
    for node in reversed(block.nodes):
        for body in node.bodies:
            count_uses(body, uses)
        if node.effect is Effect.WRITES or node in uses:
            uses.setdefault(node, 0)
            for operand in node.operands:
                uses[operand] = uses.get(operand, 0) + (1 if operand.block is block else 2)


def _is_light(block: Block) -> bool:
    """Whether a trip is so short that unrolling a loop of unknown length can repay its code."""
    for node in block.nodes:
        if node.op in ("call", "extern") or (node.op == "forever" and node.detail != 1):
            return False
        if not all(map(_is_light, node.bodies)):
            return False
    return True


def _constant(node: Node) -> str:
    if node.dtype == "bool":
        item = "true" if node.detail else "false"
    elif node.dtype == "float16":
        item = "0xH" + struct.pack(">e", node.detail).hex()
    elif node.dtype in FLOATS:
        item = "0x" + struct.pack(">d", node.detail).hex()
    else:
        item = str(int(node.detail))
    return item if node.lanes == 1 else f"splat ({llvm_type(node.dtype)} {item})"


def _conversion(source: str, result: str) -> str:
    if source in FLOATS:
        if result in FLOATS:
            return "fpext" if item_size(source) < item_size(result) else "fptrunc"
        return "fptosi" if result in SIGNED else "fptoui"
    if result in FLOATS:
        return "sitofp" if source in SIGNED else "uitofp"
    if source == "bool" or item_size(source) < item_size(result):
        return "sext" if source in SIGNED else "zext"
    return "trunc" if item_size(source) > item_size(result) else "bitcast"


@functools.lru_cache(maxsize=4096)
def _template(snippet: str) -> str:
    """A format, for typed operands `t`, plain operands `a`, the result `r` and its type `k`."""

    def field(found: re.Match[str]) -> str:
        sign, name = found.groups()
        if sign == "$":
            return "{k}" if name == "r" else f"{{t[{name}]}}"
        if re.fullmatch(r"a\d+", name):
            return f"{{a[{name[1:]}]}}"
        return "{r}" if name == "r" else f"{{r}}.{name}"

    return re.sub(r"([$%])(\w+)", field, snippet.replace("{", "{{").replace("}", "}}"))


class FunctionPrinter:
    """Prints a function whose variables are on the stack, and which calls its inline callees."""

    def __init__(self, unit: Symbols, definition: Definition) -> None:
        self.unit, self.definition = unit, definition
        self.uses: dict[Node, int] = {}
        count_uses(definition.body, self.uses)
        self.deferred: dict[Node, int] = {}  # with the depth of each one's expression
        self.names = {param: f"%p{number}" for number, param in enumerate(definition.params)}
        self.slots: list[str] = []
        self.out: list[str] = []
        self.exits: list[str] = []
        self.labels = self.registers = 0
        self.can_fail = False

    def lines(self, head: str) -> list[str]:
        self.block(self.definition.body)
        params = self.listed(self.definition.params)
        return [f"define {head}({params}) nounwind {{", *self.slots, *self.out, "ret i32 0\n}"]

    def name(self, node: Node) -> str:
        return _constant(node) if node.block is None else self.names[node]

    def typed(self, node: Node) -> str:
        return f"{llvm_type(node.dtype, node.lanes)} {self.name(node)}"

    def listed(self, nodes: Sequence[Node]) -> str:
        return ", ".join(map(self.typed, nodes))

    def register(self) -> str:
        self.registers += 1
        return f"%v{self.registers}"

    def label(self) -> str:
        self.labels += 1
        return f"b{self.labels}"

    def block(self, block: Block) -> None:
        """A vector that is used once is computed at its use. LLVM mostly keeps the order."""
        for node in block.nodes:
            if node not in self.uses:
                continue
            if node.lanes > 1 and node.effect is Effect.PURE and self.uses[node] == 1:
                depth = 1 + max((self.deferred.get(it, 0) for it in node.operands), default=0)
                if depth < _DEEPEST_DEFERRED:
                    self.deferred[node] = depth
                    continue
            self.node(node)

    def node(self, node: Node) -> None:
        for operand in node.operands:
            if self.deferred.pop(operand, 0):
                self.node(operand)
        name = self.names[node] = self.register()
        rule: Callable[[Node, str, str], str | None] = getattr(self, _RULES[node.op])
        if line := rule(node, name, llvm_type(node.dtype, node.lanes)):
            self.out.append(line)

    # Each rule takes a node, its name and its type, and gives its instructions.

    def binary(self, node: Node, name: str, kind: str) -> str:
        lhs, rhs = node.operands
        family = 0 if lhs.dtype in FLOATS else 1 if lhs.dtype in SIGNED else 2
        instruction = _INSTRUCTIONS[node.op][family]
        if instruction in ("fadd", "fsub"):
            origins = lhs.op, rhs.op
            self.unit.has_polynomials |= "mul" in origins and "read" not in origins
        assert instruction, f"cannot {node.op} {lhs.dtype}"
        return f"{name} = {instruction} {self.typed(lhs)}, {self.name(rhs)}"

    def wrapping(self, node: Node, name: str, kind: str) -> str:
        lhs, rhs = node.operands
        return f"{name} = {node.detail} {self.typed(lhs)}, {self.name(rhs)}"

    def overflows(self, node: Node, name: str, kind: str) -> str:
        dtype = node.operands[0].dtype
        function = f"@llvm.{'s' if dtype in SIGNED else 'u'}{node.detail}.with.overflow"
        pair = f"{{{llvm_type(dtype)}, i1}}"
        return (
            f"{name}.x = call {pair} {function}({self.listed(node.operands)})\n"
            f"{name} = extractvalue {pair} {name}.x, 1"
        )

    def negation(self, node: Node, name: str, kind: str) -> str:
        true = "true" if node.lanes == 1 else "splat (i1 true)"
        return f"{name} = xor {self.typed(node.operands[0])}, {true}"

    def select(self, node: Node, name: str, kind: str) -> str:
        return f"{name} = select {self.listed(node.operands)}"

    def cast(self, node: Node, name: str, kind: str) -> str:
        (source,) = node.operands
        converted = f"{_conversion(source.dtype, node.dtype)} {self.typed(source)} to {kind}"
        if source.dtype in FLOATS and node.dtype not in FLOATS:
            return f"{name}.x = {converted}\n{name} = freeze {kind} {name}.x"
        return f"{name} = {converted}"

    def bitcast(self, node: Node, name: str, kind: str) -> str:
        (source,) = node.operands
        instruction = "ptrtoint" if source.dtype == POINTER else "bitcast"
        instruction = "inttoptr" if node.dtype == POINTER else instruction
        return f"{name} = {instruction} {self.typed(source)} to {kind}"

    def broadcast(self, node: Node, name: str, kind: str) -> str:
        order = f"<{node.lanes} x i32> zeroinitializer"
        return (
            f"{name}.x = insertelement {kind} poison, {self.typed(node.operands[0])}, i32 0\n"
            f"{name} = shufflevector {kind} {name}.x, {kind} poison, {order}"
        )

    def iota(self, node: Node, name: str, kind: str) -> None:
        item = llvm_type(node.dtype)
        self.names[node] = f"<{', '.join(f'{item} {lane}' for lane in range(node.lanes))}>"

    def constants(self, node: Node, name: str, kind: str) -> None:
        self.names[node] = f"<{self.listed(node.operands)}>"

    def variable(self, node: Node, name: str, kind: str) -> None:
        self.slots.append(f"{name} = alloca {kind}")

    def stack(self, node: Node, name: str, kind: str) -> None:
        self.slots.append(f"{name} = alloca [{-(-node.detail // 16) * 16} x i8], align 16")

    def read(self, node: Node, name: str, kind: str) -> str | None:
        return f"{name} = load {kind}, ptr {self.names[node.operands[0]]}"

    def assign(self, node: Node, name: str, kind: str) -> str | None:
        cell, value = node.operands
        return f"store {self.typed(value)}, ptr {self.names[cell]}"

    def item(self, node: Node, name: str, dtype: str) -> str:
        """The address of the item that a node's first two operands name."""
        pointer, offset = node.operands[:2]
        if offset.block is None and offset.detail == 0:
            return self.names[pointer]
        place = f"{llvm_type(dtype)}, ptr {self.names[pointer]}, i64 {self.name(offset)}"
        self.out.append(f"{name}.at = getelementptr inbounds {place}")
        return f"{name}.at"

    def offset(self, node: Node, name: str, kind: str) -> None:
        self.names[node] = self.item(node, name, node.detail)

    def load(self, node: Node, name: str, kind: str) -> str:
        place = self.item(node, name, node.dtype)
        return f"{name} = load {kind}, ptr {place}, align {item_size(node.dtype)}"

    def store(self, node: Node, name: str, kind: str) -> str:
        value = node.operands[2]
        place = self.item(node, name, value.dtype)
        return f"store {self.typed(value)}, ptr {place}, align {item_size(value.dtype)}"

    def address(self, node: Node, name: str, kind: str) -> None:
        place = node.detail
        is_data = isinstance(place, Data)
        self.names[node] = self.unit.data(place) if is_data else self.unit.function(place)

    def calling(self, node: Node, name: str, kind: str, function: str) -> str:
        result = "" if node.dtype == VOID else f"{name} = "
        return f"{result}call {kind} {function}({self.listed(node.operands)})"

    def call(self, node: Node, name: str, kind: str) -> str | None:
        line = self.calling(node, name, kind, self.unit.function(node.detail))
        return line if self.unit.functions[node.detail].is_inline else f"{line} noinline"

    def intrinsic(self, node: Node, name: str, kind: str) -> str:
        return self.calling(node, name, kind, f"@{node.detail}")

    def extern(self, node: Node, name: str, kind: str) -> str:
        line = self.calling(node, name, kind, self.unit.extern(node))
        return line + _PURE_CALL if node.effect is Effect.PURE else line

    def snippet(self, node: Node, name: str, kind: str) -> str:
        typed, plain = list(map(self.typed, node.operands)), list(map(self.name, node.operands))
        return _template(node.detail).format(t=typed, a=plain, r=name, k=kind)

    def branch(self, node: Node, name: str, kind: str) -> None:
        (test,) = node.operands
        if test.block is None:
            for body in node.bodies[:1] if test.detail else node.bodies[1:]:
                self.block(body)
            return
        labels = [self.label() for _ in range(len(node.bodies) + 1)]
        targets = f"label %{labels[0]}, label %{labels[1]}"
        self.out.append(f"br {self.typed(test)}, {targets}, !prof {ODDS[node.detail]}")
        for label, body in zip(labels, node.bodies, strict=False):
            self.out.append(f"{label}:")
            self.block(body)
            self.out.append(f"br label %{labels[-1]}")
        self.out.append(f"{labels[-1]}:")

    def forever(self, node: Node, name: str, kind: str) -> str | None:
        head = self.label()
        self.exits.append(self.label())
        self.out.append(f"br label %{head}\n{head}:")
        self.block(node.bodies[0])
        hints = self.unit.new_loop(may_unroll=node.detail is not None or _is_light(node.bodies[0]))
        return f"br label %{head}, !llvm.loop {hints}\n{self.exits.pop()}:"

    def leave_loop(self, node: Node, name: str, kind: str) -> str | None:
        return f"br label %{self.exits[-1]}\n{self.label()}:"

    def leave_function(self, node: Node, name: str, kind: str) -> str | None:
        self.can_fail |= not node.detail
        return f"ret i32 {0 if node.detail else -1}\n{self.label()}:"


# The method that prints each kind of node.
_RULES = {
    **dict.fromkeys(_INSTRUCTIONS, "binary"),
    "address": "address",
    "assign": "assign",
    "bitcast": "bitcast",
    "break": "leave_loop",
    "broadcast": "broadcast",
    "call": "call",
    "cast": "cast",
    "constants": "constants",
    "extern": "extern",
    "forever": "forever",
    "if": "branch",
    "intrinsic": "intrinsic",
    "iota": "iota",
    "load": "load",
    "not": "negation",
    "offset": "offset",
    "overflows": "overflows",
    "read": "read",
    "return": "leave_function",
    "select": "select",
    "snippet": "snippet",
    "stack": "stack",
    "store": "store",
    "variable": "variable",
    "wrapping": "wrapping",
}
