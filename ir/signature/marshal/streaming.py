"""Keeps a stream's leaves in step with the caller's objects, from one item to the next."""

import itertools
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.objects import wrapped_containers
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.marshal.values import is_torch_tensor, object_fields
from tensorscript.ir.signature.specs import Spec

# So few identities are looked over after each step. More wait until their number has doubled.
_FEW = 32
_Mutable = specs.Record | specs.List | specs.Dict


class Changed(Exception):
    """The caller has changed something that the suspended call cannot read again."""

    def __init__(self, what: str) -> None:
        self.what = what


@dataclass(eq=False)
class _Shared:
    """A container, or an object with cells, that both the caller and the call can change."""

    spec: _Mutable
    value: Any
    leaves: list[Any]
    # What the caller's value and the leaves held when they last agreed. A record has it by key.
    seen: Any = None
    before: list[Any] = field(default_factory=list)


def _is_same(old: Sequence[Any], new: Sequence[Any]) -> bool:
    def is_equal(a: Any, b: Any) -> bool:
        return a is b or (type(a) is type(b) and type(a) in specs.SCALARS and a == b)

    return len(old) == len(new) and (
        all(map(operator.is_, old, new)) or all(map(is_equal, old, new))
    )


def _layout_of(array: Any) -> tuple[Any, ...]:
    """What an array or a tensor may change about itself, apart from its elements."""
    if isinstance(array, np.ndarray):
        return array.shape, array.strides, array.dtype
    return array.shape, array.stride(), array.data_ptr()


def _is_plain_list(spec: Spec, value: Any) -> bool:
    """Whether `==` can tell if it has changed, which is many times quicker than a loop."""
    return type(value) is list and isinstance(getattr(spec, "item", 0), specs.Number | specs.Text)


def _fields(spec: specs.Record, value: Any) -> dict[Any, Any]:
    if spec.container == "object":
        return object_fields(value)
    return dict(enumerate(value) if spec.container == "list" else value.items())


def _spans(spec: specs.Record) -> Iterator[tuple[Any, Spec, slice]]:
    """Each field's key, spec and place among the record's leaves."""
    start = 0
    for key, part in zip(spec.keys, spec.fields, strict=True):
        yield key, part, slice(start, start := start + len(part.leaves))


def _has_cells(spec: specs.Record) -> bool:
    return any(isinstance(part, specs.Cell) for part in spec.fields)


