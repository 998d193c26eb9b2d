"""Reads and writes the state of the libraries' random generators, as the words of `generators`.

`getstate` and `set_state` take many times as long as a small call, so a Mersenne Twister is
copied straight from and to its memory. Where that lies is found by looking at a known state.
"""

import copy
import ctypes
import os
import random
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tensorscript.ir.errors import Error
from tensorscript.ir.objects.generators import FAMILIES, KEY_WORDS, Family
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.system import at_fork

_KEY_BYTES = 4 * KEY_WORDS
_WORDS = struct.Struct(f"{_KEY_BYTES}sIIdQ")  # the key, and the words of `Twister`
_POSITION_AND_KEY = struct.Struct(f"i{_KEY_BYTES}s")
_KEY_AND_POSITION = struct.Struct(f"{_KEY_BYTES}si")
_SPARE = struct.Struct("id")
# The seed, the words left, whether it is seeded, the position, the key and the spare.
_PYTORCH = struct.Struct(f"QiiQ{2 * _KEY_BYTES}s8xd8xi12x")
_NUMBA = struct.Struct(f"i{_KEY_BYTES}sid")  # the position, the key and the spare
_SEED_DRAWS = 4
# Indexed by address. It is several times faster than a call through ctypes.
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(0)).cast("B")


class WithoutPyTorch:
    """A substitute for a `torch.Generator`, where PyTorch is not imported."""

    def __init__(self) -> None:
        self.words = _WORDS.pack(os.urandom(_KEY_BYTES), KEY_WORDS, 0, 0.0, 0)


def with_key(words: bytes, key: bytes) -> bytes:
    """A Mersenne Twister's words with another key, and no spare number."""
    return _WORDS.pack(key, KEY_WORDS, 0, 0.0, _WORDS.unpack(words)[-1])


def _offset_in(probe: object, content: bytes) -> int:
    offset = bytes(_MEMORY[id(probe) : id(probe) + type(probe).__basicsize__]).find(content)
    if offset < 0:
        raise Error(f"this version of {type(probe).__qualname__} is not supported")
    return offset


@cache
def _python_offset() -> int:
    """Of the position, which the key follows."""
    probe = random.Random(0)
    *key, position = probe.getstate()[1]
    return _offset_in(probe, struct.pack(f"i{KEY_WORDS}I", position, *key))


def _read_python(generator: Any) -> bytes:
    start, spare = id(generator) + _python_offset(), generator.gauss_next
    position, key = _POSITION_AND_KEY.unpack_from(_MEMORY, start)
    return _WORDS.pack(key, position, spare is not None, 0.0 if spare is None else spare, 0)


def _write_python(generator: Any, words: bytes) -> None:
    key, position, has_spare, spare, _ = _WORDS.unpack(words)
    start = id(generator) + _python_offset()
    _POSITION_AND_KEY.pack_into(_MEMORY, start, min(position, KEY_WORDS), key)
    generator.gauss_next = spare if has_spare else None


@cache
def _spare_offset() -> int:
    probe = np.random.RandomState(0)
    probe.standard_normal()
    return _offset_in(probe, _SPARE.pack(1, probe.get_state(legacy=False)["gauss"]))


def has_usual_engine(generator: Any) -> bool:
    """Whether the generator's bit generator, if it has one, is the one that graphs implement."""
    engine = getattr(generator, "_bit_generator", None)
    usual = np.random.MT19937 if isinstance(generator, np.random.RandomState) else np.random.PCG64
    return engine is None or type(engine) is usual


def _next_seed(engine: Any) -> Any:
    """A bit generator that graphs do not have seeds one that they do, and writing advances it."""
    return copy.deepcopy(engine).random_raw(_SEED_DRAWS)


def _read_numpy(generator: Any) -> bytes:
    engine = generator._bit_generator
    if type(engine) is not np.random.MT19937:
        return _read_numpy(np.random.RandomState(np.random.MT19937(_next_seed(engine))))
    key, position = _KEY_AND_POSITION.unpack_from(_MEMORY, engine.ctypes.state_address)
    has_spare, spare = _SPARE.unpack_from(_MEMORY, id(generator) + _spare_offset())
    return _WORDS.pack(key, position, has_spare, spare, 0)


def _write_numpy(generator: Any, words: bytes) -> None:
    engine = generator._bit_generator
    if type(engine) is not np.random.MT19937:
        engine.random_raw(_SEED_DRAWS)
        return
    key, position, has_spare, spare, _ = _WORDS.unpack(words)
    # NumPy trusts its position, so that is kept in range.
    _KEY_AND_POSITION.pack_into(_MEMORY, engine.ctypes.state_address, key, min(position, KEY_WORDS))
    _SPARE.pack_into(_MEMORY, id(generator) + _spare_offset(), has_spare != 0, spare)


def _read_generator(generator: Any) -> bytes:
    engine = generator.bit_generator
    found = (
        engine if type(engine) is np.random.PCG64 else np.random.PCG64(_next_seed(engine))
    ).state
    pair: int = found["state"]["state"] | found["state"]["inc"] << 128
    return pair.to_bytes(32, "little") + struct.pack("II", found["has_uint32"], found["uinteger"])


