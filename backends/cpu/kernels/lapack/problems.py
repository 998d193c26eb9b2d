"""What a driver is given: one matrix's sections of the result, and workspaces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorscript.backends.cpu.kernels.lapack import blocked
from tensorscript.backends.cpu.kernels.lapack.library import Library, Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value


@dataclass(frozen=True)
class Problem:
    """One matrix of a batch. A section that lies by rows shows as its transpose."""

    library: Library
    sections: Mapping[str, Matrix]
    cutoff: Value
    work: Pointer
    work_items: Value
    real_work: Pointer
    real_work_items: Value
    ints: Pointer

    def __getitem__(self, name: str) -> Matrix:
        return self.sections[name]

    def if_complex(self, *arguments: Pointer | Value) -> tuple[Pointer | Value, ...]:
        return arguments if self.library.parts == 2 else ()

    def report(self, name: str, number: Index, position: Index = 0) -> None:
        self[name].data[position] = tir.as_value(number).cast(self.library.dtype)

    def take(self, rows: Index, columns: Index = 1) -> tuple[Matrix, "Problem"]:
        """A matrix in the workspace, and the problem with what is left of that."""
        height, width = tir.as_value(rows), tir.as_value(columns)
        taken = Matrix(self.work, height, width, height, self.library.parts)
        left = self.work_items - height * width
        return taken, replace(self, work=taken.corner(0, width).data, work_items=left)

    def with_sections(self, **sections: Matrix) -> "Problem":
        return replace(self, sections={**self.sections, **sections})

    def reflections(self) -> tuple[Matrix, "Problem"]:
        """Factor `a` by `blocked.qr`, and `take` the triangular factors."""
        factors, rest = self.take(blocked.REFLECTIONS, self["a"].steps)
        blocked.qr(self.library, self["a"], factors, rest.work)
        return factors, rest
