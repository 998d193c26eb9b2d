"""The worked example of CONTRIBUTING.md, with each block added to the file that it names."""

import re
from pathlib import Path

import pytest
from forked import run_script

ROOT = Path(__file__).parent.parent

LOAD_WITH_ADDITIONS = """
from importlib.machinery import SourceFileLoader

def get_code(loader, name, stock=SourceFileLoader.get_code):
    if name not in ADDITIONS:
        return stock(loader, name)
    return compile(loader.get_source(name) + ADDITIONS[name], loader.path, "exec")

SourceFileLoader.get_code = get_code
"""

THROUGH_TEXT = """
graph = interpreted.graph_for(x)
parsed = ts.Graph.parse(graph.text())
assert parsed.text() == graph.text()
printed = {}
exec(graph.code, printed)
# A parsed graph is hardened before it is compiled.
for run in parsed, ts.compile(parsed), printed["program"]:
    torch.testing.assert_close(run(x), program(x))
"""


@pytest.mark.slow
def test_the_new_operation_runs_on_every_back_end(tmp_path):
    page = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    *parts, trial = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    paths = [re.match(r"# (\S+)\.py\n", part)[1] for part in parts]
    modules = [f"tensorscript.{path.replace('/', '.')}" for path in paths]
    additions = dict(zip(modules, parts, strict=True))
    script = f"ADDITIONS = {additions!r}\n{LOAD_WITH_ADDITIONS}\n{trial}\n{THROUGH_TEXT}"
    (tmp_path / "example.py").write_text(script, "utf-8")
    run_script(tmp_path / "example.py")
