"""Makes the plans by which a host program calls cuBLASLt and cuDNN, once for each key."""

import ctypes
import itertools
import sys
from array import array
from collections.abc import Callable

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import WORD
from tensorscript.backends.runtime.cuda import abi, cublas, cudnn, libraries
from tensorscript.backends.runtime.cuda.abi import Device, Plan, Routine
from tensorscript.backends.runtime.cuda.descriptors import Field, Recipe, Session, Unsupported
from tensorscript.backends.runtime.memory import WORDS

_PLANNERS = (
    (libraries.CUBLAS_LT, "cublasLt", cublas.matmul),
    (libraries.CUDNN, "cudnn", cudnn.convolution),
)
_ROUTINES_IN_TF32 = [
    [a << Routine.MATMUL | b << Routine.CONVOLUTION for b in (0, 1)] for a in (0, 1)
]
_MOST_PLANS = 8192
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


def allows_tf32() -> int:
    """A bit for each `Routine` in which PyTorch, on a GPU, would now round float32 to TF32."""
    if (torch := sys.modules.get("torch")) is None:
        return 0
    precision: Callable[[str, str], str] = torch._C._get_fp32_precision_getter
    return _ROUTINES_IN_TF32[precision("cuda", "matmul") == "tf32"][
        precision("cuda", "conv") == "tf32"
    ]


class Planner:
    """The plans of one context. What it raises is kept in `errors`, and ends the call."""

    def __init__(self, device: "array[int]") -> None:
        self.errors: list[BaseException] = []
        self._device, self._serials = device, itertools.count()
        self._sessions: dict[int, Session | None] = {}
        # Each plan's words, and the recipe, which holds what they point to.
        self._plans: dict[tuple[int, ...], tuple[array[int], Recipe]] = {}
        self._callback: object = _Callback(self._answer)
        device[Device.PLANNER] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _answer(self, key_address: int, slot: int) -> None:
        try:
            at = key_address // WORD
            key = tuple(WORDS[at : at + WORDS[at]])
            if key not in self._plans:
                if len(self._plans) >= _MOST_PLANS:
                    self._forget()
                recipe = self._recipe(key)
                self._plans[key] = self._words(key, recipe), recipe
            WORDS[slot // WORD] = self._plans[key][0].buffer_info()[0]
        except BaseException as error:
            self.errors.append(error)

    def _recipe(self, key: tuple[int, ...]) -> Recipe:
        _, routine, tf32, alignment, *numbers = key
        library, prefix, plan = _PLANNERS[routine]
        try:
            if routine not in self._sessions:
                self._sessions[routine] = None
                self._sessions[routine] = Session(library, prefix)
            if session := self._sessions[routine]:
                return plan(session, tf32, alignment, numbers)
        except Unsupported:
            pass
        return Recipe((), 0)

    def _words(self, key: tuple[int, ...], recipe: Recipe) -> "array[int]":
        free = Plan.KEY + len(key)
        words, address = memory.new_words(free + sum(len(it) for _, it in recipe.calls))
        words[Plan.SERIAL], words[Plan.WORKSPACE_BYTES] = (
            next(self._serials),
            recipe.workspace_bytes,
        )
        words[Plan.FIRST_ERROR] = (key[1] + 1) * abi.LIBRARY_ERRORS
        words[Plan.KEY : free] = array("q", key)
        for number, (function, arguments) in enumerate(recipe.calls):
            start, session = Plan.CALLS + number * abi.CALL_WORDS, self._sessions[key[1]]
            assert session is not None
            words[start] = session.address_of(function)
            for at, argument in enumerate(arguments, start + 1):
                if isinstance(argument, Field):
                    words[free] = address + argument.position * WORD
                    words[at] = free if argument.by_address else argument.position
                else:
                    words[free] = (
                        argument if isinstance(argument, int) else argument.buffer_info()[0]
                    )
                    words[at] = free
                free += 1
        return words

    def _forget(self) -> None:
        self._device[Device.PLANS : Device.BATCH] = memory.new_words(abi.PLAN_SLOTS)[0]
        self._plans.clear()
        for session in filter(None, self._sessions.values()):
            session.descriptors.close()

    def close(self) -> None:
        self._callback = None
        for session in filter(None, self._sessions.values()):
            session.close()
