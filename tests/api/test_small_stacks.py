"""What would end the process: a thread's small stack, and a full disk."""

import sys
import threading

import numpy as np
import pytest
from api_programs import run_python

import tensorscript as ts

NO_ROOM = """
import resource, sys, tensorscript as ts
sys.dont_write_bytecode = True  # or the limit would leave modules cut short for other processes
fast = ts.define("def f(x: int): return x + 1").f
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    ts.compile(fast, [(1,)])
except OSError as error:
    print(error.strerror)
"""


def on_thread(kilobytes, function, *args):
    """The result, or the exception."""
    outcomes = []

    def run():
        try:
            outcomes.append(function(*args))
        except Exception as error:
            outcomes.append(error)

    before = threading.stack_size(kilobytes << 10)
    thread = threading.Thread(target=run)
    thread.start()
    threading.stack_size(before)
    thread.join()
    return outcomes[0]


def descend(depth):
    held = np.cumsum(np.arange(60.0) * depth)
    return 0.0 if depth == 0 else descend(depth - 1) % 7 + float(held[depth % 60])


def test_a_recursion_has_the_stack_of_its_own_thread():
    fast, limit = on_thread(512, ts.compile, descend, [(3,)]), sys.getrecursionlimit()
    sys.setrecursionlimit(10**6)
    try:
        assert on_thread(512, fast, 200) == descend(200)
        assert isinstance(on_thread(512, fast, 5000), RecursionError)
        assert on_thread(64 << 10, fast, 20_000) == descend(20_000)
        assert on_thread(512, ts.script(descend), 900) == descend(900)
    finally:
        sys.setrecursionlimit(limit)


def test_large_frames_are_refused_a_stack_that_they_would_overrun():
    def spread(x):
        for _ in (0, 1, 2, 3, 4, 5, 6):
            x = np.cumsum(x) / 2000
        return x.sum()

    x = np.ones(2000)
    fast = ts.compile(spread, [(x,)])
    assert on_thread(512, fast, x) == pytest.approx(spread(x))
    assert isinstance(on_thread(64, fast, x), RecursionError)


def test_compiling_deep_calls_on_a_small_stack_is_an_error():
    chain = "".join(f"def f{i}(x): return f{i + 1}(x) + 1\n" for i in range(450))
    first = ts.define(f"{chain}def f450(x): return x").f0
    assert "too deeply for this thread's stack" in str(on_thread(256, first, 1))


def test_no_room_for_the_code_is_an_error(tmp_path):
    printed = run_python(
        NO_ROOM, tmp_path, ["torch"], TENSORSCRIPT_CACHE_MB="0", TENSORSCRIPT_KERNEL_CACHE_DIR=""
    )
    assert printed == "File too large: there is no room for the compiled code"


def test_compiling_needs_no_file_in_memory(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "0")
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert ts.compile(lambda x: x + 1, [(1,)])(2) == 3
