"""The calling convention that all back ends share, with what autograd needs of a call."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, starmap
from typing import Any

import numpy as np

from tensorscript.ir.errors import ArgumentError, UnsupportedLimitError
from tensorscript.ir.signature import specs, structured_results
from tensorscript.ir.signature.arguments import flatten_arguments, require_absent
from tensorscript.ir.signature.complex_results import shared_parts, with_shared_parts
from tensorscript.ir.signature.gradients import autocast, autograd
from tensorscript.ir.signature.gradients.inner_results import guard_inner_results
from tensorscript.ir.signature.gradients.recording import (
    Recording,
    each,
    items_of,
    overlapping,
    overwrite,
)
from tensorscript.ir.signature.gradients.tracked_results import track_own_results
from tensorscript.ir.signature.marshal import Marshal, arrays_in
from tensorscript.ir.signature.marshal.streaming import for_streams
from tensorscript.ir.signature.schema import REPLACES_PARAMETERS, SHOWS_TENSORS, Executor, Signature
from tensorscript.ir.signature.streams import start_stream

_FEW = 12


def call(
    signature: Signature,
    run: Executor,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    state: dict[str, Any],
) -> Any:
    """Call `run` as Python would call the program. `state` has this signature's keys."""
    return call_with(signature, marshal_class(signature)(), run, args, kwargs, state)


def marshal_class(signature: Signature, plain: type[Marshal] = Marshal) -> type[Marshal]:
    """The class that serves this signature as `plain` serves an ordinary call."""
    return for_streams(plain) if isinstance(signature.result, specs.Stream) else plain


def call_with(
    signature: Signature,
    marshal: Marshal,
    run: Executor,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    state: dict[str, Any],
) -> Any:
    try:
        leaves = flatten_arguments(signature, marshal, signature.bind(args, kwargs), state)
    except ArgumentError as refusal:
        if (failure := refusal.__cause__) is None:
            raise
        # A future has failed in a way that the program has no type for.
        if str(refusal) not in getattr(failure, "__notes__", ()):
            failure.add_note(str(refusal))
        raise failure from None
    return run_flat(signature, marshal, run, leaves)


def run_flat(signature: Signature, marshal: Marshal, run: Executor, leaves: list[Any]) -> Any:
    """Finish a call whose arguments `marshal` has already flattened into `leaves`."""
    if isinstance(signature.result, specs.Stream):
        return start_stream(signature, marshal, run, leaves, run_flat)
    if signature.needs_no_grad and autograd.is_recording():
        raise ArgumentError(
            f"{signature.name}() was compiled for gradients being off, and in Python it does "
            "something else while they are on. Call it under `torch.no_grad()`, or use ts.jit."
        )
    if signature.needs_recording and autograd.is_switched_off():
        raise autograd.GradientError(
            f"{signature.name}() takes the gradient of a tensor that does not require grad under "
            "`torch.no_grad()`. Call it under `torch.enable_grad()`, or put that inside it."
        )
    for name in signature.absent_attributes:
        require_absent(signature, name, marshal, leaves)
    sources = _tracked_inputs(signature, marshal, leaves) if marshal.tensors else {}
    results: Sequence[Any] = ()
    held = [(leaves[at], list(leaves[at] or ())) for at in signature.read_only_stores]
    watched: list[tuple[Any, Any]] = []
    for position in signature.watched_writes if sources else ():
        watched += autograd.watch_leaves(sources.get(autograd.input_bit(position), ()))
    if signature.calls_python and autograd.is_recording():
        run = partial(autograd.collecting, run, sources.setdefault(autograd.WEIGHTS, []))
    recording = _recording(signature, marshal, leaves, sources) if sources else None
    if recording is not None:
        run = partial(recording.run, run, len(signature.result.leaves))
    if signature.orders:
        run = signature.result_orders.around(run, leaves, marshal.weight_leaves, marshal.packer)
    try:
        results = marshal.generators.lent_to(run)(leaves)
        if signature.leaf_results:
            results = _with_own_leaves(signature, marshal, results)
        if signature.complex_results and len(results) > 2:
            results = with_shared_parts(signature.complex_results, results, marshal.is_unclaimed)
        if signature.view_bases and autograd.is_recording():
            for view, base in _views(signature, marshal, [*results, *leaves]):
                marshal.adopt_view(view, base)
        if recording is not None:
            results, sources = _attach(signature, recording, marshal, sources, leaves, results), {}
    except Exception as error:
        if SHOWS_TENSORS in signature.traits:
            _require_shown_as_in_python(marshal, error)
        is_arithmetic = isinstance(error, ZeroDivisionError | OverflowError)
        if marshal.float64_argument is None or not is_arithmetic:
            raise
        raise ArgumentError(
            f"{signature.name}() argument '{marshal.float64_argument}': an np.float64 was taken "
            f"for a float, and arithmetic failed ({error}) where NumPy may give inf or NaN. "
            "To accept it, compile with an example like it."
        ) from error
    finally:
        for position in signature.written:
            tensors = marshal.tensors_in(leaves[position])
            if watched:
                tensors = [it for it in tensors if all(it is not leaf for leaf, _ in watched)]
            autograd.bump_versions(tensors)
        if sources:
            results = _track(signature, marshal, sources, leaves, results)
        for items, before in held:
            _lock_new_items(items or [], before)
        marshal.write_back()
        if watched:
            autograd.require_unwritten(watched)
    if signature.sets_grad_mode:
        autograd.set_recording(signature.sets_grad_mode[0])
    marshal.may_return_views = signature.may_return_views
    if signature.views:
        given = set(map(id, arrays_in(leaves)))
        results = [
            _as_view(marshal, it, given) if at in signature.views else it
            for at, it in enumerate(results)
        ]
    if signature.own_results:
        track_own_results(signature, marshal, results, leaves)
    if autograd.is_recording() and _may_overlap(signature, results):
        _relate_results(signature, marshal, results, leaves)
    if signature.read_only:
        results = [
            _locked(it) if at in signature.read_only else it for at, it in enumerate(results)
        ]
    if signature.returns_structured:
        results = structured_results.with_shared_fields(signature.result, results, leaves)
    return marshal.rebuild(signature.result, iter(results))


