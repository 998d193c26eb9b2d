"""The memory that a host program and its runner share on a GPU, besides that of `runtime.abi`."""

import enum

from tensorscript.backends.runtime.abi import SIZE_CLASSES, Block

# An exported function, from a context and a size to a block that lasts until the call finishes.
ALLOCATE = "allocate_on_device"

MAILBOX_BYTES = 4 << 10
SCRATCH_BYTES = 256 << 10
QUEUE_WORDS = 500
BATCH_WORDS = 8192
GRAPH_SLOTS, SIGHTING_SLOTS, PLAN_SLOTS = 1024, 4096, 4096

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
    "cuStreamBeginCapture_v2",
    "cuStreamEndCapture",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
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
    BATCH_LENGTH = 13
    BATCH_COMMANDS = 14
    USES_GRAPHS = 15
    CAPTURE_STREAM = 16
    ALLOWS_TF32 = 17  # a bit for each `Routine`
    PLANNER = 18  # void (const int64_t *key, int64_t *plan), which leaves 0 there if it fails
    RECLAIM = 19  # void (void), which asks other libraries for the memory that they keep
    FUNCTIONS = 20
    FREE_HEAPS = FUNCTIONS + len(DRIVER_FUNCTIONS)
    GRAPHS = FREE_HEAPS + SIZE_CLASSES
    SIGHTINGS = GRAPHS + GRAPH_SLOTS
    PLANS = SIGHTINGS + SIGHTING_SLOTS
    BATCH = PLANS + PLAN_SLOTS
    # It comes last, since the driver reads the whole of `k0`'s parameter from within a batch.
    QUEUE = BATCH + BATCH_WORDS
    END = QUEUE + QUEUE_WORDS


class Routine(enum.IntEnum):
    """What a library can be asked for.

    A key is its length, a routine, whether TF32 is allowed, the operands' alignment, and the
    numbers that `cuda/blas.py` or `cuda/dnn.py` lists.
    """

    MATMUL = 0
    CONVOLUTION = 1


LIBRARY_DTYPES = ("float32", "float64", "float16", "bfloat16")
# A library's errors are numbered from a multiple of this, which is one more than its routine.
LIBRARY_ERRORS = 1 << 20
PLAN_OPERANDS = 4
CALL_WORDS = 17


class Plan(enum.IntEnum):
    """How to call a library for one key. Each use first fills in the fields up to `STREAM`."""

    OPERANDS = 0
    WORKSPACE = PLAN_OPERANDS
    STREAM = 5
    SERIAL = 6
    WORKSPACE_BYTES = 7
    FIRST_ERROR = 8
    # Two calls: each a function or 0, and the position in the plan of each of its arguments.
    CALLS = 9
    KEY = CALLS + 2 * CALL_WORDS  # after which come the arguments that never change
