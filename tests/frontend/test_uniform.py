"""`all` and `any` of a tensor that was just filled are decided, unless it may have changed."""

import pytest
import torch

import tensorscript as ts
from tensorscript.frontend.translate import build_graph


def default_mask(x):
    pad = torch.tensor(2)
    can_infer = torch.isin(x, pad).any() * ~torch.isin(torch.tensor(2), pad).any()
    mask = x.ne(pad).long() * can_infer + torch.ones(x.shape, dtype=torch.long) * ~can_infer
    return x + 1 if (mask == 1).all() else x - 1


def nothing_set(x):
    return x - 1 if torch.zeros(x.shape, dtype=torch.bool).any() else x + 1


def wrapped_around(x):
    full = torch.full(x.shape, 200, dtype=torch.uint8)
    return x + 1 if (full + full == 144).all() else x - 1


def perhaps_empty(x):
    some = torch.ones(x.shape, dtype=torch.bool)[1:].any()
    return x + 1 if some[None].all() else x - 1


def written_through_a_view(x):
    mask = torch.ones(x.shape, dtype=torch.long)
    mask.view(-1)[0] = x[0]
    return x + 1 if (mask == 1).all() else x - 1


def result_written(x):
    every = torch.ones(x.shape, dtype=torch.bool).all()
    every &= x[0] == 1
    return x + 1 if every else x - 1


def written_through_a_join(x):
    mask = torch.ones(x.shape, dtype=torch.long)
    (x.clone() if x[0] == 1 else mask).zero_()
    return x + 1 if (mask == 1).all() else x - 1


def written_through_a_list(x):
    mask, masks = torch.ones(x.shape, dtype=torch.long), []
    for _ in range(int(x[0])):
        masks.append(mask)
    if masks:
        masks[-1].zero_()
    return x + 1 if (mask == 1).all() else x - 1


def written_by_an_earlier_trip(x):
    mask, count = torch.ones(x.shape, dtype=torch.long), 0
    for _ in range(int(x[0]) + 2):
        if (mask == 1).all():
            count += 1
        mask[0] = 0
    return x + count


def _masked(x, mask):
    for _ in range(8):
        x = x + 1 if (mask == 1).all() else x - 1
    return x


def equal_calls_with_other_masks(x):
    for number in 1, 1, 1, 1, 0, 0, 1:
        x = _masked(x, torch.full(x.shape, number) + 0)
    return x


def counted_in_a_tensor(x):
    count = torch.zeros(1, dtype=torch.long)
    while (count < 50).all():
        count = count + 1
    return x + count


DECIDED = [default_mask, nothing_set, wrapped_around]
OTHERS = [
    perhaps_empty,
    written_through_a_view,
    result_written,
    written_through_a_join,
    written_through_a_list,
    written_by_an_earlier_trip,
    equal_calls_with_other_masks,
    counted_in_a_tensor,
]


def graph_of(program):
    return build_graph(program, [(torch.arange(2),), (torch.arange(3),)])


@pytest.mark.parametrize("program", DECIDED + OTHERS)
def test_the_result_is_pythons(program):
    script = ts.script(program)
    for items in [0], [1], [1, 2], [2, 0, 1]:
        x = torch.tensor(items)
        assert script(x).tolist() == program(x).tolist()


@pytest.mark.parametrize("program", DECIDED)
def test_the_other_branch_is_left_out(program):
    assert not graph_of(program).find_all("ts.if")


def test_a_loop_that_counts_in_a_tensor_is_not_unrolled():
    assert len(graph_of(counted_in_a_tensor).find_all("ts.add")) < 5
