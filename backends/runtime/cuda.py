"""Finds this machine's GPUs and CUDA compiler, without TVM."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorscript.ir.errors import CompileError

# The constant of a CUDA build that holds its kernels, as a cubin.
DEVICE_CODE = "<device code>"

_MAJOR, _MINOR = 75, 76  # the driver's numbers for the parts of a compute capability
_COMPILE_HOOK = "tvm_callback_cuda_compile"
_HOOK_LOCK = threading.RLock()


def is_target(target: str) -> bool:
    return target == "cuda" or target.startswith("sm_")


@functools.cache
def capabilities() -> tuple[int, ...]:
    """Each GPU's compute capability, as the 90 of "sm_90"."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    found = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(found)):
        return ()

    def attribute(device: int, number: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(found), number, device)
        return found.value

    return tuple(10 * attribute(i, _MAJOR) + attribute(i, _MINOR) for i in range(found.value))


def describe_gpus() -> str:
    names = ", ".join(f"cuda:{i} (sm_{number})" for i, number in enumerate(capabilities()))
    return f"this machine has {names or 'no NVIDIA GPU, or no driver for one'}"


def runs(target: str, index: int) -> bool:
    """Whether a GPU runs a cubin: one of the same generation does, unless it is older."""
    wanted, present = int(target.removeprefix("sm_")), capabilities()
    return (
        index < len(present) and present[index] // 10 == wanted // 10 and present[index] >= wanted
    )


def has_nvcc() -> bool:
    return shutil.which("nvcc") is not None


def run_nvcc(source: str, architecture: str) -> bytes:
    """Compile CUDA source to a cubin, with IEEE 754's division, roots and subnormal numbers."""
    with tempfile.TemporaryDirectory() as folder:
        code, cubin = Path(folder, "kernels.cu"), Path(folder, "kernels.cubin")
        code.write_text(source, encoding="utf-8")
        command = ["nvcc", "-cubin", f"-arch={architecture}", "-w", "-o", str(cubin), str(code)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CompileError(f"nvcc cannot build for {architecture}:\n{done.stderr[:2000]}")
        return cubin.read_bytes()


@contextmanager
def device_compiler(compile_source: Callable[[str], bytes] | None) -> Iterator[None]:
    """Stand in for the function through which TVM's CUDA runtime compiles source, if given."""
    import tvm_ffi

    with _HOOK_LOCK:
        stock = tvm_ffi.get_global_func(_COMPILE_HOOK)
        if compile_source is not None:
            tvm_ffi.register_global_func(_COMPILE_HOOK, compile_source, override=True)
        try:
            yield
        finally:
            tvm_ffi.register_global_func(_COMPILE_HOOK, stock, override=True)
