"""Models, examples and tensors on a GPU, and what a program is told of its device."""

import copy
import io
from unittest import mock

import pytest
import torch
from mock_gpu import pytorch
from torch import nn
from torch.testing import assert_close

import tensorscript as ts


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    with pytorch.with_gpu(), torch.no_grad():
        yield


def moves(x, n: int):
    here = x.cuda() + torch.ones(3, device="cuda") + torch.zeros(3, device=x.device).to("cuda:0")
    there = here.cpu()
    there += 1
    kept = []
    for _ in range(n):
        there = there * 2
        kept.append(here.to("cpu", torch.float64))
    facts = here.is_cuda, there.is_cuda, here.device.type, str(there.device), here.get_device()
    return [here, there, torch.zeros_like(there), there.to(x.device), x + 1, *[kept]], facts


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tensors_go_where_the_program_puts_them(device):
    x = torch.rand(3).to(device)
    (got, told), (want, facts) = ts.jit(moves)(x, 2), moves(x, 2)
    assert_close(got, want)
    assert told == facts


def test_a_move_copies_only_where_python_does():
    def program(x):
        x.cuda().add_(1)
        x.cpu().add_(10)

    jitted = ts.jit(program)
    for device, total in (("cpu", 10), ("cuda", 1), ("cpu", 10)):
        jitted(x := torch.zeros(2).to(device))
        assert x.tolist() == [total] * 2


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += self.layer(x.to(self.total.device))
        return self.total * 2


def test_a_model_on_the_gpu_is_compiled_for_it_and_keeps_its_state_there():
    model, x = Smoother().cuda(), torch.rand(3).cuda()
    compiled = ts.compile(model, [(x,)])
    assert compiled.target == "sm_90"
    assert_close(compiled(x), model(x))
    assert_close(compiled.total, model.total)
    compiled.save(archive := io.BytesIO())
    compiled.total = torch.ones(3).cuda()
    assert_close(ts.load(io.BytesIO(archive.getvalue()))(x), model(x))
    assert_close(copy.deepcopy(compiled).total, torch.ones(3))


def test_jit_follows_a_model_to_the_gpu_and_reads_its_weights_there():
    model, plain = Smoother(), Smoother()
    plain.load_state_dict(model.state_dict())
    jitted, x = ts.jit(model), torch.rand(3)
    assert_close(jitted(x), plain(x))
    for it in (model, plain):
        it.cuda()
    for _ in range(2):
        assert_close(jitted(x), plain(x))
        for it in (model, plain):
            it.layer.weight.mul_(2)
    assert_close(model.total, plain.total)


def test_jit_runs_where_its_arguments_are():
    jitted, x = ts.jit(lambda x: x * 2 if x.is_cuda else x * 3), torch.ones(2)
    for device in ("cuda", "cpu", "cuda:1", "cuda", "cpu"):
        got = jitted(x.to(device))
        assert (got.device, got.tolist()) == (
            x.to(device).device,
            [3 if device == "cpu" else 2] * 2,
        )


def test_a_program_is_compiled_for_the_gpu_of_its_examples():
    x = torch.ones(2).to("cuda:1")
    compiled = ts.compile(lambda x: x * 2, [(x,)], target=["cpu", "cuda"])
    assert_close(compiled(x), x * 2)
    with pytest.raises(ts.ArgumentError, match="runs on cuda:1, but got a tensor on cuda:0"):
        compiled(x.to("cuda:0"))


def test_an_answer_that_changes_nothing_ties_a_program_to_no_device():
    def program(x):
        with torch.autocast(x.device.type, enabled=False):
            return x if x.device.type == "mps" else x * 2

    x = torch.ones(2)
    compiled = ts.compile(program, [(x,)], target="cuda")
    assert_close([compiled(x), compiled(x.cuda())], [x * 2, x.cuda() * 2])


