"""The fast path's source for complex arguments and results, each of which is two leaves."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime.encoding import COPIED_BYTES, Crossing
from tensorscript.backends.runtime.fast_path.call_source import CallSource
from tensorscript.backends.runtime.memory import BYTES
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.torch_arrays import joined


def complex_tensor(spec: specs.Spec) -> specs.Tensor | None:
    """The array, NumPy scalar or PyTorch tensor whose two parts the spec holds, if it does."""
    return specs.as_one_tensor(spec) if isinstance(spec, specs.Tuple) else None


class ComplexCallSource(CallSource):
    """For a program whose results share no memory, other than the two parts of one."""

    def add_input(self, spec: specs.Spec, state_key: str | None = None, tag: int = 0) -> None:
        if (whole := complex_tensor(spec)) is None:
            super().add_input(spec, state_key, tag)
            return
        start, rank = len(self._words), len(whole.dims)
        super().add_input(whole, state_key)
        self._position += 1
        if whole.kind == "torch":
            self._wrong_types.append(f"{self._arguments[-1]}.is_conj()")
        owner, address, *shape = self._words[start:]
        layout = [*shape[:rank], *(f"({stride}) * 2" for stride in shape[rank:])]
        second = f"{address} + {np.dtype(whole.dtype).itemsize // 2}"
        self._words[start:] = [owner, address, *layout, owner, second, *layout]

    def decoded(
        self, spec: specs.Spec, start: int, *, is_dense: bool, is_result: bool = True
    ) -> str:
        if (whole := complex_tensor(spec)) is None:
            return super().decoded(spec, start, is_dense=is_dense, is_result=is_result)
        count, dtype = 2 + 2 * len(whole.dims), self._name(np.dtype(whole.dtype))
        parts = f"words[{start}:{start + count}], words[{start + count}:{start + 2 * count}]"
        made = f"{self._name(_whole)}({dtype}, {parts})" + "[()]" * (whole.kind == "scalar")
        torch = sys.modules.get("torch")
        return (
            f"{self._name(torch.from_numpy)}({made})" if torch and whole.kind == "torch" else made
        )


def _whole(dtype: np.dtype[Any], real: tuple[int, ...], imag: tuple[int, ...]) -> NDArray[Any]:
    """The complex array whose parts have these words."""
    split, address = len(real) // 2 + 1, real[1]
    shape, strides = real[2:split], real[split:]
    if not shape:
        size = dtype.itemsize // 2
        both = bytearray().join(BYTES[at : at + size] for at in (address, imag[1]))
        return np.ndarray((), dtype, both).copy()
    if imag[1] == address + dtype.itemsize // 2 and strides == imag[split:]:
        view: NDArray[Any] = np.ndarray(shape, dtype, BYTES[address:])
        if view.strides == tuple([stride * dtype.itemsize // 2 for stride in strides]):
            if view.nbytes <= COPIED_BYTES:
                return view.copy()
            return Crossing().decode_tensor(dtype, (*real[:split], *[it // 2 for it in strides]))
    crossing, part = Crossing(), np.finfo(dtype).dtype
    return joined(crossing.decode_tensor(part, real), crossing.decode_tensor(part, imag))
