"""Loads the Relax back end's library, and calls it on flat values.

The code writes nothing that it is given. It returns the last value of each input that the
program changes, and logs what the program prints and raises. This carries those out.
"""

import itertools
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir.errors import ArgumentError, MemoryLimitError, RecursionLimitError, SourcePlace
from tensorscript.ir.failures import build_exception
from tensorscript.ir.marshal import decode_text

# A number's dtype, a dict that describes a tensor, or a list of the layout of a list's items.
Layout = Any

_NUMBERS = {"bool": bool, "int64": int, "float64": float}


def load_library(code: NativeCode) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.so")
        path.write_bytes(code.object_code)
        return tvm.runtime.load_module(str(path))


class RelaxRunner:
    """A `Runner` on the CPU. A VM has one stack, so calls from several threads take turns."""

    def __init__(self, code: NativeCode) -> None:
        # The pooled allocator would keep a block of every size that a loop has ever used.
        self._start(code, load_library(code), tvm.cpu(), "naive")

    def _start(self, code: NativeCode, library: Any, device: Any, allocator: str) -> None:
        self._metadata = code.metadata
        self._device = device
        self._machine = tvm.runtime.vm.VirtualMachine(library, device, allocator)
        self._main = self._machine["main"]
        self._weights = tvm_ffi.Array(
            [self._upload(code.constants[key]) for key in code.metadata["weights"]]
        )
        self._lock = threading.RLock()

    def __call__(self, leaves: list[Any]) -> Sequence[Any]:
        metadata = self._metadata
        self._require_apart(leaves)
        pairs = zip(metadata["inputs"], leaves, strict=True)
        given = [self._encode(layout, leaf) for layout, leaf in pairs]
        log = tvm_ffi.List([self._weights])
        try:
            with self._lock:
                outputs = list(self._main(log, *given))
        except Exception as error:
            raise self._replay(log, leaves, given) or _own_error(error) from None
        self._replay(log, leaves, given)
        results: list[Any] = []
        for at, (source, position) in enumerate(metadata["origins"]):
            if source == "input" or position < at:
                results.append((leaves if source == "input" else results)[position])
            else:
                results.append(self._decode(metadata["outputs"][at], outputs[at]))
        self._write_back(leaves, given, outputs[len(results) :])
        return results

    def _upload(self, tensor: Any) -> Any:
        return tvm.runtime.tensor(np.require(tensor, requirements="C"), self._device)

    def _download(self, tensor: Any, kind: str) -> Any:
        """A copy that the caller may keep and write."""
        return tensor.numpy()

    def _overwrite(self, leaf: Any, tensor: Any) -> None:
        values = self._download(tensor, "array")
        # A write on a path that was not taken must not trouble a read-only array.
        if leaf.flags.writeable or leaf.tobytes() != values.tobytes():
            leaf[...] = values

    def _overlap(self, first: Any, second: Any) -> bool:
        return bool(np.shares_memory(first, second))

    def _encode(self, layout: Layout, leaf: Any) -> Any:
        if isinstance(layout, list):
            items = [self._encode(layout[0], item) for item in leaf or ()]
            return tvm_ffi.Array([tvm_ffi.List(items), len(items)])
        if isinstance(layout, str):
            return leaf
        return self._upload(np.zeros(layout["least"], layout["dtype"]) if leaf is None else leaf)

    def _decode(self, layout: Layout, value: Any, *, on_host: bool = False) -> Any:
        if isinstance(layout, list):
            return [self._decode(layout[0], item, on_host=on_host) for item in _items(value)]
        if isinstance(layout, str):
            return _NUMBERS[layout](value)
        return self._download(value, "array" if on_host else layout["kind"])

    def _write_back(self, leaves: list[Any], given: list[Any], last: Sequence[Any]) -> None:
        for (at, depth), new in zip(self._metadata["written"], last, strict=True):
            is_state = at >= self._metadata["argument_count"]
            self._update(self._metadata["inputs"][at], leaves[at], given[at], new, depth, is_state)

    def _update(
        self, layout: Layout, leaf: Any, old: Any, new: Any, depth: int, is_state: bool
    ) -> None:
        """Change in place what lies `depth` lists deep in a leaf."""
        if leaf is None or old.same_as(new):
            return
        if not isinstance(layout, list):
            self._overwrite(leaf, new)
        elif depth:
            for trio in zip(leaf, _items(old), _items(new), strict=True):
                self._update(layout[0], *trio, depth - 1, is_state)
        else:
            items = _items(new)
            before = _items(old) if not isinstance(layout[0], str) else []
            leaf[:] = [
                leaf[at]
                if at < len(before) and item.same_as(before[at])
                else self._decode(layout[0], item, on_host=is_state)
                for at, item in enumerate(items)
            ]

    def _replay(self, log: Any, leaves: list[Any], given: list[Any]) -> BaseException | None:
        """Print what the program printed, and give what it raised."""
        for number, *values in map(list, list(log)[1:]):
            event = self._metadata["events"][number]
            count = len(values) - event.get("saved", 0)
            pairs = zip(event["details"], values[:count], strict=False)
            details = [self._decode(layout, value, on_host=True) for layout, value in pairs]
            if "error" not in event:
                sys.stdout.write(decode_text(*details))
                continue
            if event["saved"]:
                self._write_back(leaves, given, values[count:])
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
            (memory, at in depths and depth >= depths[at])
            for at, leaf in enumerate(leaves)
            for memory, depth in memory_in(leaf)
        ]
        for (first, changes), (second, also_changes) in itertools.combinations(held, 2):
            if changes or also_changes:
                has_list = isinstance(first, list) or isinstance(second, list)
                if first is second or (not has_list and self._overlap(first, second)):
                    raise _overlap_error()
        if any(changes and _repeats_elements(memory) for memory, changes in held):
            raise _overlap_error()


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


def _items(encoded: Any) -> list[Any]:
    store, length = encoded
    return list(itertools.islice(store, length))


def _own_error(error: Exception) -> Exception:
    """The exceptions that the code raises with no entry in the log."""
    if "maximum recursion depth exceeded" in str(error):
        return RecursionLimitError()
    if "bad_alloc" in str(error):
        return MemoryLimitError()
    return error
