"""Edits for people who write passes. One that would break the graph raises and changes nothing."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.motion import obstacle
from tensorscript.ir.analysis.verify import GraphError, verify_operation
from tensorscript.ir.builder import Builder, Operand, loop_body
from tensorscript.ir.dialect import OPERATIONS
from tensorscript.ir.edit import boundary, structure
from tensorscript.ir.graph import ENTRY, CallableGraph, Graph
from tensorscript.ir.signature.inference import tensor_spec
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.text.info import schema_of
from tensorscript.ir.types import BOOL, compatible
from tensorscript.passes.canonical.folding import add_constant
from tensorscript.passes.legalize.inline import clone_body
from tensorscript.passes.rewriter import can_stand_for, knows_as_much, size_conflict


class EditableGraph(CallableGraph):
    """A graph with methods that change it, and that refuse to leave it invalid.

    New operations go at the insertion point, which at first is the end of the entry.
    """

    _anchor: Operation | None = None

    @contextmanager
    def inserting_before(self, node: Operation) -> Iterator[None]:
        """A `with` block in which new operations go before `node`, and take its source location."""
        self._require_member(node)
        outer, self._anchor = self._anchor, node
        try:
            yield
        finally:
            self._anchor = outer

    def inserting_after(self, node: Operation) -> AbstractContextManager[None]:
        if node.next_op is None:
            raise GraphError("nothing can follow it", node)
        return self.inserting_before(node.next_op)

    def inserting_in(self, block: Block) -> AbstractContextManager[None]:
        """A `with` block in which new operations go at the end of `block`."""
        return self.inserting_before(structure.terminator(block))

    @contextmanager
    def _building(self) -> Iterator[Builder]:
        """What is built reaches the graph only if all of it is valid."""
        anchor, scratch = self._anchor or structure.terminator(self.block), Block()
        self._require_member(anchor)
        try:
            yield Builder(scratch, anchor.location)
            for op in scratch.walk():
                for operand in op.operands:
                    if not scratch.is_ancestor(operand.owner):
                        self._require_visible(operand, anchor)
                # A call's rules look for its function, which the scratch block does not have.
                if not isinstance(op, ops.CallOp):
                    verify_operation(op)
        except BaseException:
            scratch.drop_all_references()
            raise
        structure.move_before(list(scratch.ops), anchor)

    def insert(
        self,
        name: str,
        *operands: Operand,
        types: Sequence[Attribute] | None = None,
        **settings: Any,
    ) -> Operation:
        """Add an operation such as "ts.add". A Python number stands for a constant.

        The result's type is inferred, with `dtype=` where the operands imply none.
        """
        cls = _operation_class(name)
        with self._building() as build:
            values = [_operand(build, operand) for operand in operands]
            dtype, kind = settings.pop("dtype", None), settings.pop("kind", None)
            inferred = types is None and issubclass(cls, ops.ValueOp)
            try:
                op = build.insert(cls.of(values, types or [BOOL] * inferred, (), **settings))
                cls.get_irdl_definition().verify(op)
                if inferred and isinstance(op, ops.ValueOp):
                    structure.set_type(op.result, op.infer_type(dtype, kind))
            except Exception as error:  # the rules assume operands of the right kinds
                raise GraphError(f"the arguments do not fit {schema_of(cls)}: {error}") from None
        return op

    def insert_constant(self, value: Any) -> SSAValue:
        """Add a constant: a number, or a copy of a tensor or array. Nothing may write it."""
        spec = tensor_spec(value)
        with self._building() as build:
            if spec is None:
                return _operand(build, value)
            array = np.asarray(value.detach() if is_torch_tensor(value) else value)
            return add_constant(build, self, array, spec.kind)

    def insert_clone(
        self, node: Operation, replacing: Mapping[SSAValue, SSAValue] | None = None
    ) -> Operation:
        """Add a copy of one of this graph's operations, with its regions and other operands."""
        self._require_member(node)
        if not isinstance(node, ops.Op) or node.has_trait(IsTerminator):
            raise GraphError("it cannot be cloned", node)
        for old, new in (replacing or {}).items():
            _require_substitute(old.type, new)
        with self._building() as build:
            clone = build.insert(node.clone(dict(replacing or {})))
            clone.location = node.location
        return clone

    def insert_graph(self, other: Graph, *inputs: SSAValue) -> list[SSAValue]:
        """Inline another graph, given one value for each of its inputs, and give its outputs."""
        if len(inputs) != len(other.inputs):
            raise GraphError(f"the graph takes {len(other.inputs)} inputs, not {len(inputs)}")
        for parameter, value in zip(other.inputs, inputs, strict=True):
            if not (
                compatible(value.type, parameter.type) and can_stand_for(value, parameter.type)
            ):
                raise GraphError(f"the graph takes {parameter.type}, not {value.type}")
        other = other.copy()
        _avoid_names(other, self)
        with self._building() as build:
            outputs = clone_body(other.block, inputs, build)
        helpers = [function for name, function in other.functions.items() if name != ENTRY]
        structure.move_before(helpers, self.entry)
        self.weights.update(other.weights)
        self.callbacks.update(other.callbacks)
        return outputs

    def insert_if(self, condition: SSAValue, types: Sequence[Attribute] = ()) -> ops.IfOp:
        """Add a branch with two new blocks. They give undefined values until `set_yield`."""
        blocks = [Block(), Block()]
        with self._building() as build:
            for block in blocks:
                with build.inside(block):
                    build.add(ops.YieldOp, *map(build.undefined, types))
            regions = [Region(block) for block in blocks]
            return build.insert(ops.IfOp.of([_operand(build, condition)], types, regions))

    def insert_loop(self, trips: Operand, *carried: SSAValue) -> ops.LoopOp:
        """Add a loop with a new body, which carries its values unchanged until `set_yield`."""
        types = [value.type for value in carried]
        body = loop_body(types)
        with self._building() as build:
            operands = [_operand(build, trips), build.operand(True), *carried]
            with build.inside(body):
                build.add(ops.YieldOp, operands[1], *body.args[1:])
            return build.insert(ops.LoopOp.of(operands, types, [Region(body)]))

    def set_yield(self, block: Block, position: int, value: SSAValue) -> None:
        """Change one value that a block hands on. A loop's first is whether to go on."""
        end = structure.terminator(block)
        self._require_member(end)
        if not 0 <= position < len(end.operands):
            raise GraphError(f"it has no operand {position}", end)
        _require_substitute(structure.expected_types(block)[position], value)
        self._set_operands([(end, position)], value)

    def replace_uses(self, old: SSAValue, new: SSAValue, *, after: Operation | None = None) -> None:
        """Make the users of `old` use `new`: all of them, or those that come after a node."""
        _require_substitute(old.type, new)
        uses = [(use.operation, use.index) for use in old.uses]
        self._set_operands([use for use in uses if not after or is_before(after, use[0])], new)

    def _set_operands(self, uses: Sequence[tuple[Operation, int]], new: SSAValue) -> None:
        for op, _ in uses:
            self._require_member(op)
            self._require_visible(new, op)
        before = [op.operands[index] for op, index in uses]
        for op, index in uses:
            op.operands[index] = new
        if conflict := next(filter(None, (size_conflict(op) for op, _ in uses)), None):
            for (op, index), old in zip(uses, before, strict=True):
                op.operands[index] = old
            raise GraphError(conflict)
        for function in self.functions.values():
            structure.update_function_type(function)

    def erase(self, node: Operation) -> None:
        self._require_member(node)
        if not isinstance(node, ops.Op) or node.has_trait(IsTerminator):
            raise GraphError("it cannot be erased", node)
        for result in node.results:
            if result.first_use is not None:
                raise GraphError(f"{result.first_use.operation.name} still uses its result", node)
        structure.erase(node)

    def can_move(self, node: Operation, anchor: Operation, *, after: bool = False) -> bool:
        """Whether `move` would keep the graph's meaning."""
        self._require_member(node)
        return obstacle(AliasDb(self), node, anchor, after=after) is None

    def move(self, node: Operation, anchor: Operation, *, after: bool = False) -> None:
        """Put `node` just before `anchor`, or just after it."""
        self._require_member(node)
        if reason := obstacle(AliasDb(self), node, anchor, after=after):
            raise GraphError(f"it cannot move there: {reason}", node)
        following = anchor.next_op if after else anchor
        if following is not None and following is not node:
            structure.move_before([node], following)

    def add_input(self, name: str, of_type: Attribute) -> SSAValue:
        return boundary.add_input(self, name, of_type)

    def erase_input(self, position: int) -> None:
        boundary.select_inputs(self, _without(position, len(boundary.flat_parameters(self))))

    def permute_inputs(self, order: Sequence[int]) -> None:
        """Reorder the inputs, so that input i becomes the one that was at `order[i]`."""
        boundary.select_inputs(self, _permutation(order, len(boundary.flat_parameters(self))))

    def add_output(self, value: SSAValue) -> None:
        self._require_visible(value, structure.terminator(self.block))
        boundary.add_output(self, value)

    def erase_output(self, position: int) -> None:
        boundary.select_outputs(self, _without(position, len(self.outputs)))

    def permute_outputs(self, order: Sequence[int]) -> None:
        boundary.select_outputs(self, _permutation(order, len(self.outputs)))

    def pack_outputs(self) -> None:
        """Return one flat tuple of the outputs, even if there is only one."""
        boundary.pack_outputs(self)

    def _require_member(self, node: Operation) -> None:
        if not isinstance(node, Operation) or node.get_toplevel_object() is not self.module:
            raise GraphError("the operation is not in this graph")

    def _require_visible(self, value: SSAValue, user: Operation) -> None:
        block = structure.home(value)
        beside = block and block.find_ancestor_op_in_block(user)
        owner = value.owner
        if not beside or not (isinstance(owner, Block) or owner.is_before_in_block(beside)):
            raise GraphError("the value is not defined before this place", user)


