"""Takes values apart into SSA values by a spec, and builds them again."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from xdsl.ir import Attribute, Block, SSAValue

from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.joins.value_specs import (
    Describer,
    instance_fields,
    parts_of,
    settled,
)
from tensorscript.frontend.core.objects import set_order
from tensorscript.frontend.core.state import heap, restarts
from tensorscript.frontend.core.state.session import require_shallow, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    CROSSING_BUNDLES,
    DEAD,
    UNBOUND,
    Boxed,
    Bundle,
    Complex,
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    Opaque,
    Range,
    RunTimeDict,
    Text,
    Union,
    Value,
    expect,
    tuple_like,
)
from tensorscript.frontend.staging.exceptions import NeedsStatic, Restart
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.memory_notes import passed_value
from tensorscript.frontend.staging.numbers import (
    Bool,
    Int,
    IntLike,
    assume,
    is_number,
    number_of,
    operand,
)
from tensorscript.frontend.staging.sizes import TORCH_SIZE, Size
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor
from tensorscript.frontend.staging.wide import long_of, long_parts
from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.graph import leaf_type
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import encode_text
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.types import NumberType

# None stands for a leaf that is undefined.
Leaves = list[SSAValue | None]
# The run-time form of a field or of a container's content.
Shared = TypeVar("Shared", Boxed, RunTimeList, RunTimeDict)
# Whether a library call is under way that could be compiled once for each type of an argument.
SPLITTABLE = ContextVar("splittable", default=False)


def leaf_types(spec: Spec) -> list[Attribute]:
    def unnamed(leaf: Spec) -> Spec:
        return settled(leaf, stored=True) if isinstance(leaf, specs.Tensor) else leaf

    return [leaf_type(unnamed(leaf)) for leaf in spec.leaves]


def defined(leaves: Leaves, types: Sequence[Attribute]) -> list[SSAValue]:
    builder = stage().builder
    pairs = zip(leaves, types, strict=True)
    return [builder.undefined(wanted) if leaf is None else leaf for leaf, wanted in pairs]


def codes_of(text: str | Text) -> Tensor:
    return (
        text.codes if isinstance(text, Text) else Tensor(stage().builder.array(encode_text(text)))
    )


def holds(spec: Spec, other: Spec) -> bool:
    return other.is_subtype_of(spec)


def choose(
    condition: Bool, chosen: Leaves, otherwise: Leaves, types: Sequence[Attribute]
) -> Leaves:
    """Leaf by leaf, `chosen if condition else otherwise`."""
    builder = stage().builder
    found: Leaves = []
    for a, b, wanted in zip(chosen, otherwise, types, strict=True):
        if a is None or b is None or a is b:
            found.append(b if a is None else a)
        elif isinstance(wanted, NumberType):
            found.append(stage().pure(ops.WhereOp, condition.value, a, b))
        else:
            blocks = [Block([ops.YieldOp.of([leaf])]) for leaf in (a, b)]
            found += builder.add(ops.IfOp, condition.value, types=[wanted], blocks=blocks)
    return found


class Flattener(Describer):
    """Takes values apart into leaves, by a spec. `moved` lists the objects that it took apart.

    `converted` lists the heap locations that it changed to their run-time form. A spec from
    before that may be out of date, and then so are the leaves: describe and flatten again.
    """

    def __init__(self, since: int = 0) -> None:
        super().__init__(since)
        self.moved: list[HeapObject] = []
        self.converted: list[heap.Location] = []

    def share_moved(self) -> None:
        """Mark the `moved` objects as shared, since their leaves may be rebuilt many times."""
        for target in self.moved:
            target.was_moved = True
            identity.mark_shared(target.origin)

    def flatten(self, value: Value, spec: Spec) -> Leaves:
        value = heap.resolve(value)
        is_outdated = isinstance(value, Boxed) and not isinstance(spec, specs.Cell)
        if value is DEAD or is_outdated or isinstance(spec, specs.Constant | specs.Never):
            return [None] * len(spec.leaves)
        if isinstance(spec, specs.Union) and not isinstance(value, Union):
            return self._tagged(value, spec)
        if isinstance(value, Union):
            return self._retagged(value, spec)
        match spec:
            case specs.Number() if is_number(value):
                return [operand(value)]
            case specs.Tensor() | specs.Opaque() if isinstance(value, Tensor | Opaque):
                return [passed_value(value) if isinstance(value, Tensor) else value.value]
            case specs.Text() if isinstance(value, str | Text):
                return [codes_of(value).value]
            case specs.Complex() if isinstance(value, complex | Complex):
                return [operand(value.real), operand(value.imag)]
            case specs.Tuple() if spec == specs.LONG and isinstance(value, int | Int):
                return list(map(operand, long_parts(value)))
            case specs.Tuple() if isinstance(value, ComplexTensor):
                return [part.value for part in value.parts()]
            case specs.Tuple():
                return self._each(parts_of(value) or (), spec.items)
            case specs.List() if isinstance(value, tuple):
                return list(self._filled(spec, value).columns)
            case specs.Cell():
                return list(self._boxed(value, spec).box.columns)
        assert isinstance(value, HeapObject), f"{spec} does not hold a {type(value).__name__}"
        return self.flatten_object(value, spec, move=True)

    def _each(self, values: Iterable[Value], parts: Sequence[Spec]) -> Leaves:
        return [leaf for pair in zip(values, parts, strict=True) for leaf in self.flatten(*pair)]

    def _tagged(self, value: Value, spec: specs.Union) -> Leaves:
        own = self.describe(value)
        fitting = (tag for tag, option in enumerate(spec.options) if holds(option, own))
        tag = spec.options.index(own) if own in spec.options else next(fitting, None)
        if tag is None:
            assert self.converted, f"{spec} does not hold {own}"
            return [None] * len(spec.leaves)
        leaves: Leaves = [operand(tag)]
        for position, option in enumerate(spec.options):
            leaves += self.flatten(value if position == tag else DEAD, option)
        return leaves

    def _retagged(self, union: Union, spec: Spec) -> Leaves:
        if isinstance(spec, specs.Union) and specs.Constant(union) in spec.options:
            return self._tagged(union, spec)
        types = leaf_types(spec)
        rows = {tag: self.flatten(v, spec) for tag, v in heap.live_options(union).items()}
        same_tags = isinstance(spec, specs.Union) and all(
            row[0] is not None and ops.constant_number(row[0]) == tag for tag, row in rows.items()
        )
        for row in rows.values() if same_tags else ():
            row[0] = union.tag.value
        _, leaves = rows.popitem()
        for tag, row in rows.items():
            test = union.tag == tag
            if isinstance(test, Bool):
                leaves = choose(test, row, leaves, types)
            elif test:
                leaves = row
        return leaves

    def flatten_object(self, target: HeapObject, spec: Spec, *, move: bool) -> Leaves:
        assert isinstance(spec, specs.Mutable), f"{spec} does not hold a {target.cls.__name__}"
        identity.unite(spec.origin, target.origin)
        if isinstance(spec, specs.List):
            return list(self.materialise_list(target, spec).columns)
        if isinstance(spec, specs.Dict):
            table = self.materialise_dict(target, spec)
            parts = table.keys, table.values, table.holes, table.index
            return [column for part in parts for column in part.columns]
        assert isinstance(spec, specs.Record)
        if move:
            self.moved.append(target)
        if not isinstance(target, Instance):
            content = heap.read(target, CONTENT)
            if isinstance(content, RunTimeList | RunTimeDict):
                return [None] * len(spec.leaves)
            assert isinstance(content, tuple | dict)
            return self._each(
                content.values() if isinstance(content, dict) else content, spec.fields
            )
        values = instance_fields(target)
        for key, field in zip(spec.keys, spec.fields, strict=True):
            if isinstance(field, specs.Cell) and not isinstance(values.get(key), Boxed):
                values[key] = self._convert(
                    target, key, self._boxed(values.get(key, UNBOUND), field)
                )
        return self._each([values[key] for key in spec.keys], spec.fields)

    def _convert(self, target: HeapObject, key: str, value: Shared) -> Shared:
        identity.note_conversion(target, key)
        heap.write(target, key, value)
        self.converted.append((target, key))
        return value

    def _filled(self, spec: specs.List, values: Sequence[Value]) -> RunTimeList:
        items = RunTimeList(spec, ())
        rows = [self.row(items, value) for value in values]
        builder = stage().builder
        made = [
            builder.add(ops.ListOp, *(row[i] for row in rows), types=[column])[0]
            for i, column in enumerate(leaf_types(spec))
        ]
        return RunTimeList(spec, tuple(made))

    def row(self, items: RunTimeList, value: Value) -> list[SSAValue]:
        """What each column of the list stores for the value."""
        try:
            _, leaves = stored_leaves(value, partial(self._item_spec, items), self.converted)
        except Restart as lesson:
            if session().scout is None or lesson.origin != items.spec.origin:
                raise
            restarts.restart_or_scout(lesson.origin)
            leaves = defined([None] * len(items.item.leaves), leaf_types(items.item))
        return leaves or [operand(False)]

    def _item_spec(self, items: RunTimeList, own: Spec) -> Spec:
        if not holds(items.item, own):
            session().speculation.widen(items.spec.origin, specs.join(items.item, own))
        return items.item

    def _matching(self, items: RunTimeList, item: Spec, origin: Hashable) -> RunTimeList:
        """A list that exists cannot change its layout, so it has to be made with this one."""
        if items.item != item:
            # Both ends learn the same layout, down to the order of a union's options.
            speculation, common = session().speculation, specs.join(item, items.item)
            speculation.items[origin] = speculation.items[items.spec.origin] = common
            require_shallow(common)
            raise Restart(None)
        return items

    def _boxed(self, value: Value, spec: specs.Cell) -> Boxed:
        if isinstance(value, Boxed):
            return Boxed(self._matching(value.box, spec.item, spec.origin))
        return Boxed(self._filled(specs.List(spec.item, origin=spec.origin), [value]))

    def materialise_list(self, target: HeapObject, spec: specs.List) -> RunTimeList:
        content = heap.read(target, CONTENT)
        if isinstance(content, RunTimeList):
            return self._matching(content, spec.item, spec.origin)
        return self._convert(target, CONTENT, self._filled(spec, expect(tuple, content)))

    def materialise_dict(self, target: HeapObject, spec: specs.Dict) -> RunTimeDict:
        content = heap.read(target, CONTENT)
        if isinstance(content, RunTimeDict):
            self._matching(content.keys, spec.key, (spec.origin, 0))
            self._matching(content.values, spec.value, (spec.origin, 1))
            return content
        assert isinstance(content, dict)
        if SPLITTABLE.get() and all(type(key) is str for key in content):
            # A library's options. At run time they would take every object in them along.
            raise NeedsStatic("which keys this dict has")
        layout = set_order.run_time_layout(content)
        columns: list[Sequence[Value]] = [[*content], [*content.values()], layout, []]
        lists = zip(_dict_lists(spec), columns, strict=True)
        table = RunTimeDict(spec, *(self._filled(part, values) for part, values in lists))
        return self._convert(target, CONTENT, table)


def stored_leaves(
    value: Value,
    layout: Callable[[Spec], Spec] = lambda own: own,
    converted: list[heap.Location] | None = None,
) -> tuple[Spec, list[SSAValue]]:
    """The spec and leaves of a value that goes into a list, to a callee or to the caller.

    `layout` chooses the spec from the value's own. Conversions are added to `converted`.
    """
    while True:
        flattener = Flattener()
        spec = layout(settled(flattener.describe(value), stored=True))
        leaves = flattener.flatten(value, spec)
        if not flattener.converted:
            flattener.share_moved()
            return spec, defined(leaves, leaf_types(spec))
        if converted is not None:
            converted += flattener.converted


def _dict_lists(spec: specs.Dict) -> list[specs.List]:
    items = enumerate((spec.key, spec.value, specs.INT, specs.INT))
    return [specs.List(item, origin=(spec.origin, part)) for part, item in items]


def rebuild(spec: Spec, leaves: Iterator[SSAValue], *, shared: bool = False) -> Value:
    """The value with the next leaves. Its objects are `shared` if the leaves' owner keeps them."""

    def each(parts: Sequence[Spec]) -> list[Value]:
        return [rebuild(part, leaves, shared=shared) for part in parts]

    def run_time_list(found: specs.List) -> RunTimeList:
        return RunTimeList(found, tuple(next(leaves) for _ in found.leaves))

    match spec:
        case specs.Never():
            return DEAD
        case specs.Constant():
            return spec.value
        case specs.Number():
            return number_of(next(leaves))
        case specs.Complex():
            return Complex(number_of(next(leaves)), number_of(next(leaves)))
        case specs.Text():
            return Text(Tensor(next(leaves)))
        case specs.Opaque():
            return Opaque(next(leaves), spec.cls)
        case specs.Tensor():
            named = [session().sizes.get(d) if isinstance(d, str) else None for d in spec.dims]
            return Tensor(next(leaves), [_as_size(size) for size in named], spec.kind)
        case specs.Union():
            tag, options = number_of(next(leaves), 0, len(spec.options) - 1), each(spec.options)
            return Union(tag, tuple(options)) if isinstance(tag, Int) else options[tag]
        case specs.Tuple() if spec == specs.LONG:
            return long_of(number_of(next(leaves)), number_of(next(leaves)))
        case specs.Tuple() if spec.cls == specs.COMPLEX_TENSOR:
            return ComplexTensor(*(expect(Tensor, part) for part in each(spec.items)))
        case specs.Tuple():
            return _group(spec, each(spec.items))
        case specs.Cell():
            return Boxed(run_time_list(specs.List(spec.item, origin=spec.origin)))
        case specs.List():
            return _object(ListObject, spec, {CONTENT: run_time_list(spec)})
        case specs.Dict():
            table = RunTimeDict(spec, *map(run_time_list, _dict_lists(spec)))
            return _object(DictObject, spec, {CONTENT: table})
    assert isinstance(spec, specs.Record)
    if shared:
        identity.mark_shared(spec.origin)
    fields = dict(zip(spec.keys, each(spec.fields), strict=True))
    if spec.container == "object":
        return _object(Instance, spec, fields)
    if spec.container == "list":
        return _object(ListObject, spec, {CONTENT: tuple(fields.values())})
    return _object(DictObject, spec, {CONTENT: fields})


def _as_size(size: Int | None) -> IntLike | None:
    """A named size without the bounds that only some path knew."""
    return None if size is None else assume(Int(size.terms, size.offset), 0, SIZE_MAX)


def _object(
    kind: type[HeapObject], spec: specs.List | specs.Dict | specs.Record, fields: dict[str, Value]
) -> HeapObject:
    cls = spec.cls.resolve()
    assert cls is not None
    return kind(cls, spec.origin, fields, is_copy=True)


def _group(spec: specs.Tuple, items: list[Value]) -> Value:
    cls = Size if spec.cls == TORCH_SIZE else CROSSING_BUNDLES.get(spec.cls) or spec.cls.resolve()
    assert cls is not None
    if cls is Range and len(known := [item for item in items if isinstance(item, int)]) == 3:
        return range(*known)
    return cls(*items) if issubclass(cls, Bundle | slice) else tuple_like(cls, items)
