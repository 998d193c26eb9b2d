"""`ts.to_relax` gives a module that stock TVM builds and runs."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import tvm
from networks import Gpt2
from tvm import relax
from tvm.s_tir import dlight

import tensorscript as ts


def stock(module):
    assert relax.analysis.check_well_formed(module)
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    return lambda *given: main(*map(fed, given))


def fed(value):
    if isinstance(value, list) and isinstance(value[0], np.ndarray):
        return [*map(fed, value)]
    return tvm.runtime.tensor(np.asarray(value))


def test_a_network_is_high_level_operators_over_symbolic_sizes():
    layers = torch.nn.Conv2d(1, 2, 3), torch.nn.Flatten(), torch.nn.Linear(8, 4)
    model = torch.nn.Sequential(*layers, torch.nn.LayerNorm(4), torch.nn.Softmax(1)).eval()
    module = ts.to_relax(model, [(torch.ones(2, 1, 4, 4),)], {"input": {0: "batch"}})
    text = module["main"].script()
    for part in ("R.nn.conv2d", "R.matmul", "R.nn.layer_norm", "R.nn.softmax", "R.dataflow"):
        assert part in text
    assert module["main"].is_pure
    assert str(module["main"].ty.ret.shape[0]) == str(module["main"].params[0].ty.shape[0])
    x = torch.randn(5, 1, 4, 4)
    np.testing.assert_allclose(stock(module)(x).numpy(), model(x).detach(), 1e-4, 1e-5)


def test_numbers_and_lists_cross_as_tensors():
    def program(parts, scales: list[float], limit: int):
        kept = [part * scales[0] for part in parts if part.sum() < limit]
        return kept, [scale + 1 for scale in scales], len(kept), None

    parts = [np.ones(2), np.full(2, 9.0), np.zeros(2)]
    run = stock(ts.to_relax(program, [(parts, [2.0], 3), (parts[:1], [2.0, 1.0], 4)]))
    kept, scales, count = run(parts, [3.0, 4.0], 5)
    assert [part.numpy().tolist() for part in kept] == [[3, 3], [0, 0]]
    assert (scales.numpy().tolist(), count.numpy().tolist()) == ([4, 5], 2)


def test_state_is_extra_inputs_and_outputs():
    class Counter:
        def __init__(self):
            self.calls, self.total = 0, np.zeros(2)

        def __call__(self, x):
            self.calls += 1
            self.total[...] += x
            return x * self.calls

    outputs = stock(ts.to_relax(Counter(), [(np.ones(2),)]))(np.ones(2), 4, np.full(2, 7.0))
    assert [output.numpy().tolist() for output in outputs] == [[5, 5], 5, [8, 8]]


def test_a_failed_check_raises_and_floats_are_exact():
    def program(x, at: int):
        return x[at] * 0.0

    run = stock(ts.to_relax(program, [(np.ones(3), 1)]))
    assert np.isnan(run(np.full(3, np.inf), -1).numpy())
    with pytest.raises(IndexError, match=r"test_to_relax\.py, line"):
        run(np.ones(3), 3)


def test_fused_kernels_keep_nan_and_infinities():
    def program(x, y):
        return x - x, (x + y) - y, y - (x + y), ~(x < y), x == x, x <= x

    module = ts.to_relax(program, [(np.ones(4), np.ones(4))])
    module = relax.get_pipeline("zero")(module)
    for name, kernel in module.functions_items():
        if isinstance(kernel, tvm.tirx.PrimFunc):
            schedule = tvm.s_tir.Schedule(kernel)
            dlight.try_inline(schedule, dlight.normalize_prim_func(schedule))
            module[name] = schedule.mod["main"]
    x, y = np.array([np.nan, np.inf, 1, 1]), np.array([1, 1, np.inf, 1e20])
    with np.errstate(all="ignore"):
        for got, wanted in zip(stock(module)(x, y), program(x, y), strict=True):
            np.testing.assert_array_equal(got.numpy(), wanted)


def test_printing_is_refused_with_the_line():
    def program(n: int):
        print(n)

    with pytest.raises(ts.CompileError, match="printing") as caught:
        ts.to_relax(program, [(1,)])
    assert "print(n)" in caught.value.source


MILLION_TRIPS = """
import resource, sys
sys.modules["torch"] = None
import numpy as np, tvm
main = tvm.relax.VirtualMachine(tvm.runtime.load_module("loop.so"), tvm.cpu())["main"]
peaks = []
for count in (1000, 1_000_000):
    total = main(tvm.runtime.tensor(np.zeros(256)), tvm.runtime.tensor(np.array(count)))
    assert total.numpy()[0] == count
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
assert "tensorscript" not in sys.modules
print(peaks[1] - peaks[0])
"""


def test_a_million_trips_run_in_bounded_memory_in_a_process_of_stock_tvm(tmp_path):
    def program(x, count: int):
        for _ in range(count):
            x = x + 1
        return x

    module = ts.to_relax(program, [(np.zeros(256), 3)])
    tvm.compile(module, "llvm").export_library(str(tmp_path / "loop.so"))
    grown_kilobytes = subprocess.check_output([sys.executable, "-c", MILLION_TRIPS], cwd=tmp_path)
    assert int(grown_kilobytes) < 10_000


@pytest.mark.slow
def test_generation_runs_on_stock_tvm_and_builds_for_cuda():
    torch.manual_seed(0)
    model, text = Gpt2(1, 8, 2, 50).eval(), torch.tensor([3, 1, 4])
    module = ts.to_relax(model, [(text, 2), (text[:2], 3)])
    assert stock(module)(text, 6).numpy().tolist() == model(text, 6).tolist()
    built = tvm.compile(module, tvm.target.Target({"kind": "cuda", "arch": "sm_90"}, host="llvm"))
    assert "__global__" in built.mod.imports[0].imports[0].inspect_source()
