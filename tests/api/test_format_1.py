"""Files of format version 1, which every later version must open. Never write them again."""

from pathlib import Path

import numpy as np
import pytest
from api_programs import halve_until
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
