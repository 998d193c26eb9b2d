"""Compiles CUDA C to a cubin, with NVRTC."""

import ctypes
from pathlib import Path

from tensorscript.backends.runtime.cuda import libraries
from tensorscript.ir.errors import CompileError

# IEEE 754's division, roots and subnormal numbers are the default.
_OPTIONS = ("--std=c++17", "--disable-warnings")
_INVALID_OPTION = 5


def _library() -> ctypes.CDLL:
    nvrtc = libraries.NVRTC.load()
    if nvrtc is None:
        raise CompileError(
            f"building for a GPU needs NVRTC, but {libraries.NVRTC.names[0]} is not installed",
            "Install it with `pip install 'tensorscript[cuda]'`.",
        )
    # It asks for this by name alone, and a wheel's folder is on no search path.
    for builtins in Path(nvrtc._name).parent.glob("libnvrtc-builtins.so.*.*"):
        if builtins.is_absolute():
            ctypes.CDLL(str(builtins))
    return nvrtc


def _fetched(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, content)
    return content.raw


def compile_source(source: str, target: str) -> bytes:
    """The cubin for an architecture such as "sm_90"."""
    nvrtc, program = _library(), ctypes.c_void_p()
    if nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None
    ):
        raise MemoryError("NVRTC has no memory for the kernels' source")
    try:
        options = [text.encode() for text in (f"--gpu-architecture={target}", *_OPTIONS)]
        listed = (ctypes.c_char_p * len(options))(*options)
        status = nvrtc.nvrtcCompileProgram(program, len(options), listed)
        if status == _INVALID_OPTION:
            raise CompileError(f"NVRTC does not know {target}", 'Name a GPU as in "sm_90".')
        if status:
            log = _fetched(nvrtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"NVRTC cannot build for {target}:\n{log[:4000]}")
        return _fetched(nvrtc, program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
