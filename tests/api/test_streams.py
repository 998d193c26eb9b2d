"""A program that returns a generator."""

import inspect
import io
import itertools
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from stream_cases import CASES, accumulates, cleans_up, counts
from torch.testing import assert_close

import tensorscript as ts
from tensorscript.cli import main

# The others ask nothing more of native code than these do.
NATIVE = [
    *("cleans_up", "reuses_a_buffer", "makes_new_tensors"),
    *("reads_arguments_late", "serves", "yields_its_own_containers", "draws", "recurses_and_forks"),
    "multiplies_by_an_argument",
]


@pytest.mark.parametrize("name", CASES)
def test_a_script_behaves_as_the_generator(name):
    function, _, use = CASES[name]
    assert use(ts.script(function)) == use(function)


@pytest.mark.parametrize("name", NATIVE)
def test_native_code_behaves_as_the_generator(name):
    function, example, use = CASES[name]
    assert use(ts.compile(function, [example])) == use(function)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.scale = torch.nn.Linear(3, 3), 2.0
        self.last, self.steps, self.log = torch.zeros(3), 0, [0.0]

    @torch.no_grad()
    def forward(self, x, n):
        first = self.last
        for _ in range(n):
            self.last = torch.tanh(self.layer(x) + self.last) * self.scale
            self.steps += 1
            self.log.append(float(first.sum()))
            yield self.last, self.steps

    def reset(self):
        self.last.zero_()
        self.last, self.steps = torch.ones(3), len(self.log)
        self.log = [1.0]


def _takes_turns(decoder):
    first, second = decoder(torch.ones(3), 4), decoder(torch.arange(3.0), 4)
    seen = [next(first), next(second), next(first)]
    decoder.reset()
    seen += [next(second)]
    decoder.steps = 50
    return seen, list(first), list(second), decoder.log, decoder.last


def _decoder():
    torch.manual_seed(0)
    return Decoder()


def test_streams_share_the_state_with_each_other_and_with_calls():
    methods = {"forward": [(torch.ones(3), 1)], "reset": [()]}
    compiled = ts.compile(_decoder(), methods=methods)
    assert_close(_takes_turns(compiled), _takes_turns(_decoder()))


def test_a_live_stream_follows_its_weights_and_stops_at_other_changes():
    def seen(wrap):
        decoder = _decoder()
        stream = wrap(decoder)(torch.ones(3), 9)
        found = [next(stream)]
        decoder.layer.bias.data.add_(1)
        decoder.last, decoder.steps = torch.ones(3), 7
        decoder.scale = float("2")
        return decoder, stream, [*found, next(stream), decoder.log]

    decoder, stream, found = seen(ts.jit)
    assert_close(found, seen(lambda it: it)[2])
    decoder.scale = 3.0
    with pytest.raises(ts.LimitError, match="has changed while it was suspended"):
        next(stream)


def test_backward_from_an_item_is_refused():
    (item,) = ts.script(CASES["yields_with_gradients"][0])(torch.ones(2, requires_grad=True))
    with pytest.raises(ts.Error, match="has no backward pass"):
        item.sum().backward()


@pytest.fixture(scope="module")
def archive():
    ts.compile(counts, [(1,)]).save(file := io.BytesIO())
    return file.getvalue()


def test_streams_are_generators_that_may_change_threads(archive):
    compiled = ts.load(io.BytesIO(archive))
    streams = [compiled(40 + n) for n in range(8)]
    assert inspect.isgenerator(streams[0])
    with ThreadPoolExecutor(4) as pool:
        rows = [list(pool.map(next, streams)) for _ in range(40)]
    assert rows == [[i * i] * 8 for i in range(40)]
    assert [len(list(it)) for it in streams] == list(range(8))


