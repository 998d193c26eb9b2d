"""Finds NVIDIA's libraries, in its wheels or on the system."""

import ctypes
import os
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Library:
    """One of NVIDIA's libraries: its files' names, newest first, and its folders in wheels."""

    names: tuple[str, ...]
    folders: tuple[str, ...]

    def load(self) -> ctypes.CDLL | None:
        """The copy that this process has already, or else a wheel's, or else the system's.

        PyTorch takes the wheel's, and would be given ours if that came first.
        """
        for name in self.names:
            if found := _opened(name, os.RTLD_NOLOAD):
                return found
        roots = [Path(it, "nvidia", folder, "lib") for it in sys.path for folder in self.folders]
        places = [str(root / name) for name in self.names for root in roots]
        return next(
            filter(None, map(_opened, [*filter(os.path.exists, places), *self.names])), None
        )


def _opened(path: str, mode: int = 0) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(path, mode)
    except OSError:
        return None


DRIVER = Library(("libcuda.so.1",), ())
NVRTC = Library(("libnvrtc.so.13", "libnvrtc.so.12"), ("cu13", "cuda_nvrtc"))
CUBLAS_LT = Library(("libcublasLt.so.13", "libcublasLt.so.12"), ("cu13", "cublas"))
CUDNN = Library(("libcudnn.so.9",), ("cudnn",))


def address_of(library: ctypes.CDLL, function: str) -> int:
    return ctypes.cast(library[function], ctypes.c_void_p).value or 0