def test_an_answer_ties_a_program_to_where_its_examples_were():
    def program(x, y):
        return x * 2 if x.is_cuda else x + 2

    host, there = torch.ones(2), torch.ones(2).cuda()
    for x, other in ((host, there), (there, host)):
        compiled = ts.compile(program, [(x, x)], target="cuda")
        assert_close(compiled(x, x), program(x, x))
        with pytest.raises(ts.ArgumentError, match=r"read \.is_cuda \(.*, line \d+\)"):
            compiled(other, other)
    with pytest.raises(ts.CompileError, match=r"built for the CPU cannot read \.is_cuda"):
        ts.compile(compiled, target="cpu")
    with pytest.raises(ts.CompileError, match="both the CPU and a GPU"):
        ts.compile(program, [(host, there)])
    with pytest.raises(ts.ArgumentError, match="return a device"):
        ts.compile(lambda x: x.device, [(host,)], target="cuda")(there)


def either_place(x):
    return x.cpu() if x.sum() > 0 else x + 1


@pytest.mark.parametrize(
    ("wrap", "program", "message"),
    [
        (ts.script, lambda x: x + 1, "an argument is on cuda:0"),
        (ts.jit, lambda x: x.to("cuda:1"), "runs on one GPU"),
        (ts.jit, either_place, "decides at run time whether a tensor is on the CPU"),
    ],
)
def test_what_cannot_be_followed_is_refused(wrap, program, message):
    with pytest.raises(ts.CompileError, match=message):
        wrap(program)(torch.ones(2).cuda())


def test_a_build_for_the_cpu_refuses_the_gpu_but_takes_its_weights():
    x, layer = torch.ones(3), nn.Linear(3, 2).cuda()
    with pytest.raises(ts.CompileError, match="not being built for a GPU"):
        ts.compile(lambda x: x.cuda(), [(x,)], target="cpu")
    with pytest.raises(ts.CompileError, match="weight is on cuda:0"):
        ts.script(layer)(x)
    compiled = ts.compile(layer, [(x.cuda(),)], target="cpu")
    assert_close(compiled(x), layer(x.cuda()).cpu())
    with pytest.raises(ts.ArgumentError, match="on the CPU"):
        compiled(x.cuda())


def test_backward_runs_on_the_gpu():
    layer, x = nn.Linear(3, 2, bias=False), torch.rand(4, 3, requires_grad=True)

    def loss(x):
        return layer(x.to(layer.weight.device)).tanh().sum()

    def gradients(program):
        """PyTorch's engine wants a real GPU, so this calls the program's node itself."""
        with torch.enable_grad():
            node = program(x).grad_fn
        return node.apply(torch.ones(()).cuda())[2:]

    with torch.enable_grad():
        of_x, of_weight = torch.autograd.grad(loss(x), [x, layer.weight])
    layer.cuda()
    jitted = ts.jit(loss)
    for _ in range(2):
        assert_close(gradients(jitted), (of_x, of_weight.cuda()))
    assert_close(gradients(ts.compile(loss, [(x,)])), (of_x,))
    ts.compile(loss, [(x,)], gradients=True).save(file := io.BytesIO())
    assert_close(gradients(ts.load(io.BytesIO(file.getvalue()))), (of_x,))


def test_backward_notices_a_change_of_sign():
    layer, x = nn.Linear(3, 2, bias=False).cuda(), torch.rand(4, 3, requires_grad=True)
    with torch.enable_grad():
        node = ts.jit(lambda x: layer(x.cuda()).sum())(x).grad_fn
    layer.weight.data.neg_()
    with pytest.raises(RuntimeError, match=r"through `\.data`"):
        node.apply(torch.ones(()).cuda())


def test_a_result_that_is_on_the_cpu_on_only_some_paths_is_refused_there():
    def total(x, n):
        found = torch.zeros(())
        for at in range(n):
            found = found + x[at]
        return found

    jitted, x = ts.jit(total), torch.ones(3).cuda()
    assert_close(jitted(x, 2), total(x, 2))
    with pytest.raises(ts.LimitError, match=r"made on the CPU.*device=x\.device"):
        jitted(x, 0)


