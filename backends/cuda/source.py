"""The CUDA C source of one program: its stages, its kernels, and the kernel that runs a queue.

A *stage* is a function that gives the same result on any number of blocks. A large one is
launched by itself. Small ones are queued, and one block runs them with barriers between.
"""

import functools
from dataclasses import dataclass
from importlib import resources

from tensorscript.backends.cuda.printer import WORDS
from tensorscript.backends.runtime.cuda.abi import QUEUE_WORDS

MOST_THREADS = 1024
# The places in the context's scratch memory, in words. The first says that a check has failed.
_SCRATCH = {"COUNTERS": 8, "PARTIAL_RESULTS": 256}
_ALWAYS = ("elements", "groups")


@dataclass
class _Function:
    symbol: str
    words: int
    threads: int
    may_fail: bool
    stage: int | None = None
    kernel: int | None = None


class Source:
    """Collects the functions that a program's host code asks for. Equal ones are kept once."""

    def __init__(self) -> None:
        self._functions: dict[str, _Function] = {}
        self._headers = dict.fromkeys(_ALWAYS)
        self.kernel_count = 1  # the first runs the queue

    def include(self, header: str) -> None:
        """Add a file of `device/`."""
        self._headers[header] = None

    def add(self, name: str, body: str, words: int, threads: int, *, may_fail: bool) -> None:
        """Add a function of so many words, for blocks of up to so many threads."""
        symbol = f"{name}_{len(self._functions)}"
        self._functions.setdefault(body, _Function(symbol, words, threads, may_fail))

    def stage(self, body: str) -> int:
        """The number by which a function is queued."""
        found = self._functions[body]
        found.stage = list(self._functions).index(body)
        return found.stage

    def kernel(self, body: str) -> int:
        """The number by which a function is launched."""
        found = self._functions[body]
        if found.kernel is None:
            found.kernel, self.kernel_count = self.kernel_count, self.kernel_count + 1
        return found.kernel

    def listing(self) -> str:
        """The program's own functions."""
        return "\n".join(
            f"__device__ {'__forceinline__' if it.stage is None else '__noinline__'} "
            f"void {it.symbol}(const int64* {WORDS}) {{\n{body}}}\n"
            for body, it in self._functions.items()
        )

    def text(self) -> str:
        """All that is compiled."""
        places = "".join(f"constexpr int {name} = {word};\n" for name, word in _SCRATCH.items())
        headers = "\n".join(map(_header, self._headers))
        functions = self._functions.values()
        launched = sorted((it for it in functions if it.kernel), key=lambda it: it.kernel or 0)
        kernels = [self._queue_kernel(), *map(self._kernel, launched)]
        inside = f"namespace ts {{\n{places}{headers}\n{self.listing()}}}\n"
        return "\n".join([_header("halves"), inside, *kernels])

    def _unless_failed(self, scratch: str) -> str:
        """Once a check has failed, no later kernel may do anything."""
        can_fail = any(it.may_fail for it in self._functions.values())
        return f"if (*ts::bitcast<long long*>({scratch})) return;" if can_fail else ""

    def _kernel(self, function: _Function) -> str:
        body = f"  {self._unless_failed('p.w[0]')}\n  ts::{function.symbol}(p.w);\n"
        return _entry(function.kernel or 0, function.words, function.threads, body)

    def _queue_kernel(self) -> str:
        """A record is a word with its stage's number and its length, and then the stage's words."""
        stop = self._unless_failed("p.w[2]")
        cases = "".join(
            f"      case {it.stage}: ts::{it.symbol}(p.w + at + 1); "
            f"{f'__syncthreads(); {stop} ' if it.may_fail else ''}break;\n"
            for it in self._functions.values()
            if it.stage is not None
        )
        body = (
            f"  {stop}\n  __syncthreads();\n"
            "  for (int at = 1; at < p.w[0]; at += p.w[at] >> 32) {\n"
            f"    switch (int(p.w[at])) {{\n{cases}    }}\n"
            "    __syncthreads();\n"
            "  }\n"
        )
        return _entry(0, QUEUE_WORDS, MOST_THREADS, body)


def _entry(number: int, words: int, threads: int, body: str) -> str:
    return (
        f"struct P{number} {{ long long w[{words}]; }};\n"
        f'extern "C" __global__ void __launch_bounds__({threads}) '
        f"k{number}(const __grid_constant__ P{number} p) {{\n{body}}}\n"
    )


@functools.cache
def _header(name: str) -> str:
    return resources.files(__package__).joinpath("device", f"{name}.cuh").read_text("utf-8")
