"""Lowers functions, blocks, branches and loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host import constants, effects, forks, lists, queries, words
from tensorscript.backends.native.host.frame import FunctionLowering, element
from tensorscript.backends.native.host.nests import compute_scalar
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.native.plan.costs import is_heavy, product_cycles
from tensorscript.backends.native.plan.expressions import Index, Known
from tensorscript.backends.native.plan.fork_footprints import is_fork
from tensorscript.backends.native.rules import (
    assembling,
    formulas,
    quantized,
    reshapes,
    views,
    writes,
)
from tensorscript.backends.native.support import blocks, limits
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.ir import ops
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import NumberType, TensorType, dims_of, dtype_of
from tensorscript.passes.legalize.rules import Rules

# How often a loop polls for an interrupt: one of scalars by its count, and others by fuel.
_SCALAR_TRIPS = 1 << 18
_FUEL_FOR_KERNELS = 256


def native_function(program: Program, function: FuncOp) -> tir.Function:
    """The native code of one of the graph's functions.

    It borrows its arguments from a row of words, and leaves its results in their place.
    """

    def body(context: tir.Pointer, depth: tir.Value, row: tir.Pointer) -> bool:
        frame, block = FunctionLowering(program, function, context, depth), function.body.block
        given = dict(zip(block.args, words.load_words(row, block.arg_types), strict=True))
        if function is program.graph.entry:
            _ignore_fortran_order(
                [it for arg, it in given.items() if arg in program.boundaries.orderless]
            )
        for argument in block.args:
            _receive_argument(frame, argument, given[argument])
        end = _lower_block(frame, block)
        words.store_words(row, [words.owning_words(frame, value, end) for value in end.operands])
        frame.release_dying(end)
        return True

    return tir.function((function.sym_name.data,), [WORDS, "int64", WORDS], ["bool"], body)


def _ignore_fortran_order(tensors: Sequence[list[tir.Value]]) -> None:
    """Give these descriptors the strides of C order, if all have Fortran's and one shape."""
    if not tensors:
        return
    rank = (len(tensors[0]) - 2) // 2
    sizes, is_fortran = tensors[0][2 : 2 + rank], tir.as_value(True)
    for given in tensors:
        wanted = given[-rank]
        for size, own, stride in zip(sizes, given[2 : 2 + rank], given[-rank:], strict=True):
            is_fortran &= (size > 1) & (own == size) & (stride == wanted)
            wanted = tir.wrapping("mul", wanted, size)
    for given in tensors:
        stride = given[-rank]
        for axis in range(-1, -rank - 1, -1):
            given[axis] = tir.select(is_fortran, stride, given[axis])
            stride = tir.wrapping("mul", stride, sizes[axis])


def _receive_argument(frame: FunctionLowering, argument: SSAValue, given: list[tir.Value]) -> None:
    found = argument.type
    queries.answer_ahead(frame, argument, given)
    boundaries = frame.program.boundaries
    spacing = Index.of(2 if argument in boundaries.interleaved else 1)
    if isinstance(found, TensorType) and argument in boundaries.evenly_spaced:
        tensor = words.tensor_from(given, found, origin=argument)
        usual = 2 if argument in boundaries.complex_parts else 1
        frame.values[argument] = reshapes.evenly_spaced(frame, tensor, argument, usual)
    elif isinstance(found, TensorType) and (spacing != 1 or boundaries.dense_axes(argument)):
        # Kernels are built for dense operands, so the rare strided one is copied.
        tensor = words.tensor_from(given, found, origin=argument)
        users = (use.operation for use in argument.uses)
        if not all(isinstance(user, ops.SizeOp | ops.MemoryQueryOp) for user in users):
            original = tensor
            tensor = reshapes.contiguous(frame, tensor, argument, spacing, may_be_undefined=True)
            if argument in boundaries.repacked and tir.known(tensor.owner) is None:
                blocks.retain(tensor.owner)  # to the end of the call
                frame.packed.append((original, tensor))
        frame.values[argument] = tensor
    else:
        words.receive(frame, argument, given, owning=False)


def _lower_block(frame: FunctionLowering, block: Block) -> Operation:
    """All but the last operation, which this returns."""
    frame.release_dying(block)
    *body, end = block.ops
    outer, frame.product_cycles = frame.product_cycles, product_cycles(block)
    for op in body:
        rule = frame.processor.rules.find(op) or RULES.find(op)
        if rule is None:
            raise error_at(op, f"native code cannot run {op.name}", "Use ts.script to run it.")
        if op not in frame.finished:
            forks.wait_before(frame, op)
            if frame.program.sites:
                frame.program.sites.enter(op)
            with frame.temporaries():
                rule(frame, op)
        frame.release_dying(op)
    frame.product_cycles = outer
    return end


class _Join:
    """The variables that pass one value into a loop or out of a branch."""

    def __init__(self, frame: FunctionLowering, name: SSAValue) -> None:
        self._frame = frame
        self._is_number = isinstance(name.type, NumberType)
        self._is_element = frame.program.boundaries.is_element(name)
        is_scalar = self._is_number or self._is_element
        dtypes = [dtype_of(name)] if is_scalar else ["int64"] * words.word_count(name.type)
        self.variables = [tir.Variable(0, dtype) for dtype in dtypes]

    def send(self, value: SSAValue, op: Operation) -> None:
        frame = self._frame
        if self._is_number:
            parts = [frame.register(value)]
        elif self._is_element:
            parts = [compute_scalar(frame, frame.tensor(value).at(()))]
        else:
            parts = words.owning_words(frame, value, op)
        for variable, part in zip(self.variables, parts, strict=True):
            variable.set(part)

    def receive(self, name: SSAValue) -> None:
        parts = [variable.get() for variable in self.variables]
        if self._is_number:
            self._frame.values[name] = parts[0]
        elif self._is_element:
            formulas.define(self._frame, name, element(Known(parts[0])))
        else:
            words.receive(self._frame, name, parts, owning=True)


