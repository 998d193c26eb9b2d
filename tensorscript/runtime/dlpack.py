"""Lets a compiled program take the arrays of any library, through DLPack and with no copy."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import Marshal, Mismatch, is_torch_tensor


def _imported(producer: Any) -> NDArray[Any]:
    """Unless it is told not to, a producer may hand over a copy, where writes would be lost."""
    try:
        return np.from_dlpack(producer, copy=False)
    except (BufferError, RuntimeError, TypeError, ValueError):
        array = np.from_dlpack(producer)
    array.flags.writeable = False
    return array


class ExchangingMarshal(Marshal):
    """A `Marshal` that also takes other libraries' arrays.

    Only a program that was loaded, and so has no source, takes a tensor for an array.
    """

    _is_exact = False

    def _array(self, spec: specs.Tensor, value: Any) -> NDArray[Any]:
        if type(value) is np.ndarray or not self._is_foreign(spec, value):
            return super()._array(spec, value)
        try:
            array = _imported(value.detach() if is_torch_tensor(value) else value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Mismatch(f"{spec} on the CPU (DLPack said: {error})", value) from None
        try:
            return super()._array(replace(spec, kind="array"), array)
        except Mismatch as mismatch:
            raise Mismatch(str(mismatch.expected), array) from None

    def _is_foreign(self, spec: specs.Tensor, value: Any) -> bool:
        if is_torch_tensor(value):
            return spec.kind == "array" and self._arrays_for_tensors and not value.is_neg()
        # A subclass, such as a masked array, means more than its elements.
        is_producer = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        return is_producer and spec.kind != "scalar" and not self._is_exact

    def _tagged(self, spec: specs.Union, value: Any) -> list[Any]:
        """An option of the value's own kind comes before one that it may stand in for."""
        lenient = self._arrays_for_tensors, self._is_exact
        self._arrays_for_tensors, self._is_exact = False, True
        try:
            return super()._tagged(spec, value)
        except Mismatch:
            if lenient == (False, True):
                raise
        finally:
            self._arrays_for_tensors, self._is_exact = lenient
        return super()._tagged(spec, value)
