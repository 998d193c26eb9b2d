"""Programs that take gradients while they run give what PyTorch gives, or raise as it does."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import Function, grad
from torch.autograd.function import once_differentiable
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tensorscript as ts

PROGRAMS, FAILING = [], []


def program(function):
    PROGRAMS.append(function)
    return function


def failing(function):
    FAILING.append(function)
    return function


def leaf(x):
    return x.detach().requires_grad_()


@program
def uses_before_the_flag_do_not_count(x):
    x = x.clone()
    early = x * 2
    x.requires_grad = True
    return grad((early * x).sum(), x)


@program
def numbers_and_copies_have_no_gradient(x):
    x = leaf(x)
    parts = x.tolist()[0] + float(x[0]) + torch.tensor([x[0], x[1]]).sum() + x.data.sum()
    return grad((x * parts).sum(), x)


@program
def a_view_made_without_gradients(x):
    x = leaf(x)
    with torch.no_grad():
        turned = x.flip(0)[1:]
    return grad((turned * x[1:]).sum(), x)


@program
def a_write_into_what_was_detached(x):
    x = leaf(x)
    table = (x * 2).detach()
    table[0] = x[1].sin()
    return grad(table.square().sum(), x), table.requires_grad


@program
def straight_through_data(x):
    x = leaf(x)
    y = x * 3
    y.data.round_()
    return grad((y * x).sum(), x)


@program
def detached_in_place(x):
    x = leaf(x)
    y = x.exp()
    before = y * 2
    y.detach_()
    return grad((before + y * x).sum(), x), y.requires_grad


@program
def set_by_a_plain_call(x):
    x = leaf(x)
    torch.set_grad_enabled(False)
    scale = x.exp()
    torch.set_grad_enabled(True)
    return grad((scale * x).sum(), x)


@program
def unused_on_some_calls(x):
    x, other = leaf(x), leaf(x * 2)
    total = x.sum()
    if len(x) > 2:
        total = total + other.prod()
    return grad(total, [x, other], allow_unused=True)


@program
def unused_if_a_loop_has_no_trips(x):
    x, other = leaf(x), leaf(x * 2)
    table = x.clone()
    for at in range(2, len(x)):
        table[at] = other[at] * table[at - 1].clone()
    table.sum().backward()
    return x.grad, other.grad


@program
def a_slope_that_does_not_depend_on_a_bias(x):
    x, bias = leaf(x), leaf(x + 1)
    (slope,) = grad((x.sin() + bias).sum(), x, create_graph=True)
    slope.square().sum().backward()
    return x.grad, bias.grad


@program
def materialised(x):
    x = leaf(x)
    return grad(x.sum(), [x, leaf(x)], materialize_grads=True)


@program
def of_an_intermediate(x):
    y = leaf(x).sin()
    y.retain_grad()
    (y * y).sum().backward(retain_graph=True)
    return y.grad, grad(y.cos().sum(), y), y.is_leaf


@program
def several_outputs_and_batched_vectors(x):
    x = leaf(x)
    a, b = x.sin(), x.prod()
    both = grad([a, b], x, [x.detach(), None], retain_graph=True)
    return both, grad(a, x, torch.eye(len(x)), is_grads_batched=True)


@program
def only_some_inputs(x):
    x, y = leaf(x), leaf(x + 1)
    (x * y).sum().backward(inputs=[y])
    return x.grad, y.grad


@program
def a_leaf_made_on_each_trip(x):
    for _ in range(len(x) + 6):
        x = x.clone().requires_grad_()
        x.sin().sum().backward()
        x = (x + 0.1 * x.grad.sign()).detach()
    return x


@program
def a_leaf_that_a_loop_carries(x):
    x = leaf(x)
    for _ in range(len(x) + 6):
        x.cos().sum().backward()
        x = leaf(x - 0.1 * x.grad)
    return x.detach(), x.grad


@program
def a_leaf_updated_in_place(x):
    w = torch.zeros(len(x), requires_grad=True)
    for _ in range(len(x) + 6):
        (w - x).square().sum().backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
            w.grad.zero_()
    return w.detach()


@program
def a_leaf_whose_data_is_assigned(x):
    change = torch.zeros_like(x, requires_grad=True)
    for _ in range(len(x) + 6):
        (x + change).sin().sum().backward()
        change.data = (change + 0.1 * change.grad.sign()).clamp(-0.3, 0.3)
        change.grad.zero_()
    return change.detach()


@program
def through_steps_of_descent(x):
    start = w = leaf(x)
    for _ in range(len(x) + 6):
        w = w - 0.1 * grad(w.sin().sum(), w, create_graph=True)[0]
    return grad(w.square().sum(), start)


@program
def by_a_list_of_unknown_length(x):
    parts = [leaf(it) for it in x]
    return grad(torch.stack(parts).prod(), parts)


@program
def complex_numbers(x):
    z = leaf(torch.complex(x, x.flip(0)))
    return grad((z * z).abs().sum() + z.imag.sum(), z)


@program
def with_an_optimiser_of_its_own(x):
    w = nn.Parameter(torch.zeros_like(x))
    optimiser = torch.optim.Adam([w], lr=0.1)
    for _ in range(len(x) + 6):
        optimiser.zero_grad()
        (w - x).square().sum().backward()
        optimiser.step()
    return w.detach()


class Exp(Function):
    @staticmethod
    def forward(x, scale=2.0):
        return (x * scale).exp(), x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]
        ctx.save_for_backward(output[0])

    @staticmethod
    def backward(ctx, slope, _):
        return slope * ctx.saved_tensors[0] * ctx.scale, None


class Reversed(Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, slope):
        return -slope if slope.sum() > 0 else slope * 3


class Shifted(Function):
    @staticmethod
    def forward(ctx, x, shift):
        ctx.mark_dirty(x)
        return x.add_(shift)

    @staticmethod
    @once_differentiable
    def backward(ctx, slope):
        return slope * 5, slope if ctx.needs_input_grad[1] else None


@program
def a_custom_function_twice(x):
    x = leaf(x)
    (slope,) = grad(Exp.apply(x)[0].sum(), x, create_graph=True)
    return grad(slope.square().sum(), x)


@program
def a_custom_function_that_only_has_a_gradient(x):
    x = leaf(x)
    return grad((Reversed.apply(x) * x).sum(), x)


@program
def a_custom_function_in_place(x):
    x, shift = leaf(x), leaf(x[0])
    y = x * 2
    Shifted.apply(y, shift)
    return grad(y.square().sum(), [x, shift])


@torch.library.custom_op("gradients_test::rounded", mutates_args=())
def rounded(x: torch.Tensor, scale: float) -> torch.Tensor:
    return (x * scale).round()


rounded.register_autograd(
    lambda ctx, slope: (slope * ctx.scale, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "scale", inputs[1]),
)


@program
def an_operator_with_a_formula(x):
    x = leaf(x)
    return grad((rounded(x, 3.0) * x).sum(), x)


@program
def checkpoints(x):
    x = leaf(x)
    return grad(checkpoint(torch.sin, x * 2, use_reentrant=False).sum(), x)


def wave(x):
    return x.sin() * x.sum()


@program
def transforms_with_options(x):
    def loss(parts, scale):
        return (parts["a"] * parts["b"][0]).sum() * scale, parts["a"] * 2

    parts = {"a": x, "b": [x.cos()]}
    return torch.func.grad_and_value(loss, (0, 1), has_aux=True)(parts, x[0])


@program
def jacobians(x):
    def pair(a, b):
        return a * b.sum(), (a @ b).sin()

    both = [it(pair, (0, 1))(x, x * 2) for it in (torch.func.jacrev, torch.func.jacfwd)]
    return both, torch.func.hessian(lambda x: wave(x).sum())(x)


@program
def a_transform_inside_autograd(x):
    x = leaf(x)
    slope = torch.func.grad(lambda y: (y * x).sin().sum())(x)
    with torch.no_grad():
        quiet = torch.func.grad(lambda y: y.exp().sum())(x)
    return grad((slope * quiet).sum(), x), quiet.requires_grad


@program
def functional(x):
    F, total = torch.autograd.functional, lambda x: wave(x).sum()
    products = F.vjp(wave, x, x), F.jvp(wave, x, x), F.vhp(total, x, x), F.hvp(total, x, x)
    return F.jacobian(wave, x), F.hessian(total, x), F.jacobian(torch.mul, (x, x * 2)), products


@program
def vmap_over_containers(x):
    def row(parts, scale):
        return {"sum": parts["a"] + parts["b"][0] * scale, "both": (parts["a"], parts["a"] * 2)}

    return torch.vmap(row, ({"a": 0, "b": None}, 0))({"a": x, "b": [x]}, x * 2)


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.filterwarnings("ignore:Converting a tensor", "ignore:.*torch.jit.script")
def test_a_program_gives_what_pytorch_does(function):
    torch.manual_seed(0)
    fast = ts.script(function)
    with torch.enable_grad():
        for size in (3, 2, 4):
            x = torch.randn(size)
            assert_close(fast(x), function(x))


@failing
def no_path(x):
    return grad(x.sum(), leaf(x))


@failing
def unused(x):
    return grad(leaf(x).sum(), leaf(x))


@failing
def not_required(x):
    return grad((leaf(x) * x).sum(), x)


@failing
def not_a_scalar(x):
    (leaf(x) * 2).backward()


@failing
def a_vector_of_another_shape(x):
    (leaf(x) * 2).backward(x[1:])


@failing
def under_no_grad(x):
    x = leaf(x)
    with torch.no_grad():
        x.sum().backward()


@failing
def a_write_to_a_leaf(x):
    leaf(x)[0] = 1


@failing
def integers(x):
    return x.long().requires_grad_()


@pytest.mark.parametrize("function", FAILING)
def test_a_program_raises_as_pytorch_does(function):
    with torch.enable_grad():
        with pytest.raises(RuntimeError) as expected:
            function(torch.ones(3))
        with pytest.raises(RuntimeError, match=" ".join(str(expected.value).split()[:3])):
            ts.script(function)(torch.ones(3))


def test_a_snapshot_raises_for_a_missing_path_when_it_is_called():
    fast = ts.compile(no_path, [(torch.ones(3),)])
    with pytest.raises(RuntimeError, match="does not require grad"):
        fast(torch.ones(3))


class Forces(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, places):
        places.requires_grad_(True)
        energy = super().forward(places).sum()
        return -grad(energy, places, create_graph=self.training)[0]


@torch.enable_grad()
def test_forces_train_their_model():
    model, places = Forces(), torch.randn(5, 3)
    twin, given = copy.deepcopy(model), places.clone()
    for run, x in (model, places), (ts.script(twin), given):
        run(x).square().sum().backward()
    assert_close([it.grad for it in twin.parameters()], [it.grad for it in model.parameters()])
    assert_close(given.grad, places.grad)


def saliency(x):
    x.requires_grad_()
    x.sin().sum().backward()
    return x.grad


@torch.enable_grad()
def test_backward_reaches_an_argument():
    for fast in (ts.script(saliency), ts.compile(saliency, [(torch.ones(2),)])):
        x, w = torch.ones(2), torch.ones(2, requires_grad=True)
        assert_close([fast(x).clone(), fast(x), x.grad], [x.cos(), 2 * x.cos(), 2 * x.cos()])
        assert_close(fast(torch.ones(2)), x.cos())
        fast(w * 2)
        assert_close(w.grad, 2 * (w * 2).cos())


class Tree(nn.Linear):
    def fold(self, x):
        if len(x) == 1:
            return x[0]
        return super().forward(self.fold(x[: len(x) // 2]) * self.fold(x[len(x) // 2 :])).tanh()

    def forward(self, x):
        return grad(self.fold(x).sum(), list(self.parameters()), allow_unused=True)


@torch.enable_grad()
def test_a_gradient_reaches_the_weights_of_a_recursion():
    model = Tree(2, 2)
    fast = ts.script(model)
    for x in (torch.randn(n, 2) for n in (5, 7, 2)):
        assert_close(fast(x), model(x))


def test_functional_call_reaches_weights_that_a_list_holds():
    layer, x = nn.GRU(2, 2), torch.randn(3, 2)

    def slopes(x):
        weights = {name: it.detach() * 2 for name, it in layer.named_parameters()}
        return torch.func.grad(lambda it: torch.func.functional_call(layer, it, x)[0].sum())(
            weights
        )

    assert_close(ts.script(slopes)(x), slopes(x))


SEEN = []


class Logged(Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, slope):
        SEEN.append(slope)
        return slope


def hooked(x):
    x = leaf(x)
    x.register_hook(lambda slope: slope * 2)
    return grad(x.sum(), x)


def in_an_unknown_mode(x):
    x = leaf(x)
    with torch.set_grad_enabled(bool(x.sum() > 0)):
        y = x * 2
    return grad((x * y).sum(), x)


@torch.no_grad()
def quietly(x):
    return x.sin()


def under_two_names(x):
    x = leaf(x)
    chosen = x if x.sum() > 0 else x * 2
    return grad((x * chosen).sum(), chosen)


def by_an_item_that_data_picks(x):
    states = [state := leaf(x)]
    for _ in range(len(x) + 6):
        states.append(state := state.tanh())
    return grad(state.sum(), states[int(x[0])], allow_unused=True)


@torch.enable_grad()
def test_what_is_not_modelled_is_refused():
    layer = nn.Linear(3, 1)
    layer.register_full_backward_hook(lambda *_: None)
    refused = {
        "register a hook": hooked,
        "not known when compiling": in_an_unknown_mode,
        "in forward mode": lambda x: torch.func.jvp(quietly, (x,), (x,)),
        "another name": under_two_names,
        "a list has given": by_an_item_that_data_picks,
        "backward hook": lambda x: grad(layer(x), layer.weight),
        "outlives": lambda x: grad(Logged.apply(y := leaf(x)).sum(), y),
    }
    for words, function in refused.items():
        with pytest.raises(ts.CompileError, match=words):
            ts.script(function)(torch.ones(3))
    assert ts.script(Logged.apply)(torch.ones(1)) == 2
