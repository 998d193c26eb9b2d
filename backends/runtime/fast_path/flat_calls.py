"""The fast path for native code that takes and gives flat values, as the passes of autograd do."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.fast_path.fast_call import direct_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Parameter, Signature

_NUMBERS = {"bool": specs.BOOL, "int": specs.INT, "float": specs.FLOAT}


def flat_calls(runner: NativeRunner) -> Callable[[list[Any]], Sequence[Any]]:
    """What does as the runner does, for code that returns no undefined tensor."""
    inputs, outputs = (runner.code.metadata[it] for it in ("inputs", "outputs"))
    if any(layout[0] == "list" for layout in (*inputs, *outputs)):
        return runner
    parameters = tuple(Parameter(f"input{at}", _spec(it)) for at, it in enumerate(inputs))
    bind = direct_calls(runner, Signature("", parameters, specs.Tuple(tuple(map(_spec, outputs)))))
    if bind is None:
        return runner
    call = bind((), None, lambda args, _: runner(list(args)))
    return lambda leaves: call(tuple(leaves), {})


def _spec(layout: abi.Layout) -> specs.Spec:
    if layout[0] == "tensor":
        return specs.Tensor("array", layout[1], (None,) * layout[2])
    return _NUMBERS[layout[0]]
