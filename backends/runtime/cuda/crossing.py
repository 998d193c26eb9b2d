"""Takes the flat values of one call to a GPU and back."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import WORD, Block, Layout
from tensorscript.backends.runtime.cuda.abi import OUT_OF_MEMORY, STORAGE, Device
from tensorscript.backends.runtime.cuda.arrays import DeviceArray, Storage, array_in
from tensorscript.backends.runtime.cuda.frames import AdoptedStorage, DeviceContext
from tensorscript.backends.runtime.encoding import Crossing
from tensorscript.backends.runtime.memory import BYTES, WORDS
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.objects.relocation import aligned_like
from tensorscript.ir.signature.marshal import arrays_in
from tensorscript.ir.signature.placement import Place

_WIDEST_ITEM = 16


@dataclass
class Mirror:
    """A span of the host's memory that some arguments lie in, and how far its copy is from it."""

    start: int
    end: int
    arrays: list[NDArray[Any]] = field(default_factory=list)
    shift: int = 0
    block: int = 0  # which holds the copy, if it is the mirror's own


def is_aligned(array: NDArray[Any]) -> bool:
    return not any(it % array.itemsize for it in (memory.address_of(array), *array.strides))


def on_host(leaf: Any) -> Any:
    """A flat value, with a copy for each array in it that is on a GPU."""
    if isinstance(leaf, list) and any(isinstance(it, DeviceArray) for it in arrays_in(leaf)):
        return list(map(on_host, leaf))
    return leaf.on_host() if isinstance(leaf, DeviceArray) else leaf


