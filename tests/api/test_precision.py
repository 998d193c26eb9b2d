"""`precision=`: what it rounds, what it keeps, and what is stored."""

import numpy as np
import pytest
import torch
from torch import nn

import tensorscript as ts
from tensorscript.archive.reader import read_archive
from tensorscript.driver.capture import graph_of
from tensorscript.driver.precision import Precision

ERRORS = {"bfloat16": 0.01, "int8": 0.02, "int4": 0.15}
SHARES = {"bfloat16": 0.51, "int8": 0.28, "int4": 0.25}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(1001, 96)
        self.body = nn.Sequential(nn.Linear(96, 256), nn.ReLU(), nn.Linear(256, 96))

    def forward(self, tokens):
        return self.body(self.words(tokens)) @ self.words.weight.T


TOKENS = [(torch.tensor([3, 1000, 17]),), (torch.tensor([999, 0]),)]


def error(got, wanted):
    got, wanted = (np.asarray(torch.as_tensor(it).detach().double()) for it in (got, wanted))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def rounded_names(program, examples, *options):
    return Precision.of(*options).apply([graph_of(program, examples)])


@pytest.mark.parametrize("precision", ERRORS)
def test_weights_are_stored_once_and_small_and_compile_again(precision, tmp_path):
    model = Tied()
    compiled = ts.compile(model, TOKENS, precision=precision)
    got = compiled(*TOKENS[0])
    assert got.dtype == torch.float32 and 0 < error(got, model(*TOKENS[0])) < ERRORS[precision]
    compiled.save(tmp_path / "model.tsa")
    (method,) = read_archive(tmp_path / "model.tsa").methods.values()
    arrays = [it.source for it in method.weights.values()]
    arrays += method.builds[0].code.constants.values()
    stored = sum({it.ctypes.data: it.nbytes for it in arrays}.values())
    assert stored < SHARES[precision] * sum(it.nbytes for it in model.parameters())
    again = ts.compile(ts.load(tmp_path / "model.tsa"))
    assert torch.equal(again(*TOKENS[0]), got)


@pytest.mark.parametrize("precision", ["bfloat16", "int4"])
def test_relax_takes_rounded_weights(precision):
    model = Tied()
    got = ts.compile(model, TOKENS, backend="relax", precision=precision)(*TOKENS[0])
    assert 0 < error(got, model(*TOKENS[0])) < ERRORS[precision]


def test_layers_are_kept_by_name():
    assert rounded_names(Tied(), TOKENS, "int4", ["body.0"]) == ["body.2.weight", "words.weight"]
    assert rounded_names(Tied(), TOKENS, "int4", "body.*.weight") == ["words.weight"]
    with pytest.raises(ts.ArgumentError, match=r"'body.1'.*nearest are body"):
        ts.compile(Tied(), TOKENS, precision="int8", keep_float32=["body.1"])
    with pytest.raises(ts.ArgumentError, match=r"'fp8'.*int8"):
        ts.compile(Tied(), TOKENS, precision="fp8")


def test_a_weight_that_is_computed_from_others_is_rounded_or_kept_as_they_are():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(64, 32)))
    examples = [(torch.randn(2, 64),)]
    assert len(rounded_names(model, examples, "int8")) == 1
    assert not rounded_names(model, examples, "int8", ["0"])


MATRIX = np.random.default_rng(0).normal(size=(40, 64))
MASKED = np.where(MATRIX > 2, -np.inf, MATRIX)


def project(x):
    return MATRIX @ x


def changes_a_copy(x):
    weight = MATRIX.astype(np.float64)
    weight[0] = x
    return weight @ x


def test_numpy_results_keep_their_dtype():
    x = np.linspace(-1, 1, 64)
    got = ts.compile(project, [(x,)], precision="int8")(x)
    assert got.dtype == np.float64 and 0 < error(got, project(x)) < ERRORS["int8"]


@pytest.mark.parametrize("program", [changes_a_copy, lambda x: MASKED @ x])
def test_a_matrix_that_is_written_or_not_finite_stays(program):
    assert not rounded_names(program, [(np.ones(64),)], "int8")


def test_a_bfloat16_model_can_be_rounded_further():
    model = Tied().bfloat16()
    got = ts.compile(model, TOKENS, precision="int8")(*TOKENS[0])
    assert got.dtype == torch.bfloat16 and error(got, model(*TOKENS[0])) < ERRORS["int8"]
    assert len(rounded_names(model, TOKENS, "int8")) == 3


def test_gradients_reach_the_arguments_through_rounded_weights():
    model, x = Tied().body, torch.randn(3, 96, requires_grad=True)
    (got,) = torch.autograd.grad(ts.compile(model, [(x,)], precision="bfloat16")(x).sum(), x)
    assert error(got, *torch.autograd.grad(model(x).sum(), x)) < 0.1
