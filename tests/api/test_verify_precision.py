"""`ts.verify` with a precision, and the command line's options for one."""

import json

import pytest
import torch
from torch import nn

import tensorscript as ts
from tensorscript.cli import main


class Delicate(nn.Module):
    """The rounding of `second` is coarse, for the sake of a few large weights that meet zeros."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.third = (nn.Linear(64, 64) for _ in range(3))
        self.second.weight.data[:, ::32] = 50
        self.register_buffer("mask", torch.arange(64) % 32 > 0)

    def forward(self, x):
        return self.third(self.second(self.first(x) * self.mask)), x.abs().sum()


def calls():
    return [(torch.linspace(-2, 2, 64 * rows).sin().view(rows, 64),) for rows in (3, 5)]


def test_the_report_names_the_costly_layer_which_can_then_be_kept():
    report = ts.verify(Delicate(), calls(), precision="int8")
    assert not report.ok and {row.status for row in report.rows} == {"MISMATCH"}
    assert report.rows[2].backend == "native"
    assert report.rows[2].errors["the result[0]"] > 0.1 > report.rows[2].errors["the result[1]"]
    assert report.layers[0].name == "second" and report.layers[0].share > 0.9
    assert "keep_float32=['second']" in str(report)
    better = ts.verify(
        Delicate(), calls(), "interpreter", precision="int8", keep_float32=["second"]
    )
    assert better.ok and {layer.name for layer in better.layers} == {"first", "third"}


def test_a_program_with_nothing_to_round_says_so():
    report = ts.verify(nn.Tanh(), calls(), "interpreter", precision="int4")
    assert report.ok and not report.layers and "no weight" in report.note


def test_a_program_under_autocast_is_judged_by_its_overall_error():
    layer = nn.Linear(64, 64)

    @torch.autocast("cpu")
    def program(x):
        return layer(x).float()

    report = ts.verify(program, calls(), "interpreter")
    assert report.ok and report.rows[0].errors["the result"] < 0.01 and "overall" in report.note


def test_the_command_line(tmp_path, capsys):
    given = [f"{__file__}:Delicate", "--examples", "calls", "--keep-float32", "second"]
    rounded = [*given, "--precision", "int8"]
    assert main(["verify", *rounded, "--backend", "interpreter", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["layers"]) == 2
    for command, file in (("compile", tmp_path / "net.tsa"), ("export", tmp_path / "net.onnx")):
        assert main([command, *rounded, "-o", str(file)]) == 0
    assert (tmp_path / "net.onnx").stat().st_size < 2 * 64 * 64 * 4
    found, wanted = (it(*calls()[0])[0] for it in (ts.load(tmp_path / "net.tsa"), Delicate()))
    assert 1e-4 < (found - wanted).norm() / wanted.norm() < 0.05
    with pytest.raises(SystemExit, match="2"):
        main(["export", *given, "-o", str(tmp_path / "other.onnx")])
