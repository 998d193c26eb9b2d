"""TorchScript's built-in operators, where their meaning is not that of one Python function."""

import copy
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from tensorscript.ir.errors import UnsupportedLimitError

T = TypeVar("T")

# TorchScript holds each of these as its position here.
_DTYPE_NAMES = """
    uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8
    quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2
    float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64
"""
DTYPES = tuple(getattr(torch, name) for name in _DTYPE_NAMES.split())
_LAYOUT_NAMES = "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged"
LAYOUTS = tuple(getattr(torch, name) for name in _LAYOUT_NAMES.split())
MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)
_HALF = 1 << 63
_MASK = (1 << 64) - 1

# What TorchScript takes from Python as it is.
_SHARED = (
    int,
    float,
    complex,
    str,
    enum.Enum,
    torch.Tensor,
    torch.nn.Module,
    torch.device,
    torch.dtype,
)


class Builtins:
    """The operators. They are methods, which the evaluator compiles and Python can run too."""

    @staticmethod
    def add(a: int, b: int) -> int:
        return ((a + b + _HALF) & _MASK) - _HALF

    @staticmethod
    def subtract(a: int, b: int) -> int:
        return ((a - b + _HALF) & _MASK) - _HALF

    @staticmethod
    def multiply(a: int, b: int) -> int:
        return ((a * b + _HALF) & _MASK) - _HALF

    @staticmethod
    def shift_left(a: int, b: int) -> int:
        return Builtins.multiply(a, -_HALF if b & 63 == 63 else 1 << (b & 63))

    @staticmethod
    def divide(a: float, b: float) -> float:
        return float(a) / float(b) if b != 0 else a * math.copysign(math.inf, b)

    @staticmethod
    def floor_divide(a: float, b: float) -> float:
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return float(np.floor(Builtins.divide(a, b)))

    @staticmethod
    def truncated_divide(a: int, b: int) -> int:
        return a // b if (a < 0) == (b < 0) else -(-a // b)

    @staticmethod
    def remainder(a: float, b: float) -> float:
        if isinstance(a, int) and isinstance(b, int):
            return a % b
        return float(np.fmod(b + np.fmod(float(a), float(b)), float(b)))

    @staticmethod
    def in_c(function: Callable[..., float], *numbers: float) -> float:
        """A function of C's maths library, which gives NaN or an infinity where Python raises."""
        return float(function(*[float(number) for number in numbers]))

    @staticmethod
    def logarithm(a: float, base: float) -> float:
        return Builtins.divide(Builtins.in_c(np.log, a), Builtins.in_c(np.log, base))

    @staticmethod
    def minimum(a: float, b: float) -> float:
        return a if a < b else b

    @staticmethod
    def maximum(a: float, b: float) -> float:
        return a if a > b else b

    @staticmethod
    def range_length(start: int, stop: int, step: int) -> int:
        return len(range(start, stop, step))

    @staticmethod
    def range_list(*bounds: int) -> list[int]:
        return list(range(*bounds))

    @staticmethod
    def float_text(number: float) -> str:
        if abs(number) < 1e10 and number == int(number):
            return f"{number:.0f}."
        return f"{number:.17g}"

    @staticmethod
    def list_text(items: Sequence[str]) -> str:
        return "[" + ", ".join(items) + "]"

    @staticmethod
    def tuple_text(*items: object) -> str:
        return "(" + ", ".join([str(it) for it in items]) + ("," if len(items) == 1 else "") + ")"

    @staticmethod
    def dict_text(pairs: Sequence[tuple[object, object]]) -> str:
        return "{" + ", ".join([f"{key}: {value}" for key, value in pairs]) + "}"

    @staticmethod
    def as_int(value: Any) -> Any:
        """An argument of type `int`, as which TorchScript also takes a dtype or a tensor."""
        if isinstance(value, torch.dtype):
            return DTYPES.index(value)
        return int(value) if isinstance(value, bool | torch.Tensor) else value

    @staticmethod
    def as_list(value: Sequence[T]) -> Sequence[T]:
        return list(value) if isinstance(value, tuple) else value

    @staticmethod
    def copied_list(value: Any) -> Any:
        """A list of a fixed length may also be given as one number."""
        return list(value) if isinstance(value, list | tuple) else value

    @staticmethod
    def copied_object(value: T, *fields: tuple[str, object]) -> T:
        made = copy.copy(value)
        for name, field in fields:
            setattr(made, name, field)
        return made

    @staticmethod
    def copied_any(value: object) -> object:
        if isinstance(value, list):
            return [Builtins.copied_any(item) for item in value]
        if isinstance(value, dict):
            return {key: Builtins.copied_any(item) for key, item in value.items()}
        if isinstance(value, tuple):
            items = [Builtins.copied_any(item) for item in value]
            cls: Any = type(value)
            return cls(*items) if hasattr(value, "_fields") else tuple(items)
        if value is not None and not isinstance(value, _SHARED):
            fields = [(name, Builtins.copied_any(it)) for name, it in vars(value).items()]
            return Builtins.copied_object(value, *fields)
        return value

    @staticmethod
    def byte_count(text: str) -> int:
        return len(text.encode())

    @staticmethod
    def lower(text: str) -> str:
        return "".join([it.lower() if it.isascii() else it for it in text])

    @staticmethod
    def upper(text: str) -> str:
        return "".join([it.upper() if it.isascii() else it for it in text])

    @staticmethod
    def in_ascii(text: str) -> str:
        """The text, for an operator that takes each of its bytes for a character."""
        if not text.isascii():
            raise UnsupportedLimitError(
                "TorchScript works on the bytes of this string, which is not ASCII. "
                "Prepare the text outside the program."
            )
        return text

    @staticmethod
    def unpadded(kept: torch.Tensor) -> torch.Tensor:
        """The mask of the positions that a nested tensor would hold."""
        if not (kept[:, :-1] >= kept[:, 1:]).all():
            raise UnsupportedLimitError(
                "this padding is not at the ends of the sequences. "
                "Make the encoder with mask_check=True."
            )
        return kept

    @staticmethod
    def padded(x: torch.Tensor, kept: torch.Tensor | None, padding: float) -> torch.Tensor:
        return x if kept is None else x.masked_fill(~kept[:, :, None], padding)

    @staticmethod
    def is_int(value: object) -> bool:
        return isinstance(value, int) and not isinstance(value, bool)

    @staticmethod
    def is_known_same(a: torch.Tensor, b: torch.Tensor) -> bool:
        """`a is b`, where the answer False would only cost time."""
        return a is b

    @staticmethod
    def present(value: T | None) -> T:
        """The value, where the graph has established that it is not None."""
        if value is None:
            raise RuntimeError("Unwrapping null optional")
        return value

    @staticmethod
    def decoded(table: Sequence[T], code: int | None) -> T | None:
        return None if code is None else table[code]

    @staticmethod
    def dtype_of(x: torch.Tensor) -> int:
        return DTYPES.index(x.dtype)

    @staticmethod
    def layout_of(x: torch.Tensor) -> int:
        return LAYOUTS.index(x.layout)

    @staticmethod
    def converted(x: torch.Tensor, device: Any, dtype: int | None, copies: bool) -> torch.Tensor:
        x = x if device is None else x.to(device)
        return x.to(x.dtype if dtype is None else DTYPES[dtype], copy=copies)

    @staticmethod
    def broadcast_shapes(a: Sequence[int], b: Sequence[int]) -> list[int]:
        return list(torch.broadcast_shapes(a, b))  # type: ignore[no-untyped-call]

    @staticmethod
    def convolution(x: torch.Tensor, *options: Any) -> torch.Tensor:
        return torch.conv2d(x, *options) if x.ndim == 4 else torch.conv3d(x, *options)

    @staticmethod
    def member(container: torch.nn.Module, key: int | str) -> object:
        members = container._modules
        return members[key] if isinstance(key, str) else list(members.values())[key]
