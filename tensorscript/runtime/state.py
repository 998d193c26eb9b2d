"""A program's state: the attributes that it writes, and so keeps from one call to the next."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorscript.archive import flat_values
from tensorscript.backends.runtime.fast_path.shared_outputs import ParkedState
from tensorscript.ir.errors import ArchiveError, ArgumentError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal, Mismatch
from tensorscript.ir.signature.placement import mirroring
from tensorscript.locks import new_lock


class State(Mapping[str, Any]):
    """The attributes that the program writes, by path. An entry can be set, but not removed.

    The values stay with their owner, such as the user's module. `read` gives a new dict of them,
    in the order of `spec`, and `write` replaces one.
    """

    def __init__(
        self,
        spec: specs.Record,
        read: Callable[[], dict[str, Any]],
        write: Callable[[str, Any], None],
        lock: "threading.RLock | None" = None,
        *,
        arrays_for_tensors: bool = False,
    ) -> None:
        self.spec, self.read, self.write = spec, read, write
        self.arrays_for_tensors = arrays_for_tensors
        # Empty, unless the fast path may leave the values in native memory.
        self.parking: list[ParkedState | None] = []
        # A call holds it throughout, so that calls take turns.
        self.lock = lock or new_lock()

    def write_changes(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        for key, value in after.items():
            if value is not before[key]:
                self.write(key, value)

    def leaves(self) -> list[Any]:
        """The flat values, which share the entries' memory, unless that is a GPU's."""
        try:
            with mirroring():
                return Marshal(arrays_for_tensors=True).flatten(self.spec, self.read())
        except Mismatch as mismatch:
            raise _misfit("", mismatch) from None

    def snapshot(self) -> list[Any]:
        """A copy of the flat values, taken between calls."""
        with self.lock:
            return flat_values.copied(self.leaves())

    def __getitem__(self, key: str) -> Any:
        with self.lock:
            return self.read()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self:
            raise KeyError(f"{key!r} is not part of the state, which has {list(self)}")
        spec = specs.content_of(self.spec.fields[self.spec.keys.index(key)])
        try:
            with mirroring():
                Marshal(arrays_for_tensors=self.arrays_for_tensors).flatten(spec, value)
        except Mismatch as mismatch:
            raise _misfit(f"[{key!r}]", mismatch) from None
        with self.lock:
            self.write(key, value)

    def __contains__(self, key: object) -> bool:
        return key in self.spec.keys

    def __iter__(self) -> Iterator[str]:
        return iter(self.spec.keys)

    def __len__(self) -> int:
        return len(self.spec.keys)

    def __repr__(self) -> str:
        return f"State({self.read()!r})"


class OwnState(State):
    """A state that owns its values. They are made on first use, since tensors need PyTorch.

    After a call that has parked them, they are likewise made when they are next read.
    """

    def __init__(self, spec: specs.Record, leaves: list[Any], *, arrays_for_tensors: bool) -> None:
        values: dict[str, Any] = {}
        unmade, lock = [leaves], new_lock()
        parking: list[ParkedState | None] = [None]

        def read() -> dict[str, Any]:
            if unmade or parking[0]:
                with lock:
                    if parked := parking[0]:
                        parked.unpark(parked, values.__setitem__)
                        parking[0] = None
                    if unmade:
                        values.update(rebuilt(spec, unmade[0]))
                        unmade.clear()
            return values.copy()

        def write(key: str, value: Any) -> None:
            if unmade or parking[0]:
                read()
            values[key] = value

        super().__init__(spec, read, write, lock, arrays_for_tensors=arrays_for_tensors)
        self._unmade, self.parking = unmade, parking

    def leaves(self) -> list[Any]:
        return self._unmade[0] if self._unmade else super().leaves()


def rebuilt(spec: specs.Record, leaves: list[Any]) -> dict[str, Any]:
    """The state's values, rebuilt from flat ones that may come from an altered archive."""
    try:
        values: dict[str, Any] = Marshal().rebuild(spec, iter(leaves))
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise ArchiveError(f"the archive's state does not fit its signature: {error}") from error
    return values


def _misfit(step: str, mismatch: Mismatch) -> ArgumentError:
    return ArgumentError(
        f"state{step}{mismatch.path}: expected {mismatch.expected}, "
        f"but got {spec_of(mismatch.value)}"
    )
