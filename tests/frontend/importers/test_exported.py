"""`torch.export`'s programs and files, FX graphs, and the operators that take functions."""

import copy
import io
import json
import pickle
import zipfile

import pytest
import torch
from torch import nn
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows
from torch.fx.experimental.proxy_tensor import make_fx

import tensorscript as ts
from tensorscript.cli import main

X = torch.linspace(-2, 3, 12).reshape(4, 3)
SIDE = {"a": torch.ones(5)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.scale = nn.Sequential(nn.Linear(3, 3)), torch.arange(3.0)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, side, k, *, shift):
        self.calls += 1
        with torch.no_grad():
            y = self.layers(x) * self.scale + shift
        y = torch.cond(x.sum() > 0, lambda y: y + self.calls, lambda y: -y, (y,))
        count = (x > 0).sum().item()
        return {"y": y.reshape(-1, 6), "rest": [side["a"].clamp(max=float("inf")) * k, count]}


@pytest.fixture(scope="module")
def exported():
    dim = torch.export.Dim
    shapes = {0: dim.AUTO}, {"a": {0: 2 * dim("half", max=9) + 1}}, None, None
    return torch.export.export(Model(), (X, SIDE, 3), {"shift": X[0]}, dynamic_shapes=shapes)


def saved(program):
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"note": "hello"})
    return file.getvalue()


FORMS = {
    "program": ts.script,
    "module": lambda it: ts.script(copy.deepcopy(it.module())),
    "inside": lambda it: (lambda m: ts.script(lambda *a, shift: m(*a, shift=shift)))(it.module()),
    "file": lambda it: ts.load(io.BytesIO(saved(it))),
    "functional file": lambda it: ts.load(io.BytesIO(saved(it.run_decompositions()))),
}


@pytest.mark.parametrize("form", FORMS)
def test_results_state_and_guards(exported, form):
    theirs = copy.deepcopy(exported.module())
    ours = FORMS[form](exported)
    with torch.no_grad():
        for x, a in [(X, SIDE["a"]), (-X.repeat(2, 1), torch.ones(7)), (X * 2, torch.ones(5))]:
            args = x, {"a": a}, 3
            torch.testing.assert_close(ours(*args, shift=X[1]), theirs(*args, shift=X[1]))
        for x, size, k in [(X.repeat(2, 1)[:5], 5, 3), (X, 6, 3), (X, 21, 3), (X, 5, 4)]:
            with pytest.raises(RuntimeError, match="was exported for"):
                ours(x, {"a": torch.ones(size)}, k, shift=X[1])


def test_a_file_needs_no_examples(exported, tmp_path):
    model, archive = tmp_path / "model.pt2", tmp_path / "model.tsa"
    model.write_bytes(saved(exported))
    assert main(["compile", str(model), "-o", str(archive)]) == 0
    fast, args = ts.load(archive), (X.repeat(2, 1), {"a": torch.ones(9)}, 3)
    assert fast.extra_files == {"note": b"hello"}
    wanted = copy.deepcopy(exported.module())(*args, shift=X[1])
    torch.testing.assert_close(fast(*args, shift=X[1]), wanted)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_in_a_file_is_run(exported, tmp_path):
    target = tmp_path / "touched"
    code, payload = f"open({str(target)!r}, 'w')", io.BytesIO()
    torch.save(Touch(str(target)), payload, pickle_module=pickle)
    with zipfile.ZipFile(io.BytesIO(saved(exported))) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}

    def load(*changes, **replaced):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in entries.items():
                for old, new in changes if name.endswith(".json") else ():
                    content = content.replace(old.encode(), new.encode())
                archive.writestr(name, replaced.get(name.rpartition("/")[2], content))
        file.seek(0)
        return ts.load(file)

    quoted = json.dumps(code)[1:-1]
    for harmless in (
        load(**{"model.pt": payload.getvalue()}),
        load(('"expr_str": "', f'"expr_str": "{quoted} or ')),
        load(('"side"', f'"side={quoted}"'), ("layers.0", f"layers.{quoted}")),
    ):
        assert harmless(X, SIDE, 3, X[1])["rest"][1] == 7
    refused = {
        "not about sizes": [('"guards_code": [', f'"guards_code": ["{quoted}", ')],
        "not an operator": [("torch.ops.aten.sum.default", "torch.load")],
        "custom operator mine::sum": [("torch.ops.aten.sum", "torch.ops.mine.sum")],
        "pickled object": [('"use_pickle": false', '"use_pickle": true')],
        "cannot be read": [('"nodes"', '"knots"')],
    }
    for message, changes in refused.items():
        with pytest.raises(ts.ArchiveError, match=message):
            load(*changes, **{"weight_0": payload.getvalue()} if "pickled" in message else {})
    assert not target.exists()


def test_a_sparse_tensor_in_an_exported_program():
    def spread(x):
        return torch.sparse_coo_tensor(torch.arange(4)[None], x[:, 0], [6]).to_dense()

    torch.testing.assert_close(ts.script(torch.export.export(Wrapper(spread), (X,)))(X), spread(X))


def test_any_graph_module():
    model = nn.Sequential(nn.Linear(3, 2), nn.GELU())
    traced = torch.fx.symbolic_trace(model)
    torch.testing.assert_close(ts.script(traced)(X), model(X))
    with_containers = make_fx(lambda given: {"sum": given["a"] + given["b"]})({"a": X, "b": X + 1})
    found = ts.script(with_containers)({"a": X[0], "b": X[1]})
    torch.testing.assert_close(found, {"sum": X[0] + X[1]})


def halved(x):
    start = torch.zeros((), dtype=torch.int64), x
    return torch.while_loop(lambda n, y: y.abs().max() > 1, lambda n, y: (n + 1, y / 2), start)


def scanned(x):
    def step(carry, row):
        total = carry["total"] * 0.5 + row
        return {"total": total}, (total.clone(), row.sum())

    return scan(step, {"total": torch.zeros_like(x[:, 0])}, x, dim=1, reverse=True)


def mapped(x):
    return map_rows(lambda row, scale: row.cumsum(0) * scale, x, x[0].clone())


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("function", [halved, scanned, mapped])
def test_control_flow_in_source_and_in_a_file(function):
    program = torch.export.export(Wrapper(function), (X,))
    for ours in (ts.script(function), ts.load(io.BytesIO(saved(program)))):
        for x in (X, X / 9):
            torch.testing.assert_close(ours(x), program.module()(x))


def test_an_associative_scan():
    def products(x):
        return associative_scan(torch.mul, x, 0, reverse=True, combine_mode="generic")

    torch.testing.assert_close(ts.script(products)(X), X.flip(0).cumprod(0).flip(0))
