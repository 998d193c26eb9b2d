"""The calling convention of native code: identities, errors, limits and memory."""

import gc
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from graph_text import parse
from native_graphs import assert_agrees, native

from tensorscript.backends.cpu.compiler import compile_graph, kernel_text
from tensorscript.backends.runtime.abi import Block, Context
from tensorscript.ir.errors import ArgumentError, CompileError

ADD_IN_PLACE = """(%x: f64[?], %y: f64[?])
%sum = ts.add(%x, %y) : f64[?]
ts.write(%x, %sum)
return %x
"""
LOG_THEN_FAIL = """(%log: list<f32[?]>, %x: f32[?], %n: int)
%twice = ts.add(%x, %x) : f32[?]
ts.append(%log, %twice)
%ok = ts.lt(%n, #3) : bool
ts.check(%ok, %n, %twice) {error = "ValueError", message = "{} is too many for {}"}
return %log
"""
COUNT_DOWN = """(%n: int)
%done = ts.le(%n, #0) : bool
%depth = ts.if(%done) : int do {
ts.yield(#0)
} {
%less = ts.sub(%n, #1) : int
%below = ts.call(%less) {callee = "main"} : int
%more = ts.add(%below, #1) : int
ts.yield(%more)
}
return %depth
"""
ONES = """(%n: int, %m: int)
%ones = ts.full(#1, %n, %m) : f32[?, ?]
%row = ts.select(%ones, #0) {axis = 0} : f32[?]
return %ones, %row
"""


def test_overlapping_arguments_are_read_before_they_are_written():
    x = np.arange(100.0)
    wanted = x[1:] + x[:-1]
    native(parse(ADD_IN_PLACE))([x[1:], x[:-1]])
    np.testing.assert_array_equal(x[1:], wanted)


def test_any_layout_is_written_in_place():
    run = native(parse(ADD_IN_PLACE))
    unaligned = np.zeros(8 * 40 + 1, np.uint8)[1:].view(np.float64)
    packed = np.zeros(40, [("flag", "u1"), ("value", "f8")])["value"]
    for x in (unaligned, packed, np.zeros(120)[::-3]):
        (result,) = run([x, np.broadcast_to(2.0, 40)])
        assert result is x
        assert x.tolist() == [2.0] * 40
    with pytest.raises(ArgumentError, match="overlaps"):
        run([packed[1:], packed[:-1]])


def test_a_read_only_argument_is_not_written():
    with pytest.raises(ValueError, match="read-only"):
        native(parse(ADD_IN_PLACE))([np.frombuffer(bytes(16)), np.ones(2)])


def test_a_list_keeps_its_identity_and_is_written_even_on_failure():
    run, first = native(parse(LOG_THEN_FAIL)), np.ones(2, "float32")
    log = [first]
    assert run([log, first, 0])[0] is log
    with pytest.raises(ValueError, match=r"7 is too many for \[2. 2.\]"):
        run([log, first, 7])
    assert log[0] is first
    assert [item.tolist() for item in log] == [[1, 1], [2, 2], [2, 2]]


def test_nothing_stays_allocated_after_a_failure():
    run = native(parse(LOG_THEN_FAIL))
    cached = []
    for _ in range(3):
        with pytest.raises(ValueError, match="too many"):
            run([[], np.ones(5, "float32"), 7])
        (frame,) = run.idle
        assert frame.words[Block.NEXT] == frame.address
        cached.append(frame.words[Context.CACHED_BYTES])
    assert cached[0] == cached[2]


@pytest.mark.parametrize("rows", [2, 10_000])
def test_results_share_memory_and_outlive_the_runner(rows):
    run = native(parse(ONES))
    ones, row = run([rows, 3])
    run([rows, 3])[0][...] = 5
    del run
    gc.collect()
    row[1] = 9
    assert ones[0].tolist() == [1, 9, 1]
    assert ones.sum() == 3 * rows + 8


