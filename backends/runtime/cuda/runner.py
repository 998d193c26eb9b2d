"""Loads the CUDA back end's code, and calls it on flat values."""

import ctypes
import sys
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensorscript.backends.runtime import cuda, memory
from tensorscript.backends.runtime.abi import Context, Status
from tensorscript.backends.runtime.cuda import abi, plans
from tensorscript.backends.runtime.cuda.abi import Device
from tensorscript.backends.runtime.cuda.arrays import DeviceArray
from tensorscript.backends.runtime.cuda.coroutines import DeviceCoroutine
from tensorscript.backends.runtime.cuda.crossing import DeviceCrossing
from tensorscript.backends.runtime.cuda.frames import DeviceContext, DeviceState
from tensorscript.backends.runtime.cuda.gpus import Constant, Gpu, gpu_at
from tensorscript.backends.runtime.cuda.other_streams import follow_record_stream
from tensorscript.backends.runtime.encoding import Crossing
from tensorscript.backends.runtime.memory import BYTES
from tensorscript.backends.runtime.native import CallContext, NativeCode, NativeRunner
from tensorscript.ir.errors import ArgumentError, Error
from tensorscript.ir.objects.generator_loans import seeded_by_gpu
from tensorscript.ir.signature.marshal import arrays_in
from tensorscript.ir.signature.placement import Place

C = TypeVar("C", bound=DeviceCrossing)


