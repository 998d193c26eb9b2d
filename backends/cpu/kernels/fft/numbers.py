"""Complex vectors, and arrays of them, as pairs of real and imaginary parts."""

from dataclasses import dataclass

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Operand, Pointer, Value


def lanes_of(dtype: str) -> int:
    return tir.current_target().lanes(dtype)


@dataclass(frozen=True)
class Complex:
    """A complex number, or a vector of them."""

    real: Value
    imag: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def scaled(self, factor: Operand) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def turned(self) -> "Complex":
        """Times -i."""
        return Complex(self.imag, -self.real)


@dataclass(frozen=True)
class Parts:
    """A complex array. Each part of an item is `pitch` numbers after that of the one before."""

    real: Pointer
    imag: Pointer
    pitch: Index = 1

    @classmethod
    def of_vectors(cls, start: Pointer) -> "Parts":
        """An array whose items are whole vectors, with the two parts in turn."""
        lanes = lanes_of(start.dtype)
        return cls(start, start + lanes, 2 * lanes)

    def __add__(self, items: Index) -> "Parts":
        return Parts(self.real + items * self.pitch, self.imag + items * self.pitch, self.pitch)

    def __getitem__(self, index: Index) -> Complex:
        """A vector."""
        return self.load(index, lanes_of(self.real.dtype))

    def __setitem__(self, index: Index, value: Complex) -> None:
        self.real.store(index * self.pitch, value.real)
        self.imag.store(index * self.pitch, value.imag)

    def load(self, index: Index, lanes: int = 1) -> Complex:
        offset = index * self.pitch
        return Complex(self.real.load(offset, lanes), self.imag.load(offset, lanes))

    def swapped(self) -> "Parts":
        return Parts(self.imag, self.real, self.pitch)

    def unless(self, condition: Value, other: "Parts") -> "Parts":
        """`other`, which has the same pitch, if the condition holds, and otherwise this array."""
        real, imag = (
            tir.pointer_at(tir.select(condition, theirs.address, ours.address), ours.dtype)
            for ours, theirs in ((self.real, other.real), (self.imag, other.imag))
        )
        return Parts(real, imag, self.pitch)