def test_a_returned_weight_is_a_copy():
    graph = parse('(%n: int)\n%w = ts.weight() {key = "w"} : f64[2]\nreturn %w', {"w": np.ones(2)})
    run = native(graph)
    run([0])[0][0] = 5
    assert run([0])[0].tolist() == [1, 1]


def test_undefined_values_are_none():
    text = "(%x: f32[3], %l: list<int>)\n%u = ts.undefined() : f32[3]\n"
    text += "%f = ts.undefined() : float\nreturn %x, %l, %u, %f"
    assert native(parse(text))([None, None]) == [None, None, None, 0.0]


def test_nested_lists_of_every_number():
    text = """(%rows: list<list<float>>, %flags: list<bool>)
    %row = ts.get(%rows, #0) : list<float>
    ts.append(%row, #2.5)
    ts.append(%rows, %row)
    %vector = ts.from_list(%row) : i32[?]
    %ints = ts.to_list(%vector) : list<int>
    ts.set(%flags, #1, #True)
    ts.truncate(%flags, #2)
    %same = ts.same_list(%row, %row) : bool
    %n = ts.length(%rows) : int
    return %rows, %ints, %same, %n
    """
    assert_agrees(parse(text), [[[1.5], []], [True, False, False]])
    rows = [[1.0]]
    native(parse(text))([rows, [False] * 2])
    assert rows[0] is rows[1]


@pytest.mark.parametrize("sizes", [(2**45, 4), (2**62, 2**62), (2**40, 2**24)])
def test_a_huge_tensor_raises_memory_error(sizes):
    with pytest.raises(MemoryError):
        native(parse(ONES))(list(sizes))


def test_runaway_recursion_raises():
    run, limit = native(parse(COUNT_DOWN)), sys.getrecursionlimit()
    assert run([500]) == [500]
    with pytest.raises(RecursionError):
        run([limit + 10])
    sys.setrecursionlimit(10**9)
    try:
        with pytest.raises(RecursionError):
            run([10**8])
    finally:
        sys.setrecursionlimit(limit)


def test_a_signal_handler_stops_an_endless_loop():
    run = native(
        parse(f"""(%go: bool)
        ts.loop(#{2**63 - 1}, %go) do {{
        ^body(%i: int):
        ts.yield(%go)
        }}
        return %go
        """)
    )
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            run([True])
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert run([False]) == [False]


def test_threads_call_one_runner_at_once():
    run, totals = native(parse(ONES)), {}

    def work(rows):
        totals[rows] = {run([rows, 50])[0].sum() for _ in range(200)}

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (3, 50, 700, 900)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {rows: {rows * 50} for rows in (3, 50, 700, 900)}


def test_print_goes_to_sys_stdout(capsys):
    codes = np.array([ord(letter) for letter in "\né😀"], "int32")
    native(parse("(%text: i32[?])\nts.print(%text)\nreturn"))([codes[::-1]])
    assert capsys.readouterr().out == "😀é\n"


def test_python_calls_are_refused_by_name():
    graph = parse('(%n: int)\n%m = ts.python_call(%n) {callee = "ask"} : int\nreturn %m')
    with pytest.raises(CompileError, match=r"ts\.python_call ask"):
        compile_graph(graph)


@pytest.mark.parametrize("target", ["cpu", "aarch64"])
def test_the_same_graph_gives_the_same_bytes(target):
    first, second = (compile_graph(parse(LOG_THEN_FAIL), target) for _ in range(2))
    assert first.object_code == second.object_code
    assert first.metadata == second.metadata


def test_kernel_text_shows_the_functions():
    assert "function __tvm_ffi_run(" in kernel_text(parse(ADD_IN_PLACE))


def test_the_runtime_imports_no_compiler():
    check = (
        "import sys, tensorscript.backends.runtime.native;"
        "assert not {'xdsl', 'tvm', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
