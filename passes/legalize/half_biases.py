"""Has a float16 product take its bias before it is rounded, as PyTorch's layers do.

The graph holds a float16 product and a float16 sum, which is the form that GPU libraries and ONNX
have one operation for. Any other back end computes both in float32.
"""

from collections.abc import Callable
from itertools import filterfalse

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import tensor_type, type_of_tensor

Product = type[ops.MatmulOp] | type[ops.ConvOp]
_VIEWS = ops.ViewOp | ops.ViewOrCopyOp


def _cast(build: Builder, value: SSAValue) -> SSAValue:
    return build.value(ops.CastOp, value, dtype="float32")


def _views(product: Operation) -> list[SSAValue]:
    """Its result, and the views of that."""

    def following(value: SSAValue) -> list[SSAValue]:
        return [it.operation.results[0] for it in value.uses if isinstance(it.operation, _VIEWS)]

    start: list[SSAValue] = [*product.results]
    return [*traverse(start, following)]


def _is_biased(product: Operation) -> bool:
    found = type_of_tensor(product.results[0])
    return (found.kind, found.dtype) == ("torch", "float16") and all(
        isinstance(use.operation, _VIEWS | ops.AddOp | ops.SizeOp)
        for value in _views(product)
        for use in value.uses
    )


def biased_products(graph: Graph, *kinds: Product) -> list[Operation]:
    """The float16 products of these kinds that are only added to something."""
    return [op for op in graph.module.walk() if isinstance(op, kinds) and _is_biased(op)]


def _widen(value: SSAValue) -> None:
    found = type_of_tensor(value)
    structure.set_type(value, tensor_type(found.kind, "float32", found.dims))


def widen_biased(
    graph: Graph,
    *kinds: Product,
    read: Callable[[Builder, SSAValue], SSAValue] = _cast,
    is_fused: Callable[[Operation], bool] = lambda _: False,
) -> None:
    """Compute those products and their sums in float32, but for those that the back end fuses."""
    sums: dict[ops.AddOp, None] = {}
    for product in filterfalse(is_fused, biased_products(graph, *kinds)):
        product.operands = [read(Builder.before(product), it) for it in product.operands]
        for value in _views(product):
            _widen(value)
            sums.update(
                {it.operation: None for it in value.uses if isinstance(it.operation, ops.AddOp)}
            )
    for op in sums:
        build = Builder.before(op)
        terms = (
            _cast(build, it) if type_of_tensor(it).dtype == "float16" else it for it in op.operands
        )
        rounded = build.value(ops.CastOp, build.value(ops.AddOp, *terms), dtype="float16")
        structure.set_type(rounded, op.result.type)
        op.result.replace_all_uses_with(rounded)
        structure.erase(op)
