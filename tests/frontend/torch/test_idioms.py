"""PyTorch as published projects write it: older spellings, and objects made during a call."""

import contextlib
import copy

import onnx
import pytest
import torch
from captured import graph_of
from conformance import assert_same
from torch import nn
from torch.autograd import Variable
from torch_tables import agree, interpreted, table

import tensorscript as ts


class Swish(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.slope, self.gate = slope, nn.Sigmoid()
        self.register_buffer("gain", torch.full((1,), 2.0))

    def forward(self, x):
        return x * self.gate(self.slope * x) * self.gain * self.training


SCOPE = {"Variable": Variable, "Swish": Swish}


@table("""
    Variable(x.data) + Variable(torch.ones(1), requires_grad=False), isinstance(x, Variable)
    w = Variable(x); w += 1; w is x
    x.add(2, y), torch.add(x, r, y), x.sub(2, y), x.addcmul(r, x, y), torch.addcdiv(x, 2, x, y)
    x.add_(-0.1, y), y.addcmul_(2, x, x)
    sq.addmm(2, r, sq, sq), torch.addmm(2, sq, 3, sq, sq), torch.addmm(2, sq, sq, sq)
    (m @ m.T).addmm_(1, -2, m, m.T), torch.addmv(2, x, 3, m, v), sq.addr(2, x, y)
    torch.range(0, n), torch.range(1, -n, -0.5)
    torch.gcd(i, j), i.lcm(j + 4), small.gcd(small // 2)
    torch.cat([piece * step for step, piece in enumerate(m.split(1))])
    import sys; x * (sys.version_info >= (3, 9)) + sys.version_info.major + sys.version_info[:2][1]
    x * nn.Parameter(torch.ones(1)), isinstance(nn.Parameter(x), nn.Parameter)
    nn.Upsample(size=image.shape[2:])(nn.AvgPool2d(2)(image)), nn.ZeroPad2d((n, 0, 1, k))(image)
    nn.Sequential(nn.ReLU(), Swish(r), nn.Flatten())(t), Swish(r).to(x.device).eval()(x)
    nn.LayerNorm(m.shape[1:])(m), nn.CrossEntropyLoss(v.abs(), reduction="none")(m, j)
    layers = nn.ModuleList([Swish(r)]); layers.append(nn.Tanh()); layers[-1](x), len(layers)
""")
def test_older_spellings_and_modules_made_in_a_call(snippet):
    agree(f"from torch import nn; {snippet}", **SCOPE)


@table("""
    w = m * 2; same, held = w, [w]; w.unsqueeze_(0).transpose_(0, 2); w, same, held[0]
    w = m * 2; row = w[:1]; w.t_(); w += 1; w, row
    w = x * 2; view = w.view(-1); view.unsqueeze_(0); w, view
    x.view(-1).unsqueeze_(0), x
    w = v * 2; w.split(9)[0].unsqueeze_(0), w.T.unsqueeze_(0), w.chunk(1)[0].unsqueeze_(1), w
    w = m * 2 if flag else m * 3; w.t_(); w, m
    w = sq * 2; flag and w.t_() is None; w
    w = m[:, :1] * 2; w.squeeze_(); w
    [(row * 2).unsqueeze_(0) for row in m]
    w = sq * 2; [w.t_().sum() for _ in range(n)]; w
    x.new().resize_(m.size()).fill_(2), m.clone().resize_(len(m)), x.new().resize_as_(t).zero_()
    w = torch.empty(0); torch.add(m, 1, out=w); w
    w = x.new(); [torch.add(x[at:], 1, out=w).sum() for at in range(len(x))], w
    w = x * 2; old = w[:1]; w.data = w.data.sign(); w, old
    w = x * 2; w.data = grid + 0.5; w
    w = i * 2; new = j + 1; w.data = new; new += 1; w
""")
def test_changing_a_tensor_object(snippet):
    agree(snippet)


@table("""
    x.unsqueeze_(0)
    x.contiguous().unsqueeze_(0)
    rows[0].unsqueeze_(0)
    x.data = y; x
    w = x * 2; w + w.unsqueeze_(0)
    w = m * 2; either = w if flag else m * 3; either.t_(); w
    w = m * 2; held = [w] * n; w.t_(); held
    w = x * 2; new = y * 2; w.data = new; new += 1; w
""")
def test_a_change_that_another_reference_would_miss_is_refused(snippet):
    with pytest.raises(ts.CompileError, match=r"compiled code cannot (change|assign) this tensor"):
        interpreted(snippet)


def follows_python(module, route=ts.script):
    """Results and tensors agree over several calls."""
    plain, run = copy.deepcopy(module), route(module)
    for size in 2, 3, 1:
        x = torch.randn(size, 4)
        with torch.no_grad():
            assert_same(run(x), plain(x))
        assert_same(dict(module.state_dict()), dict(plain.state_dict()))
    assert [type(it) for it in module.parameters()] == [type(it) for it in plain.parameters()]


class Decayed(nn.Linear):
    def forward(self, x):
        for parameter in self.parameters():
            parameter.data = parameter.data.clamp(-0.25, 0.25) * 0.9
        self.bias.data += isinstance(self.bias, nn.Parameter)
        return super().forward(x)


class Binarised(nn.Linear):
    def forward(self, x):
        kept = self.weight.data
        self.weight.data = kept.sign()
        y = super().forward(x)
        self.weight.data = kept
        return y, kept.sum()


class Replaced(nn.Linear):
    def forward(self, x):
        self.weight = nn.Parameter(self.weight / 2)
        return super().forward(x)


class Registered(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, x):
        if len(self.steps) < len(x):
            self.register_buffer("steps", torch.arange(len(x)).float())
        return x + self.steps[: len(x), None]


class Profiled(nn.Linear):
    def forward(self, x):
        with torch.profiler.record_function(f"{len(x)} rows"):
            return super().forward(x)


@pytest.mark.parametrize("cls", [Decayed, Binarised, Replaced, Registered, Profiled])
def test_modules_that_change_their_tensors(cls):
    follows_python(cls(4, 3))


@torch.enable_grad()
def test_backward_to_a_replaced_parameter_raises():
    result = ts.script(module := Replaced(4, 3))(torch.ones(2, 4))
    assert module.weight.is_leaf and module.weight.requires_grad
    with pytest.raises(RuntimeError, match=r"backward\(\)"):
        result.sum().backward()


class Sometimes(nn.Linear):
    def forward(self, x):
        self.weight.data += 1
        if len(x) > 2:
            self.weight.data = self.weight.data * 2
        return super().forward(x)


@pytest.mark.parametrize(
    ("cls", "route"), [(Decayed, ts.jit), (Binarised, ts.script), (Sometimes, ts.script)]
)
def test_the_callers_views_stay_with_the_old_memory(cls, route):
    def seen(module, run):
        views = []
        for size in 2, 3, 1:
            views.append(module.weight.detach())
            result = run(torch.ones(size, 4))
            if cls is not Binarised:
                result.sum().backward()
            module.weight.data.add_(1)
        return views, module.weight.detach(), module.weight.grad

    plain = copy.deepcopy(module := cls(4, 3))
    torch.testing.assert_close(seen(module, route(module)), seen(plain, plain))


def test_the_text_of_a_tensor_that_requires_gradients():
    def program(x):
        return str(x.detach().requires_grad_()), str(layer(x))

    layer, x = nn.Linear(2, 1), torch.ones(2)
    with torch.no_grad():
        assert ts.script(program)(x) == program(x)
    with pytest.raises(ts.LimitError, match="grad_fn"):
        ts.script(program)(x)


@pytest.mark.parametrize("build", [ts.script, lambda it: ts.compile(it, [(torch.ones(1), 0)])])
def test_a_tensor_in_a_message_is_shown_as_in_python_or_refused(build):
    def program(x, way):
        if way:
            raise ValueError(f"got {x * 2}" if way == 1 else "no good")
        return x.detach() + 1

    compiled, x = build(program), torch.ones(1, requires_grad=True)
    assert compiled(x, 0) == 2
    with pytest.raises(ValueError, match=r"^got tensor\(\[2\.\]\)"):
        compiled(x.detach(), 1)
    with pytest.raises(ValueError, match="no good"):
        compiled(x, 2)
    with pytest.raises(ts.LimitError, match=r"ValueError.*got tensor.*grad_fn"):
        compiled(x, 1)


def test_a_context_manager_that_is_chosen_at_run_time():
    def program(x):
        with torch.no_grad() if x.sum() > 0 else contextlib.nullcontext():
            return x + 1

    assert ts.script(program)(torch.ones(1)).tolist() == [2]


def test_a_child_that_fx_has_made():
    def program(x):
        return child(x) + 1

    child = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 2), nn.ReLU()))
    x = torch.randn(3, 4)
    assert_same(ts.Graph.of(graph_of(program, [(x,), (x[:2],)]))(x), program(x))


