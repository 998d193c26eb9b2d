"""Calls into packages: compiled from their source, and traced where that fails."""

import inspect
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.control import paths, unions
from tensorscript.frontend.core.joins.leaves import SPLITTABLE
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Union, Value
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises, Restart, Untraceable
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.errors import CompileError, SourcePlace, UnsupportedLimitError
from tensorscript.ir.signature.placement import NeedsGpu
from tensorscript.ir.signature.specs import LITERALS

_AVOIDS_PYTHON = ContextVar("avoids_python", default=False)


@cache
def _defines_modules(package: str) -> bool:
    classes = traverse([sys.modules["torch"].nn.Module], lambda cls: cls.__subclasses__())
    return any(cls.__module__.partition(".")[0] == package for cls in classes)


def may_be_traced(function: types.FunctionType, args: Sequence[Value]) -> bool:
    """Whether a function may be traced.

    Tracing runs it, so this is only for libraries that compute with PyTorch.
    """
    if "torch" not in sys.modules or not installed.is_packaged(function.__globals__):
        return False
    if inspect.isgeneratorfunction(function):
        return False
    takes_tensors = any(isinstance(arg, Tensor) and arg.kind == "torch" for arg in args)
    return takes_tensors or _defines_modules(installed.package_of(function.__globals__))


def note_refusal(given: Iterable[Value], error: CompileError) -> None:
    """Note whether a refused function might compile once for each type of an argument."""
    if isinstance(error, NeedsStatic) and any(isinstance(it, Union) for it in given):
        session().diagnostics.may_need_leniency = True


def unless_refused(name: str, call: Callable[[], Value]) -> Value:
    """A call of a package's function under `torch.jit.unused`, which Python would carry out."""
    here, token = session(), _AVOIDS_PYTHON.set(True)
    missing = dict(here.diagnostics.missing_operators)
    try:
        return paths.tentatively(call)
    except CompileError as error:
        may_unroll = here.loops.staged_a_static_loop and not here.speculation.unroll_everything
        if isinstance(error, NeedsGpu) or (isinstance(error, NeedsStatic) and may_unroll):
            raise
        here.diagnostics.missing_operators = missing
        reason = error.reason.replace("{", "{{").replace("}", "}}")
        message = f"{name} is marked as unused and cannot be compiled, but it was called: {reason}"
        raise Raises(UnsupportedLimitError, message) from None
    finally:
        _AVOIDS_PYTHON.reset(token)


def before_calling_python() -> None:
    """Leave a function under `ignore` out, if a package has given a way around it."""
    here = session()
    if _AVOIDS_PYTHON.get():
        raise Untraceable("it calls a function that is left to Python")
    if askers := here.diagnostics.told_not_scripting & {it.definition for it in here.frames}:
        here.speculation.scripting |= askers
        raise Restart(None)


def is_hint(function: types.FunctionType) -> bool:
    """Whether it only leaves a note on a tensor for PyTorch's own compiler."""
    is_mark = function.__name__.startswith(("mark_", "maybe_mark_"))
    return is_mark and function.__module__ == "torch._dynamo.decorators"


def is_computed_once(
    cached: Callable[..., object], args: Sequence[Value], kwargs: dict[str, Value]
) -> bool:
    """Whether a call of a library's cached function may run when compiling.

    It may if the arguments are literals, since Python too runs it only once for those.
    """
    function = inspect.unwrap(cached)
    is_library = isinstance(function, types.FunctionType) and may_be_traced(function, ())
    return is_library and all(type(arg) in LITERALS for arg in (*args, *kwargs.values()))


def call(
    function: types.FunctionType,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    from_source: Callable[[], Value],
) -> Value:
    """Compile a call from its source, else once for each type of an argument, else by tracing."""
    union = unions.first_union((*args, *kwargs.values()))
    token = SPLITTABLE.set(SPLITTABLE.get() or union is not None)
    try:
        return paths.tentatively(from_source)
    except CompileError as error:
        refusal = error
    finally:
        SPLITTABLE.reset(token)
    if isinstance(refusal, NeedsStatic) and union is not None:
        # What the function decides by an argument's type is static for each type alone.
        return unions.split(union, lambda _: call(function, args, kwargs, from_source))
    if isinstance(refusal, Untraceable) or (isinstance(refusal, NeedsStatic) and SPLITTABLE.get()):
        raise refusal
    if not may_be_traced(function, args):
        raise refusal
    return _traced(function, args, kwargs, refusal)


def _traced(
    function: types.FunctionType,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    refusal: CompileError,
) -> Value:
    """If this fails too, the refusal goes to the caller, which may be traced in its turn."""
    askers = session().diagnostics.refused_not_scripting
    try:
        return paths.tentatively(lambda: session().trace(function, args, kwargs))
    except CompileError as failure:
        session().diagnostics.refused_not_scripting = askers
        # Unrolling a loop around the call may still make a value static.
        is_final = isinstance(failure, Untraceable) and not isinstance(refusal, NeedsStatic)
        if is_final and installed.is_library(function.__globals__):
            failure.chain = refusal.chain or tuple(session().chain())
            raise failure from None
        if refusal not in (attributed := session().diagnostics.attributed):
            name = f"{function.__module__}.{function.__qualname__}"
            refusal.reason += f"\nThis is in {name}, and tracing that fails too: {failure.reason}"
            attributed.add(refusal)
        if is_final:
            # The user can edit the refused line, so its advice is the better one.
            raise Untraceable.like(refusal) from None
        raise refusal from None


def missing_operators(found: Iterable[tuple[str, tuple[SourcePlace, ...]]]) -> CompileError:
    """One error for all the missing operators, with the first one's call chain."""
    found = list(found)
    places = dict.fromkeys((name, chain[-1] if chain else None) for name, chain in found)
    names = list(dict.fromkeys(name for name, _ in places))
    hint = "Write {} with other operators, or compute {} outside the compiled function."
    if len(places) == 1:
        return CompileError(
            f"the operator {names[0]} is not supported", hint.format("it", "it"), found[0][1]
        )
    listed = [f"{name}:\n{place or ''}" for name, place in places]
    reason = f"these operators are not supported: {', '.join(names)}"
    hint = "\n".join([*listed[1:], hint.format("them", "them")])
    return CompileError(f"{reason}\n{found[0][0]}:", hint, found[0][1])
