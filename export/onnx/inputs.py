"""Maps a program's arguments and state to a model's inputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.export.onnx.nodes import Type, Value
from tensorscript.export.onnx.rules.lists import type_for
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.types import ListType, NumberType

STATE = "state"
Choices = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Presence:
    """The leaf that tags an optional, and its two values."""

    position: int
    present: int
    absent: int


@dataclass(frozen=True)
class Port:
    """One input, which is the leaf at `position`."""

    name: str
    position: int
    presence: Presence | None = None
    # The tag's position and the option, for each union that it is a part of.
    choices: Choices = ()
    # Whether it is a list that holds placeholders, for the items that take another option.
    has_gaps: bool = field(default=False, compare=False)


def outer_type(found: Attribute) -> Type:
    """The type that callers see, in which a list of anything but numbers is a sequence."""
    if isinstance(found, ListType) and not isinstance(found.item, NumberType):
        type_for(found)
        return replace(type_for(found.item), sequence=True)
    return type_for(found)


def parts_of(spec: specs.Spec) -> list[tuple[Any, specs.Spec]]:
    """The parts over which a spec's leaves are spread, in order, each with its name."""
    match spec:
        case specs.Tuple():
            return list(zip(spec.names or range(len(spec.items)), spec.items, strict=True))
        case specs.Record():
            return list(zip(spec.keys, spec.fields, strict=True))
        case specs.Union():
            return [("tag", specs.INT), *enumerate(spec.options)]
        case specs.Complex():
            return [("real", specs.FLOAT), ("imag", specs.FLOAT)]
        case specs.Dict():
            return [("keys", specs.List(spec.key)), ("values", specs.List(spec.value))]
    return [] if spec.leaves == (spec,) or len(spec.leaves) == 1 else list(enumerate(spec.leaves))


def placed(spec: specs.Spec, start: int) -> Iterator[tuple[Any, specs.Spec, int]]:
    """Each part, with the position of its first leaf."""
    for key, part in parts_of(spec):
        yield key, part, start
        start += len(part.leaves)


