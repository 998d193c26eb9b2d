"""A short way into native code, for a program of plain tensors and numbers.

The general calling convention costs many times what a small program takes to run. So the
usual case gets one Python function with no loops, written for the signature, which leaves
every other call to the general convention. Only numbers go from a signature into its text.
"""

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import CONSTANT_OWNER, UNCOUNTED_OWNER, WORD, Context
from tensorscript.backends.runtime.encoding import COPIED_BYTES, Crossing
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir.dtypes import DTYPES
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE
from tensorscript.ir.signature.schema import Call, Signature

# From the weights, whether any requires gradients, and the call for all else, to a call.
Binder = Callable[..., Call]
_CODES: dict[specs.Spec, str] = {specs.BOOL: "q", specs.INT: "q", specs.FLOAT: "d"}
_CLASSES: dict[specs.Spec, type] = {spec: cls for cls, spec in specs.SCALARS.items()}
_REHEARSALS = 10  # Python specialises a function's bytecode within so many calls

_TEMPLATE = """\
def make(start, otherwise, weights, weight_words, is_tracked):
    def call(args, kwargs):
        try:
            [{arguments}] = args
            if {wrong_types}:
                raise ValueError
            if {needs_autograd}:
                raise ValueError
            {measurements}
            if {wrong_sizes}:
                raise ValueError
            row = pack({words}){weights}
        except (ValueError, RuntimeError, struct_error):
            row = None
        if row is None:
            return otherwise(args, kwargs)
        try:
            frame = idle.pop()
        except IndexError:
            frame = runner.new_frame()
        address, values = frame.address, frame.values
        BYTES[values : values + len(row)] = row
        try:
            if status := start(address, getrecursionlimit()):
                raise runner.failure(status, frame, Crossing())
            words = unpack(BYTES, values)
            return {result}
        finally:
            finish(address)
            idle.append(frame)
            {afterwards}

    call.weights = weights
    return call
"""


