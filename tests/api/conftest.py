import copy

import numpy as np
import pytest
from api_programs import Tally, halve_until, halving_examples, project, projection_examples

import tensorscript as ts


@pytest.fixture(scope="session")
def halving():
    return ts.compile(halve_until, halving_examples())


@pytest.fixture(scope="session")
def halving_archive(halving, tmp_path_factory):
    path = tmp_path_factory.mktemp("archives") / "halving.tsa"
    halving.save(path, extra_files={"notes.txt": b"halves"})
    return path


@pytest.fixture(scope="session")
def projection_archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("archives") / "projection.tsa"
    ts.compile(project, projection_examples()).save(path)
    return path


@pytest.fixture(scope="session")
def _unused_tally():
    return ts.compile(Tally(), [(np.ones(4),)], methods={"mean": [(1.0,)], "reset": [()]})


@pytest.fixture
def tally(_unused_tally):
    return copy.deepcopy(_unused_tally)
