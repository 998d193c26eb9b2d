"""Finds a call of each function that docs/reference/functions.md lists."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from torch.utils._pytree import tree_leaves

from library_calls import inputs

_PAGE = Path(__file__).parents[2] / "docs/reference/functions.md"
_SPELLINGS = {"numpy": "np", "torch.nn.functional": "F"}
_MODULES = r"numpy(?:\.linalg|\.fft|\.random)?|torch(?:\.nn\.functional|\.linalg|\.fft|\.special)?"
# For a function that has no line in the tables, the first of these that its library takes.
_USUAL = ("a", "a, b", "i", "i, j", "x", "a, 1", "a, b, c", "[a, b]", "x, y", "image, 2")
_OF_MATRICES = ("s", "s, t", "s, 3")
_OF_DISTRIBUTIONS = ("size=a.shape", "2, size=a.shape", "3, 0.5, size=a.shape")
# These change a setting of the process, or only describe a value.
_NOT_COMPUTING = re.compile(
    r"^([A-Z]|is_|set_|sym_|q_|(de)?quantize)|seed|sparse|_grad$|_mode$|errstate|_$"
)


def written_out(library: str) -> list[str]:
    """The calls in a library's table."""
    lines = Path(__file__).with_name(f"{library}.txt").read_text("utf-8").splitlines()
    return [
        call for line in lines if not line.startswith("#") for call in line.split(" | ") if call
    ]


def functions(library: str) -> Iterator[str]:
    """Each function that computes, under one of its names."""
    seen = set()
    for module, names in re.findall(rf"(?m)^\| `({_MODULES})` \| (.*)", _PAGE.read_text("utf-8")):
        if module.startswith(library):
            prefix = _SPELLINGS.get(module, module.replace("numpy", "np"))
            for name in re.findall(r"\w+", names):
                found = eval(f"{prefix}.{name}", inputs.program("0").__globals__)
                if not (_NOT_COMPUTING.search(name) or isinstance(found, type) or found in seen):
                    seen.add(found)
                    yield f"{prefix}.{name}"


def usual_call(function: str, library: str) -> str | None:
    """A call that gives an array, if one of the usual arguments suits the function."""
    choices = _OF_MATRICES if ".linalg." in function else _USUAL
    for arguments in _OF_DISTRIBUTIONS if ".random." in function else choices:
        call = f"{function}({arguments})"
        names = inputs.names_in(call)
        given = [inputs.argument(name, inputs.SMALL, library, "float64", False) for name in names]
        try:
            leaves = tree_leaves(inputs.program(call)(*given))
        except Exception:
            continue
        sizes = [math.prod(leaf.shape) for leaf in leaves if hasattr(leaf, "shape")]
        # A result that outgrows its arguments, as an outer product's does, would not fit.
        if sizes and sum(sizes) <= 256:
            return call
    return None


def calls(library: str) -> tuple[list[str], list[str]]:
    """The calls to time, and the functions that have none."""
    found, missing = written_out(library), []
    called = set(re.findall(r"([\w.]+)\(", " ".join(found)))
    for function in functions(library):
        if function in called:
            continue
        if call := usual_call(function, library):
            found.append(call)
        elif not any(other.endswith(function[function.rindex(".") :]) for other in called):
            missing.append(function)
    return found, missing
