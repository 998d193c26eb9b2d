"""Runs the native call of a stream, one step at a time.

What has crossed the boundary stays shared for as long as the call holds it. So each such block is
*pinned*: `IMMORTAL` is added to its count, and what lies above that are the call's references.
An array of the caller's gets a bare header as its owner, to be counted in the same way.
"""

import sys
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import IMMORTAL, WORD, Block, Layout, Status
from tensorscript.backends.runtime.encoding import Crossing
from tensorscript.backends.runtime.memory import BYTES, WORDS
from tensorscript.ir.signature.coroutines import Point, Stop

if TYPE_CHECKING:
    from tensorscript.backends.runtime.native import CallContext, NativeRunner

# So few pins are looked over after each step. More wait until their number has doubled.
_FEW = 32
_HEADER_WORDS = 16
_NOTHING = np.empty(0)
_LENGTH, _ITEMS, _STORE = int(Block.LENGTH), int(Block.ITEMS), int(Block.STORE)


@dataclass(eq=False)
class PinnedTensor:
    """A storage that Python owns, and the words of the arrays that show it."""

    keeper: Any
    # The owner that an ordinary call would give it, if it is the caller's.
    foreign: int = 0
    views: list[tuple[int, ...]] = field(default_factory=list)


@dataclass(eq=False)
class _PinnedList:
    """A native list, the Python list that stands for it, and its words when they last agreed."""

    values: list[Any]
    item: Layout
    contents: bytes
    # The memory of its header and of its items, where those are Python's.
    header: "array[int] | None" = None
    items: "array[int] | None" = None


def _contents(address: int, item: Layout) -> memoryview:
    at = address // WORD
    start = WORDS[at + _ITEMS]
    return BYTES[start : start + WORDS[at + _LENGTH] * abi.word_count(item) * WORD]


def _is_counted(layout: Layout) -> bool:
    return layout[0] in ("tensor", "list")


