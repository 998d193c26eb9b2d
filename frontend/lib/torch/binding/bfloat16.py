"""Arithmetic on bfloat16, which a graph only moves: done in float32 and rounded, as in PyTorch."""

from typing import Any

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import EMULATIONS, Tensor, emit_as_it_is
from tensorscript.ir import ops
from tensorscript.ir.dtypes import Kind

_MOVING = (ops.ViewOp, ops.ViewOrCopyOp, ops.CopyOp, ops.ConcatOp, ops.GatherOp, ops.WhereOp)


def _emit(
    cls: type[ops.ValueOp], *operands: Any, dtype: str | None, kind: Kind | None, **settings: Any
) -> Tensor:
    is_direct = cls is ops.CastOp and {dtype, operands[0].dtype} <= {"bfloat16", "float32"}
    if is_direct or cls is ops.BitcastOp or issubclass(cls, _MOVING):
        return emit_as_it_is(cls, *operands, dtype=dtype, kind=kind, **settings)
    wide = [prims.widened(x) if isinstance(x, Tensor) else x for x in operands]
    wanted = "float32" if dtype == "bfloat16" else dtype
    result = emit_as_it_is(cls, *wide, dtype=wanted, kind=kind, **settings)
    if result.dtype != "float32":
        return result
    return emit_as_it_is(ops.CastOp, result, dtype="bfloat16", kind=kind)


EMULATIONS["bfloat16"] = _emit
