"""Runs the Relax back end's library on a CUDA GPU.

PyTorch's tensors stay on the device, and cross through DLPack. NumPy's arrays and a program's
state are on the host, so they are copied.
"""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import tvm
import tvm_ffi

from tensorscript.backends.runtime import cuda
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.backends.runtime.relax.aliases import View
from tensorscript.backends.runtime.relax.streams import OneStream, Streams, running_on
from tensorscript.backends.runtime.relax.vm import RelaxRunner, load_library, memory_in
from tensorscript.ir.errors import ArgumentError, Error
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import Marshal, is_torch_tensor

_ALIGNMENT = 64  # TVM's kernels assume it


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """The flat value of a PyTorch tensor that is not in the host's memory."""

    tensor: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as NumPy's are."""
        return tuple(step * self.itemsize for step in self.tensor.stride())

    @property
    def itemsize(self) -> int:
        return int(self.tensor.element_size())

    def span(self) -> range:
        """The addresses from its first byte to its last."""
        start = self.tensor.data_ptr()
        last = sum(step * (size - 1) for step, size in zip(self.strides, self.shape, strict=True))
        return range(start, start + (last + self.itemsize) * all(self.shape))


class DeviceMarshal(Marshal):
    """A `Marshal` that leaves PyTorch's tensors on their device, as `DeviceTensor`s."""

    def _array(self, spec: specs.Tensor, value: Any) -> Any:
        if spec.kind != "torch" or not is_torch_tensor(value) or value.is_cpu:
            return super()._array(spec, value)
        # One element on the host, stretched, stands in while the dtype and sizes are checked.
        super()._array(spec, value.new_empty((), device="cpu").expand(value.shape))
        return DeviceTensor(value)

    def _tensor(self, spec: specs.Tensor, array: Any) -> Any:
        return array.tensor if isinstance(array, DeviceTensor) else super()._tensor(spec, array)


def require_device(code: NativeCode, leaves: Sequence[Any], device: str) -> None:
    """Refuse a PyTorch argument that is anywhere else."""
    count = code.metadata["argument_count"]
    for layout, leaf in zip(code.metadata["inputs"][:count], leaves, strict=False):
        while isinstance(layout, list):
            (layout,) = layout
        if isinstance(layout, str) or layout["kind"] != "torch":
            continue
        for memory, _ in memory_in(leaf):
            found = str(memory.tensor.device) if isinstance(memory, DeviceTensor) else "cpu"
            if not isinstance(memory, list) and found != device:
                raise ArgumentError(
                    f"the program runs on {device}, but got a tensor on {found}. "
                    f'Pass `x.to("{device}")`.'
                )


class CudaRunner(RelaxRunner):
    """An `Executor` on one CUDA GPU."""

    marshal_class = DeviceMarshal

    def __init__(self, code: NativeCode, index: int) -> None:
        if not cuda.runs(code.target, index):
            raise Error(f"cuda:{index} cannot run code for {code.target}: {cuda.describe_gpus()}")
        if not tvm.cuda(index).exist:
            raise Error(
                "TVM's CUDA runtime did not load. Install the CUDA libraries that it needs."
            )
        self._code, self._name, self._last_stream = code, f"cuda:{index}", None
        # The addresses that the caller already holds, in this call.
        self._taken: set[int] = set()
        with cuda.device_compiler(_compiler_for(code)):
            self._start(code, load_library(code), tvm.cuda(index), "pooled")
        self._lasting = {weight.data_ptr() for weight in self._weights}
        self._machine_main, self._main = self._main, self._main_with_streams

    def _main_with_streams(self, *arguments: Any) -> Any:
        """The results are read on the caller's stream, so the program's streams end first."""
        api = _torch_cuda()
        if api is None or self._metadata["uses_host"]:
            streams = OneStream(self._device)
        else:
            streams = Streams(self._device, api, api.current_stream(self._name))
        with running_on(streams):
            return self._machine_main(*arguments)

    def __call__(self, leaves: list[Any]) -> Sequence[Any]:
        require_device(self._code, leaves, self._name)
        with self._lock, self._on_stream():
            self._taken.clear()
            return super().__call__(leaves)

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        """Order the call within the caller's stream.

        TVM copies between the host and the device on the default stream, so a program that
        needs such a copy runs there, and the two streams wait for each other.
        """
        api = _torch_cuda()
        if api is None:
            yield
            return
        callers = api.current_stream(self._name)
        needs_default = self._metadata["uses_host"]
        stream = api.default_stream(self._name) if needs_default else callers
        # The last call's memory is used again.
        for earlier in {callers, self._last_stream} - {stream, None}:
            stream.wait_stream(earlier)
        self._last_stream = callers
        try:
            with (
                api.stream(stream),
                tvm_ffi.use_raw_stream(self._device, stream.cuda_stream),
            ):
                yield
        finally:
            if stream != callers:
                callers.wait_stream(stream)

    def _upload(self, tensor: Any) -> Any:
        if not isinstance(tensor, DeviceTensor):
            return super()._upload(tensor)
        # DLPack hands on the memory as it is, without a negation that PyTorch has put off.
        dense = tensor.tensor.detach().resolve_neg().contiguous()
        self._taken.add(dense.data_ptr())
        return tvm_ffi.from_dlpack(dense.clone() if dense.data_ptr() % _ALIGNMENT else dense)

    def download(self, tensor: Any, kind: str) -> Any:
        if kind != "torch":
            return super().download(tensor, kind)
        result = importlib.import_module("torch").from_dlpack(tensor)
        # The code may return an argument, a weight or another result where Python made a copy.
        if result.data_ptr() in self._taken or result.data_ptr() in self._lasting:
            result = result.clone()
        self._taken.add(result.data_ptr())
        return DeviceTensor(result)

    def overwrite(self, leaf: Any, tensor: Any) -> None:
        if isinstance(leaf, DeviceTensor):
            # PyTorch writes no axis that is broadcast.
            once = tuple(slice(None) if step else slice(1) for step in leaf.strides)
            leaf.tensor.detach()[once].copy_(self.download(tensor, "torch").tensor[once])
        else:
            super().overwrite(leaf, tensor)

    def empty(self, shape: tuple[int, ...], dtype: str, kind: str) -> Any:
        if kind != "torch":
            return super().empty(shape, dtype, kind)
        torch = importlib.import_module("torch")
        return DeviceTensor(torch.empty(shape, dtype=getattr(torch, dtype), device=self._name))

    def view_of(self, root: Any, view: View) -> Any:
        if not isinstance(root, DeviceTensor):
            return super().view_of(root, view)
        strides = [step // root.itemsize for step in view.strides]
        offset = root.tensor.storage_offset() + view.offset // root.itemsize
        return DeviceTensor(root.tensor.detach().as_strided(view.shape, strides, offset))

    def is_in_place(self, leaf: Any, kind: str) -> bool:
        return isinstance(leaf, DeviceTensor) == (kind == "torch")

    def _overlap(self, first: Any, second: Any) -> bool:
        spans = [leaf.span() for leaf in (first, second) if isinstance(leaf, DeviceTensor)]
        if len(spans) == 2:
            return max(span.start for span in spans) < min(span.stop for span in spans)
        return not spans and super()._overlap(first, second)


def _torch_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_available() else None


def _compiler_for(code: NativeCode) -> Any:
    cubin = code.constants[cuda.DEVICE_CODE].tobytes()
    if cubin:
        return lambda source: cubin
    return partial(cuda.run_nvcc, architecture=code.target) if cuda.has_nvcc() else None
