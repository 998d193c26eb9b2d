"""Copies what one call has made, with another call's objects in the place of its own."""

import enum
from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

from xdsl.dialects.builtin import LocationAttr, NameLoc, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.frontend.core.memo.forms import (
    PLAIN,
    STAGED,
    Unusual,
    attributes_of,
    field_names,
    is_replaceable,
)
from tensorscript.frontend.core.state.values import HeapObject, Value, map_tuple
from tensorscript.frontend.staging.numbers import Atom, Int, Staged, in_order
from tensorscript.frontend.staging.packages import is_front_end
from tensorscript.frontend.staging.stage import tick
from tensorscript.ir import ops
from tensorscript.ir.xdsl_shortcuts import new_operation

T = TypeVar("T")


class Copier:
    """Maps each value of a recorded call, which began at the tick `started`, to a new call's."""

    def __init__(self, started: int) -> None:
        self._started = started
        # By the id of the recorded object.
        self._new: dict[int, object] = {}
        self._paired = 0
        self._births: dict[int, int] = {}
        self._shift = 0
        # The dotted names of modules, for the locations of operations.
        self.paths: dict[str, str] = {}
        self.operations: list[tuple[Operation, Operation]] = []

    def pair(self, recorded: Sequence[object], parts: Sequence[object]) -> None:
        """Let the new call's parts, as far as it has met them, stand for the recorded ones."""
        for old, new in zip(
            recorded[self._paired : len(parts)], parts[self._paired :], strict=True
        ):
            self._new.setdefault(id(old), new)
            if isinstance(old, (Int, Atom)) and isinstance(new, (Int, Atom)):
                self._births[old.born] = max(new.born, self._births.get(old.born, 0))
        self._paired = len(parts)

    def start_at(self, started: int) -> None:
        """Give each new value the age within its call that the recorded one has."""
        self._shift = started - self._started

    def copy(self, value: T) -> T:
        if type(value) in PLAIN:
            return value
        if (found := self._new.get(id(value))) is None:
            found = self._made(value)
        return cast(T, found)

    def _made(self, value: Value) -> Value:
        if isinstance(value, tuple):
            return map_tuple(self.copy, value)
        if isinstance(value, list) and type(value) is list:
            return [self.copy(item) for item in value]
        if isinstance(value, dict) and type(value) is dict:
            return {self.copy(key): self.copy(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*self.copy((value.start, value.stop, value.step)))
        if isinstance(value, (Staged, Atom)):
            made = self._new[id(value)] = self._staged(value)
            return made
        if isinstance(value, (SSAValue, Operation, HeapObject, set, frozenset, dict)):
            raise Unusual
        if (names := field_names(value)) is not None:
            return type(value)(*[self.copy(getattr(value, name)) for name in names])
        # A stand-in's own object or closure may hold anything.
        is_ours = is_front_end(getattr(value, "__module__", ""))
        if (is_ours and not isinstance(value, (type, enum.Enum))) or is_replaceable(value):
            raise Unusual
        return value

    def _staged(self, value: Staged | Atom) -> Staged | Atom:
        is_new = value.born > self._started
        if type(value) is Int:
            terms = in_order([(self.copy(atom), factor) for atom, factor in value.terms])
            number = Int(terms, value.offset, value.low, value.high)
            born = value.born + self._shift if is_new else self._births.get(value.born) or tick()
            number.born = max(born, number.born)
            return number
        if not is_new:
            raise Unusual
        born = value.born + self._shift
        if isinstance(value, Atom):
            return Atom(self.copy(value.value), value.low, value.high, self.copy(value.limit), born)
        if type(value) not in STAGED:
            raise Unusual
        made = object.__new__(type(value))
        vars(made).update({name: self.copy(it) for name, it in attributes_of(value)}, born=born)
        return made

    def location(self, old: LocationAttr) -> LocationAttr:
        if (found := self._new.get(id(old))) is None:
            path, position = (old.desc.data, old.location) if type(old) is NameLoc else ("", old)
            if (renamed := self.paths.get(path, path)) == path:
                found = old
            else:
                found = NameLoc(StringAttr(renamed), position) if renamed else position
            self._new[id(old)] = found
        return cast(LocationAttr, found)

    def add_operations(self, recorded: Iterable[Operation], block: Block) -> None:
        """Add a copy of each operation to the block."""
        for old in recorded:
            if isinstance(old, (ops.CallOp, ops.CallOutOp)):
                raise Unusual
            operands = [self.copy(operand) for operand in old.operands]
            types = [result.type for result in old.results]
            new = new_operation(type(old), operands, types, dict(old.properties))
            new.attributes.update(old.attributes)
            new.location = self.location(old.location)
            block.add_op(new)
            self._new[id(old)] = new
            self._new.update(zip(map(id, old.results), new.results, strict=True))
            self.operations.append((old, new))
            for region in old.regions:
                inner = Block(arg_types=region.block.arg_types)
                self._new.update(zip(map(id, region.block.args), inner.args, strict=True))
                new.add_region(Region(inner))
                self.add_operations(region.block.ops, inner)
