"""Streams and events."""

import onnxruntime
import pytest
import torch

import tensorscript as ts
from tensorscript.ir.analysis.motion import obstacle

X = torch.arange(4.0)


def two_streams(api):
    def program(x):
        first, second, start = api.Stream(), api.Stream(priority=-1), api.current_stream()
        first.wait_stream(start)
        with api.stream(first):
            a = x * 2
            done = first.record_event()
        with api.device(api.current_device()), api.stream(second):
            done.wait()
            b = a + 1
        start.wait_stream(second)
        done.synchronize()
        api.synchronize()
        return b - x

    return program


def questions(n: int):
    streams, seen = [ts.cuda.Stream() for _ in range(n)], []
    for i in range(2 * n):
        with ts.cuda.stream(streams[i % n] if i else None):
            seen.append(ts.cuda.current_stream() == streams[0])
    back = ts.cuda.current_stream() == ts.cuda.default_stream()
    return seen, back, ts.cuda.device_count(), streams[0].query(), ts.cuda.Event().query()


def actions(graph):
    return [op.action.data for op in graph.find_all("ts.stream")]


def test_both_spellings_give_one_graph_and_pythons_result():
    ours, theirs = (ts.script(two_streams(api)) for api in (ts.cuda, torch.cuda))
    assert ours(X).tolist() == theirs(X).tolist() == two_streams(ts.cuda)(X).tolist()
    assert str(ours.graph) == str(theirs.graph) == str(ts.Graph.parse(str(ours.graph)))
    assert {"set_stream", "record_event", "wait_event", "synchronize"} <= set(actions(ours.graph))
    assert ts.define(ours.code).program(X).tolist() == [1, 2, 3, 4]


def test_the_current_stream_is_followed_through_loops():
    assert ts.script(questions)(3) == ts.compile(questions, [(2,)])(3) == questions(3)


def test_the_stream_is_restored_when_the_body_raises():
    def program(x):
        try:
            with torch.cuda.stream(side := torch.cuda.Stream()):
                x = x + 1
                x.record_stream(side)
                raise ValueError
        except ValueError:
            return torch.cuda.current_stream() != side, isinstance(side, torch.cuda.Stream)

    assert ts.script(program)(X) == (True, True)


def test_a_module_can_hold_a_stream():
    class Side(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.side = ts.cuda.Stream()

        def forward(self, x):
            with torch.cuda.stream(self.side):
                return x + 1, torch.cuda.current_stream() == self.side

    assert ts.script(Side())(X)[1] is True


@pytest.mark.parametrize("device", [1, "cuda:1", torch.device("cuda", 1)], ids=repr)
def test_a_program_has_one_device(device):
    def program():
        torch.cuda.set_device(-1)
        torch.cuda.set_device("cuda")
        torch.cuda.set_device(device)

    with pytest.raises(RuntimeError, match="runs on one GPU"):
        ts.script(program)()


def test_what_cannot_be_kept_is_refused():
    def recursive(n: int):
        with ts.cuda.stream(None):
            n -= 1
        return n if n < 0 else recursive(n) + 1

    with pytest.raises(ts.CompileError, match="cannot use streams"):
        ts.script(recursive)(3)
    with pytest.raises(ts.CompileError, match="elapsed_time is not"):
        ts.script(lambda: torch.cuda.Event().elapsed_time(torch.cuda.Event()))()
    outside = object.__new__(torch.cuda.Event)
    with pytest.raises(ts.CompileError, match="made outside"):
        ts.script(lambda: outside.record())()
    text = str(ts.script(lambda: ts.cuda.synchronize()).graph_for())
    with pytest.raises(ts.Error, match=r"expected the operands \(event\)"):
        ts.Graph.parse(text.replace("synchronize", "synchronize_event"))


def test_no_pass_takes_work_across():
    def program(x, n: int):
        before = (x.exp() + 1).sin()
        ts.cuda.synchronize()
        total = before * x.exp()
        for _ in range(n):
            total = total + x.exp() * x.cos()
            ts.cuda.synchronize()
        return total

    graph = ts.script(program).graph_for(X, 2)
    exp, barrier = graph.find_all("ts.sin")[0], graph.find_all("ts.stream")[0]
    assert "stream" in obstacle(graph.alias_db(), exp, barrier, after=True)
    ts.run_passes(graph, "ts-canonicalize,ts-shapes,ts-licm,ts-cse,ts-fuse")
    check = ts.FileCheck()
    for name in ("exp", "sin", "stream", "exp", "loop", "exp", "cos", "stream"):
        check.check(f"ts.{name}(")
    check.run(graph)
    graph = ts.script(program).graph_for(X, 2)
    ts.run_passes(graph, "ts-program-order,ts-licm,ts-cse")
    ts.FileCheck().check("ts.cos(").check("ts.loop(").check_not("ts.stream").run(graph)
    torch.testing.assert_close(graph(X, 2), program(X, 2))


def test_other_targets_keep_the_order_of_the_program(tmp_path):
    program = two_streams(torch.cuda)
    for backend in ("tir", "relax"):
        assert ts.compile(program, [(X,)], backend=backend)(X).tolist() == [1, 2, 3, 4]
    ts.export_onnx(program, [(X,)], tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(None, {"x": X.numpy()})[0].tolist() == [1, 2, 3, 4]
