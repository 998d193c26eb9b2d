"""What Relax hands back shares memory exactly where Python's does."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
import torch
from conformance import assert_same

import tensorscript as ts


def memory_in(value):
    if isinstance(value, list):
        yield value
    if isinstance(value, list | tuple):
        for item in value:
            yield from memory_in(item)
    elif isinstance(value, np.ndarray | torch.Tensor):
        yield np.asarray(value)


def outcome(program, arguments):
    """The values after the call, and again after a write to each tensor in turn."""
    held, result = list(memory_in(arguments)), None
    with suppress(ValueError):
        result = program(*arguments)
    held += memory_in((arguments, result))
    lists = [it for it in held if isinstance(it, list)]
    tensors = [it for it in held if not isinstance(it, list)]
    seen = [[a is b for a, b in itertools.combinations(lists, 2)]]
    for mark, tensor in enumerate(tensors, 100):
        seen.append([it.tolist() for it in tensors])
        if tensor.size and tensor.flags.writeable:
            tensor[(-1,) * tensor.ndim] = mark
    return [*seen, [it.tolist() for it in tensors]]


def check(program, make_calls):
    compiled = ts.compile(program, make_calls()[:2], backend="relax")
    for plain, given in zip(make_calls(), make_calls(), strict=True):
        assert outcome(compiled, given) == outcome(program, plain)


def grid(rows):
    return np.arange(rows * 4.0).reshape(rows, 4)


def test_views_of_an_argument_and_of_other_results():
    def views(x, i):
        y = x + 1
        z = y * 2
        return x[i], x.T[::-2], x.reshape(-1), x[None, 1:], y[1:], y, y.T.reshape(-1), z[0], z[:, 3]

    check(views, lambda: [(grid(2), 0), (grid(3), -1), (grid(6)[::2], 1)])


def test_pytorch_s_views():
    def views(x):
        y = x * 2
        return (
            x.unfold(1, 2, 1),
            x.diagonal(),
            x[:1].expand(3, -1),
            y.T.contiguous(),
            *y.chunk(2, 1),
            y,
        )

    check(views, lambda: [(torch.from_numpy(grid(n)),) for n in (2, 3, 1)])


def test_the_data_decides_what_is_returned():
    def choose(x, y, steps):
        z = x if steps % 2 else y
        for _ in range(steps):
            z = z[1:] if z[0, 0] < 4 else z + 1
        y += 1
        return z

    check(choose, lambda: [(grid(3 + steps), grid(4 + steps), steps) for steps in range(4)])


def test_items_that_move_stay_themselves_also_after_an_exception():
    def rotate(items, x, fails):
        items.append(items.pop(0))
        items.append(x[0])
        if fails:
            raise ValueError
        return [items[0]] * len(items)

    check(rotate, lambda: [(list(grid(n)), grid(n), n == 4) for n in (2, 3, 4)])


def test_lists_keep_their_identity():
    def longest(rows, other):
        rows.append(rows.pop(0))
        return max(rows, key=len) if len(other) > 1 else other

    check(longest, lambda: [([[1], [2, 3]], [4]), ([[1, 2, 3], [2], []], [4, 5])])


def test_a_view_that_recursion_finds():
    def middle(x):
        if len(x) < 3:
            return x, 0
        found, depth = middle(x[1:-1])
        return found, depth + 1

    check(middle, lambda: [(grid(n),) for n in (2, 5, 8)])


class Keeper:
    def __init__(self):
        self.last, self.total = np.zeros(2), np.zeros(2)

    def __call__(self, x):
        self.total += self.last
        self.last = x
        return self.total[:1]


def test_state_holds_the_argument_itself():
    seen = []
    for program in (Keeper(), ts.compile(Keeper(), [(np.ones(2),)], backend="relax")):
        x = np.ones(2)
        first = program(x)
        x += 1
        program(x)
        seen.append([first, program(x)])
    assert_same(*seen)


def test_a_write_through_a_reshape_needs_the_order_that_it_assumes():
    def mark(x):
        x.reshape(-1)[0] = 9
        return x.sum()

    compiled = ts.compile(mark, [(grid(4),)], backend="relax")
    assert compiled(grid(4)) == mark(grid(4))
    with pytest.raises(ts.ArgumentError, match="contiguous"):
        compiled(grid(4).T)
