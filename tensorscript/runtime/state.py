"""What a compiled program keeps between calls."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorscript.archive import flat_values
from tensorscript.ir.errors import ArchiveError, ArgumentError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch
from tensorscript.locks import new_lock


def flat_copy(spec: specs.Record, values: dict[str, Any]) -> list[Any]:
    """A copy of the state's flat values."""
    return flat_values.copied(flat_values_of(spec, values))


def flat_values_of(spec: specs.Record, values: dict[str, Any]) -> list[Any]:
    try:
        return Marshal(arrays_for_tensors=True).flatten(spec, values)
    except Mismatch as mismatch:
        raise _misfit("", mismatch) from None


def rebuilt(spec: specs.Record, leaves: list[Any]) -> dict[str, Any]:
    """The leaves may come from an archive that was altered."""
    try:
        values: dict[str, Any] = Marshal().rebuild(spec, iter(leaves))
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise ArchiveError(f"the archive's state does not fit its signature: {error}") from error
    return values


class State(Mapping[str, Any]):
    """The attributes that the program writes, by path. An entry can be set, but not removed."""

    def __init__(self, spec: specs.Record, leaves: list[Any], *, arrays_for_tensors: bool) -> None:
        self.spec = spec
        self.arrays_for_tensors = arrays_for_tensors
        # A call holds it throughout, so that calls take turns.
        self.lock = new_lock()
        self._first_leaves = leaves
        self._live: dict[str, Any] | None = None

    @property
    def live(self) -> dict[str, Any]:
        """The dict that calls write. It is made on first use, since tensors need PyTorch."""
        with self.lock:
            if self._live is None:
                self._live, self._first_leaves = rebuilt(self.spec, self._first_leaves), []
            return self._live

    def snapshot(self) -> list[Any]:
        """A copy of the flat values, taken between calls."""
        with self.lock:
            if self._live is None:
                return flat_values.copied(self._first_leaves)
            return flat_copy(self.spec, self._live)

    def __getitem__(self, key: str) -> Any:
        with self.lock:
            return self.live[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self:
            raise KeyError(f"{key!r} is not part of the state, which has {list(self)}")
        spec = specs.content_of(self.spec.fields[self.spec.keys.index(key)])
        try:
            Marshal(arrays_for_tensors=self.arrays_for_tensors).flatten(spec, value)
        except Mismatch as mismatch:
            raise _misfit(f"[{key!r}]", mismatch) from None
        with self.lock:
            self.live[key] = value

    def __contains__(self, key: object) -> bool:
        return key in self.spec.keys

    def __iter__(self) -> Iterator[str]:
        return iter(self.spec.keys)

    def __len__(self) -> int:
        return len(self.spec.keys)

    def __repr__(self) -> str:
        return f"State({self.live!r})"


def _misfit(step: str, mismatch: Mismatch) -> ArgumentError:
    return ArgumentError(
        f"state{step}{mismatch.path}: expected {mismatch.expected}, "
        f"but got {spec_of(mismatch.value)}"
    )
