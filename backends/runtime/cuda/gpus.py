"""A GPU, as Python reaches it through NVIDIA's driver."""

import ctypes
import functools
import sys
import weakref
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.cuda import abi, libraries
from tensorscript.ir.errors import Error, MemoryLimitError

_PROCESSOR_COUNT = 16  # the driver's number for that attribute
_PORTABLE_AND_MAPPED = 3


class Gpu:
    """A device and its primary context, which PyTorch uses too.

    The methods that call the driver need that context to be `current`.
    """

    def __init__(self, index: int) -> None:
        driver = libraries.DRIVER.load()
        if driver is None:
            raise Error("NVIDIA's driver, libcuda.so.1, is not installed")
        self.index, self._driver = index, driver
        device = self.ask("cuDeviceGet", index)
        self.context = self.ask("cuDevicePrimaryCtxRetain", device)
        self.processors = self.ask("cuDeviceGetAttribute", _PROCESSOR_COUNT, device)
        self.total_bytes = self.ask("cuDeviceTotalMem_v2", device)
        self.functions = array("q", [libraries.address_of(driver, f) for f in abi.DRIVER_FUNCTIONS])
        self._constants: weakref.WeakValueDictionary[tuple[int, int], Constant]
        self._constants = weakref.WeakValueDictionary()

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def attempt(self, function: str, *words: int) -> int:
        """Call a function of the driver's, and give its error's number."""
        return int(getattr(self._driver, function)(*map(ctypes.c_int64, words)))

    def call(self, function: str, *words: int) -> None:
        if number := self.attempt(function, *words):
            raise self.error(number)

    def ask(self, function: str, *words: int) -> int:
        """Call a function whose first parameter is the place for its result."""
        result, place = memory.new_words(1)
        self.call(function, place, *words)
        return result[0]

    def error(self, number: int) -> Error:
        if number == abi.OUT_OF_MEMORY:
            error = MemoryLimitError()
            error.add_note(f"The memory was asked of {self}.")
            return error
        if number == abi.BEING_CAPTURED:
            return Error(
                "a compiled program cannot be recorded into a CUDA graph, since it manages its "
                "own memory and may wait for results. Call it outside the capture."
            )
        if number >= abi.LIBRARY_ERRORS:
            routine, status = divmod(number, abi.LIBRARY_ERRORS)
            return Error(
                f"{('cuBLASLt', 'cuDNN')[routine - 1]} failed on {self}, with status {status}"
            )
        text = ctypes.c_char_p()
        self._driver.cuGetErrorString(number, ctypes.byref(text))
        return Error(f"CUDA error {number} on {self}: {(text.value or b'unknown').decode()}")

    @contextmanager
    def current(self) -> Iterator[None]:
        self.call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            self.ask("cuCtxPopCurrent_v2")

    @contextmanager
    def tidying(self, *, waits: bool = True) -> Iterator[None]:
        """As `current`, for a finaliser, which ignores errors. It `waits` for all streams first."""
        popped = ctypes.c_int64()
        self.attempt("cuCtxPushCurrent_v2", self.context)
        if waits:
            self.attempt("cuCtxSynchronize")
        yield
        if waits:
            self.attempt("cuCtxSynchronize")  # after which the pool gives freed memory back
        self.attempt("cuCtxPopCurrent_v2", ctypes.addressof(popped))

    def callers_stream(self) -> int:
        """PyTorch's current stream on this device, or else the default one."""
        cuda = sys.modules.get("torch.cuda")
        if cuda is None or not cuda.is_initialized():
            return 0
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(self.index))

    def pinned(self, size: int) -> int:
        """The address of memory that both the host and the device can reach."""
        return self.ask("cuMemHostAlloc", size, _PORTABLE_AND_MAPPED)

    def start_download(self, address: int, size: int, stream: int) -> NDArray[np.uint8]:
        """Bytes that will hold a copy of device memory, once the stream has been waited for."""
        copy = np.empty(size, np.uint8)
        self.call("cuMemcpyDtoHAsync_v2", memory.address_of(copy), address, size, stream)
        return copy

    def wait(self, stream: int) -> None:
        self.call("cuStreamSynchronize", stream)

    def constant(self, values: NDArray[Any]) -> "Constant":
        """A copy of an array in C order that never changes, made on the default stream."""
        key = memory.address_of(values), values.nbytes
        if (found := self._constants.get(key)) is None:
            found = self._constants[key] = Constant(self, values)
        return found


class Constant:
    """A weight on the device, which the methods that use it share."""

    def __init__(self, gpu: Gpu, values: NDArray[Any]) -> None:
        self._values = values  # so that no other array takes its address
        self.address = gpu.ask("cuMemAllocAsync", max(values.nbytes, 1), 0)
        weakref.finalize(self, _free, gpu, self.address).atexit = False
        gpu.call("cuMemcpyHtoDAsync_v2", self.address, memory.address_of(values), values.nbytes, 0)


def _free(gpu: Gpu, address: int) -> None:
    with gpu.tidying():
        gpu.attempt("cuMemFreeAsync", address, 0)


gpu_at = functools.cache(Gpu)
