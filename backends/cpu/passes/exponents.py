"""Takes a float's fraction and exponent from its bits, where the composites use arithmetic."""

import numpy as np

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.terms import Term
from tensorscript.ir.types import dtype_of, type_of_tensor
from tensorscript.passes.legalize.decompose import algebra_for
from tensorscript.passes.rewriter import Rewriter

_BITS = {"float32": "int32", "float64": "int64"}
_SHIFT = 64  # scaling by this power of two makes any subnormal number normal


def _split(x: Term) -> tuple[Term, Term]:
    info = np.finfo(x.dtype)
    field, half = (1 << info.nexp) - 1, info.maxexp - 2
    is_small = abs(x) < float(info.smallest_normal)
    bits = is_small.where(x * 2.0**_SHIFT, x).apply("bitcast", dtype=_BITS[x.dtype])
    biased = bits.apply("shift_right", info.nmant) & field
    is_ordinary = (biased > 0) & (biased < field)
    fraction = bits & ~(field << info.nmant) | half << info.nmant
    exponent = biased - is_small.where(bits.like(half + _SHIFT), half)
    return (
        is_ordinary.where(fraction.apply("bitcast", dtype=x.dtype), x),
        is_ordinary.where(exponent, 0).cast("int32"),
    )


_FORMULAS = {"fraction": lambda x: _split(x)[0], "exponent": lambda x: _split(x)[1]}


def read_exponents(graph: Graph) -> None:
    rewriter = Rewriter(graph)
    for op in [op for op in graph.module.walk() if ops.composite_name(op) in _FORMULAS]:
        assert isinstance(op, ops.CompositeOp)
        if (dtype := dtype_of(x := op.operand("x"))) in _BITS:
            algebra = algebra_for(Builder.before(op), type_of_tensor(op.results[0]).kind, [])
            rewriter.replace(op, [algebra.evaluate(_FORMULAS[op.function.data], [x], dtype)])
    rewriter.finish()
