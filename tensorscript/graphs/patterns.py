"""`ts.replace_pattern`: rewriting a graph by example."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.frontend.translate import build_graph
from tensorscript.graphs.graph import Graph
from tensorscript.ir import graph as ir
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.verify import GraphError
from tensorscript.ir.builder import Builder
from tensorscript.ir.errors import CompileError
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import BOOL, FLOAT, INT, TensorType, compatible, tensor_type
from tensorscript.passes.canonical.canonicalize import Canonicalize
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.folding import Folder
from tensorscript.passes.legalize.inline import inline_transient_composites
from tensorscript.passes.matching import Match, Side, match
from tensorscript.passes.rewriter import Rewriter
from tensorscript.passes.sizes import analyze_sizes

Function = Callable[..., Any]
Types = tuple[Attribute, ...]

_ANNOTATED: dict[object, Attribute] = {
    key: found
    for cls, found in ((int, INT), (float, FLOAT), (bool, BOOL))
    for key in (cls, cls.__name__)
}


def replace_pattern(graph: ir.Graph, pattern: Function, replacement: Function) -> int:
    """Rewrite each `pattern(...)` in the graph to `replacement(...)`, and give how many.

    Both take the same tensors, and numbers where annotated, and give one tensor. A match is
    left alone if a write or the caller could tell the replacement from the original.
    """
    if len(_parameters(pattern)) != len(_parameters(replacement)):
        raise GraphError("the pattern and the replacement must take the same number of arguments")
    inline_transient_composites(graph)
    finder, editable = _Finder(pattern), Graph.of(graph)
    compile_replacement = cache(lambda types: _compile(replacement, types))
    subject, aliases = _side(graph), AliasDb(graph)
    # All is decided before the first edit, so that an error leaves the graph as it was.
    plans = []
    for found, original in finder.matches(subject):
        inputs = [found.inputs[parameter] for parameter in original.inputs]
        new = compile_replacement(_types_of(inputs))
        _require_same_result(new, found.operations[-1].results[0])
        if _is_safe(found, original, new, aliases):
            plans.append((found.operations[-1], inputs, new))
    rewriter = Rewriter(graph)
    for root, inputs, new in reversed(plans):
        with editable.inserting_before(root):
            (result,) = editable.insert_graph(new, *inputs)
        rewriter.forward(root.results[0], result, Builder.before(root))
    rewriter.finish()
    if plans:
        remove_dead_code(graph)
    return len(plans)


def _parameters(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _types_of(values: Sequence[SSAValue]) -> Types:
    """Without their symbols, which only inform."""
    types = (value.type for value in values)
    return tuple(
        t.with_dims([d if isinstance(d, int) else None for d in t.dims])
        if isinstance(t, TensorType)
        else t
        for t in types
    )


def _example(found: Attribute, unknown_size: int) -> Any:
    if not isinstance(found, TensorType):
        return True if found == BOOL else 1 if found == INT else 1.0
    array = np.zeros([d if isinstance(d, int) else unknown_size for d in found.dims], found.dtype)
    if found.kind == "torch":
        return importlib.import_module("torch").from_numpy(array)
    return array[()] if found.kind == "scalar" else array


def _compile(function: Function, types: Types) -> ir.Graph:
    examples = [tuple(_example(found, size) for found in types) for size in (2, 3)]
    graph = build_graph(function, examples)
    inline_transient_composites(graph)
    if len(graph.inputs) != len(types) or [*map(type, (v.type for v in graph.outputs))] != [
        TensorType
    ]:
        name = getattr(function, "__name__", function)
        raise GraphError(f"{name} must give one tensor, and keep no state")
    return graph


def _side(graph: ir.Graph) -> Side:
    constants = Folder(Rewriter(graph))
    for op in graph.module.walk():
        if isinstance(op, ops.ValueOp):
            constants.note(op)
    return Side(graph, constants, analyze_sizes(graph))


class _Finder:
    """The pattern's graph depends on its inputs' types, which only a match tells.

    So it is first compiled for each type of tensor in the graph and matched loosely, and then
    compiled for the types that this finds and matched exactly.
    """

    def __init__(self, pattern: Function) -> None:
        self._pattern = pattern
        self._forms: dict[Types, list[Side]] = {}
        self._errors: list[CompileError] = []

    def _forms_for(self, types: Types) -> list[Side]:
        """As the front end writes it, and as the passes leave it."""
        if types not in self._forms:
            self._forms[types] = []
            try:
                written = _compile(self._pattern, types)
            except CompileError as error:
                self._errors.append(error)
                return []
            _require_pure(written)
            tidied = written.copy()
            Canonicalize().run(tidied)
            self._forms[types] = [_side(written), _side(tidied)]
        return self._forms[types]

    def _probes(self, graph: ir.Graph) -> list[Side]:
        values = [*graph.inputs, *(value for op in graph.module.walk() for value in op.results)]
        tensors = [value.type for value in values if isinstance(value.type, TensorType)]
        numbers = [_ANNOTATED.get(parameter.annotation) for parameter in _parameters(self._pattern)]
        probes = [
            form
            for found in dict.fromkeys(
                tensor_type(t.kind, t.dtype, (None,) * t.rank) for t in tensors
            )
            for form in self._forms_for(tuple(number or found for number in numbers))
        ]
        if self._errors and not probes:
            raise self._errors[0]
        return probes

    def matches(self, subject: Side) -> Iterator[tuple[Match, ir.Graph]]:
        """In the order of the graph. None ends inside another."""
        probes, taken = self._probes(subject.graph), set[Operation]()
        for op in subject.graph.module.walk():
            if len(op.results) != 1 or isinstance(op.parent_op(), ops.CompositeOp):
                continue
            for found, original in self._matches_at(op.results[0], subject, probes):
                if found.operations and taken.isdisjoint(found.operations):
                    taken.add(op)
                    yield found, original
                    break

    def _matches_at(
        self, value: SSAValue, subject: Side, probes: list[Side]
    ) -> Iterator[tuple[Match, ir.Graph]]:
        for probe in probes:
            if (guess := match(probe, subject, value, loosely=True)) is None:
                continue
            types = _types_of([guess.inputs[parameter] for parameter in probe.graph.inputs])
            for form in self._forms_for(types):
                found = match(form, subject, value, loosely=False)
                if found and _types_of([found.inputs[v] for v in form.graph.inputs]) == types:
                    yield found, form.graph


def _require_pure(pattern: ir.Graph) -> None:
    for op in pattern.module.walk():
        if isinstance(op, ops.Op) and not isinstance(op, ops.CheckOp) and (op.WRITES or op.ORDERED):
            raise GraphError("a pattern cannot write, print or draw random numbers", op)


def _require_same_result(new: ir.Graph, old: SSAValue) -> None:
    (result,) = new.outputs
    if not compatible(result.type, old.type):
        raise GraphError(f"the replacement gives {result.type}, but the pattern gives {old.type}")


def _is_fresh(graph: ir.Graph, aliases: AliasDb) -> bool:
    roots = (root.owner for root in aliases.roots(graph.outputs[0]))
    return all(isinstance(op, Operation) and not isinstance(op, ops.DeclaredOp) for op in roots)


def _is_safe(found: Match, original: ir.Graph, new: ir.Graph, aliases: AliasDb) -> bool:
    root, new_aliases = found.operations[-1], AliasDb(new)
    if any(map(new_aliases.has_writers, new.inputs)):
        return False
    # The replacement reads its inputs where the pattern ends.
    for op in found.operations[:-1]:
        for value in references([*op.operands, *op.results]):
            if aliases.is_written_between(value, op, root):
                return False
    if _is_fresh(original, AliasDb(original)) and _is_fresh(new, new_aliases):
        return True
    result = root.results[0]
    if aliases.has_writers(result) or aliases.escapes(result):
        return False
    return not any(aliases.is_written_after(value, root) for value in found.inputs.values())
