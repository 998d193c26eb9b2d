"""Makes a graph from elsewhere keep the dialect's rules, so that its native code stays in bounds.

Nothing that the graph claims is believed. Each operation gets its preconditions as checks, each
constant size in a type is tested where it is first claimed, and no value is left undefined.
The optimising passes take all of those for granted, so they come first. The result is a valid
graph, which they may optimise again.
"""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import count
from operator import and_, or_

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.suspensions import require_valid_suspensions
from tensorscript.ir.analysis.verify import GraphError, lint
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.graph import ENTRY, Graph, leaf_type
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.untrusted import require_plain_exception, require_plain_signature
from tensorscript.ir.types import INT, ListType, TensorType, compatible, dims_of
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.hardening.numbers import Term, equal
from tensorscript.passes.hardening.preconditions import Checker
from tensorscript.passes.legalize.inline import inline_composites, inline_forks
from tensorscript.passes.rewriter import knows_as_much

_MADE_NAME = re.compile(r"^folded\.|\.packed\.|^<")


def harden(graph: Graph) -> None:
    """Change the graph in place, unless it is trusted. A valid one gives the same results."""
    if graph.is_trusted:
        return
    require_plain_signature(graph.schema)
    require_plain_exceptions(graph)
    # Their bodies need not do what a back end assumes of them.
    inline_composites(graph)
    inline_forks(graph)
    lint(graph.module)
    require_valid_suspensions(graph)
    _rename_weights(graph)
    _Hardener(graph).run()
    remove_dead_code(graph)
    graph.is_trusted = True


def require_plain_exceptions(graph: Graph) -> None:
    for op in graph.module.walk():
        if isinstance(op, ops.CheckOp):
            require_plain_exception(op.error.data, op.message.data)


def _rename_weights(graph: Graph) -> None:
    """No weight may take the name of a constant that the compiler makes."""
    weights = [op for op in graph.module.walk() if isinstance(op, ops.WeightOp)]
    taken = {*graph.weights, *(op.key.data for op in weights)}
    free = (name for number in count() if (name := f"weight{number}") not in taken)
    names = {key: next(free) for key in graph.weights if _MADE_NAME.search(key)}
    graph.weights = {names.get(key, key): values for key, values in graph.weights.items()}
    for op in weights:
        op.key = StringAttr(names.get(op.key.data, op.key.data))


def _unsized(found: Attribute) -> Attribute:
    if isinstance(found, ListType):
        return ListType(_unsized(found.item))
    return found.with_dims([None] * found.rank) if isinstance(found, TensorType) else found


def _unnamed(found: TensorType) -> TensorType:
    """A name claims that two sizes are equal."""
    return found.with_dims([dim if isinstance(dim, int) else None for dim in found.dims])


def _values(module: Operation) -> Iterator[SSAValue]:
    for op in module.walk():
        yield from op.results
        yield from (value for region in op.regions for value in region.block.args)


def _types_of(leaves: Sequence[specs.Spec], values: Sequence[SSAValue]) -> list[Attribute]:
    types = list(map(leaf_type, leaves))
    if len(types) != len(values) or not all(map(compatible, types, (v.type for v in values))):
        raise GraphError("the signature does not fit the types of @main")
    return types


