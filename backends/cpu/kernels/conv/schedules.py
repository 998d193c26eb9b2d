"""Convolution: the choice of a schedule. Results leave with vectors across the channels."""

from typing import Any, Protocol

from numpy.typing import NDArray

from tensorscript.backends.cpu.kernels.conv.depthwise import Depthwise
from tensorscript.backends.cpu.kernels.conv.direct import Direct
from tensorscript.backends.cpu.kernels.conv.winograd import Winograd
from tensorscript.backends.cpu.kernels.matmul.packing import Steps
from tensorscript.backends.cpu.kernels.operands import Packed, Strided, WindowStore
from tensorscript.backends.native.tir import Index, Pointer
from tensorscript.ir import ops


class Schedule(Protocol):
    """One way to compute a convolution: when it fits, how it packs the weight, and its code."""

    def __init__(self, op: ops.ConvOp) -> None: ...

    def fits(self, is_constant: bool) -> bool: ...

    def pack(self, weight: NDArray[Any]) -> tuple[NDArray[Any], Steps | None]: ...

    def scratch_bytes(self, source: Strided, weight: Packed | Strided) -> Index: ...

    def emit(
        self, source: Strided, weight: Packed | Strided, scratch: Pointer, store: WindowStore
    ) -> None: ...


_SCHEDULES: list[type[Schedule]] = [Depthwise, Winograd, Direct]


class Convolution:
    """A convolution, computed by the first schedule that fits its types, whatever the target."""

    def __init__(self, op: ops.ConvOp) -> None:
        self._candidates = [schedule(op) for schedule in _SCHEDULES]

    def _choose(self, is_constant: bool) -> Schedule:
        return next(schedule for schedule in self._candidates if schedule.fits(is_constant))

    def pack(self, weight: NDArray[Any]) -> tuple[NDArray[Any], Steps | None]:
        """A constant weight as `Packed` holds it, and the steps that unpack it, if any."""
        return self._choose(True).pack(weight)

    def reserved_items(self, weight: NDArray[Any]) -> int:
        """The length of the packed weight's cold prefix, read only where a value is not finite."""
        return weight.size if isinstance(self._choose(True), Winograd) else 0

    def scratch_bytes(self, source: Strided, weight: Packed | Strided) -> Index:
        return self._choose(isinstance(weight, Packed)).scratch_bytes(source, weight)

    def emit(
        self, source: Strided, weight: Packed | Strided, scratch: Pointer, store: WindowStore
    ) -> None:
        """Emit the convolution. `source` is [batch, channels, *space], with any strides."""
        self._choose(isinstance(weight, Packed)).emit(source, weight, scratch, store)
