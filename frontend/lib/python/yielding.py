"""`ts.yielding`, and generators that run in a setting which their consumer does not see."""

from collections.abc import Callable, Generator
from typing import Any

from tensorscript.frontend.core.control.closing import OnYield
from tensorscript.frontend.core.state import autocast, mode_blocks
from tensorscript.frontend.core.state.gradients import gradients
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.yielding import yielding

# Those of this module stand for generators, so a `StopIteration` in one becomes a `RuntimeError`.
MIRRORS_GENERATORS = True


def _in_consumers_mode() -> OnYield:
    """What the running generator does at a yield, with the settings of PyTorch's that hold here."""
    on_yield, mode = session().frames[-1].on_yield, gradients().mode
    precision, blocks = autocast.settings(), mode_blocks.OPEN.get()
    if on_yield is None:
        raise CompileError(
            "compiled code cannot take the items of this generator one at a time",
            "Consume it in a single `for` loop, or return it.",
        )

    def switched(item: Value) -> Value:
        with (
            gradients().switched(mode),
            autocast.switched(precision),
            mode_blocks.switched(blocks),
        ):
            return on_yield(item)

    return switched


@raw
def _call_with_callback(function: Any) -> Any:
    on_yield, is_running = _in_consumers_mode(), True

    @raw
    def put(item: Value) -> None:
        if not is_running:
            raise CompileError(
                "the callback of `ts.yielding` is called after its function has ended"
            )
        on_yield(item)

    try:
        return invoke(function, put)
    finally:
        is_running = False


@implements(yielding)
@from_source
def _yielding(function: Callable[..., Any]) -> Generator[Any, None, Any]:
    return _call_with_callback(function)
    yield


@raw
def _keep_mode_from_consumer() -> None:
    session().frames[-1].on_yield = _in_consumers_mode()


@from_source
def within(make_manager: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A generator function under a decorator such as `torch.no_grad()`."""
    _keep_mode_from_consumer()
    with make_manager():
        return (yield from function(*args, **kwargs))
