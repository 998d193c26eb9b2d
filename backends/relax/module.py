"""Puts a module together around `main`, whose boundary is the caller's to choose."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, tirx
from xdsl.ir import SSAValue

from tensorscript.backends.relax import rules  # noqa: F401  (they register themselves)
from tensorscript.backends.relax.emitter import tensor_type
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.lowering import Lowering, loose_type
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.types import TensorType


def parameters_of(graph: Graph, names: Sequence[str]) -> list[Expr]:
    """A Relax parameter for each of the graph's inputs. Dimensions of one name share a symbol."""
    symbols: dict[str, Any] = {}
    absent = may_be_absent(graph)

    def size(dim: Any, value: SSAValue) -> Any:
        if isinstance(dim, str) and value not in absent:
            return symbols.setdefault(dim, tirx.Var(dim if dim.isidentifier() else "n", "int64"))
        return dim if isinstance(dim, int) else tirx.Var("n", "int64")

    def type_of(value: SSAValue) -> Any:
        if not isinstance(value.type, TensorType):
            return loose_type(value.type)
        return tensor_type([size(dim, value) for dim in value.type.dims], value.type.dtype)

    return [relax.Var(name, type_of(v)) for name, v in zip(names, graph.inputs, strict=True)]


def finish(low: Lowering, parameters: Sequence[Expr], body: Callable[[], Any]) -> Any:
    """The `IRModule`, with its pure stretches in dataflow blocks."""
    builder = low.emit.builder
    sequence = builder.normalize(low.emit.sequence(body, parameters))
    is_pure = not relax.analysis.contains_impure_call(sequence)
    main = relax.Function(parameters, sequence, is_pure=is_pure).with_attr("global_symbol", ENTRY)
    builder.add_func(main, ENTRY)
    return relax.transform.ConvertToDataflow(min_size=1)(builder.finalize())
