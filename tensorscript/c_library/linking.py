"""Builds a library with the system's C compiler, and writes its folder."""

import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from tensorscript.archive.contents import Contents, MethodContents
from tensorscript.archive.safetensors import has_our_names
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.c_library.c_text import identifier
from tensorscript.c_library.interface import Interface
from tensorscript.c_library.sources import Sources, abi_header
from tensorscript.c_library.symbols import architecture_of
from tensorscript.files import replacing_all, require_replaceable
from tensorscript.ir.errors import ArgumentError, Error
from tensorscript.runtime.targets import is_current

_HOST = Path(__file__).with_name("host")
_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-fno-strict-aliasing", "-fvisibility=hidden", "-shared")
# A result that TVM holds is freed by the library's code, so that is never unloaded.
_LINKING = ("-Wl,-z,nodelete", "-Wl,-z,noexecstack", "-pthread", "-lm", "-ldl")
# Every library holds this text, from tensorscript/c_library/host/weights.c.
_HOST_MESSAGE = b"is damaged, or is not this library's weights"
_CMAKE = """\
# Written by tensorscript. With this folder in CMAKE_PREFIX_PATH:
#   find_package({name} CONFIG REQUIRED)
#   target_link_libraries(app PRIVATE {name}::{name})

set({name}_WEIGHTS "${{CMAKE_CURRENT_LIST_DIR}}/{weights}")
if(NOT TARGET {name}::{name})
  add_library({name}::{name} SHARED IMPORTED)
  set_target_properties({name}::{name} PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}}/lib{name}.so"
    IMPORTED_SONAME "lib{name}.so"
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}")
endif()
"""


def write_library(contents: Contents, folder: str | os.PathLike[str], name: str | None) -> None:
    """Build the library, and write its files to the folder.

    No file is replaced until all of them are written.
    """
    folder = Path(folder)
    if name is None:
        name = identifier(folder.resolve().name).rstrip("_")
    elif not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ArgumentError(f"a library's name must be a C identifier, but got {name!r:.60}")
    codes = {key: _codes_of(method) for key, method in contents.methods.items()}
    if not all(it.object_code.startswith(b"\x7fELF") for listed in codes.values() for it in listed):
        raise ArgumentError("a library is for Linux. Compile with a target such as aarch64.")
    architectures = {architecture_of(it.object_code) for listed in codes.values() for it in listed}
    if len(architectures) > 1:
        raise ArgumentError(
            f"a library is for one architecture, but the targets have {sorted(architectures)}. "
            "Compile for each in turn."
        )
    interface = Interface(name, contents.methods)
    sources = Sources(interface, codes, contents.state)
    cmake = _CMAKE.format(name=name, weights=sources.weights_name)
    recognisers: dict[str, Callable[[IO[bytes]], bool]] = {
        f"lib{name}.so": lambda file: _HOST_MESSAGE in file.read(),
        sources.weights_name: has_our_names,
        f"{name}.h": _is_generated,
        f"{name}Config.cmake": _is_generated,
    }
    for file_name, is_ours in recognisers.items():
        require_replaceable(folder / file_name, is_ours)
    code = _linked(interface, sources, architectures.pop())
    folder.mkdir(parents=True, exist_ok=True)
    with replacing_all([folder / it for it in recognisers]) as (library, weights, header, config):
        library.write(code)
        weights.writelines(sources.weights)
        header.write(interface.header.encode())
        config.write(cmake.encode())


def _is_generated(file: IO[bytes]) -> bool:
    return b"written by tensorscript." in file.readline().lower()


def _codes_of(method: MethodContents) -> list[NativeCode]:
    if not method.is_trusted:
        raise ArgumentError(
            "a library believes a program's signature and state, so it cannot hold IR from "
            "elsewhere. If you trust its author, load the original archive with native=True, "
            "or set is_trusted on the parsed graph."
        )
    codes = [it.code for it in method.builds if it.backend == "tir" and is_current(it)]
    if not codes:
        raise ArgumentError(
            'a library holds the code of the "tir" back end, for a CPU. Compile with that.'
        )
    return sorted(codes, key=lambda code: -len(code.features))


def _compiler(architecture: str) -> list[str]:
    machine = architecture.replace("-", "_")
    default = (
        "cc"
        if (machine, "linux") == (platform.machine(), sys.platform)
        else f"{machine}-linux-gnu-gcc"
    )
    return shlex.split(os.environ.get("CC") or default)


def _tvm_headers() -> Path:
    # Importing the package would import PyTorch.
    package = importlib.util.find_spec("tvm_ffi")
    assert package is not None and package.origin is not None
    return Path(package.origin).with_name("include")


def _linked(interface: Interface, sources: Sources, architecture: str) -> bytes:
    inputs = {f"code{number}.o": code for number, code in enumerate(sources.objects)}
    inputs["program.c"] = sources.text.encode()
    headers = {"abi.h": abi_header().encode(), "interface.h": interface.header.encode()}
    compiler = _compiler(architecture)
    command = [*compiler, *_FLAGS, "-I.", f"-I{_HOST}", f"-I{_tvm_headers()}", *inputs]
    command += [*map(str, sorted(_HOST.glob("*.c"))), f"-Wl,-soname,lib{interface.name}.so"]
    advice = f"A library needs a C compiler for {architecture} Linux: install one, or set CC."
    with tempfile.TemporaryDirectory() as folder:
        for name, data in (inputs | headers).items():
            Path(folder, name).write_bytes(data)
        try:
            done = subprocess.run([*command, *_LINKING], cwd=folder, capture_output=True)
        except OSError as error:
            raise Error(f"cannot run {compiler[0]}: {error.strerror}. {advice}") from None
        if done.returncode:
            raise Error(f"{compiler[0]} failed. {advice}\n{done.stderr.decode(errors='replace')}")
        return Path(folder, "a.out").read_bytes()
