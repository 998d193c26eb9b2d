"""Compiles a finished module to TIR and to object code."""

import errno
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tvm
from tvm import ir, tirx

from tensorscript.backends.native.tir.lowering import lower_function
from tensorscript.backends.native.tir.nodes import Module
from tensorscript.backends.native.tir.target import Target

# Our loops are vectorised and unrolled already. LLVM's attempts would only cost time.
_LLVM_OPTIONS = ["-vectorize-loops:bool=false", "-interleave-loops:bool=false"]
_AMPLE_BYTES = 1 << 30


def _tvm_target(target: Target) -> Any:
    options = {"kind": "llvm", "mtriple": target.triple, "mcpu": target.cpu}
    return tvm.target.Target({**options, "opt-level": 2, "cl-opt": _LLVM_OPTIONS})


def to_tir(module: Module) -> Any:
    """The module as a `tvm.IRModule`, for code generation only: TVM's passes change its meaning."""
    names = {d.symbol: ir.GlobalVar(d.symbol) for d in module.definitions}
    functions = {names[d.symbol]: lower_function(d, names) for d in module.definitions}
    if module.llvm_lines:
        text = ir.StringImm("\n".join(module.llvm_lines))
        body = tirx.AttrStmt(0, "pragma_import_llvm", text, tirx.Evaluate(tirx.const(0)))
        functions[ir.GlobalVar("snippets")] = tirx.PrimFunc([], body, ir.PrimType("int32"))
    return tvm.IRModule(functions)


def _optimised(module: Module) -> Any:
    return tvm.get_global_func("target.build.llvm")(to_tir(module), _tvm_target(module.target))


def object_code(module: Module) -> bytes:
    """A relocatable object file, which needs only the C library."""
    built = _optimised(module)
    with _scratch_file() as (path, folder):
        require_room(built, folder)
        built.write_to_file(str(path), "o")
        return path.read_bytes()


@contextmanager
def _scratch_file() -> Iterator[tuple[Path, str | None]]:
    """A path for LLVM, and the folder whose disk it uses. Where it can be, it is in memory."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("module.o"), "rb") as file:
            yield Path(f"/proc/self/fd/{file.fileno()}"), None
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "module.o"), folder


def require_room(built: Any, folder: str | None = None) -> None:
    """Raise OSError unless an LLVM module's object fits a file. LLVM would end the process."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    rooms = {} if limit == resource.RLIM_INFINITY else {errno.EFBIG: limit}
    if folder is not None:
        rooms[errno.ENOSPC] = shutil.disk_usage(folder).free
    for code, room in rooms.items():
        # An object is smaller than twice its assembly text.
        if room < _AMPLE_BYTES and room < 2 * len(built.inspect_source("asm")):
            raise OSError(code, f"{os.strerror(code)}: there is no room for the compiled code")


def listing(module: Module, language: str = "asm") -> str:
    """The module as "tir", as optimised LLVM ("ll") or as "asm", for people to read."""
    if language == "tir":
        return str(to_tir(module).script())
    return str(_optimised(module).inspect_source(language))
