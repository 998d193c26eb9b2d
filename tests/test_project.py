"""The docs run, the generated page is current, and each folder imports only what it may."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MAY_IMPORT = {
    "ir": {"ir"},
    "frontend": {"ir", "frontend"},
    "passes": {"ir", "passes"},
    "backends": {"ir", "passes", "backends"},
    "export": {"ir", "passes", "export"},
}
ONLY_IN = {
    "tvm": ("backends/cpu/", "backends/relax/", "backends/runtime/relax/"),
    "onnx": ("export/",),
}


def _python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if _python_blocks(p)], ids=lambda p: p.name)
def test_the_code_in_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n\n".join(_python_blocks(page)), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", ["list_functions.py", "list_api.py"])
def test_a_generated_page_is_current(script):
    """In a process of its own, since other tests register functions."""
    code = f"import runpy; it = runpy.run_path('docs/{script}')\n"
    code += "assert it['page']() == it['PAGE'].read_text('utf-8')"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"run docs/{script}\n{done.stderr}"


def _imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_it_may(folder):
    broken = []
    for path in (ROOT / folder).rglob("*.py"):
        name = path.relative_to(ROOT).as_posix()
        for first, *rest in _imports(path):
            if first == "tensorscript" and not (rest and rest[0] in MAY_IMPORT[folder]):
                broken.append((name, rest))
            if first in ONLY_IN and not name.startswith(ONLY_IN[first]):
                broken.append((name, first))
    assert broken == []
