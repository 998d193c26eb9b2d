"""The calls of a program that runs on a GPU."""

from dataclasses import replace

from tensorscript.backends.runtime.cuda.fast_call import direct_call
from tensorscript.backends.runtime.cuda.runner import CudaRunner
from tensorscript.ir.signature.schema import Call
from tensorscript.runtime.device_marshal import marshal_for
from tensorscript.runtime.executable import Executable


def call_on_gpu(executable: Executable) -> Call:
    """The function that runs an executable whose executor is a `CudaRunner`."""
    runner = executable.executor
    assert isinstance(runner, CudaRunner)
    general = replace(executable, marshal_class=marshal_for(runner.gpu.index))
    return direct_call(runner, general.signature, general.weights, general.call)
