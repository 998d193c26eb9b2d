"""Finds the spec under which a value passes through a join, or is stored in a run-time list."""

import types
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from tensorscript.frontend.core.objects import set_order
from tensorscript.frontend.core.state import heap, id_keys
from tensorscript.frontend.core.state.session import NESTS_FOR_EVER, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    DEAD,
    UNBOUND,
    Boxed,
    Bundle,
    Closure,
    Complex,
    HeapObject,
    Instance,
    Opaque,
    RunTimeDict,
    Union,
    Unusable,
    Value,
    python_type,
)
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Int, IntLike, Staged
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.staging.wide import Long
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.inference import tuple_fields
from tensorscript.ir.signature.marshal import tuple_items
from tensorscript.ir.signature.specs import Spec

_CYCLIC = Unusable(
    "this object refers to itself, and cannot pass through a loop, a branch or a list",
    "Keep such objects in a list, and refer to them by their index in it.",
)


class Indescribable(CompileError):
    """The refusal of a value that no spec can describe."""

    def __init__(self, unusable: Unusable) -> None:
        super().__init__(unusable.reason, unusable.hint)
        self.unusable = unusable


def parts_of(value: Value) -> tuple[Value, ...] | None:
    """The members of an immutable group."""
    if isinstance(value, Bundle):
        return value.parts()
    return tuple_items(value) if isinstance(value, tuple | slice | range) else None


def instance_fields(target: Instance) -> dict[str, Value]:
    """The attributes that are set, and those that other references to the object may set."""
    shared = session().speculation.by_reference
    late = [k[1] for k in shared if type(k) is tuple and len(k) == 2 and k[0] == target.origin]
    found = {key: heap.read(target, key) for key in (*target.initial, *late)}
    return {key: value for key, value in found.items() if value is not UNBOUND or key in late}


class Describer:
    """Finds the spec of an evaluator's value.

    What was born before `since` is visible beyond the join, so it may stay a constant.
    """

    def __init__(self, since: int = 0) -> None:
        self.since = since
        self._open: list[HeapObject] = []

    def describe(self, value: Value) -> Spec:
        value = heap.resolve(value)
        if value is DEAD:
            return specs.NEVER
        if isinstance(value, Unusable):
            raise Indescribable(value)
        if isinstance(value, Complex):
            return specs.COMPLEX
        if (parts := parts_of(value)) is not None:
            cls = python_type(value) if isinstance(value, tuple) else type(value)
            ref = getattr(value, "CROSSES_AS", None) or ClassRef.of(cls)
            if isinstance(value, Closure):
                # Closures join part by part only if they run the same code.
                ref = ClassRef(f"{ref.path}[{id(value.definition)}]", cls)
            names = tuple_fields(cls) if isinstance(value, tuple) else ()
            return specs.Tuple(tuple(map(self.describe, parts)), ref, names)
        if isinstance(value, Boxed):
            return specs.Cell(value.box.item, origin=value.box.spec.origin)
        if not isinstance(value, Staged | HeapObject):
            return specs.Constant(value)
        if value.born >= self.since:
            return self._general(value)
        if isinstance(value, HeapObject) and session().outside.owns(value):
            # There are only so many of these, so a tag can follow a walk through them.
            return specs.Constant(value)
        try:
            return specs.Constant(value, self._general(value))
        except Indescribable:
            return specs.Constant(value)

    def _general(self, value: Staged | HeapObject) -> Spec:
        if isinstance(value, Tensor):
            dims = tuple(map(self._dim, value.shape))
            return specs.in_parts(specs.Tensor(value.kind, value.dtype, dims))
        if isinstance(value, Union):
            return specs.join_all(map(self.describe, heap.live_options(value).values()))
        if isinstance(value, Opaque):
            return specs.Opaque(value.cls)
        if isinstance(value, HeapObject):
            return self.describe_object(value)
        return specs.LONG if isinstance(value, Long) else specs.SCALARS[python_type(value)]

    def _dim(self, size: IntLike) -> int | str | None:
        if not isinstance(size, Int):
            return int(size)
        if any(atom.born >= self.since for atom, _ in size.terms):
            return None
        name = "%" + "+".join(f"{factor}*{atom.born}" for atom, factor in size.terms)
        name += f"+{size.offset}"
        session().sizes[name] = size
        return name

    def describe_object(self, target: HeapObject) -> Spec:
        if target in self._open:
            ring = tuple(member.origin for member in self._open[self._open.index(target) :])
            if not self.since:
                session().speculation.pool(ring)
            raise Indescribable(replace(_CYCLIC, ring_origins=ring))
        self._open.append(target)
        try:
            return self._structure(target)
        finally:
            self._open.pop()

    def _structure(self, target: HeapObject) -> Spec:
        ref = ClassRef.of(target.cls)
        if isinstance(target, Instance):
            fields = instance_fields(target)
            described = tuple(map(self.describe, fields.values()))
            return specs.Record(ref, "object", tuple(fields), described, origin=target.origin)
        id_keys.note_shown(content := heap.read(target, CONTENT))
        if isinstance(content, RunTimeList | RunTimeDict):
            return replace(content.spec, cls=ref)
        if isinstance(content, tuple):
            items = tuple(map(self.describe, content))
            return specs.Record(ref, "list", tuple(range(len(items))), items, origin=target.origin)
        assert isinstance(content, dict)
        values = tuple(map(self.describe, content.values()))
        table = specs.Record(ref, "dict", tuple(content), values, origin=target.origin)
        return specs.as_growable(table) if set_order.has_history(content) else table


