"""Which of the caller's objects each leaf of a call stands for."""

import sys
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.objects import linked
from tensorscript.ir.objects.generator_loans import CrossingGenerators
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.specs import Spec
from tensorscript.ir.signature.torch_arrays import as_view_among, joined, tensor_of

if TYPE_CHECKING:
    from tensorscript.ir.signature.gradients.recording import Differentiator
    from tensorscript.ir.signature.result_orders import Packer

# The trait of a program in which the data decides which of the arguments' records come back.
CHOOSES_RECORDS = "chooses records"


def record_key(spec: specs.Record, leaves: Sequence[Any]) -> Hashable:
    """Equal for records with the same leaves. Numbers, NumPy's among them, come back as copies."""
    keys = (id(it) if type(it) is list or getattr(it, "ndim", 0) > 0 else repr(it) for it in leaves)
    return spec.cls, spec.keys, *keys


class Identities:
    """What a call remembers between flattening its arguments and rebuilding its results."""

    # The name of a float parameter that was given an `np.float64`.
    float64_argument: str | None = None
    may_return_views = False
    chooses_records = False
    # What gives the call's gradients, if anything does.
    differentiator: "Differentiator | None" = None
    packer: "Packer | None" = None

    def __init__(self, *, arrays_for_tensors: bool = False) -> None:
        self._arrays_for_tensors = arrays_for_tensors
        self.generators = CrossingGenerators()
        # By the id of a leaf: that leaf, and the caller's PyTorch tensor that it stands for.
        self.tensors: dict[int, tuple[Any, Any]] = {}
        self.weights: list[Any] = []
        self.weight_leaves: list[Any] = []
        # What `write_back` ends with.
        self.afterwards: list[Callable[[], None]] = []
        # By the name of its cell, the `grad` of a leaf that the call has made.
        self.new_grads: dict[str, Any] = {}
        # The ids of the leaves whose tensors autograd has made.
        self._adopted: set[int] = set()
        # Those of them that are the real part of a complex result which overlaps another tensor.
        self.shared_parts: set[int] = set()
        self._tracked_complexes: dict[tuple[int, int], Any] = {}
        # Of the argument that is being flattened: a dict in it whose order does not matter, and
        # whether the result may hold its records.
        self.unordered: object = None
        self.may_pass_back = False
        # By `record_key`, those records, each with the leaves that keep its key valid.
        self._passed: dict[Hashable, list[tuple[Any, list[Any]]]] = {}
        # By the id of a leaf: that leaf, and what to do with the tensor that is made of it.
        self._on_new: dict[int, tuple[Any, Callable[[Any], Any]]] = {}
        self._named_sizes: dict[str, int] = {}
        self._nodes: linked.Nodes = {}
        self._flattened: dict[tuple[int, Spec], list[Any]] = {}
        # By the id of a leaf, which the entry keeps alive.
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._containers: list[tuple[Spec, Any, list[Any], list[list[Any]]]] = []
        self._cells: list[tuple[specs.Record, Any, Any, Spec, list[Any], list[list[Any]]]] = []
        # Each container of `wrapped`, with the object that stands for it during the call.
        self._wrapped: list[tuple[Any, SimpleNamespace]] = []
        # By the ids of its two parts, each complex array and those parts.
        self._complexes: dict[tuple[int, int], tuple[NDArray[Any], ...]] = {}
        # Each lazily conjugated tensor, with the copy that stands for it during the call.
        self._resolved: list[tuple[Any, Any]] = []

    def add_weights(self, weights: Sequence[tuple[Any, Any]]) -> None:
        """Record the weights that a live program also gets, as (array, owner) pairs."""
        real: Any
        real = last = None
        self.weight_leaves = [array for array, _ in weights]
        for array, owner in weights:
            is_tensor = hasattr(owner, "requires_grad")
            if is_tensor:
                self.weights.append(owner)
                self.tensors[id(array)] = array, owner
            if owner is last and array is not owner:
                # These are the two parts of a complex weight.
                whole: Any = joined(real, array) if is_tensor else owner
                self._complexes[id(real), id(array)] = whole, real, array
                self._originals[id(whole)] = whole, owner
            elif is_tensor and not owner.is_complex():
                self._originals[id(array)] = array, owner
            real, last = array, owner

    def tensors_in(self, leaf: Any) -> list[Any]:
        """The caller's tensors that a leaf stands for, or holds."""
        if isinstance(leaf, list):
            return [tensor for item in leaf for tensor in self.tensors_in(item)]
        return [self.tensors[id(leaf)][1]] if id(leaf) in self.tensors else []

    def tensor_at(self, leaf: Any) -> Any:
        """The caller's tensor that an array stands for, or its part if that is complex, or None."""
        if id(leaf) not in self.tensors:
            return None
        tensor = self.tensors[id(leaf)][1]
        if not tensor.is_complex():
            return tensor
        return tensor.real if any(id(leaf) == real for real, _ in self._complexes) else tensor.imag

    def tensor_behind(self, leaf: Any) -> Any:
        """The whole tensor that an array stands for or has been made into, or None."""
        found = self.tensors.get(id(leaf)) or self._originals.get(id(self.whole_of(leaf)))
        return found and found[1]

    def whole_of(self, leaf: Any) -> Any:
        """The complex array that the leaf is a part of, or else the leaf."""
        found = (whole for ids, (whole, *_) in self._complexes.items() if id(leaf) in ids)
        return next(found, leaf)

    def adopt(self, leaf: Any, tensor: Any) -> None:
        """Take this tensor for a leaf that the call has made."""
        self.tensors[id(leaf)] = self._originals[id(leaf)] = leaf, tensor
        self._adopted.add(id(leaf))

    def is_unclaimed(self, leaf: Any) -> bool:
        """Whether it is an array that is to become a new tensor, with no gradient."""
        is_known = any(id(leaf) in it for it in (self.tensors, self._originals, self._on_new))
        return isinstance(leaf, np.ndarray) and not is_known

    def new_tensor(self, leaf: Any) -> Any:
        """A tensor of a result, with the version counter of the tensor whose memory it may show."""
        tensor = tensor_of(sys.modules["torch"], leaf)
        # To refuse `backward` moves the version counter, which must then be the result's own.
        if self.may_return_views and id(leaf) not in self._on_new:
            return as_view_among(tensor, (owner for _, owner in self.tensors.values()))
        return tensor

    def is_view_of(self, leaf: Any, base: Any) -> bool:
        """Whether a result shows the memory of another real leaf, under a name of its own."""
        is_new = isinstance(leaf, np.ndarray) and id(leaf) not in self.tensors and leaf is not base
        is_real = not any(id(base) in ids for ids in self._complexes)
        return is_new and is_real and type(leaf) is type(base) and np.may_share_memory(leaf, base)

    def adopt_view(self, leaf: Any, base: Any) -> None:
        """Make a result a view for autograd too, so that a write to it is one to its base."""
        if (owner := self.tensor_at(base)) is not None:
            tensor = tensor_of(sys.modules["torch"], leaf)
            self.adopt(leaf, as_view_among(tensor, [owner], is_detached=False))

    def on_new_tensors(self, leaf: Any, action: Callable[[Any], Any]) -> None:
        """Call `action` with each tensor that is made of this leaf, or of its items.

        It may give another tensor to take that one's place.
        """
        if isinstance(leaf, list):
            for item in leaf:
                self.on_new_tensors(item, action)
        elif id(leaf) not in self.tensors:
            self._on_new[id(leaf)] = leaf, action

    def detached(self, leaf: Any) -> Any:
        """The leaf, or a view of it, such that the tensor made from it needs no gradient."""
        is_tracked = id(leaf) in self._on_new or any(
            it.requires_grad for it in self.tensors_in(leaf)
        )
        return leaf[...] if is_tracked and hasattr(leaf, "shape") else leaf

    def view_of(self, leaf: Any) -> Any:
        """A view of all of an input's leaf, so that the result made from it is a new object."""
        view = leaf[...]
        if id(leaf) in self._originals:
            self._originals[id(view)] = view, self._originals[id(leaf)][1][...]
        return view
