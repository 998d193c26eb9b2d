"""`ts.jit`: a live program, as a script is, whose graphs run as native code."""

from collections.abc import Callable
from typing import Any, overload

from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.scripts.live import live
from tensorscript.scripts.versions import Mode


@overload
def jit() -> Callable[[Any], Any]: ...
@overload
def jit(program: Any) -> Any: ...
def jit(program: Any = ...) -> Any:
    """Compile a function, a module or an object to native code, on each new kind of call.

    The result is live: it reads the program's own weights and globals, and writes its own state.
    It is also a decorator, with or without parentheses.
    """
    return jit if program is ... else live(unwrap_script(program), _NATIVE)


_NATIVE = Mode("jit", jit, is_native=True)
