"""Lowers draws from random generators, and finds the state of the global ones.

The runner lends the libraries' own through a constant that holds their address. In a C library
that constant stays 0, and the library has words of its own, which one call at a time may use.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.native.plan.expressions import HostMemory, Index, Known, product
from tensorscript.backends.native.plan.tensors import Stored, dense_strides
from tensorscript.backends.native.random import draws, generators
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support import blocks, limits, platform
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.generators import ADDRESS_CONSTANTS
from tensorscript.ir import ops
from tensorscript.ir.objects.generators import GLOBAL_GENERATORS, word_count
from tensorscript.ir.ops.random import family_of, global_generators
from tensorscript.ir.types import dims_of, dtype_of


def _lent_address(program: Program, context: tir.Pointer, name: str) -> tir.Value:
    number = program.constant_number(ADDRESS_CONSTANTS[name], np.zeros(1, np.int64))
    return blocks.words_at(blocks.words_at(context[abi.Context.CONSTANTS])[number])[0]


def _own_words(name: str) -> tir.Pointer:
    return tir.linked_data(f"{name}_generator", "uint32", word_count(GLOBAL_GENERATORS[name]))


@contextmanager
def using_own_generators(program: Program, context: tir.Pointer) -> Iterator[None]:
    """Around a call: lock the module's own generators, if the caller lends none.

    They are seeded once in each process.
    """
    names = global_generators(program.graph.module)
    if not names:
        yield
        return
    is_own = _lent_address(program, context, names[0]) == 0
    # The process whose call has its turn. After a fork, that may be the parent.
    turn = tir.linked_data("generators_turn", "int64", 1)
    with tir.if_(is_own):
        process = platform.process_id()
        with tir.forever():
            tir.break_if(tir.atomic_update("xchg", turn, process) != process)
            platform.sleep(50)
        for name in names:
            seeded_by = tir.linked_data(f"{name}_seeded_by", "int64", 1)
            with tir.if_(tir.atomic_update("xchg", seeded_by, process) != process):
                generators.seed_from_entropy(GLOBAL_GENERATORS[name], _own_words(name))
    yield
    with tir.if_(is_own):
        tir.atomic_update("xchg", turn, 0)


def _global(frame: FunctionLowering, op: ops.GlobalGeneratorOp) -> None:
    lent = _lent_address(frame.program, frame.context, op.generator)
    address = tir.select(lent != 0, lent, _own_words(op.generator).address)
    sizes = frame.sizes_of(op)
    base = HostMemory(tir.pointer_at(address, "uint32"), sizes[0])
    frame.values[op.result] = Stored(
        "uint32", sizes, dense_strides(sizes), base, abi.UNCOUNTED_OWNER
    )


def _state(frame: FunctionLowering, op: ops.DrawingOp | ops.SeedGeneratorOp) -> tir.Pointer:
    words = frame.stored(op.operands[0])
    is_unfit = tir.as_value(words.owner) & 1 != 0
    is_unfit |= tir.as_value(frame.evaluate(words.strides[0])) != 1
    if tir.known(is_unfit) is not False:
        message = "a generator's state must be contiguous and writable"
        status = frame.program.add_check(op, "ValueError", message, [])
        with tir.if_(is_unfit, likely=False):
            limits.fail(frame.context, status)
    pointer: tir.Pointer = frame.evaluate(words.pointer)
    return pointer


def _items(frame: FunctionLowering, tensor: SSAValue) -> tuple[tir.Pointer, tir.Value]:
    dense = contiguous(frame, frame.stored(tensor))
    return frame.evaluate(dense.pointer), frame.evaluate(product(dense.sizes))


def _result(frame: FunctionLowering, op: ops.DrawingOp) -> tuple[tir.Pointer, tir.Value]:
    frame.values[op.result] = result = frame.allocate(
        dtype_of(op.result), frame.sizes_of(op), op.result
    )
    return frame.evaluate(result.pointer), frame.evaluate(product(result.sizes))


def _seed(frame: FunctionLowering, op: ops.SeedGeneratorOp) -> None:
    family, state = family_of(op), _state(frame, op)
    if not op.keys:
        generators.seed_from_entropy(family, state)
    elif dims_of(op.keys[0]):
        generators.seed_by_array(family, state, *_items(frame, op.keys[0]))
    else:
        generators.seed_by_number(family, state, _items(frame, op.keys[0])[0][0])


def _draw(frame: FunctionLowering, op: ops.DrawOp) -> None:
    state, (out, count) = _state(frame, op), _result(frame, op)
    if tir.known(count) == 1:
        out[0] = draws.draw(family_of(op), op.distribution.data, out.dtype, state)
    else:
        draws.fill(family_of(op), op.distribution.data, state, out, count)


def _integers(frame: FunctionLowering, op: ops.DrawIntegersOp) -> None:
    state, (out, count) = _state(frame, op), _result(frame, op)
    highest, _ = _items(frame, op.highest)
    if tir.known(count) == 1 and out.dtype == "uint64":
        out[0] = draws.integer(family_of(op), state, highest[0])
    else:
        step = int(bool(dims_of(op.highest)))
        draws.fill_integers(family_of(op), state, out, count, highest, step)


def _permutation(frame: FunctionLowering, op: ops.DrawPermutationOp) -> None:
    draws.fill_permutation(family_of(op), _state(frame, op), *_result(frame, op))


def _sample(frame: FunctionLowering, op: ops.DrawSampleOp) -> None:
    state, (out, _) = _state(frame, op), _result(frame, op)
    numbers = [frame.register(number) for number in op.operands[1:]]
    room = frame.allocate("int64", (Index.of(Known(draws.sample_room(*numbers))),))
    draws.fill_sample(state, out, frame.evaluate(room.pointer), *numbers)


RULES: dict[type, Rule] = {
    ops.GlobalGeneratorOp: _global,
    ops.SeedGeneratorOp: _seed,
    ops.DrawOp: _draw,
    ops.DrawIntegersOp: _integers,
    ops.DrawPermutationOp: _permutation,
    ops.DrawSampleOp: _sample,
}