def _send(joins: Sequence[_Join], values: Sequence[SSAValue], op: Operation) -> None:
    for join, value in zip(joins, values, strict=True):
        join.send(value, op)


def _receive(joins: Sequence[_Join], names: Sequence[SSAValue]) -> None:
    for join, name in zip(joins, names, strict=True):
        join.receive(name)


def _if(frame: FunctionLowering, op: ops.IfOp) -> None:
    joins = [_Join(frame, result) for result in op.results]
    for region in op.regions:
        with tir.if_(frame.register(op.condition)) if region is op.then else tir.else_():
            end = _lower_block(frame, region.block)
            _send(joins, end.operands, end)
            frame.release_dying(end)
    _receive(joins, op.results)


def _loop(frame: FunctionLowering, op: ops.LoopOp) -> None:
    joins = [_Join(frame, name) for name in op.body.block.args[1:]]
    _send(joins, op.initial, op)
    if frame.program.claims.waits_inside(op):
        _loop_as_written(frame, op, joins, 0, frame.register(op.trips))
    elif frame.finished or (quicker := frame.processor.quicker_version(frame, op)) is None:
        _loop_in_order(frame, op, joins)
    else:
        fits, emit = quicker
        with tir.if_(fits):
            emit()
            if joins:
                with frame.without_writes(op):
                    _loop_in_order(frame, op, joins)
        with tir.else_():
            _loop_in_order(frame, op, joins)
    _receive(joins, op.results)


def _loop_in_order(frame: FunctionLowering, op: ops.LoopOp, joins: Sequence[_Join]) -> None:
    as_written = partial(_loop_as_written, frame, op, joins)
    frame.processor.run_trips(frame, op, [join.variables[0] for join in joins], as_written)


def _loop_as_written(
    frame: FunctionLowering,
    op: ops.LoopOp,
    joins: Sequence[_Join],
    first: tir.Index,
    trips: tir.Value,
) -> None:
    (trip, *carried), go = op.body.block.args, tir.Variable(frame.register(op.go))
    repeating = frame.repeating(is_heavy=is_heavy(op.body.block))
    with repeating, _trips(frame, op, trips, go) as position:
        frame.values[trip] = first + position
        _receive(joins, carried)
        end = _lower_block(frame, op.body.block)
        go.set(frame.register(end.operands[0]))
        _send(joins, end.operands[1:], end)
        frame.release_dying(end)


@contextmanager
def _trips(
    frame: FunctionLowering, op: ops.LoopOp, trips: tir.Value, go: tir.Variable
) -> Iterator[tir.Value]:
    """The loop itself, which now and then polls for an interrupt."""
    fuel = _fuel_for_trip(op)
    if fuel or 0 <= (tir.known(trips) or -1) <= _SCALAR_TRIPS:
        with tir.loop(0, trips) as trip:
            tir.break_if(~go.get())
            if fuel:
                limits.burn_fuel(frame.context, fuel)
            yield trip
        return
    # It polls between runs of trips: a call in the loop would keep LLVM from improving it.
    done = tir.Variable(0)
    with tir.forever():
        start = done.get()
        stop = start + tir.minimum(trips - start, _SCALAR_TRIPS)
        with tir.loop(start, stop) as trip:
            tir.break_if(~go.get())
            yield trip
        with tir.if_(~go.get() | (stop >= trips), likely=True):
            tir.break_()
        done.set(stop)
        limits.poll(frame.context)


def _fuel_for_trip(op: ops.LoopOp) -> int:
    """0 for an innermost loop of scalars."""
    inside = list(op.body.walk())
    makers = (inner for inner in inside if not isinstance(inner, ops.ViewOp | ops.SizeOp))
    if any(dims_of(operand) for maker in makers for operand in maker.operands):
        return _FUEL_FOR_KERNELS
    return int(any(isinstance(inner, ops.LoopOp) for inner in inside))


def _call(frame: FunctionLowering, op: ops.CallOp) -> None:
    counts = [sum(map(words.word_count, types)) for types in (op.operand_types, op.result_types)]
    row = tir.stack("int64", max(counts))
    words.store_words(row, [words.words_of(frame, argument) for argument in op.arguments])
    limits.check_depth(frame.context, frame.depth, row)
    limits.burn_fuel(frame.context, 1)
    callee = native_function(frame.program, frame.program.functions[op.callee.data])
    if is_fork(op):
        forks.call_or_offer(frame, op, callee, row)
    else:
        limits.fail_unless(callee(frame.context, frame.depth + 1, row))
    for result, given in zip(op.results, words.load_words(row, op.result_types), strict=True):
        words.receive(frame, result, given, owning=True)


# The rules that all processors share.
RULES = Rules[Rule]()
RULES |= {
    ops.IfOp: _if,
    ops.LoopOp: _loop,
    ops.CallOp: _call,
    **assembling.RULES,
    **constants.RULES,
    **effects.RULES,
    **formulas.RULES,
    **lists.RULES,
    **quantized.RULES,
    **queries.RULES,
    **reshapes.RULES,
    **views.RULES,
    **writes.RULES,
}
