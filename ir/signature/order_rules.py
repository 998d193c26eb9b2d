"""The rules by which the order of a result's axes in memory follows from the arguments' orders.

A graph makes its tensors in one order, whatever its arguments are. NumPy and PyTorch mostly follow
their operands, so a signature carries a small table of their rules, for a call to work through.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

# For each axis, a number that is greater the further apart its elements lie, or one of these two.
Layout = tuple[int, ...]
SHORT, EXPANDED = -1, 0
# Axes, from the outermost in memory to the innermost.
Axes = tuple[int, ...]
# The first number of an input or a result is its position. An input's layout in C order follows.
INPUT, RESULT = "input", "result"
EITHER = "either"  # any one of the operands
POINTWISE = "pointwise"  # no tensor: it says that the graph treats all elements alike
# Past this many layouts for one row, the rest are ignored. It bounds the work for any table.
_MOST_LAYOUTS = 8
_MOST_COMBINATIONS = 64


class Rule(NamedTuple):
    """A row of the table: how one tensor's layout follows from those of other rows."""

    kind: str
    rows: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()

    def __str__(self) -> str:
        return " ".join(map(str, (self.kind, *self.rows, ":", *self.numbers)))

    @classmethod
    def parse(cls, text: str) -> "Rule":
        (kind, *rows), numbers = map(str.split, text.split(":"))
        return cls(kind, (*map(int, rows),), (*map(int, numbers),))


def layout_of(shape: Sequence[int], strides: Sequence[int]) -> Layout:
    steps = sorted({0, *map(abs, strides)})
    pairs = zip(shape, strides, strict=True)
    return tuple(SHORT if size < 2 else steps.index(abs(step)) for size, step in pairs)


def dense(template: Layout, axes: Iterable[int] | None = None) -> Layout:
    """The layout of a new tensor, by default in C order, whose short axes are the template's."""
    order = range(len(template)) if axes is None else axes
    long = [axis for axis in order if template[axis] != SHORT][::-1]
    return tuple(long.index(axis) + 1 if axis in long else SHORT for axis in range(len(template)))


def axes_of(layout: Layout) -> Axes:
    """Its order in memory. Short and expanded axes keep their places."""
    moving = [axis for axis, step in enumerate(layout) if step > 0]
    ordered = iter(sorted(moving, key=lambda axis: -layout[axis]))
    return tuple(next(ordered) if step > 0 else axis for axis, step in enumerate(layout))


def is_in_c_order(layout: Layout) -> bool:
    return axes_of(layout) == tuple(range(len(layout)))


def channels_last(rank: int) -> Axes:
    return (0, *range(2, rank), 1)


def _aligned(template: Layout, operands: Sequence[Layout]) -> tuple[Layout, list[Layout]]:
    """The operands at the result's rank, and the template with the axes that are short in all."""
    padded = [(SHORT,) * (len(template) - len(it)) + it for it in operands]
    columns = zip(template, *padded, strict=True)
    return tuple(SHORT if max(rest) == SHORT else own for own, *rest in columns), padded


def _votes(operands: Sequence[Layout], inner: int, outer: int) -> list[bool]:
    """Of each operand that has a say, whether it has these two axes the other way round."""
    return [it[inner] > it[outer] for it in operands if it[inner] > 0 < it[outer]]


def _as_pytorch(template: Layout, *given: Layout) -> Layout:
    """The insertion sort of PyTorch's `TensorIterator`, in which the first operand decides."""
    template, operands = _aligned(template, given)
    order = [axis for axis in range(len(template)) if template[axis] != SHORT][::-1]
    for start in range(1, len(order)):
        at = start
        for before in reversed(range(start)):
            if votes := _votes(operands, order[before], order[at]):
                if not votes[0]:
                    break
                order[before], order[at], at = order[at], order[before], before
    return dense(template, order[::-1])


def _as_numpy(template: Layout, *given: Layout) -> Layout:
    """The insertion sort of NumPy's `nditer`, in which C order wins any conflict."""
    template, operands = _aligned(template, given)
    order = [*reversed(range(len(template)))]
    for start in range(1, len(order)):
        at = start
        for before in reversed(range(start)):
            if votes := _votes(operands, order[before], order[start]):
                if not all(votes):
                    break
                at = before
        order.insert(at, order.pop(start))
    return dense(template, order[::-1])


