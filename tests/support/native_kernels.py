"""Builds a Python function of pointers and integers to native code, for kernel tests."""

import ctypes
import mmap

import numpy as np
from tvm_ffi_orcjit import default_session

from tensorscript.backends.native import tir
from tensorscript.backends.runtime.threads import stop_threads_with

HOST = tir.host_target()
RUNNABLE = [target for target in tir.TARGETS.values() if target.features <= HOST.features]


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
    loaded = default_session().load_module(tir.object_code(module))
    main = loaded["main"]

    def call(*arguments):
        return main(*(a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments))

    call.module, call.loaded = module, loaded
    stop_threads_with(call, loaded)
    return call


def run(body, *arguments, target=HOST):
    return build(body, *arguments, target=target)(*arguments)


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
