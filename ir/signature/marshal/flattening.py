"""Flattens a call's arguments to leaves, and checks them against their specs."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.objects import futures, python_sets, wrapped_containers
from tensorscript.ir.objects.generator_states import family_of
from tensorscript.ir.objects.generators import family_in
from tensorscript.ir.objects.quantized import QUANTIZED, is_quantized
from tensorscript.ir.objects.sparse import SPARSE, is_sparse
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal.identities import Identities, record_key
from tensorscript.ir.signature.marshal.values import (
    encode_text,
    is_torch_tensor,
    object_fields,
    tuple_items,
)
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.signature.torch_arrays import array_of

_ABSENT_NUMBERS: dict[Spec, Any] = {specs.BOOL: False, specs.INT: 0, specs.FLOAT: 0.0}

# The tensors that cross as a tuple of their parts.
_IN_PARTS = {SPARSE: is_sparse, QUANTIZED: is_quantized}


class Mismatch(Exception):
    """A value that does not fit its spec. `path` leads to it from the argument."""

    def __init__(self, expected: object, value: Any, path: str = "") -> None:
        self.expected, self.value, self.path = expected, value, path


def _fields_of(spec: specs.Record, value: Any) -> dict[Any, Any]:
    if spec.container == "object":
        return object_fields(value)
    return dict(enumerate(value) if spec.container == "list" else value.items())


def _snapshot(leaves: Sequence[Any]) -> list[list[Any]]:
    return [list(column) for column in leaves]


class Flattener(Identities):
    """The half of a `Marshal` that turns Python values into leaves."""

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
            case specs.Tuple() if _IN_PARTS.get(spec.cls, spec.cls.matches)(value):
                items = tuple_items(value)
                if len(items) == len(spec.items):
                    pairs = enumerate(zip(spec.items, items, strict=True))
                    return [leaf for i, (s, v) in pairs for leaf in self._at(s, v, f"[{i}]")]
            case specs.Record() | specs.List() | specs.Dict() if spec.cls.matches(value):
                if (id(value), spec) not in self._flattened:
                    self._flattened[id(value), spec] = self._mutable(spec, value)
                return self._flattened[id(value), spec]
        raise Mismatch(spec, value)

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
            self._passed.setdefault(record_key(spec, leaves), []).append((value, leaves))
        return leaves
