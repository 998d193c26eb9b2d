"""Einstein summation, as matrix products of two operands at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import diagonal
from tensorscript.frontend.lib.algorithms.basics import known_as
from tensorscript.frontend.lib.algorithms.contraction_orders import Order, in_best_order
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import size_product
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes


@dataclass(frozen=True, eq=False)
class _Term:
    tensor: Tensor
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        return prims.permute(self.tensor, [self.labels.index(label) for label in labels])

    def summed_to(self, wanted: set[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        if not axes:
            return self
        kept = [label for label in self.labels if label in wanted]
        return _Term(prims.reduce(self.tensor, "add", axes), kept)


def _labels(text: str, rank: int, error: type[Exception]) -> list[str]:
    """The axes under an ellipsis are numbered from its end, so that they broadcast."""
    head, dots, rest = text.partition("...")
    hidden = rank - len(head + rest)
    if not all(map(str.isalpha, head + rest)) or hidden < 0 or (hidden and not dots):
        raise Raises(error, "the subscripts '{}' do not fit {} dimensions", text, rank)
    return [*head, *map(str, reversed(range(hidden))), *rest]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    error = operands[0].shape_error
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise Raises(error, "the subscripts name {} operands, not {}", len(texts), len(operands))
    inputs = [_labels(text, x.ndim, error) for text, x in zip(texts, operands, strict=True)]
    used = [label for labels in inputs for label in labels]
    hidden = len({label for label in used if label.isdigit()})
    if not arrow:
        right = "..." + "".join(sorted(a for a in used if a.isalpha() and used.count(a) == 1))
    if hidden and "..." not in right and operands[0].kind != "torch":
        raise Raises(error, "the output has no '...' for the broadcast dimensions")
    output = _labels(right, len(right) + (hidden - 3 if "..." in right else 0), error)
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise Raises(error, "each output subscript must appear once, and in an input")
    return inputs, output


def _without_repeats(x: Tensor, labels: list[str]) -> _Term:
    while (label := next((a for a in labels if labels.count(a) > 1), None)) is not None:
        first = labels.index(label)
        second = labels.index(label, first + 1)
        check(x.shape[first] == x.shape[second], x.shape_error, "the sizes of '{}' differ", label)
        x = diagonal(x, 0, first, second)
        labels = [*(a for axis, a in enumerate(labels) if axis not in (first, second)), label]
    return _Term(x, labels)


def _contract(a: _Term, b: _Term, wanted: set[str], sizes: dict[str, Any]) -> _Term:
    a, b = a.summed_to(wanted | set(b.labels)), b.summed_to(wanted | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [s for s in shared if s in wanted], [s for s in shared if s not in wanted]
    rows, columns = ([s for s in term.labels if s not in shared] for term in (a, b))

    def grouped(term: _Term, *groups: list[str]) -> Tensor:
        merged = [size_product(sizes[label] for label in group) for group in groups]
        arranged = term.arranged([*batch, *groups[0], *groups[1]])
        return prims.regroup(arranged, [*(sizes[label] for label in batch), *merged])

    labels = [*batch, *rows, *columns]
    if not (inner and (rows or columns)):
        product = _aligned(a, [*labels, *inner]) * _aligned(b, [*labels, *inner])
        return _Term(product, [*labels, *inner]).summed_to(set(labels))
    product = prims.matmul(grouped(a, rows, inner), grouped(b, inner, columns))
    return _Term(prims.regroup(product, [sizes[label] for label in labels]), labels)


def _aligned(term: _Term, labels: Sequence[str]) -> Tensor:
    x = term.arranged([label for label in labels if label in term.labels])
    for axis, label in enumerate(labels):
        if label not in term.labels:
            x = prims.unsqueeze(x, axis)
    return x


def summed_sizes(equation: str, operands: Sequence[Tensor]) -> list[list[Any]]:
    """For each label that is summed over, its size in each operand, or 1 where it is absent."""
    inputs, output = _parse(equation, operands)
    sizes = [dict(zip(it, x.shape, strict=True)) for it, x in zip(inputs, operands, strict=True)]
    summed = dict.fromkeys(label for labels in inputs for label in labels if label not in output)
    return [[known.get(label, 1) for known in sizes] for label in summed]


def einsum(equation: str, operands: Sequence[Tensor], *, optimize: bool | None = None) -> Tensor:
    """Sum the products. One operand that is only rearranged gives a view.

    With `optimize` None they are taken from left to right. Otherwise the sizes choose the order,
    and if it is true, so do those that are known only at run time.
    """
    inputs, output = _parse(equation, operands)
    terms = [_without_repeats(x, labels) for x, labels in zip(operands, inputs, strict=True)]
    sizes: dict[str, Any] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            both = [[sizes.get(label, 1)], [size]]
            (sizes[label],) = broadcast_shapes(both, term.tensor.shape_error)
    terms = [
        _Term(prims.expand(term.tensor, [sizes[label] for label in term.labels]), term.labels)
        for term in terms
    ]
    if optimize is not None and len(terms) > 2:
        return _in_best_order(terms, output, sizes, at_run_time=optimize)
    result, *rest = terms
    for done, term in enumerate(rest, 1):
        wanted = set(output).union(*(later.labels for later in rest[done:]))
        result = _contract(result, term, wanted, sizes)
    return result.summed_to(set(output)).arranged(output)


def _in_best_order(
    terms: Sequence[_Term], output: list[str], sizes: dict[str, Any], *, at_run_time: bool
) -> Tensor:
    def contract(order: Order) -> Tensor:
        left = list(terms)
        for first, second, _, kept in order:
            left[first] = _contract(left[first], left.pop(second), set(kept), sizes)
        found = left[0].arranged(output)
        return found if left[0].labels == output else prims.copy(found)

    labels = [frozenset(term.labels) for term in terms]
    found = in_best_order(labels, frozenset(output), sizes, contract, at_run_time=at_run_time)
    return known_as(found, [sizes[label] for label in output])


def chain_product(factors: Sequence[Tensor]) -> Tensor:
    """The product of three or more matrices, in the cheapest order. Each end may be a vector."""
    ends = [[str(at), str(at + 1)] for at in range(len(factors))]
    ends[0], ends[-1] = ends[0][2 - factors[0].ndim :], ends[-1][: factors[-1].ndim]
    terms, sizes = [], dict[str, Any]()
    for x, labels in zip(factors, ends, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            check(known == size, x.shape_error, "the inner sizes {} and {} differ", known, size)
        terms.append(_Term(known_as(x, [sizes[label] for label in labels]), labels))
    return _in_best_order(terms, [*ends[0][:-1], *ends[-1][1:]], sizes, at_run_time=True)


def tensordot(a: Tensor, b: Tensor, left: Sequence[int], right: Sequence[int]) -> Tensor:
    """Sum the products over pairs of axes."""
    if len(left) != len(right):
        raise Raises(a.shape_error, "the two lists of axes have different lengths")
    first, second = [f"a{axis}" for axis in range(a.ndim)], [f"b{axis}" for axis in range(b.ndim)]
    for mine, other in zip(left, right, strict=True):
        mine, other = prims.axis_in(mine, a.ndim), prims.axis_in(other, b.ndim)
        check(a.shape[mine] == b.shape[other], a.shape_error, "the summed sizes differ")
        second[other] = first[mine]
    sizes = dict(zip([*second, *first], [*b.shape, *a.shape], strict=True))
    b = known_as(b, [sizes[label] for label in second])
    return _contract(_Term(a, first), _Term(b, second), set(first) ^ set(second), sizes).tensor
