"""A script that is saved and loaded is a module again."""

import copy
import io
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from api_programs import Tally, rewrite_archive, run_python
from numpy.testing import assert_allclose, assert_equal
from torch import nn
from torch.testing import assert_close

import tensorscript as ts

pytestmark = pytest.mark.usefixtures("_without_gradients")


@pytest.fixture
def _without_gradients():
    with torch.no_grad():
        yield


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU())
        self.head = nn.Linear(4, 4, bias=False)
        self.head.weight = self.body[0].weight
        self.unused = nn.Linear(2, 2)
        self.corner = self.unused.weight.detach()[0, 1:]
        self.body[1].running_mean.normal_()

    def forward(self, x):
        return self.head(self.body(x)) * self.corner


class Meter(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(3))
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("last", torch.zeros(3))
        self.calls = 0

    def forward(self, x):
        self.total += x * self.gain
        self.last = x * 2
        self.calls += 1
        return self.total + self.last

    def mean(self, scale):
        return self.total * scale / self.calls

    @torch.jit.export
    def reset(self):
        self.calls = 0


class Mixer:
    def __init__(self, seed):
        self.weight = np.random.default_rng(seed).random((3, 3))

    def __call__(self, x):
        return x @ self.weight.T


def saved(script):
    file = io.BytesIO()
    script.save(file, {"notes.txt": "saved"})
    return file.getvalue()


def reloaded(program, *arguments):
    script = ts.script(program)
    script(*arguments)
    return ts.load(io.BytesIO(saved(script)))


@pytest.fixture(scope="module")
def net_archive(tmp_path_factory):
    path, script = tmp_path_factory.mktemp("scripts") / "net.tsa", ts.script(Net().eval())
    script(torch.ones(2, 4))
    script.save(path, {"notes.txt": "saved"})
    return path


@pytest.fixture
def pair(net_archive):
    """A loaded script with new weights, and the module that they came from."""
    loaded, module = ts.load(net_archive), Net().eval()
    loaded.load_state_dict(module.state_dict())
    return loaded, module


def test_it_takes_new_weights_and_other_sizes(pair):
    (loaded, module), x = pair, torch.randn(5, 4)
    assert isinstance(loaded, nn.Module)
    assert_close(loaded(x), module(x))
    assert_close(loaded.state_dict(), module.state_dict())
    assert list(dict(loaded.named_parameters())) == list(dict(module.named_parameters()))
    for each in (loaded, module):
        each.head.weight.mul_(2)
    assert_close(loaded(x), module(x))


def test_it_is_compiled_and_exported_with_its_new_weights(pair, tmp_path):
    (loaded, module), x = pair, torch.randn(5, 4)
    fast = ts.compile(loaded, [(x[:2],)], dynamic={"x": {0: "batch"}})
    assert "(batch, 4)" in str(fast.schema)
    assert fast.extra_files == {"notes.txt": b"saved"}
    assert_close(fast(x), module(x))
    for program in (loaded, fast):
        ts.export_onnx(program, [], tmp_path / "net.onnx")
        (result,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": x.numpy()})
        assert_allclose(result, module(x), atol=1e-5)


def test_it_is_a_part_of_another_module(pair):
    (loaded, module), x = pair, torch.randn(5, 4)
    assert_close(ts.script(nn.Sequential(loaded, nn.Tanh()).eval())(x), module(x).tanh())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_the_new_weights_as_its_own(pair, duplicate):
    (loaded, module), x = pair, torch.randn(5, 4)
    twin = duplicate(loaded)
    loaded.head.weight.zero_()
    assert_close(twin(x), module(x))


def test_saving_what_was_loaded_gives_the_same_bytes(net_archive):
    assert saved(ts.load(net_archive)) == net_archive.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.train(), "saved in another mode"),
        (lambda it: it.double(), "weight was replaced or converted"),
        (lambda it: setattr(it, "head", nn.Linear(4, 4)), "head.weight was replaced"),
        (lambda it: delattr(it, "head"), "head.weight was removed"),
        (lambda it: (it.register_forward_hook(print), ts.compile(it)), "hooks cannot be compiled"),
        (lambda it: ts.compile(it, methods=["other"]), "not among the saved methods"),
    ],
)
def test_a_change_that_it_cannot_follow_says_so(pair, change, message):
    with pytest.raises(ts.Error, match=message):
        change(pair[0])
        pair[0](torch.ones(2, 4))


