"""Functions that work on runs of items, with empty runs and with no items at all."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorscript as ts


def program(x, keys, places):
    table, lengths = torch.arange(12.0).view(4, 3), torch.tensor([0, len(x), 0])
    array = x.numpy()
    return (
        *torch.unique_consecutive(keys, return_inverse=True, return_counts=True),
        F.embedding_bag(torch.stack([keys, 3 - keys], 1), table),
        torch.segment_reduce(x, "sum", lengths=lengths),
        torch.segment_reduce(torch.stack([x, -x]), "max", lengths=lengths.expand(2, 3), axis=1),
        torch.from_numpy(np.resize(array, (3, 2))),
        torch.from_numpy(np.insert(array, places.numpy(), np.arange(len(places)) + 10)),
    )


def arguments(keys, places):
    return torch.rand(len(keys)), torch.tensor(keys).long(), torch.tensor(places).long()


@pytest.mark.parametrize("is_native", [False, True])
def test_results(is_native):
    cases = [
        arguments([1, 1, 0, 3, 3, 3, 1], [7, 0, -1, 6, 0]),
        arguments([2, 2], []),
        arguments([2], [1, 1, 0]),
        arguments([], [0, 0]),
    ]
    compiled = ts.compile(program, cases) if is_native else ts.script(program)
    for case in cases:
        torch.testing.assert_close(compiled(*case), program(*case))
