"""The memory that a host program and its runner share on a GPU, besides that of `runtime.abi`."""

import enum

from tensorscript.backends.runtime.abi import SIZE_CLASSES, Block

# An exported function, from a context and a size to a block that lasts until the call finishes.
ALLOCATE = "allocate_on_device"

MAILBOX_BYTES = 4 << 10
SCRATCH_BYTES = 256 << 10
QUEUE_WORDS = 500

# A block that owns device memory has these words after its header, and `SIZE_CLASSES` in
# addition to its class.
STORAGE, CAPACITY = Block.LENGTH, Block.LENGTH + 1
BLOCK_WORDS = CAPACITY + 1

OUT_OF_MEMORY = 2  # the driver's number for that error
BEING_CAPTURED = -1  # an error of ours: the caller is recording the stream into a graph

# The driver's functions that host programs call. Each gives an error's number, or 0.
DRIVER_FUNCTIONS = (
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuLaunchKernel",
    "cuMemAllocAsync",
    "cuMemFreeAsync",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyDtoDAsync_v2",
    "cuMemsetD8Async",
    "cuStreamSynchronize",
    "cuStreamIsCapturing",
)


class Device(enum.IntEnum):
    """What one context has on its GPU. It stays with one stream."""

    CONTEXT = 0  # the driver's
    STREAM = 1
    KERNELS = 2  # the address of a table with each kernel's handle
    PROCESSORS = 3
    MAILBOX = 4
    SCRATCH = 5
    ERROR = 6  # the driver's, where that has stopped the call
    CACHE_LIMIT = 7
    CACHED_BYTES = 8
    LIVE_BYTES = 9
    PEAK_BYTES = 10
    RETURNED = 11  # a chain of the blocks that the caller had adopted, and has done with
    QUEUE_THREADS = 12
    FUNCTIONS = 13
    FREE_HEAPS = FUNCTIONS + len(DRIVER_FUNCTIONS)
    QUEUE = FREE_HEAPS + SIZE_CLASSES
    END = QUEUE + QUEUE_WORDS
