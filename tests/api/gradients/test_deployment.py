"""A program that takes gradients runs where there is no PyTorch: in C and in ONNX Runtime."""

import runpy
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from c_programs import build_caller, needs_c, run
from numpy.testing import assert_allclose

import tensorscript as ts

EXAMPLES = Path(__file__).parents[3] / "examples"
TRAINING = """
#include <stdio.h>
#include "step.h"

int main(void) {
    step_model *model;
    float x[] = {1, 2, 3, -1};
    if (step_open(NULL, &model)) return 1;
    for (int count = 0; count < 3; count++) {
        double loss;
        if (step_forward(model, (step_float32_2d){.data = x, .shape = {2, 2}}, &loss)) return 1;
        printf("%g\\n", loss);
    }
    step_close(model);
    return 0;
}
"""


def test_a_force_field_exports_to_onnx(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "molecular_dynamics.py"))
    potential, cluster = example["Potential"](), example["cluster"]

    def field(places):
        return example["energy_and_forces"](potential, places)

    ts.export_onnx(field, [(cluster(2),), (cluster(3),)], tmp_path / "field.onnx")
    session, places = onnxruntime.InferenceSession(tmp_path / "field.onnx"), cluster(4)
    for got, want in zip(session.run(None, {"places": places.numpy()}), field(places), strict=True):
        assert_allclose(got, want, rtol=1e-3, atol=1e-4)


@needs_c
def test_a_training_step_runs_from_c(tmp_path):
    layer, x = torch.nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 2], [3, -1]])
    optimiser = torch.optim.Adam(layer.parameters(), 0.1)

    def step(x):
        loss = (layer(x) - 1).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    ts.compile(step, [(x,)]).save_library(tmp_path / "step")
    (tmp_path / "main.c").write_text(TRAINING)
    printed = run(build_caller(tmp_path / "main.c", tmp_path / "step")).stdout
    with torch.enable_grad():
        assert_allclose([*map(float, printed.split())], [step(x) for _ in range(3)], rtol=1e-4)


def output_of(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    with torch.enable_grad():
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


@needs_c
@pytest.mark.slow
def test_the_molecular_dynamics_example_ends_in_c(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "dynamics"
    _, *drifts = output_of("molecular_dynamics.py", [folder, "--steps", 50], monkeypatch, capsys)
    assert_allclose(*(float(line.split()[5]) for line in drifts), atol=1e-3)
    frames = run(build_caller(EXAMPLES / "c" / "dynamics.c", folder)).stdout.splitlines()
    assert len({line.split()[1] for line in frames}) == 5
    assert all(abs(float(line.split()[-1])) < 0.01 for line in frames)


@pytest.mark.slow
def test_the_cell_example_learns_as_eager_pytorch_does(monkeypatch, capsys):
    rows = [it.split() for it in output_of("train_cell.py", ["--steps", 3], monkeypatch, capsys)]
    assert_allclose(*([float(row[column]) for row in rows[1:-1]] for column in (1, 2)), rtol=1e-3)


OVERLAPPING = """
#include <stdio.h>
#include "slope.h"

int main(void) {
    slope_model *model;
    float memory[4] = {0};
    if (slope_open(NULL, &model)) return 1;
    for (int start = 2; start > 0; start--) {
        slope_mutable_float32_1d first = {.data = memory, .shape = {2}};
        slope_float32_1d second = {.data = memory + start, .shape = {2}};
        printf("%d\\n", slope_forward(model, first, second, NULL) != NULL);
    }
    return 0;
}
"""


@needs_c
def test_c_refuses_arguments_that_overlap_where_a_gradient_would_pass(tmp_path):
    def slope(target, other):
        w = torch.ones(2, requires_grad=True)
        target.copy_(w * 2)
        return torch.autograd.grad(other.sum() + w.sum(), w)[0]

    ts.compile(slope, [(torch.ones(2), torch.ones(2))]).save_library(tmp_path / "slope")
    (tmp_path / "main.c").write_text(OVERLAPPING)
    assert run(build_caller(tmp_path / "main.c", tmp_path / "slope")).stdout.split() == ["0", "1"]
