import copy
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
import torch
from api_programs import Tally, halve_until
from numpy.testing import assert_equal

import tensorscript as ts


@ts.jit
def total(parts, scale=1):
    """The scaled sum."""
    return (parts[0].sum() + parts[1].sum()) * scale


def twice_total(x):
    return 2 * total((x, x))


class Account:
    def __init__(self):
        self.balance = 0.0

    @ts.jit()
    def add(self, amounts):
        self.balance += float(amounts.sum())


def test_it_compiles_once_for_each_signature_whatever_the_sizes(request):
    graphs = []
    request.addfinalizer(ts.on_compile(graphs.append))
    fast = ts.jit(halve_until)
    for x in (np.ones(1), np.arange(7.0), np.ones((1, 2)), np.ones((3, 1)), np.ones(2)):
        assert_equal(fast(x, 0.5), halve_until(x, 0.5))
    assert len(graphs) == 2


def test_it_takes_containers_keywords_and_tensors():
    assert total((np.ones(2), np.ones(3))) == 5
    assert total((np.ones(1), np.ones(6))) == 7
    assert total(scale=0.5, parts=(torch.ones(2), torch.ones(1))).item() == 1.5
    assert (total.__name__, total.__doc__) == ("total", "The scaled sum.")


def test_another_program_compiles_it_as_a_part_of_itself():
    assert ts.script(twice_total)(np.ones(3)) == 12


def test_a_method_writes_to_its_object():
    account = Account()
    account.add(np.ones(3))
    account.add(np.ones(4))
    assert account.balance == 7


def test_state_is_the_objects_own_and_copies_have_theirs():
    plain, tally = Tally(), Tally()
    fast = ts.jit(tally)
    assert isinstance(fast, Tally)
    assert_equal(fast(np.ones(4)), plain(np.ones(4)))
    want = copy.deepcopy(plain)(np.ones(4))
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert other._wrap is ts.jit
        assert_equal(other(np.ones(4)), want)
    assert_equal(vars(tally), vars(plain))


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(total)) is total


def test_sizes_are_fixed_where_the_program_needs_them():
    def squeezed(x):
        return x.squeeze()

    fast = ts.jit(squeezed)
    assert [fast(np.ones(shape)).shape for shape in ((1, 2), (2, 2))] == [(2,), (2, 2)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_the_first_call_can_call():
    fast, started = ts.jit(halve_until), threading.Event()
    remove = ts.on_compile(lambda graph: started.set())
    first = threading.Thread(target=fast, args=(np.ones(2), 0.5))
    first.start()
    started.wait()
    child = multiprocessing.get_context("fork").Process(target=fast, args=(np.ones((1, 1)), 0.5))
    child.start()
    child.join(120)
    child.kill()
    first.join()
    remove()
    assert child.exitcode == 0


def test_what_cannot_be_called_is_refused_at_once():
    with pytest.raises(ts.ArgumentError, match="must be a function"):
        ts.jit(3)
