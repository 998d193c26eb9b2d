"""Private functions, closures, entry points, and calls of the C library.

A type is a dtype ("int64"), a vector ("float32x16") or a pointer ("float32*").
"""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensorscript.backends.native.tir.control import if_
from tensorscript.backends.native.tir.costs import least_value, weigh
from tensorscript.backends.native.tir.memory import Pointer, pointer_at, stack
from tensorscript.backends.native.tir.nodes import (
    POINTER,
    VOID,
    Definition,
    Effect,
    Module,
    Node,
    current_definition,
    current_module,
    emit,
)
from tensorscript.backends.native.tir.python_call import MOST_ARGUMENTS
from tensorscript.backends.native.tir.snippets import snippet
from tensorscript.backends.native.tir.values import (
    Index,
    Operand,
    Value,
    as_value,
    broadcast,
    known,
    split_type,
)

Argument = Operand | Pointer
# It takes a Value or a Pointer for each parameter, and gives None, a result or a tuple.
Body = Callable[..., Any]

_FFI_INT = 1  # TVMFFITypeIndex
_LIBRARY_PREFIX = "tsrt"


class _Libraries(threading.local):
    """For each target and set of options, a module with the routines that this thread has built."""

    def __init__(self) -> None:
        self.modules: dict[Hashable, Module] = {}


_LIBRARIES = _Libraries()


def _layout(kind: str) -> tuple[str, int]:
    return (POINTER, 1) if kind.endswith("*") else split_type(kind)


def _wrap(node: Node, kind: str) -> Any:
    return Pointer(node, kind[:-1]) if kind.endswith("*") else Value(node)


def _unwrap(argument: Argument, kind: str | None = None) -> Node:
    if isinstance(argument, Pointer):
        assert kind is None or kind.endswith("*"), f"expected {kind}, found a pointer"
        return argument.node
    if kind is None:
        return as_value(argument).node
    dtype, lanes = split_type(kind)
    return broadcast(argument, lanes, dtype).node


def _uses_status(results: Sequence[str]) -> bool:
    """TVM lets a function return only 0 or -1. Any other result goes through memory."""
    return tuple(results) == ("bool",)


def _in_memory(kind: str) -> tuple[str, int]:
    return ("int64", 1) if kind.endswith("*") else split_type(kind)


def put(place: Pointer, argument: Argument, kind: str) -> None:
    """Store a value or a pointer of this type."""
    value = argument.address if isinstance(argument, Pointer) else Value(_unwrap(argument, kind))
    place.cast(value.dtype).store(0, value)


def take(place: Pointer, kind: str) -> Any:
    """Load what `put` stored."""
    dtype, lanes = _in_memory(kind)
    value = place.cast(dtype).load(0, lanes)
    return pointer_at(value, kind[:-1]) if kind.endswith("*") else value


@dataclass(frozen=True)
class Function:
    """A function of the module. Calling it emits a call, and gives None, a result or a tuple."""

    symbol: str
    params: tuple[str, ...]
    results: tuple[str, ...]
    inline: bool

    def __call__(self, *arguments: Argument) -> Any:
        nodes = [_unwrap(a, kind) for a, kind in zip(arguments, self.params, strict=True)]
        if _uses_status(self.results):
            return self._status(nodes) == 0
        places = [stack(*_in_memory(kind)) for kind in self.results]
        self._status([*nodes, *(place.node for place in places)])
        results = tuple(map(take, places, self.results))
        return results if len(results) > 1 else next(iter(results), None)

    @property
    def is_cold(self) -> bool:
        return current_module().functions[self.symbol].is_cold

    @property
    def address(self) -> Value:
        """Its address, for `call_address`. It must not be inline, and may return only a bool."""
        assert not self.inline and self.results in ((), ("bool",))
        current_definition().callees[self.symbol] = None
        return Pointer(emit("address", POINTER, detail=self.symbol), "uint8").address

    def _status(self, nodes: Sequence[Node]) -> Value:
        current_definition().callees[self.symbol] = None
        return Value(emit("call", "int32", 1, nodes, self.symbol, Effect.WRITES))


