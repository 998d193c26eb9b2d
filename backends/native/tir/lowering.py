"""Lowers the builder's nodes to TIR one by one, so that none of TVM's rewrites sees them.

A value that is used once becomes part of its user's expression. Any other goes in a
one-item buffer, which LLVM makes a register. `Bind` and `For` are not used for numbers:
TVM's code generator hands them to its simplifier, which takes exponential time on a chain
of them and repeats a bound load after later stores. Pointers, though, must all go through
`Bind`: only then does TVM tell LLVM that they may alias.
"""

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tvm
from tvm import ir, tirx

from tensorscript.backends.native.tir.nodes import POINTER, VOID, Block, Definition, Effect, Node
from tensorscript.ir.dtypes import FLOATS, INT_MAX

Expr = Any
Stmt = Any

_MAX_DEPTH = 24  # TVM walks expressions by recursion
_ADDRESS = ir.PointerType(ir.PrimType("uint8"), "global")
_ZERO = tirx.IntImm("int64", 0)
_ONE = tirx.IntImm("int64", 1)
_ODDS = {True: 0.999, None: 0.5, False: 0.001}
_NOTHING = tirx.Evaluate(_ZERO)

_OPERATORS = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": tirx.Div,
    "rem": tirx.Mod,
    "and": tirx.expr.BitwiseAnd,
    "or": tirx.expr.BitwiseOr,
    "xor": tirx.expr.BitwiseXor,
    "lshift": tirx.expr.LShift,
    "rshift": tirx.expr.RShift,
    "lt": tirx.LT,
    "le": tirx.LE,
    "eq": tirx.EQ,
    "not": tirx.Not,
    "select": tirx.Select,
}

_builtin = functools.cache(ir.Op.get)
_new_buffer = tvm.get_global_func("tirx.BufferVar")


def _storage(dtype: str) -> str:
    """To TVM, a bfloat16 is just its bits."""
    return "uint16" if dtype == "bfloat16" else dtype


@functools.cache
def _type(dtype: str, lanes: int = 1) -> Any:
    if dtype == POINTER:
        return _ADDRESS
    dtype = _storage(dtype)
    return ir.PrimType(dtype if lanes == 1 else f"{dtype}x{lanes}")


@functools.cache
def _buffer_type(dtype: str, lanes: int, count: int) -> Any:
    shape = (tirx.IntImm("int64", count),)
    return tirx.decl_buffer(shape, _type(dtype, lanes), data_alignment=1, layout=None).ty


def _call(builtin: str, result: Any, *arguments: Expr) -> Expr:
    return ir.Call(_builtin(builtin), arguments, ret_ty=result)


@functools.cache
def _intrinsic_id(name: str) -> Expr:
    number = tvm.target.codegen.llvm_lookup_intrinsic_id(name)
    assert number, f"LLVM has no {name}"
    return tirx.IntImm("uint32", number)


def _constant(node: Node) -> Expr:
    if node.dtype in FLOATS:
        scalar = tirx.FloatImm(node.dtype, node.detail)
    elif node.detail > INT_MAX:
        scalar = tirx.Cast("uint64", tirx.IntImm("int64", node.detail - (1 << 64)))
    else:
        scalar = tirx.IntImm(_storage(node.dtype), int(node.detail))
    return scalar if node.lanes == 1 else tirx.Broadcast(scalar, node.lanes)


def _count_uses(block: Block, uses: dict[Node, int]) -> None:
    """Count the uses by nodes that are needed. One in a deeper block counts as several."""
    for node in reversed(block.nodes):
        for body in node.bodies:
            _count_uses(body, uses)
        if node.effect is Effect.WRITES or node in uses:
            for operand in node.operands:
                uses[operand] = uses.get(operand, 0) + (1 if operand.block is block else 2)


class _Deferred(NamedTuple):
    """An expression that waits for its only user."""

    expr: Expr
    depth: int


