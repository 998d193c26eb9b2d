"""Finds the bfloat16 tensors behind the operands of products, so that kernels can read those."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import numpy_dtype
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.types import TensorType, dtype_of, tensor_type, type_of_tensor
from tensorscript.passes.canonical.dce import remove_dead_code


@irdl_op_definition
class DecodeOp(TensorOp):
    """The source rounded to bfloat16, as float32. A product computes it as it reads each item."""

    name = "native.decode"
    source = operand_def(TensorType)

    def result_dtype(self) -> str:
        return "float32"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)


def is_bfloat16_exact(array: NDArray[Any]) -> bool:
    """Whether a float32 array loses nothing in bfloat16."""
    bits = array.view("uint32")
    # The first few items rule out most arrays.
    return not any(np.bitwise_or.reduce(it, axis=None) & 0xFFFF for it in (bits.flat[:64], bits))


def _behind_views(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, ops.ViewOp | ops.ViewOrCopyOp):
        value = op.operands[0]
    return value


def stored_dtype(value: SSAValue) -> str:
    """The dtype that its items had before a cast widened them."""
    op = _behind_views(value).owner
    return dtype_of(op.source if isinstance(op, ops.CastOp) else value)


def _replayed(build: Builder, value: SSAValue, halves: SSAValue) -> SSAValue:
    """The same views as give the value, of `halves`."""
    if not isinstance(op := value.owner, ops.ViewOp | ops.ViewOrCopyOp):
        return halves
    found = type_of_tensor(value)
    operands = [_replayed(build, op.operands[0], halves), *op.operands[1:]]
    types = [tensor_type(found.kind, "bfloat16", found.dims)]
    copy = type(op).create(operands=operands, result_types=types, properties=op.properties)
    return build.insert(copy).result


def before_widening(build: Builder, aliases: AliasDb, value: SSAValue) -> SSAValue | None:
    """The float32 value in bfloat16, if it was cast from that and neither has changed since."""
    op = _behind_views(value).owner
    if not isinstance(op, ops.CastOp) or (stored_dtype(value), dtype_of(value)) != (
        "bfloat16",
        "float32",
    ):
        return None
    if aliases.has_writers(value) or aliases.has_writers(op.source):
        return None
    return _replayed(build, value, op.source)


def decode_in_products(graph: Graph) -> None:
    """Let each product of rounded weights, or of bfloat16, read its operands as they are stored."""
    products = [op for op in graph.module.walk() if isinstance(op, ops.MatmulOp)]
    products = [op for op in products if any(map(_is_narrow, op.operands))]
    if not products:
        return
    aliases = AliasDb(graph)
    for op in products:
        build = Builder.before(op)
        if any(map(_is_dequantized, op.operands)):
            sources = [
                it if _is_dequantized(it) else build.value(ops.CastOp, it, dtype="bfloat16")
                for it in op.operands
            ]
        else:
            found = [
                before_widening(build, aliases, it) or _halved_weight(build, graph, it)
                for it in op.operands
            ]
            sources = list(filter(None, found))
        if len(sources) == 2 and not any(
            map(aliases.has_writers, filter(_is_dequantized, sources))
        ):
            op.operands = [build.value(DecodeOp, it) for it in sources]
    remove_dead_code(graph)


def _is_dequantized(value: SSAValue) -> bool:
    while isinstance(value.owner, ops.ViewOp):
        value = value.owner.source
    return isinstance(value.owner, ops.DequantizeOp)


def _is_narrow(value: SSAValue) -> bool:
    return dtype_of(value) == "float32" and (
        _is_dequantized(value) or stored_dtype(value) == "bfloat16"
    )


def _halved_weight(build: Builder, graph: Graph, value: SSAValue) -> SSAValue | None:
    """Folding widens a bfloat16 weight, which this undoes."""
    op = _behind_views(value).owner
    if not isinstance(op, ops.WeightOp) or op.key.data not in graph.weights:
        return None
    key, found = f"{op.key.data}.bfloat16", type_of_tensor(op.result)
    if key not in graph.weights:
        if not is_bfloat16_exact(graph.weights[op.key.data]):
            return None
        graph.weights[key] = graph.weights[op.key.data].astype(numpy_dtype("bfloat16"))
    types = [tensor_type(found.kind, "bfloat16", found.dims)]
    return _replayed(build, value, *build.add(ops.WeightOp, types=types, key=key))