class DeviceCrossing(Crossing):
    """A `Crossing` whose tensors have device addresses. The GPU's context must be current.

    The host's arrays are copied over, together where they overlap, and back if they are written.
    New tensors stay on the device if any argument is there. Those that come to the host hold
    their values only after `settle`.
    """

    def __init__(
        self,
        frame: DeviceContext,
        allocate: Callable[[int, int], int],
        leaves: Sequence[Any],
        *,
        constants: object,
        writes: bool,
    ) -> None:
        super().__init__()
        self._frame, self._allocate, self._constants = frame, allocate, constants
        self._gpu, self._stream, self._writes = frame.state.gpu, frame.state.stream, writes
        self._nowhere = frame.state.words[Device.SCRATCH]
        arrays = list(arrays_in(leaves))
        on_host = [it for it in arrays if not isinstance(it, DeviceArray)]
        self.stays_on_device = len(on_host) < len(arrays)
        # Pinned arguments are still being read when their uploads return.
        self._must_wait = False
        self._mirrors = self._overlapping([it for it in on_host if it.size and is_aligned(it)])
        self._starts = [mirror.start for mirror in self._mirrors]
        for mirror in self._mirrors:
            self._upload(mirror)
        self.host_lists: Sequence[Any] = ()  # those whose new items come to the host
        self._shifts: list[int] = []  # for each of `_arrays`
        self._results: dict[int, Storage | NDArray[np.uint8]] = {}

    @staticmethod
    def _overlapping(arrays: Sequence[NDArray[Any]]) -> list[Mirror]:
        mirrors: list[Mirror] = []
        for (start, end), array in sorted(
            ((byte_bounds(it), it) for it in arrays), key=lambda pair: pair[0]
        ):
            if not mirrors or start >= mirrors[-1].end:
                mirrors.append(Mirror(start, end))
            mirrors[-1].end = max(mirrors[-1].end, end)
            mirrors[-1].arrays.append(array)
        return mirrors

    def _upload(self, mirror: Mirror) -> None:
        size = mirror.end - mirror.start
        # Items of several sizes all stay aligned.
        offset = mirror.start % _WIDEST_ITEM if len(mirror.arrays) > 1 else 0
        if not (block := self._allocate(self._frame.address, offset + size)):
            raise self._gpu.error(self._frame.state.words[Device.ERROR] or OUT_OF_MEMORY)
        address = WORDS[block // WORD + STORAGE] + offset
        mirror.shift, mirror.block = address - mirror.start, block
        self._copy_over(mirror)

    def _copy_over(self, mirror: Mirror) -> None:
        start, size, self._must_wait = mirror.start, mirror.end - mirror.start, True
        self._gpu.call("cuMemcpyHtoDAsync_v2", start + mirror.shift, start, size, self._stream)

    def encode(self, layout: Layout, value: Any) -> Sequence[int]:
        if layout[0] == "tensor" and value is None:
            return [abi.UNDEFINED_OWNER, self._nowhere, *[0] * (2 * layout[2])]
        return super().encode(layout, value)

    def _encode_tensor(self, value: NDArray[Any]) -> tuple[int, ...]:
        passed, shift = value, 0
        if not value.size:
            shift = self._nowhere - memory.address_of(value)
        elif isinstance(value, DeviceArray):
            if not is_aligned(value):
                raise ArgumentError("a tensor on a GPU must be aligned to its item size")
        elif is_aligned(value):
            shift = self._mirrors[bisect.bisect(self._starts, memory.address_of(value)) - 1].shift
        else:
            passed = aligned_like(value)
            self._stand_ins.append((value, passed))
            self._mirrors.append(mirror := Mirror(*byte_bounds(passed), [passed]))
            self._upload(mirror)
            shift = mirror.shift
        owner = abi.FIRST_FOREIGN_OWNER - 2 * len(self._arrays) - (not value.flags.writeable)
        self._arrays.append(passed)
        self._shifts.append(shift)
        strides = [stride // passed.itemsize for stride in passed.strides]
        words = (owner, memory.address_of(passed) + shift, *value.shape, *strides)
        self._tensor_words[id(value)], self._tensors[words] = words, value
        return words

    def write_back(self) -> None:
        mirrors = self._mirrors if self._writes else []
        copies = [
            (it, self._download(it.start + it.shift, it.end - it.start))
            for it in mirrors
            if any(array.flags.writeable for array in it.arrays)
        ]
        self.settle()
        for mirror, copy in copies:
            if np.array_equal(copy, np.frombuffer(BYTES[mirror.start : mirror.end], np.uint8)):
                continue
            # The gaps between an array's elements are not ours to write.
            for array in mirror.arrays:
                if array.flags.writeable:
                    offset = memory.address_of(array) - mirror.start
                    array[...] = np.ndarray(array.shape, array.dtype, copy, offset, array.strides)
        super().write_back()
        for items in filter(lambda it: isinstance(it, list), self.host_lists):
            items[:] = [it if id(it) in self._tensor_words else on_host(it) for it in items]

    def decode_all(
        self, layouts: Sequence[Layout], address: int, places: Sequence[int] = ()
    ) -> list[Any]:
        """The first values have these `Place`s."""
        is_usual = self.stays_on_device
        self.stays_on_device |= Place.GPU in places
        try:
            values = super().decode_all(layouts, address)
        finally:
            self.settle()
        return [
            value if place == Place.GPU or (is_usual and place != Place.HOST) else on_host(value)
            for value, place in itertools.zip_longest(values, places[: len(values)])
        ]

    def settle(self) -> None:
        """Wait for the copies between the host and the device."""
        if self._must_wait:
            self._must_wait = False
            self._gpu.wait(self._stream)

    def _download(self, address: int, size: int) -> NDArray[np.uint8]:
        self._must_wait = True
        return self._gpu.start_download(address, size, self._stream)

    def decode_tensor(self, dtype: np.dtype[Any], words: tuple[int, ...]) -> NDArray[Any]:
        owner, address, rank = words[0], words[1], len(words) // 2 - 1
        shape, steps = words[2 : 2 + rank], words[2 + rank :]
        strides = tuple([step * dtype.itemsize for step in steps])
        if owner <= abi.FIRST_FOREIGN_OWNER:
            position = (abi.FIRST_FOREIGN_OWNER - owner) // 2
            if isinstance(given := self._arrays[position], DeviceArray):
                return given.storage.array(address, dtype, shape, strides)
            return super().decode_tensor(
                dtype, (owner, address - self._shifts[position], *words[2:])
            )
        if owner < 0 or 0 in shape:
            view = array_in(self._gpu, self._stream, address, dtype, shape, steps, self._constants)
            view.storage.is_constant = True
            return view if self.stays_on_device else view.on_host()
        if owner not in self._results:
            start, size = WORDS[owner // WORD + STORAGE], WORDS[owner // WORD + Block.BYTES]
            if self.stays_on_device:
                self._results[owner] = AdoptedStorage(self._frame.state, owner)
            else:
                self._results[owner] = self._download(start, size)
        if isinstance(storage := self._results[owner], Storage):
            return storage.array(address, dtype, shape, strides)
        return np.ndarray(shape, dtype, storage, address - WORDS[owner // WORD + STORAGE], strides)
