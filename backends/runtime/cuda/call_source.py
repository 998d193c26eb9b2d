"""The fast path on a GPU, for calls whose tensors are all PyTorch's, and are there."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorscript.backends.runtime.abi import UNDEFINED_OWNER
from tensorscript.backends.runtime.cuda import plans
from tensorscript.backends.runtime.cuda.abi import Device
from tensorscript.backends.runtime.cuda.arrays import DeviceArray, array_in, capsule_of
from tensorscript.backends.runtime.cuda.frames import AdoptedStorage, DeviceContext, DeviceState
from tensorscript.backends.runtime.cuda.runner import CudaRunner
from tensorscript.backends.runtime.fast_path.call_source import CallSource
from tensorscript.backends.runtime.fast_path.fast_call import Binder, direct_calls
from tensorscript.backends.runtime.fast_path.shared_outputs import Key, OwnedWeight
from tensorscript.backends.runtime.memory import BYTES
from tensorscript.ir.dtypes import STORED, numpy_dtype
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.placement import Place
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.torch_arrays import as_view_among

_ALLOWS_TF32 = int(Device.ALLOWS_TF32)


def direct_calls_on_gpu(runner: CudaRunner, signature: Signature) -> Binder | None:
    """As `direct_calls`. The weights must be on the GPU."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch._C, "_cuda_getCurrentRawStream"):
        return None
    given = [*(it.spec for it in signature.parameters), signature.state]
    kinds = [
        {it.kind for it in specs.walk(specs.Tuple(tuple(listed))) if isinstance(it, specs.Tensor)}
        for listed in (given, [signature.result])
    ]
    uses_host = Place.HOST in runner.result_places or runner.host_lists or "cpu" in runner.answers
    if kinds[0] != {"torch"} or not kinds[1] <= {"torch"} or uses_host:
        return None
    return direct_calls(runner, signature, _DeviceCallSource)


class _DeviceCallSource(CallSource):
    DTYPES = STORED
    IS_ON_HOST = False

    def __init__(self, runner: CudaRunner, signature: Signature, *, shares_outputs: bool) -> None:
        super().__init__(runner, signature, shares_outputs=shares_outputs)
        self._runner = runner
        self._globals |= {"idle": _IdleFrames(runner), "SharedOutputs": _DeviceOutputs}

    def _absent(self, leaf: specs.Spec) -> list[str]:
        words = super()._absent(leaf)
        if isinstance(leaf, specs.Tensor):
            words[:2] = f"{UNDEFINED_OWNER}", f"{self._runner.nowhere:d}"
        return words

    def _is_elsewhere(self, x: str) -> str:
        return f"not {x}.is_cuda or {x}.get_device() != {self._runner.gpu.index:d}"

    def decoded(
        self, spec: specs.Spec, start: int, *, is_dense: bool, is_result: bool = True
    ) -> str:
        if not isinstance(spec, specs.Tensor):
            return super().decoded(spec, start, is_dense=is_dense)
        dtype, end = self._name(numpy_dtype(spec.dtype)), start + 2 + 2 * len(spec.dims)
        arguments = f"frame.state, {dtype}, words[{start}:{end}]"
        if not self._shares_outputs:
            return f"{self._name(_new_tensor)}({arguments})"
        return (
            f"outputs.tensor({self._name(getattr(sys.modules['torch'], spec.dtype))}, {arguments})"
        )


class _IdleFrames:
    """A runner's contexts, as a list of those for PyTorch's current stream."""

    def __init__(self, runner: CudaRunner) -> None:
        self._runner, self._index = runner, runner.gpu.index
        self._current_stream = sys.modules["torch"]._C._cuda_getCurrentRawStream

    def pop(self) -> DeviceContext:
        frame = self._runner.take_frame(self._current_stream(self._index))
        frame.state.words[_ALLOWS_TF32] = plans.allows_tf32()
        return frame

    def append(self, frame: DeviceContext) -> None:
        self._runner.idle_on[frame.state.stream].append(frame)


class _DeviceOutputs:
    """The outputs of one call. One that is an input, a weight or another output is that object."""

    def __init__(
        self, inputs: dict[Key, Any], weights: Sequence[OwnedWeight], by_key: Mapping[Key, Any]
    ) -> None:
        self._known, self._owners = {**by_key, **inputs}, [*inputs.values(), *by_key.values()]
        self._storages: dict[int, AdoptedStorage] = {}

    def tensor(
        self, torch_dtype: object, state: DeviceState, dtype: np.dtype[Any], words: tuple[int, ...]
    ) -> Any:
        key = torch_dtype, *words[1:]
        if key not in self._known:
            self._known[key] = self._decoded(state, dtype, words)
        return self._known[key]

    def _decoded(self, state: DeviceState, dtype: np.dtype[Any], words: tuple[int, ...]) -> Any:
        middle = len(words) // 2 + 1
        block, address, shape, steps = words[0], words[1], words[2:middle], words[middle:]
        if block > 0 and 0 not in shape:
            if block not in self._storages:
                self._storages[block] = AdoptedStorage(state, block)
            strides = tuple([step * dtype.itemsize for step in steps])
            return self._storages[block].array(address, dtype, shape, strides).to_tensor()
        for owner in self._owners:
            storage = owner.untyped_storage()
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                view = array_in(state.gpu, state.stream, address, dtype, shape, steps, owner)
                return as_view_among(view.to_tensor(), [owner])
        return _new_tensor(state, dtype, words)


class _Result(DeviceArray):
    """A new tensor's memory, with the block that owns it. It is quicker to make than a storage."""

    __slots__ = ("owner",)
    owner: tuple[DeviceState, int]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            state, block = self.owner
            state.take_back(block)


def _new_tensor(state: DeviceState, dtype: np.dtype[Any], words: tuple[int, ...]) -> Any:
    """The tensor of a result's words, which shares its memory with nothing."""
    middle, size = len(words) // 2 + 1, dtype.itemsize
    owner, address, shape, steps = words[0], words[1], words[2:middle], words[middle:]
    if owner <= 0 or 0 in shape:
        view = array_in(state.gpu, state.stream, address, dtype, shape, steps, None)
        return view.to_tensor().clone()
    strides = tuple([step * size for step in steps])
    if dtype.kind == "V" or (steps and min(steps) < 0):
        return AdoptedStorage(state, owner).array(address, dtype, shape, strides).to_tensor()
    result = _Result(shape, dtype, BYTES[address:], 0, strides)
    state.adopt(owner)
    result.owner = state, owner
    return sys.modules["torch"]._C._from_dlpack(capsule_of(result, state.gpu.index))