def mark_cold() -> None:
    """Declare that the speed of the function being built does not matter. It compiles quickly."""
    current_definition().is_cold = True


def mark_direct() -> None:
    """Declare that the loops of the function being built, and of its closures, need no optimiser.

    That is so if they are unrolled by hand, or take a small part of the time. The function goes
    straight to LLVM's code generator, in less than half of the time.
    """
    current_definition().is_direct = True


@contextmanager
def rarely() -> Iterator[None]:
    """A block that only unusual data reaches. The closures that are made in it are cold."""
    module = current_module()
    outer, module.is_in_rare_code = module.is_in_rare_code, True
    yield
    module.is_in_rare_code = outer


def expect_work(cycles: Index) -> None:
    """Declare that the next calls take about so long. Beside much work, a function is cold."""
    current_definition().current.cycles += max(least_value(as_value(cycles).node), 0)


def return_(*results: Argument) -> None:
    """Leave the function that is being built."""
    definition = current_definition()
    kinds = definition.result_types
    assert len(results) == len(kinds), f"{definition.symbol} returns {list(kinds)}"
    if not _uses_status(kinds):
        for slot, result, kind in zip(definition.result_slots, results, kinds, strict=True):
            put(Pointer(slot, "uint8"), result, kind)
    elif not known(succeeded := Value(_unwrap(results[0], "bool"))):
        with if_(~succeeded):
            emit("return", detail=False, effect=Effect.WRITES)
    emit("return", detail=True, effect=Effect.WRITES)


def _build(
    definition: Definition, params: Sequence[str], results: Sequence[str], body: Body
) -> None:
    arguments = [_wrap(definition.add_param(*_layout(kind)), kind) for kind in params]
    definition.result_types = results
    if not _uses_status(results):
        definition.result_slots = [definition.add_param(POINTER) for _ in results]
    with current_module().defining(definition):
        returned = body(*arguments)
        if returned is not None:
            return_(*(returned if isinstance(returned, tuple | list) else [returned]))
    weigh(definition, current_module().functions)


def function(
    key: Hashable,
    params: Sequence[str],
    results: Sequence[str],
    body: Body,
    inline: bool = False,
    *,
    is_part: bool = False,
) -> Function:
    """The module's function for this key, which `body` builds the first time.

    `body` may ask for the same key again, to recurse. An `inline` function, which may not,
    is always inlined, and any other never. One that `is_part` may be compiled with its caller.
    """
    module = current_module()
    found: Function | None = module.memo.get(("function", key))
    if found is None:
        name = key[0] if isinstance(key, tuple) else key
        symbol = module.new_symbol(name if isinstance(name, str) else body.__name__)
        found = Function(symbol, tuple(params), tuple(results), inline)
        module.memo["function", key] = found
        definition = module.functions[symbol] = Definition(symbol)
        definition.is_inline = inline
        is_own = module.prefix != _LIBRARY_PREFIX  # another module may take only part of a library
        if is_part and is_own and not (whole := current_definition()).is_inline:
            definition.whole = whole
            whole.parts.append(definition)
        is_rare, module.is_in_rare_code = module.is_in_rare_code, False  # it may have other callers
        _build(definition, params, results, body)
        module.is_in_rare_code = is_rare
        module.add([definition])
    return found


def routine(
    params: Sequence[str], results: Sequence[str] = (), inline: bool = False
) -> Callable[[Body], Callable[..., Any]]:
    """Make a Python function the body of a function of the run-time library.

    It is built once for each target, and may depend on nothing else but the module's `options`.
    """

    def decorate(body: Body) -> Callable[..., Any]:
        @functools.wraps(body)
        def call(*arguments: Argument) -> Any:
            return _from_library(body, params, results, inline)(*arguments)

        return call

    return decorate


