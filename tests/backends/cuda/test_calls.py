"""What happens around a call on a GPU: where values go, streams, memory and failures."""

import io

import gpu_scenarios
import pytest
import torch
from mock_gpu import pytorch

import tensorscript as ts


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    with pytorch.with_gpu():
        yield


@pytest.mark.parametrize("name", gpu_scenarios.SCENARIOS)
def test_scenario(name, archives={}):  # noqa: B006
    program, _, check = gpu_scenarios.SCENARIOS[name]
    if program not in archives:
        with torch.no_grad():
            compiled = ts.compile(*gpu_scenarios.program_of(name), target="cuda")
        compiled.save(archives.setdefault(program, io.BytesIO()))
    check(lambda **options: ts.load(io.BytesIO(archives[program].getvalue()), **options))
