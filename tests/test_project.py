"""The manual is true: its code runs, what it names exists, and its generated parts are current."""

import re
from functools import cache
from pathlib import Path

import pytest
from forked import run_script

import tensorscript as ts
from tensorscript.ir.dialect import make_dialect

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md"]  # whose code test_contributing.py runs
SOURCE_FOLDERS = "ir", "frontend", "passes", "backends", "export", "tensorscript"
OTHER_FOLDERS = "tests", "benchmarks", "examples", "docs"
PASS_NAME = r"\b(?:ts|cpu|relax|onnx)-[a-z-]+"
USERS_FILES = {"model.py", "file.py"}


def _title(page):
    return page.relative_to(ROOT).as_posix()


def _python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def _prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def _quoted(page):
    """The text between backticks, without the code blocks."""
    return " \n".join(re.findall(r"`([^`\n]+)`", _prose(page)))


@cache
def _python_files(folders):
    return [path for folder in folders for path in (ROOT / folder).rglob("*.py")]


@cache
def _source_words():
    texts = (path.read_text("utf-8") for path in _python_files(SOURCE_FOLDERS))
    return {word for text in texts for word in re.findall(rf"{PASS_NAME}|\w+", text)}


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in MANUAL if _python_blocks(p)], ids=_title)
def test_the_code_in_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n\n".join(_python_blocks(page)), "utf-8")
    run_script(tmp_path / "page.py")


@pytest.mark.parametrize("page", PAGES, ids=_title)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", _prose(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=_title)
def test_the_paths_in_a_page_exist(page):
    """A page may leave out the start of a path, where its subject gives that."""
    named = re.findall(r"(?<![\w/.<])(?:\w+/)*\w+(?:\.py\b|/(?=\s|$))", _quoted(page))
    files = [f"/{_title(path)}" for path in _python_files(SOURCE_FOLDERS + OTHER_FOLDERS)]
    missing = {name for name in named if not any(f"/{name}" in file for file in files)}
    assert missing - USERS_FILES == set()


@pytest.mark.parametrize("page", PAGES, ids=_title)
def test_the_names_in_a_page_exist(page):
    quoted = _quoted(page)
    public = {f"ts.{name}" for name in dir(ts)} | {op.name for op in make_dialect().operations}
    assert set(re.findall(r"\bts\.\w+", quoted)) - public == set()
    names = set(re.findall(rf"{PASS_NAME}|TENSORSCRIPT_\w+", quoted))
    if page.parent.name == "internals":
        for name in re.findall(r"(?m)^@?([\w.]+)(?<!\.py)(?<!\.md)(?<!\.yml)(?=\(| $)", quoted):
            names.update(re.findall(r"\w+", name))
    assert names - _source_words() == set()


@pytest.mark.parametrize("script", ["list_functions.py", "list_api.py"])
def test_a_generated_page_is_current(script, tmp_path):
    """In a process of its own, since other tests register functions."""
    code = f"import runpy; it = runpy.run_path('docs/{script}')\n"
    code += f"assert it['page']() == it['PAGE'].read_text('utf-8'), 'run docs/{script}'"
    (tmp_path / "check.py").write_text(code)
    run_script(tmp_path / "check.py", ROOT)


def _listed(where):
    rows = (line.split("|") for line in _prose(DOCS / "reference/functions.md").splitlines())
    (names,) = (row[2] for row in rows if len(row) > 2 and f"`{where}`" in row[1])
    return set(re.findall(r"`(\w+)`", names))


@pytest.mark.parametrize(
    ("where", "compiles", "refused_or_borrowed"),
    [
        ("Tensor", "unsqueeze add_ shape unsqueeze_ resize_", "storage data_ptr chalf"),
        ("ndarray", "reshape T", "strides"),
        ("numpy.lib.stride_tricks", "sliding_window_view", "as_strided"),
        ("RRef", "to_here", "backward"),
        ("builtins", "print", "open input"),
        ("itertools", "count", ""),  # its stand-in never returns, as a refusal's does not
        ("contextlib", "nullcontext", "deque wraps"),
        ("statistics", "mean", "Counter sqrt"),
        ("bisect", "insort", ""),
        ("torch", "set_grad_enabled manual_seed", ""),
        ("torch.nn.functional", "conv2d", "Tensor has_torch_function"),
        ("torch.jit", "is_scripting", ""),
    ],
)
def test_the_list_of_functions_has_only_what_compiles(where, compiles, refused_or_borrowed):
    names = _listed(where)
    assert names >= set(compiles.split())
    assert names.isdisjoint(refused_or_borrowed.split())


def test_the_readme_has_the_headline_of_the_measured_run():
    pattern = r"<!-- results: .*? -->(.*)<!-- end of results -->"
    headline = re.search(pattern, _prose(ROOT / "README.md"), re.DOTALL)[1].strip()
    assert headline and headline in _prose(DOCS / "reference/performance.md")


def test_there_are_five_differences_from_python():
    assert len(re.findall(r"(?m)^## ", _prose(DOCS / "reference/differences.md"))) == 5
