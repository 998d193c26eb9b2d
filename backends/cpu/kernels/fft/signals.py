"""Where the signals of a transform lie in memory."""

from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.fft.numbers import Parts
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value


@dataclass(frozen=True)
class Signals:
    """Batches of signals. The step between signals, or that between their items, is `spacing`.

    That is 1 if each part is an array of its own, and 2 if an item's parts are neighbours.
    """

    real: Pointer
    imag: Pointer
    spacing: Value
    batch_step: Value
    signal_step: Value
    item_step: Value

    TYPES = ("T*", "T*", *["int64"] * 4)

    @classmethod
    def of(cls, array: Parts, *steps: Index) -> "Signals":
        """In an array whose pitch is the spacing. The steps count its items."""
        spacing = tir.as_value(array.pitch)
        return cls(array.real, array.imag, spacing, *(spacing * step for step in steps))

    @classmethod
    def pair(cls, arguments: tuple[tir.Argument, ...]) -> tuple["Signals", "Signals"]:
        """The two whose `arguments` these are."""
        count = len(cls.TYPES)
        return cls(*arguments[:count]), cls(*arguments[count:])  # type: ignore[arg-type]

    def arguments(self) -> tuple[tir.Argument, ...]:
        return self.real, self.imag, self.spacing, self.batch_step, self.signal_step, self.item_step

    def start(self, batch: Index, signal: Index) -> Parts:
        """The first item of a signal."""
        offset = batch * self.batch_step + signal * self.signal_step
        return Parts(self.real + offset, self.imag + offset, self.spacing)
