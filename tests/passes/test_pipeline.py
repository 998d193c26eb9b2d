import io
import tomllib
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import pytest
from graph_text import parse
from xdsl.xdsl_opt_main import xDSLOptMain

import tensorscript as ts
from tensorscript.passes.pipeline import optimize


@pytest.fixture
def graph():
    return parse("""(%x: f32[4])
        %unused = ts.neg(%x) : f32[4]
        %y = ts.abs(%x) : f32[4]
        return %y""")


def test_names_objects_and_functions_run_in_order(graph):
    counts = []

    @dataclass(frozen=True)
    class Count(ts.GraphPass):
        name = "count"

        def run(self, graph):
            counts.append(len(graph.nodes))

    ts.run_passes(graph, [Count(), "ts-cse, ts-canonicalize{rounds=1}", Count().run])
    assert counts == [2, 1]


def test_optimisation_can_be_switched_off(graph):
    optimize(graph, "")
    assert graph.find("ts.neg")
    optimize(graph)
    assert not graph.find("ts.neg")


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("ts-dce,ts-shape", "no pass 'ts-shape'. The nearest are ts-shapes"),
        ("ts-dce,ts-shapes{symbol=true}", "symbols"),
        ("ts-dce,{", "cannot read"),
        (["ts-dce", 3], "3 is not a pass"),
    ],
)
def test_a_bad_pipeline_runs_nothing(graph, passes, message):
    with pytest.raises(ts.Error, match=message):
        ts.run_passes(graph, passes)
    assert graph.find("ts.neg")


def test_a_pass_that_breaks_the_graph_is_named(graph):
    def careless(graph):
        graph.find("ts.abs").detach()

    with pytest.raises(ts.Error, match="the pass careless broke the graph"):
        ts.run_passes(graph, [careless])


def test_printing_after_each_pass(graph, capsys):
    stream = io.StringIO()
    options = {"print_ir": True, "print_times": True, "locations": True}
    ts.run_passes(graph, "ts-alias,ts-dce", stream=stream, **options)
    check = ts.FileCheck().check("ts-alias took").check("ts.neg").check_same("loc(")
    check.check("after ts-dce").check_not("ts.neg").run(stream.getvalue())
    assert "// %y -> %y; escapes" in capsys.readouterr().err


def test_xdsl_opt_runs_our_passes(graph, tmp_path, monkeypatch, capsys):
    # An editable install may be older than the entry point, so it is read from its source.
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ours = project["entry-points"]["xdsl.universe"].items()
    points = [*entry_points(group="xdsl.universe"), *(EntryPoint(*entry, "") for entry in ours)]
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: points)
    (path := tmp_path / "in.mlir").write_text(str(graph))
    xDSLOptMain(args=[str(path), "-p", "ts-shapes,ts-canonicalize"]).run()
    assert [op.name for op in ts.Graph.parse(capsys.readouterr().out).nodes] == ["ts.abs"]