class StreamMarshal(Marshal):
    """A `Marshal` that serves all the steps of one stream.

    Between two steps the caller may change an argument, the state, or an item. So `read_again`
    comes before each step, as `write_back` comes after it.
    """

    # A context around each step, in which the state's dict is up to date.
    turn: Callable[[], AbstractContextManager[None]] = staticmethod(nullcontext)
    # The ids of the lists that the step has changed, or None for any.
    changed: Collection[int] | None = None
    # The spec of a step's pair of a result and an item, and which of the two it has given.
    step_spec: specs.Tuple | None = None
    taken: int | None = None

    def __init__(self, *, arrays_for_tensors: bool = False) -> None:
        super().__init__(arrays_for_tensors=arrays_for_tensors)
        self._shared: dict[tuple[int, Spec], _Shared] = {}
        self._shared_ids: set[int] = set()
        self._record_classes: set[type] = set()
        self._depth = 0
        # The arguments and the state, each with what it holds by value.
        self._roots: list[tuple[Any, list[Any]]] = []
        # By the id of a leaf: that leaf, the caller's array or tensor, and its layout.
        self._layouts: dict[int, tuple[Any, Any, tuple[Any, ...]]] = {}
        self._members: dict[int, list[Any]] = {}
        # The lengths of the tables when the call began. Those entries stay to the end.
        self._lasting: tuple[int, ...] = ()
        self._next_sweep = 0

    def flatten(self, spec: Spec, value: Any) -> list[Any]:
        is_new = isinstance(spec, _Mutable) and (id(value), spec) not in self._flattened
        self._depth += 1
        try:
            leaves = super().flatten(spec, value)
        finally:
            self._depth -= 1
        if is_new:
            assert isinstance(spec, _Mutable)
            self._note(spec, value, leaves)
        if not (self._depth or self._lasting):
            held = self._held_by_value(value)
            self._roots += [(value, held)] if len(held) > 1 else ()
        return leaves

    def _array(self, spec: specs.Tensor, value: Any) -> NDArray[Any]:
        self._note_layout(leaf := super()._array(spec, value), value)
        return leaf

    def _tensor(self, spec: specs.Tensor, array: NDArray[Any]) -> Any:
        self._note_layout(array, value := super()._tensor(spec, array))
        return value

    def _note_layout(self, leaf: Any, value: Any) -> None:
        if id(leaf) not in self._layouts and (type(value) is np.ndarray or is_torch_tensor(value)):
            self._layouts[id(leaf)] = leaf, value, _layout_of(value)

    def _require_same_layouts(self, holds: Callable[[Any], bool]) -> None:
        for leaf, value, layout in self._layouts.values():
            if _layout_of(value) != layout:
                parts = (
                    it for found in self._complexes.values() if found[0] is leaf for it in found
                )
                if holds(leaf) or any(map(holds, parts)):
                    raise Changed("the shape or the memory of a tensor that it holds")
        value = None
        # A tensor that only this table and `_originals` hold cannot change, so a history is cheap.
        for key in self._later(self._layouts, self._lasting[5]):
            if key in self._originals and sys.getrefcount(self._layouts[key][1]) == 3:
                del self._layouts[key]

    def _scalar(self, spec: Spec, value: Any) -> list[Any]:
        # Native code counts its references only to arrays that may be written.
        leaves = super()._scalar(spec, value)
        return [leaves[0].copy()] if spec == specs.TEXT else leaves

    def rebuild(self, spec: Spec, leaves: Iterator[Any]) -> Any:
        if spec is self.step_spec:
            if self.taken is None:
                return None
            skipped = len(spec.items[0].leaves) * self.taken
            return self.rebuild(spec.items[self.taken], itertools.islice(leaves, skipped, None))
        if not isinstance(spec, _Mutable):
            return super().rebuild(spec, leaves)
        mine = [next(leaves) for _ in spec.leaves]
        made = super().rebuild(spec, iter(mine))
        if id(made) not in self._shared_ids and not isinstance(made, tuple | frozenset):
            if isinstance(spec, specs.Record) and wrapped_containers.is_wrapped(type(made)):
                parts = {key: self.rebuild(it, iter(mine[at])) for key, it, at in _spans(spec)}
                self._wrapped.append((made, SimpleNamespace(**parts)))
            self._flattened[id(made), spec] = mine
            self._note(spec, made, mine)
        return made

    def _note(self, spec: _Mutable, value: Any, leaves: list[Any]) -> None:
        key, holder = (id(value), spec), value
        if isinstance(spec, specs.Record):
            self._record_classes.add(type(value))
            if wrapped_containers.is_wrapped(type(value)):
                holder = next(it for whole, it in reversed(self._wrapped) if whole is value)
                self._members[id(value)] = _all_members(value)
            elif not _has_cells(spec):
                # It is read again with whatever holds it.
                del self._flattened[key]
                return
        self._shared[key] = shared = _Shared(spec, holder, leaves)
        self._shared_ids.add(id(value))
        self._agree(shared)

    def _held_by_value(self, value: Any) -> list[Any]:
        """The value and all that it holds, up to the containers and objects that are shared."""
        found, seen = [value], set()
        for it in found:
            if type(it) in specs.SCALARS or id(it) in self._shared_ids or id(it) in seen:
                continue
            seen.add(id(it))
            if isinstance(it, tuple) or (isinstance(it, list) and type(it) in self._record_classes):
                found += it
            elif type(it) in self._record_classes:
                fields = it if isinstance(it, dict) else object_fields(it)
                found += (*fields, *fields.values())
        return found

    def _look_at(self, shared: _Shared) -> Any:
        spec, value = shared.spec, shared.value
        if isinstance(spec, specs.Record):
            return {key: self._held_by_value(it) for key, it in _fields(spec, value).items()}
        if _is_plain_list(spec, value):
            return value.copy()
        items = (*value, *value.values()) if isinstance(value, dict) else tuple(value)
        return self._held_by_value(items)[1:]

    def _agree(self, shared: _Shared) -> None:
        shared.seen = self._look_at(shared)
        shared.before = [it.copy() if isinstance(it, list) else it for it in shared.leaves]

    def begin(self) -> None:
        """Note that the arguments have been flattened."""
        self._lasting = tuple(map(len, self._tables()))
        self.may_pass_back, self.differentiator = False, None

    def _tables(self) -> tuple[dict[Any, Any], ...]:
        return (
            self._shared,
            self._complexes,
            self.tensors,
            self._originals,
            self._on_new,
            self._layouts,
        )

    def read_again(self, holds: Callable[[Any], bool], unread: Collection[str]) -> list[list[Any]]:
        """Bring the leaves up to date, and give the lists among them that this has changed.

        It raises `Mismatch` or `Changed` where it cannot, as for the `unread` entries of the state.
        """
        for value, seen in self._roots:
            if not _is_same(seen, self._held_by_value(value)):
                raise Changed(f"a {type(value).__name__} among its arguments or its state")
        self._require_same_layouts(holds)
        for whole, holder in self._wrapped:
            if not _is_same(self._members[id(whole)], members := _all_members(whole)):
                self._members[id(whole)] = members
                _refill_holder(holder, whole)
        edited: list[list[Any]] = []
        for shared in list(self._shared.values()):
            if _is_plain_list(shared.spec, shared.value) and _is_equal(shared.value, shared.seen):
                continue
            if not any(map(holds, shared.leaves)):
                continue
            if isinstance(shared.spec, specs.Record):
                edited += self._read_cells(shared, shared.spec, unread)
            elif not _is_same(shared.seen, self._look_at(shared)):
                edited += _refilled(shared.leaves, self._mutable(shared.spec, shared.value))
                self._agree(shared)
        for whole, real, imag in self._split_complexes():
            real[...], imag[...] = whole.real, whole.imag
        self.generators.read_back()
        return edited

    def _read_cells(
        self, shared: _Shared, spec: specs.Record, unread: Collection[str]
    ) -> list[list[Any]]:
        now, fields, edited = self._look_at(shared), None, []
        if now.keys() != shared.seen.keys():
            raise Changed(f"which entries or attributes a {spec.cls.name} has")
        for key, part, at in _spans(spec):
            if _is_same(shared.seen[key], now[key]):
                continue
            if not isinstance(part, specs.Cell) or key in unread:
                raise Changed(repr(key))
            fields = fields or _fields(spec, shared.value)
            found = self._at(part.item, fields[key], f".{key}") or [False]
            edited += _refilled(shared.leaves[at], [[leaf] for leaf in found])
        if edited:
            self._agree(shared)
        return edited

    def _split_complexes(self) -> list[tuple[Any, ...]]:
        """The complex items that are copies, since the call holds their parts apart."""
        later = self._later(self._complexes, self._lasting[1]) if self._complexes else ()
        found = (self._complexes[key] for key in later)
        return [
            it for it in found if it[1].flags.writeable and not np.may_share_memory(it[0], it[1])
        ]

    def write_back(self) -> None:
        changed = self.changed
        touched = [
            it
            for it in self._shared.values()
            if changed is None or (changed and any(id(leaf) in changed for leaf in it.leaves))
        ]
        self._containers, self._cells = [], []
        for it in touched:
            if isinstance(spec := it.spec, specs.Record):
                cells = (found for found in _spans(spec) if isinstance(found[1], specs.Cell))
                self._cells += [
                    (spec, it.value, key, specs.content_of(cell), it.leaves[at], it.before[at])
                    for key, cell, at in cells
                ]
            else:
                self._containers.append((spec, it.value, it.leaves, it.before))
        super().write_back()
        for it in touched:
            self._agree(it)
        self._members = {id(whole): _all_members(whole) for whole, _ in self._wrapped}
        for whole, real, imag in self._split_complexes():
            whole.real, whole.imag = real, imag
        self.generators.write_out()

    def later_tensors(self) -> list[Any]:
        """The PyTorch tensors that have crossed since the call began, and that it may hold."""
        found = (self._originals[key][1] for key in self._later(self._originals, self._lasting[3]))
        return list(filter(is_torch_tensor, found))

    @staticmethod
    def _later(table: dict[Any, Any], lasting: int) -> list[Any]:
        return list(itertools.islice(reversed(table), max(len(table) - lasting, 0)))

    def sweep(self, holds: Callable[[Any], bool]) -> None:
        """Forget the values that the call no longer holds, so that they can be freed."""
        tables = self._tables()
        count = sum(map(len, tables)) - sum(self._lasting)
        if not count or _FEW < count < self._next_sweep:
            return
        shared, complexes, *by_leaf = map(self._later, tables, self._lasting)
        for key in shared:
            if not any(map(holds, self._shared[key].leaves)):
                holder = self._shared.pop(key).value
                del self._flattened[key]
                self._shared_ids.discard(key[0])
                self._wrapped = [it for it in self._wrapped if it[1] is not holder]
        for key in complexes:
            if not any(map(holds, self._complexes[key][1:])):
                del self._complexes[key]
        wholes = {id(it[0]) for it in self._complexes.values()}
        for table, keys in zip(tables[2:], by_leaf, strict=True):
            for key in keys:
                if key not in wholes and not holds(table[key][0]):
                    del table[key]
        self._next_sweep = 2 * (sum(map(len, tables)) - sum(self._lasting))


