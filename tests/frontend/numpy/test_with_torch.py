"""NumPy's functions on PyTorch tensors."""

import copy

import numpy as np
import pytest
from numpy_tables import interpreted

from tensorscript.ir.errors import CompileError

torch = pytest.importorskip("torch")
assert_same_call = pytest.importorskip("conformance").assert_same_call


def mixed(tensor, array):
    np.asarray(tensor)[0] = array[1]
    array[:2] = tensor[:2]
    wrapped = np.exp(tensor), np.isnan(tensor), array[0] * tensor
    return wrapped, np.stack([tensor, array]), np.array(list(tensor))


def mean_of_tensor(tensor):
    return np.mean(tensor)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_results_belong_to_the_library_that_python_gives():
    calls = [(torch.arange(n) / 2, np.linspace(1, 2, n)) for n in (2, 3, 5)]
    compiled = interpreted(mixed, calls[:2])
    for arguments in calls:
        assert_same_call(mixed, compiled, copy.deepcopy(arguments), arguments)


def test_a_function_that_calls_back_into_pytorch_is_refused():
    with pytest.raises(CompileError, match=r"\.numpy\(\)"):
        interpreted(mean_of_tensor, [(torch.ones(2),)])
