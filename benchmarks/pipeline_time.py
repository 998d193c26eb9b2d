"""Times the default pipeline on large graphs.

    python benchmarks/pipeline_time.py [OPERATIONS ...]

The graph repeats a layer of the kind that the front end writes: a product with a weight, a
checked broadcast, a write through a slice, a branch, and a loop with a checked index.
"""

import sys
import time

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.graph import Graph, plain_signature
from tensorscript.ir.types import BOOL, tensor_type
from tensorscript.passes.pipeline import optimize

WIDTH = 16
ROWS = tensor_type("torch", "float32", (None, WIDTH))
SQUARE = tensor_type("torch", "float32", (WIDTH, WIDTH))


def broadcast_sum(build: Builder, x: SSAValue, y: SSAValue) -> SSAValue:
    a, b = build.size(x, 0), build.size(y, 0)
    stretches = build.value(ops.EqOp, a, 1)
    fits = build.value(ops.OrOp, build.value(ops.EqOp, a, b), stretches)
    fits = build.value(ops.OrOp, fits, build.value(ops.EqOp, b, 1))
    build.add(ops.CheckOp, fits, error="RuntimeError", message="the sizes differ")
    rows = build.value(ops.WhereOp, stretches, b, a)
    return build.value(ops.AddOp, *(build.value(ops.ExpandOp, v, rows, WIDTH) for v in (x, y)))


def branch(build: Builder, flag: SSAValue, x: SSAValue) -> SSAValue:
    blocks = [Block(), Block()]
    for block, function in zip(blocks, (ops.TanhOp, ops.SigmoidOp), strict=True):
        with build.inside(block):
            build.add(ops.YieldOp, build.value(function, x))
    return build.add(ops.IfOp, flag, types=[ROWS], blocks=blocks)[0]


def loop(build: Builder, x: SSAValue) -> SSAValue:
    body = loop_body([ROWS])
    with build.inside(body):
        trip, total = body.args
        inside = build.value(ops.LtOp, trip, build.size(x, 0))
        build.add(ops.CheckOp, inside, error="IndexError", message="out of range")
        row = build.value(ops.SelectOp, build.value(ops.ExpOp, x), trip, axis=0)
        build.add(ops.YieldOp, True, build.value(ops.AddOp, total, row))
    return build.add(ops.LoopOp, build.size(x, 0), True, x, types=[ROWS], blocks=[body])[0]


def layer(build: Builder, x: SSAValue, skip: SSAValue, flag: SSAValue, key: str) -> SSAValue:
    (weight,) = build.add(ops.WeightOp, types=[SQUARE], key=key)
    x = build.value(ops.MatmulOp, x, build.value(ops.TransposeOp, weight, order=(1, 0)))
    x = broadcast_sum(build, x, skip)
    half = build.value(ops.SliceOp, x, 0, WIDTH // 2, 1, axis=1)
    build.add(ops.WriteOp, half, build.value(ops.AbsOp, half))
    return loop(build, branch(build, flag, x))


def large_graph(operations: int) -> Graph:
    block = Block(arg_types=[ROWS, ROWS, BOOL])
    build, weights = Builder(block), {}
    x: SSAValue = block.args[0]
    per_layer = 0
    while len(weights) * per_layer < operations:
        key = f"layer{len(weights)}"
        weights[key] = np.eye(WIDTH, dtype="float32")
        x = layer(build, x, *block.args[1:], key=key)
        per_layer = per_layer or sum(1 for _ in block.walk())
    block.add_op(ReturnOp(x))
    function = FuncOp("main", (block.arg_types, [x.type]), Region(block))
    return Graph(ModuleOp([function]), plain_signature(function), weights)


def main() -> None:
    first = None
    for operations in map(int, sys.argv[1:] or ["10000", "100000"]):
        graph = large_graph(operations)
        before, start = sum(1 for _ in graph.module.walk()), time.process_time()
        optimize(graph)
        seconds, after = time.process_time() - start, sum(1 for _ in graph.module.walk())
        first = first or seconds
        print(f"{before:7} operations to {after:6}: {seconds:6.2f} s, {seconds / first:4.1f} x")


if __name__ == "__main__":
    main()
