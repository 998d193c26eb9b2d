"""The cache's first level: a hit skips the front end, and is never stale.

Each run makes the program anew from its text, so it shares no object with the run before.
"""

import copy
import dataclasses
import importlib
import inspect
import os
import subprocess
import sys
import textwrap
import types
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tensorscript as ts
from tensorscript.cache import builds, fingerprints, programs
from tensorscript.driver.imports import importing_compiler
from tensorscript.frontend import translate

HEADER = """\
import collections, dataclasses, enum, functools, os, random, typing
import numpy as np, torch
import tensorscript as ts
from torch import nn
torch.manual_seed(0)
x = np.arange(3.0)
"""
MODES = ["compile", "jit"]


class Runs:
    """Runs programs as new processes would, and counts the front end's attempts."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch, self.attempts = folder, monkeypatch, 0
        run = translate._Attempt.run

        def counted(attempt):
            self.attempts += 1
            return run(attempt)

        monkeypatch.setattr(translate._Attempt, "run", counted)

    def module(self, name, text, folder=None):
        path = (folder or self.folder) / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        made = types.ModuleType(name)
        made.__file__ = str(path)
        self._monkeypatch.setitem(sys.modules, name, made)
        exec(compile(text, str(path), "exec"), vars(made))
        return made

    def make(self, text):
        return self.module("warm_program", HEADER + textwrap.dedent(text))

    def compiled(self, mode, made):
        """The text's `f`, ready for its `x`, and whether it came from the cache."""
        before = self.attempts
        fast = ts.compile(made.f, [(made.x,)]) if mode == "compile" else ts.jit(made.f)
        results = [copy.deepcopy(fast(made.x)) for _ in range(2)]
        return fast, results, self.attempts == before

    def is_hit(self, mode, text):
        """Whether the cache had the program. Two calls of it must give what Python does."""
        plain = self.make(text)
        expected = [copy.deepcopy(plain.f(plain.x)) for _ in range(2)]
        _, results, is_hit = self.compiled(mode, self.make(text))
        assert_allclose(np.array(results), np.array(expected), rtol=1e-5, atol=1e-6)
        return is_hit


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORSCRIPT_CACHE_MB", "64")
    for module in builds, programs:
        monkeypatch.setattr(module, "compiler_fingerprint", lambda: "sources")
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*__array__.*")
        yield Runs(tmp_path, monkeypatch)


