"""Rewrites draws from generators for the runtimes that have none of the libraries' algorithms.

A draw from a generator of the outside becomes `ts.random`, which is the runtime's own stream.
One that the program makes and seeds itself stays repeatable: it hashes a counter, as SplitMix64
does, which lies in its first two words.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import boundary, structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.objects.generators import family_in
from tensorscript.ir.types import dims_of, dtype_of

_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)


def use_runtime_stream(graph: Graph, *, drop_state: bool = False) -> None:
    """With `drop_state`, the generators among the state leave the signature and count as global."""
    drawing = ops.DrawingOp, ops.SeedGeneratorOp
    found = [op for op in graph.module.walk() if isinstance(op, drawing)]
    outside = _drop_state(graph) if drop_state else []
    outside += [op.result for op in graph.module.walk() if isinstance(op, ops.GlobalGeneratorOp)]
    if found:
        aliases = AliasDb(graph)
        for op, roots in [(op, aliases.roots(op.operands[0])) for op in found]:
            if not roots.isdisjoint(graph.inputs):
                raise error_at(
                    op,
                    "only the interpreter and CPU code can take a random generator from outside",
                    "Pass a seed instead, and make the generator from it in the program.",
                )
            _Stream(op, is_own=roots.isdisjoint(outside)).replace()
    for words in outside:
        if isinstance(words.owner, ops.GlobalGeneratorOp):
            words.replace_all_uses_with(_blank(Builder.before(words.owner), words))
            structure.erase(words.owner)


def _blank(build: Builder, words: SSAValue) -> SSAValue:
    return build.value(ops.FullOp, 0, build.size(words, 0), dtype="uint32")


def _drop_state(graph: Graph) -> list[SSAValue]:
    """Take the generators out of the state, and give the tensors that stand in their place."""
    state, blanks, kept = graph.schema.state, [], {}
    inputs = iter(graph.inputs[len(graph.inputs) - len(state.leaves) :])
    for key, field in zip(state.keys, state.fields, strict=True):
        mine = [next(inputs) for _ in field.leaves]
        if family_in(field) is None:
            kept[key] = field
            continue
        blanks.append(_blank(Builder.before(structure.first_op(graph.block)), mine[0]))
        mine[0].replace_all_uses_with(blanks[-1])
        boundary.set_inputs(graph, [it for it in graph.block.args if it is not mine[0]])
    if blanks:
        state = replace(state, keys=tuple(kept), fields=tuple(kept.values()))
        graph.schema = replace(graph.schema, state=state)
        graph.state = {key: value for key, value in graph.state.items() if key in kept}
    return blanks


class _Stream:
    """Builds what replaces one operation."""

    def __init__(self, op: Operation, *, is_own: bool) -> None:
        self._op, self._is_own, self._build = op, is_own, Builder.before(op)

    def replace(self) -> None:
        op = self._op
        if isinstance(op, ops.SeedGeneratorOp):
            self._seed(op.keys)
        else:
            assert isinstance(op, ops.DrawingOp)
            drawn = self._build.add(ops.CastOp, self._drawn(op), types=op.result_types)[0]
            op.result.replace_all_uses_with(drawn)
        structure.erase(op)

    def _apply(self, cls: type[ops.ValueOp], x: SSAValue, *others: SSAValue | float) -> SSAValue:
        """A number takes the tensor's dtype."""
        operands = [
            it if isinstance(it, SSAValue) else self._build.array(np.array(it, dtype_of(x)))
            for it in others
        ]
        return self._build.value(cls, x, *operands)

    def _cast(self, x: SSAValue, dtype: str) -> SSAValue:
        return self._build.value(ops.CastOp, x, dtype=dtype)

    def _hashed(self, bits: SSAValue) -> SSAValue:
        def folded(x: SSAValue, shift: int) -> SSAValue:
            return self._apply(ops.XorOp, x, self._apply(ops.ShiftRightOp, x, shift))

        for shift, factor in _ROUNDS:
            bits = self._apply(ops.MulOp, folded(bits, shift), factor)
        return folded(bits, 31)

    def _word(self, position: int) -> SSAValue:
        return self._build.value(ops.SelectOp, self._op.operands[0], position, axis=0)

    def _set_counter(self, counter: SSAValue) -> None:
        for position, half in enumerate((counter, self._apply(ops.ShiftRightOp, counter, 32))):
            self._build.add(ops.WriteOp, self._word(position), self._cast(half, "uint32"))

    def _steps(self, count: SSAValue) -> SSAValue:
        places = self._build.value(ops.IotaOp, count, dtype="int64")
        return self._apply(ops.MulOp, self._cast(places, "uint64"), _INCREMENT)

    def _seed(self, keys: Sequence[SSAValue]) -> None:
        build = self._build
        if not self._is_own:
            if keys:
                build.add(ops.SeedOp, 0)  # which each of these runtimes refuses
            return
        if keys:
            key = self._cast(keys[0], "uint64")
        else:
            share = build.value(ops.RandomOp, dtype="float64", distribution="uniform")
            key = self._whole(share, 2.0**53)
        if dims_of(key):
            parts = self._hashed(self._apply(ops.AddOp, key, self._steps(build.size(key, 0))))
            # Shortened, they add up without rounding or overflow.
            short = self._cast(self._apply(ops.ShiftRightOp, parts, 20), "int64")
            key = self._cast(build.value(ops.ReduceOp, short, axes=(0,), combine="add"), "uint64")
        self._set_counter(self._hashed(self._apply(ops.AddOp, key, _INCREMENT)))

    def _uniform(self, sizes: Sequence[SSAValue], dtype: str = "float64") -> SSAValue:
        build = self._build
        if not self._is_own:
            return build.value(ops.RandomOp, *sizes, dtype=dtype, distribution="uniform")
        count = reduce(lambda a, b: build.value(ops.MulOp, a, b), sizes, build.operand(1))
        low, high = (self._cast(self._word(position), "uint64") for position in range(2))
        counter = self._apply(ops.AddOp, low, self._apply(ops.MulOp, high, 2**32))
        bits = self._hashed(self._apply(ops.AddOp, self._steps(count), counter))
        span = self._apply(ops.MulOp, build.value(ops.FullOp, count, dtype="uint64"), _INCREMENT)
        self._set_counter(self._apply(ops.AddOp, counter, span))
        digits = np.finfo(dtype).nmant + 1
        whole = self._cast(self._apply(ops.ShiftRightOp, bits, 64 - digits), dtype)
        return build.value(ops.ReshapeOp, self._apply(ops.MulOp, whole, 2.0**-digits), *sizes)

    def _whole(self, share: SSAValue, count: float) -> SSAValue:
        return self._cast(self._cast(self._apply(ops.MulOp, share, count), "int64"), "uint64")

    def _exponential(self, sizes: Sequence[SSAValue]) -> SSAValue:
        negated = self._apply(ops.NegOp, self._uniform(sizes))
        return self._apply(ops.NegOp, self._apply(ops.Log1pOp, negated))

    def _floats(self, name: str, sizes: Sequence[SSAValue], dtype: str) -> SSAValue:
        if name == "bits":
            return self._whole(self._uniform(sizes), 2.0**32)
        if name == "uniform":
            return self._uniform(sizes, dtype)
        if name == "exponential":
            return self._exponential(sizes)
        if not self._is_own:
            return self._build.value(ops.RandomOp, *sizes, dtype=dtype, distribution="normal")
        radius = self._apply(ops.SqrtOp, self._apply(ops.MulOp, self._exponential(sizes), 2))
        angle = self._apply(ops.MulOp, self._uniform(sizes), math.tau)
        return self._apply(ops.MulOp, radius, self._apply(ops.CosOp, angle))

    def _integers(self, highest: SSAValue, sizes: Sequence[SSAValue]) -> SSAValue:
        """A double has too few bits for the widest ranges, so a second one gives the low bits."""
        high, low = (self._whole(self._uniform(sizes), 2.0**32) for _ in range(2))
        bits = self._apply(ops.AddOp, self._apply(ops.MulOp, high, 2**32), low)
        span = self._apply(ops.AddOp, self._apply(ops.MinOp, highest, 2**64 - 2), 1)
        return self._apply(ops.ModOp, bits, span)

    def _drawn(self, op: ops.DrawingOp) -> SSAValue:
        build = self._build
        if isinstance(op, ops.DrawOp):
            return self._floats(op.distribution.data, op.sizes, dtype_of(op.result))
        if isinstance(op, ops.DrawIntegersOp):
            own = [build.size(op.highest, axis) for axis in range(len(dims_of(op.highest)))]
            return self._integers(op.highest, own or op.sizes)
        count = op.count if isinstance(op, ops.DrawSampleOp) else op.operands[1]
        return build.value(ops.ArgSortOp, self._uniform(op.operands[1:2]), count, descending=False)
