"""Rebuilds a call's results from leaves, and writes its changes back into the arguments."""

import collections
import importlib
import operator
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from numpy.typing import NDArray

from tensorscript.ir.objects import (
    compound_arrays,
    futures,
    linked,
    owner_links,
    python_sets,
    wrapped_containers,
)
from tensorscript.ir.objects.generators import family_in
from tensorscript.ir.objects.quantized import QUANTIZED, make_quantized
from tensorscript.ir.objects.sparse import SPARSE, make_sparse
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import find_imported, stand_in
from tensorscript.ir.signature.gradients.autograd import without_recorded_writes
from tensorscript.ir.signature.marshal.identities import Identities, record_key
from tensorscript.ir.signature.marshal.values import decode_text
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.signature.torch_arrays import joined, tensor_of

_MISSING = object()


class Rebuilder(Identities):
    """The half of a `Marshal` that turns leaves into Python values."""

    def write_back(self) -> None:
        """Copy the call's changes to the leaves back into the caller's containers and objects."""
        for record, target, key, item, leaves, before in self._cells:
            if not _unchanged(before, leaves):
                _assign(record, target, key, self._items(item, leaves)[0])
        for spec, target, leaves, before in self._containers:
            # A dict's last leaf is its index, which a look-up may fill.
            count = len(leaves) - isinstance(spec, specs.Dict)
            if python_sets.is_set(spec):
                # A loop over a set adds to its layout.
                same_layout = before[-2] == leaves[-2][: len(before[-2])]
                is_same = same_layout and _unchanged(before[:-2], leaves[:-2])
                if not is_same and isinstance(target, set):
                    python_sets.refill_set(target, *self._contents(spec, leaves))
            elif not _unchanged(before[:count], leaves[:count]):
                contents = self._contents(spec, leaves)
                target.clear()
                _fill(target, contents)
        for target, holder in self._wrapped:
            wrapped_containers.refill(target, vars(holder))
        for tensor, copy in self._resolved:
            if not copy.allclose(tensor, 0, 0, equal_nan=True):
                tensor.detach().copy_(copy)
        for action in self.afterwards:
            action()

    def rebuild(self, spec: Spec, leaves: Iterator[Any]) -> Any:
        """Take the leaves of one value from the iterator, and make the value."""
        match spec:
            case specs.Tensor():
                tensor = self._tensor(spec, leaf := next(leaves))
                return self._made(spec, leaf, tensor) if self._on_new else tensor
            case specs.Number() | specs.Opaque():
                return next(leaves)
            case specs.Complex():
                return complex(next(leaves), next(leaves))
            case specs.Text():
                return decode_text(next(leaves))
            case specs.Constant():
                return spec.value
            case specs.Tuple() if (whole := specs.as_one_tensor(spec)) is not None:
                real, imag = next(leaves), next(leaves)
                if not self._adopted.isdisjoint((id(real), id(imag))):
                    return self._tracked_complex(spec, real, imag)
                if id(imag) in self._on_new and id(real) not in self.tensors:
                    self._on_new.setdefault(id(real), (real, self._on_new[id(imag)][1]))
                return self._made(whole, real, self._tensor(whole, self._complex(real, imag)))
            case specs.Tuple() if family := family_in(spec):
                return self.generators.generator_of(family, next(leaves))
            case specs.Tuple() if spec == specs.LONG:
                return next(leaves) % 2**64 - next(leaves) * 2**64
            case specs.Tuple() if spec.cls == linked.LINKED:
                items = [self.rebuild(item, leaves) for item in spec.items]
                return linked.link(self._nodes, linked.Linked(*items))
            case specs.Tuple() if spec.cls != futures.FUTURE:
                return _make_tuple(spec, [self.rebuild(item, leaves) for item in spec.items])
        mine = [next(leaves) for _ in spec.leaves]
        match spec:
            case specs.Union():
                start = 1 + len(specs.leaves_of(spec.options[: mine[0]]))
                return self.rebuild(spec.options[mine[0]], iter(mine[start:]))
            case specs.Tuple():
                if id(mine[0]) not in self._originals:
                    made = futures.finished(self.rebuild(spec.items[0], iter(mine)))
                    self._originals[id(mine[0])] = mine[0], made
                return self._originals[id(mine[0])][1]
            case specs.Cell():
                return self._items(spec.item, mine)[0]
            case specs.Record():
                return self._rebuild_record(spec, mine)
            case specs.List() | specs.Dict():
                if id(mine[0]) not in self._originals:
                    made = _make_container(spec, self._contents(spec, mine))
                    self._originals[id(mine[0])] = mine[0], made
                return self._originals[id(mine[0])][1]
        raise AssertionError(f"no value has the type {spec}")

    def _made(self, spec: specs.Tensor, leaf: Any, tensor: Any) -> Any:
        if spec.kind == "torch" and id(leaf) in self._on_new:
            other = self._on_new[id(leaf)][1](tensor)
            tensor = tensor if other is None else other
            self._on_new[id(leaf)] = leaf, lambda _: tensor
        return tensor

    def _tracked_complex(self, spec: specs.Tuple, real: NDArray[Any], imag: NDArray[Any]) -> Any:
        """Autograd joins the parts in a copy, so one that overlaps gets its own memory back."""
        if (key := (id(real), id(imag))) not in self._tracked_complexes:
            torch = sys.modules["torch"]
            made = torch.complex(*map(self.rebuild, spec.items, map(iter, ([real], [imag]))))
            if id(real) in self.shared_parts:
                if not made.is_cuda:
                    made.data = tensor_of(torch, self._complex(real, imag))
                made = without_recorded_writes(made)
            self._tracked_complexes[key] = made
        return self._tracked_complexes[key]

    def _complex(self, real: NDArray[Any], imag: NDArray[Any]) -> NDArray[Any]:
        if (id(real), id(imag)) not in self._complexes:
            whole = joined(real, imag)
            if not real.flags.writeable:
                whole.flags.writeable = False
            self._complexes[id(real), id(imag)] = whole, real, imag
        return self._complexes[id(real), id(imag)][0]

    def _tensor(self, spec: specs.Tensor, array: NDArray[Any]) -> Any:
        if spec.kind != "torch":
            return array[()] if spec.kind == "scalar" else array
        if id(array) in self._originals:
            return self._originals[id(array)][1]
        if _installed_torch() is None:
            return array
        tensor = self.new_tensor(array)
        self._originals[id(array)] = array, tensor
        return tensor

    def _items(self, item: Spec, leaves: Sequence[Any]) -> list[Any]:
        if isinstance(item, specs.Number):
            return list(leaves[0])
        return [self.rebuild(item, iter(row)) for row in zip(*leaves, strict=True)]

    def _contents(self, spec: Spec, leaves: Sequence[Any]) -> Any:
        if isinstance(spec, specs.List):
            return self._items(spec.item, leaves)
        assert isinstance(spec, specs.Dict)
        split = len(specs.columns(spec.key))
        keys = self._items(spec.key, leaves[:split])
        if python_sets.is_set(spec):
            return keys, leaves[-2] if python_sets.is_ordered_set(spec) else ()
        pairs = zip(keys, self._items(spec.value, leaves[split:-2]), strict=True)
        holes = {position for position, flag in enumerate(leaves[-2][specs.HOLE_FLAGS :]) if flag}
        return dict(pair for position, pair in enumerate(pairs) if position not in holes)

    def _rebuild_record(self, spec: specs.Record, leaves: list[Any]) -> Any:
        if spec.keys == (linked.ROW,):
            return linked.node(self._nodes, spec.cls, self.rebuild(spec.fields[0], iter(leaves)))
        cells = [i for i, field in enumerate(spec.fields) if isinstance(field, specs.Cell)]
        # A record that is held by reference is known by its first cell.
        identity = leaves[len(specs.leaves_of(spec.fields[: cells[0]]))] if cells else _MISSING
        if id(identity) in self._originals:
            return self._originals[id(identity)][1]
        alike = self._passed.get(record_key(spec, leaves)) if self._passed and not cells else None
        if alike and not (self.chooses_records and any(it is not alike[0][0] for it, _ in alike)):
            # Of two with equal fields, the next record is the other one.
            alike.append(alike.pop(0))
            return alike[-1][0]
        remaining = iter(leaves)
        values = [self.rebuild(field, remaining) for field in spec.fields]
        fields = dict(zip(spec.keys, values, strict=True))
        if wrapped_containers.is_wrapped(cls := spec.cls.resolve()):
            given = (c for c, h in self._wrapped if any(values[0] is f for f in vars(h).values()))
            made = next(given, wrapped_containers.make(fields, cls))
        elif spec.container == "object":
            made = _make_object(spec, fields)
        else:
            made = _make_container(spec, values if spec.container == "list" else fields)
        if cells:
            self._originals[id(identity)] = identity, made
        return made


