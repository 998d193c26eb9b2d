"""Moves Python values across a graph's boundary, as the flat values that back ends take.

A flat value is a bool, int or float, a NumPy array (of rank 0 for a NumPy scalar), a
Python list of flat values, an opaque object, or None where a union's option is absent.
"""

import collections
import importlib
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.objects import futures, linked, owner_links, python_sets, wrapped_containers
from tensorscript.ir.objects.generator_loans import CrossingGenerators
from tensorscript.ir.objects.generator_states import family_of
from tensorscript.ir.objects.generators import family_in
from tensorscript.ir.objects.sparse import SPARSE, is_sparse, make_sparse, sparse_parts
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import find_imported, stand_in
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.signature.torch_arrays import array_of, as_view_among, joined, tensor_of

_ABSENT_NUMBERS: dict[Spec, Any] = {specs.BOOL: False, specs.INT: 0, specs.FLOAT: 0.0}
_MISSING = object()


class Mismatch(Exception):
    """A value that does not fit its spec. `path` leads to it from the argument."""

    def __init__(self, expected: object, value: Any, path: str = "") -> None:
        self.expected, self.value, self.path = expected, value, path


if TYPE_CHECKING:
    import torch

    from tensorscript.ir.signature.recording import Differentiator


def is_torch_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


@cache
def _installed_torch() -> ModuleType | None:
    try:
        return importlib.import_module("torch")
    except ImportError:
        return None


