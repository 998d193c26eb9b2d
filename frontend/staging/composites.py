"""Names the operations that a well-known function emitted, as a transient composite.

Such a function may loop, write and raise, and the front end's analyses must see all that. So its
operations are emitted as usual and only noted. They move into a composite when the graph is done.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import ParamSpec, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.frontend.staging.numbers import Number, NumberLike
from tensorscript.frontend.staging.stage import Span, stage
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.types import NumberType

P = ParamSpec("P")
T = TypeVar("T")


def named(
    function: str, tensors: Sequence[Tensor], settings: Sequence[NumberLike], body: Callable[[], T]
) -> T:
    """Run `body`, and mark what it emits as the composite `function` of these operands.

    It gives a tensor or a tuple. Nothing is marked if evaluation ends in another block, as it does
    after a check inside a `try`.
    """
    block = stage().builder.block
    before = block.last_op
    result = body()
    first, last = before.next_op if before else block.first_op, block.last_op
    if first and last and stage().builder.block is block:
        if any(isinstance(it, ComplexTensor) for it in tensors):
            function = pairs if (pairs := f"complex_{function}") in ops.COMPOSITES else function
        numbers = [it.value if isinstance(it, Number) else it for it in settings]
        operands = [*_values_in(tuple(tensors)), *numbers]
        stage().spans.append(Span(function, operands, [*_values_in(result)], first, last))
    return result


def composite(function: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """A decorator that marks what each call emits as the composite `function`, as `named` does.

    The parameters must have the names that `ops.COMPOSITES` lists.
    """
    known = ops.COMPOSITES[function]

    def decorate(compute: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(compute)

        @functools.wraps(compute)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            tensors = [bound.arguments[name] for name in known.tensors]
            settings = [bound.arguments[name] for name in known.settings]
            return named(function, tensors, settings, lambda: compute(*args, **kwargs))

        return call

    return decorate


def _values_in(found: object) -> Iterator[SSAValue]:
    if isinstance(found, Tensor):
        yield from (part.value for part in found.parts())
    elif isinstance(found, tuple):
        for item in found:
            yield from _values_in(item)


def enclose_spans(module: ModuleOp) -> None:
    """Make a composite of each span that is in the finished graph."""
    # Backwards, so that a span's operands and ends are not yet inside another composite.
    for span in reversed(stage().spans):
        if module.is_ancestor(span.first) and (inside := _operations_of(span)):
            _enclose(span, inside)


def _operations_of(span: Span) -> list[Operation]:
    found = [span.first]
    while found[-1] is not span.last:
        if (following := found[-1].next_op) is None:
            return []
        found.append(following)
    return found


def _is_cheap(op: Operation) -> bool:
    on_numbers = isinstance(op, ops.ElementwiseOp) and isinstance(op.result.type, NumberType)
    return on_numbers or isinstance(op, ops.DeclaredOp | ops.SizeOp)


def _enclose(span: Span, inside: list[Operation]) -> None:
    body, build = Block(), Builder.before(span.first)
    build.location = span.last.location
    operands = [build.operand(operand) for operand in span.operands]
    if not ops.COMPOSITES[span.function].accepts(operands):
        return
    types = [value.type for value in span.results]
    op = build.insert(ops.CompositeOp.of(operands, types, [Region(body)], function=span.function))
    with build.inside(body):
        end = build.insert(ops.YieldOp.of(span.results, (), ()))
    structure.move_before(inside, end)
    build.anchor = op.next_op
    outer: dict[SSAValue, SSAValue] = dict(zip(span.results, op.results, strict=True))

    def seen_outside(value: SSAValue) -> SSAValue:
        """Later code reuses sizes and constants, which are computed again. All else is a result."""
        if value not in outer and isinstance(maker := value.owner, Operation):
            if maker.parent is not body:
                return value
            if _is_cheap(maker):
                clone = maker.clone({operand: seen_outside(operand) for operand in maker.operands})
                outer[value] = build.insert(clone).results[0]
                clone.location = maker.location
            else:
                structure.add_operands(end, [value])
                outer[value] = structure.add_result(op, value.type)
        return outer.get(value, value)

    for value in (value for inner in inside for value in inner.results):
        for use in [use for use in value.uses if not op.is_ancestor(use.operation)]:
            use.operation.operands[use.index] = seen_outside(value)