@cache
def _installed_torch() -> ModuleType | None:
    try:
        return importlib.import_module("torch")
    except ImportError:
        return None


def _assign(spec: specs.Record, target: Any, key: Any, value: Any) -> None:
    if spec.container != "object":
        target[key] = value
    elif isinstance(target, SimpleNamespace):
        setattr(target, key, value)
    else:
        object.__setattr__(target, key, value)


def _unchanged(before: list[list[Any]], leaves: Sequence[Any]) -> bool:
    return all(
        len(old) == len(new) and all(map(operator.is_, old, new))
        for old, new in zip(before, leaves, strict=True)
    )


def _fill(target: Any, contents: Any) -> None:
    if isinstance(contents, list):
        target.extend(contents)
    else:
        target.update(contents)


def _make_container(spec: specs.Record | specs.List | specs.Dict, contents: Any) -> Any:
    cls: Any = spec.cls.resolve() or type(contents)
    if python_sets.is_set(spec):
        keys, layout = contents if isinstance(spec, specs.Dict) else (list(contents), ())
        return python_sets.make_set(frozenset if cls is frozenset else set, keys, layout)
    if issubclass(cls, tuple):
        return cls(contents)
    made = cls.__new__(cls)
    _fill(made, contents)
    return made


def _make_tuple(spec: specs.Tuple, items: list[Any]) -> Any:
    if spec.cls == SPARSE:
        return make_sparse(*items)
    if spec.cls in compound_arrays.REFS:
        return compound_arrays.make_compound(spec.cls, *items)
    if spec.cls == QUANTIZED:
        return make_quantized(*items)
    cls: Any = spec.cls.resolve()
    # The name may come from a file, and must not make us call just any class.
    if cls is None or not issubclass(cls, tuple | slice | range):
        plain = _plain_named_tuple(spec.cls.name, spec.names) if spec.names else tuple
        cls = stand_in(spec.cls.path, plain)
    if cls in (slice, range):
        return cls(*items)
    return cls._make(items) if hasattr(cls, "_make") else cls(items)


@cache
def _plain_named_tuple(name: str, fields: tuple[str, ...]) -> type:
    return collections.namedtuple(name, fields, rename=True)


def _make_object(spec: specs.Record, fields: dict[str, Any]) -> Any:
    cls: Any = spec.cls.resolve() or stand_in(spec.cls.path, SimpleNamespace)
    if issubclass(cls, tuple):
        result = tuple.__new__(cls, fields.pop(wrapped_containers.ITEMS, ()))
        vars(result).update(fields)
        return result
    made = cls.__new__(cls)
    is_module = isinstance(made, module := find_imported("torch.nn:Module") or ())
    if is_module:
        module.__init__(made)  # type: ignore[misc]
    for key, value in fields.items():
        setattr(made, key, value) if is_module else _assign(spec, made, key, value)
    owner_links.tie_parts(made)
    return made
