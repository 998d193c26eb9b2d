"""The functions that a module exports, through which the runner calls its host program."""

import math
from contextlib import nullcontext

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.control import native_function
from tensorscript.backends.native.host.generators import using_own_generators
from tensorscript.backends.native.host.profiler import export_sampler
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.native.plan.arguments import real_parts
from tensorscript.backends.native.support import blocks, coroutines, limits, packing, stacks, tasks
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.reordering import LEAST_ITEMS
from tensorscript.ir.analysis.pointwise import is_pointwise
from tensorscript.ir.analysis.python_calls import refuse_python_calls
from tensorscript.ir.analysis.suspensions import is_stream, require_valid_suspensions
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import OPAQUE, TensorType, innermost_type


def export_program(program: Program) -> None:
    """Lower the whole graph into the module that is being built."""

    suspends = is_stream(program.graph)

    def call_entry(context: tir.Pointer) -> None:
        entry = native_function(program, program.graph.entry)
        stack_bytes = tir.current_module().stack_bytes(entry.symbol)
        with tir.if_(~stacks.start(context, stack_bytes), likely=False):
            context[abi.Context.STATUS] = abi.Status.TOO_DEEP
        with tir.else_(), tasks.running(context) if program.claims.forks else nullcontext():
            entry(context, 0, context + abi.Context.VALUES)

    def run(address: tir.Value, depth_limit: tir.Value) -> tir.Value:
        context = blocks.words_at(address)
        limits.start_call(context, depth_limit)
        if suspends and program.claims.forks:
            context[abi.Context.CALL] = address  # as its first step has set it
        with using_own_generators(program, context):
            coroutines.enter(context, call_entry) if suspends else call_entry(context)
        if program.sites:
            program.sites.leave()
        return context[abi.Context.STATUS]

    if program.claims.forks:
        tasks.enable()
    if suspends:
        coroutines.enable()
    program.processor.export(run)
    if suspends:
        coroutines.export_services()
    if program.sites:
        export_sampler()
    if item_sizes := _reordered_item_sizes(program.graph):
        packing.export(item_sizes)


def _reordered_item_sizes(graph: Graph) -> set[int]:
    """Those of the large results that a call may copy into the order of its arguments."""
    used = packing.used_item_sizes()
    if not (used and graph.schema.orders):
        return set()
    found, complexes = set[int](), set(real_parts([graph.schema.result]))
    for at, value in enumerate(graph.outputs):
        if isinstance(held := innermost_type(value.type), TensorType):
            dims, size = held.dims, tir.item_size(held.dtype)
            count = math.prod(it if isinstance(it, int) else LEAST_ITEMS for it in dims)
            if len(dims) > 1 and count >= LEAST_ITEMS:
                found |= {size, 2 * size} if at in complexes and size < abi.WORD else {size}
    # A pointwise graph seldom needs the copy, so it is not worth compiling more for.
    return found & used if found - used and is_pointwise(graph) else found


def refuse_python(graph: Graph) -> None:
    hint = "Run the program with ts.script, whose interpreter can, or move this out of it."
    refuse_python_calls(graph, "native code", hint)
    require_valid_suspensions(graph)
    for op in [*graph.module.walk(), entry := graph.entry]:
        types = graph.block.arg_types if op is entry else (*op.operand_types, *op.result_types)
        if OPAQUE in map(innermost_type, types):
            raise error_at(op, "native code cannot hold a Python object (!ts.opaque)", hint)
