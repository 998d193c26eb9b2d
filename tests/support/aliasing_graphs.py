"""Seeded random programs with views, writes, lists, branches, loops and size arithmetic."""

import random

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region

from tensorscript.backends.interpreter import Interpreter
from tensorscript.graphs.graph import Graph
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.graph import plain_signature
from tensorscript.ir.types import BOOL, INT, ListType, tensor_type

VECTOR = tensor_type("array", "float64", (None,))
MATRIX = tensor_type("array", "float64", (None, None))
INDICES = tensor_type("array", "int64", (None,))
VECTORS = ListType(VECTOR)
TYPES = (VECTOR, VECTOR, VECTOR, MATRIX, INDICES, VECTORS, INT, INT, BOOL)
ARGUMENTS = (VECTOR, VECTOR, MATRIX, INDICES, VECTORS, INT, INT, BOOL)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.block = Block(arg_types=ARGUMENTS)
        self.build = Builder(self.block)
        self.pools = {kind: [v for v in self.block.args if v.type == kind] for kind in ARGUMENTS}
        self.depth = 0

    def pick(self, kind):
        if kind == INT and self.random.random() < 0.3:
            return self.build.operand(self.random.choice([0, 1, 1, 2, 3, -1]))
        if kind == BOOL and self.random.random() < 0.15:
            return self.build.operand(self.random.random() < 0.5)
        values = self.pools[kind]
        return self.random.choice(values[-3:] if self.random.random() < 0.6 else values)

    def keep(self, kinds, values):
        for kind, value in zip(kinds, values, strict=True):
            self.pools[kind].append(value)

    def new(self, kind, cls, *operands, **properties):
        self.keep([kind], [self.build.value(cls, *operands, **properties)])

    def size(self, tensor, axis=0):
        return self.build.value(ops.SizeOp, tensor, axis=axis)

    def clamp(self, value, high):
        return self.build.value(ops.MinOp, self.build.value(ops.MaxOp, value, 0), high)

    def guarded(self, condition, action):
        """Run the action after a check, or only where the condition holds."""
        if self.random.random() < 0.15:
            message = str(self.random.random())
            self.build.add(ops.CheckOp, condition, error="ValueError", message=message)
            action()
        else:
            self.branch(condition, action)

    def nested(self, block, action, kinds, first=list):
        counts = {kind: len(values) for kind, values in self.pools.items()}
        self.depth += 1
        with self.build.inside(block):
            action()
            self.build.add(ops.YieldOp, *first(), *map(self.pick, kinds))
        self.depth -= 1
        for kind, count in counts.items():
            del self.pools[kind][count:]

    def branch(self, condition=None, action=None):
        condition = condition or self.pick(BOOL)
        kinds, blocks = self.random.sample(TYPES, 3), [Block(), Block()]
        self.nested(blocks[0], action or self.statements, kinds)
        self.nested(blocks[1], (lambda: None) if action else self.statements, kinds)
        self.keep(kinds, self.build.add(ops.IfOp, condition, types=kinds, blocks=blocks))

    def loop(self):
        kinds = self.random.sample(TYPES, 3)
        body, stops = loop_body(kinds), self.random.random() < 0.4

        def go():
            return [self.pick(BOOL) if stops else True]

        def action():
            self.keep([INT, *kinds], body.args)
            self.statements()

        operands = [self.build.value(ops.MinOp, self.pick(INT), 4), *go(), *map(self.pick, kinds)]
        self.nested(body, action, kinds, go)
        self.keep(kinds, self.build.add(ops.LoopOp, *operands, types=kinds, blocks=[body]))

    def failure(self):
        def action():
            self.statements(1)
            self.build.add(ops.CheckOp, False, error="ValueError", message="raised")

        if self.random.random() < 0.3:
            self.branch(self.build.value(ops.EqOp, self.pick(INT), 3), action)

    def flagged(self):
        """Two branches in a row, and perhaps a check, on conditions that may be related."""
        condition = self.pick(BOOL)
        self.branch(condition, self.statements)
        flag = self.build.value(ops.EqOp, self.pools[INT][-1], 1)
        self.branch(self.random.choice([condition, flag, self.pools[BOOL][-1]]), self.unary)
        if self.random.random() < 0.2:
            self.build.add(ops.CheckOp, condition, error="ValueError", message="late")

    def integer(self):
        classes = ops.AddOp, ops.AddOp, ops.SubOp, ops.MulOp, ops.MaxOp, ops.MinOp
        cls = self.random.choice([*classes, ops.FloorDivOp, ops.ModOp])
        self.new(INT, cls, self.pick(INT), self.pick(INT))

    def measure(self):
        if self.random.random() < 0.3:
            self.new(INT, ops.LengthOp, self.pick(VECTORS))
        else:
            self.new(INT, ops.SizeOp, self.pick(self.random.choice([VECTOR, MATRIX])), axis=0)

    def compare(self):
        cls = self.random.choice([ops.LtOp, ops.LeOp, ops.EqOp, ops.NeOp])
        self.new(BOOL, cls, self.pick(INT), self.pick(INT))

    def logic(self):
        cls, count = self.random.choice([(ops.NotOp, 1), (ops.AndOp, 2), (ops.OrOp, 2)])
        self.new(BOOL, cls, *(self.pick(BOOL) for _ in range(count)))

    def choose(self):
        kind = self.random.choice([INT, BOOL])
        self.new(kind, ops.WhereOp, self.pick(BOOL), self.pick(kind), self.pick(kind))

    def allocate(self):
        length = self.random.choice([1, 3, self.clamp(self.pick(INT), 5)])
        self.new(VECTOR, ops.FullOp, self.random.choice([0.0, 1.0, 2.5]), length, dtype="float64")

    def unary(self):
        kind = self.random.choice([VECTOR, VECTOR, MATRIX])
        self.new(kind, self.random.choice([ops.NegOp, ops.CopyOp]), self.pick(kind))

    def broadcast(self):
        value, pair = self.build.value, (self.pick(VECTOR), self.pick(VECTOR))
        a, b = map(self.size, pair)
        either = value(ops.OrOp, value(ops.EqOp, a, b), value(ops.EqOp, a, 1))

        def action():
            common = value(ops.WhereOp, value(ops.EqOp, a, 1), b, a)
            stretched = [value(ops.ExpandOp, vector, common) for vector in pair]
            self.new(VECTOR, self.random.choice([ops.AddOp, ops.MulOp]), *stretched)

        self.guarded(value(ops.OrOp, either, value(ops.EqOp, b, 1)), action)

    def cut(self, vector, wanted):
        size = self.size(vector)
        start = self.clamp(self.pick(INT), size)
        length = self.clamp(wanted, self.build.value(ops.SubOp, size, start))
        return self.build.value(ops.SliceOp, vector, start, length, 1, axis=0)

    def slice(self):
        kind = self.random.choice([VECTOR, VECTOR, INDICES])
        self.keep([kind], [self.cut(self.pick(kind), self.pick(INT))])

    def indexed(self, size, action):
        value, index = self.build.value, self.pick(INT)
        inside = value(ops.AndOp, value(ops.LeOp, 0, index), value(ops.LtOp, index, size))
        self.guarded(inside, lambda: action(index))

    def select(self):
        matrix, axis = self.pick(MATRIX), self.random.randrange(2)
        self.indexed(
            self.size(matrix, axis), lambda i: self.new(VECTOR, ops.SelectOp, matrix, i, axis=axis)
        )

    def rearrange(self):
        matrix = self.pick(MATRIX)
        count = self.build.value(ops.MulOp, self.size(matrix), self.size(matrix, 1))
        choice = self.random.randrange(4)
        if choice == 0:
            self.new(MATRIX, ops.TransposeOp, matrix, order=(1, 0))
        elif choice == 1:
            self.new(MATRIX, ops.UnsqueezeOp, self.pick(VECTOR), axis=self.random.randrange(2))
        elif choice == 2:
            self.new(MATRIX, ops.ContiguousOp, matrix)
        else:
            self.new(VECTOR, ops.ReshapeOp, matrix, count)

    def join(self):
        self.new(VECTOR, ops.ConcatOp, self.pick(VECTOR), self.cut(self.pick(VECTOR), 2), axis=0)

    def write(self):
        target = self.pick(VECTOR)
        total = self.build.value(ops.ReduceOp, self.pick(VECTOR), axes=(0,), combine="add")
        self.build.add(ops.WriteOp, target, self.build.value(ops.SubOp, total, target))

    def positions(self):
        vector = self.pick(VECTOR)
        choice = self.random.randrange(3)
        if choice == 0:
            self.new(INDICES, ops.ArgSortOp, vector, self.size(vector), descending=False)
        elif choice == 1:
            self.new(INDICES, ops.IotaOp, self.clamp(self.pick(INT), 4))
        else:
            shift = self.build.value(ops.FullOp, self.pick(INT), dtype="int64")
            cls = self.random.choice([ops.AddOp, ops.ModOp, ops.MinOp, ops.FloorDivOp])
            self.new(INDICES, cls, self.pick(INDICES), shift)

    def gather(self):
        kind = self.random.choice([VECTOR, INDICES])
        source, indices = self.pick(kind), self.pick(INDICES)
        inside = self.build.value(ops.InRangeOp, indices, 0, self.size(source))
        self.guarded(inside, lambda: self.new(kind, ops.GatherOp, source, indices, axis=0))

    def collect(self):
        if self.random.random() < 0.5:
            self.build.add(ops.AppendOp, self.pick(VECTORS), self.pick(VECTOR))
        else:
            items = self.pick(VECTOR), self.pick(VECTOR)
            self.keep([VECTORS], self.build.add(ops.ListOp, *items, types=[VECTORS]))

    def item(self):
        items = self.pick(VECTORS)

        def action(index):
            if self.random.random() < 0.6:
                self.new(VECTOR, ops.GetOp, items, index)
            else:
                self.build.add(ops.SetOp, items, index, self.pick(VECTOR))

        self.indexed(self.build.value(ops.LengthOp, items), action)

    def statements(self, count=5):
        simple = [self.integer, self.integer, self.measure, self.compare, self.compare, self.logic]
        simple += [self.choose, self.allocate, self.unary, self.unary, self.broadcast, self.slice]
        simple += [self.select, self.rearrange, self.join, self.write, self.positions, self.gather]
        simple += [self.collect, self.item]
        nesting = (
            [self.branch, self.loop, self.loop, self.failure, self.flagged]
            if self.depth < 2
            else []
        )
        for _ in range(count):
            self.random.choice(simple + nesting)()


