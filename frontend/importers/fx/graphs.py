"""Translates an FX graph into the lines of a Python function."""

import operator
import types
from collections.abc import Mapping, Sequence

import torch
from torch import fx

from tensorscript.frontend.importers.source import (
    FunctionSource,
    call_of,
    places_in,
    refuse,
    tuple_of,
)

# Their functions switch on state inside PyTorch, which no tensor shows.
_TRANSFORMS = ("torch._C._functorch", "torch._functorch.predispatch", "torch.autograd.forward_ad")
_NO_TRANSFORMS = (
    "PyTorch has taken a transform of torch.func apart, into steps that cannot be compiled",
    "Start from the source of such transforms: ts.jit compiles them.",
)


def function_of(graph: fx.Graph, owner: torch.nn.Module | None) -> types.FunctionType:
    """A function of the graph's placeholders. `owner` holds what the graph reads by name."""
    source = FunctionSource("graph", "FX graph")
    parameters = [source.fresh(node.name) for node in graph.find_nodes(op="placeholder")]
    writer = GraphWriter(source, owner, source.refer(owner, "module"))
    source.line(f"return {writer.spelled(writer.write(graph, parameters))}")
    return source.define(parameters)


class GraphWriter:
    """Writes a graph's nodes. The variable `owner_name` holds the module `owner`."""

    def __init__(
        self, source: FunctionSource, owner: torch.nn.Module | None, owner_name: str
    ) -> None:
        self._source, self._owner, self._owner_name = source, owner, owner_name
        self._names: dict[fx.Node, str] = {}

    def write(self, graph: fx.Graph, inputs: Sequence[str], skipped: str = "") -> object:
        """Write all but the calls of the module `skipped`, and give the output's argument."""
        self._names.update(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.nodes:
            self._source.remark = "".join(places_in(node.meta.get("stack_trace") or "")[-1:])
            if node.op == "output":
                return node.args[0]
            if node.op != "placeholder" and (node.op, node.target) != ("call_module", skipped):
                self._names[node] = self._source.assign(self._expression(node), node.name)
        return None

    def _expression(self, node: fx.Node) -> str:
        args = [self.spelled(arg) for arg in node.args]
        kwargs = {name: self.spelled(arg) for name, arg in node.kwargs.items()}
        target = node.target
        if not isinstance(target, str):
            if str(getattr(target, "__module__", "")).startswith(_TRANSFORMS):
                return self._source.call(refuse, *map(ascii, _NO_TRANSFORMS))
            if target is operator.getitem:
                return f"{args[0]}[{args[1]}]"
            hint = getattr(target, "__name__", "function").partition(".")[0]
            return call_of(self._source.refer(target, f"call_{hint}"), args, kwargs)
        if (node.op, target) == ("call_method", "__round__"):
            return self._source.call(round, *args)
        if node.op == "call_method":
            return call_of(self._source.attribute(f"({args[0]})", target), args[1:], kwargs)
        member = self._member(target)
        return member if node.op == "get_attr" else call_of(member, args, kwargs)

    def _member(self, path: str) -> str:
        found = operator.attrgetter(path)(self._owner)
        if isinstance(found, fx.GraphModule) and type(found.graph._codegen) is fx.graph.CodeGen:
            return self._source.refer(function_of(found.graph, found), path)
        text = self._owner_name
        for name in path.split("."):
            text = self._source.attribute(text, name)
        return text

    def spelled(self, value: object) -> str:
        """The expression for a node's argument."""
        if isinstance(value, fx.Node):
            return self._names[value]
        if isinstance(value, fx.Graph):
            return self._source.refer(function_of(value, None))
        if isinstance(value, slice):
            parts = map(self.spelled, (value.start, value.stop, value.step))
            return self._source.call(slice, *parts)
        if isinstance(value, Mapping):
            pairs = (f"{self.spelled(k)}: {self.spelled(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self.spelled, value))}]"
        if isinstance(value, tuple):
            items = map(self.spelled, value)
            is_named = hasattr(value, "_fields")
            return self._source.call(type(value), *items) if is_named else tuple_of(items)
        return self._source.literal(value)
