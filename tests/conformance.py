"""Compares a compiled program with plain Python, which is the oracle.

A case lists its calls. The first two are the examples that it is compiled from, and the
others take branches and trip counts that those did not.
"""

import copy
import dataclasses
import enum
import importlib
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from case import CASES, Case

REACHES = ("interpreter", "native", "onnx")


def cases_reaching(reach: str, folder: str = "programs") -> list[Case]:
    """`programs` has one case for each feature, and `project_programs` whole algorithms."""
    for file in sorted(Path(__file__).with_name(folder).glob("*.py")):
        importlib.import_module(f"{folder}.{file.stem}")
    found = [case for case in CASES if case.name.startswith(f"{folder}.")]
    return [case for case in found if REACHES.index(case.reach) >= REACHES.index(reach)]


def seeded(make: Callable[[], Any]) -> Any:
    torch.manual_seed(0)
    np.random.seed(0)
    return make()


def assert_same(got, want):
    """The same classes, structure, dtypes and shapes, and numbers that are equal or close."""
    assert type(got) is type(want) or isinstance(want, torch.nn.Parameter), (got, want)
    if isinstance(want, torch.Tensor) and want.is_sparse:
        assert got.is_sparse
        assert_same(got.to_dense(), want.to_dense())
    elif isinstance(want, torch.Tensor):
        assert_same(got.detach().numpy(), want.detach().numpy())
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        rtol, atol = (1e-4, 1e-5) if want.dtype.kind in "fc" else (0, 0)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (got, want)
        assert np.allclose(got, want, rtol, atol, True) if rtol else (got == want).all(), (
            got,
            want,
        )
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, enum.Enum | type) or callable(want):
        assert got is want
    elif dataclasses.is_dataclass(want) and not hasattr(want, "__dict__"):
        assert_same(dataclasses.astuple(got), dataclasses.astuple(want))
    elif hasattr(want, "__dict__"):
        assert_same(dict(sorted(vars(got).items())), dict(sorted(vars(want).items())))
    else:
        assert got == want


def _is_the_programs_own(error: Exception) -> bool:
    """A library's messages may be worded differently, but a `raise` keeps its own."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return Path(__file__).parent in Path(last.filename).parents and last.line.startswith(
        ("raise ", "assert ")
    )


def _public_class(error: Exception) -> type:
    """NumPy raises classes of a private module, which no program can name."""
    return next(cls for cls in type(error).__mro__ if "._" not in cls.__module__)


def assert_same_call(reference, compiled, plain_args, args):
    """Results, exceptions and what happened to the arguments must all agree."""
    try:
        want = copy.deepcopy(reference(*plain_args))
    except Exception as expected:
        try:
            compiled(*args)
        except _public_class(expected) as error:
            if _is_the_programs_own(expected):
                assert_same(error.args, expected.args)
        else:
            raise AssertionError(
                f"Python raises {expected!r}, but compiled code returned"
            ) from None
    else:
        assert_same(compiled(*args), want)
    assert_same(args, plain_args)


def check(case: Case, build: Callable[[Any, list[tuple]], Callable[..., Any]]) -> None:
    """`build(program, examples)` gives the callable to compare on each of the case's calls."""
    with torch.no_grad(), np.errstate(all="ignore"):
        reference = seeded(case.build)
        compiled = build(seeded(case.build), seeded(case.calls)[:2])
        for plain_args, args in zip(seeded(case.calls), seeded(case.calls), strict=True):
            assert_same_call(reference, compiled, plain_args, args)
