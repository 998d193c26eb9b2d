"""Builds a Python function of pointers and integers to native code, for kernel tests."""

import numpy as np
from tvm_ffi_orcjit import default_session

from tensorscript.backends.cpu import tir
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
