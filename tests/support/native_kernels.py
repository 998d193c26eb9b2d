"""Builds a Python function of pointers and integers to native code, for kernel tests."""

import contextlib
import ctypes
import mmap
import os
import pickle

import numpy as np
import pytest

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import functions
from tensorscript.backends.runtime.loader import LoadedCode
from tensorscript.backends.runtime.threads import join_pool

HOST = tir.host_target()
RUNNABLE = [target for target in tir.TARGETS.values() if target.features <= HOST.features]


@contextlib.contextmanager
def fresh_routines():
    """Inside, the run-time library is built anew, and so with the constants that are patched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(functions._LIBRARIES, "modules", {})
        yield


def build(body, *examples, target=HOST):
    """Arrays reach `body` as pointers to their first item, and ints as int64 values."""

    def entry(*words):
        arguments = [
            tir.pointer_at(word, example.dtype.name) if isinstance(example, np.ndarray) else word
            for word, example in zip(words, examples, strict=True)
        ]
        result = body(*arguments)
        return 0 if result is None else result

    with tir.Module(target) as module:
        tir.export("main", len(examples), entry)
    loaded = LoadedCode(tir.object_code(module))
    main = loaded.get_function("main")

    def call(*arguments):
        return main(*(a.ctypes.data if isinstance(a, np.ndarray) else int(a) for a in arguments))

    call.module, call.loaded = module, loaded
    join_pool(call, loaded)
    return call


def run(body, *arguments, target=HOST):
    return build(body, *arguments, target=target)(*arguments)


def in_child(action):
    """What a function gives in a forked process, whose pool starts with no workers."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, pickle.dumps(action()))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer)


def item_strides(array):
    return [stride // array.itemsize for stride in array.strides]


def guarded(array):
    """A copy that ends where an unreadable page begins, so that reading past it crashes."""
    pages = array.nbytes // mmap.PAGESIZE + 1
    memory = np.frombuffer(mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE), "uint8")
    end = pages * mmap.PAGESIZE
    guard = ctypes.c_void_p(memory.ctypes.data + end)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def sample(shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return guarded(np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype))
