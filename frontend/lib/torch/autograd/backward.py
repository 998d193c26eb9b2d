"""`torch.autograd.grad` and `backward`."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import torch
from xdsl.ir import SSAValue

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import (
    Backward,
    Leaf,
    Mode,
    detach,
    gradients,
    values_of,
)
from tensorscript.frontend.core.state.readings import is_plain_leaf
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Value, expect
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.derivatives import like, request
from tensorscript.frontend.lib.torch.autograd.leaves import (
    argument_leaf,
    leaf_of,
    requires_grad,
    source_of,
    value_of,
)
from tensorscript.frontend.lib.torch.binding.axes import require
from tensorscript.frontend.lib.torch.binding.parameters import is_tensor, unsupported
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Bool, BoolLike
from tensorscript.frontend.staging.registry import from_source, implements, method
from tensorscript.frontend.staging.stage import stage, tick
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.edit import structure
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.signature import specs
from tensorscript.ir.types import TensorType

FAMILY = StandInFamily(may_be_probed=False)


def _tensors(given: Any, what: str) -> list[Tensor]:
    if isinstance(given, RunTimeList):
        raise unsupported(f"a list of run-time length as the {what}", "Stack it, or sum it.")
    if isinstance(given, dict):
        raise unsupported(f"a dict as the {what}", "Pass a tuple of its values.")
    found = [given] if isinstance(given, Tensor) else given
    if not isinstance(found, list | tuple):
        found = expect(list, stage().host.call(list, [found], {}))
    if not all(map(is_tensor, found)):
        raise Raises(TypeError, f"the {what} must be tensors")
    return list(found)


def _seeded(outputs: Any, given: Any) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, and a cotangent of each."""
    ends = _tensors(outputs, "outputs")
    seeds = [None] * len(ends) if given is None else [given] if is_tensor(given) else given
    if isinstance(seeds, RunTimeList):
        raise unsupported("a list of run-time length as the vectors", "Pass a tuple.")
    require(len(seeds) == len(ends), f"got {len(ends)} tensors and {len(seeds)} gradients")
    if any(value.owner in gradients().emitted[Mode.CALLERS] for value in values_of(ends)):
        gradients().need_recording()
    with gradients().switched(Mode.ON):
        return ends, [_seed(end, seed) for end, seed in zip(ends, seeds, strict=True)]


def _seed(output: Tensor, given: Tensor | None) -> Tensor:
    if given is not None:
        return expect(Tensor, like(output, given))
    require(output.numel() == 1, "grad can be implicitly created only for scalar outputs")
    require("complex" not in output.dtype, "grad can be implicitly created only for real outputs")
    return prims.full(output.shape, 1, output.dtype, "torch")


def _require_path(is_there: BoolLike, message: str) -> None:
    """It raises only when the program runs: until the graph is whole, the answer is a guess."""
    if is_there is False and not session().handlers:
        stage().builder.add(ops.CheckOp, False, error="RuntimeError", message=message)
    else:
        require(is_there, message)


def _require_tracked(outputs: Sequence[Tensor], reached: Sequence[BoolLike]) -> None:
    for position, output in enumerate(outputs):
        # What a leaf reaches does require gradients, whatever the arguments do.
        if len(outputs) > 1 or output.dtype not in INEXACT or all(it is False for it in reached):
            message = f"element {position} of tensors does not require grad and does not have a "
            _require_path(requires_grad(output), message + "grad_fn")


def _reaches(subject: Hashable, source: Sequence[SSAValue], outputs: Sequence[Tensor]) -> BoolLike:
    return gradients().ask(subject, values_of(outputs), source, lambda: True)


def _gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    keeps_graph: bool,
    retains: Any,
) -> list[Tensor]:
    if not inputs:
        return []
    results = request(ops.GradientOp, values_of(outputs), values_of(inputs), values_of(seeds))
    is_retained = keeps_graph if retains is None else retains is not False
    gradients().keeps_graph[op := expect(ops.GradientOp, results[0].owner)] = is_retained
    if keeps_graph:
        gradients().creating.add(op)
    found = iter(results)
    made = [x.each(lambda part: Tensor(next(found), part.shape, part.kind)) for x in inputs]
    return made if keeps_graph else list(map(detach, made))