def _from_library(
    body: Body, params: Sequence[str], results: Sequence[str], inline: bool
) -> Function:
    module = current_module()
    if module.prefix == _LIBRARY_PREFIX or ("function", body) in module.memo:
        return function(body, params, results, body, inline)
    key = module.target, frozenset(module.options.items())
    # It is put back only if it is whole.
    library = _LIBRARIES.modules.pop(key, None) or Module(module.target, _LIBRARY_PREFIX)
    library.options = dict(module.options)
    with library:
        found = module.memo["function", body] = function(body, params, results, body, inline)
    _LIBRARIES.modules[key] = library
    used = library.reached_from([library.functions[found.symbol]])
    module.add([definition for definition in used if definition.symbol not in module.functions])
    return found


def closure(
    name: str, params: Sequence[str], results: Sequence[str], body: Body, inline: bool = False
) -> tuple[Function, list[Value | Pointer]]:
    """A function that may use the values around it, and the values that it does use.

    Those are its last arguments. Closures with equal code are one function.
    """
    assert not results or _uses_status(results), "a closure may return only a bool"
    module = current_module()
    definition = Definition(name, current_definition())
    definition.is_cold = module.is_in_rare_code
    _build(definition, params, results, body)
    captured: list[Value | Pointer] = [
        Pointer(node, "uint8") if node.dtype == POINTER else Value(node)
        for node in definition.captures
    ]
    key = (
        "closure",
        tuple(params),
        tuple(results),
        inline,
        definition.is_cold,
        definition.is_direct,
        definition.structure(),
    )
    found: Function | None = module.memo.get(key)
    if found is None:
        definition.symbol, definition.is_inline = module.new_symbol(name), inline
        module.add([definition])
        kinds = (*params, *(value.type for value in captured))
        found = module.memo[key] = Function(definition.symbol, kinds, tuple(results), inline)
    return found, captured


def outline(name: str, body: Callable[[], None]) -> None:
    """Emit `body` as a function of its own, shared with equal ones, and call it."""
    shared, captured = closure(name, (), (), body)
    shared(*captured)


def export(name: str, count: int, body: Body) -> None:
    """Add a tvm-ffi function from `count` int64 values to one, which `body` gives.

    Its callers are ours, so the arguments are not checked.
    """
    assert count <= MOST_ARGUMENTS
    inner = function(("entry", name), ["int64"] * count, ["int64"], body, inline=True)

    def unpack(handle: Pointer, arguments: Pointer, given: Value, result: Pointer) -> None:
        # A TVMFFIAny is two words: its type, then its value.
        if inner.is_cold:
            mark_cold()
        result[1] = inner(*(arguments[2 * number + 1] for number in range(count)))
        result[0] = _FFI_INT

    export_c(f"__tvm_ffi_{name}", ["uint8*", "int64*", "int32", "int64*"], unpack)


def export_c(symbol: str, params: Sequence[str], body: Body, results: Sequence[str] = ()) -> None:
    """Add a C function that returns an int: 0, or -1 where its bool result is false."""
    definition = Definition(symbol)
    definition.is_exported = True
    _build(definition, params, results, body)
    module = current_module()
    module.add([definition])
    if module.building:
        module.building[-1].callees[symbol] = None  # so a routine brings its exports with it


def extern(name: str, result: str, *arguments: Argument, pure: bool = False) -> Any:
    """Call a C function that is not variadic. `result` is a type, or "void"."""
    nodes = [_unwrap(argument) for argument in arguments]
    node = emit("extern", *_layout(result), nodes, name, Effect.PURE if pure else Effect.WRITES)
    return None if result == VOID else _wrap(node, result)


def call_address(address: Value, result: str, *arguments: Argument) -> Any:
    """Call the C function at an address. One of ours gives "int32": 0, or -1 for false."""
    nodes = [pointer_at(address, "uint8").node, *map(_unwrap, arguments)]
    listed = ", ".join(f"${number}" for number in range(1, len(nodes)))
    text = f"{'' if result == VOID else '%r = '}call $r %a0({listed}) nounwind"
    node = snippet(text, *_layout(result), nodes, Effect.WRITES)
    return None if result == VOID else _wrap(node, result)
