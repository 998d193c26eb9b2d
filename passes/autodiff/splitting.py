"""Differentiates a whole graph, for a caller that asks for its gradients from outside."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, BlockArgument, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph, plain_signature
from tensorscript.ir.types import BOOL, ListType
from tensorscript.passes.autodiff import preparation
from tensorscript.passes.autodiff.analysis import analyse
from tensorscript.passes.autodiff.backward.reverse import BackwardPass
from tensorscript.passes.autodiff.backward.saved_tensors import checked_marks, disarm
from tensorscript.passes.autodiff.expressions import Expr, without_symbols
from tensorscript.passes.autodiff.forward import copied
from tensorscript.passes.autodiff.marks import SealedOp
from tensorscript.passes.autodiff.operands import lay_out_operands
from tensorscript.passes.autodiff.packing import cross_joined, has_channels_last, is_worth_joining
from tensorscript.passes.autodiff.requests import expand_derivatives

_OWN_RULES = ("standardise", "magnitude", "norm_power")


@dataclass(frozen=True)
class Split:
    """A graph as two, so that its backward pass can run later, and more than once.

    Attributes:
        forward: takes the graph's inputs, and gives its outputs and then the tape.
        backward: takes the inputs at `kept`, the tape and the cotangents, and gives the gradients.
        kept: the positions of the inputs that the backward pass needs.
    """

    forward: Graph
    backward: Graph
    kept: tuple[int, ...]


def split(
    graph: Graph, inputs: Sequence[int], outputs: Sequence[int], *, has_flags: bool = False
) -> Split:
    """Split a graph that no pass has run on. The graph itself is not changed.

    Args:
        inputs: the positions of the inputs whose gradients are wanted, of their first contents.
        outputs: the positions that get a cotangent, among the outputs and then the inputs. An
            input there stands for its last contents.
        has_flags: whether a bool for each cotangent, or a list of them, follows the cotangents.
            One that is false says that its cotangent is zeros which stand for none.
    """
    graph = graph.copy()
    expand_derivatives(graph)
    with _differentiating(graph, inputs):
        backward = _backward_pass(graph, inputs, outputs, is_apart=True, has_flags=has_flags)
        block, kept = backward.block, _hand_over_tape(graph, backward)
        entry = FuncOp(ENTRY, ([], []), Region(block))
        others = [it.clone() for it in graph.functions.values() if it is not graph.entry]
        reverse = Graph(ModuleOp([entry, *others]), graph.schema, dict(graph.weights))
        reverse.callbacks, reverse.is_trusted = graph.callbacks, graph.is_trusted
        _retype(graph)
        _retype(reverse)
        disarm(reverse)
    with preparation.protected_weights(reverse):
        expand_derivatives(reverse)
    lay_out_operands(graph)
    lay_out_operands(reverse)
    return Split(graph, reverse, kept)


@contextmanager
def _differentiating(graph: Graph, inputs: Sequence[int]) -> Iterator[None]:
    starts = [graph.inputs[at] for at in inputs]
    with checked_marks(graph, starts, is_inner=False), preparation.protected_weights(graph):
        yield


def _hand_over_tape(graph: Graph, backward: BackwardPass) -> tuple[int, ...]:
    """Have the graph return what the backward block reads, and that take it. Gives `kept`."""
    block, end = backward.block, structure.terminator(graph.block)
    seeds, kept, saved = block.args, dict[int, BlockArgument](), list[BlockArgument]()
    joined: list[tuple[Expr, BlockArgument]] = []

    def argument_for(value: SSAValue) -> BlockArgument:
        return block.insert_arg(without_symbols(value.type), len(block.args))

    def cross(value: Expr) -> SSAValue:
        structure.add_operands(end, [value.value])
        saved.append(argument_for(value.value))
        return saved[-1]

    def load(value: SSAValue, build: Builder) -> SSAValue:
        given = Expr(Builder.before(end), value)
        if isinstance(value, BlockArgument):
            if not backward.overwrites.is_constant(value):
                return cross(copied(given))  # the next call would write it again
            return kept.setdefault(value.index, argument_for(value))
        if value in backward.tape.results and _is_kept_only_here(value):
            return cross(given.copy())
        if not backward.tape.is_constant(backward.tape.items.get(value, value)):
            return cross(given)
        if value in backward.tape.items and is_worth_joining(backward.tape.items[value]):
            joined.append((given, argument_for(value)))
            return joined[-1][1]
        if has_channels_last(value) and value not in graph.outputs:
            return Expr(build, cross(given.move(1, -1).copy())).as_image().value
        return cross(given)

    backward.tape.results = {viewed(it)[-1] for it in graph.outputs}
    backward.tape.restore(graph.block, block, load, {}, at_hand=graph.inputs)
    for items, argument in joined:
        cross_joined(items, argument, cross)
    structure.set_arguments(block, [*(kept[at] for at in sorted(kept)), *saved, *seeds])
    return tuple(sorted(kept))


def _is_kept_only_here(value: SSAValue) -> bool:
    """Whether its rule reads this result where PyTorch's does not, so the caller may write it."""
    kinds = ops.DivOp | ops.PoolOp | ops.CopysignOp
    return isinstance(value.owner, kinds) or ops.composite_name(value.owner) in _OWN_RULES


def with_gradients(
    graph: Graph, inputs: Sequence[int], outputs: Sequence[int], *, has_flags: bool = False
) -> Graph:
    """One graph from the inputs and the cotangents to the outputs and the gradients.

    The arguments are those of `split`. The result can be differentiated again.
    """
    graph = graph.copy()
    expand_derivatives(graph)
    with _differentiating(graph, inputs):
        block = _backward_pass(graph, inputs, outputs, is_apart=False, has_flags=has_flags).block
        for seed in block.args:
            seed.replace_all_uses_with(graph.block.insert_arg(seed.type, len(graph.block.args)))
        end = structure.terminator(graph.block)
        structure.move_before(structure.body_of(block), end)
        structure.add_operands(end, structure.terminator(block).operands)
        structure.erase(structure.terminator(block))
        _retype(graph)
    expand_derivatives(graph)
    return graph


def _backward_pass(
    graph: Graph, inputs: Sequence[int], outputs: Sequence[int], *, is_apart: bool, has_flags: bool
) -> BackwardPass:
    """Its block takes the cotangents, and returns the gradients."""
    preparation.simplify(graph)
    build = Builder.before(structure.terminator(graph.block))
    values = *graph.outputs, *graph.inputs
    operands = [*(values[at] for at in outputs), *(graph.inputs[at] for at in inputs)]
    end = build.insert(SealedOp.of(operands, count=len(outputs)))
    history, activity = analyse(graph, end, end.inputs(), end.outputs())
    backward = BackwardPass(graph, history, activity, is_apart=is_apart)
    block = backward.block
    seeds = [block.insert_arg(without_symbols(it.type), len(block.args)) for it in end.outputs()]
    flags = [block.insert_arg(_flag_type(it.type), len(block.args)) for it in seeds if has_flags]
    found = backward.run(end.outputs(), seeds, end.inputs(), at_entry=True, flags=flags)
    backward.build.insert(ReturnOp(*[copied(gradient).value for gradient in found]))
    structure.erase(end)
    return backward


def _flag_type(found: Attribute) -> Attribute:
    return ListType(_flag_type(found.item)) if isinstance(found, ListType) else BOOL


def _retype(graph: Graph) -> None:
    structure.update_function_type(graph.entry)
    graph.schema, graph.state = plain_signature(graph.entry), {}
