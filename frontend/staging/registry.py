"""The registry of stand-ins for libraries' functions, methods and attributes.

An implementation is an ordinary function that runs when compiling, on static and staged
values. It gets a list or dict of fixed structure as a plain copy, any other list as a
`RunTimeList`, and never a union: the evaluator has branched on those. Several may stand for
one name. The first whose parameters fit, and that does not raise `NoOverload`, is used.

Where an algorithm needs run-time control flow, mark it `@from_source` and write plain Python:
the evaluator compiles its source, as it does a user's. The two kinds call each other freely.
"""

import functools
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar, cast

from tensorscript.frontend.staging.stage import stage

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

# By the id of the library's object, which the entry keeps alive.
FUNCTIONS: dict[int, tuple[Any, list[Callable[..., Any]]]] = {}
# By the owner and the name. An owner is a Python class: `torch.Tensor`, `np.ndarray`,
# `np.generic`, `list`, `str` and so on. Its subclasses inherit the entry.
METHODS: dict[tuple[Hashable, str], list[Callable[..., Any]]] = {}
ATTRIBUTES: dict[tuple[Hashable, str], Callable[[Any], Any]] = {}
# What assigning one of those attributes does. It takes the owner and the value.
SETTERS: dict[tuple[Hashable, str], Callable[[Any, Any], None]] = {}
# What stands in for `function(*items)` where the number of items comes at run time.
SPREAD: dict[int, Callable[..., Any]] = {}
# Library functions without effects, which simply run when all their arguments are static.
PURE: dict[int, Any] = {}
# More of those, which run only on plain data, and also on constant arrays. See `calls.folding`.
FOLDABLE: dict[int, Any] = {}
# By the name of NumPy's function or method, bare or whole: its stand-ins for compound dtypes.
FOR_COMPOUNDS: dict[str, list[Callable[..., Any]]] = {}


class SourceStandIn:
    """A function whose source the evaluator compiles, also when library code calls it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self, *args, **kwargs)


def from_source(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], SourceStandIn(function))


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call anything as the program would: a library function, or one that the user passed."""
    return stage().host.call(function, args, kwargs)


def implements(*targets: Any) -> Callable[[F], F]:
    """Stand in for these functions, classes or bound methods of a library."""

    def register(function: F) -> F:
        for target in targets:
            FUNCTIONS.setdefault(id(target), (target, []))[1].append(function)
        return function

    return register


def method(owners: type | tuple[type, ...], *names: str) -> Callable[[F], F]:
    """Stand in for methods. An operator is its special method, which may give NotImplemented."""

    def register(function: F) -> F:
        for owner in owners if isinstance(owners, tuple) else (owners,):
            for name in names:
                METHODS.setdefault((owner, name), []).append(function)
        return function

    return register


def attribute(owners: type | tuple[type, ...], *names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for owner in owners if isinstance(owners, tuple) else (owners,):
            for name in names:
                ATTRIBUTES[owner, name] = function
        return function

    return register


def setter(owner: type, name: str) -> Callable[[F], F]:
    """Stand in for assigning an attribute that has a stand-in."""

    def register(function: F) -> F:
        SETTERS[owner, name] = function
        return function

    return register


def spread(target: Any) -> Callable[[F], F]:
    """Stand in for a built-in whose positional arguments come as one run-time list."""

    def register(function: F) -> F:
        SPREAD[id(target)] = function
        return function

    return register


def pure(*targets: Any) -> None:
    """Let these run when compiling, if no argument is staged. Their results are constants."""
    PURE.update({id(target): target for target in targets})


def foldable(*modules: ModuleType) -> None:
    """Let each public function of these modules run when compiling, on constant data."""
    for module in modules:
        public = (getattr(module, name, None) for name in module.__all__ if name in vars(module))
        FOLDABLE.update({id(it): it for it in public if callable(it) and not isinstance(it, type)})


def for_compounds(*names: str) -> Callable[[F], F]:
    """Stand in for NumPy's functions and methods on structured arrays, dates and durations."""

    def register(function: F) -> F:
        for name in names:
            FOR_COMPOUNDS.setdefault(name, []).append(function)
        return function

    return register


def raw(function: F) -> F:
    """Pass this implementation the evaluator's own values: heap objects and unions."""
    vars(function)["takes_raw_values"] = True
    return function