@dataclass
class Ports:
    """A model's inputs, and how the graph's leaves map to them.

    Leaves that are not in `inputs` or a tag of one hold nothing that a caller knows.
    """

    inputs: list[Port] = field(default_factory=list)
    # The leaves that are lists of one item, since the program assigns to them.
    cells: list[int] = field(default_factory=list)
    # The lists that were empty in every example, so that their items have no type.
    empty: list[Port] = field(default_factory=list)
    # The inputs that are equally large, since they are the columns of one list or complex tensor.
    columns: list[list[Port]] = field(default_factory=list)
    # The inputs that choose an option, each with the number of options.
    tags: dict[Port, int] = field(default_factory=dict)
    # The state that the program assigns before it reads it. A caller may leave it out.
    unread: set[Port] = field(default_factory=set)
    # The values of the leaves that are constants. None is an absent option's.
    fixed: dict[int, Any] = field(default_factory=dict)
    # The model's own input for each port, once it has one.
    declared: dict[Port, Value] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, omitted: Collection[str] = ()) -> "Ports":
        """The inputs of a graph's model.

        An `omitted` parameter keeps its default, if nothing could write that.
        """
        ports, start = cls(), 0
        for parameter in graph.schema.parameters:
            spec, default = parameter.spec, parameter.default
            if parameter.name in omitted and _is_immutable(spec_of(default)):
                ports.fixed.update(enumerate(Marshal().flatten(spec, default), start))
            else:
                ports._add(spec, parameter.name, start)
            start += len(spec.leaves)
        ports._add(graph.schema.state, STATE, start)
        return ports

    def _add(self, spec: specs.Spec, name: str, start: int, choices: Choices = ()) -> None:
        first = len(self.inputs)
        if isinstance(spec, specs.Cell):
            self.cells += range(start, start + len(spec.leaves))
            self._add(spec.item, name, start, choices)
        elif isinstance(spec, specs.Union) and (presence := _presence(spec, start)):
            self.inputs.append(
                Port(name, start + 1, presence, (*choices, (start, presence.present)))
            )
        elif parts_of(spec):
            for key, part, position in placed(spec, start):
                is_option = isinstance(spec, specs.Union) and isinstance(key, int)
                inner = (*choices, (start, key)) if is_option else choices
                self._add(part, f"{name}.{key}", position, inner)
            self._note_parts(spec, first)
        elif spec.leaves:
            self.inputs.append(Port(name, start, choices=choices))
            if isinstance(spec, specs.List) and spec.item == specs.NEVER:
                self.empty.append(self.inputs[-1])

    def _note_parts(self, spec: specs.Spec, first: int) -> None:
        """The inputs from `first` on are the parts of one value of this spec."""
        if isinstance(spec, specs.Union):
            self.tags[self.inputs[first]] = len(spec.options)
        elif isinstance(spec, specs.List | specs.Dict) or specs.as_one_tensor(spec):
            if any(isinstance(part, specs.Union) for part in specs.walk(spec)):
                self.inputs[first:] = [replace(it, has_gaps=True) for it in self.inputs[first:]]
            self.columns.append(self.inputs[first:])

    def note_unread(self, graph: Graph) -> None:
        first = len(graph.inputs) - len(graph.schema.state.leaves)
        for port in self.inputs:
            tags = [port.presence.position] if port.presence else []
            is_read = any(graph.inputs[at].uses for at in (port.position, *tags))
            if port.position >= first and not is_read:
                self.unread.add(port)

    def constant_state(self, graph: Graph, last: Mapping[int, SSAValue]) -> set[int]:
        """The leaves of the attributes that no call reads, and every call leaves the same.

        Such as a weight that a hook computes from others, they tell a caller nothing.
        """
        state = graph.schema.state
        found: set[int] = set()
        for _, part, start in placed(state, len(graph.inputs) - len(state.leaves)):
            own = range(start, start + len(part.leaves))
            is_unread = all(it in self.unread for it in self.inputs if it.position in own)
            if is_unread and all(_is_constant(last[position]) for position in own):
                found.update(own)
        return found

    def feeds(self, leaves: Sequence[Any], start: int = 0) -> dict[Port, Any]:
        """What a runtime takes for the inputs whose leaves these are, from position `start`."""
        by_position = dict(enumerate(leaves, start))
        for position in by_position.keys() & self.cells:
            by_position[position] = (by_position[position] or [None])[0]
        given = (it for it in self.inputs if it.position in by_position and it not in self.unread)
        return {port: _feed(port, self.declared[port].type, by_position) for port in given}


def _is_constant(value: SSAValue) -> bool:
    def operands(it: SSAValue) -> Sequence[SSAValue]:
        return it.owner.operands if isinstance(it.owner, Operation) else ()

    makers = (it.owner for it in traverse([value], operands))
    return all(isinstance(op, ops.ValueOp | ops.CompositeOp) and not op.ORDERED for op in makers)


def _is_immutable(spec: specs.Spec) -> bool:
    changeable = specs.Mutable | specs.Tensor | specs.Opaque
    return not any(isinstance(part, changeable) for part in specs.walk(spec))


def _presence(spec: specs.Union, start: int) -> Presence | None:
    if len(spec.options) != 2 or len(spec.leaves) != 2 or specs.NONE not in spec.options:
        return None
    absent = spec.options.index(specs.NONE)
    inner = spec.options[1 - absent]
    return None if parts_of(inner) else Presence(start, 1 - absent, absent)


def as_fed(leaf: Any, found: Type) -> Any:
    """A copy of a leaf, as a runtime takes and gives it. None is a leaf that is undefined."""
    if leaf is None and found.optional:
        return None
    if found.sequence:
        return [as_fed(item, Type(found.dtype, found.dims)) for item in leaf or ()]
    if leaf is None:
        sizes = [dim if isinstance(dim, int) else 0 for dim in found.dims or ()]
        return np.zeros(sizes, found.dtype)
    return np.array(leaf, object if found.dtype == "str" else found.dtype, order="C")


def _feed(port: Port, found: Type, leaves: dict[int, Any]) -> Any:
    is_absent = port.presence and leaves[port.presence.position] == port.presence.absent
    return None if is_absent else as_fed(leaves[port.position], found)