def is_before(first: Operation, second: Operation) -> bool:
    """Whether `first`, with its regions, ends before `second` starts in the text."""
    for around in first, *structure.ancestors(first):
        block = around.parent
        if block and (beside := block.find_ancestor_op_in_block(second)):
            if beside is not around:
                return around.is_before_in_block(beside)
            sides = around.regions
            return len(sides) == 2 and sides[0].is_ancestor(first) and sides[1].is_ancestor(second)
    return False


def _operation_class(name: str) -> type[ops.Op]:
    cls = OPERATIONS.get(name)
    if cls is None:
        near = ", ".join(difflib.get_close_matches(name, OPERATIONS, cutoff=0.4))
        raise GraphError(f"there is no operation {name!r}. The nearest are: {near}")
    if issubclass(cls, ops.RegionOp | ops.YieldOp | ops.CallOp):
        raise GraphError(f"{name} is made by insert_if, insert_loop, insert_clone or insert_graph")
    return cls


def _operand(build: Builder, operand: object) -> SSAValue:
    if not isinstance(operand, SSAValue | bool | int | float):
        raise GraphError(f"{operand!r:.60} is neither a value of the graph nor a constant")
    return build.operand(operand)


def _require_substitute(old: Attribute, new: SSAValue) -> None:
    if not (compatible(new.type, old) and knows_as_much(new.type, old)):
        raise GraphError(f"{new.type} cannot stand for {old}")


