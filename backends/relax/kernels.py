"""Kernels for what Relax has no operator for, or none that gives Python's result.

Each size that is not constant is a symbol of the kernel's own, so one kernel serves many uses.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import ir, relax, s_tir, te, tirx

from tensorscript.backends.relax.emitter import (
    Emitter,
    as_expr,
    is_number,
    shape_of,
    symbols_for,
    tensor_type,
)
from tensorscript.backends.relax.formulas import Expr, dtype_name

Stmt = Any
ZERO = as_expr(0)
_OPAQUE = 8  # the pattern of a kernel that TVM must not fuse


def _shape(dims: Sequence[Any]) -> list[Expr]:
    return [*map(as_expr, symbols_for(dims))]


def _stand_ins(operands: Sequence[Expr], declare: Callable[..., Any]) -> list[Any]:
    """What the kernel calls each operand. A constant int is part of the kernel."""

    def stand_in(operand: Expr) -> Any:
        if not is_number(operand):
            return declare(_shape(shape_of(operand)), dtype_name(operand), "x")
        return operand if _is_fixed(operand) else tirx.Var("a", dtype_name(operand))

    return [*map(stand_in, operands)]


def _is_fixed(operand: Any) -> bool:
    return isinstance(operand, tirx.IntImm)


def _passed(operands: Sequence[Any]) -> list[Any]:
    return [operand for operand in operands if not _is_fixed(operand)]


def compute(
    emit: Emitter,
    name: str,
    dims: Sequence[Any],
    element: Callable[..., Expr],
    *operands: Expr,
    may_fuse: bool = True,
) -> Expr:
    """The tensor whose element at `index` is `element(index, *operands)`."""
    given = _stand_ins(operands, te.placeholder)
    result = te.compute(_shape(dims), lambda *index: element(list(index), *given), name)
    function = te.create_prim_func([*_passed(given), result], "int64")
    sizes = [size for x in (*given, result) if isinstance(x, te.Tensor) for size in x.shape]
    # TVM's fusion trips on symbols.
    if not (may_fuse and all(map(_is_fixed, sizes))) or any(map(is_number, _passed(operands))):
        function = function.with_attr("op_pattern", _OPAQUE)
    kernel = emit.builder.add_func(function.without_attr("global_symbol"), name)
    return emit.bind(
        relax.call_tir(kernel, _passed(operands), tensor_type(dims, str(result.dtype)))
    )


def by_lines(
    emit: Emitter,
    name: str,
    result_type: Any,
    lines: Callable[..., tuple[list[Expr], Callable[[list[Expr]], Stmt]]],
    *operands: Expr,
    in_place: bool = False,
) -> Expr:
    """Emit a kernel of statements. With `in_place`, its result is the first operand's memory.

    `lines(result, *operands)` gives a grid and the statement for each of its points. The points
    may run in any order, or at once.
    """
    given = _stand_ins(operands, tirx.decl_buffer)
    parameters = _passed(given)
    if in_place:
        result = given[0]
    else:
        dims = [int(d) if _is_fixed(d) else d for d in result_type.shape.values]
        result = tirx.decl_buffer(_shape(dims), str(result_type.dtype), "result")
        parameters.append(result)
    grid, statement = lines(result, *given)
    read = [x for x, operand in zip(given, operands, strict=True) if not is_number(operand)]
    # TVM binds no threads to a block that says it reads what it writes.
    body = _grid_block(name, grid, statement, read[in_place:], result)
    function = tirx.PrimFunc(parameters, body).with_attr({"op_pattern": _OPAQUE, "s_tir": True})
    kernel, arguments = emit.builder.add_func(function, name), _passed(operands)
    if in_place:
        return emit.bind(relax.call_tir_inplace(kernel, arguments, 0, result_type))
    return emit.bind(relax.call_tir(kernel, arguments, result_type))


def _grid_block(
    name: str, grid: Sequence[Expr], statement: Callable[..., Stmt], read: list[Any], written: Any
) -> Stmt:
    def whole(buffer: Any) -> Any:
        return tirx.BufferRegion(buffer, [ir.Range(ZERO, size) for size in buffer.shape])

    count = math.prod(grid, start=as_expr(1))
    counter, point = tirx.Var("i", "int64"), tirx.Var("point", "int64")
    axis = tirx.IterVar(ir.Range(ZERO, count), point, tirx.IterVar.DataPar)
    body = statement(unravel(point, grid))
    block = s_tir.SBlock([axis], [*map(whole, read)], [whole(written)], name, body)
    realized = s_tir.SBlockRealize([counter], True, block)
    loop = tirx.For(counter, ZERO, count, tirx.ForKind.SERIAL, realized)
    return s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", loop))


def unravel(position: Expr, dims: Sequence[Expr]) -> list[Expr]:
    """The index at a position in C order. The size of an empty tensor is never a divisor."""
    index = []
    for size in reversed(dims[1:]):
        divisor = tirx.max(size, as_expr(1))
        index.append(tirx.floormod(position, divisor))
        position = tirx.floordiv(position, divisor)
    return [position, *reversed(index)] if dims else []


def repeat(count: Expr, statement: Callable[[Expr], Stmt]) -> Stmt:
    counter = tirx.Var("k", "int64")
    return tirx.For(counter, ZERO, count, tirx.ForKind.SERIAL, statement(counter))


def load(tensor: Any, index: Sequence[Expr]) -> Expr:
    if isinstance(tensor, te.Tensor):
        return tensor(*index)
    return tirx.BufferLoad(tensor, list(index))


def is_one(size: Expr) -> bool:
    return _is_fixed(size) and int(size) == 1


def load_broadcast(tensor: Any, index: Sequence[Expr]) -> Expr:
    """The element for the last axes of `index`. An axis of constant size 1 is stretched."""
    pairs = zip(tensor.shape, index[len(index) - len(tensor.shape) :], strict=True)
    return load(tensor, [ZERO if is_one(size) else at for size, at in pairs])
