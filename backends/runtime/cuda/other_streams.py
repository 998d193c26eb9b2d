"""Makes `Tensor.record_stream` protect our results, which PyTorch's allocator does not know."""

import functools
import weakref
from typing import Any


@functools.cache
def follow_record_stream(torch: Any) -> None:
    """Wrap the method, so that memory which PyTorch has borrowed waits for the stream to go."""
    original = torch.Tensor.record_stream

    @functools.wraps(original)
    def record_stream(tensor: Any, s: Any) -> None:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cuda
        if is_plain and tensor.layout is torch.strided and not tensor.untyped_storage().resizable():
            weakref.finalize(tensor.untyped_storage(), s.synchronize).atexit = False
        else:
            original(tensor, s)

    torch.Tensor.record_stream = record_stream
