"""Loads the Relax back end's library, and calls it on flat values.

The code writes nothing that it is given. It returns the last value of each input that the
program changes, and logs what the program prints and raises. This carries those out.
"""

import itertools
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tensorscript.backends.runtime.native import NativeCode
from tensorscript.backends.runtime.relax.aliases import is_contiguous
from tensorscript.backends.runtime.relax.outcome import Layout, Outcome
from tensorscript.ir.errors import ArgumentError, MemoryLimitError, RecursionLimitError, SourcePlace
from tensorscript.ir.objects import notices
from tensorscript.ir.signature.exceptions import build_exception
from tensorscript.ir.thread_stack import bytes_left

# The most frames that recursion may use. One takes about half of these bytes of a thread's stack.
MOST_FRAMES, _FRAME_BYTES = 1000, 8000


def _frames_without_room() -> int:
    left = bytes_left()
    return 0 if left is None else max(0, MOST_FRAMES - (left - 2**16) // _FRAME_BYTES)


def load_library(code: NativeCode) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.so")
        path.write_bytes(code.object_code)
        return tvm.runtime.load_module(str(path))


def _tensor(array: Any) -> Any:
    return tvm.runtime.tensor(np.require(array, requirements="C"))


class RelaxRunner:
    """An `Executor` on the CPU. A VM has one stack, so calls from several threads take turns."""

    def __init__(self, code: NativeCode) -> None:
        self._metadata = code.metadata
        # The pooled allocator would keep a block of every size that a loop has ever used.
        self._machine = tvm.runtime.vm.VirtualMachine(load_library(code), tvm.cpu(), "naive")
        self._main = self._machine["main"]
        self._weights = tvm_ffi.Array(
            [_tensor(code.constants[key]) for key in code.metadata["weights"]]
        )
        self._lock = threading.RLock()

    def __call__(self, leaves: list[Any]) -> Sequence[Any]:
        metadata = self._metadata
        self._require_apart(leaves)
        for position in metadata["contiguous"]:
            _require_contiguous(leaves[position])
        pairs = zip(metadata["inputs"], leaves, strict=True)
        given = [self._encode(layout, leaf) for layout, leaf in pairs]
        log = tvm_ffi.List([self._weights])
        depth = [_frames_without_room()] if metadata["recurses"] else []
        try:
            with self._lock:
                outputs = list(self._main(log, *given, *depth))
        except Exception as error:
            raise self._replay(log, leaves, given) or _own_error(error) from None
        self._replay(log, leaves, given)
        return Outcome(metadata, leaves, given).finish(outputs)

    def _encode(self, layout: Layout, leaf: Any) -> Any:
        if isinstance(layout, list):
            items = [self._encode(layout[0], item) for item in leaf or ()]
            return tvm_ffi.Array([tvm_ffi.List(items), len(items)])
        if isinstance(layout, str):
            return leaf
        return _tensor(np.zeros(layout["least"], layout["dtype"]) if leaf is None else leaf)

    def _replay(self, log: Any, leaves: list[Any], given: list[Any]) -> BaseException | None:
        """Print what the program printed, and give what it raised."""
        for number, *values in map(list, list(log)[1:]):
            event = self._metadata["events"][number]
            count = len(values) - event.get("saved", 0)
            pairs = zip(event["details"], values[:count], strict=False)
            outcome = Outcome(self._metadata, leaves, given)
            details = [outcome.decode(layout, value) for layout, value in pairs]
            if "error" not in event:
                notices.deliver(*details)
                continue
            if event["saved"]:
                outcome.after_failure(values[count:])
            error = build_exception(event["error"], event["message"], details)
            if event["place"]:
                error.add_note(str(SourcePlace(*event["place"])))
            return error
        return None

    def _require_apart(self, leaves: list[Any]) -> None:
        """The code works on copies, so a write through one name would not show through another."""
        if not self._metadata["written"]:
            return
        depths = dict(self._metadata["written"])
        held = [
            (memory, depth in depths.get(at, ()))
            for at, leaf in enumerate(leaves)
            for memory, depth in memory_in(leaf)
        ]
        for (first, changes), (second, also_changes) in itertools.combinations(held, 2):
            if changes or also_changes:
                has_list = isinstance(first, list) or isinstance(second, list)
                if first is second or (not has_list and np.shares_memory(first, second)):
                    raise _overlap_error()
        if any(changes and _repeats_elements(memory) for memory, changes in held):
            raise _overlap_error()


def _require_contiguous(leaf: Any) -> None:
    if not all(isinstance(it, list) or is_contiguous(it) for it, _ in memory_in(leaf)):
        raise ArgumentError(
            "the program depends on the order of an argument's memory, which the relax back end "
            'takes to be contiguous. Pass a contiguous copy, or compile with backend="tir".'
        )


def _overlap_error() -> ArgumentError:
    return ArgumentError(
        "the program changes an argument that shares memory with another, or with itself, which "
        'the relax back end cannot follow. Pass a copy, or compile with backend="tir".'
    )


def _repeats_elements(memory: Any) -> bool:
    """Whether two indices may lead to one element, as after a broadcast."""
    if isinstance(memory, list) or 0 in memory.shape:
        return False
    axes = sorted(
        (abs(step), size) for step, size in zip(memory.strides, memory.shape, strict=True)
    )
    span = 0
    for step, size in axes:
        if size > 1 and step <= span:
            return True
        span += step * (size - 1)
    return False


def memory_in(leaf: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Each tensor and list, with the number of lists around it."""
    if leaf is not None and not isinstance(leaf, int | float):
        yield leaf, depth
        for item in leaf if isinstance(leaf, list) else ():
            yield from memory_in(item, depth + 1)


def _own_error(error: Exception) -> Exception:
    """The exceptions that the code raises with no entry in the log."""
    if "maximum recursion depth exceeded" in str(error):
        return RecursionLimitError()
    if "bad_alloc" in str(error):
        return MemoryLimitError()
    return error
