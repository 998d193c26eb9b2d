"""Branches, loops, calls, and what a program raises and prints."""

from collections import ChainMap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.relax.emitter import ANY, INT
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.loops import emit_loop
from tensorscript.backends.relax.lowering import Lowering, is_remade, loose_type, lowers, refusal
from tensorscript.backends.relax.preparation import saved_count
from tensorscript.backends.runtime.relax.vm import MOST_FRAMES
from tensorscript.ir import ops
from tensorscript.ir.edit.structure import home
from tensorscript.ir.locations import source_place
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.exceptions import is_raise_statement
from tensorscript.ir.types import TensorType


def _result_types(op: Operation) -> list[Any]:
    return [*map(loose_type, op.result_types)]


@lowers(ops.IfOp)
def _if(low: Lowering, op: ops.IfOp) -> list[Expr]:
    then, otherwise = (partial(_arm, low, region.block) for region in op.regions)
    return low.emit.unpack(low.emit.branch(low[op.condition], then, otherwise), _result_types(op))


def _arm(low: Lowering, block: Block) -> Expr:
    """An arm with kernels is a function. TVM would use its memory again after the other arm."""
    with low.scope(low.values.new_child(), low.log, low.depth):
        if not any(map(_makes_tensor, block.walk())):
            return low.emit.pack(low.block(block))
        captured = _captured(block)
        function = low.emit.declare("arm", [INT, ANY, *(loose_type(v.type) for v in captured)])
        low.emit.define(function, partial(_function_body, low, block, captured))
        return low.emit.call(function, low.depth, _log_or_nothing(low), *map(low.raw, captured))


def _makes_tensor(op: Operation) -> bool:
    return not is_remade(op) and any(isinstance(found, TensorType) for found in op.result_types)


def _function_body(
    low: Lowering, block: Block, names: Sequence[SSAValue], depth: Expr, log: Expr, *given: Expr
) -> list[Expr]:
    values = ChainMap(dict(zip(names, given, strict=True)))
    deeper = low.emit.number(ops.AddOp, "int64", depth, 1)
    with low.scope(values, None if low.log is None else log, deeper):
        return low.block(block)


def _captured(block: Block) -> list[SSAValue]:
    inner = list(block.walk())
    blocks = {each.parent for each in inner}
    used = dict.fromkeys(operand for each in inner for operand in each.operands)
    return [value for value in used if home(value) not in blocks and not is_remade(value.owner)]


def _log_or_nothing(low: Lowering) -> Any:
    return () if low.log is None else low.log


@lowers(ops.LoopOp)
def _loop(low: Lowering, op: ops.LoopOp) -> list[Expr]:
    captured, body = _captured(op.body.block), op.body.block

    def trip(depth: Expr, outside: Expr, index: Expr, carried: list[Expr]) -> list[Expr]:
        log, *known = low.emit.unpack(outside, [ANY, *(loose_type(v.type) for v in captured)])
        values = dict(zip([*captured, *body.args], [*known, index, *carried], strict=True))
        with low.scope(ChainMap(values), None if low.log is None else log, depth):
            return low.block(body)

    return emit_loop(
        low.emit,
        trip,
        trips=low[op.trips],
        go=low[op.go],
        initial=[*map(low.raw, op.initial)],
        types=_result_types(op),
        environment=[_log_or_nothing(low), *map(low.raw, captured)],
        depth=low.depth,
    )


def _function(low: Lowering, name: str) -> Any:
    emit, block = low.emit, low.graph.functions[name].body.block

    def body(depth: Expr, log: Expr, *arguments: Expr) -> list[Expr]:
        has_room = emit.number(ops.LtOp, "bool", depth, MOST_FRAMES)
        emit.require(has_room, "RecursionError", "maximum recursion depth exceeded")
        return _function_body(low, block, block.args, depth, log, *arguments)

    if name not in low.functions:
        types = [INT, ANY, *map(loose_type, block.arg_types)]
        low.functions[name] = emit.declare("recursive", types)
        emit.define(low.functions[name], body)
    return low.functions[name]


@lowers(ops.CallOp)
def _call(low: Lowering, op: ops.CallOp) -> list[Expr]:
    function, arguments = _function(low, op.callee.data), map(low.raw, op.arguments)
    packed = low.emit.call(function, low.depth, _log_or_nothing(low), *arguments)
    return low.emit.unpack(packed, _result_types(op))


@lowers(ops.CheckOp)
def _check(low: Lowering, op: ops.CheckOp) -> list[Expr]:
    emit, error, message = low.emit, op.error.data, op.message.data

    def fail() -> tuple[()]:
        low.record(op, op.details, error=error, message=message, saved=saved_count(op))
        emit.require(False, "RuntimeError", "a check failed")
        return ()

    if low.log is None:
        emit.require(low[op.condition], *_plain_error(op))
    else:
        condition = low[op.condition]
        with low.scope(low.values.new_child(), low.log, low.depth):
            emit.branch(condition, tuple, fail)
    return []


def _plain_error(op: ops.CheckOp) -> tuple[str, str]:
    """The class's name and a fixed message, which is all that a stock VM can raise."""
    error, place = op.error.data, source_place(op)
    where = f" ({Path(place.file).name}, line {place.line})" if place else ""
    if is_raise_statement(error):
        name = ClassRef(error.split()[0]).name
        return name, (place.text.strip() if place else name) + where
    return error, op.message.data + where


@lowers(ops.PrintOp)
def _print(low: Lowering, op: ops.PrintOp) -> list[Expr]:
    if low.log is None:
        raise refusal(op, "printing, except in a program from ts.compile")
    low.record(op, [op.text])
    return []


@lowers(ops.RandomOp, ops.SeedOp)
def _random(low: Lowering, op: Operation) -> None:
    raise refusal(op, "random numbers")


@lowers(ops.FormatFloatOp, ops.ParseFloatOp)
def _float_text(low: Lowering, op: Operation) -> None:
    raise refusal(op, "a conversion between a float and text")
