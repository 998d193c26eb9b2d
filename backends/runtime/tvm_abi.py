"""Calls TVM's shared libraries through their C interface.

Their Python packages take seconds to import, and bring in PyTorch. Native code needs only a few
of their functions. The packages may still be imported, before or after.
"""

import ctypes
import functools
import importlib.util
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from tensorscript.ir.errors import Error
from tensorscript.ir.system import C_LIBRARY

# From `TVMFFITypeIndex`, in tvm/ffi/c_api.h.
_NONE, _INT, _C_STRING, _BYTE_ARRAY, _FIRST_OBJECT = 0, 1, 8, 9, 64
_OBJECT_HEADER_BYTES = 24
_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`


class _Any(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("length", ctypes.c_uint32), ("word", ctypes.c_int64))


class _ByteArray(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))

    @classmethod
    def of(cls, content: bytes) -> Self:
        """A view of the bytes, which must outlive it."""
        return cls(ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value, len(content))


class Object:
    """A value that one of TVM's functions gave. It holds a reference, if it is counted."""

    __slots__ = ("_release", "type", "word")

    def __init__(self, type_index: int, word: int) -> None:
        self.type, self.word = type_index, word
        self._release: Callable[[ctypes.c_void_p], int] = _library().TVMFFIObjectDecRef

    def __del__(
        self, pointer: type[ctypes.c_void_p] = ctypes.c_void_p, first: int = _FIRST_OBJECT
    ) -> None:
        if self.type >= first:
            self._release(pointer(self.word))

    def __bool__(self) -> bool:
        return self.type != _NONE

    def text(self, field: int = 0) -> str:
        """The content of a long string, or one of an error's."""
        assert self.type >= _FIRST_OBJECT
        found = _ByteArray.from_address(self.word + _OBJECT_HEADER_BYTES + 16 * field)
        return ctypes.string_at(found.data, found.size).decode(errors="replace")


Argument = Object | int | str | bytes | list["Argument"] | None


def library_path(package: str, name: str) -> Path:
    found = importlib.util.find_spec(package)
    if found is None or found.origin is None:
        raise Error(f"native code needs the package {package}. Install tensorscript again.")
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return Path(found.origin).with_name("lib") / f"lib{name}.{suffix}"


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """A block after which `sys.excepthook` and the handler of SIGSEGV are restored.

    TVM replaces both as it loads, and `faulthandler` may own the second.
    """
    sigaction = getattr(C_LIBRARY, "sigaction", lambda *arguments: 0)  # Windows has none
    hook, action = sys.excepthook, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(signal.SIGSEGV, None, action)
    try:
        yield
    finally:
        sys.excepthook = hook
        sigaction(signal.SIGSEGV, action, None)


def open_library(package: str, name: str, mode: int = ctypes.RTLD_LOCAL) -> None:
    """Load one of TVM's libraries, which then registers its functions."""
    _library()
    ctypes.CDLL(str(library_path(package, name)), mode)


@functools.cache
def _library(kind: type[ctypes.CDLL] = ctypes.PyDLL) -> ctypes.CDLL:
    """A `PyDLL` keeps the interpreter's lock during a call, and a `CDLL` gives it up."""
    with keeping_handlers():
        return kind(str(library_path("tvm_ffi", "tvm_ffi")), ctypes.RTLD_GLOBAL)


def address_of_caller() -> int:
    """The address of the C function that calls a function object."""
    return ctypes.cast(_library().TVMFFIFunctionCall, ctypes.c_void_p).value or 0


@functools.cache
def _global_function(name: str) -> int:
    encoded, handle = name.encode(), ctypes.c_void_p()
    _library().TVMFFIFunctionGetGlobal(ctypes.byref(_ByteArray.of(encoded)), ctypes.byref(handle))
    if not handle.value:
        raise Error(f"this version of TVM has no {name}. Install tensorscript again.")
    return handle.value


def _encode(argument: Argument, kept: list[object]) -> tuple[int, int, int]:
    """The fields of a `TVMFFIAny`. What they point to is added to `kept`."""
    if argument is None:
        return _NONE, 0, 0
    if isinstance(argument, int):
        return _INT, 0, argument
    if isinstance(argument, str):
        kept.append(text := ctypes.create_string_buffer(argument.encode()))
        return _C_STRING, 0, ctypes.addressof(text)
    if isinstance(argument, bytes):
        kept.append(view := _ByteArray.of(argument))
        return _BYTE_ARRAY, 0, ctypes.addressof(view)
    if isinstance(argument, list):
        kept.append(argument := call("ffi.Array", *argument))
    return argument.type, 0, argument.word


def call(function: str | Object, *arguments: Argument, is_slow: bool = False) -> Object:
    """Call a function object or a global function. Other threads run during one that `is_slow`."""
    handle = _global_function(function) if isinstance(function, str) else function.word
    kept: list[object] = []
    packed = (_Any * len(arguments))(*[_Any(*_encode(argument, kept)) for argument in arguments])
    library, result = _library(ctypes.CDLL) if is_slow else _library(), _Any()
    if library.TVMFFIFunctionCall(
        ctypes.c_void_p(handle), packed, len(arguments), ctypes.byref(result)
    ):
        raised = ctypes.c_void_p()
        library.TVMFFIErrorMoveFromRaised(ctypes.byref(raised))
        error = Object(_FIRST_OBJECT, raised.value or 0)
        raise RuntimeError(f"{error.text(0)} in TVM: {error.text(1)}")
    return Object(result.type, result.word)
