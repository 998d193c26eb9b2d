"""Loads the CPU back end's object code, and calls it on flat values."""

import atexit
import sys
import time
import weakref
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import WORD, Context, Status
from tensorscript.backends.runtime.callbacks import NEVER_INTERRUPT, Hooks
from tensorscript.backends.runtime.coroutines import NativeCoroutine, StreamCrossing
from tensorscript.backends.runtime.encoding import Crossing
from tensorscript.backends.runtime.generators import connect_generators
from tensorscript.backends.runtime.lapack import connect_lapack
from tensorscript.backends.runtime.loader import LoadedCode
from tensorscript.backends.runtime.memory import BYTES
from tensorscript.backends.runtime.reordering import packed
from tensorscript.backends.runtime.threads import join_pool
from tensorscript.ir.errors import Error, MemoryLimitError, RecursionLimitError, SourcePlace
from tensorscript.ir.objects.generator_loans import lending
from tensorscript.ir.signature.exceptions import build_exception


@dataclass(frozen=True, eq=False)
class NativeCode:
    """One graph, compiled for one instruction set."""

    target: str
    features: tuple[str, ...]  # what the processor must have, by LLVM's names
    object_code: bytes
    constants: dict[str, NDArray[Any]]  # in C order, and in the form that the kernels read
    metadata: dict[str, Any]  # JSON data


class CallContext:
    """The context of one call at a time. It keeps freed blocks for the next call."""

    def __init__(self, value_words: int, trim: Callable[[int], Any]) -> None:
        self.words, self.address = memory.new_words(Context.VALUES + value_words)
        self.values = self.address + Context.VALUES * WORD
        self.words[abi.Block.PREVIOUS] = self.words[abi.Block.NEXT] = self.address
        self.hooks = Hooks()
        self.words[Context.PRINT] = self.hooks.print_address
        self.words[Context.INTERRUPT] = self.hooks.interrupt_address
        weakref.finalize(self, _trim, trim, self.words).atexit = False
        _FRAMES.add(self)


_FRAMES: weakref.WeakSet[CallContext] = weakref.WeakSet()
_RUNNERS: "weakref.WeakSet[NativeRunner]" = weakref.WeakSet()
_MOST_EXIT_SECONDS = 1.0


@atexit.register
def _stop_asking_python() -> None:
    """A daemon thread may still be in a call, and entering Python as it exits would abort it."""
    for frame in list(_FRAMES):
        frame.words[Context.INTERRUPT] = NEVER_INTERRUPT
    # One that is already waiting for the interpreter's lock must get it, and leave again.
    deadline = time.monotonic() + _MOST_EXIT_SECONDS
    while _is_any_asking() and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_any_asking() -> bool:
    """Whether some running call asked Python at its latest interrupt poll."""
    running = set(_FRAMES).difference(*(runner.idle for runner in _RUNNERS))
    return any(0 < it.words[Context.LAST_ASKED] == it.words[Context.LAST_LOOKED] for it in running)


def _trim(trim: Callable[[int], Any], words: "array[int]") -> None:
    trim(words.buffer_info()[0])


def _require_fit(layout: abi.Layout, sizes: Sequence[int | None], leaf: Any) -> None:
    if layout[0] == "list":
        for item in leaf or ():
            _require_fit(layout[1], (), item)
    elif layout[0] == "tensor":
        shape = (0,) * layout[2] if leaf is None else leaf.shape
        fits = all(size in (None, found) for size, found in zip(sizes, shape, strict=False))
        if not fits or len(shape) != layout[2] or (leaf is not None and leaf.dtype != layout[1]):
            raise Error("the signature does not fit the types of @main")