def decline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call that takes no arguments at all."""
    return NotImplemented


def direct_calls(runner: NativeRunner, signature: Signature) -> Binder | None:
    """What makes a function that checks types and sizes, and hands on the calls that do not fit.

    The code takes the weights after the signature's inputs. There is no such function if the
    program has state, or takes or gives other than plain values.
    """
    parameters, result = [parameter.spec for parameter in signature.parameters], signature.result
    is_tuple = isinstance(result, specs.Tuple) and result.cls == TUPLE
    results = list(result.items) if isinstance(result, specs.Tuple) and is_tuple else [result]
    results = [] if result == specs.NONE else results
    # The position of the parameter that each input is. A constant is no input.
    inputs = [at for at, spec in enumerate(parameters) if not isinstance(spec, specs.Constant)]
    leaves = [parameters[at] for at in inputs]
    if not (_has_plain_calls(runner, signature) and all(map(_is_plain, [*leaves, *results]))):
        return None
    source, passed_back = _Source(runner), runner.code.metadata["passed_back"]
    for spec, given in zip(results, passed_back, strict=True):
        if given is not None and (given >= len(leaves) or _kind(spec) != _kind(leaves[given])):
            return None  # a weight comes back, or an array as a tensor, or the reverse
    for spec in parameters:
        source.add_parameter(spec)
        if _kind(spec) == "torch":
            source.require_absent(signature.absent_attributes)
    strided = runner.code.metadata.get("strided_results", ())
    decoded = [
        source.decoded(spec, _row(results[:n]).size // WORD, is_dense=n not in strided)
        if given is None
        else f"x{inputs[given]:d}" + "[...]" * (n in signature.views)
        for n, (spec, given) in enumerate(zip(results, passed_back, strict=True))
    ]
    returned = f"({_listed(decoded)})" if is_tuple else [*decoded, "None"][0]
    written = [inputs[position] for position in signature.written]
    has_weights = len(runner.code.metadata["inputs"]) > len(leaves)
    make = source.factory(
        _row(leaves),
        _row(results),
        returned,
        written,
        has_weights=has_weights,
        needs_no_grad=signature.needs_no_grad,
    )
    _rehearse(make, runner, parameters, results)

    def bind(weights: Sequence[NDArray[Any]], is_tracked: bool, otherwise: Call = decline) -> Call:
        if any(stride % it.itemsize for it in weights for stride in it.strides):
            return otherwise
        given = weights, b"".join(map(_words_of, weights)), is_tracked
        in_order = make(runner.start, decline, *given)
        call: Call = make(runner.start, _with_keywords(signature, in_order, otherwise), *given)
        return call

    return bind


def _words_of(weight: NDArray[Any]) -> bytes:
    strides = [stride // weight.itemsize for stride in weight.strides]
    words = CONSTANT_OWNER, memory.address_of(weight), *weight.shape, *strides
    return struct.pack(f"{len(words)}q", *words)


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


def _has_plain_calls(runner: NativeRunner, signature: Signature) -> bool:
    if (
        signature.state.keys
        or signature.contiguous
        or signature.read_only
        or signature.gradient_free
        or signature.sets_grad_mode
    ):
        return False
    if not runner.code.metadata["has_own_results"]:
        return False
    return all(
        parameter.kind.startswith("POSITIONAL")
        and not (isinstance(parameter.spec, specs.Tensor) and parameter.spec.kind == "scalar")
        for parameter in signature.parameters
    )


def _is_plain(spec: specs.Spec) -> bool:
    if not isinstance(spec, specs.Tensor):
        return spec in _CODES
    return spec.kind != "torch" or (spec.dtype in DTYPES and sys.modules.get("torch") is not None)


def _kind(spec: specs.Spec) -> object:
    return spec.kind if isinstance(spec, specs.Tensor) else spec


def _row(leaves: Sequence[specs.Spec]) -> struct.Struct:
    codes = (
        f"{2 + 2 * len(leaf.dims)}q" if isinstance(leaf, specs.Tensor) else _CODES[leaf]
        for leaf in leaves
    )
    return struct.Struct("".join(codes))


def _listed(texts: Sequence[str]) -> str:
    return "".join(f"{text}, " for text in texts)


def _adopted(dtype: np.dtype[Any], words: tuple[int, ...]) -> NDArray[Any]:
    return Crossing().decode_tensor(dtype, words)


class _Source:
    """The pieces of `_TEMPLATE`, and the objects that they name."""

    def __init__(self, runner: NativeRunner) -> None:
        self._writes: bool = runner.code.metadata["writes_arguments"]
        self._arguments: list[str] = []
        self._wrong_types = ["kwargs"]
        self._tracked: list[str] = []
        self._measurements: list[str] = []
        self._wrong_sizes: list[str] = []
        self._words: list[str] = []
        self._named_sizes: dict[str, str] = {}
        self._globals: dict[str, Any] = {
            "BYTES": memory.BYTES,
            "WORDS": memory.WORDS,
            "Crossing": Crossing,
            "adopted": _adopted,
            "finish": runner.finish,
            "getrecursionlimit": sys.getrecursionlimit,
            "idle": runner.idle,
            "ndarray": np.ndarray,
            "runner": runner,
            "struct_error": struct.error,
        }

    def _name(self, value: object) -> str:
        name = f"constant{len(self._globals)}"
        self._globals[name] = value
        return name

    def require_absent(self, attributes: Sequence[str]) -> None:
        """The last parameter must have none of these."""
        x, has = self._arguments[-1], self._name(hasattr)
        self._wrong_types += [f"{has}({x}, {self._name(name)})" for name in attributes]

    def add_parameter(self, spec: specs.Spec) -> None:
        x = f"x{len(self._arguments)}"
        self._arguments.append(x)
        if isinstance(spec, specs.Constant):
            self._wrong_types.append(f"{x} is not {self._name(spec.value)}")
        elif not isinstance(spec, specs.Tensor):
            self._wrong_types.append(f"type({x}) is not {self._name(_CLASSES[spec])}")
            self._words.append(x)
        elif spec.kind == "torch":
            self._add_tensor(x, spec)
        else:
            self._add_array(x, spec)

    def _add_array(self, x: str, spec: specs.Tensor) -> None:
        dtype, unit = self._name(np.dtype(spec.dtype)), np.dtype(spec.dtype).itemsize
        self._wrong_types.append(f"type({x}) is not ndarray")
        self._wrong_types.append(f"({x}.dtype is not {dtype} and {x}.dtype != {dtype})")
        sizes, strides = self._measure(x, spec, "strides")
        self._wrong_sizes += [f"{stride} % {unit}" for stride in strides]
        owner = f"{CONSTANT_OWNER}"
        if self._writes:
            owner = f"{UNCOUNTED_OWNER} if {x}.flags.writeable else {owner}"
        address = f"WORDS[id({x}) // {WORD} + {memory.DATA_FIELD}]"
        self._words += [owner, address, *sizes, *(f"{stride} // {unit}" for stride in strides)]

    def _add_tensor(self, x: str, spec: specs.Tensor) -> None:
        torch = sys.modules["torch"]
        self._wrong_types.append(f"type({x}) is not {self._name(torch.Tensor)}")
        self._wrong_types.append(f"{x}.dtype is not {self._name(getattr(torch, spec.dtype))}")
        self._wrong_types.append(f"not {x}.is_cpu or {x}.is_neg()")
        self._wrong_types.append(f"not ({x}_address := {x}.data_ptr())")
        self._tracked.append(f"{x}.requires_grad")
        sizes, strides = self._measure(x, spec, "stride()")
        self._words += [f"{UNCOUNTED_OWNER}", f"{x}_address", *sizes, *strides]

    def _measure(self, x: str, spec: specs.Tensor, read: str) -> tuple[list[str], list[str]]:
        """The names of a tensor's sizes and strides. Unpacking them checks its rank."""
        sizes = [f"{x}_size{axis}" for axis in range(len(spec.dims))]
        strides = [f"{x}_stride{axis}" for axis in range(len(spec.dims))]
        self._measurements.append(f"[{_listed(sizes)}] = {x}.shape")
        self._measurements.append(f"[{_listed(strides)}] = {x}.{read}")
        for size, dim in zip(sizes, spec.dims, strict=True):
            wanted = self._named_sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            if isinstance(wanted, int | str) and wanted != size:
                self._wrong_sizes.append(f"{size} != {wanted}")
        return sizes, strides

    def decoded(self, spec: specs.Spec, start: int, *, is_dense: bool) -> str:
        """An expression for the result whose words begin at `start`."""
        if not isinstance(spec, specs.Tensor):
            return f"words[{start}] != 0" if spec == specs.BOOL else f"words[{start}]"
        dtype, rank = self._name(np.dtype(spec.dtype)), len(spec.dims)
        sizes = f"words[{start + 2}:{start + 2 + rank}]"
        view = f"ndarray({sizes}, {dtype}, BYTES[words[{start + 1}] :])"
        if spec.kind == "scalar":
            return f"{view}[()]"
        whole = f"adopted({dtype}, words[{start}:{start + 2 + 2 * rank}])"
        array = f"(view.copy() if (view := {view}).nbytes <= {COPIED_BYTES} else {whole})"
        array = array if is_dense else f"({whole})"
        return (
            self._name(sys.modules["torch"].from_numpy) + array if spec.kind == "torch" else array
        )

    def factory(
        self,
        given: struct.Struct,
        taken: struct.Struct,
        result: str,
        written: Sequence[int],
        *,
        has_weights: bool,
        needs_no_grad: bool,
    ) -> Any:
        """`written` has the positions of the tensors whose version counters are to move."""
        tracked = ["True"] * needs_no_grad + ["is_tracked"] * has_weights + self._tracked
        torch, afterwards = sys.modules.get("torch"), "pass"
        if torch is not None and written:
            tensors = _listed([f"x{position:d}" for position in written])
            afterwards = f"{self._name(torch._C._increment_version)}(({tensors}))"
        is_recording = self._name(torch.is_grad_enabled if torch else bool)
        text = _TEMPLATE.format(
            needs_autograd=f"{is_recording}() and ({' or '.join(tracked)})" if tracked else "False",
            weights=" + weight_words" if has_weights else "",
            afterwards=afterwards,
            arguments=_listed(self._arguments),
            wrong_types=" or ".join(self._wrong_types),
            measurements="; ".join(self._measurements),
            wrong_sizes=" or ".join(self._wrong_sizes) or "False",
            words=_listed(self._words),
            result=result,
        )
        names = {**self._globals, "pack": given.pack, "unpack": taken.unpack_from}
        exec(compile(text, "<call of native code>", "exec"), names)
        # Left among its own globals, it would keep the runner alive until a collection.
        return names.pop("make")


