"""Optimises and compiles LLVM text, with the LLVM that is inside TVM.

TVM optimises only modules of TIR. So each function gets a shell of TIR that imports its text and
calls it, and LLVM inlines the one into the other. What TVM adds besides is then removed from the
optimised text, since machine code for it would cost more than most kernels' own.
"""

import ctypes
import errno
import functools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensorscript.backends.native.tir.nodes import POINTER
from tensorscript.backends.native.tir.target import Target
from tensorscript.backends.runtime import tvm_abi
from tensorscript.backends.runtime.tvm_abi import Object, call

BODY_SUFFIX = ".body"
_LEVEL, _QUICK_LEVEL = 2, 0
_AMPLE_BYTES = 1 << 30
_FLAG = "!99999999"  # beyond the numbers of a module's own metadata
# TVM gives every module weak conversions of float16. Variables of their names displace them.
_DISPLACERS = "\n@__truncsfhf2 = global i8 0\n@__extendhfsf2 = global i8 0"
_UNWANTED_GLOBALS = re.compile(r"^@(__truncsfhf2|__extendhfsf2|llvm\.global_ctors) = .*", re.M)
_DEBUG_USES = re.compile(r",? !dbg !\d+|\n +#dbg_.*|\n!llvm\.(dbg\.cu|module\.flags) = .*")
_DEBUG_NODES = re.compile(r"= (distinct )?!DI.*")


@dataclass(frozen=True)
class Entry:
    """A function to optimise. Its text defines it under its name and `BODY_SUFFIX`."""

    name: str
    params: tuple[tuple[str, int], ...]  # the dtype and the lanes of each
    can_fail: bool


@dataclass(frozen=True)
class Source:
    """LLVM text. One without entries is not optimised, and a quick one gets plain machine code."""

    text: str
    entries: tuple[Entry, ...] = ()
    is_quick: bool = False


def compiler_path() -> Path:
    return tvm_abi.library_path("tvm", "tvm_compiler")


@functools.cache
def open_compiler() -> None:
    """Load TVM's compiler, which the other functions need."""
    tvm_abi.open_library("tvm", "tvm_runtime", ctypes.RTLD_GLOBAL)
    tvm_abi.open_library("tvm", "tvm_compiler")


def _options(target: Target, level: int) -> str:
    options = {"kind": "llvm", "mtriple": target.triple, "mcpu": target.cpu, "opt-level": level}
    extensions = [f"+{name}" for name in target.name.split("+")[1:]]
    return json.dumps(options | ({"mattr": extensions} if extensions else {}))


@functools.cache
def _tvm_target(target: Target) -> Object:
    return call("target.Target", _options(target, _LEVEL))


@functools.cache
def _header(target: Target) -> str:
    """The lines that give the name, the triple and the data layout."""
    empty = call("codegen.LLVMModuleCreate", _options(target, _LEVEL), "unit")
    return "".join(re.findall(r"(?m)^(?:source_filename|target) .*\n", _text_of(empty, "ll")))


def _text_of(module: Object, language: str) -> str:
    return call("ffi.ModuleInspectSource", module, language, is_slow=True).text()


@functools.cache
def _type(dtype: str, lanes: int = 1) -> Object:
    if dtype == POINTER:
        return call("ir.PointerType", _type("uint8"), "global")
    item = "uint16" if dtype == "bfloat16" else dtype
    return call("ir.PrimType", item if lanes == 1 else f"{item}x{lanes}")


def _builtin(name: str, *arguments: Object) -> Object:
    return call("ir.Call", _type("int32"), call("ir.GetOp", name), [*arguments], None, [], None)


@functools.cache
def _zero() -> Object:
    return call("ir.IntImm", "int32", 0, None)


def _evaluate(value: Object) -> Object:
    return call("tirx.Evaluate", value, None)


def _attributes(*keys_and_values: str) -> Object:
    mapping = call("ffi.Map", *keys_and_values)
    return call("ffi.MakeObjectFromPackedArgs", "ir.DictAttrs", "__dict__", mapping)