def _without(position: int, count: int) -> list[int]:
    if not 0 <= position < count:
        raise GraphError(f"there is no position {position} among {count}")
    return [other for other in range(count) if other != position]


def _permutation(order: Sequence[int], count: int) -> Sequence[int]:
    if sorted(order) != list(range(count)):
        raise GraphError(f"{list(order)} is not an order of {count} positions")
    return order


def _avoid_names(guest: Graph, host: Graph) -> None:
    """Rename the guest's weights, callbacks and functions that clash with the host's."""

    def renamed(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, str]:
        names = {}
        for name, held in mine.items():
            new = name
            while theirs.get(new, held) is not held or (new != name and new in mine):
                new += "_"
            names[name] = new
        return names

    weights = renamed(guest.weights, host.weights)
    callbacks = renamed(guest.callbacks, host.callbacks)
    functions = renamed(guest.functions, host.functions) | {ENTRY: ENTRY}
    for op in guest.module.walk():
        if isinstance(op, ops.WeightOp):
            op.key = StringAttr(weights.get(op.key.data, op.key.data))
        elif isinstance(op, ops.PythonCallOp):
            op.callee = StringAttr(callbacks.get(op.callee.data, op.callee.data))
        elif isinstance(op, ops.CallOp):
            if op.callee.data == ENTRY:
                raise GraphError("a graph whose entry calls itself cannot be inlined", op)
            op.callee = StringAttr(functions[op.callee.data])
    for name, function in guest.functions.items():
        function.sym_name = StringAttr(functions[name])
    guest.weights = {weights[key]: array for key, array in guest.weights.items()}
    guest.callbacks = {callbacks[key]: function for key, function in guest.callbacks.items()}
