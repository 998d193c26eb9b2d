"""What a call checks of its caller's autocast, which the graph cannot know."""

import contextlib
import ctypes
import operator
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, ValuesView
from typing import Any

from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature.gradients.autograd import GradientError

STALE = (
    "{} is used again after a write in one autocast block, where PyTorch would use its old value"
)
STALE_HINT = "Update it outside the block, or call `torch.clear_autocast_cache()` after the write."
CHANGES_BACKWARD = "autocast is on in this backward pass, and would change a custom `backward`"
BACKWARD_HINT = (
    "Ask for gradients after the block, or under `torch.autocast(device, enabled=False)`."
)
# A write through `.data` moves no version counter, so this many bytes are compared as well.
_SAMPLE = 256
# Where a `TensorImpl` counts its weak references, below a bit that is a flag.
_WEAK_COUNT, _COUNT_BITS = 12, 0x7FFFFFFF
_CONTAINERS = (list, tuple, deque, ValuesView)
_VERSION = operator.attrgetter("_version")
# By the id of a tensor: a weak reference to it, its version, and those bytes.
Seen = dict[int, tuple[object, int, bytes]]


def is_in_block() -> bool:
    """Whether autocast's cache outlives a call. A block that is switched off keeps it too."""
    torch = sys.modules["torch"]
    torch.autocast_increment_nesting()
    return bool(torch.autocast_decrement_nesting() or torch._C._is_any_autocast_enabled())


@contextlib.contextmanager
def _caching(device: str) -> Iterator[None]:
    """Switch autocast and its cache on, with no block whose end might empty it."""
    torch = sys.modules["torch"]
    was_on = torch.is_autocast_enabled(device), torch.is_autocast_cache_enabled()
    torch.set_autocast_enabled(device, True)
    torch.set_autocast_cache_enabled(True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device, was_on[0])
        torch.set_autocast_cache_enabled(was_on[1])


def _is_stale_in_pytorch(leaf: Any) -> bool:
    """Whether eager code has left a conversion of another value in PyTorch's cache."""
    # To ask converts a leaf that is not there. The cache refers weakly to each one that is.
    if ctypes.c_uint32.from_address(leaf._cdata + _WEAK_COUNT).value & _COUNT_BITS == 1:
        return False
    torch = sys.modules["torch"]
    saved: list[Any] = []
    hooks = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda it: it)
    with _caching(leaf.device.type), torch.enable_grad(), hooks:
        # An empty product saves its operands. It raises if the cache has the other 16-bit dtype.
        empty = leaf.new_empty((0, *[1] * leaf.ndim), requires_grad=True)
        with contextlib.suppress(RuntimeError):
            torch.linalg.vecdot(empty, leaf)
    return any(
        not torch.equal(it.view(torch.int16), leaf.detach().to(it.dtype).view(torch.int16))
        for it in saved
        if it.numel() and it.element_size() == 2 and it.shape == leaf.shape
    )


def tensors_in(value: object, visited: set[int]) -> Iterator[Any]:
    """The tensors of an argument, at any depth of its containers and objects."""
    if isinstance(value, sys.modules["torch"].Tensor):
        yield value
    elif id(value) not in visited and not isinstance(value, type | types.ModuleType):
        visited.add(id(value))
        items = value.values() if isinstance(value, dict) else value
        slots = (getattr(value, it, None) for it in getattr(value, "__slots__", ()))
        parts = [*getattr(value, "__dict__", {}).values(), *slots]
        for part in [*items, *parts] if isinstance(items, _CONTAINERS) else parts:
            yield from tensors_in(part, visited)


class _Cache(threading.local):
    """The leaves that Python would have put into this thread's cache, as they were then."""

    def __init__(self) -> None:
        self.seen: Seen = {}
        self._probe: Any = None

    def was_emptied(self) -> bool:
        """Since the last time. A leaf of ours is negated, which shows only if it was not cached."""
        torch = sys.modules["torch"]
        if self._probe is None:
            with torch.inference_mode(False):
                self._one = torch.ones(1, 1, dtype=torch.float32, device="cpu")
                self._probe = self._one.clone().requires_grad_()
            self._value, self._cached = self._probe.detach().numpy(), 1.0
        self._value[0], before = -self._cached, self._cached
        with _caching("cpu"):
            self._cached = torch.mm(self._probe, self._one).item()
        return bool(before != self._cached)


_CACHE = _Cache()


class Leaves:
    """The named tensors that autocast would cache. Their memory must stay where it is."""

    def __init__(self, tensors: Iterable[tuple[str, Any]]) -> None:
        found = {id(it): (name, it) for name, it in tensors if it.requires_grad and it.is_leaf}
        self._names = {key: name for key, (name, _) in found.items()}
        self._tensors = [it for _, it in found.values()]
        self._references = [*map(weakref.ref, self._tensors)]
        self._samples = [*map(_sample_of, self._tensors)]

    def __bool__(self) -> bool:
        return bool(self._tensors)

    def note(self, seen: Seen) -> None:
        """Add them to those of this block, or raise if one has changed since it was first used."""
        versions, samples = map(_VERSION, self._tensors), map(memoryview.tobytes, self._samples)
        contents = zip(self._references, versions, samples, strict=True)
        for key, leaf, now in zip(self._names, self._tensors, contents, strict=True):
            before = seen.get(key)
            if before != now if before and before[0] is now[0] else _is_stale_in_pytorch(leaf):
                name = f"`{self._names[key]}`"
                raise UnsupportedLimitError(f"{STALE.format(name)}. {STALE_HINT}")
            seen[key] = now


def _sample_of(tensor: Any) -> memoryview:
    is_plain = tensor.is_cpu and tensor.is_contiguous()
    size = min(tensor.nbytes, _SAMPLE) if is_plain else 0
    return memoryview((ctypes.c_char * size).from_address(tensor.data_ptr()) if size else b"")


def require_fresh(*groups: Leaves) -> None:
    """Raise if one of these has changed since an earlier use in the same block."""
    if any(groups) and _CACHE.was_emptied():
        _CACHE.seen.clear()
    for leaves in filter(None, groups):
        leaves.note(_CACHE.seen)


def require_off(devices: Sequence[str], *cotangents: object) -> None:
    """Before a backward pass, whose custom `backward` was compiled with autocast off."""
    if any(map(sys.modules["torch"].is_autocast_enabled, devices)):
        raise GradientError(f"{CHANGES_BACKWARD}. {BACKWARD_HINT}")
