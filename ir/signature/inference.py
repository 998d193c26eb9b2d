"""Finds the spec of a Python value."""

import collections
import enum
import sys
import types
from typing import Any

import numpy as np

from tensorscript.ir.dtypes import CROSSING
from tensorscript.ir.objects import futures, remote, wrapped_containers
from tensorscript.ir.objects.compound_arrays import is_compound
from tensorscript.ir.objects.generator_states import family_of
from tensorscript.ir.objects.generators import generator_spec
from tensorscript.ir.objects.quantized import QUANTIZED, is_quantized
from tensorscript.ir.objects.sparse import SPARSE, is_sparse
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef, find_imported
from tensorscript.ir.signature.marshal import is_torch_tensor, object_fields, tuple_items
from tensorscript.ir.signature.specs import Spec

_STATIC = (
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.ModuleType,
    np.dtype,
    np.ufunc,
)
_STATIC_TORCH_CLASSES = ("dtype", "device", "layout", "memory_format")


def is_plain_class(cls: type) -> bool:
    """Whether all of an instance's state is in its attributes."""
    if any(base.__name__ == "pybind11_object" for base in cls.__mro__):
        return False
    if cls is find_imported("torch:ScriptObject"):
        return False
    return cls is types.SimpleNamespace or all(
        map(wrapped_containers.is_written_in_python, cls.__mro__)
    )


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def _is_held(value: object) -> bool:
    """Whether a program reads it as it does a global, even where it is an argument."""
    optimizer = find_imported("torch.optim:Optimizer")
    return is_module(value) or (optimizer is not None and isinstance(value, optimizer))


def tuple_fields(cls: type) -> tuple[str, ...]:
    """The field names of a named tuple, or of a result such as `torch.max`'s."""
    return tuple(getattr(cls, "_fields", None) or getattr(cls, "__match_args__", ()))


def tensor_spec(value: Any) -> specs.Tensor | None:
    """The spec of a dense tensor, array or NumPy scalar whose dtype we have, or is complex."""
    if is_torch_tensor(value):
        dense = str(value.layout) == "torch.strided" and not value.is_nested
        dense &= value.is_cpu or value.is_cuda
        dtype = str(value.dtype).removeprefix("torch.")
        found = specs.Tensor("torch", dtype, tuple(value.shape)) if dense else None
    elif type(value) in (np.ndarray, np.memmap) and value.dtype.isnative:
        found = specs.Tensor("array", value.dtype.name, value.shape)
    elif isinstance(value, np.generic):
        found = specs.Tensor("scalar", value.dtype.name, ())
    else:
        return None
    return found if found and found.dtype in CROSSING else None


def spec_of(value: Any, parents: tuple[int, ...] = ()) -> Spec:
    """The spec of an argument. Its numbers, strings and list lengths are dynamic."""
    cls = type(value)
    if (scalar := specs.scalar_spec(value)) is not None:
        return scalar
    if (tensor := tensor_spec(value)) is not None:
        return specs.in_parts(tensor)
    if is_quantized(value):
        return specs.Tuple(tuple(map(spec_of, tuple_items(value))), QUANTIZED)
    if isinstance(value, enum.Enum):
        members = dict.fromkeys([*type(value), value])
        return specs.join_all(map(specs.Constant, members))
    is_torch_setting = cls.__module__ == "torch" and cls.__name__ in _STATIC_TORCH_CLASSES
    if cls in specs.LITERALS or isinstance(value, _STATIC) or is_torch_setting or _is_held(value):
        return specs.Constant(value)
    if (reference := remote.reference_spec(value, spec_of)) is not None:
        return reference
    if (family := family_of(value)) is not None:
        return generator_spec(family)
    ref = ClassRef.of(cls)
    if id(value) in parents or cls.__module__.partition(".")[0] == "pandas":
        return specs.Opaque(ref)

    def each(items: Any) -> tuple[Spec, ...]:
        return tuple(spec_of(item, (*parents, id(value))) for item in items)

    if futures.is_future(value):
        return specs.Tuple((specs.Cell(*each([futures.outcome_of(value)])),), futures.FUTURE)
    if is_sparse(value):
        return specs.Tuple(each(tuple_items(value)), SPARSE)
    if isinstance(value, tuple | slice | range) or is_compound(value):
        return specs.Tuple(each(tuple_items(value)), ref, tuple_fields(cls))
    if cls is list:
        return specs.List(specs.join_all(each(value)), ref)
    if cls in (set, frozenset):
        return specs.Dict(specs.join_all(each(value)), specs.NONE, ref)
    if cls in (dict, collections.OrderedDict, collections.Counter):
        if value and all(type(key) is str for key in value):
            return specs.Record(ref, "dict", tuple(value), each(value.values()))
        return specs.Dict(specs.join_all(each(value)), specs.join_all(each(value.values())), ref)
    is_object = isinstance(value, BaseException) or (is_plain_class(cls) and cls is not object)
    if wrapped_containers.is_wrapped(cls) or is_object:
        fields = (
            wrapped_containers.fields_of(value)
            if wrapped_containers.is_wrapped(cls)
            else object_fields(value)
        )
        return specs.Record(ref, "object", tuple(fields), each(fields.values()))
    return specs.Opaque(ref)
