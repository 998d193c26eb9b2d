"""An importer is one `to_program`."""

import numpy as np

import tensorscript as ts
from tensorscript.runtime.program import Program, ProgramSource


class TextImporter(ProgramSource):
    def __init__(self, text):
        self.text = text

    def to_program(self, request):
        return Program.of_graphs({"forward": ts.Graph.parse(self.text)})


class Converter:
    def to_program(self, request):
        raise AssertionError("this method is the user's own")

    def __call__(self, x):
        return x * 2


def test_a_source_compiles_and_exports(tmp_path):
    x = np.arange(3.0)
    source = TextImporter(ts.script(Converter()).graph_for(x).text())
    assert ts.compile(source)(x).tolist() == [0, 2, 4]
    ts.export_onnx(source, [(x,)], tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size


def test_a_users_method_of_that_name_is_left_alone():
    x = np.arange(3.0)
    assert ts.compile(Converter(), [(x,)])(x).tolist() == [0, 2, 4]
