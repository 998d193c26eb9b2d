"""Tests before a loop what its independence needs, and the graph does not show."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from tensorscript.backends.cpu.parallel_loops.independence import Independence, Output, Window
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.forks import addresses_of
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.expressions import ZERO, Index, Known
from tensorscript.backends.native.plan.tensors import Stored, sliced


@dataclass(frozen=True)
class Guard:
    """Emits the run-time facts about a loop whose trips may be independent."""

    frame: FunctionLowering
    analysis: Independence

    def holds(self) -> tir.Value:
        """Whether the slabs are apart from each other, and from all else that is read."""
        found = tir.as_value(True)
        for output in self.analysis.outputs or ():
            tensor, (first, last) = self.frame.stored(output.name), self._covered(output.slab)
            low, high = self._covered(output.slab, is_still=True)
            found &= high - low < abs(self.frame.evaluate(output.slab[0].step))
            found &= (tir.as_value(tensor.owner) & 1 == 0) & self._is_injective(tensor)
            for window in output.fixed:
                start, end = self._covered([window])
                found &= (end < first) | (start > last)
            for window in (*output.slab, *output.fixed):
                for index in window.not_negative:
                    found &= self._covered([index])[0] >= 0
            begin, stop = addresses_of(self.frame, tensor)
            for other in self.analysis.accesses:
                if other is not output.name and self.analysis.aliases.may_alias(other, output.name):
                    start, end = addresses_of(self.frame, self.frame.stored(other))
                    found &= (end <= begin) | (stop <= start)
        return found

    def written_part(self, output: Output) -> Stored:
        """The slabs of all the trips, as far as they are inside the tensor."""
        tensor, (first, last) = self.frame.stored(output.name), self._covered(output.slab)
        first = tir.maximum(first, 0)
        stop = tir.minimum(last + 1, self.frame.evaluate(tensor.sizes[output.axis]))
        start, length = (Index.of(Known(n)) for n in (first, tir.maximum(stop - first, 0)))
        return sliced(tensor, output.axis, start, length)

    def _covered(
        self, windows: Iterable[Window], is_still: bool = False
    ) -> tuple[tir.Value, tir.Value]:
        """The least and the greatest position, over all trips or only in the first."""
        lows, highs = [], []
        for window in dict.fromkeys(windows):
            moved = (
                ZERO if is_still else window.step * (self.frame.index(self.analysis.loop.trips) - 1)
            )
            low, high, reach = map(self.frame.evaluate, (window.low, window.high, moved))
            lows.append(low + tir.minimum(reach, 0))
            highs.append(high + tir.maximum(reach, 0))
        return reduce(tir.minimum, lows), reduce(tir.maximum, highs)

    def _is_injective(self, tensor: Stored) -> tir.Value:
        """Whether each position has an element of its own: each stride outreaches the lesser."""
        found = tir.as_value(True)
        if tensor.is_contiguous:
            return found
        sizes = list(map(self.frame.evaluate, tensor.sizes))
        strides = [abs(self.frame.evaluate(stride)) for stride in tensor.strides]
        for axis, stride in enumerate(strides):
            reaches = [
                tir.select(strides[other] <= stride, (size - 1) * strides[other], 0)
                for other, size in enumerate(sizes)
                if other != axis
            ]
            found &= (sizes[axis] <= 1) | (stride > sum(reaches))
        return found
