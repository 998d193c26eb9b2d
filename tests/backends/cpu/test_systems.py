"""What generated code asks of each operating system."""

import mmap
import random
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from api_programs import run_python

import tensorscript as ts
from tensorscript import backends
from tensorscript.backends.cpu.compiler import compile_graph
from tensorscript.backends.native.tir import target

# All of these are in macOS's libSystem.
MACOS_SYMBOLS = """
aligned_alloc atoll bzero clock_gettime dispatch_semaphore_create dispatch_semaphore_signal
dispatch_semaphore_wait free freelocale getentropy getenv getpid malloc memcpy memmove memset mmap
munmap newlocale pthread_attr_destroy pthread_attr_init pthread_attr_setstacksize pthread_create
pthread_get_stackaddr_np pthread_get_stacksize_np pthread_self pthread_threadid_np sched_yield
strtod sysconf uselocale usleep vsnprintf __chkstk_darwin
"""
ANOTHER_SYSTEM = """
import ctypes, os, platform, numpy as np, ml_dtypes, tempfile, subprocess, shutil, sysconfig
import concurrent.futures.thread, importlib.metadata, uuid, zipfile, xdsl.parser
sysconfig.get_paths()
library, ctypes.PyDLL.__getitem__ = ctypes.CDLL(None), ctypes.CDLL.__getitem__
library.free
ctypes.CDLL.__init__ = lambda self, *given: setattr(self, "free", library.free)
ctypes.CDLL.__getitem__ = object.__getattribute__
sys.platform, platform.machine = "win32", lambda: "AMD64"
for name in "fork", "register_at_fork", "uname", "sched_getaffinity", "memfd_create":
    vars(os).pop(name, None)
sys.modules["resource"] = sys.modules["fcntl"] = None

import tensorscript as ts
from program import double
[getattr(ts, name) for name in ts.__all__ if name != "to_relax"]  # TVM would not load
print(ts.script(double)(np.ones(1)))
for attempt in (
    lambda: ts.compile(double, [(np.ones(1),)]),
    lambda: ts.compile(double, [(np.ones(1),)], target="aarch64"),
    lambda: ts.jit(double)(np.ones(1)),
    lambda: ts.load("double.tsa")(np.ones(1)),
):
    try:
        attempt()
    except ts.Error as error:
        print("not available for this system" in str(error))
"""


def depth_of(n):
    return 0 if n == 0 else depth_of(n - 1) + 1


def double(x):
    return x * 2


def everything(x, n, text):
    future = torch.jit.fork(double, x)
    while x.sum() < n:
        x = x + random.random()
    return torch.jit.wait(future) + x, depth_of(n), f"{float(text) * n:.3f}"


def zeros(n):
    return np.zeros(n), np.full(n, -0.0)[-1:]


def undefined_symbols(code):
    """Those of a Mach-O object."""
    assert struct.unpack_from("<II", code) == (0xFEEDFACF, 0x0100000C), "it is for arm64"
    at = 32
    while (command := struct.unpack_from("<6I", code, at))[0] != 2:
        at += command[1]
    _, _, table, count, strings, _ = command
    symbols = struct.iter_unpack("<IBBHQ", code[table : table + 16 * count])
    starts = [strings + name for name, kind, *_ in symbols if kind == 1]
    return {code[start + 1 : code.index(0, start)].decode() for start in starts}


def test_code_for_macos_needs_only_what_macos_has(monkeypatch):
    monkeypatch.setitem(target.TARGETS, "macos", target.MACOS)
    calls = [(torch.ones(size), size, "1.5" * (size - 1)) for size in (2, 3)]
    graph = ts.script(everything).graph_for(*calls[0])
    needed = undefined_symbols(compile_graph(graph.copy(), "macos").object_code)
    assert needed <= set(MACOS_SYMBOLS.split())
    assert {"pthread_create", "pthread_get_stackaddr_np", "vsnprintf", "mmap", "strtod"} <= needed


def test_one_file_has_every_call_of_the_system():
    (folder,) = backends.__path__
    callers = [
        path.name
        for path in Path(folder).rglob("*.py")
        if re.search(r"tir\.extern\((?!.*pure=True)", path.read_text())
    ]
    assert callers == ["platform.py"]


@pytest.mark.slow
def test_another_system_imports_and_interprets_but_does_not_compile(tmp_path):
    (tmp_path / "program.py").write_text("def double(x):\n    return x * 2\n")
    ts.compile(double, [(np.ones(1),)]).save(tmp_path / "double.tsa")
    assert run_python(ANOTHER_SYSTEM, tmp_path, ["torch"]).split() == ["[2.]", *["True"] * 4]


@pytest.mark.slow
def test_native_code_needs_none_of_tvms_packages(tmp_path):
    (tmp_path / "program.py").write_text("def double(x):\n    return x * 2\n")
    source = """
import numpy as np, tensorscript as ts, program
print(ts.compile(program.double, [(np.ones(1),)])(np.ones(1)))
print([name for name in sys.modules if name.startswith("tvm")])
print(ts.compile(program.double, [(np.ones(1),)], backend="relax")(np.ones(1)))
"""
    printed = run_python(source, tmp_path, ["torch"], TENSORSCRIPT_KERNEL_CACHE_DIR="")
    assert printed.split() == ["[2.]", "[]", "[2.]"]


def mapping_of(array):
    """The fields of the mapping in the middle of an array."""
    middle = array.ctypes.data + array.nbytes // 2
    for text in re.split(r"(?m)^(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text())[1:]:
        start, stop = (int(it, 16) for it in text.split()[0].split("-"))
        if start <= middle < stop:
            return dict(re.findall(r"(?m)^(\w+): +(.*)", text))


def test_large_zeros_are_untouched_and_have_huge_pages():
    native, count = ts.compile(zeros, [(3,), (4,)]), 10**7
    small, negative = native(mmap.PAGESIZE)
    assert not small.any() and np.signbit(negative).all()
    large, _ = native(count)
    mapping = mapping_of(large)
    assert int(mapping["Rss"].split()[0]) < 16 << 10 and not large.any()
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("the system has no huge pages")
    assert "hg" in mapping["VmFlags"].split()
