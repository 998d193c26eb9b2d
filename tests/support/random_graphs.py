"""Random valid graphs of views, writes, reductions, branches, loops and lists.

Every element is a small whole number, so that results are exact in any order of summing.
"""

import random

import numpy as np
from native_graphs import graph_of
from xdsl.ir import Block

from tensorscript.ir import ops, types
from tensorscript.ir.builder import loop_body
from tensorscript.ir.types import dims_of, dtype_of

DTYPES = ["float32", "float32", "float64", "int64", "int32", "int8"]
SIZES = [1, 2, 3, 4, 6, 16, 20, 37]
MOST_ELEMENTS = 5000


class Generator:
    """`shapes` has the sizes that each tensor will have, whatever its type says."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice(DTYPES)
        self.shapes, self.pool, self.unwritable = {}, [], set()

    def example(self):
        shape = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 3))]
        shape = [min(size, 6) for size in shape[:-2]] + shape[-2:]
        order = self.random.sample(range(len(shape)), len(shape))
        values = np.random.default_rng(self.random.getrandbits(32)).integers(-3, 4, shape)
        array = values.astype(self.dtype)
        return self.random.choice([array, array, array.transpose(order), array[::-1]])

    def graph(self):
        examples = [self.example() for _ in range(self.random.randint(1, 2))]

        def body(build, *arguments):
            self.build = build
            for argument, example in zip(arguments, examples, strict=True):
                self.add(argument, example.shape)
            self.steps(self.random.randint(4, 14), depth=0)
            return [self.pool[-1], *self.random.sample(self.pool, min(2, len(self.pool)))]

        return graph_of(body, *examples, dynamic=self.random.random() < 0.6), examples

    def add(self, value, shape, like=None):
        self.shapes[value] = tuple(shape)
        self.pool.append(value)
        if like in self.unwritable:
            self.unwritable.add(value)
        return value

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.7 else self.pool)

    def steps(self, count, depth):
        flat = [self.elementwise] * 4 + [self.view] * 4 + [self.write, self.reduce] * 2
        flat += [self.reshape, self.gather, self.scatter, self.concat, self.scan, self.matmul]
        flat += [self.normalise, self.through_list, self.compact]
        for _ in range(count):
            x = self.pick()
            if depth < 2 and self.random.random() < 0.12:
                self.random.choice([self.branch, self.loop])(x, depth + 1)
            else:
                self.random.choice(flat)(x)

    def op(self, cls, *operands, **properties):
        return self.build.value(cls, *operands, **properties)

    def sizes(self, x):
        return [self.build.size(x, axis) for axis in range(len(dims_of(x)))]

    def axis(self, x):
        return self.random.randrange(len(self.shapes[x]))

    def small(self, x):
        return self.op(ops.RemOp, x, self.op(ops.FullOp, 5, dtype=dtype_of(x)))

    def partner(self, x):
        """A tensor that broadcasts to `x`."""
        shape = self.shapes[x]
        same = [y for y in self.pool if self.shapes[y] == shape[len(shape) - len(self.shapes[y]) :]]
        y = self.random.choice(same)
        for axis, size in enumerate(self.shapes[y]):
            if size and self.random.random() < 0.2:
                y = self.op(ops.SliceOp, y, self.random.randrange(size), 1, 1, axis=axis)
            elif self.random.random() < 0.1:
                y = self.op(ops.SliceOp, y, size - 1, self.build.size(y, axis), -1, axis=axis)
        return y

    def elementwise(self, x):
        y, cls = self.partner(x), self.random.choice([ops.AddOp, ops.SubOp, ops.MaxOp, ops.MulOp])
        result = self.op(cls, x, y)
        if self.random.random() < 0.2:
            result = self.op(ops.WhereOp, self.op(ops.LtOp, x, y), result, y)
        return self.add(self.small(result) if cls is ops.MulOp else result, self.shapes[x])

    def view(self, x):
        shape = list(self.shapes[x])
        kind = self.random.choice(["select", "slice", "slice", "transpose", "expand", "window"])
        if not shape or kind == "expand":
            return self.expand(x)
        axis = self.axis(x)
        size = shape[axis]
        if kind == "select" and size:
            view = self.op(ops.SelectOp, x, self.random.randrange(size), axis=axis)
            del shape[axis]
        elif kind == "transpose":
            order = self.random.sample(range(len(shape)), len(shape))
            view, shape = self.op(ops.TransposeOp, x, order=tuple(order)), [shape[a] for a in order]
        elif kind == "window" and size >= 2 and len(shape) < 4:
            view = self.op(ops.WindowOp, x, 2, 1, axis=axis)
            shape = [*shape[:axis], size - 1, *shape[axis + 1 :], 2]
            self.unwritable.add(view)
        else:
            start, step = self.random.randint(0, min(size, 2)), self.random.choice([1, 1, 2])
            shape[axis] = len(range(start, size, step))
            rest = self.op(ops.AddOp, self.build.size(x, axis), step - 1 - start)
            view = self.op(
                ops.SliceOp, x, start, self.op(ops.FloorDivOp, rest, step), step, axis=axis
            )
        return self.add(view, shape, x)

    def expand(self, x):
        shape = list(self.shapes[x])
        if len(shape) > 3 or np.prod(shape) * 4 > MOST_ELEMENTS:
            return x
        axis, size = self.random.randint(0, len(shape)), self.random.choice([1, 4])
        view = self.op(ops.UnsqueezeOp, x, axis=axis)
        sizes = self.sizes(view)
        sizes[axis] = size
        view = self.op(ops.ExpandOp, view, *sizes)
        self.unwritable.add(view)
        return self.add(view, [*shape[:axis], size, *shape[axis:]])

    def reshape(self, x):
        shape, sizes = list(self.shapes[x]), self.sizes(x)
        if self.random.random() < 0.3:
            return self.add(
                self.op(self.random.choice([ops.ContiguousOp, ops.CopyOp]), x), shape, x
            )
        axis = self.axis(x) if shape else 0
        if len(shape) > axis + 1:
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
            sizes[axis : axis + 2] = [self.op(ops.MulOp, *sizes[axis : axis + 2])]
        elif shape and shape[axis] % 2 == 0:
            shape[axis:] = sizes[axis:] = [2, shape[axis] // 2]
        return self.add(self.op(ops.ReshapeOp, x, *sizes), shape, x)

    def write(self, x):
        if x not in self.unwritable:
            source = self.partner(x)
            if self.random.random() < 0.6:
                source = self.small(self.op(ops.AddOp, x, source))
            self.build.add(ops.WriteOp, x, source)

    def reduce(self, x):
        shape = self.shapes[x]
        axes = tuple(axis for axis in range(len(shape)) if self.random.random() < 0.5)
        combine = self.random.choice(["add", "max", "min"] if all(shape) else ["add"])
        if len(axes) == 1 and combine != "add" and self.random.random() < 0.5:
            found = self.op(ops.ArgReduceOp, x, axis=axes[0], combine=combine)
            result = self.op(ops.CastOp, self.small(found), dtype=self.dtype)
        else:
            result = self.small(self.op(ops.ReduceOp, x, axes=axes, combine=combine))
        return self.add(result, [size for axis, size in enumerate(shape) if axis not in axes])

    def normalise(self, x):
        if (last := len(self.shapes[x]) - 1) >= 0 and all(self.shapes[x]):
            y = self.small(self.op(ops.MulOp, x, x))
            for combine in ("max", "add"):
                total = self.op(ops.ReduceOp, y, axes=(last,), combine=combine)
                y = self.small(self.op(ops.SubOp, y, self.op(ops.UnsqueezeOp, total, axis=last)))
            self.add(y, self.shapes[x])

    def positions(self, size):
        count = self.random.choice([1, 3, 19])
        return self.build.array(
            np.array([self.random.randrange(-size, size) for _ in range(count)])
        )

    def gather(self, x):
        if (shape := list(self.shapes[x])) and all(shape) and np.prod(shape) < MOST_ELEMENTS:
            axis = self.axis(x)
            positions = self.positions(shape[axis])
            shape[axis] = dims_of(positions)[0]
            self.add(self.op(ops.GatherOp, x, positions, axis=axis), shape)

    def scatter(self, x):
        if (shape := self.shapes[x]) and all(shape) and x not in self.unwritable:
            axis = self.axis(x)
            positions = self.positions(shape[axis])
            values = self.op(ops.GatherOp, x, self.op(ops.NotOp, positions), axis=axis)
            combine = self.random.choice(["set", "add", "max"])
            self.build.add(
                ops.ScatterOp, x, self.small(values), positions, axis=axis, combine=combine
            )

    def concat(self, x):
        if (shape := list(self.shapes[x])) and np.prod(shape) < MOST_ELEMENTS:
            axis = self.axis(x)
            shape[axis] *= 2
            self.add(self.op(ops.ConcatOp, x, self.op(ops.NegOp, x), axis=axis), shape)

    def scan(self, x):
        if self.shapes[x]:
            total = self.op(
                ops.ScanOp, x, axis=self.axis(x), combine=self.random.choice(["add", "max"])
            )
            self.add(self.small(total), self.shapes[x])

    def matmul(self, x):
        if len(shape := self.shapes[x]) >= 2 and np.prod(shape[:-1]) * shape[-2] < MOST_ELEMENTS:
            order = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
            square = self.op(ops.MatmulOp, self.small(x), self.op(ops.TransposeOp, x, order=order))
            self.add(self.small(square), (*shape[:-1], shape[-2]))

    def compact(self, x):
        if len(self.shapes[x]) == 1:
            chosen = self.op(ops.NonzeroOp, self.op(ops.LtOp, self.partner(x), x))
            picked = self.op(ops.GatherOp, x, chosen, axis=0)
            self.add(self.op(ops.ReduceOp, picked, axes=(0,), combine="add"), ())

    def through_list(self, x):
        shape, other = self.shapes[x], self.op(ops.NegOp, x)
        (items,) = self.build.add(ops.ListOp, other, types=[types.ListType(x.type)])
        self.build.add(ops.AppendOp, items, x)
        if self.random.random() < 0.5 or len(shape) > 3:
            self.add(self.op(ops.GetOp, items, 1), shape, x)
        else:
            axis = self.random.randint(0, len(shape))
            stacked = self.op(ops.ConcatListOp, items, axis=axis, stack=True)
            self.add(stacked, (*shape[:axis], 2, *shape[axis:]))

    def region(self, block, x, depth):
        """Fill a block, and give a tensor with the shape of `x`."""
        outer = list(self.pool)
        with self.build.inside(block):
            self.add(x, self.shapes[x], x)
            self.steps(self.random.randint(1, 4), depth)
            same = [y for y in self.pool[len(outer) :] if self.shapes[y] == self.shapes[x]]
            result = self.random.choice([y for y in same if y is x or y not in self.unwritable])
        self.pool = outer
        return result

    def branch(self, x, depth):
        total = self.op(ops.ReduceOp, x, axes=tuple(range(len(self.shapes[x]))), combine="add")
        is_true = self.op(ops.ItemOp, self.op(ops.CastOp, self.small(total), dtype="bool"))
        blocks = [Block(), Block()]
        for block in blocks:
            block.add_op(ops.YieldOp.of([self.region(block, x, depth)]))
        self.add(
            self.build.add(ops.IfOp, is_true, types=[x.type], blocks=blocks)[0], self.shapes[x], x
        )

    def loop(self, x, depth):
        body, go = loop_body([x.type]), self.build.operand(True)
        self.shapes[body.args[1]] = self.shapes[x]
        if x in self.unwritable:
            self.unwritable.add(body.args[1])
        body.add_op(ops.YieldOp.of([go, self.region(body, body.args[1], depth)]))
        trips = self.random.randint(0, 3)
        (result,) = self.build.add(ops.LoopOp, trips, go, x, types=[x.type], blocks=[body])
        self.add(result, self.shapes[x], x)


def random_graph(seed):
    """A graph, and arguments for it."""
    return Generator(seed).graph()
