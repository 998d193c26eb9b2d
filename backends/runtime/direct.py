"""A short way into native code, for a program of plain tensors and numbers.

The general calling convention costs ten times what a small program takes to run. This one
does the usual case in a single function, and leaves every other call to the general one.
"""

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import WORD
from tensorscript.backends.runtime.crossing import COPIED_BYTES, Crossing
from tensorscript.backends.runtime.memory import BYTES, address_of
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir import specs
from tensorscript.ir.names import TUPLE
from tensorscript.ir.schema import Signature

# From the arguments to the result, or to NotImplemented if it does not take them.
DirectCall = Callable[[Sequence[Any]], Any]
_CODES: dict[specs.Spec, str] = {specs.BOOL: "q", specs.INT: "q", specs.FLOAT: "d"}
_CLASSES: dict[specs.Spec, type] = {spec: cls for cls, spec in specs.SCALARS.items()}


def _is_plain(spec: specs.Spec) -> bool:
    if not isinstance(spec, specs.Tensor):
        return spec in _CODES
    return spec.kind != "torch" or sys.modules.get("torch") is not None


def _row(leaves: Sequence[specs.Spec]) -> struct.Struct:
    codes = (
        f"{2 + 2 * len(leaf.dims)}q" if isinstance(leaf, specs.Tensor) else _CODES[leaf]
        for leaf in leaves
    )
    return struct.Struct("".join(codes))


def _encoder(spec: specs.Spec, is_written: bool) -> Callable[[Any], Sequence[Any] | None]:
    """It gives an argument's words, or None if the argument is not just what was compiled."""
    if not isinstance(spec, specs.Tensor):
        cls = _CLASSES[spec]
        return lambda value: (value,) if type(value) is cls else None
    dtype, rank, is_torch = np.dtype(spec.dtype), len(spec.dims), spec.kind == "torch"
    wanted: type = sys.modules["torch"].Tensor if is_torch else np.ndarray
    fixed = [(axis, dim) for axis, dim in enumerate(spec.dims) if isinstance(dim, int)]
    in_elements = dtype.itemsize.__rfloordiv__

    def encode(value: Any) -> Sequence[int] | None:
        if type(value) is not wanted:
            return None
        array = value.numpy() if is_torch else value
        shape, flags = array.shape, array.flags
        if array.dtype is not dtype or len(shape) != rank or not flags.aligned:
            return None
        for axis, size in fixed:
            if shape[axis] != size:
                return None
        owner = abi.UNCOUNTED_OWNER if is_written and flags.writeable else abi.CONSTANT_OWNER
        return (owner, address_of(array), *shape, *map(in_elements, array.strides))

    return encode


def _decoder(spec: specs.Spec, start: int) -> Callable[[tuple[Any, ...]], Any]:
    """It takes all the results' words, of which this one's begin at `start`."""
    if not isinstance(spec, specs.Tensor):
        cls = _CLASSES[spec]
        return lambda words: cls(words[start])
    dtype, rank, kind = np.dtype(spec.dtype), len(spec.dims), spec.kind
    from_numpy = sys.modules["torch"].from_numpy if kind == "torch" else np.asarray

    def decode(words: tuple[Any, ...]) -> Any:
        array = np.ndarray(words[start + 2 : start + 2 + rank], dtype, BYTES[words[start + 1] :])
        if array.nbytes <= COPIED_BYTES:
            array = array.copy()
        else:
            array = Crossing().decode_tensor(dtype, words[start : start + 2 + 2 * rank])
        return from_numpy(array) if kind == "torch" else array if kind == "array" else array[()]

    return decode


def _equal_sizes(parameters: Sequence[specs.Spec]) -> list[tuple[int, int]]:
    """The pairs of words that a dimension's name requires to be equal."""
    first: dict[str, int] = {}
    pairs, start = [], 0
    for spec in parameters:
        for word, dim in enumerate(spec.dims if isinstance(spec, specs.Tensor) else (), start + 2):
            if isinstance(dim, str) and first.setdefault(dim, word) != word:
                pairs.append((first[dim], word))
        start += _row([spec]).size // WORD
    return pairs


def direct_call(runner: NativeRunner, signature: Signature) -> DirectCall | None:
    """None if the program has state, or takes or gives anything else than plain values."""
    parameters, result = [parameter.spec for parameter in signature.parameters], signature.result
    is_tuple = isinstance(result, specs.Tuple) and result.cls == TUPLE
    results = list(result.items) if isinstance(result, specs.Tuple) and is_tuple else [result]
    is_positional = all(p.kind.startswith("POSITIONAL") for p in signature.parameters)
    metadata = runner.code.metadata
    if signature.state.keys or not metadata["has_own_results"] or not is_positional:
        return None
    if not all(map(_is_plain, [*parameters, *results])):
        return None
    if any(isinstance(spec, specs.Tensor) and spec.kind == "scalar" for spec in parameters):
        return None
    encoders = [_encoder(spec, metadata["writes_arguments"]) for spec in parameters]
    decoders = [_decoder(spec, _row(results[:n]).size // WORD) for n, spec in enumerate(results)]
    pack, unpack, pairs = _row(parameters).pack, _row(results).unpack_from, _equal_sizes(parameters)

    def read_results(address: int) -> Any:
        words = unpack(BYTES, address)
        return tuple([decode(words) for decode in decoders]) if is_tuple else decoders[0](words)

    def call(arguments: Sequence[Any]) -> Any:
        words: list[Any] = []
        try:
            for encode, argument in zip(encoders, arguments, strict=True):
                words += encode(argument)  # type: ignore[arg-type]
            row = pack(*words)
        except (TypeError, ValueError, RuntimeError, struct.error):
            return NotImplemented
        for first, second in pairs:
            if words[first] != words[second]:
                return NotImplemented
        return runner.run(row, read_results)

    return call
