"""The register tile of a narrow product.

Without scales, its sums stay in registers to the end. With them, each group's integer sums are
scaled and added to the results in memory, which leaves all the registers to the integers.
"""

from collections.abc import Sequence
from itertools import chain

from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.cpu.kernels.narrow.codings import Coding
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value

_WIDTH = panel_width("int32")


class NarrowSteps(tiles.Steps):
    """The steps of a coding's tiles. `codes` and `scales` are where the packed weights start."""

    def __init__(
        self, coding: Coding, codes: Pointer, scales: Pointer, is_streamed: bool = False
    ) -> None:
        self.coding, self.codes, self.scales = coding, codes, scales
        super().__init__(is_streamed)
        self.key, self.lines = coding.name, coding.step_lines
        self._scales: list[tir.Variable] = []  # where each vector of the tile finds its next ones

    @property
    def arguments(self) -> Sequence[Pointer]:
        return self.codes, self.scales

    def with_arguments(self, *arguments: Pointer) -> "NarrowSteps":
        return NarrowSteps(self.coding, arguments[0], arguments[1], self.is_streamed)

    def multiply_add(self, lhs: Value, rhs: Value, total: Value) -> Value:
        return self.coding.add(total, lhs.bitcast("int32"), rhs.bitcast("int32"))

    def start(self, tile: tiles.Tile, rights: Sequence[Pointer]) -> None:
        if not self.coding.is_scaled:
            tile.keep_sums()
            return
        self._scales = [tir.Variable(self._first_scale(right)) for right in rights]
        with tir.if_(~tile.resume):
            for place in chain(*tile.places):
                place.store(0, tir.constant(0, tile.dtype, tile.lanes))

    def add(self, tile: tiles.Tile, lefts: Sequence[Pointer], rights: Sequence[Pointer]) -> None:
        lefts, rights = ([it.cast("int32") for it in side] for side in (lefts, rights))
        if not self.coding.is_scaled:
            self._add_line(tile, tile.sums, lefts, rights, 0)
            return
        coding, end = self.coding, self.coding.step_words - 2
        # The scales are fetched ahead as far as their codes are.
        ahead = (tile.ahead - self.codes.address) >> (2 * self.lines).bit_length() - 1
        for offset in range(0, len(rights) * tile.lanes * 2, tir.CACHE_LINE):
            self.scales.cast("uint8").prefetch(ahead + offset, level=2)
        starts = [tir.constant(0, "int32") if coding.finish else left[end + 1] for left in lefts]
        sums = [[tir.Variable(tir.broadcast(it, tile.lanes)) for _ in rights] for it in starts]
        with tir.loop(0, self.lines) as line:
            self._add_line(tile, sums, lefts, rights, line)
        tir.barrier()  # or the results would take the registers of the sums
        scales = [tir.pointer_at(it.get(), "bfloat16") for it in self._scales]
        for cursor, scale in zip(self._scales, scales, strict=True):
            cursor.set((scale + _WIDTH).address)
        factors = [scale.load(0, tile.lanes).cast("float32") for scale in scales]
        for row, left, places in zip(sums, lefts, tile.places, strict=True):
            for total, column, place in zip(row, factors, places, strict=True):
                whole = coding.finish(total.get()) + left[end + 1] if coding.finish else total.get()
                factor = tir.unfused(column * left.cast("float32")[end])
                place.store(0, whole.cast("float32") * factor + place.load(0, tile.lanes))

    def _first_scale(self, right: Pointer) -> Value:
        """A step of a panel has one scale for each column, where its codes have several lines."""
        words = (right.address - self.codes.address) >> 2
        step, column = tir.split_index(words, self.lines * _WIDTH)
        return (self.scales + (step * _WIDTH + column)).address

    def _add_line(
        self,
        tile: tiles.Tile,
        sums: Sequence[Sequence[tir.Variable]],
        lefts: Sequence[Pointer],
        rights: Sequence[Pointer],
        line: Index,
    ) -> None:
        tile.prefetch()
        parts = self.coding.parts
        for word, part in enumerate(parts):
            vectors = [part(right.load(line * _WIDTH, tile.lanes)) for right in rights]
            for row, left in zip(sums, lefts, strict=True):
                factor = tir.broadcast(left[line * len(parts) + word], tile.lanes)
                for total, vector in zip(row, vectors, strict=True):
                    total.set(self.coding.add(total.get(), factor, vector))