class CudaRunner(NativeRunner):
    """An `Executor` on one GPU. It takes the host's arrays, and `DeviceArray`s.

    A call runs on the caller's stream. Each stream has contexts of its own, so none shares memory
    with another.
    """

    def __init__(self, code: NativeCode, index: int) -> None:
        if not cuda.runs(code.target, index):
            raise Error(f"cuda:{index} cannot run code for {code.target}: {cuda.describe_gpus()}")
        self.gpu = gpu = gpu_at(index)
        # By the device, or the kind of device, that the program was told of, what it had asked.
        self.answers: dict[str, str] = code.metadata.get("answers", {})
        for told, question in self.answers.items():
            if told.startswith("cuda:") and told != str(gpu):
                raise ArgumentError(
                    f"the program runs only on {told}, since it does this: {question}. "
                    f"Compile it for {gpu}, or choose the GPU with CUDA_VISIBLE_DEVICES."
                )
        if (torch := sys.modules.get("torch")) is not None:
            follow_record_stream(torch)
        self._on_device: list[Constant] = []
        with gpu.current():
            self._kernels = self._load_kernels(code)
            super().__init__(code)
            on_host = {cuda.DEVICE_CODE, *code.metadata.get("host_constants", ())}
            for position, name in enumerate(code.metadata["constants"]):
                if name not in on_host:
                    self._on_device.append(gpu.constant(self._constants[position]))
                    self._table[position] = self._on_device[-1].address
            gpu.wait(0)
        self.result_places: Sequence[int] = code.metadata.get("result_places", ())
        # The positions of the lists into which the program stores only tensors on the host.
        stored = enumerate(code.metadata.get("stored_places", ()))
        self.host_lists = [position for position, place in stored if place == Place.HOST]
        self._result_sources: Sequence[Sequence[int]] = code.metadata.get("result_sources", ())
        self._start_for_host = self.start
        for place in code.metadata.get("draws_place", ()):
            self.start = seeded_by_gpu(index, self.start)
            self._start_for_host = self.start if place == Place.GPU else self._start_for_host
        self.idle_on: dict[int, list[Any]] = {0: self.idle}
        # What an undefined tensor points to: memory that can be read.
        self.nowhere: int = self.idle_on[0][0].state.words[Device.SCRATCH]
        self._allocate = self.module.get_function(abi.ALLOCATE)

    def _load_kernels(self, code: NativeCode) -> "array[int]":
        handles = array("q", [0])
        if count := code.metadata["kernel_count"]:
            image = memory.aligned_copy(code.constants[cuda.DEVICE_CODE])
            module = self.gpu.ask("cuModuleLoadData", memory.address_of(image))
            weakref.finalize(self, _unload, self.gpu, module, image).atexit = False
            names = [ctypes.create_string_buffer(b"k%d" % number) for number in range(count)]
            find = self.gpu.ask
            handles[:0] = array(
                "q", [find("cuModuleGetFunction", module, ctypes.addressof(it)) for it in names]
            )
        return handles

    def new_frame(self, stream: int = 0) -> DeviceContext:
        state = DeviceState(self.gpu, stream, self._kernels)
        frame = DeviceContext(self.code.metadata["value_words"], self._trim, state)
        frame.words[Context.CONSTANTS] = self._table.buffer_info()[0]
        return frame

    def take_frame(self, stream: int) -> DeviceContext:
        try:
            frame: DeviceContext = self.idle_on.setdefault(stream, []).pop()
        except IndexError:
            frame = self.new_frame(stream)
        if frame.state.returned:
            frame.state.hand_in_returned()
        return frame

    def __call__(self, leaves: list[Any]) -> Sequence[Any]:
        stream = self.gpu.callers_stream()
        frame = self.take_frame(stream)
        if self.is_stream:
            with self.gpu.current():
                coroutine = DeviceCoroutine(self, frame, leaves)
                coroutine.pass_arguments(leaves)
            return [coroutine]
        try:
            with self.gpu.current():
                return self._run(frame, leaves)
        finally:
            self.finish(frame.address)
            self.idle_on[stream].append(frame)

    def _run(self, frame: DeviceContext, leaves: list[Any]) -> Sequence[Any]:
        crossing = self.crossing(frame, leaves, DeviceCrossing)
        arguments = self.encoded(crossing, leaves)
        BYTES[frame.values : frame.values + len(arguments)] = arguments
        if status := self.starter(frame, crossing)(frame.address, sys.getrecursionlimit()):
            raise self.exception_for(status, frame, crossing)
        if self._writes_arguments:
            crossing.write_back()
        return crossing.decode_all(self._outputs, frame.values, self.places(leaves))

    def starter(self, frame: DeviceContext, crossing: DeviceCrossing) -> Callable[..., int]:
        """What starts a call whose tensors are where this crossing has found them."""
        frame.state.words[Device.ALLOWS_TF32] = crossing.stays_on_device and plans.allows_tf32()
        return self.start if crossing.stays_on_device else self._start_for_host

    def places(self, leaves: list[Any]) -> Sequence[int]:
        """The places of this call's results, and then of its items if it is a stream.

        What is made only of the host's arrays is there.
        """
        places = [*self.result_places] or [Place.WITH_ARGUMENTS] * len(self._result_sources)
        for at, sources in enumerate(self._result_sources):
            given = list(arrays_in([leaves[it] for it in sources if it < len(leaves)]))
            if given and not any(isinstance(it, DeviceArray) for it in given):
                places[at] = Place.HOST
        return places

    def crossing(self, frame: DeviceContext, leaves: Sequence[Any], cls: type[C]) -> C:
        writes, constants = self._writes_arguments, self._on_device
        crossing = cls(frame, self._allocate, leaves, constants=constants, writes=writes)
        crossing.host_lists = [it for at, it in enumerate(leaves) if at in self.host_lists]
        return crossing

    def failure(self, status: int, frame: CallContext, crossing: Crossing) -> BaseException:
        """For the fast path, whose tensors are all in place."""
        assert isinstance(frame, DeviceContext)
        with self.gpu.current():
            return self.exception_for(status, frame, self.crossing(frame, [], DeviceCrossing))

    def exception_for(
        self, status: int, frame: DeviceContext, crossing: DeviceCrossing
    ) -> BaseException:
        """The exception for a status. The GPU's context must be current."""
        words = frame.state.words
        number, words[Device.ERROR] = words[Device.ERROR], 0
        if number != abi.BEING_CAPTURED:
            frame.state.clear_scratch()
        if number and status == Status.STOPPED:
            return self.gpu.error(number)
        if status == Status.STOPPED and not frame.hooks.errors:
            return KeyboardInterrupt()  # a signal came as the planner was entered
        crossing.write_back()
        crossing.stays_on_device = False
        if status == Status.OUT_OF_MEMORY and number:
            return self.gpu.error(number)
        return self._exception(status, frame, crossing)


def _unload(gpu: Gpu, module: int, image: object) -> None:
    with gpu.tidying():
        gpu.attempt("cuModuleUnload", module)