def _by_strides(template: Layout, model: Layout) -> Layout:
    """NumPy's `order="K"` for a copy, which puts an expanded axis innermost."""
    template, _ = _aligned(template, [model])
    return dense(template, sorted(range(len(model)), key=lambda axis: -model[axis]))


def _has_order(layout: Layout, axes: Axes) -> bool:
    """Whether it has this order, and that can be told from C's."""
    return dense(layout) != dense(layout, axes) == dense(layout, axes_of(layout))


def _in_order_if(
    order: Callable[[int], Axes], agree: Callable[[Iterable[bool]], bool]
) -> Callable[..., Layout]:
    """The rule of a function that knows one order besides C's."""

    def rule(template: Layout, *operands: Layout) -> Layout:
        axes = order(len(template))
        is_kept = agree(len(it) == len(axes) and _has_order(it, axes) for it in operands)
        return dense(template, axes if is_kept else None)

    return rule


def _viewed(sources: Layout, layout: Layout) -> Layout:
    """Each of `sources` is the operand's axis counted from 1, or else `SHORT` or `EXPANDED`."""
    return tuple(layout[axis - 1] if axis > 0 else axis for axis in sources)


def _reshaped(groups: Layout, layout: Layout) -> Layout:
    """`groups` numbers the old axes and then the new. Those that become each other are equal."""
    old, new = groups[: len(layout)], groups[len(layout) :]
    order = [axis for axis in axes_of(layout) if layout[axis] != SHORT]
    runs = [group for group, _ in itertools.groupby(old[axis] for axis in order)]
    if order != sorted(order, key=lambda axis: (runs.index(old[axis]), axis)):
        return dense(new)
    places = [runs.index(group) if group in runs else 0 for group in new]
    return dense(new, sorted(range(len(new)), key=places.__getitem__))


def _nested(template: Layout, outer: Layout, inner: Layout) -> Layout:
    """The axes of one operand lie outside all those of the other."""
    pairs = zip(outer, inner, strict=True)
    return _by_strides(template, tuple(a + max(0, *inner) if a > 0 else b for a, b in pairs))


# From a rule's numbers and its operands' layouts. The numbers are mostly the layout in C order.
KINDS: dict[str, Callable[..., Layout]] = {
    "fixed": lambda layout: layout,
    "view": _viewed,
    "reshape": _reshaped,
    "torch": _as_pytorch,
    "numpy": _as_numpy,
    "strides": _by_strides,
    "nested": _nested,
    "channels": _in_order_if(channels_last, any),
    "all_channels": _in_order_if(channels_last, all),
    "fortran": _in_order_if(lambda rank: tuple(reversed(range(rank))), all),
}


def layouts_of(
    rules: Sequence[Rule], given: Mapping[int, Iterable[Layout]]
) -> list[dict[Layout, None]]:
    """The layouts that each row may have, if each input has one that is `given`, or C's.

    A row has several after a branch or a loop, and none if its order is not known.
    """
    found: list[dict[Layout, None]] = [{} for _ in rules]
    has_cycle = any(max(rows, default=-1) >= at for at, (_, rows, _) in enumerate(rules))
    is_growing = True
    while is_growing:
        is_growing = False
        for known, (kind, rows, numbers) in zip(found, rules, strict=True):
            operands, count = [found[row] for row in rows], len(known)
            if kind == INPUT:
                made = [*given.get(numbers[0], [numbers[1:]])]
            elif kind in (EITHER, RESULT, POINTWISE):
                made = [layout for operand in operands for layout in operand]
            else:
                choices = itertools.islice(itertools.product(*operands), _MOST_COMBINATIONS)
                made = [KINDS[kind](numbers, *choice) for choice in choices]
            known.update((layout, None) for layout in made if len(known) < _MOST_LAYOUTS)
            is_growing |= has_cycle and len(known) > count
    return found
