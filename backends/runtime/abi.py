"""The memory that native code and its caller share. Every field is one 64-bit word.

A number is one word. A list is the address of its block, or 0 if it is undefined. A tensor
is its owner, the address of its first element, its sizes, and its strides in elements.
"""

import enum
from typing import Any

# An archive's code is used only by a loader with its version. Raise this with any change to what
# the two share: this file, a build's metadata, or the packed layouts of weights and generators.
ABI_VERSION = "4"

WORD = 8
# A value's type as JSON data: ["bool"], ["int"], ["float"], ["list", item] or
# ["tensor", dtype, rank].
Layout = list[Any]

# An owner above 0 is the address of a counted block. An odd one may not be written.
UNDEFINED_OWNER = 0  # its address is still readable, so that a join may load one element
CONSTANT_OWNER = -1
UNCOUNTED_OWNER = -2  # the stack, or memory that is never handed back
FIRST_FOREIGN_OWNER = -4  # the caller's arrays count down from here, two owners for each

# The exported functions. Each takes a context, and the first a limit on recursion too.
RUN, FINISH, TRIM = "run", "finish", "trim"
# This one gives the address of a C function that Python can call, with a `Binding` as its `self`.
# Given an argument, it gives the one whose `self` is a stub.
PYTHON_CALL = "python_call"
# Code that uses threads takes the pool's address, and gives 1 if it must never be unloaded. Code
# that forks frees what the workers keep for it.
JOIN_POOL, LEAVE_POOL = "join_pool", "leave_pool"
# A stream's code has two more: to drop a reference to a block, and to free the call's stack.
RELEASE, ABANDON = "release", "abandon"
# Code whose results may need another order copies a tensor into C order, and gives 0 if it has no
# routine for such items. It takes the address of these words: the bytes of an item, the target,
# the source, the rank, six to spare, and from the last axis on a size, a stride and one to spare.
PACK = "pack"
SIZE_CLASSES = 200
STUB_SLOTS = 256


class Binding(enum.IntEnum):
    """The addresses through which a built-in function of Python's calls an exported function."""

    ENTRY = 0  # the function object
    CALL = 1  # TVMFFIFunctionCall
    FROM_PYTHON = 2  # PyLong_AsLongLong
    TO_PYTHON = 3  # PyLong_FromLongLong
    UNLOCK = 4  # PyEval_SaveThread, or 0 to keep the interpreter's lock
    LOCK = 5  # PyEval_RestoreThread


class Step(enum.IntEnum):
    """What one step of a stub does with its operands A, B and C, which are mostly slots.

    A stub is the number of its slots, their first values, and four words for each step.
    """

    LOAD = 0  # A from C bytes after the address B
    STORE = 1  # the reverse
    ADD = 2  # A from B and C, as the next three
    MULTIPLY = 3
    AND = 4
    SHIFT = 5  # to the right, with the sign
    CALL = 6  # A from the function B, whose arguments are the slots in the eight bytes of C
    JUMP_IF_EQUAL = 7  # to step number C, by A and B
    JUMP_UNLESS_EQUAL = 8
    RETURN = 9  # A


class Block(enum.IntEnum):
    """The header before each allocation. The fields from `LENGTH` on are a list's."""

    COUNT = 0
    CLASS = 1
    PREVIOUS = 2
    NEXT = 3
    BYTES = 4
    ITEM_WORDS = 5  # 0 for a tensor's storage, and -1 for a list of numbers
    ROOM = 6  # the size up to which a tensor can grow in place along one axis, or 0
    IS_FRESH = 7  # in a very large block: 1 from when the system gives it until it is zeroed
    LENGTH = 8
    ITEMS = 9
    CAPACITY = 10
    STORE = 11  # the block that holds the items, or 0 while they follow this field


HEADER_BYTES = Block.LENGTH * WORD
LIST_WORDS = Block.STORE + 1
IMMORTAL = 1 << 62  # the count of a list that lies in the caller's memory


class Context(enum.IntEnum):
    """All that one call uses. It starts as a block header, which anchors the live blocks."""

    COROUTINE = 0  # in a stream: the address of the top of the call's own stack, or 0
    DEVICE = 1  # in a program for a GPU: the address of its `cuda.abi.Device` words
    CONSTANTS = 4  # the address of a table with each constant's address
    STATUS = 5
    # C functions of the caller's. A result other than 0 ends the call.
    PRINT = 6  # int (const int32_t *code_points, int64_t count)
    INTERRUPT = 7  # int (void), asked about ten times a second
    DEPTH_LIMIT = 8
    STACK_FLOOR = 9
    FUEL = 10  # runs down with the work done; at 0, the clock is read
    LAST_ASKED = 11
    CACHED_BYTES = 12
    # Only code that forks, or that shares out the trips of a loop, uses these three.
    TASKS = 13  # the newest forked call that has not been waited for, or 0
    CALL = 14  # the caller's context, which a worker's stands in for
    FAILURE = 15  # in the caller's context: the status with which any thread has ended the call
    LAST_LOOKED = 16  # when the fuel last ran out, in milliseconds
    STACK_RESERVE = 17  # the bytes that one more call may need
    STACK_START = 18
    # The stack of the last thread that had to ask, and that thread's clock.
    STACK_BOTTOM = 19
    STACK_BYTES = 20
    STACK_OWNER = 21
    FREE_LISTS = 22
    # The arguments on entry. On exit, the results or the details of the failed check.
    VALUES = FREE_LISTS + SIZE_CLASSES


class Pool(enum.IntEnum):
    """The words of the pool of threads, which start as zeros, and the sizes of its parts."""

    IS_TAKEN = 0  # by a loop
    WORKERS = 1
    PROCESS = 2  # the one in which the workers run
    CALLERS_CORE = 3
    SERVE = 4  # the workers' function
    # The loop that is running.
    PART = 8
    CAPTURES = 9
    COUNT = 10
    THREADS = 11
    PIECES = 12
    TAKERS = 16  # the threads below this number take offers
    OFFERS = 24
    MOST_OFFERS = 64
    SEATS = OFFERS + MOST_OFFERS
    SEAT_WORDS = 32
    MOST_THREADS = 256
    WORDS = SEATS + MOST_THREADS * SEAT_WORDS


class Status(enum.IntEnum):
    """How a call ended. From `FIRST_CHECK` on, it counts through the table of checks."""

    SUSPENDED = -1  # a stream has an item. The next run goes on from there.
    DONE = 0
    OUT_OF_MEMORY = 1
    TOO_DEEP = 2
    STOPPED = 3  # by one of the caller's functions
    FIRST_CHECK = 4


def word_count(layout: Layout) -> int:
    return 2 + 2 * int(layout[2]) if layout[0] == "tensor" else 1


def item_words(item: Layout) -> int:
    """The value of `Block.ITEM_WORDS` for a list of items with this layout."""
    return word_count(item) if item[0] in ("tensor", "list") else -1
