"""Makes a function of each `ts.fork` that can run beside its caller, and inlines the others."""

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.backends.native.plan.fork_footprints import FORKED, free_values, written_through
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import LIMIT_ERRORS
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import source_place
from tensorscript.ir.ops.random import global_generators
from tensorscript.ir.types import ListType, dims_of
from tensorscript.passes.canonical.dce import remove_dead_code


def outline_forks(graph: Graph) -> list[str]:
    """Rewrite every fork, and give a line with the reason for each that will run in sequence."""
    forks = [op for op in graph.module.walk(region_first=True) if isinstance(op, ops.ForkOp)]
    if not forks:
        return []
    calls = [_outline(graph, fork) for fork in forks]
    aliases = AliasDb(graph)
    obstacles = {call: reason for call in calls if (reason := _obstacle(aliases, call))}
    for call in obstacles:
        _put_back(call)
    remove_dead_code(graph)
    return [
        f"{source_place(call) or 'a fork'}: runs in sequence, because {reason}"
        for call, reason in obstacles.items()
    ]


def _outline(graph: Graph, fork: ops.ForkOp) -> ops.CallOp:
    body, end = Block(), structure.terminator(fork.body.block)
    inside: dict[SSAValue, SSAValue] = {}
    arguments = []
    for value in free_values(fork):
        if _is_constant(value):
            _copy_constant(value, body, inside)
        else:
            arguments.append(value)
            inside[value] = body.insert_arg(value.type, len(body.args))
    for op in fork.body.walk():
        op.operands = [inside.get(value, value) for value in op.operands]
    returned = Builder(body, fork.location).insert(ReturnOp(*end.operands))
    structure.move_before(structure.body_of(fork.body.block), returned)

    name = f"fork.{len(graph.functions)}"
    while name in graph.functions:
        name += "_"
    function = FuncOp(name, (body.arg_types, returned.operand_types), Region(body), "private")
    graph.module.body.block.add_op(function)
    call = Builder.before(fork).insert(ops.CallOp.of(arguments, fork.result_types, callee=name))
    call.attributes[FORKED] = UnitAttr()
    _replace(fork, list(call.results))
    return call


def _is_constant(value: SSAValue) -> bool:
    """The callee makes these itself, so that its kernels can fold and pack them."""
    op = value.owner
    is_view = isinstance(op, ops.ViewOp | ops.ReshapeOp) and all(map(_is_constant, op.operands))
    return is_view or isinstance(op, ops.DeclaredOp)


def _copy_constant(value: SSAValue, body: Block, inside: dict[SSAValue, SSAValue]) -> None:
    op = value.owner
    assert isinstance(op, Operation)
    if value not in inside:
        for operand in op.operands:
            _copy_constant(operand, body, inside)
        Builder(body, op.location).insert(op.clone(inside))


def _replace(op: Operation, values: list[SSAValue]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    structure.erase(op)


def _put_back(call: ops.CallOp) -> None:
    function = call.function()
    body = function.body.block
    for parameter, argument in zip(body.args, call.arguments, strict=True):
        parameter.replace_all_uses_with(argument)
    structure.move_before(structure.body_of(body), call)
    _replace(call, list(structure.terminator(body).operands))
    structure.erase(function)


def _obstacle(aliases: AliasDb, call: ops.CallOp) -> str | None:
    run = aliases.run_by(call)[1:]
    for op in run:
        if isinstance(op, ops.Op) and op.ORDERED and not _may_run_beside(aliases, op):
            return f"{op.name} must keep its place"
    if not any(map(_may_take_time, run)):
        return "it has too little to do"
    if any(isinstance(target.type, ListType) for _, target, _ in written_through(aliases, call)):
        return "it changes a list, dict or object of its caller's"
    results = structure.terminator(call.function().body.block).operands
    if not all(_is_new_cell(aliases, result) for result in results):
        return "its results are not new lists of one item"
    # An interrupt would leave an unfinished future there.
    if any(aliases.may_contain_alias(given, r) for given in aliases.graph.inputs for r in results):
        return "its future is kept in an argument or in state"
    return None


def _may_run_beside(aliases: AliasDb, op: Operation) -> bool:
    if isinstance(op, ops.DrawingOp | ops.SeedGeneratorOp):
        return not _may_be_global(aliases, op.operands[0])
    # A limit ends the whole call, from any thread. Only its status gets back, and no details.
    is_limit = isinstance(op, ops.CheckOp) and op.error.data in LIMIT_ERRORS and not op.details
    return is_limit or isinstance(op, ops.CallOp)


def _may_be_global(aliases: AliasDb, words: SSAValue) -> bool:
    """Claims order the draws from any other generator. An argument may be a global one."""
    roots, graph = aliases.roots(words), aliases.graph
    if any(isinstance(root.owner, ops.GlobalGeneratorOp) for root in roots):
        return True
    return not roots.isdisjoint(graph.inputs) and bool(global_generators(graph.module))


def _may_take_time(op: Operation) -> bool:
    if isinstance(op, ops.LoopOp | ops.CallOp):
        return True
    is_work = isinstance(op, ops.Op) and not isinstance(op, ops.ViewOp | ops.DeclaredOp)
    return is_work and any(map(dims_of, [*op.results, *op.operands]))


def _is_new_cell(aliases: AliasDb, value: SSAValue) -> bool:
    op = value.owner
    is_cell = isinstance(op, ops.ListOp) and len(op.items) == 1
    return is_cell and value.has_one_use() and not aliases.has_writers(value)