def _write_generator(generator: Any, words: bytes) -> None:
    engine = generator.bit_generator
    if type(engine) is not np.random.PCG64:
        engine.random_raw(_SEED_DRAWS)
        return
    state, increment, has_spare, spare = struct.unpack("16s16sII", words)
    engine.state = {
        "bit_generator": "PCG64",
        "state": {
            "state": int.from_bytes(state, "little"),
            "inc": int.from_bytes(increment, "little"),
        },
        "has_uint32": bool(has_spare),
        "uinteger": spare,
    }


def _read_torch(generator: Any) -> bytes:
    if isinstance(generator, WithoutPyTorch):
        return generator.words
    state = generator.get_state()
    if state.nbytes != _PYTORCH.size:
        raise Error("this version of torch.Generator is not supported")
    seed, left, _, position, key, spare, has_spare = _PYTORCH.unpack_from(_MEMORY, state.data_ptr())
    position = position if left > 1 else KEY_WORDS + (position == 0)
    narrow = np.frombuffer(key, np.uint64).astype(np.uint32)
    return _WORDS.pack(narrow.tobytes(), position, has_spare, spare, seed)


def _write_torch(generator: Any, words: bytes) -> None:
    if isinstance(generator, WithoutPyTorch):
        generator.words = words
        return
    _, position, has_spare, spare, seed = _WORDS.unpack(words)
    left, position = (1, 0) if position > KEY_WORDS else (KEY_WORDS + 1 - position, position)
    key = np.frombuffer(words, np.uint32, KEY_WORDS).astype(np.uint64).tobytes()
    content = _PYTORCH.pack(
        seed, left, 1, position, key, spare if has_spare else 0.0, has_spare != 0
    )
    torch = sys.modules["torch"]
    generator.set_state(torch.frombuffer(bytearray(content), dtype=torch.uint8))


def _new_torch() -> Any:
    torch = sys.modules.get("torch")
    return WithoutPyTorch() if torch is None else torch.Generator()


@dataclass(frozen=True)
class Access:
    """The functions that read, write and make the generators of one family."""

    read: Callable[[Any], bytes]
    write: Callable[[Any, bytes], None]
    new: Callable[[], Any]


ACCESS: dict[Family, Access] = {
    "python": Access(_read_python, _write_python, random.Random),
    "numpy": Access(_read_numpy, _write_numpy, lambda: np.random.RandomState()),
    "generator": Access(_read_generator, _write_generator, lambda: np.random.default_rng()),
    "torch": Access(_read_torch, _write_torch, _new_torch),
}


class NumbaGenerator:
    """One of Numba's generators in the current thread, or a substitute where it is not imported."""

    def __init__(self, address_function: str) -> None:
        self._address_function = address_function
        self._substitute = cache(WithoutPyTorch)
        at_fork(after_in_child=self._substitute.cache_clear)

    def _address(self) -> int | None:
        helpers = sys.modules.get("numba._helperlib")
        return None if helpers is None else int(getattr(helpers, self._address_function)())

    def read(self) -> bytes:
        if (address := self._address()) is None:
            return self._substitute().words
        position, key, has_spare, spare = _NUMBA.unpack_from(_MEMORY, address)
        return _WORDS.pack(key, position, has_spare, spare, 0)

    def write(self, words: bytes) -> None:
        if (address := self._address()) is None:
            self._substitute().words = words
            return
        key, position, has_spare, spare, _ = _WORDS.unpack(words)
        _NUMBA.pack_into(_MEMORY, address, min(position, KEY_WORDS), key, has_spare != 0, spare)


NUMBA_GENERATORS = {
    "numba_python": NumbaGenerator("rnd_get_py_state_ptr"),
    "numba_numpy": NumbaGenerator("rnd_get_np_state_ptr"),
}
NUMBA_ACCESS = Access(NumbaGenerator.read, NumbaGenerator.write, WithoutPyTorch)
_NAMES = {cls.name for cls in FAMILIES}


def family_of(value: object) -> Family | None:
    """The value's family, if it is a generator that a graph can draw from. A subclass is not."""
    cls = type(value)
    if cls.__name__ not in _NAMES:
        return "torch" if cls is WithoutPyTorch else None
    is_on_cpu = str(getattr(value, "device", "cpu")) == "cpu"
    return FAMILIES.get(ClassRef.of(cls)) if is_on_cpu else None


_torch_stand_in = cache(WithoutPyTorch)
at_fork(after_in_child=_torch_stand_in.cache_clear)


def global_generator(family: Family) -> Any:
    """The generator behind a library's own functions, such as `random.random`."""
    if family == "torch":
        torch = sys.modules.get("torch")
        return _torch_stand_in() if torch is None else torch.default_generator
    if family == "generator":
        return None
    return vars(random)["_inst"] if family == "python" else vars(np.random.mtrand)["_rand"]
