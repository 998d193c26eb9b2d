"""The conformance programs that ONNX can express, with results flattened as in a model."""

import copy

import pytest
import torch
from conformance import cases_reaching, seeded
from onnx_models import assert_close, export


def flattened(value):
    if isinstance(value, dict | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in flattened(item)]
    return [] if value is None else [value]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", cases_reaching("onnx"), ids=lambda case: case.name)
def test_model_gives_pythons_results(case):
    reference = seeded(case.build)
    model = export(seeded(case.build), seeded(case.calls)[:2])
    with torch.no_grad():
        for arguments in seeded(case.calls):
            wanted = reference(*copy.deepcopy(arguments))
            assert_close(model(*flattened(arguments)), flattened(wanted), 1e-4)
