"""Nothing that tensorscript reads or writes costs the user a file."""

import io
import os

import numpy as np
import pytest
from api_programs import project, projection_examples, run_python
from numpy.testing import assert_allclose

import tensorscript as ts
from tensorscript.files import replacing_all

PEAK = """
import sys, numpy as np, tensorscript as ts
from tensorscript.archive.reader import read_archive

def kilobytes(name):
    return next(int(it.split()[1]) for it in open("/proc/self/status") if it.startswith(name))

for source in "a.tsa", open("a.tsa", "rb"):
    open("/proc/self/clear_refs", "w").write("5")
    before = kilobytes("VmRSS")
    read_archive(source)
    print(kilobytes("VmHWM") - before)
"""


def test_a_loaded_program_does_not_depend_on_its_file(projection_archive, tmp_path):
    path, data = tmp_path / "a.tsa", projection_archive.read_bytes()
    path.write_bytes(data)
    loaded, ((x,), *_) = ts.load(path), projection_examples()
    with open(path, "wb") as file:
        loaded.save(file)
    assert path.read_bytes() == data
    path.write_bytes(bytes(len(data)))
    assert_allclose(loaded(x), project(x), rtol=1e-5)


def test_only_a_path_can_be_mapped():
    with pytest.raises(ts.ArgumentError, match="mmap=True needs a path"):
        ts.load(io.BytesIO(), mmap=True)


def test_reading_an_archive_takes_its_size_once(tmp_path):
    table = np.arange(1 << 22)
    script = ts.script(lambda i: table[i])
    script(0)
    script.save(tmp_path / "a.tsa")
    peaks = run_python(PEAK, tmp_path, ["torch"]).split()
    assert [int(peak) * 1024 < 1.3 * table.nbytes for peak in peaks] == [True, True]


class Twins:
    def __init__(self):
        self.first, self.second = np.zeros(9), np.zeros(9)

    def __call__(self, step: float):
        self.first += step
        self.second -= step
        return self.first + self.second * 2


def test_equal_state_is_stored_once_and_loaded_apart(tmp_path):
    ts.script(Twins()).save(tmp_path / "a.tsa")
    assert list(ts.load(tmp_path / "a.tsa")(1.0)) == [-1.0] * 9


def test_source_is_never_replaced(halving, tmp_path):
    (tmp_path / "model.py").write_text("x = 1")
    (tmp_path / "a.tsa").symlink_to("model.py")
    with pytest.raises(FileExistsError, match="Python source"):
        halving.save(tmp_path / "a.tsa")
    assert (tmp_path / "model.py").read_text() == "x = 1"


def test_no_file_of_a_set_is_replaced_until_all_are_written(tmp_path, monkeypatch):
    paths, outcomes = [tmp_path / "a", tmp_path / "b"], [None, OSError("full")]

    def sync(descriptor):
        if error := outcomes.pop(0):
            raise error

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="full"), replacing_all(paths) as files:
        files[0].write(b"new")
    assert not list(tmp_path.iterdir())
