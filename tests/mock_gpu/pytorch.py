"""Lets a build of PyTorch without CUDA keep tensors on the mock.

They are real `torch.Tensor`s with real device addresses. Each operator waits for the current
stream, runs on copies in the host's memory, and copies back.
"""

import ctypes
import functools
import math
import threading
import weakref
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import mock_gpu
from tensorscript.backends.runtime.cuda import arrays
from tensorscript.backends.runtime.cuda.gpus import gpu_at

aten = torch.ops.aten
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# The kernels of these touch no element.
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")
_VIEWS += ("set_.source_Storage_storage_offset", "is_set_to")
_current = threading.local()


class Stream:
    def __init__(self, handle=None):
        with gpu_at(0).current():
            self.cuda_stream = gpu_at(0).ask("cuStreamCreate", 1) if handle is None else handle

    def synchronize(self):
        with gpu_at(0).current():
            gpu_at(0).wait(self.cuda_stream)


class Generator:
    """The seed and the offset of a CUDA generator. The mock's own operators do not use it."""

    def __init__(self):
        self.manual_seed(0)

    def manual_seed(self, seed):
        self._seed, self._offset = seed, 0

    def initial_seed(self):
        return self._seed

    def get_offset(self):
        return self._offset

    def set_offset(self, offset):
        self._offset = offset

    def get_state(self):
        return self._seed, self._offset

    def set_state(self, state):
        self._seed, self._offset = state


def _raw_stream(index):
    return 0 if index else getattr(_current, "stream", 0)


@contextmanager
def _on_stream(stream):
    before, _current.stream = _raw_stream(0), stream.cuda_stream
    try:
        yield
    finally:
        _current.stream = before


def _synchronize(device=None):
    with gpu_at(0).current():
        gpu_at(0).call("cuCtxSynchronize")


def _free(gpu, address, stream):
    with gpu.current():
        gpu.call("cuMemFreeAsync", address, stream)


def _empty_strided(size, stride, dtype=None, device=None, **_):
    gpu, dtype = gpu_at(device.index or 0), dtype or torch.get_default_dtype()
    count = (
        1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) if all(size) else 1
    )
    with gpu.current():
        address = gpu.ask("cuMemAlloc_v2", count * dtype.itemsize)
    storage = arrays.Storage(gpu, 0, address, count * dtype.itemsize)
    weakref.finalize(storage, _free, gpu, address, _raw_stream(gpu.index)).atexit = False
    flat = storage.array(address, np.dtype("uint8"), (storage.size,), (1,))
    return flat.to_tensor().view(dtype).as_strided(size, stride).data


def _empty(size, **options):
    return _empty_strided(size, [math.prod(size[at + 1 :]) for at in range(len(size))], **options)


def _transfer(function, tensor, target, source):
    gpu = gpu_at(tensor.device.index)
    stream = _raw_stream(gpu.index)
    with gpu.current():
        gpu.call(function, target, source, tensor.untyped_storage().nbytes(), stream)
        gpu.wait(stream)


def _on_host(op, *args, **kwargs):
    mirrors, originals = {}, {}

    def mirror(tensor):
        if not tensor.is_cuda:
            return tensor
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in mirrors:
            copy = torch.empty(storage.nbytes(), dtype=torch.uint8)
            _transfer("cuMemcpyDtoHAsync_v2", tensor, copy.data_ptr(), storage.data_ptr())
            mirrors[storage.data_ptr()] = tensor, copy
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        memory = mirrors[storage.data_ptr()][1].untyped_storage()
        made = torch.empty(0, dtype=tensor.dtype).set_(memory, *layout)
        torch._C._set_conj(made, tensor.is_conj())
        torch._C._set_neg(made, tensor.is_neg())
        originals[id(made)] = made, tensor
        return made

    tensors = [it for it in tree_leaves((args, kwargs)) if torch.is_tensor(it) and it.is_cuda]
    device = kwargs.get("device") or tensors[0].device
    args, kwargs = tree_map_only(torch.Tensor, mirror, (args, kwargs))
    result = op(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    if op._schema.is_mutable:
        for address, (tensor, copy) in mirrors.items():
            _transfer("cuMemcpyHtoDAsync_v2", tensor, address, copy.data_ptr())
        for made, tensor in originals.values():
            if made.shape != tensor.shape:
                moved = made.to(device)
                tensor.set_(moved.untyped_storage(), 0, moved.shape, moved.stride())
        return tree_map_only(torch.Tensor, lambda it: originals.get(id(it), (it, it))[1], result)
    return tree_map_only(torch.Tensor, lambda it: it.to(device), result)


def _copy(source, target, non_blocking=False):
    return _on_host(aten.copy_.default, target, source)


@functools.cache
def _add_device_guard():
    root = torch.__path__[0]
    options = ["-std=c++20", "-O0", f"-I{root}/include", f"{root}/lib/libc10.so"]
    ctypes.CDLL(str(mock_gpu.built(f"guard-{torch.__version__}.so", ["torch_guard.cc"], options)))


@contextmanager
def with_gpu():
    """A block in which `x.cuda()` works."""
    mock_gpu.install()
    _add_device_guard()
    with ExitStack() as stack:
        operators = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        operators.impl("empty.memory_format", _empty, "CUDA")
        operators.impl("empty_strided", _empty_strided, "CUDA")
        operators.impl("copy_", lambda target, source, *_: _copy(source, target), "CUDA")
        for name in _VIEWS:
            packet, _, overload = name.partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            operators.impl(name, functools.partial(op.redispatch, _CPU), "CUDA")
        stack.enter_context(torch.library._scoped_library("_", "IMPL")).fallback(_on_host, "CUDA")
        changes = {"_initialized": True, "Stream": Stream, "stream": _on_stream}
        changes |= {"synchronize": _synchronize, "current_device": lambda: 0, "empty_cache": int}
        changes |= {"default_generators": (Generator(), Generator())}
        stack.enter_context(mock.patch.multiple(torch.cuda, **changes))
        stack.enter_context(mock.patch.object(torch._C, "_cuda_getDevice", int, create=True))
        raw = "_cuda_getCurrentRawStream"
        stack.enter_context(mock.patch.object(torch._C, raw, _raw_stream, create=True))
        yield