def test_an_archive_streams_without_the_compiler_and_is_closed_at_the_exit(tmp_path):
    def program(n):
        try:
            yield from range(n)
        finally:
            print("closed")
            raise KeyError(n)

    ts.compile(program, [(1,)]).save(path := tmp_path / "program.tsa")
    code = (
        "import sys, tensorscript as ts; stream = ts.load(sys.argv[1])(4); "
        "print(next(stream), next(stream), {'xdsl', 'torch'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert done.stdout == "0 1 set()\nclosed\n"
    assert done.stderr.startswith("Exception ignored") and "KeyError: 4" in done.stderr


def test_the_command_line_prints_each_item(archive, tmp_path, capsys):
    (path := tmp_path / "counts.tsa").write_bytes(archive)
    assert main(["run", str(path), "3"]) == 0
    assert capsys.readouterr().out == "0\n1\n4\n"


def test_an_archive_from_a_stranger_streams():
    function, example, use = CASES["accumulates"]
    ts.compile(function, [example]).save(file := io.BytesIO())
    assert use(ts.load(io.BytesIO(file.getvalue()), native=False)) == use(function)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_a_step_prints_and_takes_signals(capsys):
    def spins(n):
        print("begun", n)
        yield n
        while n:
            n = n * 5 % 1009
        yield n

    stream = ts.compile(spins, [(1,)])(3)
    assert (capsys.readouterr().out, next(stream), capsys.readouterr().out) == ("", 3, "begun 3\n")
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            next(stream)
    finally:
        signal.signal(signal.SIGALRM, earlier)
    assert list(stream) == []


def grows(x, n):
    kept = x * 1
    for _ in range(n):
        kept = np.concatenate([kept, x])
        yield kept[-3:] * np.ones((1000, 1))


def _resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_items_and_dropped_streams_are_freed():
    compiled = ts.compile(grows, [(np.ones(n), 1) for n in (3, 4)])
    stream = compiled(np.ones(3), 100)
    items = [weakref.ref(it) for it in itertools.islice(stream, 50)]
    assert sum(it() is not None for it in items) == 0
    x, before = np.ones(1 << 18), _resident_bytes()
    for _ in range(100):
        next(compiled(x, 5))
    assert _resident_bytes() - before < 100 << 20


def test_what_cannot_be_followed_is_a_clear_error():
    def echo(n):
        while True:
            n = (yield n) or n

    def waits(options):
        while True:
            yield options["n"]

    stream = ts.script(echo)(1)
    assert [next(stream), next(stream)] == [1, 1]
    with pytest.raises(ts.ArgumentError, match="Annotate its result"):
        stream.send(2)
    next(stream := ts.script(accumulates)(x := np.ones(2)))
    x.resize((1, 2), refcheck=False)
    with pytest.raises(ts.LimitError, match="the shape or the memory of a tensor"):
        next(stream)
    next(stream := ts.script(CASES["reuses_a_buffer"][0])(torch.zeros(3))).unsqueeze_(0)
    with pytest.raises(ts.LimitError, match="the shape or the memory of a tensor"):
        next(stream)
    stream = ts.script(CASES["yields_without_gradients"][0])(torch.ones(2, requires_grad=True))
    next(stream), next(stream)
    with pytest.raises(ts.LimitError, match="gradient mode or autocast has changed"):
        torch.set_grad_enabled(True)
        next(stream)
    assert torch.is_grad_enabled()
    next(stream := ts.script(cleans_up)(log := [""], 1))
    with pytest.raises(ts.LimitError, match="cannot have a KeyError thrown"):
        stream.throw(KeyError())
    next(stream := ts.script(cleans_up)(log, 1))
    log.append(1)
    with pytest.raises(ts.ArgumentError, match="has changed its type"):
        next(stream)
    next(stream := ts.script(waits)(options := {"n": 1, "name": "a"}))
    options["n"] = 2
    with pytest.raises(ts.LimitError, match="dict among its arguments"):
        next(stream)


def test_what_cannot_suspend_refuses_it(tmp_path):
    with pytest.raises(ts.CompileError, match="which an ONNX model cannot suspend"):
        ts.export_onnx(counts, [(1,)], tmp_path / "counts.onnx")
    with pytest.raises(ts.CompileError, match="which Relax cannot suspend"):
        ts.to_relax(counts, [(1,)])
    with pytest.raises(ts.CompileError, match="must be the whole result"):
        ts.script(lambda n: (n, counts(n)))(1)


def test_a_stray_stop_is_a_runtime_error_in_the_graph():
    def stops(n):
        yield next(iter(range(n)))

    with pytest.raises(RuntimeError, match="generator raised StopIteration"):
        ts.script(lambda n: list(stops(n)))(0)
    with pytest.raises(RuntimeError, match="generator raised StopIteration"):
        ts.script(lambda n: list(ts.yielding(lambda put: put(next(iter(range(n)))))))(0)


def test_a_generator_that_would_be_closed_later_is_refused():
    def program(log, n):
        held = cleans_up(log, n)
        for item in held:
            if item:
                break
        log.append("before the generator is dropped")

    with pytest.raises(ts.CompileError, match="cannot be kept in a variable"):
        ts.script(program)([""], 1)


def test_verify_compares_the_items():
    function, example, _ = CASES["reuses_a_buffer"]
    report = ts.verify(function, [example], ["interpreter", "onnx"])
    assert [row.status for row in report.rows] == ["ok", "refused"]