# Each text has the old and the new form of one part, as «old|new».
EDITS = {
    "body": "def f(x): return x «+|-» 1",
    "helper": "def g(x): return x «+|-» 1\ndef f(x): return g(x)",
    "constant": "K = «2|3»\ndef f(x): return x * K",
    "sign of zero": "K = «+|-»0.0\ndef f(x): return np.copysign(x, K)",
    "type of a constant": "K = «1|True»\ndef f(x): return x * isinstance(K, bool)",
    "item": "K = {'a': [1, (2, «3|4»)]}\ndef f(x): return x * K['a'][1][1]",
    "shadowed builtin": "«abc|abs» = np.negative\ndef f(x): return abs(x)",
    "closure": "def make(k): return lambda x: x * k\nf = make(«2|3»)",
    "default": "K = «2|3»\ndef g(x, k=K): return x * k\ndel K\ndef f(x): return g(x)",
    "keyword default": "K = «2|3»\ndef g(x, *, k=K): return x * k\ndef f(x): return g(x)",
    "default of the entry": "K = «2|3»\ndef f(x, k=K): return x * k",
    "partial": "def g(k, x): return x * k\nh = functools.partial(g, «2|3»)\ndef f(x): return h(x)",
    "library function": "g = np.«sin|cos»\ndef f(x): return g(x)",
    "class attribute": "class C: k = «2|3»\ndef f(x): return x * C().k",
    "class name": "C = type('«ab|abc»', (), {})\ndef f(x): return x * len(C.__name__)",
    "base class": "class A: pass\nclass B(«A|object»): pass\n"
    "def f(x): return x * isinstance(B(), A)",
    "metaclass": "K = «2|3»\nclass M(type):\n @property\n def k(cls): return K\n"
    "class C(metaclass=M): pass\ndef f(x): return x * C.k",
    "attribute": "class C:\n def __call__(self, x): return x * self.k\nf = C()\nf.k = «2|3»",
    "dataclass": "@dataclasses.dataclass\nclass C: k: int = «2|3»\ndef f(x): return x * C().k",
    "named tuple": "P = collections.namedtuple('P', '«a b|b a»')\ndef f(x): return x * P(2, 3).a",
    "enum": "class E(enum.Enum): A = «2|3»\ndef f(x): return x * E.A.value",
    "identity": "class C: pass\na = C()\nb = «a|C()»\ndef f(x): return x * (a is b)",
    "environment": "os.environ['WARM_K'] = '«2|3»'\ndef f(x): return x * int(os.getenv('WARM_K'))",
    "context variable": "import contextvars\nV = contextvars.ContextVar('v')\nV.set(«2|3»)\n"
    "def f(x): return x * V.get()",
    "attribute names": "class C: pass\nc = C()\nc.«a|ab» = 1\n"
    "def f(x): return x * len(list(vars(c))[0])",
    "key of a dict": "@dataclasses.dataclass(frozen=True)\nclass K: a: int\n"
    "T, Q = {K(«1|2»): 2}, K(1)\ndef f(x): return x * T.get(Q, 7)",
    "array's shape": "W = np.ones(«2|4»)\ndef f(x): return x * W.sum()",
    "state's type": "n = «0|0.5»\ndef f(x):\n global n\n n += 1\n return x * n",
    "shared memory": "A = np.zeros(3)\nB = A«.copy()|[:]»\ndef f(x):\n A[:] += x\n return B + 0",
    "mode": "f = nn.BatchNorm1d(2).«eval|train»()\nx = torch.randn(3, 2)",
    "layer": "f = nn.Sequential(nn.«ReLU|Tanh»())\nx = torch.randn(3)",
    "hook": "f = nn.Identity()\nx = torch.randn(3)\ndef h(m, a, y): return -y\n"
    "«#|»f.register_forward_hook(h)",
    "default dtype": "torch.set_default_dtype(torch.float«32|64»)\nx = torch.arange(3)\n"
    "def f(x): return (x / 3 + 1e8) - 1e8",
}
# Only `ts.compile` holds the elements. `ts.jit` reads them on each call.
WEIGHT_EDITS = {
    "array": "W = np.ones(3)\nW[1] = «2|3»\ndef f(x): return x * W",
    "in place": "f = nn.Linear(3, 2)\nf.weight.mul_(«1|2»)\nx = torch.ones(3)",
    "through data": "f = nn.Linear(3, 2)\nf.bias.data[1] = «1|2»\nx = torch.ones(3)",
    "through numpy": "W = torch.ones(4, 3).t()[:, ::2]\nW.numpy()[2, 1] = «1|2»\n"
    "x = torch.ones(3)\ndef f(x): return x @ W",
}


def forms(text):
    start, rest = text.split("«")
    both, end = rest.split("»")
    return [start + form + end for form in both.split("|")]


@pytest.fixture(autouse=True)
def restored_settings(monkeypatch):
    monkeypatch.setenv("WARM_K", "")
    yield
    torch.set_default_dtype(torch.float32)


# The two modes share one recorder, so `ts.jit` takes only every third edit.
@pytest.mark.parametrize(
    ("edit", "mode"), [*((it, "compile") for it in EDITS), *((it, "jit") for it in [*EDITS][::3])]
)
def test_an_edit_is_a_miss(runs, edit, mode):
    old, new = forms(EDITS[edit])
    assert [runs.is_hit(mode, text) for text in (old, old, new, old)] == [False, True, False, True]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("edit", WEIGHT_EDITS)
def test_changed_weights_are_followed(runs, edit, mode):
    old, new = forms(WEIGHT_EDITS[edit])
    assert [runs.is_hit(mode, text) for text in (old, old, new)] == [False, True, mode == "jit"]


def test_what_the_program_does_not_read_may_change(runs):
    texts = forms("class C:\n def __call__(self, x): return x\nf = C()\nf.unread = K = «1|2»")
    assert [runs.is_hit("compile", text) for text in texts] == [False, True]


@pytest.mark.parametrize("use", ["import helper\ndef f(x):", "def f(x):\n import helper\n"])
def test_another_module_is_followed(runs, use):
    hits = []
    for factor in 2, 2, 3:
        runs.module("helper", f"K = {factor}\ndef g(x): return x * K")
        hits.append(runs.is_hit("compile", use + " return helper.g(x)"))
    assert hits == [False, True, False]


