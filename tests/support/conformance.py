"""Compares a compiled program with plain Python, which is the oracle.

A case lists its calls. The first two are the examples that it is compiled from, and the
others take branches and trip counts that those did not.
"""

import copy
import dataclasses
import enum
import functools
import importlib
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from case import CASES, Case

TESTS = Path(__file__).parents[1]
REACHES = ("interpreter", "native", "onnx")


def cases_reaching(reach: str, folder: str = "programs") -> list[Case]:
    """`programs` has one case for each feature, and `programs.applications` whole ones."""
    for file in sorted(TESTS.joinpath(*folder.split(".")).glob("*.py")):
        importlib.import_module(f"{folder}.{file.stem}")
    found = [case for case in CASES if case.source.__module__.rpartition(".")[0] == folder]
    return [case for case in found if REACHES.index(case.reach) >= REACHES.index(reach)]


def seeded(make: Callable[[], Any]) -> Any:
    torch.default_generator.manual_seed(0)  # `torch.manual_seed` formats a traceback
    np.random.seed(0)
    return make()


def assert_same(got, want, *, exact_floats=False):
    """The same classes, structure, dtypes and shapes, and numbers that are equal or close.

    With `exact_floats`, Python's own floats must be equal to the last bit, and zeros in sign.
    """
    same = functools.partial(assert_same, exact_floats=exact_floats)
    assert type(got) is type(want) or isinstance(want, torch.nn.Parameter), (got, want)
    if isinstance(want, torch.Tensor) and want.is_sparse:
        assert got.is_sparse
        same(got.to_dense(), want.to_dense())
    elif isinstance(want, torch.Tensor):
        same(got.detach().numpy(), want.detach().numpy())
    elif exact_floats and type(want) in (float, complex):
        assert repr(got) == repr(want)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        rtol, atol = (1e-4, 1e-5) if want.dtype.kind in "fc" else (0, 0)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (got, want)
        assert np.allclose(got, want, rtol, atol, True) if rtol else (got == want).all(), (
            got,
            want,
        )
    elif isinstance(want, np.random.Generator):
        same(got.bit_generator.state, want.bit_generator.state)
    elif isinstance(want, dict):
        same(list(got.items()), list(want.items()))
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want, strict=True):
            same(*pair)
    elif isinstance(want, enum.Enum | type) or callable(want):
        assert got is want
    elif dataclasses.is_dataclass(want) and not hasattr(want, "__dict__"):
        same(dataclasses.astuple(got), dataclasses.astuple(want))
    elif hasattr(want, "__dict__"):
        same(dict(sorted(vars(got).items())), dict(sorted(vars(want).items())))
    else:
        assert got == want


def _names_used(program) -> set[str]:
    """The global and attribute names in its code, and in that of the helpers beside it."""
    names, seen = set(), set()
    first = program if inspect.isroutine(program) else type(program)
    pending = [(first, {})]
    while pending:
        item, scope = pending.pop()
        item = getattr(item, "__func__", getattr(item, "fget", item))
        is_beside = getattr(item, "__module__", None) == first.__module__
        if id(item) in seen or not (is_beside or inspect.iscode(item)):
            continue
        seen.add(id(item))
        if inspect.iscode(item):
            names.update(item.co_names)
            pending += [(part, scope) for part in (*item.co_consts, *map(scope.get, item.co_names))]
        elif inspect.isfunction(item):
            held = inspect.getclosurevars(item).nonlocals.values()
            pending += [(part, item.__globals__) for part in (item.__code__, *held)]
        elif inspect.isclass(item):
            pending += [(part, scope) for part in (*vars(item).values(), *item.__bases__)]
    return names


def _holds_tensors(value) -> bool:
    if isinstance(value, torch.Tensor | torch.nn.Module | np.ndarray | np.generic):
        return True
    if isinstance(value, tuple | list | dict):
        return any(map(_holds_tensors, value.values() if isinstance(value, dict) else value))
    return dataclasses.is_dataclass(value) and _holds_tensors(getattr(value, "__dict__", ()))


def _may_read_tensors(program, args) -> bool:
    """Whether its Python floats may come from tensors, and so have only a tensor's accuracy."""
    names = _names_used(program)
    has_tensors = names & {"np", "torch"} or _holds_tensors((program, args))
    return bool(has_tensors and names & {"item", "tolist", "float", "complex", "math"})


def _is_the_programs_own(error: Exception) -> bool:
    """A library's messages may be worded differently, but a `raise` keeps its own."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return TESTS in Path(last.filename).parents and last.line.startswith(("raise ", "assert "))


def _public_class(error: Exception) -> type:
    """NumPy raises classes of a private module, which no program can name."""
    return next(cls for cls in type(error).__mro__ if "._" not in cls.__module__)


def assert_same_call(reference, compiled, plain_args, args):
    """Results, exceptions and what happened to the arguments must all agree."""
    same = functools.partial(assert_same, exact_floats=not _may_read_tensors(reference, args))
    try:
        want = copy.deepcopy(reference(*plain_args))
    except Exception as expected:
        try:
            compiled(*args)
        except _public_class(expected) as error:
            if _is_the_programs_own(expected):
                same(error.args, expected.args)
        else:
            raise AssertionError(
                f"Python raises {expected!r}, but compiled code returned"
            ) from None
    else:
        same(compiled(*args), want)
    same(args, plain_args)


def check(case: Case, build: Callable[[Any, list[tuple]], Callable[..., Any]]) -> None:
    """`build(program, examples)` gives the callable to compare on each of the case's calls."""
    with torch.no_grad(), np.errstate(all="ignore"):
        reference = seeded(case.build)
        compiled = build(seeded(case.build), seeded(case.calls)[:2])
        for plain_args, args in zip(seeded(case.calls), seeded(case.calls), strict=True):
            assert_same_call(reference, compiled, plain_args, args)
