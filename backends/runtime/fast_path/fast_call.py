"""The fast path into native code, for arguments, state and results that are tensors or numbers.

The general calling convention costs many times what a small program takes to run. So the
usual case gets one Python function with no loops, written for the signature, which leaves
every other call to the general convention.
"""

import functools
import sys
import threading
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import CONSTANT_OWNER, WORD, Context
from tensorscript.backends.runtime.fast_path.call_source import (
    CLASSES,
    CODES,
    CallSource,
    listed,
    row_layout,
)
from tensorscript.backends.runtime.fast_path.complex_source import ComplexCallSource, complex_tensor
from tensorscript.backends.runtime.fast_path.shared_outputs import OwnedWeight, ParkedState
from tensorscript.backends.runtime.fast_path.stub_call import stub_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.gradients.tracked_results import for_autograd
from tensorscript.ir.signature.schema import OVERLAPS, Call, Signature


class HeldState(Protocol):
    """A program's state. `read` gives its values in the order of the signature."""

    lock: threading.RLock
    read: Callable[[], dict[str, Any]]
    write: Callable[[str, Any], None]
    # One place for the parked state, or none if the values must be up to date after each call.
    parking: list[ParkedState | None]


# From the weights that are passed in, the state if there is any, and the call for all else.
Binder = Callable[[Sequence[OwnedWeight], HeldState | None, Call], Call]
# For each argument and each entry of the state, the option of its union, or 0.
Tags = tuple[int, ...]
_MOST_OPTIONS = 16
_REHEARSALS = 10  # Python specialises a function's bytecode within so many calls


