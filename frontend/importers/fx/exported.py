"""Makes a Python module of what `torch.export` has captured."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from tensorscript.frontend.importers.fx.graphs import GraphWriter
from tensorscript.frontend.importers.fx.guards import GuardWriter, Symbolic, TensorInput
from tensorscript.frontend.importers.fx.trees import Tree
from tensorscript.frontend.importers.records import EXAMPLES
from tensorscript.frontend.importers.source import FunctionSource
from tensorscript.ir.errors import CompileError

_GUARDS = "_guards_fn"
_GUARD_FAILED = "Guard failed: "
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")


@dataclass(frozen=True)
class Exported:
    """A graph from flat inputs to flat results, with the call that it was exported for."""

    graph: fx.Graph
    # The arguments are a pair of a tuple and a dict. The names are those of the items of both.
    arguments: Tree
    names: Sequence[str] | None
    result: Tree
    # For each placeholder: a `TensorInput`, a `Symbolic` or a constant. None if any will do.
    inputs: Sequence[object] | None
    ranges: Mapping[str, tuple[int | None, int | None]]
    guards: Sequence[str]

    def module(self, attributes: nn.Module) -> nn.Module:
        """A module that runs the graph, and shares the tensors and children of `attributes`."""
        members = {"forward": self._forward(attributes), "__module__": "__torch__"}
        made: nn.Module = object.__new__(type("ExportedModule", (nn.Module,), members))
        vars(made).update(vars(attributes))
        if self.inputs is not None:
            vars(made)[EXAMPLES] = functools.partial(_examples, self.arguments, self.inputs)
        for table in _HOOKS:
            # The checks that PyTorch makes in its hooks are lines of `forward`.
            hooks = getattr(attributes, table).items()
            vars(made)[table] = {key: it for key, it in hooks if not _is_pytorchs(it)}
        return made

    def _forward(self, attributes: nn.Module) -> object:
        source = FunctionSource("forward", "exported program")
        positional, named = self.arguments.children
        trees = [*positional.children, *named.children]
        count = len(positional.children)
        given = self.names[:count] if self.names else [f"arg_{n}" for n in range(count)]
        arguments = {name: source.fresh(name) for name in (*given, *named.context)}
        owner = source.fresh("self")
        pairs = zip(trees, arguments.values(), strict=True)
        leaves = [leaf for tree, name in pairs for leaf in tree.unpack(source, name)]
        guards = GuardWriter(source, self.ranges)
        for leaf, exported in () if self.inputs is None else zip(leaves, self.inputs, strict=True):
            guards.require_like(leaf, exported)
        for text in self.guards:
            guards.require(text, arguments, leaves)
        writer = GraphWriter(source, attributes, owner)
        results: Any = writer.write(self.graph, leaves, skipped=_GUARDS)
        results = results if isinstance(results, tuple | list) else [results]
        source.line(f"return {self.result.packed(source, map(writer.spelled, results))}")
        return source.define([owner, *arguments.values()])


def _is_pytorchs(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("torch.export.")


def _examples(arguments: Tree, inputs: Sequence[object]) -> Iterator[tuple[Any, ...]]:
    """Two calls, between which all the sizes that may vary do."""

    def sample(exported: object, growth: int) -> Any:
        if isinstance(exported, Symbolic):
            return exported.hint + growth * (exported.factor or 1)
        if isinstance(exported, TensorInput):
            sizes = [sample(size, growth) for size in exported.sizes]
            return torch.zeros(sizes, dtype=exported.dtype)
        return exported

    for growth in (0, 1):
        args, kwargs = arguments.filled(sample(it, growth) for it in inputs)
        yield *args, *kwargs.values()


def module_of(unlifted: Any) -> nn.Module:
    """The Python module for one with containers around its graph, as an exported program has."""
    graph, call = unlifted.graph, unlifted.graph._codegen.pytree_info
    values = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    is_exported = hasattr(unlifted, "range_constraints") or hasattr(unlifted, _GUARDS)
    ranges = {
        str(symbol): (_bound(found.lower), _bound(found.upper))
        for symbol, found in dict(getattr(unlifted, "range_constraints", ())).items()
    }
    arguments = Tree.of_spec(call.in_spec)
    if [child.cls for child in arguments.children] != [tuple, dict]:
        arguments = Tree(tuple, None, (arguments, Tree(dict, [])))
    result = Tree() if call.out_spec is None else Tree.of_spec(call.out_spec)
    inputs = list(map(_input_like, values)) if is_exported else None
    try:
        guards = _guards_of(unlifted)
        exported = Exported(graph, arguments, call.orig_args, result, inputs, ranges, guards)
        return exported.module(unlifted)
    except (ValueError, LookupError) as error:
        reason = f"the checks of the exported program's arguments cannot be read: {error}"
        raise CompileError(reason, "Compile the module that it was exported from.") from error


def _bound(value: Any) -> int | None:
    return int(value) if value.is_Integer else None


def _input_like(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return TensorInput(value.dtype, tuple(map(_input_like, value.shape)))
    if not isinstance(value, torch.SymInt):
        return value
    import sympy  # type: ignore[import-untyped]

    if value.node.expr.is_Integer:
        return int(value.node.expr)
    return Symbolic.parse(sympy.srepr(value.node.expr), value.node.hint or 2)


def _guards_of(unlifted: nn.Module) -> list[str]:
    """PyTorch keeps the text of a guard only in the message for its failure."""
    if (checker := getattr(unlifted, _GUARDS, None)) is None:
        return []
    function = inspect.getclosurevars(checker.forward).nonlocals["func"]
    texts = (it for it in function.__code__.co_consts if isinstance(it, str))
    return [it.removeprefix(_GUARD_FAILED) for it in texts if it.startswith(_GUARD_FAILED)]