def test_a_library_is_known_by_its_version_and_its_patches(runs, monkeypatch):
    source = "__version__ = '1'\nclass C:\n def g(self, x): return x * 2"
    text = "import library\ndef f(x): return library.C().g(x)"

    def is_hit(patch=""):
        runs.module("library", source, runs.folder / "site-packages")
        runs.module("patch", f"import library\n{patch}")
        return runs.is_hit("compile", text)

    assert [is_hit(), is_hit(), is_hit("library.__version__ = '2'")] == [False, True, False]
    assert [is_hit("library.C.g = lambda self, x: -x"), is_hit()] == [False, True]
    os.utime(runs.folder / "site-packages/library.py", (1, 1))
    assert not is_hit()
    monkeypatch.setattr(np, "__version__", "0.0")
    assert not runs.is_hit("compile", "def f(x): return np.sin(x)")
    monkeypatch.setattr(np, "__version__", "0.1")
    assert not runs.is_hit("compile", "def f(x): return np.sin(x)")


def test_the_fingerprint_covers_our_source_libraries_and_settings(tmp_path, monkeypatch):
    def fingerprint():
        fingerprints._digest_of.cache_clear()
        return fingerprints.compiler_fingerprint()

    monkeypatch.setattr(fingerprints, "_PACKAGE", str(tmp_path))
    monkeypatch.setattr(fingerprints, "_IMPORTED_AT", float("inf"))
    monkeypatch.setattr(fingerprints, "_LIBRARIES", ("some_library",))
    monkeypatch.syspath_prepend(tmp_path / "libraries")
    (tmp_path / "libraries").mkdir()
    (tmp_path / "libraries/some_library.py").touch()
    importlib.invalidate_caches()
    seen = [fingerprint()]
    monkeypatch.setenv("TENSORSCRIPT_NUM_THREADS", "1")
    assert fingerprint() == seen[0]
    for change in (
        lambda: (tmp_path / "source.py").write_text("a"),
        lambda: (tmp_path / "source.py").write_text("b"),
        lambda: os.utime(tmp_path / "libraries/some_library.py", (1, 1)),
        lambda: monkeypatch.setenv("TENSORSCRIPT_SETTING", "1"),
    ):
        change()
        seen.append(fingerprint())
    assert len(set(seen)) == 5


def test_another_compiler_or_option_is_a_miss(runs, monkeypatch):
    made = runs.make("def f(x): return x + 1")
    ts.compile(made.f, [(made.x,)])
    assert ts.compile(made.f, [(made.x,)], dynamic={"x": [0]})(np.zeros(5)).shape == (5,)
    assert ts.compile(made.f, [(1,)])(2) == 3
    assert ts.compile(made.f, [(made.x,)], target="x86-64-v2").target in ("x86-64-v2", None)
    assert runs.is_hit("compile", "def f(x): return x + 1")
    monkeypatch.setattr(programs, "compiler_fingerprint", lambda: "edited")
    assert not runs.is_hit("compile", "def f(x): return x + 1")


@pytest.mark.parametrize(
    "text",
    [
        "class C: pass\nc = C()\nKEPT.append(c)\ndef f(x): return x + (id(c) == ID[0])",
        "class C: pass\nc = C()\nKEPT.append(c)\ndef f(x): return x + (hash(c) == ID[1])",
    ],
    ids=["id", "hash"],
)
def test_an_address_is_never_kept(runs, text):
    kept = runs.module("kept", "KEPT = []")
    text = f"from kept import KEPT\n{text}\nID = id(c), hash(c)"
    assert [runs.is_hit("compile", text) for _ in range(2)] == [False, False]
    assert len(kept.KEPT) == 4


@pytest.mark.parametrize(
    "result",
    ["x + t.get(id(c))", "t", "[*t]", "max(t)", "f'{t}'"],
)
def test_an_address_that_is_a_key_is_kept_only_if_it_cannot_show(runs, result):
    runs.module("kept", "KEPT = []")
    text = f"""
    from kept import KEPT
    class C: pass
    KEPT.append(c := C())
    def f(x):
        t = {{}}
        t[id(c)] = 2
        return {result}
    """
    hits = [runs.compiled("compile", runs.make(text))[2] for _ in range(2)]
    assert hits == [False, result.startswith("x +")]