def _require_shown_as_in_python(marshal: Marshal, error: Exception) -> None:
    """The graph does not know whether autograd records the call, so its text takes it not to."""
    is_tracked = any(it.requires_grad for _, it in marshal.tensors.values())
    is_shown = any(isinstance(it, str) and "tensor(" in it for it in error.args)
    if is_shown and is_tracked and autograd.is_recording():
        raise UnsupportedLimitError(
            f"the program raised {error!r}, in which compiled code cannot show a tensor's "
            "`grad_fn`. Show `x.detach()` in that message."
        ) from error


def _with_own_leaves(signature: Signature, marshal: Marshal, results: Sequence[Any]) -> list[Any]:
    """The results, with a new name for each leaf that the program has made."""
    found = list(results)
    renamed: dict[int, Any] = {}

    def make_leaf(cell: str, tensor: Any) -> None:
        autograd.make_leaf(marshal.new_grads.get(cell), tensor)

    for at, cell in zip(signature.leaf_results, signature.leaf_cells, strict=True):
        if found[at] is not None:
            found[at] = renamed.setdefault(id(found[at]), found[at][...])
            marshal.on_new_tensors(found[at], partial(make_leaf, cell))
    return found


def _views(signature: Signature, marshal: Marshal, values: list[Any]) -> list[tuple[Any, Any]]:
    """The results that are views and have no tensor yet, each with its base."""
    places = zip(signature.view_bases[::2], signature.view_bases[1::2], strict=True)
    pairs = [(values[at], values[base]) for at, base in places]
    return [pair for pair in pairs if marshal.is_view_of(*pair)]


def _may_overlap(signature: Signature, results: Sequence[Any]) -> bool:
    """A quick test for a few results. Many would have too many pairs."""
    arrays = _float_tensors(signature, results)
    return len(arrays) > _FEW or any(starmap(np.may_share_memory, combinations(arrays, 2)))


def _float_tensors(signature: Signature, results: Sequence[Any]) -> list[Any]:
    found = items_of([results[at] for at in signature.float_results])
    return [it for it in found if isinstance(it, np.ndarray)]