def noisy(x, depth):
    return x if not depth else noisy(x + torch.rand_like(x), depth - 1)


def test_a_draw_in_a_recursion_is_on_the_gpu_too():
    before = torch.get_rng_state()
    assert ts.jit(noisy)(torch.zeros(2).cuda(), 2).is_cuda
    assert torch.equal(torch.get_rng_state(), before)


def test_each_result_is_where_its_own_arguments_are():
    def program(x, y):
        made = torch.zeros_like(x), torch.ones(2, device=y.device), torch.arange(2)
        return x + 1, y + x.to(y.device), *made

    host, there = torch.ones(2), torch.ones(2).cuda()
    compiled = ts.compile(program, [(host, there)])
    for given in ((host, there), (there, host), (there, there)):
        assert_close(compiled(*given), program(*given))


def test_what_is_made_like_a_carried_tensor_follows_it():
    def program(x, n: int):
        y = like = named = x.cpu()
        for _ in range(n):
            like, named, y = torch.zeros_like(y), torch.ones(2, device=y.device), y + 1
        return like, named

    x = torch.ones(2).cuda()
    assert_close(ts.jit(program)(x, 2), program(x, 2))


def test_a_program_that_was_told_its_gpu_stays_there():
    compiled = ts.compile(lambda x: x + x.get_device(), [(torch.ones(2).cuda(),)])
    compiled.save(archive := io.BytesIO())
    with pytest.raises(ts.Error, match=r"only on cuda:0.*get_device\(\) \(.*line"):
        ts.load(io.BytesIO(archive.getvalue()), device="cuda:1")(torch.ones(2).to("cuda:1"))


def test_a_move_whose_copy_shows_ties_a_program_to_its_examples():
    compiled = ts.compile(lambda x: x.cuda().add_(1) * 2, [(torch.ones(2),)])
    with pytest.raises(ts.ArgumentError, match=r"a move may have copied \(.*line"):
        compiled(torch.ones(2).cuda())


def test_draws_on_the_gpu_are_seeded_by_its_generator():
    def program(x):
        return x * torch.rand(4, device="cuda") * nn.functional.dropout(x, 0.1)

    jitted, x, before = ts.jit(program), torch.ones(4).cuda(), torch.get_rng_state()
    torch.cuda.manual_seed(1)
    first, second = jitted(x).tolist(), jitted(x).tolist()
    torch.cuda.manual_seed(1)
    assert jitted(x).tolist() == first != second
    with torch.enable_grad():
        y = jitted(x.requires_grad_())
    assert_close(y.grad_fn.apply(torch.ones(4).cuda())[-1], y * 2)
    assert_close(torch.get_rng_state(), before)
    with pytest.raises(ts.CompileError, match="CPU's generator"):
        ts.jit(lambda x: torch.rand_like(x) * torch.rand(()))(x)


def test_a_recorded_result_waits_for_its_stream_when_its_last_view_goes():
    x, stream = torch.ones(2).cuda(), mock.Mock()
    result = ts.jit(lambda x: x * 2)(x)
    result.record_stream(stream)
    view = result[:1]
    del result
    stream.synchronize.assert_not_called()
    del view
    stream.synchronize.assert_called_once()


def test_the_text_of_a_tensor_names_its_gpu():
    assert ts.jit(lambda x: str(x))(torch.ones(1).cuda()) == "tensor([1.], device='cuda:0')"


@torch.no_grad()
def test_assigning_data_takes_the_memory_on_the_other_device():
    weight, value = torch.nn.Parameter(torch.zeros(2)), torch.ones(2).cuda()

    def program(value):
        weight.data = value
        return weight + value

    jitted = ts.jit(program)
    for _ in range(2):
        assert_close(jitted(value), value * 2)
        assert weight.is_cuda and weight.data_ptr() == value.data_ptr()