@pytest.mark.parametrize("mode", MODES)
def test_a_setting_that_is_refused_stays_refused(runs, mode):
    runs.is_hit(mode, text := "def f(x): return x / 2")
    with np.errstate(all="raise"), pytest.raises(ts.CompileError, match="NumPy is set to"):
        runs.is_hit(mode, text)


def test_a_jit_follows_the_gradient_mode(runs):
    text = "def f(x): return x * torch.is_grad_enabled()"
    assert not runs.is_hit("jit", text)
    with torch.enable_grad():
        assert [runs.is_hit("jit", text) for _ in range(2)] == [False, True]


def test_a_decoding_loop_around_a_transformers_model_is_a_hit(runs):
    text = """
    from transformers import LlamaConfig, LlamaForCausalLM
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=16, num_hidden_layers=3, **sizes)).eval()
    x = torch.arange(4)
    def f(x):
        output = model(x[None, :2], use_cache=True)
        cache, logits = output.cache, output.logits[0, -1]
        for t in range(2, len(x)):
            logits = model(x[None, t : t + 1], cache=cache).logits[0, -1]
        return logits
    """
    assert [runs.is_hit("compile", text) for _ in range(2)] == [False, True]


def test_a_trace_is_always_made_again(runs):
    text = "x = torch.ones(3)\ndef g(x): return x + 1\nf = ts.trace(g, [(x,)])"
    assert [runs.is_hit("compile", text) for _ in range(2)] == [False, False]


def test_an_observer_sees_every_graph(runs):
    runs.is_hit("compile", "def f(x): return -x")
    remove = ts.on_compile((seen := []).append)
    try:
        assert not runs.is_hit("compile", "def f(x): return -x")
    finally:
        remove()
    assert len(seen) == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_hit_has_this_processs_classes_state_and_generators(runs, mode):
    text = """
    @dataclasses.dataclass
    class Result:
        total: np.ndarray
        kind: enum.Enum
    class Kind(enum.Enum):
        ONE = 1
    class Walk:
        def __init__(self):
            self.total, self.rng = np.random.default_rng().random(3), np.random.default_rng()
        def __call__(self, x):
            self.total += x * self.rng.random()
            return Result(self.total.copy(), Kind.ONE)
    f = Walk()
    """
    for is_warm in False, True:
        made = runs.make(text)
        plain = copy.deepcopy(made.f)
        _, results, is_hit = runs.compiled(mode, made)
        assert is_hit is is_warm
        for result in results:
            assert type(result) is made.Result and result.kind is made.Kind.ONE
            assert_allclose(result.total, plain(made.x).total)


def test_a_hit_is_a_snapshot_that_can_be_saved(runs, tmp_path):
    text = "W = np.ones((3, 3))\ndef f(x): return x @ W + W[0]"
    for _ in range(2):
        fast, (result, _), _ = runs.compiled("compile", made := runs.make(text))
        made.W[:] = 5
        fast.save(tmp_path / "f.tsa")
        for program in fast, fast.graph, ts.load(tmp_path / "f.tsa"):
            assert_allclose(program(made.x), result)


def test_a_jit_from_the_cache_is_live(runs):
    text = "K = 2\nW = np.ones(3)\ndef f(x): return x * K * W"
    runs.is_hit("jit", text)
    fast, _, is_hit = runs.compiled("jit", made := runs.make(text))
    assert is_hit
    assert_allclose(fast.graph(made.x), made.f(made.x))
    made.W = np.full(3, 4.0)
    assert_allclose(fast(made.x), made.f(made.x))
    assert len(fast.graphs) == 1
    made.K = 3
    assert_allclose(fast(made.x), made.f(made.x))


def test_a_jit_from_the_cache_gives_the_gradients_of_its_call(runs):
    text = "W = torch.ones(2, requires_grad=True)\nK = 2\ndef f(x): return (W * K + x.sum()).sum()"
    for is_warm in False, True:
        made, before = runs.make(text), runs.attempts
        with torch.enable_grad():
            loss = ts.jit(made.f)(torch.ones(1))
        made.K = 5
        loss.backward()
        assert (made.W.grad.tolist(), runs.attempts == before) == ([2, 2], is_warm)


