"""Random graphs that share and write memory through views, lists, branches and loops."""

import random

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region

from tensorscript.graphs.graph import Graph
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.graph import plain_signature
from tensorscript.ir.types import INT, ListType, tensor_type

MATRIX, VECTOR = (tensor_type("array", "float64", dims) for dims in [(2, 2), (2,)])
FLAT = tensor_type("array", "float64", (4,))
TENSORS = [MATRIX, VECTOR, FLAT]
LISTS = [ListType(VECTOR), ListType(INT), ListType(ListType(VECTOR)), ListType(ListType(INT))]


def arguments(seed):
    numbers = np.random.default_rng(seed)
    return [numbers.random((2, 2)), [numbers.random(2), numbers.random(2)], seed]


class _Writer:
    def __init__(self, seed, block):
        self.random = random.Random(seed)
        self.build = Builder(block)
        self.values = list(block.args)

    def pick(self, wanted):
        found = [value for value in self.values if value.type == wanted]
        return self.random.choice(found[-4:]) if found else self.fresh(wanted)

    def fresh(self, wanted):
        if isinstance(wanted, ListType):
            value = self.build.add(ops.ListOp, self.pick(wanted.item), types=[wanted])[0]
        else:
            table = np.array([self.random.random() for _ in range(np.prod(wanted.dims))])
            value = self.build.value(ops.CopyOp, self.build.array(table.reshape(wanted.dims)))
        self.values.append(value)
        return value

    def below(self, limit):
        shifted = self.build.value(ops.AddOp, self.pick(INT), self.random.randrange(5))
        return self.build.value(ops.ModOp, shifted, limit)

    def place_in(self, items):
        return self.below(self.build.value(ops.LengthOp, items))

    def create(self, depth):
        self.fresh(self.random.choice(TENSORS + LISTS))

    def compute(self, depth):
        wanted = self.random.choice(TENSORS)
        self.values.append(self.build.value(ops.SubOp, self.pick(wanted), self.pick(wanted)))

    def view(self, depth):
        value, pick = self.build.value, self.pick
        views = [
            lambda: value(ops.SelectOp, pick(MATRIX), self.below(2), axis=self.random.randrange(2)),
            lambda: value(ops.TransposeOp, pick(MATRIX), order=(1, 0)),
            lambda: value(ops.SliceOp, pick(FLAT), self.below(2), 2, 2, axis=0),
            lambda: value(ops.SliceOp, pick(VECTOR), 1, 2, -1, axis=0),
            lambda: value(ops.ReshapeOp, pick(MATRIX), 4),
            lambda: value(ops.ReshapeOp, pick(FLAT), 2, 2),
            lambda: value(ops.ContiguousOp, pick(MATRIX)),
            lambda: value(ops.DiagonalOp, pick(MATRIX)),
            lambda: value(ops.WindowOp, pick(FLAT), 2, 2, axis=0),
        ]
        self.values.append(self.random.choice(views)())

    def write(self, depth):
        wanted = self.random.choice(TENSORS)
        source = self.build.value(ops.AddOp, self.pick(wanted), self.pick(wanted))
        self.build.add(ops.WriteOp, self.pick(wanted), source)

    def scatter(self, depth):
        indices = self.build.array(np.array(self.random.choice([[1, 1], [-1, 0]])))
        operands = self.pick(self.random.choice(TENSORS)), self.pick(VECTOR), indices
        self.build.add(ops.ScatterOp, *operands, axis=0, combine=self.random.choice(["set", "add"]))

    def take_item(self, depth):
        items = self.pick(self.random.choice(LISTS))
        self.values.append(self.build.value(ops.GetOp, items, self.place_in(items)))

    def change_list(self, depth):
        wanted = self.random.choice(LISTS)
        items, item = self.pick(wanted), self.pick(wanted.item)
        kind = self.random.choice([ops.AppendOp, ops.AppendOp, ops.SetOp, ops.TruncateOp])
        operands = {ops.AppendOp: [item], ops.SetOp: [self.place_in(items), item]}
        self.build.add(kind, items, *operands.get(kind, [1]))

    def region(self, block, depth, types, *first):
        outer = list(self.values)
        with self.build.inside(block):
            self.values += block.args
            self.statements(3, depth + 1)
            self.build.add(ops.YieldOp, *first, *map(self.pick, types))
        self.values = outer
        return block

    def branch(self, depth):
        types = self.random.choices(TENSORS + LISTS, k=self.random.randrange(3))
        condition = self.build.value(ops.EqOp, self.below(2), 0)
        blocks = [self.region(Block(), depth, types) for _ in range(2)]
        self.values += self.build.add(ops.IfOp, condition, types=types, blocks=blocks)

    def loop(self, depth):
        types = self.random.choices(TENSORS + LISTS, k=self.random.randrange(3))
        operands = self.below(4), True, *map(self.pick, types)
        body = self.region(loop_body(types), depth, types, True)
        self.values += self.build.add(ops.LoopOp, *operands, types=types, blocks=[body])

    def statements(self, count, depth):
        kinds = [self.create, self.compute, self.view, self.view, self.write, self.scatter]
        kinds += [self.take_item, self.change_list] + [self.branch, self.loop] * (depth < 2)
        for _ in range(count):
            self.random.choice(kinds)(depth)


def random_graph(seed):
    """It takes `arguments`, and returns tensors and flat lists."""
    block = Block(arg_types=[MATRIX, LISTS[0], INT])
    writer = _Writer(seed, block)
    writer.statements(4 + seed % 12, 0)
    results = [writer.pick(wanted) for wanted in writer.random.choices(TENSORS + LISTS[:2], k=3)]
    block.add_op(ReturnOp(*results))
    function = FuncOp("main", (block.arg_types, [value.type for value in results]), Region(block))
    return Graph(ModuleOp([function]), plain_signature(function))


def assert_same(got, wanted):
    assert len(got) == len(wanted)
    for first, second in zip(got, wanted, strict=True):
        np.testing.assert_allclose(np.array(first), np.array(second), 1e-12, strict=True)
