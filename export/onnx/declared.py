"""Makes a run fail on inputs that are not as declared, where ONNX's types cannot say it.

A runtime checks a tensor's rank and constant sizes. It does not compare sizes that have one
name, look inside a sequence, or know that several inputs are parts of one value.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from xdsl.ir import SSAValue

from tensorscript.export.onnx.inputs import Port, Ports
from tensorscript.export.onnx.lowering import Lowering
from tensorscript.export.onnx.nodes import BOOL_SCALAR, INT_SCALAR, Value
from tensorscript.export.onnx.rules.lists import item_of, length_of
from tensorscript.ir.types import Dim, ListType, TensorType

# The size that a name has before any input gives it one.
_UNBOUND = -1


def check_inputs(low: Lowering, arguments: Sequence[SSAValue], ports: Ports) -> None:
    checks = _Checks(low, arguments, ports)
    read = [port for port in ports.inputs if port not in ports.unread]
    for port in sorted(read, key=lambda port: bool(port.choices)):
        checks.sizes(port)
        if count := ports.tags.get(port):
            tag = low.values[arguments[port.position]]
            checks.require(port, (tag >= 0) & (tag < count), f"is not from 0 to {count - 1}")
    for group in ports.columns:
        for pair in pairwise(port for port in group if port not in ports.unread):
            checks.same_extent(*pair)


class _Checks:
    def __init__(self, low: Lowering, arguments: Sequence[SSAValue], ports: Ports) -> None:
        self._low, self._arguments, self._ports = low, arguments, ports
        self._named: dict[str, Value] = {}

    def _value(self, position: int) -> Value:
        return self._low.values[self._arguments[position]]

    def _is_given(self, port: Port) -> Value:
        """Whether each union around it has the option that it belongs to."""
        chosen = [self._value(tag).equals(option) for tag, option in port.choices]
        return reduce(Value.__and__, chosen)

    def require(self, port: Port, holds: Value, fault: str) -> None:
        holds = holds | ~self._is_given(port) if port.choices else holds
        self._low.require(holds, f"ArgumentError: {self._ports.declared[port].name} {fault}")

    def sizes(self, port: Port) -> None:
        found = self._arguments[port.position].type
        if isinstance(found, TensorType):
            self._tensor(port, found.dims)
        elif isinstance(found, ListType) and isinstance(found.item, TensorType):
            self._items(port, found.item.dims)
        elif isinstance(found, ListType) and isinstance(found.item, ListType):
            self._items(port, [None])

    def _tensor(self, port: Port, dims: Sequence[Dim]) -> None:
        for axis, name in enumerate(dims):
            if not isinstance(name, str):
                continue
            size, known = self._value(port.position).size(axis), self._named.get(name)
            if known is not None:
                self.require(port, _agrees(size, known), f"has another size for {name}")
            if port.choices:
                self._named[name] = self._is_given(port).where(size, known or _UNBOUND)
            elif known is None:
                self._named[name] = size

    def _items(self, port: Port, dims: Sequence[Dim]) -> None:
        build, items = self._low.build, self._value(port.position)
        names = [] if port.has_gaps else [*dict.fromkeys(d for d in dims if isinstance(d, str))]
        true, unbound = build.constant(True), build.constant(_UNBOUND, "int64")

        def trip(index: Value, _: Value, *sizes: Value) -> list[Value]:
            named = dict(zip(names, sizes, strict=True))
            # An axis that is known only at run time stops a runtime from trusting the declaration.
            own = item_of(items, index).apply("Unsqueeze", build.vector(index * 0)).shape(start=1)
            holds = own.size(0).equals(len(dims))
            # With these, an item of too low a rank fails the check, and not an operator.
            shape = build.concat([own, build.vector(0, *[0] * len(dims))], 0)
            for axis, dim in enumerate(dims):
                size = shape.apply("Gather", build.constant(axis, "int64"))
                if isinstance(dim, int):
                    holds &= size.equals(dim)
                elif dim in named:
                    holds &= _agrees(size, named[dim])
                    named[dim] = size
            return [holds, holds, *named.values()]

        trips = length_of(items)
        trips = self._is_given(port).where(trips, 0) if port.choices else trips
        sizes = [(self._named.get(name, unbound), INT_SCALAR) for name in names]
        holds, *found = build.loop(trips, true, [(true, BOOL_SCALAR), *sizes], trip)
        self._named.update(zip(names, found, strict=True))
        shown = ", ".join("?" if dim is None else str(dim) for dim in dims)
        self.require(port, holds, f"has an item whose shape is not [{shown}]")

    def same_extent(self, first: Port, port: Port) -> None:
        """Two lists are equally long, and two tensors have one shape."""
        found, pair = self._arguments[port.position].type, (first.position, port.position)
        one, other = map(self._value, pair)
        if isinstance(found, TensorType):
            terms = [one.size(axis).equals(other.size(axis)) for axis in range(found.rank)]
        else:
            terms = [length_of(one).equals(length_of(other))] if isinstance(found, ListType) else []
        if terms:
            fault = f"differs in size from {self._ports.declared[first].name}"
            self.require(port, reduce(Value.__and__, terms), fault)


def _agrees(size: Value, known: Value) -> Value:
    is_a_size = bool(known.made_by("Squeeze"))
    return size.equals(known) if is_a_size else size.equals(known) | known.equals(_UNBOUND)
