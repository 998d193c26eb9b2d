"""From a finished module to TIR and to object code."""

import tempfile
from pathlib import Path
from typing import Any

import tvm
from tvm import ir, tirx

from tensorscript.backends.cpu.tir.lowering import lower_function
from tensorscript.backends.cpu.tir.nodes import Module
from tensorscript.backends.cpu.tir.target import Target

# Our loops are vectorised and unrolled already. LLVM's attempts would only cost time.
_LLVM_OPTIONS = ["-vectorize-loops:bool=false", "-interleave-loops:bool=false"]


def _tvm_target(target: Target) -> Any:
    options = {"kind": "llvm", "mtriple": target.triple, "mcpu": target.cpu}
    return tvm.target.Target({**options, "opt-level": 2, "cl-opt": _LLVM_OPTIONS})


def to_tir(module: Module) -> Any:
    """The `tvm.IRModule`. It is for the code generator alone: TVM's passes change its meaning."""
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
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.o")
        _optimised(module).write_to_file(str(path))
        return path.read_bytes()


def listing(module: Module, language: str = "asm") -> str:
    """The module as "tir", as optimised LLVM ("ll") or as "asm", for people to read."""
    if language == "tir":
        return str(to_tir(module).script())
    return str(_optimised(module).inspect_source(language))
