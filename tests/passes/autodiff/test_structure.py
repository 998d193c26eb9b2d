"""Derivatives through views, writes, lists, branches, loops and calls."""

import pytest
import torch
from derivatives import Case, doubles


def views(x, y):
    a, b = x.t()[1:3].chunk(2, 0)
    return (a * b).sum() + x.unfold(1, 2, 1).prod(-1).sum() + x[:3, :3].diagonal().sin() * y[0]


def broadcasts(x, y):
    return (x * y + y[None] / (2 + x[:, :1].square())).tanh(), y.expand(2, -1) * x[1, 1]


def writes_in_a_row(x, y):
    table = x.clone()
    table[0] = y * x[1]
    table[1:, 1] += table[:-1, 2].clone().sin()
    table.t()[0].mul_(2)
    table[table < -1] = 0
    table.view(-1)[::3] = 1.5
    return table.square()


def writes_in_a_loop(x, y):
    table = x.clone()
    for row in range(1, len(table)):
        table[row, 1:] += torch.tanh(table[row - 1, :-1].clone()) * y[1:]
        for column in range(table.shape[1]):
            table[row, column] = table[row, column].clone().sin() * y[column]
    return table


def writes_its_argument(x, y):
    x[0] = y.exp()
    x += y
    return x * x


def writes_to_a_reshaped_copy(x, y):
    table = x * 2
    flat, same = table.t().reshape(-1), table[:, :2].reshape(len(x), 2, 1)
    flat[1] = y[0] * 3
    same[0] = y[1].sin()
    table[1] = y
    return table.cos(), flat.cos(), same.cos()


def scatters(x, y):
    places = torch.tensor([2, 0, 2])
    total = torch.zeros_like(x).index_add(0, places, x[:3] * y)
    total[places[:2]] = x[places[1:]].exp()
    return total * x


def branches(x, y):
    z = x.sin()
    if y.sum() > 100:
        z = z * y
    elif x.sum() < 100:
        z = z.exp() + y
    return z


def loop_that_data_ends(x, y):
    z, trips = x * 9, 0
    while z.abs().max() > 0.5:
        z = torch.sin(z) * 0.3 + z * 0.4 * y.cos() if trips % 2 else z / 2
        trips += 1
    return z


def leaves_early(x, y):
    for row in x:
        for item in row:
            if item > 1.2:
                return item * y
            if item < -0.5:
                continue
            y = (y * item).cos()
    return y


def set_on_the_first_trip(x, y):
    last = None
    for row in x:
        last = row * y if last is None else (last * row).sin()
    assert last is not None
    return last


def swaps_buffers(x, y):
    old, new = x.clone(), torch.zeros_like(x)
    for _ in range(len(x)):
        new[1:] = (old[:-1].clone() * y).sin()
        new[0] = old[0] * 0.5
        old, new = new, old
    return old, new


def fresh_on_each_trip(x, y):
    for _ in range(len(x)):
        x = (x * y).tanh() + 1
        x[0] = y
    return x


def lists(x, y):
    kept = [y]
    for row in x:
        if row[0] > -1:
            kept.append(row * kept[-1].cos())
    kept[len(kept) // 2] = kept[0].exp()
    whole = torch.stack(kept)
    kept.pop()
    return whole, torch.cat(kept), kept[-1] * y


def collects(x, y):
    stacked, joined = [y], []
    for at, row in enumerate(x):
        y = (row * y).sin()
        stacked.append(y)
        if at != 1:
            joined.append(x[: at + 1] * y)
    return torch.stack(stacked, 1), torch.cat(joined)


def list_of_scalars(x, y):
    kept = [row.mean() for row in x]
    if y.sum() < 100:
        kept.append(y.prod())
    return torch.stack(kept) * kept[1]


def writes_to_items(x, y):
    rows = [row * 2 for row in x]
    for at in range(1, len(rows)):
        rows[at][1:] += rows[at - 1][:-1].clone().sin() * y[1:]
    return torch.stack(rows)


def nested_lists(x, y):
    grid = [[item * y for item in row] for row in x]
    return grid[len(x) - 1][1] * grid[0][x.shape[1] - 1].sin()


def folded(x, y):
    if len(x) == 1:
        return x[0] * y
    return torch.tanh(folded(x[: len(x) // 2], y) * 0.5 + folded(x[len(x) // 2 :], y.sin()))


def depth(count):
    return (
        0 if count < 1 else 1 + depth(count // 2) + len(folded(torch.ones(count, 2), torch.ones(2)))
    )


def two_recursions(x, y):
    return folded(x, y) * depth(len(x))


def fill(out, x, y):
    if len(x):
        out[0] = (x[0] * y).sin()
        fill(out[1:], x[1:], out[0].clone())


def recursion_that_writes(x, y):
    out = torch.zeros_like(x)
    fill(out, x, y)
    return out


def forks(x, y):
    futures = [torch.jit.fork(torch.mul, row, y) for row in x]
    return torch.stack([torch.jit.wait(it).sin() for it in futures])


def stops(x, y):
    z = x * y
    with torch.no_grad():
        scale = z.exp()
        z[0] = y * 2
    own = z.detach().clone().detach()
    own[1] = y.sin()
    return z.sin() * scale * z.detach() + own


def unused_infinity(x, y):
    total = y.sum()
    for row in x:
        distance = (row - x[0]).square().sum().sqrt()
        if distance > 0:
            total = total + 1 / distance
    return total


def recurrent(x, y):
    weight = (torch.arange(64.0).reshape(8, 8).double() * y[0]).sin()
    h = torch.cat([y, y])[None, :8]
    for row in x:
        h = torch.tanh(h @ weight.t() + row[0]) + (weight @ h.t()).t()
    return h


PROGRAMS = [
    views,
    broadcasts,
    writes_in_a_row,
    writes_in_a_loop,
    writes_its_argument,
    writes_to_a_reshaped_copy,
    scatters,
    branches,
    loop_that_data_ends,
    leaves_early,
    set_on_the_first_trip,
    swaps_buffers,
    fresh_on_each_trip,
    lists,
    collects,
    list_of_scalars,
    writes_to_items,
    nested_lists,
    folded,
    two_recursions,
    recursion_that_writes,
    forks,
    stops,
    unused_infinity,
    recurrent,
]


def case_of(program):
    return Case(program, doubles((4, 4), 4), doubles((3, 5), 5))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("program", PROGRAMS)
def test_both_modes_agree_with_pytorch(program):
    case = case_of(program)
    case.check_split()
    case.check_forward()


@pytest.mark.parametrize("program", [writes_in_a_row, swaps_buffers, collects, folded, recurrent])
def test_second_derivatives(program):
    case_of(program).check_second()


@pytest.mark.parametrize("program", [list_of_scalars, loop_that_data_ends])
def test_a_tape_crosses_between_native_calls(program):
    case_of(program).check_split(is_native=True)
