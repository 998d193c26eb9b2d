"""What a caller can tell of a result besides its value: which object it is, and its memory."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from captured import graph_of

import tensorscript as ts


@dataclass
class Point:
    x: float


def choices(first, second, points):
    nearest = min(points, key=lambda it: abs(it.x))
    return first if first.x > second.x else second, nearest


def test_a_snapshot_returns_the_object_that_it_chose():
    def arguments(count):
        points = [Point(2.0 - at) for at in range(count)]
        return Point(1.0), Point(1.0), points

    given = arguments(3)
    for program in ts.script(choices), ts.compile(choices, [arguments(2), arguments(4)]):
        assert [*map(id, program(*given))] == [*map(id, choices(*given))]


def test_a_script_returns_the_dict_that_it_chose():
    tables = [{"n": 1}, {"n": 1}]
    assert ts.script(lambda tables, at: tables[at])(tables, 1) is tables[1]


def whole_views(x, y, count):
    chosen = y[:] if count else y + 1
    return {"view": x[:], "same": x}, [y[:] for _ in range(count)], chosen


@pytest.mark.parametrize("make", [np.ones, torch.ones])
def test_a_whole_view_in_a_container_or_from_a_branch_is_another_object(make):
    x, y = make(3), make(3)
    for program in ts.script(whole_views), ts.compile(whole_views, [(x, y, 1)]):
        table, items, chosen = program(x, y, 2)
        assert table["same"] is x and table["view"] is not x
        assert len({*map(id, [*items, chosen, y])}) == 4
        assert all(np.shares_memory(it, y) for it in [*items, chosen])


def test_a_deep_copy_is_not_returned_unshared():
    x, program = torch.ones(3), ts.script(lambda xs: copy.deepcopy(xs))
    torch.testing.assert_close(program([x[:1], x[1:]]), [x[:1], x[1:]])
    with pytest.raises(ts.LimitError, match="share memory"):
        program([x, x[1:]])


def test_a_branch_returns_a_result_in_the_order_of_its_transpose():
    def program(x, way):
        return x.T + 1 if way else np.ones((4, 3))

    graph = graph_of(program, [(np.ones((3, 4)), True)])
    assert [graph(np.ones((3, 4)), way).flags.f_contiguous for way in (True, False)] == [1, 0]


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: torch.einsum("bij,bkj->kbi", x, x),
        lambda x: torch.einsum("bij,bkj->bik", x, x),
        lambda x: torch.einsum("bij,bkj,bkl->lbi", x, x, x),
        lambda x: torch.einsum("bij,bkj,bkl->bil", x, x, x),
        lambda x: torch.linalg.solve_triangular(x @ x.mT, x, upper=True),
        lambda x: torch.geqrf(x)[0],
        lambda x: torch.fft.fft(x, dim=0),
        lambda x: torch.fft.rfft2(x).abs(),
    ],
)
def test_a_view_after_einsum_or_a_transform_raises_where_pytorchs_does(compute):
    def program(x):
        try:
            return compute(x).view(-1).numel()
        except RuntimeError:
            return -1

    graph = graph_of(program, [(torch.ones(2, 3, 4),), (torch.ones(3, 5, 6),)])
    assert graph(torch.ones(4, 2, 6)) == program(torch.ones(4, 2, 6))


class Accumulator:
    def __init__(self):
        self.last = torch.zeros(4)

    def __call__(self, items, target):
        target += items[-1]
        target.copy_(self.last)
        self.last = items[0]


def test_an_overlap_with_an_item_or_the_state_raises():
    whole, apart = torch.arange(5.0), torch.ones(4)
    program = ts.compile(Accumulator(), [([apart], apart + 1), ([apart] * 2, apart + 1)])
    with pytest.raises(RuntimeError, match="single memory location"):
        program([whole[:4]], whole[1:])
    program([whole[:4], apart], apart + 1)
    with pytest.raises(RuntimeError, match="single memory location"):
        program([apart], whole[1:])


class Assigner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.follower = (torch.nn.Parameter(torch.zeros(2)) for _ in range(2))
        self.leader = torch.nn.Parameter(torch.ones(2))

    def forward(self, value):
        self.own.data = value
        self.follower.data = self.leader.data
        return self.own + self.follower


@torch.no_grad()
def test_assigning_data_shares_the_new_memory():
    def seen(module, program):
        first, second = torch.ones(2), torch.full((2,), 5.0)
        results = [program(first)]
        first += 1
        module.leader += 1
        results += [module.own.clone(), module.follower.clone(), program(second)]
        module.own += 1
        return *results, first, second

    plain, module = Assigner(), Assigner()
    torch.testing.assert_close(seen(module, ts.script(module)), seen(plain, plain))


def test_an_int_is_not_taken_for_a_float_that_a_large_int_may_divide():
    graph = graph_of(lambda total, count, xs: total / count, [(1.5, 2, [0])])
    with pytest.raises(ts.ArgumentError, match="expected float"):
        graph(3, 2**53 + 1, [0])
    assert graph_of(lambda total, xs: total / len(xs), [(1.5, [0]), (1.5, [])])(3, [0, 0]) == 1.5


def test_an_empty_range_is_an_array_of_floats():
    def program(n):
        return np.unique(range(n)), np.concatenate([range(n), [1]]), np.sum(range(n))

    script = ts.script(program)
    assert [repr(script(n)) for n in (0, 2)] == [repr(program(n)) for n in (0, 2)]


@pytest.mark.parametrize("wrap", [ts.script, ts.jit])
@torch.no_grad()
def test_assigning_strided_data_shares_it_too(wrap):
    module, whole = Assigner(), torch.arange(4.0)
    program = wrap(module)
    for value in whole[::2], whole[1::2]:
        assert program(value).tolist() == (value + 1).tolist()
        whole += 1
        assert module.own.is_set_to(value)
    assert whole.tolist() == [2, 3, 4, 5]
    with pytest.raises(ts.LimitError, match=r"share memory \(.*test_identities.py, line"):
        program(torch.ones(1).expand(2))


def test_a_whole_view_is_told_from_its_argument_in_another_list():
    def lists(x, count):
        return [x[:] for _ in range(count)], [x for _ in range(count)]

    x = np.ones(3)
    for program in ts.script(lists), ts.compile(lists, [(x, 2)]):
        assert [items[0] is x for items in program(x, 1)] == [False, True]


def test_a_whole_view_in_the_place_of_an_argument_is_refused():
    x, program = np.ones(3), ts.script(lambda x, way: x[:] if way else x)
    assert program(x, False) is x
    with pytest.raises(ts.LimitError, match="view of all of an argument"):
        program(x, True)


class Replacer(Assigner):
    def forward(self, value, other):
        self.own.data = value
        return other + value


@torch.no_grad()
def test_assigning_data_never_overwrites_an_argument():
    program, whole, other = ts.script(Replacer()), torch.arange(3.0), torch.ones(2)
    for _ in range(2):
        assert program(whole[:2], other).tolist() == [1, 2]
    for arguments in (other, whole[:2]), (whole[1:], other):
        with pytest.raises(ts.LimitError, match="an argument shares its old memory"):
            program(*arguments)
    assert whole.tolist() == [0, 1, 2]


@pytest.mark.parametrize("other", [lambda x: x, lambda x: x + 1])
def test_no_gradient_passes_an_argument_that_a_branch_has_detached(other):
    x = torch.ones(2, requires_grad=True)
    program = ts.script(lambda x, stops: x.detach() if stops else other(x))
    for stops in True, False:
        (gradient,) = torch.autograd.grad((program(x, stops) + x).sum(), x)
        assert gradient.tolist() == [2 - stops] * 2


def rows(count):
    return [{"name": "twin", "score": 1.0} for _ in range(count)]


def test_a_dict_with_a_string_is_the_one_that_was_chosen():
    def pick(table, at):
        return table[at]

    table = rows(3)
    for program in ts.script(pick), ts.compile(pick, [(rows(2), 0), (rows(4), 1)]):
        assert [id(program(table, at)) for at in (2, 0, 1)] == [id(table[at]) for at in (2, 0, 1)]


def test_a_copy_of_a_chosen_dict_is_not_taken_for_it():
    def either(table, at):
        return dict(table[at]) if at else table[at]

    table = rows(3)
    assert ts.script(either)(table, 1) is not table[1]
    assert ts.script(lambda table, at: (table[at], {**table[at]}))(table, 1)[1] is not table[1]


def ranked(table, numbers):
    order = sorted(table, key=lambda it: -len(it["name"]))
    return order, [it for it in numbers if it["id"] % 2], max(numbers, key=lambda it: it["score"])


def test_the_dicts_that_a_program_selects_are_the_callers():
    def arguments(count):
        return rows(count), [{"id": at, "score": at % 3 / 2} for at in range(count)]

    def identities(result):
        return [*map(id, [*result[0], *result[1], result[2]])]

    given = arguments(5)
    for program in ts.script(ranked), ts.compile(ranked, [arguments(2), arguments(3)]):
        assert identities(program(*given)) == identities(ranked(*given))


def test_complex_results_that_overlap_share_their_memory():
    def program(x):
        y = x * 2j
        return y[:2], y[1:], x * 1j

    x = torch.arange(1.0, 4.0)
    found = [it(x) for it in (program, ts.script(program), ts.compile(program, [(x,)]))]
    for first, *_ in found:
        first.zero_()
    torch.testing.assert_close(found[1:], found[:1] * 2)