def decline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A fast path that declines every call, by giving `NotImplemented`."""
    return NotImplemented


def direct_calls(
    runner: NativeRunner, signature: Signature, source_class: type[CallSource] = CallSource
) -> Binder | None:
    """What makes a function that checks types and sizes, and hands on the calls that do not fit.

    The code takes the weights after the signature's inputs. There is no such function if the
    program takes, keeps or gives other than plain values.
    """
    given = [*(parameter.spec for parameter in signature.parameters), *signature.state.fields]
    result, metadata = signature.result, runner.code.metadata
    if isinstance(result, specs.Tuple) and _is_named_tuple(result):
        return _named_tuple_calls(runner, signature, source_class, result)
    is_tuple = isinstance(result, specs.Tuple) and result.cls == TUPLE
    results = list(result.items) if isinstance(result, specs.Tuple) and is_tuple else [result]
    results = [] if result == specs.NONE else results
    # The position in `given` of each input. A constant is no input, and a cell may be several.
    inputs = [at for at, spec in enumerate(given) for _ in spec.leaves]
    leaves, result_leaves = _with_parts(given[at] for at in inputs), specs.leaves_of(results)
    has_complex = any(map(complex_tensor, (*given, *results)))
    if has_complex:
        # A stranger's signature may give the two parts different types.
        is_trusted = "input_sizes" not in metadata
        if source_class is not CallSource or not is_trusted or _shares_outputs(runner, signature):
            return None
        source_class = ComplexCallSource
    if not _has_plain_calls(runner, signature, leaves, _with_parts(results), source_class.DTYPES):
        return None
    for spec, back in zip(result_leaves, metadata["passed_back"], strict=True):
        if back is not None and (back >= len(leaves) or _kind(spec) != _kind(leaves[back])):
            return None  # a weight comes back, or an array as a tensor, or the reverse
        if back is not None and has_complex:
            return None
    written = [inputs[position] for position in signature.written]
    if any(isinstance(specs.content_of(given[at]), specs.Union | specs.Tuple) for at in written):
        return None
    shares_outputs = _shares_outputs(runner, signature)
    strided = metadata.get("strided_results", ())
    keys = [*[None] * len(signature.parameters), *signature.state.keys]

    def factory(tags: Tags | None) -> Any:
        """With no tags, the function is for a parked state."""
        source = source_class(runner, signature, shares_outputs=shares_outputs)
        for spec, key, tag in zip(given, keys, tags or (0,) * len(given), strict=True):
            if tags is None and isinstance(spec, specs.Cell) and key is not None:
                source.add_parked(spec, key)
            else:
                source.add_input(spec, key, tag)
        firsts = [len(specs.leaves_of(results[:n])) for n in range(len(results))]
        decoded = [
            source.decoded(
                spec, row_layout(result_leaves[:n]).size // WORD, is_dense=n not in strided
            )
            if (back := metadata["passed_back"][n]) is None
            else f"x{inputs[back]:d}" + "[...]" * (n in signature.views)
            for n, spec in zip(firsts, results, strict=True)
        ]
        returned = f"({listed(decoded)})" if is_tuple else [*decoded, "None"][0]
        has_weights = len(metadata["inputs"]) > len(leaves)
        return source.factory(
            row_layout(leaves),
            row_layout(result_leaves),
            returned,
            written,
            has_weights=has_weights,
        )

    if any(isinstance(specs.content_of(spec), specs.Union) for spec in given):
        make = _for_each_option(functools.cache(factory), given)
    else:
        make = factory((0,) * len(given))
        if source_class.IS_ON_HOST and not has_complex:
            _rehearse(make, given, results)
    may_park = source_class.IS_ON_HOST and _stores_tensors(signature)
    may_park &= not signature.gradient_needed
    stubs = None
    is_own = all(back is None for back in metadata["passed_back"])
    if (
        source_class.IS_ON_HOST
        and is_own
        and not (strided or has_complex or signature.result_orders.heeds_sizes)
        and not (signature.state.keys or "input_sizes" in metadata)
        and not (signature.needs_no_grad or signature.needs_recording)
    ):
        ordering = signature.result_orders.inputs
        stubs = stub_calls(runner, given, results, ordering, is_tuple=is_tuple)

    def bind(weights: Sequence[OwnedWeight], state: HeldState | None, otherwise: Call) -> Call:
        if any(stride % it.itemsize for it, _ in weights for stride in it.strides):
            return otherwise
        words = [_words_of(it) for it, _ in weights]
        packed = array("q", [word for row in words for word in row]).tobytes()
        objects = [owner if hasattr(owner, "requires_grad") else it for it, owner in weights]
        by_key = {(it.dtype, *row[1:]): it for it, row in zip(objects, words, strict=True)}
        is_tracked = any(getattr(it, "requires_grad", False) for it in objects)
        held = weights, packed, by_key, is_tracked
        if state is None or not signature.state.keys:
            in_order = make(runner.start, decline, *held, None, None)
            call: Call = make(
                runner.start, _with_keywords(signature, in_order, otherwise), *held, None, None
            )
            return stubs(packed, call) if stubs and not is_tracked else call
        own = *held, state.write, state.parking if may_park else []
        inner = make(runner.start, decline, *own)
        on_parked = factory(None)(runner.start, decline, *own) if own[-1] else None
        in_order = _with_state(inner, on_parked, state, decline)
        return _with_state(inner, on_parked, state, _with_keywords(signature, in_order, otherwise))

    if not (signature.own_results or OVERLAPS in signature.traits):
        return bind
    is_flat = all(len(it.leaves) == 1 for it in results) and not any(signature.own_cells)
    if signature.own_results and not (is_flat and is_own and metadata["has_own_results"]):
        return None
    return lambda weights, state, rest: for_autograd(signature, bind(weights, state, decline), rest)


def _is_named_tuple(spec: specs.Tuple) -> bool:
    """Our own classes stand for other kinds of value."""
    cls = spec.cls.resolve() if spec.names else None
    return bool(cls and issubclass(cls, tuple) and not cls.__module__.startswith("tensorscript."))


def _named_tuple_calls(
    runner: NativeRunner, signature: Signature, source_class: type[CallSource], result: specs.Tuple
) -> Binder | None:
    """The calls for a plain tuple, whose items then get their class."""
    cls: Any = result.cls.resolve()
    plain = replace(signature, result=specs.Tuple(result.items))
    if (bind_plain := direct_calls(runner, plain, source_class)) is None:
        return None
    make = getattr(cls, "_make", cls)

    def bind(weights: Sequence[OwnedWeight], state: HeldState | None, otherwise: Call) -> Call:
        fast = bind_plain(weights, state, decline)

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            items = fast(args, kwargs)
            return otherwise(args, kwargs) if items is NotImplemented else make(items)

        return call

    return bind


def _with_parts(given: Iterable[specs.Spec]) -> list[specs.Spec]:
    """With the spec of its parts in the place of each complex tensor's."""
    return [spec.leaves[0] if complex_tensor(spec) else spec for spec in given]


