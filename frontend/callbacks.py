"""Calls that stay in Python because the user marked them so. Only the interpreter runs them."""

import typing
from collections.abc import Sequence
from typing import Any

from tensorscript.frontend.core import unions
from tensorscript.frontend.core.describing import settled, with_origins
from tensorscript.frontend.core.leaves import leaf_types, rebuild, stored_leaves
from tensorscript.frontend.core.session import session
from tensorscript.frontend.core.values import CONTENT, DictObject
from tensorscript.frontend.signatures import annotation_spec
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.type_comments import type_hints
from tensorscript.ir import ops, specs
from tensorscript.ir.errors import CompileError, Error
from tensorscript.ir.inference import spec_of
from tensorscript.ir.marshal import Marshal, Mismatch


def call_python(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (union := unions.first_union((*args, *kwargs.values()))) is not None:
        return unions.split(union, lambda _: call_python(function, args, kwargs))
    name = getattr(function, "__qualname__", repr(function))
    if session().handlers:
        raise CompileError(
            f"{name} runs in Python, so it cannot be called inside `try` or `with`",
            "Catch the exception inside that function.",
        )
    passed = tuple(args), DictObject(dict, None, {CONTENT: kwargs})
    taken, leaves = stored_leaves(passed)
    given = _result_spec(function, taken)

    def callback(values: list[Any]) -> Sequence[Any]:
        marshal = Marshal()
        positional, named = marshal.rebuild(taken, iter(values))
        result = function(*positional, **named)
        if not _unchanged(taken, (positional, named), values):
            raise Error(
                f"{name} runs in Python, and may not change the lists or objects it is given"
            )
        try:
            return marshal.flatten(given, result)
        except Mismatch:
            raise Error(
                f"{name} runs in Python and was taken to return {given}, but it returned "
                f"{spec_of(result)}. Annotate its result; a tensor must have the dtype and the "
                "rank of its first tensor argument."
            ) from None

    key = f"{name}#{len(session().callbacks)}"
    session().callbacks[key] = callback
    results = stage().builder.add(ops.PythonCallOp, *leaves, types=leaf_types(given), callee=key)
    return rebuild(given, iter(results))


def _unchanged(spec: specs.Spec, value: Any, leaves: list[Any]) -> bool:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, list):
            return [plain(item) for item in leaf]
        return repr(leaf) if isinstance(leaf, int | float) else getattr(leaf, "shape", None)

    try:
        return bool(plain(Marshal().flatten(spec, value)) == plain(leaves))
    except Mismatch:
        return False


def _result_spec(function: Any, taken: specs.Spec) -> specs.Spec:
    like = next((leaf for leaf in taken.leaves if isinstance(leaf, specs.Tensor)), None)
    tensor = like and specs.Tensor(like.kind, like.dtype, (None,) * len(like.dims))
    found = annotation_spec(type_hints(function).get("return", typing.Any), tensor)
    if found is None:
        # TorchScript takes an unannotated result to be a tensor, or None if nothing is returned.
        found = specs.join(tensor or specs.NEVER, specs.NONE)
    return settled(with_origins(found, session().site()))
