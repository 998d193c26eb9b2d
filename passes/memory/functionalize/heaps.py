"""Memory with several owners, kept in lists that have one.

A tensor on a heap is named by a tensor of *addresses*, one for each element. An address is
the number of a flat storage times `_SPAN`, plus a position in it, so a view of the addresses
names the same view of the tensor. A list on a heap is named by an int, and holds only numbers:
any other item goes to a pool, and the list holds its place there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Attribute, Block, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import (
    INT,
    ListType,
    NumberType,
    TensorType,
    dims_of,
    tensor_type,
)
from tensorscript.passes.memory.functionalize import building
from tensorscript.passes.rewriter import conform

_SPAN = 2**36


@dataclass(frozen=True)
class Form:
    """How a value of some type is held: on a heap or not, and for a list, its items."""

    type: Attribute
    on_heap: bool = False
    item: "Form | None" = None

    @cached_property
    def is_plain(self) -> bool:
        return not self.on_heap and (self.item is None or self.item.is_plain)

    @cached_property
    def name_type(self) -> Attribute:
        """The type of what stands for the value."""
        if self.item is not None:
            return INT if self.on_heap else ListType(self.item.name_type)
        if isinstance(self.type, TensorType) and self.on_heap:
            return tensor_type(self.type.kind, "int64", self.type.dims)
        return self.type

    @property
    def has_pool(self) -> bool:
        return self.on_heap and not isinstance(self.item_form.name_type, NumberType)

    @property
    def item_form(self) -> "Form":
        assert self.item is not None
        return self.item

    @property
    def storage_type(self) -> Attribute:
        if isinstance(self.type, TensorType):
            return tensor_type("array", self.type.dtype, (None,))
        return ListType(INT if self.has_pool else self.item_form.name_type)


def _without_sizes(found: Attribute) -> Attribute:
    if isinstance(found, TensorType):
        return tensor_type("array", found.dtype, (None,) * found.rank)
    return ListType(_without_sizes(found.item)) if isinstance(found, ListType) else found


class Heaps:
    """One function's heaps and pools, by the type of what they hold."""

    def __init__(self, block: Block, *, is_entry: bool) -> None:
        self._block = block
        self._is_entry = is_entry
        self.by_type: dict[Attribute, SSAValue] = {}

    def of(self, held: Attribute) -> SSAValue:
        held = _without_sizes(held)
        if held not in self.by_type:
            self.by_type[held] = self._create(held)
            self.by_type[held].name_hint = "heap"
        return self.by_type[held]

    def _create(self, held: Attribute) -> SSAValue:
        if not self._is_entry:
            return self._block.insert_arg(ListType(held), len(self._block.args))
        assert self._block.first_op is not None
        build = Builder.before(self._block.first_op)
        # Empty tensors and undefined values point at the first entry.
        if isinstance(held, TensorType):
            first = build.value(ops.FullOp, 0, *[1] * held.rank, dtype=held.dtype)
        else:
            first = build.add(ops.ListOp, types=[held])[0]
        return build.add(ops.ListOp, first, types=[ListType(held)])[0]

    def add(self, build: Builder, held: Attribute, value: SSAValue) -> SSAValue:
        """Append a value, and give its place."""
        place = build.value(ops.LengthOp, self.of(held))
        build.add(ops.AppendOp, self.of(held), value)
        return place

    def allocate(self, build: Builder, form: Form, value: SSAValue) -> SSAValue:
        """The name for a new value."""
        if form.is_plain:
            return value
        if form.item is None:
            place = self.add(build, form.storage_type, building.flattened(build, value))
            start = building.index_tensor(build, build.value(ops.MulOp, place, _SPAN))
            addresses = build.value(ops.AddOp, building.positions_in(build, value), start)
            return conform(build, addresses, form.name_type)

        def stored(item: SSAValue) -> SSAValue:
            return self.stored_item(build, form, self.allocate(build, form.item_form, item))

        if form.has_pool or not form.item.is_plain:
            value = _map_list(build, value, stored, form.storage_type)
        return self.name_list(build, form, value)

    def load(self, build: Builder, form: Form, name: SSAValue) -> SSAValue:
        """The present value behind a name."""
        if form.is_plain:
            return name
        if form.item is None:
            place, positions = _split(build, name)
            storage = build.value(ops.GetOp, self.of(form.storage_type), place)
            return conform(build, build.value(ops.GatherOp, storage, positions, axis=0), form.type)

        def loaded(item: SSAValue) -> SSAValue:
            return self.load(build, form.item_form, self.item_name(build, form, item))

        items = self.stored_list(build, form, name)
        if form.has_pool or not form.item.is_plain:
            return _map_list(build, items, loaded, form.type)
        return items

    def store(
        self, build: Builder, form: Form, addresses: SSAValue, values: SSAValue, combine: str
    ) -> None:
        heap = self.of(form.storage_type)
        place, positions = _split(build, addresses)
        storage = build.value(ops.GetOp, heap, place)
        build.add(
            ops.SetOp,
            heap,
            place,
            building.scattered(build, storage, values, [positions], 0, combine),
        )

    def name_list(self, build: Builder, form: Form, stored: SSAValue) -> SSAValue:
        return self.add(build, form.storage_type, stored) if form.on_heap else stored

    def stored_list(self, build: Builder, form: Form, name: SSAValue) -> SSAValue:
        return build.value(ops.GetOp, self.of(form.storage_type), name) if form.on_heap else name

    def stored_item(self, build: Builder, form: Form, name: SSAValue) -> SSAValue:
        """What a list of this form holds for the item of this name."""
        return self.add(build, form.item_form.name_type, name) if form.has_pool else name

    def item_name(self, build: Builder, form: Form, stored: SSAValue) -> SSAValue:
        wanted = form.item_form.name_type
        name = build.value(ops.GetOp, self.of(wanted), stored) if form.has_pool else stored
        return conform(build, name, wanted) if isinstance(wanted, TensorType) else name


