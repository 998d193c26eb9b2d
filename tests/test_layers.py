"""Each module imports only from its own layer or a lower one, and no imports form a circle."""

import ast
import functools
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["ir", "frontend", "passes", "backends", "export", "tensorscript"]

# The folders that each folder may import, besides itself.
MAY_IMPORT = {
    "ir": set(),
    "frontend": {"ir"},
    "passes": {"ir"},
    "backends": {"ir", "passes"},
    "export": {"ir", "passes"},
    "tensorscript": {"ir", "frontend", "passes", "backends", "export"},
}
# The parts of a folder, lowest first. Parts on one line do not import each other.
LAYERS = {
    "frontend": [
        "markers cuda remote",
        "staging",
        "memory",
        "core",
        "syntax",
        "entry",
        "calls",
        "evaluator",
        "importers",
        "lib",
        "tracing",
        "translate",
    ],
    "tensorscript": [
        "files locks",
        "archive",
        "runtime",
        "cache",
        "driver",
        "graphs c_library",
        "scripts printed",
        "loading cuda dynamo",
        "tools",
        "cli",
        "__main__",
    ],
}
# The run time loads the compiler only when one of these functions needs it.
UPWARD_CALLS = {
    ("tensorscript.runtime.compiled", "graph"),
    ("tensorscript.runtime.compiled", "save_library"),
    ("tensorscript.runtime.loader", "_rebuilt"),
}
# These tables of names are the only code that may import our modules by string.
TABLES_OF_NAMES = {"tensorscript", "ir.stored_names"}
ONLY_IN = {
    "tvm": ("backends.native.tir.", "backends.relax.", "backends.runtime.relax."),
    "onnx": ("export.",),
}


@functools.cache
def _sources():
    """Each module's text, by its path from the root, as in `ir.graph`."""
    sources = {}
    for folder in FOLDERS:
        links = [path for path in (ROOT / folder).iterdir() if path.is_symlink()]
        for path in (ROOT / folder).rglob("*.py"):
            if not any(path.is_relative_to(link) for link in links):
                name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
                sources[name.removesuffix(".__init__")] = path.read_text("utf-8")
    return sources


@functools.cache
def _imported():
    return {module: [*_imports(ast.parse(text))] for module, text in _sources().items()}


def _imports(node, function=None):
    """Each dotted name that running the code imports, and the function that imports it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, function) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((f"{node.module}.{alias.name}", function) for alias in node.names)
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        for child in node.orelse:
            yield from _imports(child, function)
    elif isinstance(node, ast.Module | ast.stmt | ast.ExceptHandler | ast.match_case):
        inner = node.name if isinstance(node, ast.FunctionDef) else None
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, function or inner)


def _our_module(name):
    """The module of ours that holds a dotted name, if any does."""
    first, *rest = name.split(".")
    if first != "tensorscript":
        return None
    parts = rest if rest and rest[0] in FOLDERS else [first, *rest]
    while ".".join(parts) not in _sources():
        parts.pop()
    return ".".join(parts)


@functools.cache
def _edges():
    """Each import of one of our modules by another, but for the upward calls."""
    return {
        (module, imported)
        for module, imports in _imported().items()
        for name, function in imports
        if (module, function) not in UPWARD_CALLS
        and (imported := _our_module(name)) not in (None, module)
    }


def test_a_folder_imports_only_what_it_may():
    pairs = ((edge, *(name.split(".")[0] for name in edge)) for edge in sorted(_edges()))
    assert [edge for edge, mine, other in pairs if other not in {mine, *MAY_IMPORT[mine]}] == []


@pytest.mark.parametrize("folder", LAYERS)
def test_a_part_of_a_folder_imports_only_lower_parts(folder):
    rank = {part: n for n, line in enumerate(LAYERS[folder]) for part in line.split()}
    parts = {name: name.split(".")[1] for name in _sources() if name.startswith(f"{folder}.")}
    assert set(parts.values()) == set(rank)
    inside = ((a, b) for a, b in sorted(_edges()) if {a, b} <= parts.keys())
    across = [(a, b) for a, b in inside if parts[a] != parts[b]]
    assert [(a, b) for a, b in across if rank[parts[b]] >= rank[parts[a]]] == []


def test_only_the_tools_use_the_public_names():
    """Elsewhere, `tensorscript.load` would be an import that the tests of layers do not see."""
    users = {
        module
        for module, imports in _imported().items()
        for name, _ in imports
        if _our_module(name) == "tensorscript" and name != "tensorscript.__version__"
    }
    assert [
        it for it in users if not it.startswith(("tensorscript.tools", "tensorscript.cli"))
    ] == []


def test_no_imports_form_a_circle():
    """An import inside a function counts too: it hides a circle, and does not end it."""
    sorter = graphlib.TopologicalSorter()
    for module, imported in sorted(_edges()):
        sorter.add(module, imported)
    sorter.prepare()


def test_our_modules_are_not_imported_by_string():
    """Such an import hides from mypy and from these tests."""
    found = [
        f"{module}: {ast.unparse(node)}"
        for module, text in _sources().items()
        if module not in TABLES_OF_NAMES and ("import_module" in text or "__import__" in text)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("import_module", "__import__"))
        and any(word in ast.unparse(node) for word in ("tensorscript", "__name__", "__package__"))
    ]
    assert found == []


@pytest.mark.parametrize("package", ONLY_IN)
def test_a_heavy_package_is_imported_only_where_it_belongs(package):
    users = {
        module
        for module, imports in _imported().items()
        if any(name.split(".")[0] == package for name, _ in imports)
    }
    allowed = ("tensorscript.", *ONLY_IN[package])
    assert [module for module in sorted(users) if not module.startswith(allowed)] == []