def settled(spec: Spec, *, stored: bool = False, enclosing: tuple[Hashable, ...] = ()) -> Spec:
    """The spec, widened by what the speculation has learned.

    What is `stored` in a list has no constant parts.
    """

    def item(found: Spec, origin: Hashable) -> Spec:
        learned = session().speculation.items.get(origin, specs.NEVER)
        if origin in enclosing and learned != specs.NEVER:
            session().speculation.pool(
                [getattr(part, "origin", None) for part in specs.walk(learned)]
            )
            raise CompileError(*NESTS_FOR_EVER)
        inside = partial(settled, stored=True, enclosing=(*enclosing, origin))
        return inside(specs.join(learned, inside(found)))

    def each(parts: tuple[Spec, ...]) -> tuple[Spec, ...]:
        return tuple(settled(part, stored=stored, enclosing=enclosing) for part in parts)

    match spec:
        case specs.Constant() if stored:
            wider = specs.widened(spec)
            if wider is spec and isinstance(spec.value, HeapObject):
                wider = Describer().describe(spec.value)
            return spec if wider is spec else settled(wider, stored=True, enclosing=enclosing)
        case specs.Tensor() if stored:
            return replace(spec, dims=tuple(d if isinstance(d, int) else None for d in spec.dims))
        case specs.Tuple():
            return replace(spec, items=each(spec.items))
        case specs.Union():
            return specs.join_all(each(spec.options)) if stored else specs.Union(each(spec.options))
        case specs.List() | specs.Cell():
            origin = spec.origin or session().site()
            return replace(spec, item=item(spec.item, origin), origin=origin)
        case specs.Dict():
            key, value = item(spec.key, (spec.origin, 0)), item(spec.value, (spec.origin, 1))
            return replace(spec, key=key, value=value)
        case specs.Record() if spec.container == "object":
            return replace(spec, fields=each(_with_shared_fields(spec)))
        case specs.Record() if spec.origin in session().speculation.by_reference:
            return settled(specs.as_growable(spec), enclosing=enclosing)
        case specs.Record():
            return replace(spec, fields=each(spec.fields))
    return spec


def _with_shared_fields(spec: specs.Record) -> tuple[Spec, ...]:
    return tuple(
        specs.Cell(specs.content_of(field), origin=(spec.origin, key))
        if (spec.origin, key) in session().speculation.by_reference
        else field
        for key, field in zip(spec.keys, spec.fields, strict=True)
    )


def with_origins(spec: Spec, origin: Hashable) -> Spec:
    """Name each mutable part of a spec that comes from outside, after its position."""

    def each(parts: tuple[Spec, ...]) -> tuple[Spec, ...]:
        return tuple(with_origins(part, (origin, "part", i)) for i, part in enumerate(parts))

    match spec:
        case specs.Tuple():
            return replace(spec, items=each(spec.items))
        case specs.Union():
            return specs.Union(each(spec.options))
        case specs.List() | specs.Cell():
            return replace(spec, item=each((spec.item,))[0], origin=origin)
        case specs.Dict():
            key, value = each((spec.key, spec.value))
            return replace(spec, key=key, value=value, origin=origin)
        case specs.Record():
            own = instance_origin(spec.cls.live) if spec.container == "object" else origin
            return replace(spec, fields=each(spec.fields), origin=own)
    return spec


def instance_origin(cls: type | None) -> Hashable:
    """Objects of one class share their layout. Classes that hold anything go by their site."""
    return session().site() if cls is types.SimpleNamespace else cls