def test_a_jit_remembers_that_it_needs_fixed_sizes(runs):
    text = "def f(x): return np.zeros((1,) * len(x)).ndim"
    assert [runs.is_hit("jit", text) for _ in range(2)] == [False, True]
    assert not runs.is_hit("jit", text + "\nx = x[:2]")


@pytest.mark.parametrize("mode", MODES)
def test_a_damaged_or_missing_file_is_a_miss(runs, mode):
    text = "K = 2\ndef f(x): return x * K"
    runs.is_hit(mode, text)
    for path in list((runs.folder / "cache").glob("*.tscache")):
        whole = path.read_bytes()
        middle = len(whole) // 2
        for damaged in whole[:middle], whole[:middle] + b"\1" * 64 + whole[middle + 64 :], b"":
            path.write_bytes(damaged)
            assert [runs.is_hit(mode, text) for _ in range(2)] == [False, True]
        path.unlink()
        assert not runs.is_hit(mode, text)


NUMPY_SCRIPT = """
import sys
import numpy as np
import tensorscript as ts

W = np.arange(3.0)

def f(x, name):
    return np.linalg.norm(x * W) + np.finfo(x.dtype).max * 0 + (name in {"a", "b", "c"})

args = np.ones(3), "b"
def draw():
    return np.random.default_rng(1).random()

assert ts.compile(f, [args])(*args) == ts.jit(f)(*args) == f(*args)
assert "numpy.random" not in sys.modules
assert ts.compile(draw, [()])() == draw()
heavy = "xdsl", "torch", "tvm", "onnx", "pygraphviz", "ml_dtypes", "scipy"
print(*(name for name in heavy if name in sys.modules))
"""


def test_a_new_process_imports_only_what_it_needs(tmp_path):
    (script := tmp_path / "script.py").write_text(NUMPY_SCRIPT)
    environment = os.environ | {"TENSORSCRIPT_CACHE_MB": "64"}
    environment |= {"TENSORSCRIPT_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": "random"}
    outputs = [
        subprocess.check_output([sys.executable, script], env=environment, text=True).split()
        for _ in range(2)
    ]
    assert outputs == [["xdsl"], []]


SMALL_SCRIPT = """
import sys
import numpy as np
import tensorscript as ts

def norm(x):
    return np.sqrt(sum(it * it for it in x))

assert ts.compile(norm, [(np.ones(2),), (np.ones(3),)])(np.ones(4)) == 2
print(*sys.modules)
"""
# A small function's compile is mostly imports, so each of these would add to it.
UNNEEDED = [
    *(f"backends.cpu.rules.{it}" for it in ("attention", "narrow", "sorting")),
    *(f"backends.cpu.kernels.{it}" for it in ("fft", "lapack", "conv.schedules")),
    *("backends.cuda", "backends.relax", "export", "passes.autodiff", "c_library", "graphs"),
    *(f"frontend.lib.{it}" for it in ("torch", "numpy.random", "numba.", "scipy.")),
]


def test_a_small_function_imports_no_part_of_the_compiler_that_it_does_not_use(tmp_path):
    (script := tmp_path / "script.py").write_text(SMALL_SCRIPT)
    environment = os.environ | {"TENSORSCRIPT_CACHE_MB": "0"}
    names = subprocess.check_output([sys.executable, script], env=environment, text=True).split()
    assert "tensorscript.backends.cpu.compiler" in names
    unneeded = tuple(f"tensorscript.{it}" for it in UNNEEDED)
    assert [name for name in names if name.startswith(unneeded)] == []


def test_the_compilers_dataclasses_are_whole_and_the_module_is_restored():
    before = dict(vars(dataclasses))
    with importing_compiler():
        fields = {"__annotations__": {"size": int}, "__module__": programs.__name__}
        point = dataclasses.dataclass(frozen=True)(type("Point", (), fields))(3)
    assert vars(dataclasses) == before
    assert (repr(point), point.__repr__.__name__) == ("Point(size=3)", "__repr__")
    assert {point} == {dataclasses.replace(point)} != {type(point)(4)}
    assert [*inspect.signature(type(point)).parameters] == ["size"]
    for change in lambda: setattr(point, "size", 4), lambda: delattr(point, "size"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            change()