def _flag(value: Any, name: str) -> bool:
    if isinstance(value, Bool):
        raise NeedsStatic(name)
    return bool(value)


@implements(torch.autograd.grad)
def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    only_inputs: bool = True,
    allow_unused: Any = None,
    is_grads_batched: Any = False,
    materialize_grads: Any = False,
) -> Any:
    keeps_graph, gives_zeros = _flag(create_graph, "create_graph"), _flag(materialize_grads, "it")
    if gives_zeros and allow_unused is False:
        message = "Expected allow_unused to be True or not passed when materialize_grads=True"
        raise Raises(ValueError, message)
    if _flag(is_grads_batched, "is_grads_batched"):
        options = create_graph, allow_unused, materialize_grads
        return _batched(outputs, inputs, grad_outputs, *options)
    ends, seeds = _seeded(outputs, grad_outputs)
    if isinstance(inputs, RunTimeList):
        return _grad_of_list(ends, inputs, seeds, keeps_graph, gives_zeros)
    starts = _tensors(inputs, "inputs")
    require(bool(starts), "grad requires non-empty inputs.")
    tracked = [requires_grad(x) for x in starts]
    reached = [
        is_tracked is not False and _reaches(position, values_of([x]), ends)
        for position, (x, is_tracked) in enumerate(zip(starts, tracked, strict=True))
    ]
    _require_tracked(ends, reached)
    for is_tracked in tracked:
        require(is_tracked, "One of the differentiated Tensors does not require grad")
    for position, is_reached in enumerate(reached if not (allow_unused or gives_zeros) else ()):
        _require_path(
            is_reached,
            f"The differentiated Tensor at index {position} appears to not have been used in the "
            "graph. Set allow_unused=True if this is the desired behavior.",
        )
    for x in starts:
        _require_plain_leaf(x)
    made = _gradients(ends, starts, seeds, keeps_graph, retain_graph)
    if gives_zeros or not allow_unused:
        return tuple(made)
    return _where_reached(tuple(made), tuple(reached))


@from_source
def _where_reached(made: Any, reached: Any) -> Any:
    return tuple([it if reached[at] else None for at, it in enumerate(made)])


@from_source
def _batched(outputs: Any, inputs: Any, vectors: Any, keeps: Any, unused: Any, zeros: Any) -> Any:
    def of_row(row: Any) -> Any:
        return torch.autograd.grad(outputs, inputs, row, True, keeps, True, unused, False, zeros)

    return torch.vmap(of_row)(vectors)


def _grad_of_list(
    outputs: list[Tensor],
    inputs: RunTimeList,
    seeds: list[Tensor],
    keeps_graph: bool,
    gives_zeros: bool,
) -> Any:
    if not all(map(holds_torch_tensors, inputs.columns)) or not specs.as_one_tensor(inputs.item):
        raise unsupported("a list of tensors of several types as the inputs", "Pass a tuple.")
    _require_tracked(outputs, [_reaches(0, inputs.columns, outputs)])
    found = request(ops.GradientOp, values_of(outputs), inputs.columns, values_of(seeds))
    return _as_tuple(RunTimeList(specs.List(inputs.item), tuple(found)), keeps_graph, gives_zeros)


@from_source
def _as_tuple(made: Any, keeps_graph: bool, gives_zeros: bool) -> Any:
    if not gives_zeros and not all(it.any() or not it.numel() for it in made):
        raise UnsupportedLimitError(
            "an item of this list has a gradient of zeros, and compiled code cannot tell whether "
            "PyTorch would give None. Pass `materialize_grads=True`."
        )
    return tuple([it if keeps_graph else it.detach() for it in made])