def _for_each_option(factory: Callable[[Tags], Any], given: Sequence[specs.Spec]) -> Any:
    """State such as a cache that starts as None gets a function for each option that it holds."""
    choices = [specs.options_of(specs.content_of(spec)) for spec in given]

    def make(start: object, otherwise: Call, *held: object) -> Call:
        calls: dict[Tags, Call] = {}
        latest: Call = decline

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            nonlocal latest
            result = latest(args, kwargs)
            if result is NotImplemented and not kwargs and len(args) == len(given):
                tags = tuple(map(_tag_of, choices, args))
                if tags not in calls and len(calls) < _MOST_OPTIONS:
                    calls[tags] = factory(tags)(start, decline, *held)
                latest = calls.get(tags, decline)
                result = latest(args, kwargs)
            return otherwise(args, kwargs) if result is NotImplemented else result

        return call

    return make


def _tag_of(options: Sequence[specs.Spec], value: object) -> int:
    """The option that is likely to hold the value. The function for it makes sure."""

    def fits(option: specs.Spec) -> bool:
        if isinstance(option, specs.Constant):
            return value is option.value
        if isinstance(option, specs.Tuple):
            return type(value) is tuple and len(value) == len(option.items)
        if isinstance(option, specs.Tensor):
            dtype = str(getattr(value, "dtype", "")).removeprefix("torch.")
            return (dtype, getattr(value, "ndim", None)) == (option.dtype, len(option.dims))
        return type(value) is CLASSES[option]

    return next((tag for tag, it in enumerate(options) if len(options) > 1 and fits(it)), 0)


def _with_state(inner: Call, on_parked: Call | None, state: HeldState, otherwise: Call) -> Call:
    """Passes the state's values after the arguments. Such calls take turns."""
    lock, read, parking = state.lock, state.read, state.parking

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with lock:
            if on_parked and (parked := parking[0]):
                result = on_parked((*args, *parked.rest, parked), kwargs)
            else:
                result = inner((*args, *read().values()), kwargs)
        return otherwise(args, kwargs) if result is NotImplemented else result

    return call


def _words_of(weight: NDArray[Any]) -> tuple[int, ...]:
    strides = [stride // weight.itemsize for stride in weight.strides]
    return CONSTANT_OWNER, memory.address_of(weight), *weight.shape, *strides


def _with_keywords(signature: Signature, in_order: Call, otherwise: Call) -> Call:
    """Puts keyword arguments and defaults in their places, and tries again."""
    # By the number of positional arguments: the names that may follow, and the rest's defaults.
    rests = {}
    for count in range(len(signature.parameters)):
        rest = signature.parameters[count:]
        names = {parameter.name for parameter in rest if parameter.kind != "POSITIONAL_ONLY"}
        rests[count] = names, {parameter.name: parameter.default for parameter in rest}

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) in rests:
            names, defaults = rests[len(args)]
            if names.issuperset(kwargs):
                result = in_order((*args, *(defaults | kwargs).values()), {})
                if result is not NotImplemented:
                    return result
        return otherwise(args, kwargs)

    return call


