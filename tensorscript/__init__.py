"""A compiler for tensor programs written in ordinary Python.

Each name is imported on first use, so that loading an archive needs no compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tensorscript.ir import stored_names

if TYPE_CHECKING:
    from tensorscript import cuda as cuda
    from tensorscript.driver.compile import compile as compile
    from tensorscript.driver.onnx import export_onnx as export_onnx
    from tensorscript.driver.relax import to_relax as to_relax
    from tensorscript.export.onnx.options import OnnxOperator as OnnxOperator
    from tensorscript.frontend.markers import annotate as annotate
    from tensorscript.frontend.markers import has_type
    from tensorscript.frontend.markers import ignore as ignore
    from tensorscript.frontend.markers import interface as interface
    from tensorscript.frontend.markers import is_scripting as is_scripting
    from tensorscript.frontend.remote import remote as remote
    from tensorscript.frontend.remote import rpc_async as rpc_async
    from tensorscript.frontend.remote import rpc_sync as rpc_sync
    from tensorscript.graphs.file_check import FileCheck as FileCheck
    from tensorscript.graphs.graph import Graph as Graph
    from tensorscript.graphs.patterns import replace_pattern as replace_pattern
    from tensorscript.ir.analysis.verify import GraphError as GraphError
    from tensorscript.ir.errors import ArchiveError as ArchiveError
    from tensorscript.ir.errors import ArgumentError as ArgumentError
    from tensorscript.ir.errors import CompileError as CompileError
    from tensorscript.ir.errors import Error as Error
    from tensorscript.ir.errors import LimitError as LimitError
    from tensorscript.ir.objects.awaitables import Awaitable as Awaitable
    from tensorscript.ir.objects.awaitables import awaitable as awaitable
    from tensorscript.ir.objects.awaitables import awaitable_nowait as awaitable_nowait
    from tensorscript.ir.objects.futures import Future as Future
    from tensorscript.ir.objects.futures import fork as fork
    from tensorscript.ir.objects.yielding import yielding as yielding
    from tensorscript.ir.signature.examples import example as example
    from tensorscript.loading import load as load
    from tensorscript.passes.base import GraphPass as GraphPass
    from tensorscript.passes.pipeline import run_passes as run_passes
    from tensorscript.runtime.compiled import Compiled as Compiled
    from tensorscript.scripts.derivatives import grad as grad
    from tensorscript.scripts.derivatives import jacobian as jacobian
    from tensorscript.scripts.derivatives import jvp as jvp
    from tensorscript.scripts.derivatives import value_and_grad as value_and_grad
    from tensorscript.scripts.derivatives import vjp as vjp
    from tensorscript.scripts.jit import jit as jit
    from tensorscript.scripts.live import define as define
    from tensorscript.scripts.live import script as script
    from tensorscript.scripts.live import trace as trace
    from tensorscript.tools.hooks import Counters as Counters
    from tensorscript.tools.hooks import bump as bump
    from tensorscript.tools.hooks import on_compile as on_compile
    from tensorscript.tools.hooks import set_logger as set_logger
    from tensorscript.tools.hooks import time_point as time_point
    from tensorscript.tools.infer_type import infer_type as infer_type
    from tensorscript.tools.infer_type import tensors_in as tensors_in
    from tensorscript.tools.verify import verify as verify

    isinstance = has_type
    from tensorscript.frontend.markers import unused as unused
    from tensorscript.ir.objects.futures import wait as wait

__version__ = "0.1.0"

stored_names.register_stored_modules()

# No module of this package may share a public name: importing it would hide that name.
_NAMES_BY_MODULE = {
    "tensorscript.runtime.compiled": ("Compiled",),
    "tensorscript.driver.compile": ("compile",),
    "tensorscript.export.onnx.options": ("OnnxOperator",),
    "tensorscript.driver.onnx": ("export_onnx",),
    "tensorscript.graphs.file_check": ("FileCheck",),
    "tensorscript.frontend.remote": ("remote", "rpc_async", "rpc_sync"),
    "tensorscript.graphs.graph": ("Graph",),
    "tensorscript.ir.objects.awaitables": ("Awaitable", "awaitable", "awaitable_nowait"),
    "tensorscript.ir.errors": (
        "ArchiveError",
        "ArgumentError",
        "CompileError",
        "Error",
        "LimitError",
    ),
    "tensorscript.ir.objects.futures": ("Future", "fork", "wait"),
    "tensorscript.ir.objects.yielding": ("yielding",),
    "tensorscript.ir.analysis.verify": ("GraphError",),
    "tensorscript.ir.signature.examples": ("example",),
    "tensorscript.scripts.derivatives": ("grad", "jacobian", "jvp", "value_and_grad", "vjp"),
    "tensorscript.scripts.jit": ("jit",),
    "tensorscript.loading": ("load",),
    "tensorscript.tools.hooks": ("Counters", "bump", "on_compile", "set_logger", "time_point"),
    "tensorscript.passes.base": ("GraphPass",),
    "tensorscript.passes.pipeline": ("run_passes",),
    "tensorscript.graphs.patterns": ("replace_pattern",),
    "tensorscript.driver.relax": ("to_relax",),
    "tensorscript.scripts.live": ("define", "script", "trace"),
    "tensorscript.frontend.markers": (
        "annotate",
        "ignore",
        "interface",
        "is_scripting",
        "isinstance",
        "unused",
    ),
    "tensorscript.tools.infer_type": ("infer_type", "tensors_in"),
    "tensorscript.tools.verify": ("verify",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
# The names that are others in their modules.
_OWN_NAMES = {"isinstance": "has_type"}

if not TYPE_CHECKING:
    # Hidden from type checkers, so that they still report a misspelt name.
    # `isinstance` is left out, so that `import *` does not hide the built-in.
    __all__ = sorted(_MODULE_OF.keys() - {"isinstance"})

    def __getattr__(name: str) -> Any:
        if name in ("cuda", "export"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with importlib.import_module(f"{__name__}.driver.imports").importing_compiler():
            module = importlib.import_module(_MODULE_OF[name])
        return globals().setdefault(name, getattr(module, _OWN_NAMES.get(name, name)))

    def __dir__() -> list[str]:
        return [*_MODULE_OF, "cuda", "export", "__version__"]
