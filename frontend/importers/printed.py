"""Turns each `prim` call in the source that `Graph.code` prints back into its operation."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.frontend.core.joins.leaves import rebuild
from tensorscript.frontend.core.joins.value_specs import settled, with_origins
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.staging import prims, tensors
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.registry import call
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import leaf_spec, leaf_type
from tensorscript.ir.signature import specs

_BROADCASTING = (ops.ElementwiseOp, ops.MatmulOp, ops.GatherOp, ops.WriteOp, ops.ScatterOp)


def _spec(text: str, kind: Kind) -> specs.Spec:
    """Reads a type such as "list[float32[?, 4]]"."""
    name, bracket, rest = text.partition("[")
    if name == "list":
        return specs.List(_spec(rest[:-1], kind))
    if not bracket:
        return {"bool": specs.BOOL, "int": specs.INT, "float": specs.FLOAT}[name]
    dims = (dim.strip() for dim in rest[:-1].split(","))
    return specs.Tensor(kind, name, tuple(int(d) if d.isdigit() else None for d in dims if d))


def _placed(spec: specs.Spec) -> specs.Spec:
    """With what the evaluator has learned of the lists that are made here."""
    return settled(with_origins(spec, session().site()))


def _value_of(operand: Any) -> SSAValue:
    return operand.columns[0] if isinstance(operand, RunTimeList) else tensors.value_of(operand)


def emit(cls: type[ops.Op], kind: Kind, operands: Sequence[Any], settings: dict[str, Any]) -> Any:
    builder = stage().builder
    if issubclass(cls, ops.CallOutOp):
        raise CompileError("printed code cannot call back into Python", "Compile the original.")
    if cls is ops.CheckOp:
        condition, error, message, *details = operands
        builder.add(cls, *map(_value_of, [condition, *details]), error=error, message=message)
        return None
    if cls in (ops.ListOp, ops.UndefinedOp):
        spec = _placed(_spec(operands[0], kind))
        made = rebuild(spec, iter(builder.add(cls, types=[leaf_type(spec)])))
        for item in operands[1:]:
            call(list.append, made, item)
        return made
    if issubclass(cls, _BROADCASTING) and isinstance(operands[0], tensors.Tensor):
        return _broadcasting(cls, operands, settings)
    if not issubclass(cls, ops.ValueOp):
        builder.add(cls, *map(_value_of, operands), **settings)
        return None
    if issubclass(cls, ops.TensorOp) and not any(isinstance(o, RunTimeList) for o in operands):
        return tensors.emit(cls, *operands, kind=kind, **settings)
    value = builder.value(cls, *map(_value_of, operands), kind=kind, **settings)
    return rebuild(_placed(leaf_spec(value.type)), iter([value]))


def _broadcasting(cls: type[ops.Op], operands: Sequence[Any], settings: dict[str, Any]) -> Any:
    """A size that was 1 in the graph's types may not be known here, so these check again."""
    if cls is ops.CastOp or cls is ops.BitcastOp:
        return tensors.emit(cls, *operands, **settings)
    if issubclass(cls, ops.ElementwiseOp):
        return tensors.elementwise(cls, *operands)
    if cls is ops.MatmulOp:
        return prims.matmul(*operands)
    if cls is ops.GatherOp:
        return prims.gather(operands[0], operands[1:], checked=False, **settings)
    if cls is ops.WriteOp:
        prims.write(*operands)
    else:
        prims.scatter(operands[0], operands[2:], operands[1], checked=False, **settings)
    return None
