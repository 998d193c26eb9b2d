import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from api_programs import halve_until
from numpy.testing import assert_equal

import tensorscript as ts
from tensorscript.cli import main

HALVING = ["api_programs:halve_until", "--input", "float64[n]", "--input", "0.5"]
MODEL = """
import enum, torch

class Norm(enum.Enum):
    ONE, INF = 1, 2

def words(norm: Norm, label: str | None):
    return norm is Norm.INF, label

words_calls = [(Norm.ONE, "a")]

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = torch.nn.Dropout()
        self.calls = 0

    def forward(self, x, y):
        self.calls += 1
        return {"sum": self.drop(x) + y, "calls": self.calls}

    def scaled(self, factor):
        return self.calls + factor

def factors():
    return [(2,)]

def opens(x):
    return open("file").read()

def noisy(x):
    print("noise")
    return x * 2, len(x)

def alike(x):
    return {1: x, "1": x + 1, "1#2": x + 2, "a": {"b": x + 3}, "a.b": x + 4}

def nested(items: list[float], pair: tuple[float, float], scale: float | None, x):
    return sum(items) + pair[0], scale, x

nested_calls = [([0.5], (0.5, 0.5), 0.5, torch.ones(2))]
not_examples = [1, 2]
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its exit status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("cli_model.py").write_text(MODEL)

    def run(*arguments, status=0):
        try:
            found = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            found = stop.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return run


def test_the_module_runs_as_a_command():
    printed = subprocess.check_output([sys.executable, "-m", "tensorscript", "--version"])
    assert printed.decode().split() == ["tensorscript", ts.__version__]


@pytest.mark.parametrize("command", ["compile", "run", "show", "export", "verify", "opt", "bench"])
def test_each_commands_help_has_examples(cli, command):
    assert f"examples:\n  tensorscript {command} " in cli(command, "--help")


def test_compile_then_run(cli):
    cli("compile", *HALVING, "-o", "a.tsa")
    x = np.arange(20.0)
    np.save("x.npy", x.astype(x.dtype.newbyteorder()))
    cli("run", "a.tsa", "x.npy", "limit=2", "-o", "out.npz")
    with np.load("out.npz") as results:
        assert_equal((results["result.0"], results["result.1"]), halve_until(x, 2.0))
    assert cli("run", "a.tsa", "[4, 8]", "2.5", "--no-native") == "(array([1., 2.]), 2)\n"


def test_a_module_class_with_methods_and_extra_files(cli):
    Path("vocab.txt").write_text("words")
    inputs = ["--input", "float32[n,2]", "--input", "float32[n,2]"]
    extras = ["--method", "scaled=factors", "--extra-file", "vocab.txt"]
    cli("compile", "cli_model.py:Net", *inputs, *extras, "-o", "a.tsa")
    cli("run", "a.tsa", "[[1, 2]]", "[[3, 4]]", "-o", "out.npz")
    assert_equal(dict(np.load("out.npz")), {"result.sum": [[4, 6]], "result.calls": 1})
    assert cli("run", "a.tsa", "7", "--method", "scaled") == "7\n"
    listing = json.loads(cli("show", "a.tsa", "--json"))
    assert "x: Tensor[float32, (n, 2)]" in listing["methods"]["forward"]["signature"]
    assert (listing["state"], listing["extra_files"]) == ({"calls": "int"}, {"vocab.txt": 5})


def test_an_archive_is_compiled_for_another_target_without_its_source(cli, halving_archive):
    cli("compile", halving_archive, "--target", "aarch64", "--target", "x86-64-v2", "-o", "a.tsa")
    listing = cli("show", "a.tsa")
    for line in ("method forward: halve_until(", "target aarch64: ", "file notes.txt: 6 bytes"):
        assert line in listing
    assert listing.count("chosen on this machine") == 1


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("--graph", "ts.loop"),
        ("--code", "def halve_until("),
        ("--schema", "limit: float"),
        ("--kernels", "function ts_"),
        ("--dot", "digraph"),
        ("--svg", "<svg"),
    ],
)
def test_show_views_programs_and_archives(cli, halving_archive, view, expected):
    assert expected in cli("show", *HALVING, view)
    assert expected in cli("show", halving_archive, view)


def test_opt_runs_passes_on_what_show_prints(cli):
    Path("in.mlir").write_text(cli("show", *HALVING, "-p", ""))
    cli("opt", "in.mlir", "-p", "ts-canonicalize", "-o", "out.mlir")
    graph = ts.Graph.parse(Path("out.mlir").read_text())
    assert_equal(graph(np.arange(3.0), 0.5), halve_until(np.arange(3.0), 0.5))
    assert "no pass 'ts-nothing'" in cli("opt", "in.mlir", "-p", "ts-nothing", status=1)


def test_export_takes_programs_and_archives(cli, halving_archive):
    for source in (HALVING, [halving_archive]):
        cli("export", *source, "-o", "a.onnx")
        assert [value.name for value in onnx.load("a.onnx").graph.input] == ["x", "limit"]


def test_export_passes_on_its_options_and_show_prints_the_model(cli):
    names = ["--input-name", "signal", "--output-name", "halved"]
    cli("export", *HALVING, *names, "--no-node-names", "-o", "a.onnx")
    graph = onnx.load("a.onnx").graph
    assert (graph.input[0].name, graph.output[0].name) == ("signal", "halved")
    assert not any(node.name for node in graph.node)
    assert "Loop" in cli("show", "a.onnx")


def test_verify_reports_each_back_end(cli):
    assert "native" in cli("verify", "api_programs:halve_until", "--examples", "halving_examples")


def test_json_is_all_that_goes_to_standard_output(cli):
    program = ["cli_model.py:noisy", "--input", "numpy:float64[n]"]
    report = json.loads(cli("verify", *program, "--backend", "native", "--json"))
    assert (report["ok"], report["rows"][0]["backend"]) == (True, "native")
    cli("compile", *program, "-o", "a.tsa")
    result = json.loads(cli("run", "a.tsa", "[1, 1e999]", "--json"))
    assert result == {"result.0": [2, "inf"], "result.1": 2}


def test_a_saved_script_is_shown_run_and_compiled(cli):
    script = ts.script(halve_until)
    script(np.ones(2), 0.5)
    script.save("script.tsa")
    assert cli("show", "script.tsa").startswith("script archive")
    cli("compile", "script.tsa", "-o", "a.tsa")
    for archive in ("script.tsa", "a.tsa"):
        assert cli("run", archive, "[4, 8, 2]", "4") == "(array([2., 4., 1.]), 1)\n"


def test_bench_gives_both_times(cli):
    figures = json.loads(cli("bench", *HALVING, "--seconds", "0", "--json"))
    assert figures["speedup"] == pytest.approx(figures["python_ms"] / figures["native_ms"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "required: COMMAND"),
        (["show", "cli_model.py"], 2, "is not file.py:name"),
        (["show", "cli_model.py:Net"], 2, "one --input for each argument"),
        (["show", "cli_model.py:opens", "--input", "float33[2]"], 2, "the dtype is not one of"),
        (["show", "cli_model.py:opens", "--input", "float32[-2]"], 2, "'-2' is not a size"),
        (["show", "cli_model.py:opens", "--input", "word"], 2, "needs its own quotes"),
        (["run", "a.tsa", "-o", "out.txt"], 2, "a .npz or .npy file"),
        (["compile", *HALVING], 2, "give -o FILE or --library DIR"),
        (["compile", *HALVING, "-o", "a.tsa", "--name", "a"], 2, "--name is for --library"),
        (["show", "missing.py:f"], 1, "No such file"),
        (["show", "missing.module:f"], 1, "No module named 'missing'"),
        (["show", "cli_model.py:absent"], 1, "defines no 'absent'"),
        (["show", "cli_model.py:Net", "--examples", "not_examples"], 1, "argument tuples"),
        (["show", "cli_model.py:opens", "--input", "1"], 1, 'return open("file").read()'),
        (["run", "missing.tsa"], 1, "missing.tsa: No such file"),
        (["run", "cli_model.py"], 1, "not a tensorscript archive"),
        (["opt", "cli_model.py"], 1, "not valid IR"),
    ],
)
def test_a_mistake_gets_a_message(cli, arguments, status, message):
    assert message in cli(*arguments, status=status)


def test_an_error_while_importing_shows_its_line(cli):
    Path("broken.py").write_text("x = 1\ny = x / 0\n")
    printed = cli("show", "broken.py:y", status=1)
    assert "raised ZeroDivisionError" in printed
    assert "line 2" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["[1]", "-1"], "the program raised ValueError: the limit must be positive"),
        (["[1]"], "missing a required argument: 'limit'"),
        (["[1]", "fast"], "argument 'limit': expected float, but got str"),
        (["[[1], []]", "1"], "not an array of float64"),
        (["text.npy", "1"], "text.npy is not a .npy file"),
        (["[1]", "1", "--method", "other"], "no method 'other'"),
        (["[1]", "1", "-o", "out.npy"], "needs a .npz file"),
    ],
)
def test_a_fault_in_a_run_gets_a_message(cli, halving_archive, arguments, message):
    Path("text.npy").write_text("1 2 3")
    assert message in cli("run", halving_archive, *arguments, status=1)


@pytest.mark.parametrize(
    "command",
    [
        "compile cli_model.py:alike --input 1 -o cli_model.py",
        "compile cli_model:alike --input 1 -o link_to_source",
        "export cli_model.py:noisy --input numpy:x.npy -o x.npy",
        "compile a.tsa -o link_to_archive",
        "compile a.tsa --extra-file x.npy -o ./x.npy",
        "export a.tsa -o a.tsa",
        "run a.tsa x=x.npy 0.5 -o x.npy",
        "opt a.mlir -o a.mlir",
    ],
)
def test_no_command_replaces_its_input(cli, halving_archive, command):
    Path("a.tsa").write_bytes(halving_archive.read_bytes())
    Path("a.mlir").write_text(cli("show", "a.tsa", "--graph"))
    Path("link_to_source").symlink_to("cli_model.py")
    Path("link_to_archive").symlink_to("a.tsa")
    np.save("x.npy", np.ones(3))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = cli(*command.split(), status=1)
    assert "would replace the input" in message or "is Python source" in message
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_results_whose_names_collide_are_all_given(cli):
    cli("compile", "cli_model.py:alike", "--input", "1", "-o", "a.tsa")
    names = ["result.1", "result.1#3", "result.1#2", "result.a.b", "result.a.b#2"]
    assert json.loads(cli("run", "a.tsa", "0", "--json")) == {n: i for i, n in enumerate(names)}
    cli("run", "a.tsa", "0", "-o", "OUT.NPZ")
    assert [np.load("OUT.NPZ")[name] for name in names] == [0, 1, 2, 3, 4]


def test_arguments_are_read_by_their_types_at_any_depth(cli):
    cli("compile", "cli_model.py:nested", "--examples", "nested_calls", "-o", "a.tsa")
    found = json.loads(cli("run", "a.tsa", "[1, 2]", "[4, 5]", "2", "[-inf, nan]", "--json"))
    assert found == {"result.0": 7.0, "result.1": 2.0, "result.2": ["-inf", "nan"]}
    with open("X.NPY", "wb") as file:
        np.save(file, np.ones(2, np.float32))
    found = json.loads(cli("run", "a.tsa", "[NaN]", "(4, 5)", "None", "X.NPY", "--json"))
    assert found == {"result.0": "nan", "result.1": None, "result.2": [1, 1]}
    assert "float32, (2)" in cli("show", "cli_model.py:noisy", "--input", "X.NPY", "--schema")


def test_ir_text_may_come_from_windows(cli, halving_archive):
    text = cli("show", halving_archive, "--graph")
    Path("a.mlir").write_text(text, "utf-8-sig", newline="\r\n")
    assert cli("opt", "a.mlir") == text


def test_a_bare_word_may_look_like_a_number(cli):
    cli("compile", "cli_model.py:words", "--examples", "words_calls", "-o", "a.tsa")
    assert cli("run", "a.tsa", "INF", "true") == "(True, 'true')\n"
