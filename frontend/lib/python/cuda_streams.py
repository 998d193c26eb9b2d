"""The stand-ins for the primitives under the streams and events of `frontend/cuda.py`."""

import types
import weakref
from typing import Any

from tensorscript.frontend import cuda
from tensorscript.frontend.core.calls.devices import note_index_question, placement
from tensorscript.frontend.core.objects import containers, operators
from tensorscript.frontend.core.state.session import Session, session
from tensorscript.frontend.core.state.values import Instance, Value
from tensorscript.frontend.staging.numbers import number_of, operand
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError

_CURRENT: weakref.WeakKeyDictionary[Session, Instance] = weakref.WeakKeyDictionary()

for _function in cuda.COMPILED:
    implements(_function)(from_source(_function))


@implements(cuda.current)
def _current() -> Instance:
    if not session().outside.in_entry_function:
        raise CompileError(
            "a function that recurses on run-time values cannot use streams",
            "Choose the stream in the function that calls it.",
        )
    fields: dict[str, Value] = {"number": 0, "priority": 0, "last": 0}
    made = Instance(types.SimpleNamespace, cuda.Current, fields, born=0)
    return _CURRENT.setdefault(session(), made)


@implements(cuda.new_number)
def _new_number() -> Any:
    """They count down, and so differ from those that were made outside the call."""
    number = operators.as_index(containers.get_field(_current(), "last")) - 1
    containers.set_field(_current(), "last", number)
    return number


@implements(cuda.order)
def _order(action: str, *numbers: Any) -> None:
    stage().builder.add(ops.StreamOp, *map(operand, numbers), action=action)


def _asked(question: str, otherwise: int) -> Any:
    return number_of(stage().builder.value(ops.DeviceOp, otherwise, question=question))


@implements(cuda.current_device)
def current_device() -> Any:
    if not session().frames[-1].definition.is_ours:
        note_index_question("call current_device()")
    return _asked("current_device", placement().gpu or 0)


device_count = implements(cuda.device_count)(lambda: _asked("device_count", cuda.device_count()))
