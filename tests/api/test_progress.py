"""What a compile shows while it runs, and what it leaves of the process's settings."""

import gc
import io
import sys
import threading

import numpy as np
import pytest

import tensorscript as ts
from tensorscript.driver import progress

EXAMPLES = [(np.ones(3),)]


def double(x):
    return x * 2


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_passes = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        if "optimising" in self.getvalue():
            self.shows_passes.set()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.01)


@pytest.mark.parametrize("fails", [False, True])
def test_a_long_compile_shows_its_step_and_clears_the_line(impatient, monkeypatch, fails):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)

    def long_pass(graph):
        assert terminal.shows_passes.wait(60)
        if fails:
            raise KeyboardInterrupt

    if fails:
        with pytest.raises(KeyboardInterrupt):
            ts.compile(double, EXAMPLES, passes=[long_pass])
    else:
        ts.compile(double, EXAMPLES, passes=[long_pass])
    *drawn, cleared, rest = terminal.getvalue().split("\r")
    assert any("s: optimising double" in line for line in drawn)
    assert cleared == " " * max(map(len, drawn))
    assert not rest


def test_a_short_compile_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 3600)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    ts.compile(double, EXAMPLES)
    assert not terminal.getvalue()


def test_nothing_is_shown_off_a_terminal(impatient, capsys):
    ts.compile(double, EXAMPLES)
    assert capsys.readouterr() == ("", "")


def test_the_collectors_setting_comes_back_after_an_error():
    before = gc.get_threshold()
    with pytest.raises(ts.ArgumentError):
        ts.compile(double, [])
    assert gc.get_threshold() == before