class _Hardener:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._checker = graph, Checker(Builder(graph.block))
        schema = graph.schema
        self._given = _types_of(schema.input_leaves, graph.inputs)
        self._returned = _types_of(schema.result.leaves, graph.outputs)
        inputs = [*(parameter.spec for parameter in schema.parameters), schema.state]
        # The caller passes the other options of a union as undefined, inside lists too.
        self._has_unions = any(isinstance(p, specs.Union) for it in inputs for p in specs.walk(it))

    def run(self) -> None:
        graph = self._graph
        # One list may go by several types, so none of them says how large its items are.
        for value in _values(graph.module):
            if isinstance(value.type, ListType):
                structure.set_type(value, _unsized(value.type))
            elif isinstance(value.type, TensorType):
                structure.set_type(value, _unnamed(value.type))
        # A back end keeps notes of its own there, and an unfilled tensor would show old memory.
        for op in (*graph.find_all(ops.CheckOp.name), *graph.find_all(ops.FullOp.name)):
            op.attributes.clear()
        # The entry is first, since calls of it need the true types of its arguments.
        for name in sorted(graph.functions, key=lambda name: name != ENTRY):
            self._block(graph.functions[name].body.block)
        for function in graph.functions.values():
            structure.update_function_type(function)

    def _block(self, block: Block) -> None:
        checker, body = self._checker, list(block.ops)
        with checker.scope():
            checker.build = Builder.before(body[0])
            if block is self._graph.block:
                absent = may_be_absent(self._graph)
                for value, given in zip(block.args, self._given, strict=True):
                    true_type = _unsized(given) if value in absent else given
                    self._receive(value, true_type, self._has_unions)
            else:
                for value in block.args:
                    self._receive(value, value.type)
            for op in body:
                checker.build = Builder.before(op)
                self._operation(op)

    def _operation(self, op: Operation) -> None:
        checker = self._checker
        if isinstance(op, ops.YieldOp | ReturnOp):
            self._pass_on(op, self._wanted_by(op))
            return
        if isinstance(op, ops.UndefinedOp):
            stand_in = self._stand_in(op.result.type)
            checker.shapes[stand_in] = checker.measured(stand_in)
            op.result.replace_all_uses_with(stand_in)
            return
        true_types = list(op.result_types)
        if isinstance(op, ops.CallOp):
            self._pass_on(op, op.function().body.block.arg_types)
            true_types = list(op.function().function_type.outputs)
        elif isinstance(op, ops.LoopOp):
            true_types = list(op.body.block.arg_types[1:])
            self._pass_on(op, [op.trips.type, op.go.type, *true_types])
        elif isinstance(op, ops.SuspendOp):
            self._suspension(op)
            return
        elif not isinstance(op, ops.IfOp):
            shape = checker.check(op)
            if isinstance(op, ops.GetOp) or None in shape:
                true_types = [_unsized(op.result_types[0])]
            elif shape:
                self._claim(op.results[0], [size for size in shape if size is not None])
                return
        for region in op.regions:
            self._block(region.block)
        checker.build.anchor = op.next_op
        for result, true_type in zip(op.results, true_types, strict=True):
            self._receive(result, true_type, self._has_unions and isinstance(op, ops.GetOp))

    def _suspension(self, op: ops.SuspendOp) -> None:
        """An item is checked as a result is, and what is sent as an argument is."""
        stream = self._graph.schema.result
        assert isinstance(stream, specs.Stream)
        self._pass_on(op, [INT, *map(leaf_type, stream.item.leaves)][: len(op.operands)])
        self._checker.build.anchor = op.next_op
        for result, leaf in zip(op.results, (specs.BOOL, *stream.sent.leaves), strict=True):
            self._receive(result, _unsized(leaf_type(leaf)), True)

    def _wanted_by(self, end: Operation) -> Sequence[Attribute]:
        parent = end.parent_op()
        if isinstance(parent, ops.LoopOp):
            return [parent.go.type, *parent.body.block.arg_types[1:]]
        if isinstance(parent, ops.IfOp):
            return parent.result_types
        if parent is self._graph.entry:
            self._pass_on(end, self._returned)
        assert end.parent is not None
        return structure.expected_types(end.parent)

    def _claim(self, result: SSAValue, shape: Sequence[Term]) -> None:
        pairs = list(zip(dims_of(result), shape, strict=True))
        self._checker.size(*(equal(dim, size) for dim, size in pairs if isinstance(dim, int)))
        self._checker.shapes[result] = [d if isinstance(d, int) else size for d, size in pairs]

    def _pass_on(self, op: Operation, wanted: Sequence[Attribute]) -> None:
        op.operands = list(map(self._narrowed, op.operands, wanted))

    def _receive(self, value: SSAValue, true_type: Attribute, may_be_absent: bool = False) -> None:
        """Give the users of a value one that has the type that they were promised."""
        claimed, uses = value.type, list(value.uses)
        if isinstance(claimed, ListType):
            proven = self._present(value) if may_be_absent else value
        else:
            if not knows_as_much(true_type, claimed):
                structure.set_type(value, true_type)
            self._checker.shapes[value] = self._checker.measured(value)
            proven = self._narrowed(value, claimed)
        for use in uses:
            if not isinstance(use.operation, ops.MemoryQueryOp) or use.index:
                use.operation.operands[use.index] = proven

    def _narrowed(self, value: SSAValue, wanted: Attribute) -> SSAValue:
        """The value with this type. An empty one may stand for an undefined one, of any sizes."""
        if not isinstance(wanted, TensorType) or knows_as_much(value.type, wanted):
            return value
        checker, sizes = self._checker, self._checker.dims(value)
        pairs = zip(wanted.dims, sizes, strict=True)
        fits = reduce(and_, (equal(dim, size) for dim, size in pairs if isinstance(dim, int)))
        is_empty = reduce(or_, (equal(size, 0) for size in sizes))
        checker.require(fits | is_empty, "ValueError", "a tensor lacks the sizes of its type")
        dims = zip(wanted.dims, dims_of(value), strict=True)
        merged = wanted.with_dims([new if isinstance(new, int) else old for new, old in dims])
        return self._chosen(checker.operand(fits), value, merged)

    def _present(self, items: SSAValue) -> SSAValue:
        build = self._checker.build
        is_absent = build.value(ops.SameListOp, items, build.undefined(items.type))
        return self._chosen(build.value(ops.NotOp, is_absent), items, items.type)

    def _chosen(self, is_usable: SSAValue, value: SSAValue, found: Attribute) -> SSAValue:
        checker, build = self._checker, self._checker.build
        with build.inside(Block()) as usable:
            build.add(ops.YieldOp, value)
        with build.inside(Block()) as otherwise, checker.scope():
            build.add(ops.YieldOp, self._stand_in(found))
        (chosen,) = build.add(ops.IfOp, is_usable, types=[found], blocks=[usable, otherwise])
        checker.shapes[chosen] = checker.measured(chosen)
        return chosen

    def _stand_in(self, found: Attribute) -> SSAValue:
        """Zeros or an empty list, in place of an undefined value."""
        build = self._checker.build
        if isinstance(found, ListType):
            return build.add(ops.ListOp, types=[found])[0]
        if not isinstance(found, TensorType):
            return build.undefined(found)
        sizes = [dim if isinstance(dim, int) else 0 for dim in found.dims]
        self._checker.volume(sizes)
        return build.add(ops.FullOp, 0, *map(self._checker.operand, sizes), types=[found])[0]
