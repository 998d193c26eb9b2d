"""A Python function for each of the dialect's operations, which printed code calls.

Each compiles back to its operation, and runs on the interpreter when Python calls it.
`on_torch` and `on_numpy` differ in the tensors that they give. Neither is for hand-written code.
"""

import copy
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tensorscript.export.python.expressions import prim_name
from tensorscript.export.python.held import Held
from tensorscript.frontend.importers.printed import emit
from tensorscript.frontend.staging.registry import implements
from tensorscript.frontend.translate import translate
from tensorscript.graphs.graph import Graph
from tensorscript.ir import ops
from tensorscript.ir.dialect import OPERATIONS
from tensorscript.ir.dtypes import Kind
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Parameter, Signature
from tensorscript.printed import running


def _of_kind(leaf: specs.Spec, kind: Kind) -> specs.Spec:
    if isinstance(leaf, specs.List):
        return specs.List(_of_kind(leaf.item, kind))
    if isinstance(leaf, specs.Tensor):
        return specs.Tensor(
            kind, leaf.dtype, tuple(d if isinstance(d, int) else None for d in leaf.dims)
        )
    return leaf


def _signature(kind: Kind, text: str, state: int | None = None) -> Callable[[Any], Graph]:
    """Compile a function from leaves to leaves, and give it this Python signature."""
    schema = Signature.from_json(json.loads(text))

    def compiled(function: Callable[..., Any]) -> Graph:
        leaves = enumerate(schema.input_leaves)
        parameters = [Parameter(f"leaf{i}", _of_kind(leaf, kind)) for i, leaf in leaves]
        held = {} if state is None else copy.deepcopy(Held.find(state, "the state"))
        graph = replace(translate(function, parameters).graph, schema=schema, state=held)
        return Graph.of(graph)

    return compiled


def _function(cls: type[ops.Op], kind: Kind) -> Callable[..., Any]:
    def function(*operands: Any, **settings: Any) -> Any:
        return running.run(cls, kind, operands, settings)

    def staged(*operands: Any, **settings: Any) -> Any:
        return emit(cls, kind, operands, settings)

    function.__name__ = function.__qualname__ = prim_name(cls)
    implements(function)(staged)
    return function


def _functions(kind: Kind) -> ModuleType:
    module = ModuleType("prim")
    vars(module).update(
        {prim_name(cls): _function(cls, kind) for cls in OPERATIONS.values()},
        constant=lambda items, dtype: running.as_kind(np.array(items, dtype), kind),
        weight=lambda number, name: running.as_kind(Held.find(number, name), kind),
        signature=partial(_signature, kind),
    )
    return module


on_torch, on_numpy = _functions("torch"), _functions("array")