def _has_plain_calls(
    runner: NativeRunner,
    signature: Signature,
    leaves: Sequence[specs.Spec],
    results: Sequence[specs.Spec],
    dtypes: Collection[str],
) -> bool:
    metadata = runner.code.metadata
    if (
        signature.contiguous
        or signature.read_only
        or signature.read_only_stores
        or signature.uses_grad
        or signature.apart
        or signature.leaf_results
        or signature.sets_requires_grad
        or signature.sets_grad_mode
    ):
        return False
    if not signature.state.keys:
        if not metadata["has_own_results"]:
            return False
    # A stranger's code may make a cell longer than its one item.
    elif "input_sizes" in metadata or (signature.views and _shares_outputs(runner, signature)):
        return False
    return (
        all(it.kind.startswith("POSITIONAL") for it in signature.parameters)
        and not any(isinstance(it.spec, specs.Cell) for it in signature.parameters)
        and not (_shares_outputs(runner, signature) and "scalar" in map(_kind, leaves))
        and all(_is_plain_input(it, dtypes) for it in leaves)
        and all(_is_plain(it, dtypes) for it in results)
    )


def _shares_outputs(runner: NativeRunner, signature: Signature) -> bool:
    """Whether what a call stores or returns may share memory with anything else."""
    return _stores_tensors(signature) or not runner.code.metadata["has_own_results"]


def _stores_tensors(signature: Signature) -> bool:
    cells = (it for it in signature.state.fields if isinstance(it, specs.Cell))
    return any(_kind(leaf) in ("torch", "array") for cell in cells for leaf in cell.item.leaves)


def _is_plain_input(spec: specs.Spec, dtypes: Collection[str]) -> bool:
    """A cell may also hold tuples of plain values and constants, and a union of all those."""
    if not isinstance(spec, specs.Cell):
        return _is_plain(spec, dtypes)

    def is_held(item: specs.Spec) -> bool:
        if isinstance(item, specs.Tuple):
            return item.cls == TUPLE and all(map(is_held, item.items))
        return isinstance(item, specs.Constant) or _is_plain(item, dtypes)

    return bool(spec.item.leaves) and all(map(is_held, specs.options_of(spec.item)))


def _is_plain(spec: specs.Spec, dtypes: Collection[str]) -> bool:
    if not isinstance(spec, specs.Tensor):
        return spec in CODES
    return spec.kind != "torch" or (spec.dtype in dtypes and sys.modules.get("torch") is not None)


def _kind(spec: specs.Spec) -> object:
    return spec.kind if isinstance(spec, specs.Tensor) else spec


def _rehearse(make: Any, given: Sequence[specs.Spec], results: Sequence[specs.Spec]) -> None:
    """Go through all of a call but the program, so that the first one is as quick as the rest."""
    zeros = np.zeros(2)
    empty_results: list[int] = []
    for spec in results:
        is_tensor = isinstance(spec, specs.Tensor)
        rank = len(spec.dims) if isinstance(spec, specs.Tensor) else 0
        empty_results += [0, memory.address_of(zeros), *[0] * (2 * rank)] if is_tensor else [0]

    def pretend(address: int, depth_limit: int) -> int:
        row_layout(results).pack_into(memory.BYTES, address + Context.VALUES * WORD, *empty_results)
        return 0

    call = make(pretend, decline, (), b"", {}, False, None, None)
    arguments = tuple(_sample(specs.content_of(spec)) for spec in given)
    for _ in range(_REHEARSALS):
        call(arguments, {})


def _sample(spec: specs.Spec) -> Any:
    """An argument of this type, in the memory of one element."""
    if isinstance(spec, specs.Tuple):
        return tuple(map(_sample, spec.items))
    if not isinstance(spec, specs.Tensor):
        return spec.value if isinstance(spec, specs.Constant) else CLASSES[spec]()
    element = np.zeros((), spec.dtype)
    shape = [dim if isinstance(dim, int) else 1 for dim in spec.dims]
    if spec.kind == "torch":
        return sys.modules["torch"].from_numpy(element).expand(shape)
    return element[()] if spec.kind == "scalar" else np.broadcast_to(element, shape)
