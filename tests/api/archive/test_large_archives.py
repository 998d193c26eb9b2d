"""Weights past 4 GB, and weights that processes share."""

import hashlib
import io
import mmap
import sys
import zipfile
import zlib

import numpy as np
import pytest
from api_programs import run_python

import tensorscript as ts
from tensorscript.archive import writer
from tensorscript.backends.runtime import memory

EDGE = 1 << 20
SHARING = """
import multiprocessing, os, numpy as np, tensorscript as ts

def kilobytes_of_the_file():
    found = {"Rss:": 0, "Pss:": 0}
    for line in open("/proc/self/smaps"):
        name, amount, *_ = line.split()
        if not name.endswith(":"):
            is_the_file = line.rstrip().endswith("a.tsa")
        elif is_the_file and name in found:
            found[name] += int(amount)
    return found.values()

def serve():
    loaded = ts.load("a.tsa", mmap=True)
    total = loaded(np.ones(2048, np.float32)).sum(dtype=float)
    everyone.wait()
    os.write(1, "{} {} {}\\n".format(total, *kilobytes_of_the_file()).encode())
    everyone.wait()

context = multiprocessing.get_context("fork")
everyone = context.Barrier(8, timeout=200)
for _ in range(8):
    context.Process(target=serve).start()
"""


class Tables:
    def __init__(self):
        self.large = np.frombuffer(mmap.mmap(-1, (1 << 32) + EDGE, mmap.MAP_PRIVATE), np.uint8)
        self.large[[0, -1]] = 3, 4
        self.later = np.arange(5000)

    def __call__(self, position):
        return int(self.large[position]) + int(self.later[position])


class SparseFile(io.FileIO):
    """Of a huge write, which must be zeros in between, it writes only the two ends."""

    def write(self, data):
        if len(data) < 4 * EDGE:
            return super().write(data)
        super().write(data[:EDGE])
        self.seek(len(data) - 2 * EDGE, io.SEEK_CUR)
        super().write(data[-EDGE:])
        return len(data)


def test_weights_may_lie_past_four_gigabytes(tmp_path, monkeypatch):
    """To stay cheap, nothing here reads or writes the zeros. The offsets and sizes are real."""
    sha256 = hashlib.sha256
    monkeypatch.setattr("tensorscript.driver.build.aligned_copy", np.asarray)
    monkeypatch.setattr(memory, "bring_in", len)
    monkeypatch.setattr(hashlib, "sha256", lambda data=b"": sha256(data[:EDGE]))
    for module in (zlib, zipfile):
        monkeypatch.setattr(module, "crc32", lambda data, total=0: (total + len(data)) % 2**32)
    monkeypatch.setattr(writer, "replacing", lambda path: SparseFile(path, "w"))
    tables, path = Tables(), tmp_path / "a.tsa"
    ts.compile(tables, [(0,)]).save(path)
    assert path.stat().st_size > 2**32
    loaded = ts.load(path, mmap=True)
    path.unlink()
    assert [loaded(0), loaded(-1)] == [tables(0), tables(-1)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_eight_processes_share_one_copy_of_the_weights(tmp_path):
    weight = np.full((2048, 2048), 4097, np.float32)  # It does not fit in 16 bits.
    ts.compile(lambda x: x @ weight, [(weight[0],)]).save(tmp_path / "a.tsa")
    rows = [line.split() for line in run_python(SHARING, tmp_path, ["torch"]).splitlines()]
    totals, resident, shares = np.array(rows, float).T
    assert list(totals) == [weight.sum(dtype=float)] * 8
    assert resident.min() >= weight.nbytes / 1024
    assert shares.sum() < 1.1 * weight.nbytes / 1024
