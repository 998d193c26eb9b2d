"""A short way into native code, for a program of plain tensors and numbers.

The general calling convention costs many times what a small program takes to run. This one
does the usual case in a single function, and leaves every other call to the general one.
"""

import operator
import struct
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensorscript.backends.runtime.abi import CONSTANT_OWNER, UNCOUNTED_OWNER, WORD
from tensorscript.backends.runtime.crossing import COPIED_BYTES, Crossing
from tensorscript.backends.runtime.memory import BYTES, address_of
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.ir import specs
from tensorscript.ir.dtypes import DTYPES
from tensorscript.ir.names import TUPLE
from tensorscript.ir.schema import Signature

# From the arguments to the result, or to NotImplemented if it does not take them.
DirectCall = Callable[[Sequence[Any]], Any]
Shape = tuple[int, ...]
_REMEMBERED_SHAPES = 256
_CODES: dict[specs.Spec, str] = {specs.BOOL: "q", specs.INT: "q", specs.FLOAT: "d"}
_CLASSES: dict[specs.Spec, type] = {spec: cls for cls, spec in specs.SCALARS.items()}


def _is_plain(spec: specs.Spec) -> bool:
    if not isinstance(spec, specs.Tensor):
        return spec in _CODES
    return spec.kind != "torch" or (spec.dtype in DTYPES and sys.modules.get("torch") is not None)


def _row(leaves: Sequence[specs.Spec]) -> struct.Struct:
    codes = (
        f"{2 + 2 * len(leaf.dims)}q" if isinstance(leaf, specs.Tensor) else _CODES[leaf]
        for leaf in leaves
    )
    return struct.Struct("".join(codes))


def _shape_words(spec: specs.Tensor, unit: int) -> Callable[[Shape, Shape], Shape]:
    """From sizes, and strides that count `unit` to an element, to their words."""

    @lru_cache(_REMEMBERED_SHAPES)
    def words(shape: Shape, strides: Shape) -> Shape:
        for size, dim, stride in zip(shape, spec.dims, strides, strict=True):
            if (isinstance(dim, int) and size != dim) or stride % unit:
                raise ValueError("not what was compiled")
        return (*shape, *(stride // unit for stride in strides))

    return words


def _encoder(spec: specs.Spec, is_written: bool) -> Callable[[Any], Sequence[Any]]:
    """It gives an argument's words, and raises if the argument is not just what was compiled."""
    if not isinstance(spec, specs.Tensor):
        return _number_encoder(_CLASSES[spec])
    return _tensor_encoder(spec) if spec.kind == "torch" else _array_encoder(spec, is_written)


def _number_encoder(cls: type) -> Callable[[Any], Sequence[Any]]:
    def encode(value: Any) -> Sequence[Any]:
        if type(value) is not cls:
            raise TypeError
        return (value,)

    return encode


def _array_encoder(spec: specs.Tensor, is_written: bool) -> Callable[[Any], Shape]:
    dtype = np.dtype(spec.dtype)
    shape_words = _shape_words(spec, dtype.itemsize)

    def encode(array: Any) -> Shape:
        if type(array) is not np.ndarray or array.dtype is not dtype:
            raise TypeError
        owner = UNCOUNTED_OWNER if is_written and array.flags.writeable else CONSTANT_OWNER
        return (owner, address_of(array), *shape_words(array.shape, array.strides))

    return encode


def _tensor_encoder(spec: specs.Tensor) -> Callable[[Any], Shape]:
    torch = sys.modules["torch"]
    cls, dtype, shape_words = torch.Tensor, getattr(torch, spec.dtype), _shape_words(spec, 1)

    def encode(tensor: Any) -> Shape:
        is_plain = type(tensor) is cls and tensor.dtype is dtype and tensor.is_cpu
        if not is_plain or tensor.is_neg() or not (address := tensor.data_ptr()):
            raise TypeError
        return (UNCOUNTED_OWNER, address, *shape_words(tensor.shape, tensor.stride()))

    return encode


def _decoder(spec: specs.Spec, start: int) -> Callable[[tuple[Any, ...]], Any]:
    """It takes all the results' words, of which this one's begin at `start`."""
    if not isinstance(spec, specs.Tensor):
        cls = _CLASSES[spec]
        return lambda words: cls(words[start])
    dtype, rank, kind = np.dtype(spec.dtype), len(spec.dims), spec.kind
    finish: Callable[[Any], Any] = operator.itemgetter(()) if kind == "scalar" else np.asarray
    if kind == "torch":
        finish = sys.modules["torch"].from_numpy
    sizes, whole = slice(start + 2, start + 2 + rank), slice(start, start + 2 + 2 * rank)

    def decode(words: tuple[Any, ...]) -> Any:
        array = np.ndarray(words[sizes], dtype, BYTES[words[start + 1] :])
        if array.nbytes <= COPIED_BYTES:
            return finish(array.copy())
        return finish(Crossing().decode_tensor(dtype, words[whole]))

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
    results = [] if result == specs.NONE else results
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
        if is_tuple:
            return tuple([decode(words) for decode in decoders])
        return decoders[0](words) if decoders else None

    def call(arguments: Sequence[Any]) -> Any:
        if len(arguments) != len(encoders):
            return NotImplemented
        words: list[Any] = []
        try:
            for more in map(operator.call, encoders, arguments):
                words += more
            row = pack(*words)
        except (TypeError, ValueError, RuntimeError, struct.error):
            return NotImplemented
        for first, second in pairs:
            if words[first] != words[second]:
                return NotImplemented
        return runner.run(row, read_results)

    return call
