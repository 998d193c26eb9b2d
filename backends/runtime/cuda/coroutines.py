"""Runs a stream on a GPU. What it shares with the host's memory is copied around each step."""

import bisect
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import Layout
from tensorscript.backends.runtime.coroutines import NativeCoroutine, PinnedTensor, StreamCrossing
from tensorscript.backends.runtime.cuda.arrays import DeviceArray, Storage
from tensorscript.backends.runtime.cuda.crossing import DeviceCrossing, Mirror, is_aligned
from tensorscript.backends.runtime.cuda.frames import AdoptedStorage, DeviceContext
from tensorscript.backends.runtime.native import CallContext
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature.coroutines import Stop

if TYPE_CHECKING:
    from tensorscript.backends.runtime.cuda.runner import CudaRunner


class DeviceStreamCrossing(StreamCrossing, DeviceCrossing):
    """A `DeviceCrossing` for all the steps of a call. An item on the host gets a mirror too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._item_mirrors: dict[int, Mirror] = {}

    def _encode_tensor(self, value: NDArray[Any]) -> tuple[int, ...]:
        if value.size and not isinstance(value, DeviceArray) and is_aligned(value):
            mirror = self._mirror_around(*byte_bounds(value))
            if all(it is not value for it in mirror.arrays):
                mirror.arrays.append(value)
        return super()._encode_tensor(value)

    def _mirror_around(self, start: int, end: int) -> Mirror:
        at = bisect.bisect(self._starts, start)
        if at and end <= self._mirrors[at - 1].end:
            return self._mirrors[at - 1]
        if (at and start < self._mirrors[at - 1].end) or any(it < end for it in self._starts[at:]):
            raise UnsupportedLimitError(
                "a stream on a GPU was given a tensor on the host that overlaps a part of an "
                "earlier one. Pass a copy, or tensors on the GPU."
            )
        self._upload(mirror := Mirror(start, end))
        self._insert(mirror)
        return mirror

    def _insert(self, mirror: Mirror) -> None:
        at = bisect.bisect(self._starts, mirror.start)
        self._starts.insert(at, mirror.start)
        self._mirrors.insert(at, mirror)

    def _adopt(self, block: int) -> object:
        storage = AdoptedStorage(self._frame.state, block)
        if self.stays_on_device:
            self._results[block] = storage
        return storage

    def catch_up(self) -> None:
        super().catch_up()
        for owner, found in self._results.items():
            copy = vars(found).get("host_copy") if isinstance(found, Storage) else found
            if copy is not None and copy.size and owner not in self._item_mirrors:
                start, storage = memory.address_of(copy), self._pinned_tensors[owner].keeper
                mirror = Mirror(start, start + copy.size, [copy], storage.address - start)
                self._insert(self._item_mirrors.setdefault(owner, mirror))
        for mirror in self._mirrors:
            self._copy_over(mirror)

    def _unpin(self, owner: int, pinned: PinnedTensor) -> None:
        gone = [self._item_mirrors.pop(owner).arrays[0]] if owner in self._item_mirrors else []
        if pinned.foreign:
            gone.append(self._arrays[(abi.FIRST_FOREIGN_OWNER - pinned.foreign) // 2])
        for at in reversed(range(len(self._starts) if gone else 0)):
            mirror = self._mirrors[at]
            mirror.arrays = [it for it in mirror.arrays if it is not gone[0]]
            if not mirror.arrays:
                del self._mirrors[at], self._starts[at]
                self.release(mirror.block)
        self._results.pop(owner, None)
        super()._unpin(owner, pinned)


class DeviceCoroutine(NativeCoroutine):
    """All its steps run on the CUDA stream that was the caller's at the first."""

    _runner: "CudaRunner"
    _crossing: DeviceStreamCrossing

    def __init__(self, runner: "CudaRunner", frame: DeviceContext, leaves: list[Any]) -> None:
        super().__init__(runner, frame, runner.crossing(frame, leaves, DeviceStreamCrossing))
        self._state, self._places = frame.state, runner.places(leaves)
        self._start = runner.starter(frame, self._crossing)

    def step(self, given: Sequence[Any], edited: Sequence[list[Any]]) -> Stop:
        gpu, own = self._runner.gpu, self._state.stream
        others = {gpu.callers_stream()} - {own}
        self._state.hand_in_returned()
        with gpu.current():
            for stream in others:
                gpu.wait(stream)
            try:
                return super().step(given, edited)
            finally:
                if others:
                    gpu.wait(own)

    def _enter(self, frame: CallContext) -> int:
        return self._start(frame.address, sys.getrecursionlimit())

    def _failure(self, status: int, frame: CallContext) -> BaseException:
        assert isinstance(frame, DeviceContext)
        return self._runner.exception_for(status, frame, self._crossing)

    def _decoded(self, layouts: Sequence[Layout], address: int, *, is_item: bool) -> list[Any]:
        crossing, skipped = self._crossing, len(self._runner.code.metadata["outputs"]) * is_item
        is_usual = crossing.stays_on_device
        try:
            return crossing.decode_all(layouts, address, self._places[skipped:][: len(layouts)])
        finally:
            crossing.stays_on_device = is_usual

    def _give_back(self, frame: CallContext) -> None:
        if not (idle := self._runner.idle_on[self._state.stream]):
            idle.append(frame)