def _relate_results(
    signature: Signature, marshal: Marshal, results: Sequence[Any], leaves: list[Any]
) -> None:
    """Have autograd follow a write to an untracked result into those that overlap, or refuse it."""
    arrays = {id(it): it for it in _float_tensors(signature, results)}
    found = list(filter(marshal.is_unclaimed, arrays.values()))
    shared = [found[at] for at in overlapping(found)]
    tuples = (it for it in specs.walk(signature.result) if isinstance(it, specs.Tuple))
    # The parts of a complex result do not become tensors, and a GPU's arrays may not.
    if all(type(it) is np.ndarray for it in shared) and not any(map(specs.as_one_tensor, tuples)):
        for view, base in _views(signature, marshal, [*results, *leaves]) if shared else ():
            if marshal.is_unclaimed(view):
                if marshal.is_unclaimed(base):
                    marshal.adopt(base, marshal.new_tensor(base))
                marshal.adopt_view(view, base)
        for array in filter(marshal.is_unclaimed, shared):
            marshal.adopt(array, autograd.without_recorded_writes(marshal.new_tensor(array)))
    marshal.on_new_tensors(shared, autograd.without_recorded_writes)


def _tracked_inputs(
    signature: Signature, marshal: Marshal, leaves: list[Any]
) -> dict[int, list[Any]]:
    """The tensors that autograd follows into this call, by their bit in a mask of sources."""
    for position in signature.sets_requires_grad:
        for tensor in marshal.tensors_in(leaves[position]):
            tensor.requires_grad_()
    if not (
        signature.concerns_autograd
        and autograd.is_recording()
        and any(it.requires_grad for _, it in marshal.tensors.values())
    ):
        return {}
    given = {autograd.input_bit(at): marshal.tensors_in(it) for at, it in enumerate(leaves)}
    for position in signature.recorded_writes:
        for tensor in given[autograd.input_bit(position)]:
            autograd.require_writable(tensor)
    given[autograd.WEIGHTS] = marshal.weights
    tracked = {bit: [it for it in tensors if it.requires_grad] for bit, tensors in given.items()}
    return {bit: tensors for bit, tensors in tracked.items() if tensors}


def _recording(
    signature: Signature, marshal: Marshal, leaves: list[Any], sources: dict[int, list[Any]]
) -> Recording | None:
    """The call as autograd is to record it, or None if its results must refuse `backward`."""
    if marshal.differentiator is None or signature.calls_python or not signature.gradient_outputs:
        return None
    if REPLACES_PARAMETERS in signature.traits:
        return None
    written = [it for at in signature.written for it in marshal.tensors_in(leaves[at])]
    if "takes gradients" in signature.traits and any(it.requires_grad for it in written):
        return None  # A training step, whose graph PyTorch has freed.
    if written and _writes_shared_memory(signature, leaves):
        return None
    inputs = [*leaves, *marshal.weight_leaves]
    tensors = [each(marshal.tensor_at, leaf) for leaf in inputs]
    unsure = _unsure_outputs(signature, marshal, leaves, sources)
    effects = signature.effects
    return Recording(marshal.differentiator, effects, inputs, tensors, len(leaves), unsure)


def _unsure_outputs(
    signature: Signature, marshal: Marshal, leaves: list[Any], sources: dict[int, list[Any]]
) -> tuple[int, ...]:
    """Those that require gradients on only some paths, or through only some items of a list."""
    masks, bits = signature.gradient_masks, sum(sources)
    lists = ((autograd.input_bit(at), it) for at, it in enumerate(leaves) if type(it) is list)
    mixed = sum(bit for bit, it in lists if len(sources.get(bit, ())) < len(marshal.tensors_in(it)))
    certain = signature.certain_sources if len(signature.certain_sources) == len(masks) else masks
    outputs = signature.gradient_outputs
    return tuple([at for at in outputs if masks[at] & bits and not certain[at] & bits & ~mixed])


def _writes_shared_memory(signature: Signature, leaves: list[Any]) -> bool:
    """Whether an argument that it writes may overlap another, which its derivative ignores."""
    count = len(leaves) - len(signature.state.leaves)
    arguments = list(arrays_in(leaves[:count]))
    written = arrays_in([leaves[at] for at in signature.written if at < count])
    return any(sum(np.may_share_memory(x, it) for it in arguments) > 1 for x in written)


