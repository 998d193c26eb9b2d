"""Links object code into the process, and makes Python functions of its entry points."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from tensorscript.backends.runtime import abi, tvm_abi

_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Binding(bytes):
    """The `self` of a built-in function: an `abi.Binding` or a stub, and what must outlive it."""

    kept: tuple[object, ...]


@functools.cache
def _session() -> tvm_abi.Object:
    tvm_abi.open_library("tvm_ffi_orcjit", "tvm_ffi_orcjit")
    return tvm_abi.call("tvm_ffi_orcjit.GlobalDefaultSession")


def _python_address(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


@functools.cache
def _shared_words(keeps_lock: bool) -> dict[abi.Binding, int]:
    return {
        abi.Binding.CALL: tvm_abi.address_of_caller(),
        abi.Binding.FROM_PYTHON: _python_address("PyLong_AsLongLong"),
        abi.Binding.TO_PYTHON: _python_address("PyLong_FromLongLong"),
        abi.Binding.UNLOCK: 0 if keeps_lock else _python_address("PyEval_SaveThread"),
        abi.Binding.LOCK: _python_address("PyEval_RestoreThread"),
    }


class LoadedCode:
    """An object file in memory. It is unloaded when this and all its functions are gone."""

    def __init__(self, object_code: bytes) -> None:
        self._module = tvm_abi.call(
            "tvm_ffi_orcjit.SessionLoadModule", _session(), [object_code], "", None, None
        )
        self._python_call = tvm_abi.call(self._entry(abi.PYTHON_CALL)).word
        self._stub_call = tvm_abi.call(self._entry(abi.PYTHON_CALL), 1).word

    def _entry(self, name: str) -> tvm_abi.Object:
        return tvm_abi.call("ffi.ModuleGetFunction", self._module, name, 0)

    def implements_function(self, name: str) -> bool:
        return bool(self._entry(name))

    def get_function(self, name: str, *, keeps_lock: bool = False) -> Callable[..., int]:
        """An entry point, as a function of ints. Other threads run meanwhile, unless `keeps_lock`.

        Its callers are ours, so the arguments are not checked.
        """
        entry = self._entry(name)
        assert entry, f"the code has no {name}"
        words = _shared_words(keeps_lock) | {abi.Binding.ENTRY: entry.word}
        content = struct.pack(f"{len(words)}q", *map(words.get, abi.Binding))
        return self._builtin(name, self._python_call, content, entry)

    def stub_function(self, stub: bytes, kept: object) -> Callable[..., Any]:
        """The function that takes a stub's steps. `kept` holds the objects that they point to."""
        return self._builtin("call", self._stub_call, stub, kept)

    def _builtin(self, name: str, address: int, content: bytes, kept: object) -> Callable[..., Any]:
        binding = _Binding(content)
        definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL)
        binding.kept = self._module, kept, definition
        made: Callable[..., Any] = _new_builtin(ctypes.addressof(definition), binding, None)
        return made