def test_data_parallel():
    follows_python(nn.DataParallel(nn.Linear(4, 3)))


class KeepsAView(nn.Linear):
    def forward(self, x):
        self.old = self.weight.data
        self.weight.data = self.weight.data * 2
        return x


class WritesItsTable(nn.Linear):
    def forward(self, x):
        self._parameters["bias"] = None
        return super().forward(x)


class KeepsALayer(nn.Linear):
    def forward(self, x):
        self.layer = Swish(2.0)
        return x


class AddsAParameter(nn.Linear):
    def forward(self, x):
        self.gain = nn.Parameter(torch.ones(1))
        return x


@pytest.mark.parametrize(
    ("cls", "reason"),
    [
        (KeepsAView, "share its old or new memory"),
        (WritesItsTable, "`_parameters` is not supported"),
        (KeepsALayer, "layer that is made during the call"),
        (AddsAParameter, "cannot add a parameter"),
    ],
)
def test_changes_to_a_module_that_are_refused(cls, reason):
    with pytest.raises(ts.CompileError, match=reason):
        ts.script(cls(4, 3))(torch.ones(2, 4))


@table("""
    f"{special} {point:.2f}", repr(point), str(grid > 0)
    str(torch.arange(n * 420.0).view(n, 7, 60) / 7), "%s" % small
    str(double[:, None] * 10.0**k), str(m.round())
""")
def test_a_tensor_as_text(snippet):
    agree(snippet)


def test_the_text_of_a_tensor_follows_the_print_options():
    layer = nn.Linear(9, 1)
    script = ts.script(lambda: str(layer.weight))
    with torch._tensor_str.printoptions(precision=2, linewidth=30):
        assert script() == str(layer.weight)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_weight_that_a_hook_computes_is_no_output_of_an_onnx_model(tmp_path):
    layer = nn.utils.weight_norm(nn.Linear(4, 3))
    with torch.no_grad():
        ts.export_onnx(layer, [(torch.ones(2, 4),)], tmp_path / "layer.onnx")
    assert len(onnx.load(tmp_path / "layer.onnx").graph.output) == 1


def test_a_layer_with_no_tensors_can_be_returned():
    def program(slope: float):
        return nn.Sequential(nn.LeakyReLU(slope), nn.Flatten(0)).eval()

    got, x = ts.script(program)(0.5), -torch.ones(1, 2)
    assert (repr(got), got[0].training, got(x).tolist()) == (repr(program(0.5)), False, [-0.5] * 2)
    with pytest.raises(ts.CompileError, match="cannot be returned"):
        ts.script(lambda: nn.Linear(2, 2))()