def _rehearse(
    make: Any, runner: NativeRunner, parameters: Sequence[specs.Spec], results: Sequence[specs.Spec]
) -> None:
    """Go through all of a call but the program, so that the first one is as quick as the rest."""
    zeros = np.zeros(2)
    empty_results: list[int] = []
    for spec in results:
        is_tensor = isinstance(spec, specs.Tensor)
        rank = len(spec.dims) if isinstance(spec, specs.Tensor) else 0
        empty_results += [0, memory.address_of(zeros), *[0] * (2 * rank)] if is_tensor else [0]

    def pretend(address: int, depth_limit: int) -> int:
        _row(results).pack_into(memory.BYTES, address + Context.VALUES * WORD, *empty_results)
        return 0

    call, arguments = make(pretend, decline, (), b"", False), tuple(map(_sample, parameters))
    for _ in range(_REHEARSALS):
        call(arguments, {})


def _sample(spec: specs.Spec) -> Any:
    """An argument of this type, in the memory of one element."""
    if not isinstance(spec, specs.Tensor):
        return spec.value if isinstance(spec, specs.Constant) else _CLASSES[spec]()
    element = np.zeros((), spec.dtype)
    shape = [dim if isinstance(dim, int) else 1 for dim in spec.dims]
    if spec.kind == "torch":
        return sys.modules["torch"].from_numpy(element).expand(shape)
    return np.broadcast_to(element, shape)
