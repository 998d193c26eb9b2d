"""Branches, loops, checks and calls."""

import re
from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import Block, Operation

from tensorscript.export.onnx.lowering import Inexpressible, Lowering, Rules
from tensorscript.export.onnx.nodes import INT_SCALAR, Value
from tensorscript.export.onnx.rules.creation import zeros
from tensorscript.export.onnx.rules.lists import in_form, type_for
from tensorscript.export.onnx.rules.scans import empty_list, scan_for
from tensorscript.ir import ops
from tensorscript.ir.analysis.python_calls import callee_name
from tensorscript.ir.edit.structure import terminator
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.exceptions import is_raise_statement

RULES = Rules()


def _has_checks(op: Operation) -> bool:
    """It must then run even if nothing uses it, also for the checks that its operators make."""
    return any(isinstance(inner, ops.CheckOp) for inner in op.walk())


def _passed(low: Lowering) -> Value:
    return low.passed or low.build.constant(0, "int64")


@RULES.of(ops.IfOp)
def _branch(low: Lowering, op: ops.IfOp, condition: Value) -> Sequence[Value]:
    forms = [type_for(found) for found in op.result_types]
    before, checks = low.passed, _has_checks(op)

    def side(block: Block) -> list[Value]:
        low.passed = before
        yielded = zip(low.block(block), terminator(block).operands, forms, strict=True)
        # A placeholder takes the result's sizes, which may be better known than its own.
        values = [
            zeros(low.build, form) if isinstance(old.owner, ops.UndefinedOp) else in_form(new, form)
            for new, old, form in yielded
        ]
        return [*values, *[_passed(low)] * checks]

    sides = (partial(side, region.block) for region in op.regions)
    results = low.build.branch(condition, *sides, types=[*forms, *[INT_SCALAR] * checks])
    low.passed = results[-1] if checks else before
    return results[: len(forms)]


@RULES.of(ops.LoopOp)
def _loop(low: Lowering, op: ops.LoopOp, trips: Value, go: Value, *initial: Value) -> list[Value]:
    block, before, checks = op.body.block, low.passed, _has_checks(op)
    scans = {slot: scan for slot in range(len(initial)) if (scan := scan_for(low, op, slot))}
    forms = {s: type_for(found) for s, found in enumerate(op.result_types) if s not in scans}

    def body(trip: Value, *carried: Value) -> list[Value]:
        low.passed = carried[-1] if checks else None
        given = dict(zip(forms, carried, strict=False))
        given |= {slot: empty_list(scan) for slot, scan in scans.items()}
        low.values.update(
            zip(block.args, [trip, *map(given.__getitem__, sorted(given))], strict=True)
        )
        again, *values = low.block(block)
        kept = [in_form(values[slot], form) for slot, form in forms.items()]
        scanned = [value for slot, scan in scans.items() for value in scan.outputs(values[slot])]
        return [again, *kept, *[_passed(low)] * checks, *scanned]

    carried = [(in_form(initial[slot], form), form) for slot, form in forms.items()]
    if checks:
        carried.append((_passed(low), INT_SCALAR))
    elif before is not None:
        # A loop that a failed check should have prevented may never end.
        trips = trips + before
    limit = None if trips.number is not None and not op.is_counted() else trips
    scanned = [found for scan in scans.values() for found in scan.types()]
    outputs = iter(low.build.loop(limit, go, carried, body, scanned))
    results = {slot: next(outputs) for slot in forms}
    low.passed = next(outputs) if checks else before
    for slot, scan in scans.items():
        results[slot] = scan.result(initial[slot], [next(outputs) for _ in scan.types()])
    return [results[slot] for slot in sorted(results)]


def _failure_label(op: ops.CheckOp) -> str:
    if is_raise_statement(op.error.data):
        return ClassRef(op.error.data.split()[0]).name
    message = re.sub(r"\{[^{}]*\}", "?", op.message.data)
    return f"{op.error.data}: {message}" if message else op.error.data


@RULES.of(ops.CheckOp)
def _check(low: Lowering, op: ops.CheckOp, *operands: Value) -> list[Value]:
    if terms := [low.values[term] for term in low.repeated.remaining[op]]:
        low.require(reduce(Value.__and__, terms), _failure_label(op))
    return []


def operator_name(op: ops.PythonCallOp | ops.CompositeOp) -> str:
    """The name by which the user can give it a node."""
    return op.function.data if isinstance(op, ops.CompositeOp) else callee_name(op)


def custom_node(low: Lowering, op: Operation, name: str, inputs: Sequence[Value]) -> list[Value]:
    chosen = low.options.operators[name]
    node = low.build.node(chosen.op_type, inputs, list(map(type_for, op.result_types)))
    node.domain, node.attributes = chosen.domain, dict(chosen.attributes)
    return node.outputs


@RULES.of(ops.PythonCallOp)
def _python_call(low: Lowering, op: ops.PythonCallOp, *inputs: Value) -> list[Value]:
    return custom_node(low, op, callee_name(op), inputs)


@RULES.of(ops.CallOp)
def _call(low: Lowering, op: ops.CallOp, *arguments: Value) -> Value:
    raise Inexpressible(
        "ONNX has no recursion, and this call is not the last thing that its function does",
        "Write it as a loop.",
    )
