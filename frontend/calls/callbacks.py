"""Calls that stay in Python because the user marked them so. Only the interpreter runs them."""

import typing
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache, partial

from tensorscript.frontend.core.calls import foreign_exceptions
from tensorscript.frontend.core.control import messages, paths, unions
from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.joins.leaves import rebuild, stored_leaves
from tensorscript.frontend.core.joins.value_specs import settled, with_origins
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.sharing import shared_in
from tensorscript.frontend.core.state.values import CONTENT, DictObject, Value, expect
from tensorscript.frontend.entry.signatures import annotation_spec
from tensorscript.frontend.syntax.source.type_comments import type_hints
from tensorscript.ir.errors import Error, LimitError, UnsupportedLimitError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.gradients import autograd
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch

# From the spec of a call's (arguments, keywords) to that of its result.
Predict = Callable[[specs.Spec], specs.Spec]

_RAISED = specs.Opaque(ClassRef.of(BaseException))


def call_python(
    function: Callable[..., object], args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    name = getattr(function, "__qualname__", repr(function))
    predict = partial(annotated_result, function)
    return call_outside(name, function, args, kwargs, predict, is_local=True)


class _Copying(Marshal):
    """Refuses to copy a container or an object that others hold, if the program changes it."""

    def __init__(self, changed: Collection[Hashable], shared: Collection[int], why: str) -> None:
        super().__init__()
        self._changed, self._shared, self._why = changed, shared, why

    def flatten(self, spec: specs.Spec, value: object) -> list[object]:
        is_changed = isinstance(spec, specs.Mutable) and spec.origin in self._changed
        if is_changed and id(value) in self._shared:
            raise UnsupportedLimitError(self._why)
        return super().flatten(spec, value)


def call_outside(
    name: str,
    function: Callable[..., object],
    args: Sequence[Value],
    kwargs: dict[str, Value],
    predict: Predict,
    *,
    is_local: bool = False,
) -> Value:
    """Emit a `ts.python_call`, which only the interpreter runs. Others refuse it by `name`.

    A function that `is_local` may return what this process holds elsewhere too.
    """
    if (union := unions.first_union((*args, *kwargs.values()))) is not None:
        return unions.split(
            union, lambda _: call_outside(name, function, args, kwargs, predict, is_local=is_local)
        )
    passed = tuple(args), DictObject(dict, None, {CONTENT: kwargs})
    taken, leaves = stored_leaves(passed)
    messages.require_written_out(taken)
    given = settled(with_origins(predict(taken), session().site()))
    # What the function raises inside `try` is a result. A wrong type is ours to report.
    catching = (BaseException,) if session().handlers else ()
    status = specs.Tuple((specs.BOOL, _RAISED) if catching else ())

    origins = [it.origin for it in specs.walk(given) if is_local and isinstance(it, specs.Mutable)]
    watches = {origin: identity.watch([origin]) for origin in origins}
    changed = cache(lambda: {origin for origin, is_changed in watches.items() if is_changed()})
    why = (
        f"{name} runs in Python and returns a list, dict or object that is kept elsewhere too, but "
        "compiled code has a copy and changes it. Return a copy, or change it in Python."
    )

    def callback(values: list[object]) -> Sequence[object]:
        marshal = Marshal()
        positional, named = marshal.rebuild(taken, iter(values))
        try:
            held = [function(*positional, **named)]
        except LimitError:
            raise
        except catching as error:
            return [
                True,
                error,
                *(0 if isinstance(s, specs.Number) else None for s in given.leaves),
            ]
        finally:
            marshal.generators.read_back()
        if not _unchanged(taken, (positional, named), values):
            raise Error(
                f"{name} runs in Python, and may not change the lists or objects it is given"
            )
        try:
            if changed():
                _Copying(changed(), shared_in(held), why).flatten(given, held[0])
            returned = marshal.flatten(given, held[0])
        except Mismatch:
            raise Error(
                f"{name} runs in Python and was taken to return {given}, but it returned "
                f"{spec_of(held[0])}. Annotate its result; a tensor must have the dtype and the "
                "rank of its first tensor argument."
            ) from None
        autograd.report(marshal.tensors_in(returned))
        return [*([False, None] if catching else ()), *returned]

    results = iter(
        foreign_exceptions.python_call(name, callback, leaves, specs.Tuple((status, given)))
    )
    if catching:
        failed, error = expect(tuple, rebuild(status, results))
        paths.leave_if(failed, lambda: foreign_exceptions.throw(error))
    return rebuild(given, results)


def _unchanged(spec: specs.Spec, value: object, leaves: list[object]) -> bool:
    def plain(leaf: object) -> object:
        if isinstance(leaf, list):
            return [plain(item) for item in leaf]
        return repr(leaf) if isinstance(leaf, int | float) else getattr(leaf, "shape", None)

    try:
        return bool(plain(Marshal().flatten(spec, value)) == plain(leaves))
    except Mismatch:
        return False


def annotated_result(function: Callable[..., object], taken: specs.Spec) -> specs.Spec:
    like = next(filter(None, map(specs.as_one_tensor, specs.walk(taken))), None)
    tensor = like and specs.in_parts(specs.Tensor(like.kind, like.dtype, (None,) * len(like.dims)))
    found = annotation_spec(type_hints(function).get("return", typing.Any), tensor)
    if found is None:
        # TorchScript takes an unannotated result to be a tensor, or None if nothing is returned.
        found = specs.join(tensor or specs.NEVER, specs.NONE)
    return found