def _visible_leaves() -> list[Leaf]:
    """The leaves that may require gradients here: the weights, and those that the program made."""
    outside = session().outside
    held = [*outside.weight_values.values(), *(it.get() for it in _changed_in_place())]
    for source in {id(it): it for it in held if getattr(it, "requires_grad", False)}.values():
        leaf_of(expect(Tensor, outside.lift(source)))
    blocks = {node.block for node in stage().node.chain()}
    leaves = (it for value, it in gradients().leaves.items() if structure.home(value) in blocks)
    return [leaf for leaf in leaves if leaf.fields.read("requires_grad") is not False]


def _changed_in_place() -> list[Any]:
    return [entry for entry in session().speculation.state.values() if entry.place is None]


def _require_plain_leaf(x: Tensor) -> None:
    """PyTorch would run a weight's hooks, and go on into the graph that it came from."""
    if (source := source_of(x)) is None:
        return
    outside = session().outside
    outside.guard((id(source), "hooks"), read := partial(is_plain_leaf, source))
    if not read()[0]:
        raise CompileError(
            f"a gradient reaches {outside.name(source, '')}, which has a hook or is not a leaf",
            "Take the gradient of the program's result, outside the compiled function.",
        )


def _add_arguments(outputs: Sequence[Tensor]) -> None:
    """Take the arguments that require gradients as leaves."""
    notes = gradients()
    *_, root = stage().node.chain()
    for value in filter(partial(holds_torch_tensors, floating=True), root.block.args):
        if value in notes.leaves or session().outside.source_tensor(value) is not None:
            continue
        if value not in notes.tracked_inputs:
            notes.asked_inputs.add(value)
        elif isinstance(value.type, TensorType) and value not in stage().complex_parts:
            argument = Tensor(value)
            argument.born = 0
            argument_leaf(argument)
        elif notes.ask(value.index, values_of(outputs), [value], lambda: False) is not False:
            raise CompileError(
                "`backward` reaches a tensor from an earlier call, a list or a complex argument",
                "Use `x.detach().requires_grad_()`, or `torch.autograd.grad`.",
            )


@implements(torch.autograd.backward)
def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    grad_variables: None = None,
    inputs: Any = None,
) -> None:
    keeps_graph = _flag(create_graph, "create_graph")
    outputs, seeds = _seeded(tensors, grad_tensors)
    if inputs is None:
        _add_arguments(outputs)
        leaves = _visible_leaves()
        gradients().note(Backward(tick()), values_of([*outputs, *seeds]))
    else:
        leaves = list(map(_chosen_leaf, _tensors(inputs, "inputs")))
        require(bool(leaves), "`inputs` argument to `backward()` cannot be empty.")
    reached = [_reaches(leaf.key, values_of([leaf.tensor]), outputs) for leaf in leaves]
    _require_tracked(outputs, reached)
    chosen = [(leaf, it) for leaf, it in zip(leaves, reached, strict=True) if it is not False]
    made = _gradients(
        outputs, [leaf.tensor for leaf, _ in chosen], seeds, keeps_graph, retain_graph
    )
    if made:
        gradients().accumulating.add(expect(ops.GradientOp, viewed(value_of(made[0]))[-1].owner))
    with gradients().switched(Mode.ON if keeps_graph else Mode.OFF):
        for (leaf, is_reached), gradient in zip(chosen, made, strict=True):
            _require_plain_leaf(leaf.tensor)
            either(is_reached, partial(_accumulate, leaf, gradient, keeps_graph), lambda: None)


def _chosen_leaf(x: Tensor) -> Leaf:
    require(requires_grad(x), "can't retain_grad on Tensor that has requires_grad=False")
    return leaf_of(x, is_required=True)


def _accumulate(leaf: Leaf, gradient: Tensor, keeps_graph: bool) -> None:
    total: Value = invoke(_sum, leaf.fields.read("grad"), gradient, keeps_graph)
    leaf.fields.assign("grad", total)


@from_source
def _sum(old: Any, gradient: Any, keeps_graph: bool) -> Any:
    if old is None:
        return gradient
    return old + gradient if keeps_graph else old.add_(gradient)


@method(torch.Tensor, "backward")
def _backward_method(
    x: Tensor,
    gradient: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    inputs: Any = None,
) -> None:
    backward(x, gradient, retain_graph, create_graph, None, inputs)
