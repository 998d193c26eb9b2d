"""`ts.load` on files from `torch.jit.save`. TorchScript's own result is the oracle."""

import enum
import io
import math
import pickle
import subprocess
import sys
import warnings
import zipfile
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import tensorscript as ts
from tensorscript.cli import main

X = torch.linspace(-2, 3, 12).reshape(3, 4)


def saved(program, **options):
    file = io.BytesIO()
    torch.jit.save(program, file, **options)
    return file.getvalue()


def both(data):
    return ts.load(io.BytesIO(data)), torch.jit.load(io.BytesIO(data))


def rewritten(data, change):
    """The file, with `change(name, content)` in the place of each entry."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


def with_code(data, old, new):
    return rewritten(data, lambda name, it: it.replace(old, new) if name.endswith(".py") else it)


def function_file(parameters, body):
    text = f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in body.split("; "))
    return saved(torch.jit.CompilationUnit(text).f)


NUMBERS = [(7, 2, 2.5), (-7, 2, -0.5), (2**62 + 5, 2**62, 0.0), (3, -1, 1e300)]


@pytest.mark.parametrize(
    "body",
    [
        "return a + b, a - b * 3, a * b, a << 61, a >> 1, a // b, a % b",
        "return a / b, a / c, c / 0, c // 2, a % c, b ** 2, c ** 2",
        "return round(c), min(a, c), max(a, b), abs(c), divmod(a, b)",
        "return math.sqrt(c), math.log(c), math.exp(c), math.isnan(c), math.fmod(c, 2.0)",
        "return '{} {{ {} {}'.format(a, c, [c, 1.0]), str(b > 0), 'a b'.split(), 'ab'.find('b')",
        "xs = [a, b, 5]; xs.sort(); xs += [1]; del xs[0]; return xs[::-1], xs.index(1), 5 in xs",
        "d = {'a': a}; d['b'] = b; return d.keys(), d.get('c', 4), d.pop('a'), len(d)",
        "for i in range(5, -3, -2):;     if i < b:;         return i; return a",
        "while b < 9:;     b += 2;     if b % 3 == 0:;         break; return b",
        "t = torch.tensor([c], dtype=torch.double); return torch.ones(2, dtype=t.dtype).dtype",
    ],
)
def test_the_files_meaning_holds(body):
    ours, theirs = both(function_file("a: int, b: int, c: float", body))
    for args in NUMBERS:
        assert repr(ours(*args)) == repr(theirs(*args))


class Mode(enum.Enum):
    SUM = 1
    MEAN = 2


class Summary(NamedTuple):
    total: Tensor
    calls: int


class Tally:
    def __init__(self, step: int):
        self.count, self.step = 0, step

    def __enter__(self):
        self.count += self.step

    def __exit__(self, kind: Any, value: Any, trace: Any):
        self.count += 100


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        self.register_buffer("total", torch.zeros(4))
        self.mode, self.tally, self.sizes = Mode.MEAN, Tally(2), [0]

    def forward(self, x: Tensor, max: float | None = None) -> Summary:
        with self.tally, torch.no_grad():
            if x.size(0) > 3:
                raise ValueError(f"{x.size(0)} rows")
            y = self.layers(x).clamp(max=10.0 if max is None else max)
        self.total += y.mean(0) if self.mode == Mode.MEAN else y.sum(0)
        self.sizes.append(x.size(0))
        return Summary(self.total.clone(), self.tally.count + sum(self.sizes))

    @torch.jit.export
    def reset(self, count: int = 0):
        self.total.zero_()
        self.tally.count = count


@pytest.fixture(scope="module")
def stream():
    return saved(torch.jit.script(Stream()), _extra_files={"labels.txt": "a b"})


@pytest.mark.parametrize("has_classes", [True, False])
def test_methods_state_classes_and_extra_files(stream, has_classes, monkeypatch):
    theirs = torch.jit.load(io.BytesIO(stream))
    if not has_classes:
        monkeypatch.setattr(torch.jit._state, "_name_to_pyclass", {})
    ours = ts.load(io.BytesIO(stream))
    assert ours.extra_files == {"labels.txt": b"a b"}
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for run in (ours, theirs):
        run(X)
        run.reset(5)
    with pytest.raises(ValueError, match="4 rows"):
        ours(X.T)
    with pytest.raises(torch.jit.Error):
        theirs(X.T)
    found, wanted = ours(X[:2], max=1), theirs(X[:2], max=1)
    assert found._fields == wanted._fields
    torch.testing.assert_close(tuple(found), tuple(wanted))


def test_the_command_makes_an_archive_that_needs_no_pytorch(stream, tmp_path):
    model, archive = tmp_path / "model.bin", tmp_path / "model.tsa"
    model.write_bytes(stream)
    assert main(["compile", str(model), "--input", "float32[n,4]", "-o", str(archive)]) == 0
    script = f"""if True:
        import sys, numpy as np, tensorscript as ts
        sys.modules["torch"] = None
        model = ts.load({str(archive)!r})
        model.reset(1)
        print(model(np.ones((2, 4), np.float32)).calls, model.extra_files)
    """
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert found.stdout == "105 {'labels.txt': b'a b'}\n", found.stderr


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(3, 4, 3, padding=1), nn.BatchNorm1d(4)

    def forward(self, x):
        y = self.norm(self.conv(x))
        batch, channels, length = y.shape
        y = y.view(batch, 2, channels // 2, length).transpose(2, 3)
        return functional.interpolate(y.softmax(-1), scale_factor=2.0)[:, :, 1:].flatten(1)


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
def test_each_form_takes_other_sizes(form):
    model, x = Heads().eval(), torch.randn(2, 3, 5)
    made = torch.jit.trace(model, x) if form == "traced" else torch.jit.script(model)
    ours = ts.load(io.BytesIO(saved(torch.jit.freeze(made) if form == "frozen" else made)))
    for given in (x, torch.randn(3, 3, 4)):
        torch.testing.assert_close(ours(given), model(given))


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_fused_kernels_of_a_scripted_transformer(norm_first):
    options = {"batch_first": True, "norm_first": norm_first}
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, **options).eval(), torch.randn(2, 3, 4)
    padding, causal = torch.tensor([[0, 0, 1], [0, 0, 0]]).bool(), torch.ones(3, 3).triu(1).bool()
    ours, theirs = both(saved(torch.jit.script(layer)))
    for masks in ((None, padding), (causal, padding))[: 1 + norm_first]:
        torch.testing.assert_close(ours(x, *masks), theirs(x, *masks))


@torch.no_grad()
def test_attention_between_two_arguments():
    attention, x = nn.MultiheadAttention(4, 2, batch_first=True).eval(), X[None]
    ours, theirs = both(saved(torch.jit.script(attention)))
    torch.testing.assert_close(ours(x, x, x), theirs(x, x, x))


def test_a_parameter_that_is_a_dtype():
    class Converter(nn.Module):
        def forward(self, x, dtype: torch.dtype = torch.float64):
            return x.to(dtype)

    ours, _ = both(saved(torch.jit.script(Converter())))
    assert (ours(X).dtype, ours(X, torch.int32).dtype) == (torch.float64, torch.int32)


def test_an_older_operator_keeps_its_meaning():
    data = function_file("a, b", "return torch.div(a, b)")
    ours, theirs = both(rewritten(data, lambda name, it: b"3\n" if "version" in name else it))
    a, b = torch.tensor([7, -7]), torch.tensor([2, 2])
    assert ours(a, b).tolist() == theirs(a, b).tolist() == [3, -3]


def test_strings_and_names_stay_text():
    text = "'\"\\\n{0.__class__} \N{GREEK SMALL LETTER ALPHA} ''' + print(1) #"

    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"a-b) or print(1": nn.ReLU(), "lambda": nn.Tanh()})

        def forward(self, len: Tensor, range: int):
            for part in self.parts.values():
                len = part(len)
            return len, "@@" + str(range)

    literal = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    data = saved(torch.jit.script(Odd()))
    ours = ts.load(io.BytesIO(with_code(data, b"@@", literal.encode())))
    found = ours(len=X, range=3)
    assert found[1] == text + "3"
    torch.testing.assert_close(found[0], X.relu().tanh())


def checkpoint(**options):
    file = io.BytesIO()
    torch.save(nn.Linear(2, 2), file, **options)
    return file.getvalue()


def test_a_bad_file_says_which_it_is(stream):
    relu = function_file("x", "return torch.relu(x)")
    weight = stream.index(torch.jit.load(io.BytesIO(stream)).layers.state_dict()["0.bias"].numpy())
    cases = {
        "a checkpoint": checkpoint(),
        "a pickle": checkpoint(_use_new_zipfile_serialization=False),
        "damaged or truncated": stream[: len(stream) // 2],
        "fails its checksum": stream[:weight] + b"oops" + stream[weight + 4 :],
        "custom operator mine::fancy": with_code(relu, b"torch.relu", b"ops.mine.fancy"),
        "operator aten::fancy": with_code(relu, b"torch.relu", b"torch.fancy"),
        "is damaged": with_code(relu, b"return", b"return )"),
    }
    for message, data in cases.items():
        with pytest.raises(ts.ArchiveError, match=message):
            ts.load(io.BytesIO(data))


def test_opening_a_file_writes_no_other(tmp_path):
    class Restored(nn.Module):
        def forward(self, x):
            return x

        @torch.jit.export
        def __getstate__(self):
            return self.training, "a path"

        @torch.jit.export
        def __setstate__(self, state: tuple[bool, str]):
            self.training = state[0]
            print(math.pi, "PATH")

    data, target = saved(torch.jit.script(Restored())), tmp_path / "written"
    assert ts.load(io.BytesIO(data))(X).tolist() == X.tolist()
    data = with_code(with_code(data, b"print", b"torch.save"), b"PATH", bytes(target))
    with pytest.raises(ts.ArchiveError, match=r"torch\.save"):
        ts.load(io.BytesIO(data))
    assert not target.exists()


def test_a_warning_is_given():
    def warns(a: int):
        if a > 0:
            warnings.warn("large", stacklevel=1)
        return a

    ours, _ = both(saved(torch.jit.script(warns)))
    assert ours(0) == 0
    with pytest.warns(UserWarning, match="large"):
        ours(1)


def test_strings_are_bytes():
    ours, theirs = both(function_file("s: str", "return len(s), s.upper(), s.strip() + s"))
    assert ours(" é a") == theirs(" é a")
    ours, _ = both(function_file("s: str", "return s.find('a')"))
    with pytest.raises(ts.LimitError, match="not ASCII"):
        ours("é a")


class Box:
    def __init__(self, items: list[int]):
        self.items = items


class Appends(nn.Module):
    def grow(self, items: list[int]):
        items.append(1)

    def forward(self, items: list[int], table: dict[str, list[int]], box: Box):
        for it in (items, table["a"], box.items):
            self.grow(it)
        return items, table, box.items


def test_only_the_arguments_from_python_are_copied():
    ours, theirs = both(saved(torch.jit.script(Appends())))
    items, table, box = given = [0], {"a": [2]}, Box([3])
    assert ours(*given) == theirs(*given)
    assert (items, table, box.items) == ([0], {"a": [2]}, [3])


class AppendsToAny(nn.Module):
    def forward(self, anything: Any, either: Box | int):
        if isinstance(either, Box):
            either.items.append(1)
        if torch.jit.isinstance(anything, tuple[list[int], int]):
            anything[0].append(2)
        return anything


def test_what_an_argument_of_any_type_or_of_a_union_holds_is_copied():
    ours = ts.script(theirs := torch.jit.script(AppendsToAny()))
    anything, box = ([0], 1), Box([3])
    assert ours(anything, box) == theirs(anything, box) == ([0, 2], 1)
    assert (anything, box.items) == (([0], 1), [3])


@pytest.mark.parametrize("entry", ["data.pkl", "constants.pkl"])
def test_a_pickle_in_a_file_calls_no_python(entry, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    def replaced(name, content):
        return pickle.dumps(Touch(), protocol=2) if name.endswith(f"/{entry}") else content

    with pytest.raises(ts.ArchiveError, match="damaged"):
        ts.load(io.BytesIO(rewritten(function_file("x", "return x"), replaced)))
    assert not list(tmp_path.iterdir())


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_zeroes_padding_at_the_ends():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    ours, theirs = both(saved(torch.jit.script(encoder.eval())))
    x = torch.randn(2, 3, 4)
    for row in ([0, 0, 1], [1, 0, 0]):
        padding = torch.tensor([row, [0, 0, 0]]).bool()
        torch.testing.assert_close(ours(x, None, padding), theirs(x, None, padding))
    frozen, padding = torch.jit.freeze(torch.jit.script(encoder)), padding.flip(1)
    torch.testing.assert_close(ts.script(frozen)(x, None, padding), frozen(x, None, padding))
