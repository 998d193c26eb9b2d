"""A stand-in for NVIDIA's libraries, which runs CUDA programs on the processor.

`install()` loads it into this process, and `tests/mock_gpu/run COMMAND` into any other. It needs
g++ on x86-64 Linux. It has two GPUs, and catches overruns, divergent barriers, launches beyond
the limits, device addresses that the host reads and host addresses that a kernel is given.

| Variable | Sets |
| --- | --- |
| `MOCK_GPU_BACKWARDS=1` | blocks and threads run in the other order, which shows races |
| `MOCK_GPU_OPT=1` | g++'s level for kernels, which is 0 otherwise |
| `MOCK_GPU_PROCESSORS`, `MOCK_GPU_MB` | the size of a GPU |
"""

import ctypes
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
# Each library's sources. The later ones link to the first.
LIBRARIES = {
    "libcuda.so.1": ("driver.cc", "memory.cc", "streams.cc", "threads.cc"),
    "libnvrtc.so.13": ("nvrtc.cc",),
    "libcublasLt.so.13": ("cublas.cc",),
    "libcudnn.so.9": ("cudnn.cc",),
}
COUNTERS = (
    "launches",  # of kernels, also within graphs, and with one for each call of a library
    "library_calls",
    "graph_launches",
    "waits",
    "uploads",
    "downloads",
    "copies",  # and fills, within a device
    "allocations",
)
SETTINGS = (
    "total_bytes",
    "processors",
    "backwards",
    "dry",  # launches are checked and counted, but nothing runs
    "refuses_libraries",  # cuBLASLt and cuDNN find no algorithm
)


class Gpu(ctypes.Structure):
    """The mock's counters and settings."""

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in (*COUNTERS, "held_bytes", "peak_bytes", *SETTINGS)
    )

    @contextmanager
    def counting(self) -> Iterator[Counter[str]]:
        """A block, after which the `Counter` that it gives holds what happened in it."""
        before, counts = {name: getattr(self, name) for name in COUNTERS}, Counter[str]()
        yield counts
        counts.update({name: getattr(self, name) - before[name] for name in COUNTERS})

    @contextmanager
    def set_to(self, **settings: int) -> Iterator[None]:
        before = {name: getattr(self, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


@functools.cache
def _folder() -> Path:
    """Where things are built, once for each version of the sources."""
    sources = sorted([*HERE.glob("*.cc"), *HERE.glob("*.h")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = Path(tempfile.gettempdir(), f"mock-gpu-{os.getuid()}-{digest[:12]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} is another user's")
    return folder


def built(name: str, sources: Sequence[str], options: Sequence[str]) -> Path:
    """The path of a shared library of these sources."""
    folder = _folder()
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / name).exists():
            for header in ("device.h", "launch.h"):
                if not (folder / header).exists():
                    shutil.copy(HERE / header, folder)
            # As one unit, the sources read the standard headers once.
            unit = "".join(f'#include "{source}"\n' for source in sources)
            command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-w", f"-I{HERE}"]
            command += [f'-DFOLDER="{folder}"', "-x", "c++", "-", "-x", "none"]
            command += [f"-Wl,--no-as-needed,-soname,{name},-rpath,{folder}", *options]
            subprocess.run([*command, "-o", folder / "new"], input=unit, text=True, check=True)
            (folder / "new").rename(folder / name)
    return folder / name


def libraries() -> list[Path]:
    paths: list[Path] = []
    for name, sources in LIBRARIES.items():
        paths.append(built(name, sources, [*map(str, paths[:1])]))
    return paths


def settings() -> dict[str, str]:
    """Ours, for a process that runs on the mock. No real GPU must meet what it builds."""
    return {"TENSORSCRIPT_CACHE_MB": "0"}


def environment() -> dict[str, str]:
    """The environment of a process that is to run on the mock."""
    preloaded = [*map(str, libraries()), *os.environ.get("LD_PRELOAD", "").split()]
    return {**os.environ, **settings(), "LD_PRELOAD": " ".join(preloaded)}


@functools.cache
def install() -> Gpu:
    """Load the mock. Whoever then asks for one of NVIDIA's libraries by its name gets this."""
    os.environ.update(settings())
    driver, *_ = [ctypes.CDLL(str(path)) for path in libraries()]
    return Gpu.in_dll(driver, "mock")
