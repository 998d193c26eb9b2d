"""Chooses in which order to multiply several operands, two at a time, for the least work."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.staging.numbers import to_float
from tensorscript.frontend.staging.tensors import Tensor

Labels = frozenset[str]
_USUAL_SIZE = 100  # stands for a size that is known only at run time
_MOST_TRIED = 200
_MOST_VERSIONS = 6


class Step(NamedTuple):
    """The product of two operands, which takes the place of the first."""

    first: int
    second: int
    spanned: Labels
    kept: Labels


Order = tuple[Step, ...]


def _guess(labels: Labels, sizes: Mapping[str, Any]) -> int:
    return math.prod(sizes[it] if isinstance(sizes[it], int) else _USUAL_SIZE for it in labels)


def _orders(terms: Sequence[Labels], output: Labels, sizes: Mapping[str, Any]) -> Iterator[Order]:
    """Those that shrink the operands soonest come first. An outer product is a last resort."""
    if len(terms) == 1:
        yield ()
        return
    pairs, steps = list(itertools.combinations(range(len(terms)), 2)), []
    for i, j in [(i, j) for i, j in pairs if terms[i] & terms[j]] or pairs:
        wanted = output.union(*(it for at, it in enumerate(terms) if at not in (i, j)))
        steps.append(Step(i, j, terms[i] | terms[j], (terms[i] | terms[j]) & wanted))

    def growth(step: Step) -> int:
        return _guess(step.kept, sizes) - sum(_guess(terms[at], sizes) for at in step[:2])

    for step in sorted(steps, key=growth):
        left = list(terms)
        left[step.first] = step.kept
        del left[step.second]
        yield from ((step, *rest) for rest in _orders(left, output, sizes))


def in_best_order(
    terms: Sequence[Labels],
    output: Labels,
    sizes: Mapping[str, Any],
    contract: Callable[[Order], Tensor],
    *,
    at_run_time: bool,
) -> Tensor:
    """`contract` in the cheapest order. `at_run_time`, each likely one has a version."""
    tried = itertools.islice(_orders(terms, output, sizes), _MOST_TRIED)
    ranked = sorted(tried, key=lambda order: sum(_guess(step.spanned, sizes) for step in order))
    # Steps that do not depend on each other may come in any order.
    distinct = {frozenset(step.spanned for step in order): order for order in ranked}
    orders = list(distinct.values())[: _MOST_VERSIONS if at_run_time else 1]
    if len(orders) == 1:
        return contract(orders[0])
    costs = [
        sum(math.prod(to_float(sizes[it]) for it in sorted(step.spanned)) for step in order)
        for order in orders
    ]

    def best_from(at: int) -> Tensor:
        if at == len(orders) - 1:
            return contract(orders[at])
        is_best = functools.reduce(lambda a, b: a & b, (costs[at] <= it for it in costs[at + 1 :]))
        found: Tensor = either(is_best, lambda: contract(orders[at]), lambda: best_from(at + 1))
        return found

    return best_from(0)