def encode_text(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def decode_text(codes: NDArray[Any]) -> str:
    return codes.tobytes().decode("utf-32-le", "surrogatepass")


def arrays_in(leaves: Sequence[Any]) -> Iterator[NDArray[Any]]:
    for leaf in leaves:
        if isinstance(leaf, list):
            yield from arrays_in(leaf)
        elif isinstance(leaf, np.ndarray):
            yield leaf


def tuple_items(value: Any) -> tuple[Any, ...]:
    if is_sparse(value):
        return sparse_parts(value)
    is_span = isinstance(value, slice | range)
    return (value.start, value.stop, value.step) if is_span else tuple(value)


def object_fields(value: Any) -> dict[str, Any]:
    """An object's own attributes, from its `__dict__` and its slots."""
    fields = dict(getattr(value, "__dict__", ()))
    if isinstance(value, BaseException):
        fields = {"args": value.args, **{k: v for k, v in fields.items() if k != "__notes__"}}
    for cls in type(value).__mro__:
        slots = vars(cls).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(value, name):
                fields[name] = getattr(value, name)
    return owner_links.with_links(value, fields)


def _fields_of(spec: specs.Record, value: Any) -> dict[Any, Any]:
    if spec.container == "object":
        return object_fields(value)
    return dict(enumerate(value) if spec.container == "list" else value.items())


def _assign(spec: specs.Record, target: Any, key: Any, value: Any) -> None:
    if spec.container != "object":
        target[key] = value
    elif isinstance(target, SimpleNamespace):
        setattr(target, key, value)
    else:
        object.__setattr__(target, key, value)


def _is_same_leaf(given: Any, returned: Any) -> bool:
    """Numbers, NumPy's among them, come back as copies."""
    if given is returned:
        return True
    is_number = not isinstance(given, list) and not getattr(given, "ndim", 0)
    return is_number and repr(given) == repr(returned)


def _snapshot(leaves: Sequence[Any]) -> list[list[Any]]:
    return [list(column) for column in leaves]


def _unchanged(before: list[list[Any]], leaves: Sequence[Any]) -> bool:
    return all(
        len(old) == len(new) and all(map(operator.is_, old, new))
        for old, new in zip(before, leaves, strict=True)
    )


class Marshal:
    """Converts one call's arguments to leaves, and its results back.

    It remembers identities, so what is shared stays shared.
    """

    # The name of a float parameter that was given an `np.float64`.
    float64_argument: str | None = None
    may_return_views = False
    # What gives the call's gradients, if anything does.
    differentiator: "Differentiator | None" = None

    def __init__(self, *, arrays_for_tensors: bool = False) -> None:
        self._arrays_for_tensors = arrays_for_tensors
        self.generators = CrossingGenerators()
        # By the id of a leaf: that leaf, and the caller's PyTorch tensor that it stands for.
        self.tensors: dict[int, tuple[Any, Any]] = {}
        self.weights: list[Any] = []
        self.weight_leaves: list[Any] = []
        # What `write_back` ends with.
        self.afterwards: list[Callable[[], None]] = []
        # By the name of its cell, the `grad` of a leaf that the call has made.
        self.new_grads: dict[str, Any] = {}
        # The ids of the leaves whose tensors autograd has made.
        self._adopted: set[int] = set()
        # Of the argument that is being flattened: a dict in it whose order does not matter, and
        # whether the result may hold its records.
        self.unordered: object = None
        self.may_pass_back = False
        self._passed: list[tuple[specs.Record, list[Any], Any]] = []
        # By the id of a leaf: that leaf, and what to do with the tensor that is made of it.
        self._on_new: dict[int, tuple[Any, Callable[[Any], None]]] = {}
        self._named_sizes: dict[str, int] = {}
        self._nodes: linked.Nodes = {}
        self._flattened: dict[tuple[int, Spec], list[Any]] = {}
        # By the id of a leaf, which the entry keeps alive.
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._containers: list[tuple[Spec, Any, list[Any], list[list[Any]]]] = []
        self._cells: list[tuple[specs.Record, Any, Any, Spec, list[Any], list[list[Any]]]] = []
        # Each container of `wrapped`, with the object that stands for it during the call.
        self._wrapped: list[tuple[Any, SimpleNamespace]] = []
        # By the ids of its two parts, each complex array and those parts.
        self._complexes: dict[tuple[int, int], tuple[NDArray[Any], ...]] = {}
        # Each lazily conjugated tensor, with the copy that stands for it during the call.
        self._resolved: list[tuple[Any, Any]] = []

    def flatten(self, spec: Spec, value: Any) -> list[Any]:
        """The leaves of `value`. Raises `Mismatch` if it does not fit."""
        match spec:
            case specs.Tensor():
                leaf = self._array(spec, value)
                if hasattr(value, "requires_grad"):
                    self.tensors[id(leaf)] = leaf, value
                return [leaf]
            case specs.Number() | specs.Complex() | specs.Text():
                return self._scalar(spec, value)
            case specs.Constant() if specs.same_constant(spec.value, value):
                return []
            case specs.Opaque() if spec.cls.live is object or spec.cls.matches(value):
                return [value]
            case specs.Union():
                return self._tagged(spec, value)
            case specs.Tuple() if spec == specs.LONG:
                if type(value) is int and -(2**64) <= value < 2**64:
                    return [(value - INT_MIN) % 2**64 + INT_MIN, value < 0]
            case specs.Tuple() if (whole := specs.as_one_tensor(spec)) is not None:
                array = self._array(whole, value)
                real, imag = array.real, array.imag
                self._complexes[id(real), id(imag)] = array, real, imag
                if is_torch_tensor(value):
                    self.tensors |= {id(part): (part, value) for part in (real, imag)}
                return [real, imag]
            case specs.Tuple() if family := family_in(spec):
                if family == family_of(value):
                    return [self.generators.words_of(family, value)]
            case specs.Tuple() if spec.cls == futures.FUTURE and futures.is_future(value):
                return self._future(spec, value)
            case specs.Tuple() if (
                is_sparse(value) if spec.cls == SPARSE else spec.cls.matches(value)
            ):
                items = tuple_items(value)
                if len(items) == len(spec.items):
                    pairs = enumerate(zip(spec.items, items, strict=True))
                    return [leaf for i, (s, v) in pairs for leaf in self._at(s, v, f"[{i}]")]
            case specs.Record() | specs.List() | specs.Dict() if spec.cls.matches(value):
                if (id(value), spec) not in self._flattened:
                    self._flattened[id(value), spec] = self._mutable(spec, value)
                return self._flattened[id(value), spec]
        raise Mismatch(spec, value)

    def add_weights(self, weights: Sequence[tuple[Any, Any]]) -> None:
        """Record the weights that a live program also gets, as (array, owner) pairs."""
        real: Any
        real = last = None
        self.weight_leaves = [array for array, _ in weights]
        for array, owner in weights:
            is_tensor = hasattr(owner, "requires_grad")
            if is_tensor:
                self.weights.append(owner)
                self.tensors[id(array)] = array, owner
            if owner is last and array is not owner:
                # These are the two parts of a complex weight.
                whole: Any = joined(real, array) if is_tensor else owner
                self._complexes[id(real), id(array)] = whole, real, array
                self._originals[id(whole)] = whole, owner
            elif is_tensor and not owner.is_complex():
                self._originals[id(array)] = array, owner
            real, last = array, owner

    def tensors_in(self, leaf: Any) -> list[Any]:
        """The caller's tensors that a leaf stands for, or holds."""
        if isinstance(leaf, list):
            return [tensor for item in leaf for tensor in self.tensors_in(item)]
        return [self.tensors[id(leaf)][1]] if id(leaf) in self.tensors else []

    def tensor_at(self, leaf: Any) -> Any:
        """The caller's tensor that an array stands for, or its part if that is complex, or None."""
        if id(leaf) not in self.tensors:
            return None
        tensor = self.tensors[id(leaf)][1]
        if not tensor.is_complex():
            return tensor
        return tensor.real if any(id(leaf) == real for real, _ in self._complexes) else tensor.imag

    def adopt(self, leaf: Any, tensor: Any) -> None:
        """Take this tensor for a leaf that the call has made."""
        self.tensors[id(leaf)] = self._originals[id(leaf)] = leaf, tensor
        self._adopted.add(id(leaf))

    def is_view_of(self, leaf: Any, base: Any) -> bool:
        """Whether a result shows the memory of another real leaf, under a name of its own."""
        is_new = isinstance(leaf, np.ndarray) and id(leaf) not in self.tensors and leaf is not base
        is_real = not any(id(base) in ids for ids in self._complexes)
        return is_new and is_real and type(leaf) is type(base) and np.may_share_memory(leaf, base)

    def adopt_view(self, leaf: Any, base: Any) -> None:
        """Make a result a view for autograd too, so that a write to it is one to its base."""
        if (owner := self.tensor_at(base)) is not None:
            tensor = tensor_of(sys.modules["torch"], leaf)
            self.adopt(leaf, as_view_among(tensor, [owner], is_detached=False))

    def on_new_tensors(self, leaf: Any, action: Callable[[Any], None]) -> None:
        """Call `action` with each tensor that is made of this leaf, or of its items."""
        if isinstance(leaf, list):
            for item in leaf:
                self.on_new_tensors(item, action)
        elif id(leaf) not in self.tensors:
            self._on_new[id(leaf)] = leaf, action

    def detached(self, leaf: Any) -> Any:
        """The leaf, or a view of it, such that the tensor made from it needs no gradient."""
        is_tracked = id(leaf) in self._on_new or any(
            it.requires_grad for it in self.tensors_in(leaf)
        )
        return leaf[...] if is_tracked and hasattr(leaf, "shape") else leaf

    def view_of(self, leaf: Any) -> Any:
        """A view of all of an input's leaf, so that the result made from it is a new object."""
        view = leaf[...]
        if id(leaf) in self._originals:
            self._originals[id(view)] = view, self._originals[id(leaf)][1][...]
        return view

    def _made(self, spec: specs.Tensor, leaf: Any, tensor: Any) -> Any:
        if spec.kind == "torch" and id(leaf) in self._on_new:
            self._on_new.pop(id(leaf))[1](tensor)
        return tensor

    def _at(self, spec: Spec, value: Any, step: str) -> list[Any]:
        try:
            return self.flatten(spec, value)
        except Mismatch as mismatch:
            mismatch.path = step + mismatch.path
            raise

    def _future(self, spec: specs.Tuple, future: Any) -> list[Any]:
        """It crosses as a cell that holds its outcome, so this waits for it."""
        outcome = futures.outcome_of(future)
        try:
            found = self._at(specs.content_of(spec.items[0]), outcome, ".wait()")
        except Mismatch:
            if isinstance(outcome, futures.Raised):
                raise Mismatch(spec, future) from None
            raise
        leaves = [[leaf] for leaf in found or [False]]
        self._originals[id(leaves[0])] = leaves[0], future
        return leaves

    def _scalar(self, spec: Spec, value: Any) -> list[Any]:
        if specs.SCALARS.get(type(value)) != spec:
            raise Mismatch(spec, value)
        if isinstance(value, int) and not INT_MIN <= value <= INT_MAX:
            raise Mismatch("an int that fits in 64 bits", value)
        if isinstance(value, complex):
            return [value.real, value.imag]
        return [encode_text(value) if isinstance(value, str) else value]

    def _array(self, spec: specs.Tensor, value: Any) -> NDArray[Any]:
        array: NDArray[Any]
        is_tensor = spec.kind == "torch" and is_torch_tensor(value)
        if is_tensor:
            try:
                array = array_of(self._resolve(value) if value.is_conj() else value)
            except (TypeError, RuntimeError):
                raise Mismatch(f"{spec}, dense and on the CPU", value) from None
        elif spec.kind == "scalar" and isinstance(value, np.generic):
            array = np.asarray(value)
        elif type(value) in (np.ndarray, np.memmap) and (
            spec.kind == "array" or (spec.kind == "torch" and self._arrays_for_tensors)
        ):
            array = value
        else:
            raise Mismatch(spec, value)
        if array.dtype != spec.dtype or array.ndim != len(spec.dims):
            raise Mismatch(spec, value)
        for dim, size in zip(spec.dims, array.shape, strict=True):
            if isinstance(dim, str) and self._named_sizes.setdefault(dim, size) != size:
                raise Mismatch(f"{spec} with {dim} = {self._named_sizes[dim]}", value)
            if isinstance(dim, int) and dim != size:
                raise Mismatch(spec, value)
        if is_tensor:
            self._originals[id(array)] = array, value
        return array

    def whole_of(self, leaf: Any) -> Any:
        """The complex array that the leaf is a part of, or else the leaf."""
        found = (whole for ids, (whole, *_) in self._complexes.items() if id(leaf) in ids)
        return next(found, leaf)

    def _resolve(self, tensor: Any) -> Any:
        self._resolved.append((tensor, tensor.detach().resolve_conj()))
        return self._resolved[-1][1]

    def _tagged(self, spec: specs.Union, value: Any) -> list[Any]:
        for tag, option in enumerate(spec.options):
            marks = len(self._containers), len(self._cells), dict(self._named_sizes)
            try:
                found = self.flatten(option, value)
            except Mismatch:
                del self._containers[marks[0] :], self._cells[marks[1] :]
                self._named_sizes = marks[2]
                continue
            leaves: list[Any] = [tag]
            for other in spec.options:
                leaves += found if other is option else map(_ABSENT_NUMBERS.get, other.leaves)
            return leaves
        raise Mismatch(spec, value)

    def _columns(self, item: Spec, values: Any) -> list[Any]:
        rows = [self._at(item, value, f"[{i}]") or [False] for i, value in enumerate(values)]
        return [[row[i] for row in rows] for i in range(len(specs.columns(item)))]

    def _mutable(self, spec: specs.Record | specs.List | specs.Dict, value: Any) -> list[Any]:
        if isinstance(spec, specs.Record):
            return self._record(spec, value)
        if isinstance(spec, specs.List):
            leaves = self._columns(spec.item, value)
        elif isinstance(value, dict):
            values = self._columns(spec.value, value.values())
            leaves = [*self._columns(spec.key, value), *values, [], []]
        else:
            layout = python_sets.layout_of(value) if python_sets.is_ordered_set(spec) else []
            leaves = [*self._columns(spec.key, value), [False] * len(value), layout, []]
        self._originals[id(leaves[0])] = leaves[0], value
        self._containers.append((spec, value, leaves, _snapshot(leaves)))
        return leaves

    def _record(self, spec: specs.Record, value: Any) -> list[Any]:
        holder = value
        if wrapped_containers.is_wrapped(type(value)):
            holder = SimpleNamespace(**wrapped_containers.fields_of(value))
            self._wrapped.append((value, holder))
        fields = _fields_of(spec, holder)
        if fields.keys() != set(spec.keys):
            named = f"{spec} with the attributes {', '.join(map(str, spec.keys))}"
            raise Mismatch(named if spec.container == "object" else spec, value)
        if (
            spec.container != "object"
            and value is not self.unordered
            and tuple(fields) != spec.keys
        ):
            raise Mismatch(f"{spec} with its keys in this order, which the program may see", value)
        leaves: list[Any] = []
        for key, field in zip(spec.keys, spec.fields, strict=True):
            step = f".{key}" if spec.container == "object" else f"[{key!r}]"
            found = self._at(specs.content_of(field), fields[key], step)
            if isinstance(field, specs.Cell):
                found = [[leaf] for leaf in found or [False]]
                self._originals[id(found[0])] = found[0], value
                self._cells.append((spec, holder, key, field.item, found, _snapshot(found)))
            leaves += found
        if self.may_pass_back:
            self._passed.append((spec, leaves, value))
        return leaves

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
                    parts = map(self.rebuild, spec.items, map(iter, ([real], [imag])))
                    return sys.modules["torch"].complex(*parts)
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
        torch = _installed_torch()
        if torch is None:
            return array
        tensor = tensor_of(torch, array)
        # To refuse `backward` moves the version counter, which must then be the result's own.
        if self.may_return_views and id(array) not in self._on_new:
            tensor = as_view_among(tensor, (owner for _, owner in self.tensors.values()))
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
        for position, (its_spec, its_leaves, value) in enumerate(() if cells else self._passed):
            is_alike = (its_spec.cls, its_spec.keys, len(its_leaves)) == (
                spec.cls,
                spec.keys,
                len(leaves),
            )
            if is_alike and all(map(_is_same_leaf, its_leaves, leaves)):
                # Of two with equal fields, the next record is the other one.
                self._passed.append(self._passed.pop(position))
                return value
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
    made = cls.__new__(cls)
    is_module = isinstance(made, module := find_imported("torch.nn:Module") or ())
    if is_module:
        module.__init__(made)  # type: ignore[misc]
    for key, value in fields.items():
        setattr(made, key, value) if is_module else _assign(spec, made, key, value)
    owner_links.tie_parts(made)
    return made
