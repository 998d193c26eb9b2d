"""Finds the draws that give other numbers than Python for a reason that a graph does not show."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.objects.generator_loans import GLOBAL_LOANS
from tensorscript.ir.objects.generator_states import has_usual_engine
from tensorscript.ir.ops.random import family_of, global_generators
from tensorscript.ir.signature.arguments import flatten_arguments
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.signature.marshal import Marshal


def uses_other_engine(graph: Graph, examples: Sequence[Example]) -> bool:
    """Whether some generator is over a bit generator that compiled code only takes seeds from."""
    if not any(isinstance(op, ops.DrawingOp) for op in graph.module.walk()):
        return False
    schema, marshal = graph.schema, Marshal()
    for example in examples:
        flatten_arguments(schema, marshal, schema.bind(example.args, example.kwargs), graph.state)
    found = [
        *marshal.generators,
        *(GLOBAL_LOANS[it].generator for it in global_generators(graph.module)),
    ]
    return not all(map(has_usual_engine, found))


@contextmanager
def watching_strided_draws(graph: Graph) -> Iterator[list[Any]]:
    """Collect PyTorch's random operators that fill a tensor which is not contiguous.

    They follow the order of its memory, where compiled code follows that of its indices.
    """
    seen: list[Any] = []
    draws = (op for op in graph.module.walk() if isinstance(op, ops.DrawingOp))
    if "torch" not in map(family_of, draws):
        yield seen
        return
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **kwargs or {})
            is_draw = torch.Tag.nondeterministic_seeded in func.tags
            if is_draw and isinstance(result, torch.Tensor) and not result.is_contiguous():
                seen.append(func)
            return result

    with Watcher():  # type: ignore[no-untyped-call]
        yield seen
