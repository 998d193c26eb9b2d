"""Calls into installed libraries: compiled from their source, and traced where that fails."""

import inspect
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.control import paths, unions
from tensorscript.frontend.core.joins.leaves import SPLITTABLE
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Union, Value
from tensorscript.frontend.staging.exceptions import NeedsStatic, Untraceable
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.signature.specs import LITERALS


@cache
def _defines_modules(package: str) -> bool:
    classes = traverse([sys.modules["torch"].nn.Module], lambda cls: cls.__subclasses__())
    return any(cls.__module__.partition(".")[0] == package for cls in classes)


def may_be_traced(function: types.FunctionType, args: Sequence[Value]) -> bool:
    """Whether a function may be traced.

    Tracing runs it, so this is only for libraries that compute with PyTorch.
    """
    home, here = function.__globals__, session()
    is_library = installed.is_third_party(home) or (
        here.speculation.is_lenient and installed.is_checkout(home)
    )
    if "torch" not in sys.modules or not is_library:
        return False
    if inspect.isgeneratorfunction(function):
        return False
    takes_tensors = any(isinstance(arg, Tensor) and arg.kind == "torch" for arg in args)
    return takes_tensors or _defines_modules(installed.package_of(function.__globals__))


def note_refusal(function: types.FunctionType, given: Iterable[Value], error: CompileError) -> None:
    """Note whether a function might have been compiled, had it been a library's."""
    has_options = isinstance(error, NeedsStatic) and any(isinstance(it, Union) for it in given)
    may_trace = "torch" in sys.modules and not isinstance(error, Untraceable)
    if has_options or (may_trace and installed.is_checkout(function.__globals__)):
        session().diagnostics.may_need_leniency = True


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
    try:
        return paths.tentatively(lambda: session().trace(function, args, kwargs))
    except CompileError as failure:
        # Unrolling a loop around the call may still make a value static.
        if isinstance(failure, Untraceable) and not isinstance(refusal, NeedsStatic):
            failure.chain = refusal.chain or tuple(session().chain())
            raise failure from None
        if refusal not in (attributed := session().diagnostics.attributed):
            name = f"{function.__module__}.{function.__qualname__}"
            refusal.reason += f"\nThis is in {name}, and tracing that fails too: {failure.reason}"
            attributed.add(refusal)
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