def _function(params: list[Object], body: Object, *attributes: str) -> Object:
    return call("tirx.PrimFunc", [*params], body, _type("int32"), _attributes(*attributes), None)


@functools.lru_cache(maxsize=1024)
def _shell(entry: Entry) -> tuple[Object, Object]:
    """The name and the function. TVM lets it return only 0 or -1."""
    params = [call("ir.Var", "p", _type(*param), None) for param in entry.params]
    name = call("ir.StringImm", entry.name + BODY_SUFFIX, None)
    status = _builtin("tirx.call_extern", name, *params)
    if entry.can_fail:
        arms = _evaluate(_zero()), _evaluate(_builtin("tirx.tvm_throw_last_error"))
        body = call("tirx.IfThenElse", call("prim.EQ", status, _zero(), None), *arms, None)
    else:
        body = _evaluate(status)
    return call("ir.GlobalVar", entry.name), _function(params, body, "global_symbol", entry.name)


def optimised(source: Source, target: Target) -> str:
    """The text as LLVM's code generator gets it."""
    open_compiler()
    text = _header(target) + source.text
    if not source.entries:
        return text
    imported = call("ir.StringImm", text if "half" in text else text + _DISPLACERS, None)
    body = call("tirx.AttrStmt", 0, "pragma_import_llvm", imported, _evaluate(_zero()), None)
    shells = (part for entry in source.entries for part in _shell(entry))
    functions = call("ffi.Map", call("ir.GlobalVar", "text"), _function([], body), *shells)
    module = call("ir.IRModule", functions, _attributes(), call("ffi.Map"))
    built = call("target.build.llvm", module, _tvm_target(target), is_slow=True)
    # The program's own bytes are all in the head.
    head, start, rest = _text_of(built, "ll").partition("\ndefine ")
    rest = _DEBUG_NODES.sub("= !{}", _DEBUG_USES.sub("", rest))
    return _UNWANTED_GLOBALS.sub("", head) + start + rest


def _parsed(text: str, target: Target, is_quick: bool) -> Object:
    options = _options(target, _QUICK_LEVEL if is_quick else _LEVEL).replace('"', "\\22")
    flag = f'{_FLAG} = !{{i32 2, !"tvm_target", !"{options}"}}'
    with _scratch_file() as (path, folder):
        require_room(lambda: text, folder)
        path.write_text(f"{text}\n!llvm.module.flags = !{{{_FLAG}}}\n{flag}\n")
        return call("ffi.Module.load_from_file.ll", str(path), "ll", is_slow=True)


def assembly(text: str, target: Target, is_quick: bool) -> str:
    return _text_of(_parsed(text, target, is_quick), "asm")


def machine_code(text: str, target: Target, is_quick: bool) -> bytes:
    """An object file, from the text that `optimised` gave."""
    module = _parsed(text, target, is_quick)
    with _scratch_file() as (path, folder):
        require_room(lambda: _text_of(module, "asm"), folder)
        call("ffi.ModuleWriteToFile", module, str(path), "o", is_slow=True)
        return path.read_bytes()


@contextmanager
def _scratch_file() -> Iterator[tuple[Path, str | None]]:
    """A path for LLVM, and the folder whose disk it uses. Where it can be, it is in memory."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("unit"), "rb") as file:
            yield Path(f"/proc/self/fd/{file.fileno()}"), None
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "unit"), folder


def require_room(listing: Callable[[], str], folder: str | None = None) -> None:
    """Raise OSError unless the code with this listing fits a file. LLVM would end the process."""
    import resource  # only a system that compiles has it

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    rooms = {} if limit == resource.RLIM_INFINITY else {errno.EFBIG: limit}
    if folder is not None:
        rooms[errno.ENOSPC] = shutil.disk_usage(folder).free
    for code, room in rooms.items():
        # Beyond its headers, an object is smaller than twice its listing.
        if room < _AMPLE_BYTES and room < 4096 + 2 * len(listing()):
            raise OSError(code, f"{os.strerror(code)}: there is no room for the compiled code")
