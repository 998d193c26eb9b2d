"""Has a float16 matrix product add its bias in float32, while it reads its factors as stored."""

from tensorscript.backends.native.passes.halves import DecodeOp
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.passes.legalize.half_biases import widen_biased


def widen_biased_matmuls(graph: Graph) -> None:
    widen_biased(graph, ops.MatmulOp, read=lambda build, factor: build.value(DecodeOp, factor))
