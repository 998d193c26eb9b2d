"""Finds whether this machine can run a piece of object code, without the compiler."""

import importlib
import sys
from collections.abc import Iterable

# From LLVM's name of a feature to NumPy's, where that is not just its capitals.
_NUMPY_NAMES = {
    "dotprod": "ASIMDDP",
    "fma": "FMA3",
    "neon": "ASIMD",
    "sahf": "LAHF",
    "sse4.1": "SSE41",
    "sse4.2": "SSE42",
    "xsave": "AVX",  # NumPy reports AVX only after it has used XSAVE to ask the system
}
_OBJECT_MAGIC = {"linux": b"\x7fELF", "darwin": b"\xcf\xfa\xed\xfe"}


def present_features() -> list[str]:
    """What the processor has and the system supports, by NumPy's names."""
    # NumPy asks the processor itself. /proc/cpuinfo describes the host of an emulator.
    reported = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return [name for name, present in reported.items() if present]


def missing_features(features: Iterable[str]) -> list[str]:
    """Those of these features, under LLVM's names, that are missing.

    An unknown one counts as missing.
    """
    present = present_features()
    return [name for name in features if _NUMPY_NAMES.get(name, name.upper()) not in present]


def has_system_format(object_code: bytes) -> bool:
    magic = _OBJECT_MAGIC.get(sys.platform)
    return magic is not None and object_code.startswith(magic)
