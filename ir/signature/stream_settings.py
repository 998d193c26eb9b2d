"""PyTorch's settings between a stream's items.

In Python, a `with` around a yield stays in force for the generator's consumer too. The consumer
may in turn change the setting for the generator, as another stream does when it leaves its block.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from tensorscript.ir.signature.coroutines import AUTOCAST_BITS, Point

_SETS_MODE = Point.GRADIENTS_ON | Point.GRADIENTS_OFF
ANY_SETTING = _SETS_MODE | Point.INFERENCE_MODE | sum(AUTOCAST_BITS.values())
# Whether inference mode is on, and whether gradients are.
Modes = tuple[bool, bool]


class LeftSettings:
    """The settings of one point, which are in force from now until `restore`.

    `modes` are those that the caller has set since the block was entered, if it has.
    """

    def __init__(self, point: int, modes: Modes | None) -> None:
        self._torch = torch = sys.modules["torch"]
        self._point, stack = point, ExitStack()
        self.restore = stack.close
        if point & Point.INFERENCE_MODE:
            stack.enter_context(torch.inference_mode())
        if point & _SETS_MODE:
            stack.enter_context(torch.set_grad_enabled(bool(point & Point.GRADIENTS_ON)))
        for device, dtype in self._casts():
            stack.enter_context(torch.autocast(device, dtype, dtype is not None))
        self._own_modes, self._own_casts = self._modes_now(), self._casts_now()
        if modes is not None:
            stack.enter_context(torch.inference_mode(modes[0]))
            stack.enter_context(torch.set_grad_enabled(modes[1]))

    def _casts(self) -> Iterator[tuple[str, Any]]:
        for (device, dtype), bit in AUTOCAST_BITS.items():
            if self._point & bit:
                yield device, dtype and getattr(self._torch, dtype)

    def _modes_now(self) -> Modes:
        return self._torch.is_inference_mode_enabled(), self._torch.is_grad_enabled()

    def _casts_now(self) -> list[tuple[bool, Any]]:
        torch, devices = self._torch, (device for device, _ in self._casts())
        return [(torch.is_autocast_enabled(it), torch.get_autocast_dtype(it)) for it in devices]

    def has_other_autocast(self) -> bool:
        return self._casts_now() != self._own_casts

    def other_modes(self) -> Modes | None:
        """The modes that are in force, if they are not those that the program has set."""
        now = self._modes_now()
        return now if self._point & _SETS_MODE and now != self._own_modes else None
