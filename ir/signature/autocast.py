"""What a call checks of its caller's autocast, which the graph cannot know."""

import ctypes
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.signature.autograd import GradientError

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


def is_in_block() -> bool:
    """Whether autocast's cache outlives a call. A block that is switched off keeps it too."""
    torch = sys.modules["torch"]
    torch.autocast_increment_nesting()
    return bool(torch.autocast_decrement_nesting() or torch._C._is_any_autocast_enabled())


class _Cache(threading.local):
    """The leaves that Python would have put into this thread's cache, as they were then."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, object]] = {}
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
        was_on = torch.is_autocast_enabled("cpu"), torch.is_autocast_cache_enabled()
        torch.set_autocast_enabled("cpu", True)
        torch.set_autocast_cache_enabled(True)
        try:
            self._cached = torch.mm(self._probe, self._one).item()
        finally:
            torch.set_autocast_enabled("cpu", was_on[0])
            torch.set_autocast_cache_enabled(was_on[1])
        return bool(before != self._cached)


_CACHE = _Cache()


def _contents(tensor: Any) -> object:
    address, is_plain = tensor.data_ptr(), tensor.is_cpu and tensor.is_contiguous()
    sample = is_plain and ctypes.string_at(address, min(tensor.nbytes, _SAMPLE))
    return tensor._version, address, sample


def require_fresh(tensors: Iterable[tuple[str, Any]]) -> None:
    """Raise if one of these named tensors has changed since an earlier call in the same block."""
    leaves = [(name, it) for name, it in tensors if it.requires_grad and it.is_leaf]
    if leaves and _CACHE.was_emptied():
        _CACHE.seen.clear()
    seen = _CACHE.seen
    for name, tensor in leaves:
        now = _contents(tensor)
        reference, before = seen.get(id(tensor), (bool, None))
        if reference() is not tensor:
            seen[id(tensor)] = weakref.ref(tensor), now
        elif before != now:
            raise UnsupportedLimitError(f"{STALE.format(f'`{name}`')}. {STALE_HINT}")


def require_off(devices: Sequence[str], *cotangents: object) -> None:
    """Before a backward pass, whose custom `backward` was compiled with autocast off."""
    if any(map(sys.modules["torch"].is_autocast_enabled, devices)):
        raise GradientError(f"{CHANGES_BACKWARD}. {BACKWARD_HINT}")