def random_graph(seed, statements=20):
    writer = _Writer(seed)
    writer.statements(statements)
    results = [writer.pick(kind) for kind in TYPES[1:]]
    writer.block.add_op(ReturnOp(*results))
    function = FuncOp("main", (ARGUMENTS, [r.type for r in results]), Region(writer.block))
    return Graph(ModuleOp([function]), plain_signature(function))


def random_arguments(seed):
    """Flat values for `ARGUMENTS`. The tensors sometimes overlap."""
    rng = np.random.default_rng(seed)
    size = rng.integers(0, 5)
    matrix = rng.standard_normal((rng.integers(1, 4), size))
    first = matrix[0] if rng.random() < 0.3 else rng.standard_normal(size)
    second = first if rng.random() < 0.2 else rng.standard_normal(rng.choice([size, size, 1, 3]))
    items = [first, rng.standard_normal(size)][: rng.integers(0, 3)]
    numbers = [int(rng.choice([-1, 0, 1, 2, 3, 4, 2**63 - 1])) for _ in range(2)]
    return [first, second, matrix, rng.integers(0, 3, 2), items, *numbers, bool(rng.integers(2))]


def outcome(graph, seed):
    """All that a caller can see: results or exception, written arguments, and shared memory."""
    arguments = random_arguments(seed)
    try:
        results = Interpreter(graph)(arguments)
    except ValueError as error:
        results = [str(error)]
    seen = [*results, *arguments]
    flat = [item for value in seen for item in (value if isinstance(value, list) else [value])]
    arrays = [value for value in flat if isinstance(value, np.ndarray)]
    return seen, [[bool(np.shares_memory(a, b)) for a in arrays] for b in arrays]
