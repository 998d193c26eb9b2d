"""Runs native code with every block, argument and weight against a page that cannot be touched.

A read or a write out of bounds, or after a free, then kills the process. The tests do this for
some of the programs. For all of them:

    PYTHONPATH=tests:tests/support python -m guarded
"""

import contextlib
import ctypes
import faulthandler
import functools
import itertools
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conformance import cases_reaching, check
from native_kernels import fresh_routines
from numpy.lib.array_utils import byte_bounds

import tensorscript as ts
from tensorscript.backends.native.support import blocks
from tensorscript.backends.runtime import encoding, memory
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.c_library.sources import abi_header
from tensorscript.c_library.symbols import renamed
from tensorscript.ir.signature.marshal import arrays_in
from tensorscript.runtime import targets

SOURCE = Path(__file__).parents[1] / "backends/cpu/safety/guards.c"


@functools.cache
def allocator():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "abi.h").write_text(abi_header())
        command = ["cc", "-O1", "-shared", "-fPIC", "-include", "abi.h", SOURCE]
        subprocess.run(command, cwd=folder, check=True)
        library = ctypes.CDLL(str(Path(folder, "a.out")), ctypes.RTLD_GLOBAL)
    library.between_guards.restype = ctypes.c_void_p
    library.between_guards.argtypes = [ctypes.c_size_t, ctypes.c_int]
    return library


def live_blocks():
    return ctypes.c_int64.in_dll(allocator(), "live_blocks").value


def beside_a_guard(array, at_end):
    """A copy with the same strides."""
    if not array.size:
        return array
    low, high = byte_bounds(array)
    first = allocator().between_guards(high - low, at_end) + array.ctypes.data - low
    copy = memory.array_at(
        first, np.dtype(f"V{array.itemsize}"), array.shape, array.strides, keeper=0, read_only=False
    ).view(array.dtype)
    copy[...] = array
    copy.flags.writeable = array.flags.writeable
    return copy


class GuardedRunner:
    """Arguments end at a guard on one call, and start at one on the next."""

    def __init__(self, code, gpu):
        def rename(name, is_defined):
            return f"guarded_{name}" if name in ("aligned_alloc", "malloc", "free") else name

        allocator()
        constants = {name: beside_a_guard(it, True) for name, it in code.constants.items()}
        code = replace(code, object_code=renamed(code.object_code, rename), constants=constants)
        self._runner, self._sides = NativeRunner(code), itertools.cycle([True, False])

    def __call__(self, leaves):
        before, arrays = live_blocks(), {id(it): it for it in arrays_in(leaves)}
        pairs = itertools.combinations(arrays.values(), 2)
        if any(np.may_share_memory(*pair) for pair in pairs):
            arrays = {}  # copies would not overlap as these do
        at_end = next(self._sides)
        copies = {key: beside_a_guard(it, at_end) for key, it in arrays.items()}
        originals = {id(copies[key]): it for key, it in arrays.items()}
        results = []
        try:
            results += self._runner(_swapped(leaves, copies))
        finally:
            for key, array in arrays.items():
                if array.flags.writeable:
                    array[...] = copies[key]
            _swapped([leaves, results], originals)
            assert live_blocks() == before, "the call leaked"
        return results


def _swapped(values, arrays):
    """In place, since lists keep their identities."""
    for position, value in enumerate(values):
        is_list = isinstance(value, list)
        values[position] = _swapped(value, arrays) if is_list else arrays.get(id(value), value)
    return values


@contextlib.contextmanager
def guarding():
    """What is compiled and called inside is guarded."""
    with pytest.MonkeyPatch.context() as patch, fresh_routines():
        # Each freed block goes straight back to the allocator, and Python adopts none.
        patch.setattr(blocks, "_CACHE_BYTES", 0)
        patch.setattr(encoding, "COPIED_BYTES", float("inf"))
        patch.setitem(
            targets.BACKENDS, "tir", replace(targets.BACKENDS["tir"], runner=GuardedRunner)
        )
        yield


def check_guarded(case):
    with guarding():
        check(case, ts.compile)


def main():
    os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
    faulthandler.enable()
    cases = cases_reaching("native")
    for case in cases:
        print(case.name, flush=True)
        check_guarded(case)
    print(f"{len(cases)} programs stayed in bounds, and leaked nothing")


if __name__ == "__main__":
    main()