def test_methods_and_state_go_on_from_where_they_were():
    module, x = Meter(), torch.randn(3)
    script = ts.script(module)
    script(x), script.mean(1.0)
    loaded = ts.load(io.BytesIO(saved(script))).eval()
    assert_close(loaded(x + 1), module(x + 1))
    assert_close(loaded.state_dict(), module.state_dict())
    loaded.calls = module.calls = 10
    fast = ts.compile(loaded)
    assert_close(fast(x), module(x))
    assert_close(fast.mean(2.0), module.mean(2.0))
    loaded.reset()
    assert (loaded.calls, fast.calls) == (0, 11)


def test_a_numpy_program_takes_new_weights_too():
    loaded, other, x = reloaded(Mixer(0), np.ones(3)), Mixer(1), np.arange(3.0)
    loaded.load_state_dict(vars(other))
    assert_allclose(loaded(x), other(x))
    assert_allclose(ts.script(lambda x: loaded(x) + 1)(x), other(x) + 1)
    for wrong, message in [({}, r"lack \['weight'\]"), ({"weight": x}, r"but got float64\[3\]")]:
        with pytest.raises(ts.ArgumentError, match=message):
            loaded.load_state_dict(wrong)
    assert_equal(loaded.state_dict(), vars(other))


def test_an_annotation_widens_what_is_saved():
    def halve(number: int | float):
        return number // 2

    assert reloaded(halve, 3)(5.0) == 2.0


def test_a_numpy_programs_state_is_its_attributes():
    tally = Tally()
    loaded = reloaded(tally, np.ones(4))
    assert loaded(np.arange(4.0)) == tally(np.arange(4.0))
    assert_equal({name: getattr(loaded, name) for name in vars(tally)}, vars(tally))


def test_without_pytorch_a_module_has_arrays(net_archive):
    source = (
        "import numpy as np, tensorscript as ts\n"
        "loaded = ts.load('net.tsa')\n"
        "print(loaded.head.weight.shape, loaded(np.ones((3, 4), np.float32)).sum())"
    )
    shape, total = run_python(source, net_archive.parent, ["torch", "tvm"]).rsplit(maxsplit=1)
    expected = ts.load(net_archive)(torch.ones(3, 4)).sum().item()
    assert (shape, float(total)) == ("(4, 4)", pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize(
    "edit",
    [
        lambda m, e: m["script"]["weights"]["forward"].pop(),
        lambda m, e: m["script"]["weights"]["forward"].reverse(),
        lambda m, e: m["script"].update(tensors=3),
        lambda m, e: m["script"].update(parameters=["absent"]),
        lambda m, e: m["state"]["leaves"].insert(0, 1),
    ],
)
def test_a_malformed_script_is_refused(net_archive, tmp_path, edit):
    with pytest.raises(ts.ArchiveError, match="malformed"):
        ts.load(rewrite_archive(net_archive, tmp_path / "a.tsa", edit))


def test_sizes_are_fixed_only_when_that_is_asked_for(tmp_path):
    def ends(x):
        return x.reshape((1,) * x.shape[1] + x.shape).sum()

    script, path = ts.script(ends), tmp_path / "a.tsa"
    script(np.ones((2, 3)))
    with pytest.raises(ts.CompileError, match=r"(?s)for every size.*x\.reshape.*dynamic="):
        script.save(path)
    assert not path.exists()
    script.save(path, dynamic={"x": {0: "batch"}})
    assert ts.load(path)(np.ones((5, 3))) == 15
