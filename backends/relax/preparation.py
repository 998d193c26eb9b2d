"""Legalizes a graph for Relax, and keeps what a caller must see of its writes."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.relax.lowering import refusal
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.python_calls import refuse_python_calls
from tensorscript.ir.analysis.suspensions import refuse_stream
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import OPAQUE, dims_of, innermost_type
from tensorscript.passes.legalize.capabilities import Capabilities, legalize
from tensorscript.passes.legalize.half_biases import widen_biased
from tensorscript.passes.memory.functionalize.families import Families, is_write, level_of, top
from tensorscript.passes.memory.functionalize.sharing import Sharing

# On a check: how many of its last details say what has become of the written inputs.
_SAVED = "relax.saved"


def saved_count(check: ops.CheckOp) -> int:
    found = check.attributes.get(_SAVED)
    return found.data if isinstance(found, IntAttr) else 0


def save_on_failure(check: ops.CheckOp, values: Sequence[SSAValue]) -> None:
    structure.add_operands(check, values)
    check.attributes[_SAVED] = IntAttr(saved_count(check) + len(values))


def legalize_for_relax(graph: Graph) -> None:
    """Refuse what needs Python, and rewrite what else Relax lacks."""
    refuse_stream(graph, "Relax cannot suspend", "Return a list of its items, or use ts.compile.")
    refuse_python_calls(graph, "Relax", "Move it out of the program.")
    for op in graph.module.walk():
        types = [*op.result_types, *(graph.block.arg_types if op is graph.entry else ())]
        if OPAQUE in map(innermost_type, types):
            raise refusal(op, "a Python object")
    inlined = dict.fromkeys((ops.FloorDivOp, ops.ModOp, ops.SigmoidOp), FLOATS)
    legalize(graph, Capabilities(inlined))
    widen_biased(graph, ops.MatmulOp, ops.ConvOp)


def inputs_taken_as_contiguous(graph: Graph) -> list[int]:
    """The inputs whose strides decide whether a reshape sees a later write, or passes one on."""
    found = set(graph.schema.contiguous)
    reshapes = [op for op in graph.module.walk() if isinstance(op, ops.ViewOrCopyOp)]
    if reshapes and any(map(is_write, graph.module.walk())):
        aliases = AliasDb(graph)
        written = (op for op in reshapes if aliases.is_written_after(op.result, op))
        roots = {root for op in written if _may_copy(op) for root in aliases.roots(op.source)}
        found |= {at for at, value in enumerate(graph.inputs) if value in roots}
    return sorted(found)


def _may_copy(op: ops.ViewOrCopyOp) -> bool:
    """A reshape of a vector is a view, whatever its stride."""
    return len(dims_of(op.source)) > 1 or isinstance(op, ops.ContiguousOp)


def keep_writes_visible(graph: Graph) -> list[tuple[int, list[int]]]:
    """Have each check that may follow a write report the written inputs, as Python keeps those.

    Returns the position of each written input, and how many lists deep its writes go, least first.
    """
    sharing = Sharing(graph, families := Families(graph))
    written = [graph.inputs[position] for position in sharing.written_inputs]
    if not written:
        return []
    for op in graph.module.walk():
        if isinstance(op, ops.CallOp) and _may_fail(graph):
            raise refusal(op, "recursion that may raise, in a program that changes its arguments")
    _add_details(graph.block, written, has_written=False)
    depths = []
    for position, value in zip(sharing.written_inputs, written, strict=True):
        levels = [level for changed, level in sharing.changed if changed is value]
        is_state = position >= len(graph.inputs) - len(graph.schema.state.leaves)
        if len(levels) > 1 and not is_state:
            raise _mixed_writes(graph, families, value)
        depths.append((position, sorted(level_of(value.type) - level for level in levels)))
    return depths


def _may_fail(graph: Graph) -> bool:
    called = {op.callee.data for op in graph.module.walk() if isinstance(op, ops.CallOp)}
    return any(
        isinstance(op, ops.CheckOp) for name in called for op in graph.functions[name].walk()
    )


def _mixed_writes(graph: Graph, families: Families, value: SSAValue) -> Exception:
    writes = filter(is_write, graph.module.walk())
    family = families.of(top(value))
    place: Operation = next(
        (op for op in writes if families.of(top(op.operands[0])) == family), graph.functions[ENTRY]
    )
    return error_at(
        place,
        "on Relax, a program cannot change both an argument's list and the items that it holds",
        "Replace each item with a new value, in place of writing to it.",
    )


def _add_details(block: Block, written: Sequence[SSAValue], *, has_written: bool) -> None:
    for op in block.ops:
        writes = any(is_write(inner) or isinstance(inner, ops.CallOp) for inner in op.walk())
        for region in op.regions:
            repeats = writes and isinstance(op, ops.LoopOp)
            _add_details(region.block, written, has_written=has_written or repeats)
        if has_written and isinstance(op, ops.CheckOp):
            save_on_failure(op, written)
        has_written = has_written or writes
