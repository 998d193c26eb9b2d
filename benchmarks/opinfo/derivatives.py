"""Differentiates a sample across a compiled call, and compares the gradients with PyTorch's."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from opinfo.judging import comparable
from opinfo.samples import Sample, as_program

import tensorscript as ts

BACKENDS: dict[str, Callable[..., Any]] = {"interpreter": ts.script, "native": ts.jit}
# The values that replace a sample's own, to reach what random ones miss.
POOLS = {
    "kinks": (0.0, 0.0, 0.0, 1.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, 6.0),
    "limits": (math.nan, math.inf, -math.inf, 800.0, -800.0, 0.0, *[0.75, -0.25, 1.5] * 2),
}
TOLERANCES = {torch.float64: 1e-5, torch.complex128: 1e-5}


def _is_inexact(value: Any) -> bool:
    return torch.is_tensor(value) and (value.is_floating_point() or value.is_complex())


def _pulled(outputs: Sequence[Any], variables: Sequence[Any], again: bool) -> Sequence[Any]:
    """The gradients for random cotangents, each of which depends only on its output's place."""
    pairs = []
    for place, output in enumerate(outputs):
        if _is_inexact(output) and output.requires_grad:
            generator = torch.Generator().manual_seed(place)
            seed = torch.randn(output.shape, dtype=output.dtype, generator=generator)
            pairs.append((output, seed))
    if not pairs:
        return [torch.zeros_like(it) for it in variables]
    ends, seeds = zip(*pairs, strict=True)
    found = torch.autograd.grad(ends, variables, seeds, create_graph=again, materialize_grads=True)
    return [it.to_dense() for it in found]


@dataclass(frozen=True)
class Problem:
    """A sample's program, and the places of the arguments to differentiate by."""

    name: str
    program: Callable[..., Any]
    places: Sequence[int]
    order: int

    def parameters(self) -> list[torch.Tensor]:
        function = self.program.__globals__["function"]
        return list(function.parameters()) if isinstance(function, torch.nn.Module) else []

    def solve(self, run: Callable[..., Any], tensors: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The results of `run`, and their derivatives."""
        tensors = copy.deepcopy(tensors)
        variables = [tensors[place].requires_grad_() for place in self.places] + self.parameters()
        found = results = comparable(self.name, run(*tensors))
        for left in reversed(range(self.order)):
            found = list(_pulled(found, variables, again=left > 0))
        return results, found

    def results(self, tensors: Sequence[Any]) -> list[Any]:
        """PyTorch's floating-point results, if it raises nothing in differentiating them."""
        try:
            return list(filter(_is_inexact, self.solve(self.program, tensors)[0]))
        except Exception:
            return []


def _problem(name: str, sample: Sample, order: int) -> tuple[Problem, list[Any]]:
    """It has every argument that PyTorch can differentiate by."""
    program, tensors = as_program(sample)
    places = [place for place, tensor in enumerate(tensors) if _is_inexact(tensor)]
    if (whole := Problem(name, program, places, order)).results(tensors):
        return whole, tensors
    places = [it for it in places if Problem(name, program, [it], order).results(tensors)]
    return Problem(name, program, places, order), tensors


def _drawn(tensors: Sequence[Any], places: Sequence[int], pool: Sequence[float]) -> list[Any]:
    found, generator = copy.deepcopy(list(tensors)), torch.Generator().manual_seed(0)
    for place in places:
        picks = torch.randint(len(pool), found[place].shape, generator=generator)
        found[place] = torch.empty_like(found[place]).copy_(torch.tensor(pool)[picks])
    return found


def _difference(found: Sequence[Any], wanted: Sequence[Any]) -> str:
    for place, (mine, theirs) in enumerate(zip(found, wanted, strict=True)):
        if not _is_inexact(theirs):
            continue
        if (mine.shape, mine.dtype) != (theirs.shape, theirs.dtype):
            return f"{place} is {mine.dtype} {mine.shape}, not {theirs.dtype} {theirs.shape}"
        tolerance = TOLERANCES.get(theirs.dtype, 2e-3)
        differs = ~torch.isclose(mine, theirs, tolerance, tolerance, equal_nan=True)
        if differs.any():
            pairs = zip(mine[differs].tolist(), theirs[differs].tolist(), strict=True)
            shown = list(dict.fromkeys(f"{a:.4g} for {b:.4g}" for a, b in pairs))[:4]
            return f"{place} differs in {differs.sum()} of {differs.numel()}: {', '.join(shown)}"
    return ""


def _verdict(
    problem: Problem, compiled: Callable[..., Any], tensors: Sequence[Any]
) -> tuple[str, str]:
    wanted = problem.solve(problem.program, tensors)
    try:
        found = problem.solve(compiled, tensors)
    except ts.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    for what, mine, theirs in zip(("result", "gradient"), found, wanted, strict=True):
        if why := _difference(mine, theirs):
            return "wrong", f"{what} {why}"
    return "right", ""


def judge(
    name: str, sample: Sample, backend: str, order: int, pools: Sequence[str]
) -> Iterator[tuple[str, tuple[str, str]]]:
    """A verdict and its reason for the sample's own values, and then for those of each pool.

    The first is under "constants" if PyTorch gives the results no gradient, so neither may we.
    """
    problem, tensors = _problem(name, sample, order)
    results = problem.results(tensors) if problem.places or problem.parameters() else []
    if not results:
        return
    is_constant = not any(it.requires_grad for it in results)
    compiled = BACKENDS[backend](problem.program)
    yield "constants" if is_constant else "samples", (first := _verdict(problem, compiled, tensors))
    for pool in pools if first[0] == "right" and not is_constant else ():
        if problem.results(drawn := _drawn(tensors, problem.places, POOLS[pool])):
            yield pool, _verdict(problem, compiled, drawn)