class NativeRunner:
    """An `Executor` for native code. Several threads may call it at once.

    A call takes an `idle` frame, fills it, and passes it to `start` and then to `finish`.
    `fast_call.py` does the same for the usual calls.
    """

    def __init__(self, code: NativeCode) -> None:
        self.code = code
        self.module = LoadedCode(bytes(code.object_code))
        join_pool(self, self.module)
        connect_lapack(self.module)
        self.start, self._trim = map(self.module.get_function, (abi.RUN, abi.TRIM))
        self.finish = self.module.get_function(abi.FINISH, keeps_lock=True)
        can_pack = self.module.implements_function(abi.PACK)
        self.packer = partial(packed, self.module.get_function(abi.PACK)) if can_pack else None
        self.is_stream = "stream" in code.metadata
        if self.is_stream:
            self.release = self.module.get_function(abi.RELEASE, keeps_lock=True)
            self.abandon = self.module.get_function(abi.ABANDON, keeps_lock=True)
        self._inputs: list[abi.Layout] = code.metadata["inputs"]
        # Only where the signature, by which the flat values are made, is a stranger's.
        self._input_sizes: list[list[int | None]] | None = code.metadata.get("input_sizes")
        self._outputs: list[abi.Layout] = code.metadata["outputs"]
        self._writes_arguments: bool = code.metadata["writes_arguments"]
        self._constants = [
            np.require(code.constants[name], requirements="C")
            for name in code.metadata["constants"]
        ]
        reserves = code.metadata.get("reserves", {})
        for name, constant in zip(code.metadata["constants"], self._constants, strict=True):
            memory.bring_in(constant.reshape(-1)[reserves.get(name, 0) :])
        loans = connect_generators(code.metadata["constants"], self._constants)
        self.start = lending(loans, self.start)
        self._table = array("q", [*map(memory.address_of, self._constants), 0])
        self.idle = [self.new_frame()]
        _RUNNERS.add(self)

    def __call__(self, leaves: list[Any]) -> Sequence[Any]:
        if self.is_stream:
            coroutine = NativeCoroutine(self, self._idle_frame(), StreamCrossing())
            coroutine.pass_arguments(leaves)
            return [coroutine]
        crossing = Crossing()
        arguments, frame = self.encoded(crossing, leaves), self._idle_frame()
        address, values = frame.address, frame.values
        BYTES[values : values + len(arguments)] = arguments
        try:
            if status := self.start(address, sys.getrecursionlimit()):
                raise self.failure(status, frame, crossing)
            if self._writes_arguments:
                crossing.write_back()
            return crossing.decode_all(self._outputs, values)
        finally:
            self.finish(address)
            self.idle.append(frame)

    def _idle_frame(self) -> CallContext:
        try:
            return self.idle.pop()
        except IndexError:
            return self.new_frame()

    def encoded(self, crossing: Crossing, leaves: list[Any]) -> bytes:
        if self._input_sizes is not None:
            for layout, sizes, leaf in zip(self._inputs, self._input_sizes, leaves, strict=True):
                _require_fit(layout, sizes, leaf)
        words = array("q")
        for layout, leaf in zip(self._inputs, leaves, strict=True):
            words.extend(crossing.encode(layout, leaf))
        if self._writes_arguments:
            crossing.require_apart()
        return words.tobytes()

    def new_frame(self) -> CallContext:
        frame = CallContext(self.code.metadata["value_words"], self._trim)
        frame.words[Context.CONSTANTS] = self._table.buffer_info()[0]
        return frame

    def failure(self, status: int, frame: CallContext, crossing: Crossing) -> BaseException:
        crossing.write_back()
        return self._exception(status, frame, crossing)

    def _exception(self, status: int, frame: CallContext, crossing: Crossing) -> BaseException:
        if status == Status.OUT_OF_MEMORY:
            return MemoryLimitError()
        if status == Status.TOO_DEEP:
            limit = RecursionLimitError()
            for place in self.code.metadata.get("recursive_calls", ()):
                limit.add_note(str(SourcePlace(*place)))
            return limit
        if status == Status.STOPPED:
            return frame.hooks.errors.pop()
        check = self.code.metadata["checks"][status - Status.FIRST_CHECK]
        details = crossing.decode_all(check["details"], frame.values)
        error = build_exception(check["error"], check["message"], details)
        if check["place"]:
            error.add_note(str(SourcePlace(*check["place"])))
        return error
