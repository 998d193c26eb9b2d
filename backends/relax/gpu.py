"""Schedules every kernel for a CUDA GPU, and compiles the device code.

Kernels are not fused: TVM's simplifier would then rewrite floats across operations.
"""

import re
from functools import reduce
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.s_tir import dlight

from tensorscript.backends.relax.emitter import as_expr
from tensorscript.backends.relax.kernels import repeat
from tensorscript.backends.runtime import cuda
from tensorscript.ir.errors import CompileError

# dlight's schedules for tensor cores take far longer to load than a network takes to build.
_WITHOUT_TENSOR_CORES = "sm_60"
# The first rule that fits wins.
_RULES = (
    dlight.gpu.Matmul(),
    dlight.gpu.GEMV(),
    dlight.gpu.Reduction(),
    dlight.gpu.GeneralReduction(),
    dlight.gpu.Fallback(),
)


def architecture(target: str) -> str:
    """The name, such as "sm_90", that a CUDA target stands for."""
    if target != "cuda":
        if not re.fullmatch(r"sm_\d{2,3}", target):
            raise CompileError(f"unknown target {target!r}", 'Name a GPU as in "sm_90".')
        return target
    capabilities = cuda.capabilities()
    if not capabilities:
        raise CompileError(
            f'target="cuda" means the GPU of this machine, but {cuda.describe_gpus()}',
            'To build for another machine, name its architecture, as in target="sm_90".',
        )
    return f"sm_{capabilities[0]}"


def cuda_target(name: str, host: Any = "llvm") -> Any:
    limits = {"max_threads_per_block": 256, "max_shared_memory_per_block": 48 << 10}
    return tvm.target.Target({"kind": "cuda", "arch": name, **limits}, host=host)


def schedule(module: Any, target: Any) -> Any:
    """The module, lowered for the VM, with each kernel on threads."""
    plain = cuda_target(_WITHOUT_TENSOR_CORES)
    with target:
        module = relax.get_pipeline("default_build")(module)
        for name, function in module.functions_items():
            if isinstance(function, tirx.PrimFunc) and "tirx.is_host_func" not in function.attrs:
                module[name] = _scheduled(name.name_hint, function, plain)
    return module


def _scheduled(name: str, kernel: Any, target: Any) -> Any:
    for rule in _RULES:
        try:
            found = rule.apply(kernel, target, False)
        except Exception:  # a rule raises, in many ways, on some kernels that it does not fit
            continue
        if found is not None and is_on_threads(function := found.mod["main"]):
            return _unless_empty(function).with_attr("tirx.is_scheduled", True)
    raise CompileError(f"no GPU schedule fits the kernel {name}")


def is_on_threads(kernel: Any) -> bool:
    """Whether every store is inside a loop that is bound to the GPU's threads."""

    def count(node: Any) -> int:
        stores: list[Any] = []
        tvm_ffi.structural_walk(node, (tirx.BufferStore, stores.append))
        return len(stores)

    bound = 0

    def visit(loop: Any) -> Any:
        nonlocal bound
        if loop.kind != tirx.ForKind.THREAD_BINDING:
            return None
        bound += count(loop)
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(kernel.body, (tirx.For, visit), order="pre")
    return bound == count(kernel.body)


def _unless_empty(kernel: Any) -> Any:
    """TVM launches one block in place of none, and that block may have no bounds check."""
    result = [parameter for parameter in kernel.params if tirx.is_buffer_var(parameter)][-1]
    sizes = [size for size in result.shape if not (isinstance(size, tirx.IntImm) and int(size))]
    if not sizes:
        return kernel
    # A loop of one trip or none, since TVM puts no barrier inside an `if`, even the host's.
    trips = reduce(tirx.min, sizes, as_expr(1))
    return kernel.with_body(repeat(trips, lambda _: kernel.body))


def build(module: Any, name: str, host: Any) -> tuple[Any, bytes]:
    """The executable, and its kernels as a cubin, which is empty where there is no `nvcc`."""
    target = cuda_target(name, host)
    compiled: dict[str, bytes] = {}

    def compile_once(source: str) -> bytes:
        if source not in compiled:
            compiled[source] = cuda.run_nvcc(source, name)
        return compiled[source]

    with cuda.device_compiler(compile_once if cuda.has_nvcc() else None):
        executable = relax.build(schedule(module, target), target, relax_pipeline=None)
    source = device_source(executable)
    return executable, compile_once(source) if source and cuda.has_nvcc() else b""


def device_source(executable: Any) -> str:
    """The CUDA C++ of all the kernels. A program that computes only numbers has none."""
    libraries = executable.mod.imports
    return "".join(str(part.inspect_source()) for host in libraries for part in host.imports)