def _attach(
    signature: Signature,
    recording: Recording,
    marshal: Marshal,
    sources: dict[int, list[Any]],
    leaves: list[Any],
    results: Sequence[Any],
) -> list[Any]:
    """Put the call into autograd's graph. It gives the results to rebuild."""
    count, bits, values = len(results), sum(sources), [*results, *leaves]
    is_tracked: list[Any] = [bool(mask & bits) for mask in signature.gradient_masks]
    for at, flags in recording.tracked().items():
        is_tracked[at] = flags
    for at, mask in zip(signature.saved_writes[::2], signature.saved_writes[1::2], strict=False):
        saved = marshal.tensors_in(leaves[at]) if mask & bits else []
        marshal.afterwards += [partial(recording.watch_written, it) for it in saved]
    for at in signature.custom_results:
        if at in signature.gradient_outputs and is_tracked[at]:
            values[at] = each(lambda it: it if it is None else it[...], values[at])
    overwritten, views = {}, _views(signature, marshal, values) if signature.view_bases else []

    def is_wanted(position: int, array: Any, flag: bool) -> bool:
        if (tensor := marshal.tensor_at(array)) is None:
            return flag and all(array is not it for it, _ in views)
        is_changed = position - count in signature.written and not autograd.is_leaf_memory(tensor)
        if is_changed and (flag or tensor.requires_grad):
            overwritten[id(array)] = tensor
        return id(array) in overwritten and position >= count

    wanted = {
        at: (values[at], each(partial(is_wanted, at), values[at], is_tracked[at]))
        for at in signature.gradient_outputs
    }
    lent = [it for it, _ in marshal.tensors.values()] if signature.may_return_views else []
    made = recording.attach(wanted, lent)
    inner = map(id, items_of([values[at] for at in signature.inner_results]))
    guard_inner_results(signature.name, [made[it] for it in dict.fromkeys(inner) if it in made])
    if signature.autocast_backward and made:
        check = partial(autocast.require_off, signature.autocast_backward)
        next(iter(made.values())).grad_fn.register_prehook(check)
    for array in items_of([values[at] for at in signature.gradient_outputs]):
        if id(array) in overwritten:
            overwrite(overwritten.pop(id(array)), made.pop(id(array)))
        elif id(array) in made:
            marshal.adopt(array, made[id(array)])
    for view, base in views:
        marshal.adopt_view(view, base)
    if signature.complex_results:
        marshal.shared_parts = shared_parts(signature.complex_results, values[:count], lent)
    return [
        it if is_tracked[at] or at in signature.leaf_results else marshal.detached(it)
        for at, it in enumerate(values[:count])
    ]


def _track(
    signature: Signature,
    marshal: Marshal,
    sources: dict[int, list[Any]],
    leaves: list[Any],
    results: Sequence[Any],
) -> list[Any]:
    """Have what depends on the sources refuse `backward`. It gives the results to rebuild."""
    count, masks = len(signature.result.leaves), signature.gradient_masks

    def refusal(mask: int) -> Callable[[Any], None] | None:
        found = [it for bit, tensors in sources.items() if mask & bit for it in tensors]
        return partial(autograd.refuse_backward, signature.name, found) if found else None

    for position, leaf in enumerate(leaves):
        if refuse := refusal(masks[count + position]):
            marshal.on_new_tensors(leaf, refuse)
            for tensor in marshal.tensors_in(leaf) if position in signature.written else ():
                refuse(tensor)
    refusals = list(map(refusal, masks[: len(results)]))
    for leaf, refuse in zip(results, refusals, strict=True):
        if refuse:
            marshal.on_new_tensors(leaf, refuse)
    return [
        it if refusals[at] or at in signature.leaf_results else marshal.detached(it)
        for at, it in enumerate(results)
    ]


def _as_view(marshal: Marshal, leaf: Any, given: set[int]) -> Any:
    """The leaf, with a new view for each input that it is or holds."""
    if isinstance(leaf, list):
        leaf[:] = [_as_view(marshal, item, given) for item in leaf]
    return marshal.view_of(leaf) if id(leaf) in given else leaf


def _locked(leaf: Any) -> Any:
    """A read-only view of an array, or of each that a list holds."""
    if isinstance(leaf, list):
        return [_locked(item) for item in leaf]
    if leaf is not None:
        leaf = leaf.view()
        leaf.flags.writeable = False
    return leaf


def _lock_new_items(items: list[Any], before: list[Any]) -> None:
    old = Counter(map(id, before))
    for at, item in enumerate(items):
        old[id(item)] -= 1
        if old[id(item)] < 0:
            items[at] = _locked(item)
