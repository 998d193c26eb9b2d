"""What all of this machine's cores can do together, at best."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensorscript.backends.cpu.kernels.narrow import instructions
from tensorscript.backends.cpu.kernels.narrow.codings import coding_for
from tensorscript.backends.native import tir
from tensorscript.backends.runtime.loader import LoadedCode

_NUMBERS = sorted(os.sched_getaffinity(0))
_CORES = len(_NUMBERS)
_TRIPS, _CHAINS = 1 << 22, 12
_BYTES = 128 << 20  # for each core


def _least_seconds(body, arrays):
    """The best time of `body(words)`, run on every core with an array of its own."""
    with tir.Module(tir.target_named("cpu").extended()) as module:
        tir.export("main", 1, lambda address: body(tir.pointer_at(address, "int32")) or 0)
    main = LoadedCode(tir.object_code(module)).get_function("main")
    together = threading.Barrier(_CORES)

    def repeat(core, array):
        os.sched_setaffinity(0, {core})  # of this thread
        for _ in range(60):
            together.wait()
            start = time.perf_counter()
            main(array.ctypes.data)
            yield start, time.perf_counter()

    with ThreadPoolExecutor(_CORES) as pool:
        spans = list(pool.map(list, map(repeat, _NUMBERS, arrays)))
    rounds = (zip(*it, strict=True) for it in zip(*spans, strict=True))
    return min(max(ends) - min(starts) for starts, ends in rounds)


def bytes_a_second():
    def read(words):
        lanes = tir.CACHE_LINE // 4
        total = tir.Variable(words.load(0, lanes))
        with tir.loop(0, _BYTES // 4, lanes) as at:
            words.prefetch(at + 512, level=2)
            total.set(total.get() ^ words.load(at, lanes))
        words.store(0, total.get())

    arrays = [np.ones(_BYTES, "uint8") for _ in range(_CORES)]
    return _CORES * _BYTES / _least_seconds(read, arrays)


def products_a_second(precision):
    """With nothing but the instruction that this precision's kernels use."""
    target = tir.target_named("cpu")
    add, dtype, items, lanes = instructions.floats, "float32", 1, target.lanes("int32")
    if precision != "float32":
        coding = coding_for(precision, target)
        add, dtype, items = coding.add, coding.sums, coding.line_items // len(coding.parts)

    def multiply(words):
        factor = words.load(0, lanes)
        sums = [tir.Variable(words.load(at * lanes, lanes).bitcast(dtype)) for at in range(_CHAINS)]
        with tir.loop(0, _TRIPS):
            for total in sums:
                total.set(add(total.get(), factor, total.get().bitcast("int32")))
        for at, total in enumerate(sums):
            words.store(at * lanes, total.get().bitcast("int32"))

    arrays = [np.zeros(_CHAINS * lanes, "int32") for _ in range(_CORES)]
    return _CORES * _TRIPS * _CHAINS * lanes * items / _least_seconds(multiply, arrays)
