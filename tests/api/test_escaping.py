"""A user's names and strings stay text in all that we write."""

import re
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from captured import graph_of

import tensorscript as ts
from tensorscript.export.dot import to_svg

TEXTS = {
    "quotes": 'a"b\'c\\"""\\',
    "lines": "a\nraise SystemExit\rraise SystemExit\f\u2028#",
    "markup": "</text><script>&amp;]]>\\N",
    "braces": "{0}{x!r}{}%s}{",
    "controls": "a\0b\x1b\x7f\ufffe",
    "beyond ASCII": "é模型\U0001f600",
    "a lone surrogate": "a\udc80",
    "a keyword": "class",
}
each_text = pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
X = torch.ones(100)


class Named(torch.nn.Module):
    """The text names it, a submodule, a weight, a key, a default and a message."""

    def __init__(self, text):
        super().__init__()
        self.text = self.__name__ = text
        self.parts = torch.nn.ModuleDict({text: torch.nn.Linear(100, 100).requires_grad_(False)})

    def forward(self, x, n: int):
        if n < 0:
            raise ValueError(self.text)
        assert n < 9, (self.text, n)
        return {self.text: self.parts[self.text](x[-100:])}


def graph_with(text):
    program = Named(text)
    return program, graph_of(program, [(X, 1)], {"x": {0: text}})


def check(run, program):
    torch.testing.assert_close(run(X, 1), program(X, 1))
    for n, error, args in (-1, ValueError, program.text), (9, AssertionError, (program.text, 9)):
        with pytest.raises(error) as raised:
            run(X, n)
        assert raised.value.args == (args,)


@each_text
def test_ir_text_reads_back(text):
    program, graph = graph_with(text)
    printed = graph.text(locations=True)
    parsed = ts.Graph.parse(printed.encode().decode(), graph.weights)
    assert parsed.text(locations=True) == printed
    check(parsed, program)


@each_text
def test_printed_code_does_the_same(text):
    program, graph = graph_with(text)
    code = graph.code
    code.encode()
    (function,) = vars(ts.define(code)).values()
    check(function, program)


@each_text
def test_drawings_are_well_formed(text):
    _, graph = graph_with(text)
    tags = {node.tag.partition("}")[2] for node in ElementTree.XML(to_svg(graph).encode()).iter()}
    assert tags == {"svg", "g", "title", "path", "polygon", "text"}
    for dot in (graph.to_dot(), graph.alias_db().to_dot()):
        assert dot.replace("\n", "").isprintable()
        outside = re.sub(r'"(?:[^"\\\n]|\\[\\"n])*"', "", dot)
        assert re.fullmatch(r"(?:[\w\s\[\]{};,=]|->)*", outside, re.ASCII)
        # Graphviz reads entities even in a quoted label.
        assert not re.search(r"&(?!amp;)", dot) and ("&amp;amp;" in dot) == ("&amp;" in dot)


@each_text
def test_an_onnx_model_is_valid_and_runs(text, tmp_path):
    program, graph = graph_with(text)
    ts.export_onnx(graph, [(X, 1)], tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (result,) = session.run(None, {"x": X.numpy(), "n": np.array(1)})
    np.testing.assert_allclose(result, program(X, 1)[text], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tir", "relax"])
def test_native_code_and_its_archive_keep_them(backend, tmp_path):
    program, graph = graph_with("".join(TEXTS.values()))
    ts.compile(graph, backend=backend).save(tmp_path / "model.tsa")
    check(ts.load(tmp_path / "model.tsa"), program)
    assert ts.to_relax(graph, [(X, 1)]).script().count("raise SystemExit\n") == 0
