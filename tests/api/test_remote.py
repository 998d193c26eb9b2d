"""Remote calls. This process is one worker, and starts two more on 127.0.0.1."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import remote_programs as there
import torch
from torch.distributed import rpc

import tensorscript as ts

pytestmark = pytest.mark.slow
X = torch.arange(3.0)


@pytest.fixture(scope="module", autouse=True)
def workers(tmp_path_factory):
    meeting = tmp_path_factory.mktemp("rpc") / "meeting"
    with pytest.MonkeyPatch.context() as patch:
        for name in ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"):
            patch.setenv(name, there.LOOPBACK)
        command = [sys.executable, Path(there.__file__), meeting]
        started = [subprocess.Popen([*command, str(n)], stdin=subprocess.PIPE) for n in (1, 2)]
        try:
            there.join(meeting, 0)
            yield started
        finally:
            for process in started:
                process.kill()
                process.communicate()
            if rpc.is_available() and rpc.api._is_current_rpc_agent_set():
                rpc.shutdown(graceful=False)


@pytest.mark.parametrize("api", [rpc, ts], ids=["torch", "twins"])
def test_each_call_gives_pythons_result(api):
    def program(x, to: str, n: int):
        first = api.rpc_sync(to, there.scaled, (x,), {"by": n})
        futures = [api.rpc_async(to, torch.add, args=(x, i), timeout=30.0) for i in range(n)]
        kept = api.remote(to, there.summary, (first,))
        for future in futures:
            first = first + ts.wait(future)
        where = kept.owner().name, kept.owner().id, kept.owner_name(), kept.is_owner()
        return first.tolist(), kept.to_here(), where, futures[0].done(), futures[0].value().tolist()

    assert ts.script(program)(X, "server", 3) == program(X, "server", 3)


def test_a_future_can_be_waited_for_and_followed_as_any_other():
    def program(x):
        future = rpc.rpc_async("server", there.scaled, (x, 2))
        return torch.jit.wait(future) + future.then(lambda done: done.wait() + 1).wait()

    assert ts.script(program)(X).tolist() == [1, 5, 9]


def test_the_callee_runs_on_the_other_worker(workers):
    assert ts.script(lambda: ts.rpc_sync("server", there.process_id))() == workers[0].pid


def test_the_callee_may_be_a_script_a_module_or_a_method():
    layer = torch.nn.Linear(3, 2).requires_grad_(False)
    script = ts.script(layer)

    def program(x):
        y = ts.rpc_sync(rpc.get_worker_info("server"), there.decorated, (x,))
        return ts.rpc_sync(1, script, (y,)) + ts.rpc_sync("server", layer.forward, (y,))

    torch.testing.assert_close(ts.script(program)(X), 2 * layer(X + 1))


def test_a_compiled_callee_is_loaded_once():
    fast = ts.compile(there.scaled, [(X, 2)])
    script = ts.script(lambda x, by: ts.rpc_sync("server", fast, (x, by)) + 1)
    rpc.rpc_sync("server", there.count_archives)
    assert [script(X, by).tolist() for by in (2, 3, 4)] == [[1, 3, 5], [1, 4, 7], [1, 5, 9]]
    assert rpc.rpc_sync("server", there.archives_read) == 1


def test_futures_and_references_leave_and_enter_a_script():
    def start(x):
        future = ts.rpc_async("server", there.scaled, (x, 2))
        return future, ts.remote("server", there.scaled, (x, 3))

    async def awaited():
        return await future

    future, kept = ts.script(start)(X)
    assert asyncio.run(awaited()).tolist() == [0, 2, 4]
    fetch = ts.script(lambda reference: reference.to_here() * 2)
    assert fetch(kept).tolist() == [0, 6, 12]
    assert fetch(rpc.remote("server", there.process_id)) % 2 == 0
    assert fetch(rpc.RRef("ab")) == "abab"
    assert ts.script(lambda: kept.to_here().sum())() == 9


def test_a_change_to_an_owners_list_is_not_lost():
    own = rpc.RRef([1])
    assert ts.script(lambda: len(own.local_value()))() == 1
    with pytest.raises(ts.LimitError, match="has a copy"):
        ts.script(lambda n: own.to_here().append(n))(2)

    def changes_later(n):
        items = [n]
        reference = rpc.RRef(items)
        items.append(n)
        return reference.to_here()

    with pytest.raises(ts.LimitError, match="has a copy"):
        ts.script(changes_later)(2)


def test_a_callback_gets_a_future_that_is_done():
    def program(x):
        return ts.rpc_async("server", there.scaled, (x, 2)).then(lambda it: it.done()).wait()

    assert ts.script(program)(X)


def test_an_owner_changes_its_own_value():
    def program(x):
        own, kept = rpc.RRef(x), ts.remote("server", there.scaled, (x, 1))
        own.local_value().add_(1)
        ts.rpc_sync("server", there.bump, (kept,))
        return own.is_owner(), x.tolist(), kept.to_here().tolist()[0] >= 1

    assert ts.script(program)(torch.zeros(2)) == (True, [1, 1], True)


@pytest.mark.parametrize(
    "program",
    [
        lambda n: ts.rpc_sync("server", there.checked, (n,)),
        lambda n: ts.rpc_async("server", there.checked, (n,)).wait(),
        lambda n: ts.remote("server", there.checked, (n,)).to_here(),
    ],
    ids=["rpc_sync", "rpc_async", "remote"],
)
def test_what_the_callee_raises_reaches_the_caller(program):
    script = ts.script(program)
    assert script(2) == 2
    with pytest.raises(ValueError, match="it is negative"):
        script(-1)


def test_a_timeout_raises_and_can_be_caught():
    def program(seconds: float):
        return ts.rpc_sync("server", there.sleep, (seconds,), timeout=0.05)

    def patient():
        try:
            return str(program(5.0))
        except RuntimeError as error:
            return str(error)

    with pytest.raises(RuntimeError, match="timeout"):
        ts.script(program)(5.0)
    assert "timeout" in ts.script(patient)()


def test_an_unknown_worker_and_a_wrong_type_raise():
    with pytest.raises(RuntimeError, match="nobody"):
        ts.script(lambda: ts.rpc_sync("nobody", there.process_id))()
    with pytest.raises(ts.Error, match="taken to return int, but it returned str"):
        ts.script(lambda: ts.rpc_sync("server", there.misannotated))()


def test_a_worker_that_is_killed_during_a_call_raises(workers, tmp_path):
    mark = tmp_path / "started"

    def kill():
        while not mark.exists() and workers[1].poll() is None:
            time.sleep(0.01)
        workers[1].kill()

    script = ts.script(lambda path: ts.rpc_sync("victim", there.hang, (path,), timeout=300.0))
    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(RuntimeError) as raised:
        script(os.fspath(mark))
    assert mark.exists() and "timeout" not in str(raised.value)
    assert ts.script(lambda: ts.rpc_sync("server", there.checked, (1,)))() == 1


def test_the_other_back_ends_refuse_by_name(tmp_path):
    def program(x):
        return rpc.rpc_async("server", torch.neg, (x,)).wait()

    for build in (ts.compile, ts.to_relax, lambda *given: ts.export_onnx(*given, tmp_path / "m")):
        with pytest.raises(ts.CompileError, match="rpc_async") as raised:
            build(program, [(X,)])
        assert "rpc.rpc_async" in raised.value.source


def test_what_cannot_travel_or_be_followed_is_refused():
    with pytest.raises(ts.CompileError, match="top of a module"):
        ts.script(lambda x: ts.rpc_sync("server", lambda: x))(X)
    with pytest.raises(ts.CompileError, match=r"rpc_sync\(\) of a remote value"):
        ts.script(lambda x: rpc.RRef(x).rpc_sync().neg())(X)
