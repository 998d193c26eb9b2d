"""Protocol Buffers cannot read graphs that nest deeply."""

import runpy

import numpy as np
import pytest
import torch
from onnx_models import check, export
from torch import nn

import tensorscript as ts
from tensorscript.export.onnx import nesting


def defined(lines, tmp_path):
    (tmp_path / "program.py").write_text("\n".join(lines))
    return runpy.run_path(str(tmp_path / "program.py"))["program"]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(50))

    def forward(self, x, choice):
        return self.layers[choice](x)


def test_a_long_chain_of_choices():
    model = check(Experts().requires_grad_(False), *[(torch.ones(2), n) for n in (0, 3, 31, -1)])
    with pytest.raises(Exception, match="IndexError"):
        model(torch.ones(2), 50)


def test_branches_inside_branches(tmp_path):
    lines = ["def program(x, seen):"]
    for depth in range(1, 41):
        inside = " " * (depth + 1)
        lines += [f"{' ' * depth}if len(x) > {depth}:", f"{inside}x = x * 2 + x[{depth}]"]
    for depth in range(40, 0, -1):
        lines.append(f"{' ' * (depth + 1)}seen = seen + x[-{depth}]")
    program = defined([*lines, " return x, seen"], tmp_path)
    check(program, *[(np.linspace(0, 1, n), np.ones(1)) for n in (3, 45, 0, 20, 38)])


def test_loops_that_nest_too_deeply_are_refused(monkeypatch):
    def program(n):
        total = 0.0
        for i in range(n):
            for j in range(i):
                for k in range(j):
                    total += k
        return total

    monkeypatch.setattr(nesting, "MOST_LEVELS", 2)
    with pytest.raises(ts.CompileError, match="more than 2") as caught:
        export(program, [(3,)])
    assert "for k in" in caught.value.source


def test_an_inner_branch_that_the_runtime_decides_keeps_its_constant():
    def program(x, flag, i):
        ys = [1, 2]
        ys[i] = len(x)
        if not flag:
            return x
        if len(ys) > 1:
            return np.full(3, 7.0)
        return x + 1

    check(program, *[(np.ones(n), flag, n % 2) for flag in (True, False) for n in (2, 3)])


def test_branches_in_one_another_that_the_runtime_decides_keep_their_values():
    def program(i, j):
        rows = [[0, 1], [2, 3]]
        rows[i] = [j]
        try:
            pair = sorted([i, j])
            rows[1] = [i]
        finally:
            rows.append(pair + rows[0])
        return pair, rows

    check(program, (0, 1), (1, -3))
