"""Describes Python objects, so that two processes can tell whether theirs are alike.

An object that a program can change is described only by its class and its identity, since each
read of it leaves a guard. What the front end takes to be fixed is described in full: a function's
code, a class's members, an enum's values. A library's own classes go by name and version.
"""

import _thread
import contextvars
import copy
import dataclasses
import enum
import functools
import hashlib
import io
import re
import struct
import sys
import types
import weakref
from collections import deque
from collections.abc import ItemsView, Iterable, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from tensorscript.cache.fingerprints import elements_digest, file_stamp
from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.state.places import fingerprint, unwrap_script
from tensorscript.frontend.core.state.readings import as_array
from tensorscript.ir.objects.generator_states import family_of
from tensorscript.ir.objects.wrapped_containers import is_written_in_python
from tensorscript.ir.signature.class_refs import ClassRef, find_imported
from tensorscript.ir.signature.inference import is_module, is_plain_class
from tensorscript.ir.signature.marshal import is_torch_tensor, object_fields

_WORDS = frozenset({type(None), bool, int, str, bytes, type(...), type(NotImplemented)})
_TORCH_VALUES = frozenset(
    ["dtype", "device", "layout", "memory_format", "qscheme", "finfo", "iinfo"]
)
_NUMPY_VALUES = (np.dtype, np.finfo, np.iinfo)
# The objects of these packages are read with no guards.
_READ_WHOLE = frozenset({"dataclasses", "fractions", "functools", "inspect", "numpy", "torch"})
_TYPING = frozenset({"typing", "typing_extensions"})
# Python fills these in when it is first asked for them.
_CLASS_CACHES = frozenset(
    {"__slotnames__", "_abc_impl", "__annotations__", "__annotations_cache__"}
)
_C_MEMBERS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# A graph depends on nothing that these hold, or else on a guard that reads it.
_FEATURELESS = (types.CellType, _thread.LockType, _thread.RLock, _thread._local, io.IOBase)
_CODE_FIELDS = (
    *("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_exceptiontable"),
    *("co_filename", "co_qualname", "co_firstlineno", "co_linetable"),
)
_MOST_PARTS = 1_000_000


class Indescribable(Exception):
    """Another process could not tell whether it has the same object."""


def is_value(value: object) -> bool:
    """Whether it is immutable, holds no other object, and has no identity that matters."""
    cls = type(value)
    if cls in _WORDS or cls in (float, complex, range) or issubclass(cls, _NUMPY_VALUES):
        return True
    if cls.__module__ == "torch":
        return cls.__name__ in _TORCH_VALUES
    return cls.__module__ == "numpy" and issubclass(cls, np.number | np.bool_)


def is_library(module: object) -> bool:
    """Whether the module of this name is imported, and is Python's or an installed package's."""
    if not isinstance(module, str) or (found := sys.modules.get(module)) is None:
        return False
    return module in sys.builtin_module_names or installed.is_library(vars(found))


def is_record(value: object) -> bool:
    """Whether it is a signature, a spec or another of their parts."""
    cls = type(value)
    return cls.__module__.startswith("tensorscript.ir.signature.") and dataclasses.is_dataclass(cls)


def record_fields(record: Any) -> dict[str, object]:
    fields = dataclasses.fields(record)
    return {
        f.name: getattr(record, f.name) for f in fields if f.compare or type(record) is ClassRef
    }


