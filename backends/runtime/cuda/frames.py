"""The context of a call on a GPU, with the device memory that it keeps between calls."""

import ctypes
import functools
import os
import sys
from array import array
from collections.abc import Callable

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import WORD, Block, Context
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import Device
from tensorscript.backends.runtime.cuda.arrays import Storage
from tensorscript.backends.runtime.cuda.gpus import Gpu
from tensorscript.backends.runtime.cuda.plans import Planner
from tensorscript.backends.runtime.memory import WORDS
from tensorscript.backends.runtime.native import CallContext
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.system import C_LIBRARY

CACHE_VARIABLE = "TENSORSCRIPT_CUDA_CACHE_MB"
GRAPHS_VARIABLE = "TENSORSCRIPT_CUDA_GRAPHS"
_NON_BLOCKING = 1
_CACHED_SHARE = 8  # of a device's memory, unless that variable is set
# Each call reads these, and a member of an enum is slow to look up.
_PREVIOUS, _NEXT, _RETURNED = int(Block.PREVIOUS), int(Block.NEXT), int(Device.RETURNED)
_LIVE_BYTES, _CACHED_BYTES = int(Device.LIVE_BYTES), int(Device.CACHED_BYTES)
_CACHE_LIMIT = int(Device.CACHE_LIMIT)

_free = C_LIBRARY["free"]
_free.argtypes, _free.restype = [ctypes.c_void_p], None


def _cache_limit(gpu: Gpu) -> int:
    text = os.environ.get(CACHE_VARIABLE)
    if not text:
        return gpu.total_bytes // _CACHED_SHARE
    if not (text.isascii() and text.isdigit()):
        raise ArgumentError(f"{CACHE_VARIABLE} must be a number of megabytes, but is {text!r}")
    return min(int(text) << 20, gpu.total_bytes)


def _reclaim() -> None:
    if (cuda := sys.modules.get("torch.cuda")) is not None:
        cuda.empty_cache()


_RECLAIM = ctypes.CFUNCTYPE(None)(_reclaim)


class DeviceState:
    """The words of `abi.Device`, and what they own. Results keep it after their program is gone."""

    def __init__(self, gpu: Gpu, stream: int, kernels: "array[int]") -> None:
        self.gpu, self.stream, self._kernels = gpu, stream, kernels
        self.words, self.address = words, _ = memory.new_words(Device.END)
        words[Device.CONTEXT], words[Device.STREAM] = gpu.context, stream
        words[Device.KERNELS], words[Device.PROCESSORS] = kernels.buffer_info()[0], gpu.processors
        words[Device.CACHE_LIMIT], words[Device.QUEUE] = _cache_limit(gpu), 1
        words[Device.FUNCTIONS : Device.FREE_HEAPS] = gpu.functions
        words[Device.USES_GRAPHS] = os.environ.get(GRAPHS_VARIABLE) != "0"
        words[Device.RECLAIM] = ctypes.cast(_RECLAIM, ctypes.c_void_p).value or 0
        self.planner = Planner(words)
        # The blocks of results that have been dropped since the last call began.
        self.returned: list[int] = []
        self._room = words[Device.CACHE_LIMIT]

    def open(self) -> None:
        with self.gpu.current():
            self.words[Device.MAILBOX] = mailbox = self.gpu.pinned(abi.MAILBOX_BYTES)
            ctypes.memset(mailbox, 0, abi.MAILBOX_BYTES)
            scratch = self.gpu.ask("cuMemAllocAsync", abi.SCRATCH_BYTES, self.stream)
            self.words[Device.SCRATCH] = scratch
            self.clear_scratch()
            self.words[Device.CAPTURE_STREAM] = self.gpu.ask("cuStreamCreate", _NON_BLOCKING)

    def clear_scratch(self) -> None:
        scratch = self.words[Device.SCRATCH]
        self.gpu.attempt("cuMemsetD8Async", scratch, 0, abi.SCRATCH_BYTES, self.stream)

    def adopt(self, block: int) -> None:
        """Take a block off its call's ring, for a result."""
        at = block // WORD
        previous, following = WORDS[at + _PREVIOUS], WORDS[at + _NEXT]
        WORDS[previous // WORD + _NEXT], WORDS[following // WORD + _PREVIOUS] = following, previous
        self.words[_LIVE_BYTES] -= WORDS[at + abi.CAPACITY]

    def take_back(self, block: int) -> None:
        """Keep a dropped result's block for the next call, if there is room. Any thread may."""
        if (room := self._room - WORDS[block // WORD + abi.CAPACITY]) >= 0:
            self._room = room
            self.returned.append(block)
        else:
            with self.gpu.tidying(waits=False):
                self._free(block)

    def hand_in_returned(self) -> None:
        """Chain the returned blocks, for the call that is about to start."""
        words, returned = self.words, self.returned
        while returned:
            block = returned.pop()
            WORDS[block // WORD + _NEXT] = words[_RETURNED]
            words[_RETURNED] = block
        self._room = words[_CACHE_LIMIT] - words[_CACHED_BYTES]

    def _free(self, block: int) -> None:
        self.gpu.attempt("cuMemFreeAsync", WORDS[block // WORD + abi.STORAGE], self.stream)
        _free(block)

    def close(self, trim: Callable[[int], object], context: int) -> None:
        self._room = -1
        with self.gpu.tidying():
            trim(context)
            self.planner.close()
            if self.words[Device.CAPTURE_STREAM]:
                self.gpu.attempt("cuStreamDestroy_v2", self.words[Device.CAPTURE_STREAM])
            while self.returned:
                self._free(self.returned.pop())
            if self.words[Device.SCRATCH]:
                self.gpu.attempt("cuMemFreeAsync", self.words[Device.SCRATCH], self.stream)
            if self.words[Device.MAILBOX]:
                self.gpu.attempt("cuMemFreeHost", self.words[Device.MAILBOX])


class DeviceContext(CallContext):
    """The context of one call at a time, always on the same stream."""

    def __init__(self, value_words: int, trim: Callable[[int], object], state: DeviceState) -> None:
        super().__init__(value_words, functools.partial(state.close, trim))
        self.state, self.words[Context.DEVICE] = state, state.address
        state.planner.errors = self.hooks.errors
        state.open()


class AdoptedStorage(Storage):
    """Takes a block off its call's ring, and returns it when the last tensor that shows it goes."""

    def __init__(self, state: DeviceState, block: int) -> None:
        at = block // WORD
        state.adopt(block)
        self._state, self._block = state, block
        super().__init__(state.gpu, state.stream, WORDS[at + abi.STORAGE], WORDS[at + Block.BYTES])

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        if self.is_on_other_streams:
            with self.gpu.tidying():
                pass
        self._state.take_back(self._block)
