"""Random products, convolutions and poolings through the whole back end."""

import os
import random

import numpy as np
import pytest
from native_graphs import assert_agrees, graph_of
from native_kernels import RUNNABLE

from tensorscript.ir import ops
from tensorscript.ir.types import tensor_type

SEEDS = range(*map(int, os.environ.get("KERNEL_SEEDS", "0:8").split(":")))


class Case:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.pick(*["float32"] * 5, "float64", "float16", "int32")
        self.weights = {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def array(self, *shape):
        return self.numbers.integers(-2, 3, shape).astype(self.dtype)

    def constant(self, build, array):
        key = f"weight{len(self.weights)}"
        self.weights[key] = array
        found = tensor_type("array", self.dtype, array.shape)
        return build.add(ops.WeightOp, types=[found], key=key)[0]

    def check(self, body, *arguments):
        is_dynamic, target = self.pick(False, True), self.pick(*RUNNABLE).name
        graph = graph_of(body, *arguments, dynamic=is_dynamic, weights=self.weights)
        graph.weights.update(self.weights)
        assert_agrees(graph, arguments, target=target)

    def window(self, rank):
        choices = {
            "strides": (1, 1, 2, 3),
            "dilations": (1, 1, 1, 2),
            "before": (0, 1, 2),
            "after": (0, 1),
        }
        return {name: [self.pick(*values) for _ in range(rank)] for name, values in choices.items()}

    def space(self, rank):
        return [self.pick(7, 9, 12) for _ in range(rank - 1)] + [self.pick(7, 16, 45, 70)]


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_then_pooling(seed):
    case = Case(seed)
    rank, groups = case.pick(1, 2, 2, 3), case.pick(1, 1, 2, 20)
    inputs, outputs = (case.pick(1, 1, 3, 12 if groups > 1 else 33) for _ in range(2))
    x = case.array(case.pick(0, 1, 1, 2, 3), groups * inputs, *case.space(rank))
    filters = case.array(groups * outputs, inputs, *(case.pick(1, 2, 3) for _ in range(rank)))
    first, second = (
        case.window(rank),
        {**case.window(rank), "dilations": [1] * rank, "after": [1] * rank},
    )

    def body(build, image, given):
        weight = case.pick(given, case.constant(build, filters))
        y = build.value(ops.NegOp, build.value(ops.ConvOp, image, weight, groups=groups, **first))
        pooled = build.value(
            ops.PoolOp, y, window=[2] * rank, combine=case.pick("max", "add"), **second
        )
        return case.pick([pooled], [pooled, y])

    case.check(body, x, filters)


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(seed):
    case = Case(seed)
    m, n, k = (case.pick(0, 1, 1, 2, 5, 17, 64, 100, 300) for _ in range(3))
    turned = case.pick(False, True), case.pick(False, True)
    shapes = [
        [*case.pick([], [3]), *(sizes[::-1] if turn else sizes)]
        for sizes, turn in zip([(m, k), (k, n)], turned, strict=True)
    ]
    arrays = [case.array(*shape) for shape in shapes]

    def body(build, *given):
        operands = []
        for value, array, turn in zip(given, arrays, turned, strict=True):
            operand = case.constant(build, array) if case.pick(False, True) else value
            order = [*range(array.ndim - 2), array.ndim - 1, array.ndim - 2]
            operands.append(build.value(ops.TransposeOp, operand, order=order) if turn else operand)
        return [build.value(ops.AbsOp, build.value(ops.MatmulOp, *operands))]

    case.check(body, *arrays)
