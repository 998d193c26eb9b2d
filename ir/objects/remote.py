"""The types of remote references and futures, whose values are on another worker."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tensorscript.ir.objects.futures import Future
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef, find_imported

_REFERENCE = "torch._C._distributed_rpc:PyRRef"
# The type of what each reference or future gives, once it is known or has been predicted.
HELD: weakref.WeakKeyDictionary[Any, specs.Spec] = weakref.WeakKeyDictionary()

Infer = Callable[[Any], specs.Spec]


class RemoteFuture(Future[Any]):
    """The result of a call on another worker."""


@dataclass(frozen=True, kw_only=True)
class Holding(ClassRef):
    """The class of an opaque reference or future, with the type of the value that it gives."""

    held: specs.Spec
    infer: Infer = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return f"{'Future' if self.live is RemoteFuture else 'RRef'}[{self.held}]"

    def matches(self, value: object) -> bool:
        return isinstance(value, self.live or ()) and held_by(value, self.infer) == self.held


def holder_spec(cls: type, held: specs.Spec, infer: Infer) -> specs.Opaque:
    return specs.Opaque(Holding(ClassRef.of(cls).path, cls, held=held, infer=infer))


def reference_spec(value: Any, infer: Infer) -> specs.Opaque | None:
    """The spec of an RRef, or None for any other value."""
    cls = find_imported(_REFERENCE)
    return holder_spec(cls, held_by(value, infer), infer) if isinstance(value, cls or ()) else None


def held_by(reference: Any, infer: Infer) -> specs.Spec:
    """The spec of the value behind a reference. One that Python made is fetched once for it."""
    if reference not in HELD:
        try:
            HELD[reference] = without_sizes(infer(reference.to_here()))
        except Exception:
            # The program meets the same failure when it fetches the value, if it does.
            return specs.NONE
    return HELD[reference]


def without_sizes(spec: specs.Spec) -> specs.Spec:
    """The spec with every size dynamic, since another worker's weights may have other sizes."""
    match spec:
        case specs.Tensor():
            return replace(spec, dims=(None,) * len(spec.dims))
        case specs.Tuple():
            return replace(spec, items=tuple(map(without_sizes, spec.items)))
        case specs.Record():
            return replace(spec, fields=tuple(map(without_sizes, spec.fields)))
        case specs.Union():
            return specs.join_all(map(without_sizes, spec.options))
        case specs.List() | specs.Cell():
            return replace(spec, item=without_sizes(spec.item))
        case specs.Dict():
            return replace(spec, value=without_sizes(spec.value))
    return spec
