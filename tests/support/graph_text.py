"""A shorthand for IR text, so that tests of passes stay readable.

`f32[4, ?]`, `int` and `list<int>` are types, `#3` is a constant, a function starts with its
arguments (`@name` first, if it is not the entry), and `return` needs no types.
"""

import copy
import re
from types import SimpleNamespace

import numpy as np

from tensorscript.graphs.graph import Graph
from tensorscript.passes.pipeline import run_passes

FLOATS = np.array([1.5, -2.0, 0.25, 3.0], "float32")
_DTYPES = {"f32": "float32", "f64": "float64", "i64": "int64", "i32": "int32", "b8": "bool"}
_CONSTANT = r"#(True|False|-?[\d.]+)"


def _types(text):
    text = re.sub(
        rf"\b({'|'.join(_DTYPES)})(\[[^\]]*\])",
        lambda found: f"!ts.tensor<array, {_DTYPES[found[1]]}, {found[2]}>",
        text,
    )
    return re.sub(r"(?<![\w.%\"])(?<!array, )(int|float|bool|list(?=<))\b", r"!ts.\1", text)


def _constant_name(literal):
    return f"%k{literal.replace('-', 'm').replace('.', 'p')}"


def _constant(literal):
    kind = "bool" if literal[0] in "TF" else "float" if "." in literal else "int"
    return f'{_constant_name(literal)} = ts.constant() {{value = "{literal}"}} : {kind}\n'


def _type_of(name, text):
    if found := re.search(rf"{name}: ((?:[^,()\[]|\[[^\]]*\])+)", text):
        return found[1]
    for names, types in re.findall(r"((?:%\w+, )*%\w+) = .*? : (.*?)(?: do .*)?$", text, re.M):
        if name in names.split(", "):
            return re.findall(r"(?:[^,\[]|\[[^\]]*\])+", types)[names.split(", ").index(name)]
    raise AssertionError(f"{name} is not defined")


def _function(text):
    name, arguments, body = re.fullmatch(r"(\w*)(\(.*?\))\n(.*)", text.strip(), re.S).groups()
    constants = "".join(map(_constant, dict.fromkeys(re.findall(_CONSTANT, body))))
    body = constants + re.sub(_CONSTANT, lambda found: _constant_name(found[1]), body)
    body, returned = body.rsplit("return", 1)
    types = ", ".join(_type_of(v, arguments + "\n" + body) for v in re.findall(r"%\w+", returned))
    end = f"func.return {returned} : {types}" if types else "func.return"
    return _types(f"func.func @{name or 'main'}{arguments} -> ({types}) {{\n{body}{end}\n}}\n")


def parse(text, weights=None):
    graph = Graph.parse("".join(map(_function, text.split("@"))), weights)
    graph.is_trusted = True  # back ends get it as it is written
    return graph


def named(graph):
    """The graph's values, as attributes with their names."""
    values = [result for op in graph.module.walk() for result in op.results]
    values += [argument for block in graph.module.walk_blocks() for argument in block.args]
    return SimpleNamespace(**{value.name_hint: value for value in values if value.name_hint})


def _seen(graph, call):
    arguments = copy.deepcopy(call)
    try:
        return graph(*arguments), arguments
    except (ValueError, IndexError) as error:
        return repr(error), arguments


def transformed(text, passes, *calls, weights=None):
    """The graph after the passes, which must have kept what each of the calls does."""
    original = parse(text, weights)
    graph = original.copy()
    run_passes(graph, passes)
    for call in calls:
        np.testing.assert_equal(_seen(graph, call), _seen(original, call))
    return graph
