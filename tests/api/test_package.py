import ast
import importlib.metadata
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from api_programs import run_python
from forked import run_script

import tensorscript as ts

ROOT = Path(__file__).parents[2]
FOLDERS = ("ir", "frontend", "passes", "backends", "export")


@pytest.mark.parametrize("name", ts.__all__)
def test_every_public_name_resolves(name):
    assert callable(getattr(ts, name))
    assert name in dir(ts)


def _is_an_alias(node):
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Name)


def test_type_checkers_see_the_same_names():
    tree = ast.parse(Path(ts.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    typed = {alias.asname for node in imports for alias in node.names if alias.asname}
    typed |= {node.targets[0].id for node in ast.walk(tree) if _is_an_alias(node)}
    assert typed == {*ts._MODULE_OF, "cuda"}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'compil'"):
        _ = ts.compil


def test_the_version_is_the_installed_one():
    assert ts.__version__ == importlib.metadata.version("tensorscript")


def test_importing_the_package_imports_nothing_heavy(tmp_path):
    source = "import tensorscript; print({'numpy', 'xdsl', 'tvm', 'torch'} & set(sys.modules))"
    assert run_python(source, tmp_path) == "set()"


def build(kind, folder):
    source = f"from setuptools import build_meta; print(build_meta.build_{kind}('dist'))"
    return folder / "dist" / run_python(source, folder).splitlines()[-1]


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_is_whole_and_works_elsewhere(tmp_path):
    project, site, elsewhere = tmp_path / "project", tmp_path / "site", tmp_path / "elsewhere"
    for folder in (*FOLDERS, "tensorscript"):
        shutil.copytree(ROOT / folder, project / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, project)
    host = (project / "tensorscript" / "c_library" / "host").iterdir()
    expected = {"tensorscript/py.typed", *(path.relative_to(project).as_posix() for path in host)}
    templates = (project / "backends" / "cuda" / "device").iterdir()
    expected |= {f"tensorscript/backends/cuda/device/{path.name}" for path in templates}
    for folder in (*FOLDERS, "tensorscript"):
        files = (path.relative_to(project).as_posix() for path in (project / folder).rglob("*.py"))
        expected |= {f"tensorscript/{file.removeprefix('tensorscript/')}" for file in files}

    with tarfile.open(build("sdist", project)) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    with zipfile.ZipFile(build("wheel", *(tmp_path / "unpacked").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)

    shutil.copytree(ROOT / "examples", elsewhere)
    source = (
        "import heat, tensorscript as ts\n"
        "print(ts.compile(heat.settle, heat.plates())(heat.hot_edge(3, 3), 0.1)[0][1, 1])\n"
        "ours = [m for name, m in sys.modules.items() if name.startswith('tensorscript')]\n"
        "ours = [m for m in ours if m.__spec__]  # the others are only names in stored files\n"
        f"print(all(m.__file__.startswith({str(site)!r}) for m in ours))"
    )
    printed = run_python(source, elsewhere, without=["torch"], PYTHONPATH=str(site))
    assert printed.split() == ["25.0", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "expected"),
    [("demo.py", "the same result as Python"), ("streaming.py", "has seen 14 frames")],
)
def test_the_examples_run(example, expected, tmp_path):
    assert expected in run_script(ROOT / "examples" / example, tmp_path)
