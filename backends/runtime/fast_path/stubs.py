"""Assembles stubs: built-in functions of Python's, as steps that native code interprets.

A stub does what a few lines of a C extension would, with no compiler: a program from an archive
or from the cache has none. Every module holds the interpreter (`native/tir/python_call.py`).
"""

import ctypes
from array import array
from collections.abc import Callable, Mapping
from typing import Any, NewType

from tensorscript.backends.runtime.abi import STUB_SLOTS, WORD, Step
from tensorscript.backends.runtime.loader import LoadedCode

# The number of one of a call's words.
Slot = NewType("Slot", int)


class Stub:
    """The steps of one function, and the first values of its slots. It holds Python's lock."""

    # The address of the function's arguments, and that of the slots themselves.
    ARGUMENTS, _SLOTS = Slot(0), Slot(1)

    def __init__(self) -> None:
        self._slots = [0, 0]
        self._constants: dict[int, Slot] = {}
        self._steps: list[tuple[Step, int, int, int | str]] = []
        self._labels: dict[str, int] = {}
        self._kept: list[object] = []

    def new_slot(self) -> Slot:
        self._slots.append(0)
        return Slot(len(self._slots) - 1)

    def constant(self, value: int) -> Slot:
        if value not in self._constants:
            self._constants[value] = self.new_slot()
            self._slots[-1] = value
        return self._constants[value]

    def pointer_to(self, value: object) -> Slot:
        """The address of an object, which lives as long as the function."""
        self._kept.append(value)
        return self.constant(id(value))

    def _assign(self, step: Step, first: int, second: int, into: Slot | None = None) -> Slot:
        into = self.new_slot() if into is None else into
        self._steps.append((step, into, first, second))
        return into

    def load(self, address: Slot, offset: int, into: Slot | None = None) -> Slot:
        return self._assign(Step.LOAD, address, offset, into)

    def store(self, value: Slot, address: Slot, offset: int) -> None:
        self._steps.append((Step.STORE, value, address, offset))

    def compute(self, step: Step, first: Slot, second: Slot, into: Slot | None = None) -> Slot:
        return self._assign(step, first, second, into)

    def call(self, function: str | int, *arguments: Slot, into: Slot | None = None) -> Slot:
        """Call a C function of up to eight words, by its address or its name in the process."""
        if isinstance(function, str):
            function = ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0
        packed = bytes(slot % STUB_SLOTS for slot in arguments).ljust(WORD, b"\0")
        operands = int.from_bytes(packed, "little", signed=True)
        return self._assign(Step.CALL, self.constant(function), operands, into)

    def address_of(self, slot: Slot) -> Slot:
        return self.compute(Step.ADD, self._SLOTS, self.constant(slot * WORD))

    def call_object(self, function: Callable[..., Any], *arguments: Slot) -> Slot:
        """Call a Python function. The result is a new reference, or 0 if it has raised."""
        zero, count = self.constant(0), self.constant(len(arguments))
        first = Slot(len(self._slots))
        for argument in arguments:
            self.compute(Step.ADD, argument, zero)
        row = self.address_of(first)
        return self.call(
            "PyObject_Vectorcall", self.pointer_to(function), row, count, zero, into=row
        )

    def jump_unless_equal(self, first: Slot, second: Slot, label: str) -> None:
        self._steps.append((Step.JUMP_UNLESS_EQUAL, first, second, label))

    def jump_if_zero(self, value: Slot, label: str) -> None:
        self._steps.append((Step.JUMP_IF_EQUAL, value, self.constant(0), label))

    def place(self, label: str) -> None:
        self._labels[label] = len(self._steps)

    def give(self, result: Slot) -> None:
        self._steps.append((Step.RETURN, result, 0, 0))

    def maker(
        self, code: LoadedCode
    ) -> Callable[[Mapping[Slot, object]], Callable[..., Any]] | None:
        """What makes the function, given the objects that some slots are to point to.

        There is none if the stub needs too many slots.
        """
        if len(self._slots) > STUB_SLOTS:
            return None
        words = array("q", [len(self._slots), *self._slots])
        for step, first, second, last in self._steps:
            words.extend(
                (step, first, second, self._labels[last] if isinstance(last, str) else last)
            )
        kept = self._kept

        def make(objects: Mapping[Slot, object]) -> Callable[..., Any]:
            filled = words[:]
            for slot, value in objects.items():
                filled[1 + slot] = id(value)
            return code.stub_function(filled.tobytes(), (kept, objects))

        return make