class StreamCrossing(Crossing):
    """A `Crossing` that lasts for all the steps of a call.

    Each value that it encodes comes with a reference, for the call to take over.
    """

    release: Callable[[int], object]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pinned_tensors: dict[int, PinnedTensor] = {}
        self._pinned_lists: dict[int, _PinnedList] = {}
        self._next_sweep = 0
        self._are_lasting = False
        self.changed: set[int] = set()

    def encode_arguments(self, layouts: Sequence[Layout], leaves: Sequence[Any]) -> None:
        """The call holds its arguments to the end, so those that are tensors need no pins."""
        self._are_lasting = True
        for layout, leaf in zip(layouts, leaves, strict=True):
            if layout[0] == "tensor":
                self.encode(layout, leaf)
        self._are_lasting = False

    def encode(self, layout: Layout, value: Any) -> Sequence[int]:
        words = super().encode(layout, value)
        if _is_counted(layout) and words[0] > 0:
            WORDS[words[0] // WORD] += 1
        return words

    def _encode_tensor(self, value: NDArray[Any]) -> tuple[int, ...]:
        words = super()._encode_tensor(value)
        if self._are_lasting or words[0] % 2:
            return words
        header, owner = memory.new_words(_HEADER_WORDS)
        header[Block.COUNT], counted = IMMORTAL, (owner, *words[1:])
        self._pinned_tensors[owner] = PinnedTensor(header, words[0], [counted])
        self._tensor_words[id(value)], self._tensors[counted] = counted, self._tensors.pop(words)
        return counted

    def _encode_list(self, item: Layout, value: list[Any]) -> int:
        is_new = id(value) not in self._list_addresses
        address = super()._encode_list(item, value)
        if is_new:
            header, _, contents = self._given.pop()
            self._pinned_lists[address] = _PinnedList(value, item, contents, header)
        return address

    def catch_up(self) -> None:
        """Show the call what the caller has written to the arrays of which it has copies."""
        for original, stand_in in self._stand_ins:
            stand_in[...] = original

    def refill(self, values: list[Any]) -> None:
        """Show the call what the caller has done to a list."""
        if (address := self._list_addresses.get(id(values))) is None:
            return
        pinned, at = self._pinned_lists[address], address // WORD
        words = array("q", [word for it in values for word in self.encode(pinned.item, it)] or [0])
        self._empty(address, pinned.item)
        WORDS[at + _ITEMS], pinned.items = words.buffer_info()[0], words
        WORDS[at + _LENGTH] = WORDS[at + Block.CAPACITY] = len(values)
        pinned.contents = _contents(address, pinned.item).tobytes()

    def _empty(self, address: int, item: Layout) -> None:
        at = address // WORD
        if _is_counted(item):
            for owner in _contents(address, item).cast("q")[:: abi.word_count(item)]:
                self.release(owner)
        self.release(WORDS[at + _STORE])
        WORDS[at + _LENGTH] = WORDS[at + _STORE] = 0

    def write_back(self) -> None:
        super().write_back()
        for address, pinned in list(self._pinned_lists.items()):
            now = _contents(address, pinned.item)
            if len(now) != len(pinned.contents) or not pinned.contents.startswith(now):
                pinned.values[:], pinned.contents = self._items(pinned.item, address), now.tobytes()
                self.changed.add(id(pinned.values))

    def take(self, layouts: Sequence[Layout], address: int) -> None:
        """Drop the references that came with these values, once they are decoded."""
        for layout in layouts:
            if _is_counted(layout) and (owner := WORDS[address // WORD]) > 0:
                WORDS[owner // WORD] -= 1
            address += abi.word_count(layout) * WORD

    def _decode(self, layout: Layout, address: int) -> Any:
        at = address // WORD
        if not _is_counted(layout) or not (owner := WORDS[at]):
            return super()._decode(layout, address)
        if layout[0] == "list":
            values = super()._decode(layout, address)
            if owner not in self._pinned_lists:
                WORDS[owner // WORD] += IMMORTAL
                contents = _contents(owner, layout[1]).tobytes()
                self._pinned_lists[owner] = _PinnedList(values, layout[1], contents)
                self._list_addresses[id(values)] = owner
            return values
        words = tuple(WORDS[at : at + abi.word_count(layout)])
        if words in self._tensors:
            return self._tensors[words]
        if owner < 0:
            return self.decode_tensor(np.dtype(layout[1]), words)
        if (pinned := self._pinned_tensors.get(owner)) is None:
            WORDS[owner // WORD] += IMMORTAL
            pinned = self._pinned_tensors[owner] = PinnedTensor(self._adopt(owner))
        found = self.decode_tensor(np.dtype(layout[1]), (pinned.foreign or owner, *words[1:]))
        self._tensors[words], self._tensor_words[id(found)] = found, words
        pinned.views.append(words)
        return found

    def _adopt(self, block: int) -> object:
        self._storages[block] = adopted = memory.AdoptedBlock(block)
        return adopted

    def holds(self, leaf: Any) -> bool:
        if isinstance(leaf, list):
            owner = self._list_addresses.get(id(leaf), 0)
        else:
            owner = self._tensor_words.get(id(leaf), (0,))[0]
        return owner < 0 or (owner > 0 and WORDS[owner // WORD] > IMMORTAL)

    def sweep(self) -> None:
        """Let go of what the call no longer holds."""
        lists, tensors = self._pinned_lists, self._pinned_tensors
        if not (lists or tensors) or _FEW < len(lists) + len(tensors) < self._next_sweep:
            return
        for address in [it for it in lists if WORDS[it // WORD] == IMMORTAL]:
            pinned = lists.pop(address)
            del self._lists[address], self._list_addresses[id(pinned.values)]
            self._empty(address, pinned.item)
            if pinned.header is None:
                WORDS[address // WORD] = 1
                self.release(address)
        for owner in [it for it in tensors if WORDS[it // WORD] == IMMORTAL]:
            self._unpin(owner, tensors.pop(owner))
        self._next_sweep = 2 * (len(lists) + len(tensors))

    def _unpin(self, owner: int, pinned: PinnedTensor) -> None:
        for words in pinned.views:
            del self._tensor_words[id(self._tensors.pop(words))]
        if pinned.foreign:
            self._arrays[(abi.FIRST_FOREIGN_OWNER - pinned.foreign) // 2] = _NOTHING
        self._storages.pop(owner, None)


class NativeCoroutine:
    """A `Coroutine` of native code, with a context of its own."""

    _frame: "CallContext | None" = None

    def __init__(
        self, runner: "NativeRunner", frame: "CallContext", crossing: StreamCrossing
    ) -> None:
        self._runner, self._frame, self._crossing = runner, frame, crossing
        self._layouts: dict[str, list[Layout]] = runner.code.metadata["stream"]
        release, address = runner.release, frame.address
        crossing.release = lambda owner: release(address, owner)
        self.holds = crossing.holds
        self.changed: Collection[int] | None = crossing.changed

    def pass_arguments(self, leaves: list[Any]) -> None:
        assert self._frame is not None
        self._crossing.encode_arguments(self._runner.code.metadata["inputs"], leaves)
        row, values = self._runner.encoded(self._crossing, leaves), self._frame.values
        BYTES[values : values + len(row)] = row

    def step(self, given: Sequence[Any], edited: Sequence[list[Any]]) -> Stop:
        frame, crossing = self._frame, self._crossing
        assert frame is not None
        crossing.changed.clear()
        crossing.catch_up()
        for values in edited:
            crossing.refill(values)
        if given:
            pairs = zip(self._layouts["given"], given, strict=True)
            row = array("q", [word for pair in pairs for word in crossing.encode(*pair)]).tobytes()
            BYTES[frame.values : frame.values + len(row)] = row
        status = self._enter(frame)
        if status not in (Status.DONE, Status.SUSPENDED):
            raise self._failure(status, frame)
        crossing.write_back()
        if status == Status.DONE:
            outputs = self._runner.code.metadata["outputs"]
            return Stop(None, self._decoded(outputs, frame.values, is_item=False))
        point = WORDS[frame.values // WORD]
        layouts = () if point & Point.START else self._layouts["item"]
        leaves = self._decoded(layouts, frame.values + WORD, is_item=True)
        crossing.take(layouts, frame.values + WORD)
        crossing.sweep()
        return Stop(point, leaves)

    def _enter(self, frame: "CallContext") -> int:
        return self._runner.start(frame.address, sys.getrecursionlimit())

    def _failure(self, status: int, frame: "CallContext") -> BaseException:
        return self._runner.failure(status, frame, self._crossing)

    def _decoded(self, layouts: Sequence[Layout], address: int, *, is_item: bool) -> list[Any]:
        return self._crossing.decode_all(layouts, address)

    def abandon(self) -> None:
        frame, self._frame = self._frame, None
        if frame is not None:
            self._runner.abandon(frame.address)
            self._runner.finish(frame.address)
            self._give_back(frame)

    def _give_back(self, frame: "CallContext") -> None:
        # After a crowd of streams, their contexts must not all keep their freed blocks.
        if not self._runner.idle:
            self._runner.idle.append(frame)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.abandon()
