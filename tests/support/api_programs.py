"""Small programs for the tests of compiling, archives and the command line."""

import dataclasses
import enum
import json
import os
import subprocess
import sys
import zipfile
import zlib
from typing import NamedTuple

import numpy as np

WEIGHT = np.arange(4096, dtype=np.float32).reshape(64, 64) / 4096
_BLOCKER = """
import sys
class Blocker:
    def find_spec(self, name, path, target=None):
        if name in {!r}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Blocker())
"""


def halve_until(x, limit):
    if limit <= 0:
        raise ValueError("the limit must be positive")
    steps = 0
    while np.abs(x).max() > limit:
        x = x / 2
        steps += 1
    return x, steps


def halving_examples():
    return [(np.ones(3), 0.5), (np.ones(5), 0.25)]


def project(x):
    return x @ WEIGHT


def projection_examples():
    return [(np.ones((2, 64), np.float32),), (np.ones((3, 64), np.float32),)]


class Tally:
    def __init__(self):
        self.total = np.zeros(4)
        self.calls = 0
        self.peaks = [0.0]

    def __call__(self, x):
        self.total += x
        self.calls += 1
        self.peaks.append(float(x.max()))
        return self.total.sum()

    def mean(self, scale):
        return self.total * scale / self.calls

    def reset(self):
        self.total[:] = 0
        self.calls = 0


class Span(NamedTuple):
    low: float
    high: float


class Trend(enum.Enum):
    RISING = 1
    FALLING = 2


@dataclasses.dataclass
class Summary:
    span: Span
    trend: Trend


class Watcher:
    def __init__(self):
        self.last = Summary(Span(0.0, 0.0), Trend.RISING)

    def __call__(self, x):
        trend = Trend.RISING if x.max() > self.last.span.high else Trend.FALLING
        self.last = Summary(Span(float(x.min()), float(x.max())), trend)
        return self.last


def run_python(source, folder, without=(), launcher=(), **environment):
    """What `source` prints in a new process, in which the packages `without` cannot be imported."""
    done = subprocess.run(
        [*launcher, sys.executable, "-c", _BLOCKER.format(tuple(without)) + source],
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def rewrite_archive(source, destination, edit, *, fix_checksums=True):
    """Copy an archive with an ordinary zip tool, after `edit(manifest, entries)`."""
    with zipfile.ZipFile(source) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(entries.pop("manifest.json"))
    edit(manifest, entries)
    if fix_checksums:
        manifest["checksums"] = {name: zlib.crc32(data) for name, data in entries.items()}
    with zipfile.ZipFile(destination, "w") as archive:
        for name, data in {"manifest.json": json.dumps(manifest), **entries}.items():
            archive.writestr(name, data)
    return destination
