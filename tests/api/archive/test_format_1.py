"""Files of format version 1, which every later version must open. Never write them again."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from api_programs import halve_until
from conformance import assert_same, assert_same_call
from format_1_programs import CALLS, Box, Network, arithmetic, arrays, filled, forked, ramp, values
from numpy.testing import assert_allclose, assert_equal

import tensorscript as ts

FOLDER = Path(__file__).parent / "format_1"
WEIGHT = np.arange(1024, dtype=np.float32).reshape(32, 32) / 1024


@pytest.mark.filterwarnings("ignore:.*from its IR")
def test_the_archive_goes_on_from_its_saved_state():
    """Its program halves `x @ WEIGHT` until that is within a limit, and adds up the rows."""
    mixer = ts.load(FOLDER / "mixer.tsa")
    assert mixer.extra_files == {"notes.txt": b"saved after one call"}
    x = np.ones((5, 32), np.float32)
    expected, _ = halve_until(x @ WEIGHT, 1.0)
    halved, calls = mixer(x, 1.0)
    assert_allclose(halved, expected, rtol=1e-5)
    assert_allclose(mixer.total, expected[0] * (2 + 5), rtol=1e-5)
    assert calls == 2
    with pytest.raises(ValueError, match="the limit must be positive"):
        mixer(x, 0.0)
    mixer.reset()
    assert mixer.calls == 0


def test_the_ir_text_parses_and_runs():
    graph = ts.Graph.parse((FOLDER / "halve.mlir").read_text())
    assert_equal(graph(np.arange(9.0), 0.3), halve_until(np.arange(9.0), 0.3))


@pytest.mark.parametrize("program", [arithmetic, arrays, forked])
@pytest.mark.parametrize("build", [lambda it: it, pytest.param(ts.compile, marks=pytest.mark.slow)])
def test_the_ir_text_of_each_kind_of_operation(program, build):
    graph = ts.Graph.parse((FOLDER / f"{program.__name__}.mlir").read_text())
    compare = torch.testing.assert_close if program is forked else assert_same
    compare(build(graph)(*CALLS[program]()), program(*CALLS[program]()))


@pytest.mark.slow
def test_a_saved_graph_takes_and_gives_each_kind_of_value():
    loaded = ts.load(FOLDER / "values.tsa")
    for box in (Box(4, "2.5"), Box(-1, "")):
        _, *others = CALLS[values]()
        assert_same_call(values, loaded, *(copy.deepcopy((box, *others)) for _ in range(2)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*from its IR")
@pytest.mark.parametrize("native", [True, False])
@torch.no_grad()
def test_a_compiled_network_has_its_packed_weights_and_its_state(native):
    loaded, network = ts.load(FOLDER / "network.tsa", native=native), filled(Network())
    network(ramp(2, 2, 4, 4))
    assert_same(loaded(ramp(5, 2, 4, 4)), network(ramp(5, 2, 4, 4)))


@torch.no_grad()
def test_a_saved_script_takes_new_weights():
    loaded, network = ts.load(FOLDER / "network_script.tsa"), filled(Network(), scale=0.5)
    loaded.load_state_dict(network.state_dict())
    network.seen = [2]
    assert_same(loaded(ramp(5, 2, 4, 4)), network(ramp(5, 2, 4, 4)))
