"""Calls of `np.random` and `random` in a Numba function, which draw from Numba's own generators."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.core.objects.attributes import get_attribute
from tensorscript.frontend.core.objects.random_generators import RandomGenerator, own_algorithm
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import CROSSING_BUNDLES, BoundMethod, Value
from tensorscript.frontend.lib.numba.scalar_types import as_numpy
from tensorscript.ir import ops
from tensorscript.ir.objects.generators import CLASSES, Family
from tensorscript.ir.ops.random import family_of

_MODULES: dict[Family, Any] = {"numpy": np.random, "python": random}
_FUNCTIONS: dict[int, tuple[Family, str]] = {
    id(getattr(module, name)): (family, "random" if name in ("ranf", "sample") else name)
    for family, module in _MODULES.items()
    for name in module.__all__
    if name in ("ranf", "seed") or hasattr(getattr(module, name), "__self__") or name == "sample"
}
# Numba takes these functions of `random` from NumPy.
_AS_IN_NUMPY = {"gauss": "normal", "normalvariate": "normal", "seed": "seed"}
# For these, Numba's algorithm is the library's.
_SAME_NUMBERS = {
    "numpy": "random random_sample rand randn normal standard_normal uniform randint exponential"
    " standard_exponential shuffle permutation",
    "python": "random uniform randint randrange shuffle",
}


def drawing_function(callee: Value) -> tuple[Family, str] | None:
    """The family and the name, if it is a function of a library's global generator."""
    if isinstance(callee, BoundMethod) and isinstance(callee.receiver, RandomGenerator):
        made, function = callee.receiver.words.value.owner, callee.function
        if isinstance(made, ops.GlobalGeneratorOp):
            return family_of(made), getattr(function, "name", None) or str(
                get_attribute(function, "__name__")
            )
    return _FUNCTIONS.get(id(callee))


def draw(family: Family, name: str, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    op = ops.GlobalGeneratorOp.inferred([], family=family, library="numba")
    words = session().outside.at_root(op)
    if name in _AS_IN_NUMPY:
        family, name = "numpy", _AS_IN_NUMPY[name]
    cls = CROSSING_BUNDLES[CLASSES[family]]
    assert issubclass(cls, RandomGenerator)
    generator = cls(words)
    if name == "seed" and len(args) == 1:
        generator.seed(as_numpy(as_numpy(args[0], "uint32"), "uint64"))
        return None
    with own_algorithm(name not in _SAME_NUMBERS[family].split()):
        return invoke(get_attribute(generator, name), *args, **kwargs)
