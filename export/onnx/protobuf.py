"""Names the nodes that are needed, and writes them as ONNX's messages."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tensorscript.export.onnx.nodes import Node, Scope, Type, Value
from tensorscript.export.onnx.options import Options
from tensorscript.ir.locations import module_path, source_place
from tensorscript.ir.text.labels import printable


class Names:
    """Hands out names that no other has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted = printable(wanted)
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


def needed_values(scope: Scope, kept: Collection[Value]) -> set[Value]:
    """The values that the outputs depend on.

    A node that gives one of `kept` stays wherever it is.
    """
    needed = set(kept)

    def visit(inner: Scope) -> None:
        needed.update(value for value, _ in inner.outputs)
        for node in reversed(inner.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.inputs))
                for subgraph in node.subgraphs():
                    visit(subgraph)

    visit(scope)
    return needed


class Writer:
    """Writes scopes as ONNX's graph messages.

    The main graph's inputs and weights have their names already.
    """

    def __init__(self, options: Options, needed: set[Value], taken: Iterable[str]) -> None:
        self._options = options
        self._needed = needed
        self._value_names = Names(taken)
        self._node_names = Names()

    def graph(self, scope: Scope, name: str, output_names: Iterable[str] = ()) -> onnx.GraphProto:
        graph = onnx.GraphProto(name=printable(name))
        for value in scope.inputs:
            value.name = value.name or self._value_names.fresh("carried")
            graph.input.append(_described(value.name, value.type))
        wanted = iter(output_names)
        for value, found in self._own_outputs(scope):
            value.name = next(wanted, "") or self._value_names.fresh("result")
            graph.output.append(_described(value.name, found))
        # Each graph has its own constants, so that a loop is not handed them on every trip.
        constants: dict[Value, str] = {}
        for node in scope.nodes:
            if not self._needed.isdisjoint(node.outputs):
                inputs = [self._input_name(value, graph, constants) for value in node.inputs]
                graph.node.append(self._node(node, inputs))
        return graph

    def _own_outputs(self, scope: Scope) -> list[tuple[Value, Type]]:
        """Each output must come from a node of its own graph, and have that node to itself."""
        outputs: dict[Value, Type] = {}
        for value, found in scope.outputs:
            if value.scope is not scope or value.node is None or value in outputs:
                with value.build.inside(scope):
                    value.build.origin = value.node.origin if value.node else None
                    (value,) = value.build.node("Identity", [value], [value.type]).outputs
                self._needed.add(value)
            outputs[value] = found
        return list(outputs.items())

    def _input_name(
        self, value: Value | None, graph: onnx.GraphProto, constants: dict[Value, str]
    ) -> str:
        if value is None or value.array is None:
            return value.name if value else ""
        if value not in constants:
            constants[value] = self._value_names.fresh("constant")
            graph.initializer.append(_tensor(value.array, constants[value]))
        return constants[value]

    def _node(self, node: Node, inputs: list[str]) -> onnx.NodeProto:
        name = self._name_of(node)
        for value in node.outputs:
            wanted = f"{name}_output" if name and not node.label else "value"
            value.name = value.name or self._value_names.fresh(wanted)
        attributes = {
            key: self.graph(found, key) if isinstance(found, Scope) else found
            for key, found in node.attributes.items()
        }
        outputs = [value.name for value in node.outputs]
        made = helper.make_node(
            node.op_type, inputs, outputs, name or None, domain=node.domain or None
        )
        made.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        if self._options.source_lines and (line := source_line(node)):
            made.doc_string = line
        return made

    def _name_of(self, node: Node) -> str:
        if not self._options.node_names:
            return ""
        path = module_path(node.origin).split(".") if node.origin else []
        label = node.label or node.op_type
        # A runtime's error gives only the name of the node that failed.
        if node.label and self._options.source_lines and (line := source_line(node)):
            label = f"{label} ({line})"
        return self._node_names.fresh("/".join(["", *filter(None, path), label]))


def source_line(node: Node) -> str:
    place = source_place(node.origin) if node.origin else None
    return printable(f"{PurePath(place.file).name}:{place.line}") if place else ""


def _described(name: str, found: Type) -> onnx.ValueInfoProto:
    return helper.make_value_info(name, found.proto())


def _tensor(array: NDArray[Any], name: str) -> onnx.TensorProto:
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)
