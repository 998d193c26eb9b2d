"""Writes expressions as the body of a CUDA C function, which takes its parameters as words."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from tensorscript.backends.cuda import elementwise
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.expressions import (
    Address,
    Apply,
    ArgReduce,
    Axis,
    Expr,
    Index,
    Known,
    Load,
    Reduce,
    product,
)
from tensorscript.backends.native.plan.kernels import is_outside, literal, parameter_type
from tensorscript.backends.native.plan.nests import moved_by
from tensorscript.backends.native.plan.reductions import identity
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS

# The words of a stage or a kernel. The first is the address of the context's scratch memory.
WORDS = "w"
SCRATCH = f"bitcast<int64*>({WORDS}[0])"

_UNROLLED, _LIGHT_BODY = 4, 16  # trips, and nodes


class Share(NamedTuple):
    """The trips of a loop that one thread takes, as C expressions."""

    first: str
    step: str


class Printer:
    """The body of one function. Each node is written once, and inner blocks share the result."""

    def __init__(self) -> None:
        # What the host passes in each word after the first.
        self.arguments: list[Expr] = []
        self._head: list[str] = []
        self._lines: list[str] = []
        self._names: ChainMap[Expr, str] = ChainMap()
        self._numbers = itertools.count()

    @property
    def text(self) -> str:
        return "".join(f"  {line}\n" for line in (*self._head, *self._lines))

    def line(self, text: str) -> None:
        self._lines.append("  " * (len(self._names.maps) - 1) + text)

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def bind(self, node: Expr, name: str) -> None:
        """Let a name stand for a node, until the end of this block."""
        self._names[node] = name

    @contextmanager
    def block(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{")
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents
        self.line(f"}}{tail}")

    def number(self, value: tir.Index) -> str:
        """A number that the host has computed."""
        return self.value(Known(tir.as_value(value)))

    def count(self, axes: Sequence[Axis]) -> str:
        return self.value(product(axis.extent for axis in axes))

    def unravel(self, flat: str, axes: Sequence[Axis]) -> None:
        """Give the axes the position that has this number in C order."""
        if axes:
            rest = self.fresh("i")
            self.line(f"int64 {rest} = {flat};")
            self.bind(axes[0], rest)
        for axis in reversed(axes[1:]):
            size, name = self.value(axis.extent), self.fresh("i")
            self.line(f"int64 {name} = split_off({rest}, {size});")
            self.bind(axis, name)

    @contextmanager
    def loop(self, axes: Sequence[Axis], share: Share | None = None) -> Iterator[None]:
        """Run through the axes in C order: all their positions, or one thread's share."""
        if share is None and len(axes) > 1:
            with self.loop(axes[:1]), self.loop(axes[1:]):
                yield
            return
        (first, step), count, i = share or ("0", "1"), self.count(axes), self.fresh("i")
        if share:
            self.line("#pragma unroll 1")
        with self.block(f"for (int64 {i} = {first}; {i} < {count}; {i} += {step})"):
            self.unravel(i, axes)
            yield

    @contextmanager
    def _unrolled(self, axes: Sequence[Axis], share: Share | None) -> Iterator[None]:
        """A `loop` with several loads in flight. The compiler would divide to count its trips."""
        assert share is not None
        count, i, k = self.count(axes), self.fresh("i"), self.fresh("i")
        self.line("#pragma unroll 1")
        with self.block(
            f"for (int64 {i} = {share.first}; {i} < {count}; {i} += {_UNROLLED} * {share.step})"
        ):
            self.line("#pragma unroll")
            with self.block(f"for (int {k} = 0; {k} < {_UNROLLED}; ++{k})"):
                at = f"{i} + {k} * {share.step}"
                with self.block(f"if ({at} < {count})"):
                    self.unravel(at, axes)
                    yield

    def function(
        self,
        positions: Sequence[Sequence[Axis]],
        body: Callable[[], str | None],
        given: Sequence[Expr] = (),
    ) -> str:
        """A lambda of a flat position in each group of axes, and then of the `given` nodes."""
        name, flats = self.fresh("f"), [self.fresh("i") for _ in positions]
        values = {node: self.fresh() for node in given}
        parameters = [
            *(f"int64 {it}" for it in flats),
            *(f"{n.dtype} {v}" for n, v in values.items()),
        ]
        with self.block(f"auto {name} = [&]({', '.join(parameters)})", ";"):
            self._names.update(values)
            for flat, axes in zip(flats, positions, strict=True):
                self.unravel(flat, axes)
            if (result := body()) is not None:
                self.line(f"return {result};")
        return name

    def value(self, node: Expr) -> str:
        """Write what computes a node, and give its name or its literal."""
        if node in self._names:
            return self._names[node]
        number = node.constant if isinstance(node, Index) else literal(node)
        if number is not None:
            return elementwise.constant(number, node.dtype)
        if is_outside(node) and not node.has_loads:
            return self._parameter(node)
        if isinstance(node, Reduce | ArgReduce):
            self.finish(node, self.accumulate(node))
        else:
            text = self._expression(node)
            self.bind(node, self.fresh())
            self.line(f"{parameter_type(node)} {self._names[node]} = {text};")
        return self._names[node]

    def _parameter(self, node: Expr) -> str:
        self.arguments.append(node)
        name, word, found = f"p{len(self.arguments)}", len(self.arguments), parameter_type(node)
        self._head.append(f"{found} {name} = bitcast<{found}>({WORDS}[{word}]);")
        self._names.maps[-1][node] = name
        return name

    def _expression(self, node: Expr) -> str:
        if isinstance(node, Index):
            terms = (
                [*([] if factor == 1 and atoms else [f"{factor}LL"]), *map(self.value, atoms)]
                for atoms, factor in node.terms.items()
            )
            return " + ".join(map(" * ".join, terms))
        children = [self.value(child) for child in node.children]
        if isinstance(node, Apply):
            return elementwise.applied(node, children)
        if isinstance(node, Address):
            return " + ".join(children)
        assert isinstance(node, Load)
        item = f"{children[0]}[{children[1]}]"
        return item if node.guard is None else f"{children[2]} ? {item} : {node.dtype}{{}}"

    def store(self, place: Load, value: Expr, combine: str | None = None) -> None:
        """Store an element where the place's guard holds. One that combines does so atomically."""
        with self.block(f"if ({self.value(place.guard)})") if place.guard else nullcontext():
            item, target = (
                self.value(value),
                f"{self.value(place.pointer)}[{self.value(place.offset)}]",
            )
            if combine:
                self.line(f"combine_into(&{target}, {item}, combine_{combine}());")
            else:
                self.line(f"{target} = {item};")

    def accumulate(
        self, node: Reduce | ArgReduce, axes: Sequence[Axis] = (), share: Share | None = None
    ) -> str:
        """Write a reduction's loop, over its `axes` in that order, and name what it has found."""
        total, body = self.fresh(), node.body
        self.line(f"auto {total} = {start_of(node)};")
        is_light = not body.has_loops and len(moved_by([body], node.bound)) <= _LIGHT_BODY
        with (self._unrolled if share and is_light else self.loop)(axes or node.bound, share):
            is_product = isinstance(body, Apply) and body.function is ops.MulOp
            if is_product and node.combine == "add" and body.dtype in FLOATS:
                self.line(
                    f"{total} = multiply_add({', '.join(map(self.value, body.children))}, {total});"
                )
                return total
            item = self.value(body)
            if isinstance(node, ArgReduce):
                item = f"Best<{body.dtype}>{{{item}, {self.value(node.bound[0])}}}"
            self.line(f"{total} = {combiner_of(node)}({total}, {item});")
        return total

    def finish(self, node: Reduce | ArgReduce, total: str) -> None:
        """Let the node stand for what `accumulate` has found."""
        self.bind(node, f"{total}.position" if isinstance(node, ArgReduce) else total)


def start_of(node: Reduce | ArgReduce) -> str:
    """What a reduction has found before its first element."""
    none = elementwise.constant(identity(node.combine, node.body.dtype), node.body.dtype)
    return f"Best<{node.body.dtype}>{{{none}, NOWHERE}}" if isinstance(node, ArgReduce) else none


def combiner_of(node: Reduce | ArgReduce) -> str:
    if isinstance(node, ArgReduce):
        return f"combine_best<{str(node.combine == 'max').lower()}>()"
    return f"combine_{node.combine}()"
