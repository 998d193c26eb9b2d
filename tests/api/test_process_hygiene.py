"""What a host process may expect: its settings, its signals, its threads and its forks."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from api_programs import WEIGHT, run_python
from numpy.testing import assert_allclose

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")
SETTINGS = """
import builtins, ctypes, faulthandler, gc, io, locale, logging, os, random, signal, threading
import warnings
import numpy as np

def handler_of(number):
    action = (ctypes.c_void_p * 32)()
    ctypes.CDLL(None).sigaction(number, None, action)
    return action[0]

def settings():
    return [
        sys.excepthook, threading.excepthook, sys.unraisablehook, dict(os.environ), list(sys.path),
        sys.getrecursionlimit(), sys.getdlopenflags(), list(warnings.filters), set(vars(builtins)),
        [handler_of(number) for number in signal.valid_signals()], os.sched_getaffinity(0),
        logging.root.level, list(logging.root.handlers), locale.setlocale(locale.LC_ALL),
        gc.isenabled(), gc.get_threshold(), random.getstate(), np.random.get_state()[1].tolist(),
        np.geterr(), np.get_printoptions(), np.float32(1e-45) * np.float32(1) > 0,
    ]

faulthandler.enable()
before = settings()
import tensorscript as ts
{}
print([pair for pair in zip(before, settings()) if pair[0] != pair[1]])
"""
ENDLESS = """
import signal, numpy as np, tensorscript as ts
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
fast = ts.load("endless.tsa")
for method in fast.methods.values():
    try:
        method(np.ones((64, 64)))
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


class Endless:
    def scalars(self, x):
        print("running", flush=True)
        value = float(x[0, 0])
        while value > 0:
            value = value * 0.5 + 1
        return value

    def kernels(self, x):
        print("running", flush=True)
        while x.sum() > 0:
            x = np.tanh(x @ x)
        return x

    def calls(self, x):
        print("running", flush=True)
        return _slow_count(len(x) + int(x[0, 0]))


def _slow_count(depth):
    return 1 if depth == 0 else (_slow_count(depth - 1) + _slow_count(depth - 1) * 3) % 7


class Ledger:
    def __init__(self):
        self.first = self.second = 0

    def __call__(self, x):
        self.first += 1
        print("between")
        self.second += 1
        return self.first - self.second, x @ WEIGHT


def power(base, exponent):
    result = 1
    for _ in range(exponent):
        result *= base
    return result


@pytest.mark.slow
@pytest.mark.parametrize(
    "use",
    [
        "ts.load('projection.tsa')(np.ones((900, 64), np.float32))",
        "[getattr(ts, name) for name in ts.__all__]\n"
        "loaded = ts.load('projection.tsa', native=False)\n"
        "loaded(np.ones((900, 64), np.float32)), ts.export_onnx(loaded, [], io.BytesIO())",
    ],
    ids=["loading", "compiling"],
)
def test_nothing_global_is_changed(projection_archive, use):
    assert run_python(SETTINGS.format(use), projection_archive.parent, ["torch"]) == "[]"


@pytest.mark.slow
def test_ctrl_c_stops_every_kind_of_endless_loop(tmp_path):
    methods = {name: [(np.ones((64, 64)),)] for name in ("scalars", "kernels", "calls")}
    ts.compile(Endless(), methods=methods).save(tmp_path / "endless.tsa")
    command = [sys.executable, "-uc", f"import sys; sys.modules['torch'] = None\n{ENDLESS}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        for _ in methods:
            assert child.stdout.readline() == "running\n"
            threading.Event().wait(0.05)
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == "stopped\n"
        watchdog.cancel()


def test_an_integer_that_overflows_raises():
    fast = ts.compile(power, [(2, 3)])
    assert fast(-2, 63) == power(-2, 63)
    with pytest.raises(OverflowError):
        fast(2, 63)


def test_threads_share_one_program_that_has_threads_of_its_own(projection_archive):
    loaded = ts.load(projection_archive)
    inputs = [np.full((900 + n, 64), n, np.float32) for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(loaded, inputs), strict=True):
            assert_allclose(result, x @ WEIGHT, rtol=1e-5)


@pytest.mark.parametrize("build", [ts.compile, lambda program, examples: ts.script(program)])
def test_a_child_that_is_forked_during_a_call_gets_a_whole_state(build, monkeypatch):
    x = np.ones((900, 64), np.float32)
    expected, ledger = x @ WEIGHT, build(Ledger(), [(x,)])
    ledger(x)
    is_inside = threading.Event()

    def linger(text):
        if not is_inside.is_set():
            is_inside.set()
            threading.Event().wait(0.2)

    monkeypatch.setattr(sys.stdout, "write", linger)
    caller = threading.Thread(target=ledger, args=(x,))
    caller.start()
    is_inside.wait()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            difference, product = ledger(x)
            os._exit(int(difference != 0 or not np.allclose(product, expected)))
        finally:
            os._exit(2)
    caller.join()
    assert os.waitpid(child, 0)[1] == 0
    assert ledger(x)[0] == 0
