import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "passes.md"


def test_the_tutorial_runs(tmp_path, capsys):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)
    (script := tmp_path / "tutorial.py").write_text("\n\n".join(blocks))
    runpy.run_path(str(script))
    assert "ts.log(" in capsys.readouterr().out