def _split(build: Builder, addresses: SSAValue) -> tuple[SSAValue, SSAValue]:
    """The place of the storage in its heap, and the positions in that storage."""
    highest = build.value(ops.MaxOp, _extreme(build, addresses, "max"), 0)
    place = build.value(ops.FloorDivOp, highest, _SPAN)
    start = building.index_tensor(build, build.value(ops.MulOp, place, _SPAN))
    return place, build.value(ops.SubOp, addresses, start)


def _extreme(build: Builder, tensor: SSAValue, combine: str) -> SSAValue:
    axes = tuple(range(len(dims_of(tensor))))
    found = build.value(ops.ReduceOp, tensor, axes=axes, combine=combine) if axes else tensor
    return build.value(ops.ItemOp, found)


def _map_list(
    build: Builder, items: SSAValue, function: Callable[[SSAValue], SSAValue], wanted: Attribute
) -> SSAValue:
    (result,) = build.add(ops.ListOp, types=[wanted])
    with build.each_item(items) as (_, item):
        build.add(ops.AppendOp, result, function(item))
    return result


def _steps(build: Builder, addresses: SSAValue, axis: int) -> tuple[SSAValue, SSAValue]:
    """The least and the greatest distance between neighbours along an axis."""
    size = build.size(addresses, axis)
    skipped = build.value(ops.MinOp, size, 1)
    length = build.value(ops.SubOp, size, skipped)
    later = build.value(ops.SliceOp, addresses, skipped, length, 1, axis=axis)
    earlier = build.value(ops.SliceOp, addresses, 0, length, 1, axis=axis)
    steps = build.value(ops.SubOp, later, earlier)
    return _extreme(build, steps, "min"), _extreme(build, steps, "max")


def _all(build: Builder, conditions: Sequence[SSAValue]) -> SSAValue:
    result = build.operand(True)
    for condition in conditions:
        result = build.value(ops.AndOp, result, condition)
    return result


def is_strided(build: Builder, addresses: SSAValue) -> SSAValue:
    """Whether strides can express these addresses."""
    ranges = [_steps(build, addresses, axis) for axis in range(len(dims_of(addresses)))]
    return _all(build, [build.value(ops.LeOp, most, least) for least, most in ranges])


def is_contiguous(build: Builder, addresses: SSAValue) -> SSAValue:
    least, most = _steps(build, building.flattened(build, addresses), 0)
    return _all(build, [build.value(ops.LeOp, 1, least), build.value(ops.LeOp, most, 1)])
