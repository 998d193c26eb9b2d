"""The calls of a program that runs on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorscript.backends.runtime.cuda.arrays import DeviceArray
from tensorscript.backends.runtime.cuda.call_source import direct_calls_on_gpu
from tensorscript.backends.runtime.cuda.runner import CudaRunner
from tensorscript.backends.runtime.fast_path.fast_call import Binder, HeldState
from tensorscript.backends.runtime.fast_path.shared_outputs import OwnedWeight
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.gradients.recording import Passes, Run, Selection, Source
from tensorscript.ir.signature.marshal import arrays_in
from tensorscript.ir.signature.placement import Place, Placement, building_for, placement_of
from tensorscript.ir.signature.schema import Call
from tensorscript.runtime.device_marshal import marshal_for
from tensorscript.runtime.executable import Executable


@dataclass(frozen=True)
class _SourceOnGpu:
    """The derivatives of a program, built for its GPU."""

    placement: Placement
    source: Source

    def passes(self, selection: Selection) -> Passes:
        with building_for(self.placement):
            return self.source.passes(selection)

    def gradients(self, selection: Selection) -> tuple[Run, Source]:
        with building_for(self.placement):
            run, source = self.source.gradients(selection)
        return run, replace(self, source=source)


def _runner_of(executable: Executable) -> CudaRunner:
    assert isinstance(executable.executor, CudaRunner)
    return executable.executor


def on_gpu(executable: Executable, *, is_direct: bool = True) -> tuple[Executable, Binder]:
    """The executable with the marshal of its runner's GPU, and what makes its fast path."""
    runner, signature = _runner_of(executable), executable.signature
    direct = direct_calls_on_gpu(runner, signature) if is_direct else None

    def bind(weights: Sequence[OwnedWeight], state: HeldState | None, otherwise: Call) -> Call:
        if direct and all(isinstance(array, DeviceArray) for array, _ in weights):
            return direct(weights, state, otherwise)
        return otherwise

    placement, given = Placement(runner.gpu.index), executable.differentiator
    differentiator = given and given.through(partial(_SourceOnGpu, placement))
    marshal_class = marshal_for(runner.gpu.index)
    return replace(executable, marshal_class=marshal_class, differentiator=differentiator), bind


def compiled_call(executable: Executable) -> Call:
    """The function that runs a method of a compiled program.

    Its state goes to the GPU with the first call whose tensors are there.
    """
    executable, bind = on_gpu(executable)
    is_on_host = bool(executable.signature.state.keys)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal is_on_host
        if answers := _runner_of(executable).answers:
            _require_as_told(answers, placement_of((args, kwargs)))
        if is_on_host and (
            Place.GPU in _runner_of(executable).result_places
            or placement_of((args, kwargs)).has_gpu_tensors
        ):
            _move_state(executable)
            is_on_host = False
        return executable.call(args, kwargs)

    return executable.fast_call(bind, call)


def _require_as_told(answers: dict[str, str], given: Placement) -> None:
    for kind, is_elsewhere in (("cpu", given.has_gpu_tensors), ("cuda", given.has_host_tensors)):
        if kind in answers and is_elsewhere:
            raise ArgumentError(
                f'expected tensors on "{kind}", as in the examples, since the program '
                f"does this: {answers[kind]}. Compile it with examples like these, or use ts.jit."
            )


def _move_state(executable: Executable) -> None:
    """Move each of its PyTorch tensors that shares memory with nothing, as `Module.cuda` does.

    Those stay that the program itself keeps on the host.
    """
    state, runner = executable.state, _runner_of(executable)
    gpu, first = runner.gpu, len(executable.signature.input_leaves) - len(state.spec.leaves)
    marshal = marshal_for(gpu.index)(arrays_for_tensors=True)
    if not marshal.gives_tensors():
        return
    with state.lock:
        leaves = marshal.flatten(state.spec, state.read())
        staying = [it for at, it in enumerate(leaves, first) if at in runner.host_lists]
        arrays = list(arrays_in([*leaves, *staying]))
        for array, tensor in marshal.tensors.values():
            if tensor.is_cpu and sum(np.may_share_memory(array, it) for it in arrays) <= 1:
                tensor.data = tensor.data.to(str(gpu))