class Description:
    """A running hash of objects. It numbers them as it meets them, which shows what is shared."""

    def __init__(self) -> None:
        self.objects: list[object] = []
        self._numbers: dict[int, int] = {}
        self._words: list[object] = []
        self._hash = hashlib.sha256()
        self._parts = 0
        self._with_elements = False
        self._packages: set[str] = set()

    def copy(self) -> "Description":
        made = copy.copy(self)
        for name in "objects", "_numbers", "_words", "_hash", "_packages":
            setattr(made, name, getattr(self, name).copy())
        return made

    def number_of(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def digest(self) -> str:
        """The hash of all that has been added. It also marks this place among them."""
        self._hash.update(ascii(self._words).encode())
        self._words.clear()
        return self._hash.hexdigest()

    def add_with_elements(self, value: object) -> None:
        """As `add`, with the elements of the tensors that have not been met."""
        self._with_elements = True
        try:
            self.add(value)
        finally:
            self._with_elements = False

    def add(self, value: object) -> None:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise Indescribable("the program holds too many objects")
        if type(value) in _WORDS:
            self._words.append(value)
        elif type(value) is tuple:
            self._add_all(value)
        elif is_value(value):
            self._words.append(_text_of(value))
        elif (number := self._numbers.get(id(value))) is not None:
            self._words.append([number])
        else:
            self._number(value)
            self._add_object(value)

    def _number(self, value: object) -> None:
        self._numbers[id(value)] = len(self.objects)
        self.objects.append(value)

    def _add_all(self, values: Iterable[object]) -> None:
        self._words.append(("(",))
        for value in values:
            self.add(value)
        self._words.append((")",))

    def _add_items(self, items: Mapping[Any, object]) -> None:
        self._add_all([*items, *items.values()])

    def _add_object(self, value: Any) -> None:
        cls = type(value)
        if id(program := unwrap_script(value)) != id(value):
            self._add_all(("script", program))
        elif issubclass(cls, type):
            self._add_class(value)
        elif issubclass(cls, types.ModuleType):
            self._add_all(("module", cls))
            self._add_namespace(vars(value))
        elif cls is types.FunctionType:
            self._add_function(value)
        elif cls is types.CodeType:
            self._words.append(_code_words(value))
        elif cls is np.ndarray or cls is np.memmap or is_torch_tensor(value):
            self._add_tensor(value)
        else:
            self.add(cls)
            self._add_all(_parts_of(value))

    def _add_namespace(self, names: dict[str, object]) -> None:
        """A module's globals, none of which matters until it is read."""
        if (number := self._numbers.get(id(names))) is not None:
            self._words.append([number])
            return
        self._number(names)
        self._words.append(("globals", str(names.get("__name__"))))
        if installed.is_library(names):
            self._add_version(installed.package_of(names), names.get("__file__"))

    def _add_version(self, package: str, file: object) -> None:
        # The compiler's fingerprint covers both of these.
        if package == "tensorscript" or package in sys.stdlib_module_names:
            return
        self._words.append(file_stamp(file))
        if package not in self._packages:
            self._packages.add(package)
            top = sys.modules.get(package)
            version = getattr(top, "__version__", None)
            self._words.append((str(version), file_stamp(getattr(top, "__file__", None))))

    def _add_function(self, function: types.FunctionType) -> None:
        names = "function", function.__module__, function.__qualname__, function.__name__
        defaults = function.__defaults__, function.__kwdefaults__
        self._add_all((*names, function.__code__, *defaults, function.__closure__))
        self._add_items(vars(function))
        self._add_namespace(function.__globals__)

    def _add_class(self, cls: type) -> None:
        module = str(cls.__module__)
        self._words.append(("class", module, cls.__qualname__, cls.__name__))
        is_installed = is_library(module) and find_imported(f"{module}:{cls.__qualname__}") is cls
        if is_library(module):
            self._add_namespace(vars(sys.modules[module]))
        self._add_all((type(cls), *cls.__mro__[1:]))
        if not is_installed and is_written_in_python(cls) and cls is not object:
            self._add_items({k: it for k, it in vars(cls).items() if k not in _CLASS_CACHES})
        else:
            self.add(vars(cls).get("__dataclass_fields__"))

    def _add_tensor(self, tensor: Any) -> None:
        if isinstance(tensor, np.ndarray):
            form: object = tensor.strides, tensor.flags.writeable
        elif str(tensor.layout) != "torch.strided" or tensor.is_quantized or tensor.is_nested:
            raise Indescribable("a sparse, nested or quantised tensor")
        else:
            flags = tensor.requires_grad, tensor.is_leaf, tensor.is_conj(), tensor.is_neg()
            form = tensor.stride(), (tensor.storage_offset(), tensor.device, *flags)
            self._add_items(vars(tensor))
        self._add_all((type(tensor), tensor.dtype, tuple(tensor.shape), form))
        if self._with_elements:
            if (array := as_array(tensor)).dtype.hasobject:
                raise Indescribable("an array of objects")
            self._words.append(elements_digest([array]))


def _text_of(value: Any) -> tuple[object, ...]:
    if type(value) in (float, complex):
        return type(value).__name__, struct.pack("dd", value.real, value.imag)
    if isinstance(value, np.generic):
        return value.dtype.str, value.tobytes()
    if isinstance(value, np.finfo | np.iinfo):
        return type(value).__name__, value.dtype.str
    return type(value).__name__, repr(value)


def _code_words(value: Any) -> object:
    """A code object or one of its constants, the same whether or not it came from a `.pyc`."""
    if isinstance(value, types.CodeType):
        return [getattr(value, field) for field in _CODE_FIELDS], _code_words(value.co_consts)
    if isinstance(value, frozenset):
        return "set", [*map(_code_words, _members_of(value))]
    if isinstance(value, tuple):
        return "tuple", [*map(_code_words, value)]
    return _text_of(value) if isinstance(value, float | complex | slice) else value


def _members_of(values: Iterable[object]) -> list[object]:
    """A set's members in its order, unless each process has its own, as for strings and classes."""

    def is_named(value: object) -> bool:
        if type(value) is tuple:
            return all(map(is_named, value))
        return is_value(value) or isinstance(value, type | enum.Enum)

    members = list(values)
    if all(type(it) in (int, float, bool) for it in members) or not all(map(is_named, members)):
        return members
    return sorted(members, key=repr)


def _parts_of(value: Any) -> Iterable[object]:
    """What tells an instance from others of its class."""
    cls = type(value)
    package = str(cls.__module__).partition(".")[0]
    if issubclass(cls, (dict, list, tuple, deque, set, frozenset)):
        if issubclass(cls, (set, frozenset)):
            items = [sys.getsizeof(value), *_members_of(value)]
        else:
            items = [*fingerprint(value), value.maxlen if issubclass(cls, deque) else None]
        return *items, *_flat(getattr(value, "__dict__", {}))
    if is_record(value):
        return record_fields(value).values()
    if package in _TYPING or cls in (types.GenericAlias, types.UnionType):
        return repr(value), getattr(value, "__origin__", None), getattr(value, "__args__", None)
    if issubclass(cls, enum.Enum) or is_module(value):
        return _flat(vars(value))
    if cls is object or issubclass(cls, _FEATURELESS) or family_of(value):
        return ()
    if package == "tensorscript":
        raise Indescribable(f"a {cls.__name__}")
    if cls.__module__ == "torch._ops":
        return _operator_parts(value)
    if is_plain_class(cls):
        # As the key of a dict, it is compared by all that it holds.
        is_key = isinstance(cls.__hash__, types.FunctionType) and not is_library(cls.__module__)
        return _flat(object_fields(value)) if is_key or package in _READ_WHOLE else ()
    return _native_parts(value)


def _flat(items: Mapping[Any, object]) -> list[object]:
    return [*items, *items.values()]


def _operator_parts(operator: object) -> Iterable[object]:
    """PyTorch's dispatcher holds what any other than its own operators do."""
    if not str(operator).startswith("aten."):
        raise Indescribable(f"the operator {operator}")
    return [str(operator)]


def _native_parts(value: Any) -> Iterable[object]:
    """The parts of an object whose class, or a base of it, is written in C."""
    match value:
        case types.MethodType():
            return value.__func__, value.__self__
        case types.BuiltinFunctionType() | types.MethodWrapperType():
            owner = value.__self__
            is_capsule = type(owner).__module__.startswith("pybind11") or "Capsule" in str(
                type(owner)
            )
            return getattr(value, "__module__", None), value.__name__, None if is_capsule else owner
        case property():
            return value.fget, value.fset, value.fdel
        case staticmethod() | classmethod():
            return [value.__func__]
        case functools._lru_cache_wrapper():
            return [value.__wrapped__]
        case types.MappingProxyType():
            return _flat(value)
        case KeysView() | ValuesView() | ItemsView():
            return list(value)
        case re.Pattern():
            return value.pattern, value.flags
        case weakref.ref():
            return [value()]
        case contextvars.ContextVar():
            return value.name, *_default_of(value)
        case np.ufunc():
            return value.__name__, vars(np).get(value.__name__) is value
    if isinstance(value, _C_MEMBERS):
        return value.__objclass__, value.__name__
    if type(value).__name__.endswith(("cython_function_or_method", "cython_function")):
        return sys.modules.get(value.__module__), value.__qualname__
    return _reduced(value)


def _default_of(variable: contextvars.ContextVar[object]) -> list[object]:
    try:
        return [contextvars.Context().run(variable.get)]
    except LookupError:
        return []


def _reduced(value: object) -> Iterable[object]:
    """What `pickle` would store. Only Python's and NumPy's own classes are trusted to tell all."""
    base = next(it for it in type(value).__mro__ if not is_written_in_python(it) or it is object)
    package = base.__module__.partition(".")[0]
    if base is object or not (package == "numpy" or package in sys.stdlib_module_names):
        raise Indescribable(f"a {type(value).__name__}")
    try:
        reduced = value.__reduce_ex__(4)
    except Exception as error:
        raise Indescribable(f"a {type(value).__name__}") from error
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    return *reduced[:3], *(tuple(items or ()) for items in reduced[3:5])