def _is_equal(first: list[Any], second: list[Any]) -> bool:
    try:
        return first == second
    except (ValueError, RuntimeError):  # an array has been put in
        return False


def _refilled(columns: list[list[Any]], contents: list[list[Any]]) -> list[list[Any]]:
    for column, items in zip(columns, contents, strict=True):
        column[:] = items
    return columns


def _all_members(whole: Any) -> list[Any]:
    return [*wrapped_containers.members(whole), *getattr(whole, "__dict__", {}).values()]


def _refill_holder(holder: SimpleNamespace, whole: Any) -> None:
    """Give the object that stands for a container its new contents, in its old list or dict."""
    (name, contents), *others = wrapped_containers.fields_of(whole).items()
    held = vars(holder)[name]
    held.clear()
    (held.extend if isinstance(held, list) else held.update)(contents)
    vars(holder).update(others)


_FOR_STREAMS: dict[type[Marshal], type[StreamMarshal]] = {Marshal: StreamMarshal}


def for_streams(cls: type[Marshal]) -> type[StreamMarshal]:
    """The marshal for streams that takes and gives the same values as this one."""
    if cls not in _FOR_STREAMS:
        _FOR_STREAMS[cls] = type(cls.__name__, (StreamMarshal, cls), {})
    return _FOR_STREAMS[cls]