class _FunctionLowering:
    def __init__(self, definition: Definition, callees: Mapping[str, Any]) -> None:
        self.callees = callees
        self.uses: dict[Node, int] = {}
        _count_uses(definition.body, self.uses)
        self.exprs: dict[Node, Expr] = {}
        self.cells: dict[Node, Any] = {}
        self.deferred: dict[Node, _Deferred] = {}
        self.deferred_reads: dict[Node, None] = {}
        self.views: ChainMap[tuple[Node, str], Any] = ChainMap()
        self.out: list[Stmt] = []
        self.params = [tirx.Var("arg", _type(p.dtype, p.lanes)) for p in definition.params]
        self.exprs.update(zip(definition.params, self.params, strict=True))

    def block(self, block: Block) -> Stmt:
        outer, self.out, self.views = self.out, [], self.views.new_child()
        for node in block.nodes:
            if node.effect is Effect.WRITES or node in self.uses:
                self.node(node)
        statements, self.out, self.views = self.out, outer, self.views.parents
        return tirx.SeqStmt(statements) if len(statements) > 1 else [*statements, _NOTHING][0]

    def node(self, node: Node) -> None:
        if node.op == "variable":
            self.cells[node] = self.allocate(node.dtype, node.lanes)
            return
        waiting = [self.deferred[o] for o in node.operands if o in self.deferred]
        depth = 1 + max((entry.depth for entry in waiting), default=0)
        reads = node.effect is Effect.READS or any(o in self.deferred_reads for o in node.operands)
        operands = [self.operand(operand) for operand in node.operands]
        if node.effect is Effect.WRITES:
            for earlier in list(self.deferred_reads):
                self.keep(earlier, self.operand(earlier))
        if node.op in _STATEMENTS:
            statement = _STATEMENTS[node.op](self, node, *operands)
            self.out.append(statement)
            return
        expr = self.expression(node, operands)
        if node not in self.uses or node.dtype == VOID:
            self.out.append(tirx.Evaluate(expr))
        elif self.can_defer(node) and depth < _MAX_DEPTH:
            self.deferred[node] = _Deferred(expr, depth)
            if reads:
                self.deferred_reads[node] = None
        else:
            self.keep(node, expr)

    def can_defer(self, node: Node) -> bool:
        return self.uses[node] == 1 and node.effect is not Effect.WRITES and node.dtype != POINTER

    def operand(self, node: Node) -> Expr:
        if node.block is None:
            return _constant(node)
        if node in self.deferred:
            self.deferred_reads.pop(node, None)
            return self.deferred.pop(node).expr
        return self.cells[node] if node.op == "variable" else self.exprs[node]

    def keep(self, node: Node, expr: Expr) -> None:
        if node.dtype == POINTER:
            self.exprs[node] = self.bind_pointer(expr)
            return
        cell = self.allocate(node.dtype, node.lanes)
        self.out.append(self.write_cell(node, cell, expr))
        self.exprs[node] = self.read_cell(node, cell)

    def allocate(self, dtype: str, lanes: int, count: int = 1) -> Any:
        # TVM would store a byte for each lane of a mask in room for one bit.
        dtype = "uint8" if dtype == "bool" else dtype
        buffer = _new_buffer("v", _buffer_type(dtype, lanes, count), None)
        self.out.append(tirx.AllocBuffer(buffer))
        return buffer

    def write_cell(self, like: Node, cell: Any, expr: Expr) -> Stmt:
        if like.dtype == "bool":
            expr = tirx.Cast(_type("uint8", like.lanes), expr)
        return tirx.BufferStore(cell, expr, [_ZERO])

    def read_cell(self, like: Node, cell: Any) -> Expr:
        expr = tirx.BufferLoad(cell, [_ZERO])
        return tirx.Cast(_type("bool", like.lanes), expr) if like.dtype == "bool" else expr

    def bind_pointer(self, expr: Expr) -> Expr:
        variable = tirx.Var("p", _ADDRESS)
        self.out.append(tirx.Bind(variable, expr))
        return variable

    def view(self, pointer: Node, dtype: str) -> Any:
        """A buffer of items at a pointer."""
        if (pointer, dtype) not in self.views:
            data = self.bind_pointer(self.exprs[pointer])
            buffer = _new_buffer("items", _buffer_type(dtype, 1, 1 << 48), None)
            self.out.append(tirx.DeclBuffer(buffer, data=data))
            self.views[pointer, dtype] = buffer
        return self.views[pointer, dtype]

    def expression(self, node: Node, operands: list[Expr]) -> Expr:
        if node.op in _OPERATORS:
            return _OPERATORS[node.op](*operands)
        result = _type(node.dtype, node.lanes)
        match node.op:
            case "cast":
                return tirx.Cast(result, *operands)
            case "bitcast":
                return _call("tirx.reinterpret", result, *operands)
            case "broadcast":
                return tirx.Broadcast(*operands, node.lanes)
            case "iota":
                return tirx.Ramp(tirx.IntImm(node.dtype, 0), tirx.IntImm(node.dtype, 1), node.lanes)
            case "read":
                return self.read_cell(node, *operands)
            case "load":
                items = self.view(node.operands[0], node.dtype)
                return tirx.BufferLoad(items, [_span(operands[1], node.lanes)])
            case "offset":
                item = tirx.BufferLoad(self.view(node.operands[0], node.detail), [operands[1]])
                return _call("tirx.address_of", result, item)
            case "stack":
                words = self.allocate("uint8", 16, -(-node.detail // 16))
                return _call("tirx.reinterpret", result, words.data)
            case "intrinsic":
                return _call("tirx.call_llvm_intrin", result, _intrinsic_id(node.detail), *operands)
            case "extern":
                return _call("tirx.call_extern", result, ir.StringImm(node.detail), *operands)
        assert node.op == "call", node.op
        return ir.Call(self.callees[node.detail], operands, ret_ty=result)

    def assign(self, node: Node, cell: Any, value: Expr) -> Stmt:
        return self.write_cell(node.operands[1], cell, value)

    def store(self, node: Node, pointer: Expr, offset: Expr, value: Expr) -> Stmt:
        place, _, stored = node.operands
        return tirx.BufferStore(
            self.view(place, stored.dtype), value, [_span(offset, stored.lanes)]
        )

    def branch(self, node: Node, condition: Expr) -> Stmt:
        test = node.operands[0]
        if test.op == "constant":
            taken = node.bodies[:1] if test.detail else node.bodies[1:]
            return self.block(taken[0]) if taken else _NOTHING
        then, otherwise = [*map(self.block, node.bodies), _NOTHING][:2]
        # Every branch states its odds, since those that TVM gives LLVM depend on its arms.
        expect = _intrinsic_id("llvm.expect.with.probability")
        odds = tirx.IntImm("bool", 1), tirx.FloatImm("float64", _ODDS[node.detail])
        condition = _call("tirx.call_llvm_intrin", _type("bool"), expect, condition, *odds)
        return tirx.IfThenElse(condition, then, otherwise)

    def forever(self, node: Node) -> Stmt:
        return tirx.While(tirx.IntImm("bool", 1), self.block(node.bodies[0]))

    def leave_loop(self, node: Node) -> Stmt:
        return tirx.Evaluate(tirx.break_loop())

    def leave_function(self, node: Node) -> Stmt:
        if node.detail:
            return tirx.Return(tirx.IntImm("int32", 0))
        return tirx.Evaluate(tirx.tvm_throw_last_error())  # a plain `return -1`


_STATEMENTS: dict[str, Callable[..., Stmt]] = {
    "assign": _FunctionLowering.assign,
    "store": _FunctionLowering.store,
    "if": _FunctionLowering.branch,
    "forever": _FunctionLowering.forever,
    "break": _FunctionLowering.leave_loop,
    "return": _FunctionLowering.leave_function,
}


def _span(offset: Expr, lanes: int) -> Expr:
    return offset if lanes == 1 else tirx.Ramp(offset, _ONE, lanes)


def lower_function(definition: Definition, callees: Mapping[str, Any]) -> Any:
    """The `PrimFunc` of a definition. `callees` has a `GlobalVar` for each symbol."""
    lowering = _FunctionLowering(definition, callees)
    lowered = tirx.PrimFunc(lowering.params, lowering.block(definition.body), _type("int32"))
    return (
        lowered.with_attr("global_symbol", definition.symbol) if definition.is_public else lowered
    )
