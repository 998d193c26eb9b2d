"""A compiled program travels by pickling, here and to Dask's workers on 127.0.0.1."""

import os
import pickle
import runpy
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from api_programs import Tally
from numpy.testing import assert_allclose

import tensorscript as ts
from tensorscript.runtime import loader

EXAMPLE = Path(__file__).parents[2] / "examples" / "score_on_dask.py"
DATA = np.random.default_rng(2).normal(size=(200, 8))


def test_each_arrival_has_its_own_state_and_the_code_is_loaded_once(monkeypatch):
    read, reads = loader.read_archive, []
    monkeypatch.setattr(loader, "read_archive", lambda f, **how: reads.append(f) or read(f, **how))
    tally, arrivals = ts.compile(Tally(), [(np.ones(4),)]), []
    for _ in range(3):
        tally(np.ones(4))
        arrivals.append(pickle.loads(pickle.dumps(tally)))
    arrivals.append(pickle.loads(pickle.dumps(arrivals[0])))
    assert [arrived(np.ones(4)) for arrived in arrivals] == [8, 12, 16, 8]
    assert len(reads) == 1
    assert len({id(arrived.methods["forward"]._runner) for arrived in arrivals}) == 1


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("distributed")
    names = runpy.run_path(str(EXAMPLE))
    names["model"] = ts.compile(names["nearest"], [(DATA[:2],), (DATA[:3],)])
    with names["local_cluster"]() as cluster, names["Client"](cluster) as client:
        yield {**names, "client": client}


@pytest.mark.slow
def test_the_example_scores_a_data_set(example):
    scores = example["score"](example["client"], example["model"], DATA)
    assert_allclose(scores, example["nearest"](DATA))


@pytest.mark.slow
def test_what_a_worker_raises_reaches_the_caller(example):
    with pytest.raises(ts.ArgumentError, match="argument 'rows'"):
        example["client"].submit(example["model"], DATA[0]).result(timeout=120)


@pytest.mark.slow
def test_work_is_done_again_when_its_worker_is_killed(example, tmp_path):
    mark = tmp_path / "worker"

    def stuck_once(model, rows):
        scores = model(rows)
        if not mark.exists():
            mark.with_suffix(".new").write_text(str(os.getpid()))
            mark.with_suffix(".new").rename(mark)
            time.sleep(600)
        return scores, os.getpid()

    future = example["client"].submit(stuck_once, example["model"], DATA)
    while not mark.exists() and not future.done():
        time.sleep(0.01)
    victim = int(mark.read_text())
    os.kill(victim, signal.SIGKILL)
    scores, survivor = future.result(timeout=120)
    assert survivor != victim
    assert_allclose(scores, example["nearest"](DATA))
