"""Runs the CUDA back end's code. This module only finds the machine's GPUs."""

import ctypes
import functools
import re

from tensorscript.backends.runtime.cuda import libraries
from tensorscript.ir.errors import CompileError

# The constant of a CUDA build that holds its kernels, as a cubin.
DEVICE_CODE = "<device code>"

_MAJOR, _MINOR = 75, 76  # the driver's numbers for the parts of a compute capability


def is_target(target: str) -> bool:
    return target == "cuda" or target.startswith("sm_")


def capabilities() -> tuple[int, ...]:
    """Each GPU's compute capability, as the 90 of "sm_90"."""
    return _capabilities() if libraries.DRIVER.load() else ()


@functools.cache
def _capabilities() -> tuple[int, ...]:
    driver, found = libraries.DRIVER.load(), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(found)):
        return ()

    def attribute(device: int, number: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(found), number, device)
        return found.value

    return tuple(10 * attribute(i, _MAJOR) + attribute(i, _MINOR) for i in range(found.value))


def describe_gpus() -> str:
    if libraries.DRIVER.load() is None:
        return f"this machine has no NVIDIA driver ({libraries.DRIVER.names[0]})"
    names = ", ".join(f"cuda:{i} (sm_{number})" for i, number in enumerate(capabilities()))
    return f"this machine has {names or 'no NVIDIA GPU that its driver can use'}"


def runs(target: str, index: int) -> bool:
    """Whether a GPU runs a cubin: one of the same generation does, unless it is older."""
    wanted, present = int(target.removeprefix("sm_")), capabilities()
    return (
        index < len(present) and present[index] // 10 == wanted // 10 and present[index] >= wanted
    )


def architecture(target: str) -> str:
    """The name, such as "sm_90", that a CUDA target stands for."""
    if target != "cuda":
        if not re.fullmatch(r"sm_[0-9]{2,3}", target):
            raise CompileError(f"unknown target {target!r}", 'Name a GPU as in "sm_90".')
        return target
    if not capabilities():
        raise CompileError(
            f'target="cuda" means the GPU of this machine, but {describe_gpus()}',
            'To build for another machine, name its architecture, as in target="sm_90".',
        )
    return f"sm_{capabilities()[0]}"
