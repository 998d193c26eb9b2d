"""Makes the tensors that a call on the fast path stores or returns, where they may share memory."""

import sys
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import WORD, Block
from tensorscript.backends.runtime.encoding import Crossing
from tensorscript.backends.runtime.memory import WORDS, AdoptedBlock
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.torch_arrays import array_of, as_view_among, tensor_of

# A tensor's dtype, which is NumPy's or PyTorch's, and then its address, sizes and strides.
Key = tuple[object, ...]
# The memory of a weight, and the tensor or array that owns it.
OwnedWeight = tuple[NDArray[Any], Any]
_COUNT = int(Block.COUNT)


class ParkedState(NamedTuple):
    """A state as a call has left it in native memory, so that the next needs no tensors of it."""

    # The words of the entries that the program assigns, and the blocks that they point into.
    cells: "array[int]"
    blocks: dict[int, AdoptedBlock]
    # The other entries.
    rest: tuple[object, ...]
    # Makes Python's values of the cells, and writes each with the given function.
    unpark: Callable[["ParkedState", Callable[[str, Any], None]], None]


class SharedOutputs(Crossing):
    """The outputs of one call. One that is an input, a weight or another output is that object."""

    def __init__(
        self,
        inputs: dict[Key, Any],
        weights: Sequence[OwnedWeight],
        by_key: Mapping[Key, Any],
        parked: Mapping[int, AdoptedBlock] | None = None,
    ) -> None:
        # It only decodes tensors, so it does without the rest of a `Crossing`'s tables.
        self._arrays, self._storages = [], {}
        self._inputs, self._weights, self._known = inputs, weights, {**by_key, **inputs}
        self._parked = parked or {}

    def blocks_to_park(self, owners: Sequence[int]) -> dict[int, AdoptedBlock] | None:
        """Take over the blocks of the stored tensors, unless Python can see one of those."""
        if min(owners) < 0 or not self._storages.keys().isdisjoint(owners):
            return None
        blocks = {}
        for owner in owners:
            if owner and owner not in blocks:
                blocks[owner] = self._parked.get(owner) or AdoptedBlock(owner)
                WORDS[owner // WORD + _COUNT] = abi.IMMORTAL
        return blocks

    def _storage(self, block: int) -> bytearray | AdoptedBlock:
        if block in self._parked:
            self._storages[block] = self._parked[block]
        return super()._storage(block)

    def array(self, dtype: np.dtype[Any], words: tuple[int, ...]) -> Any:
        key = dtype, *words[1:]
        if key not in self._known:
            self._known[key] = self._decoded(dtype, words)
        return self._known[key]

    def tensor(
        self, torch_dtype: object, dtype: np.dtype[Any], words: tuple[int, ...], may_view: bool
    ) -> Any:
        """If it `may_view` an input or a weight, it shares that one's version counter."""
        key = torch_dtype, *words[1:]
        if (made := self._known.get(key)) is not None:
            return made
        if words[0] > 0 and min(words[2:], default=0) >= 0 and dtype.kind != "V":
            made = sys.modules["torch"].from_numpy(self.decode_tensor(dtype, words))
        else:
            made = tensor_of(sys.modules["torch"], self._decoded(dtype, words))
        if may_view and words[0] < 0:
            owners = *self._inputs.values(), *(owner for _, owner in self._weights)
            made = as_view_among(made, filter(is_torch_tensor, owners))
        self._known[key] = made
        return made

    def _decoded(self, dtype: np.dtype[Any], words: tuple[int, ...]) -> NDArray[Any]:
        if words[0] >= 0:
            return self.decode_tensor(dtype, words)
        # The fast path does not number the caller's arrays, so a view's is found by its address.
        first = memory.array_at(words[1], dtype, (), (), keeper=None, read_only=True)
        inputs = (array_of(it) if is_torch_tensor(it) else it for it in self._inputs.values())
        for given in *inputs, *(weight for weight, _ in self._weights):
            if np.may_share_memory(first, given):
                owner = abi.FIRST_FOREIGN_OWNER - 2 * len(self._arrays)
                self._arrays.append(given)
                return self.decode_tensor(dtype, (owner - (not given.flags.writeable), *words[1:]))
        return self.decode_tensor(dtype, words)
