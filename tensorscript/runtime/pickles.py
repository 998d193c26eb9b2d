"""Pickles a compiled program, so that a worker loads and links it once however often it comes."""

import io
import os
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import tensorscript
from tensorscript.archive import flat_values
from tensorscript.archive.contents import Contents
from tensorscript.archive.writer import with_extra_files, write_archive
from tensorscript.backends.runtime.memory import aligned_copy
from tensorscript.locks import new_lock

if TYPE_CHECKING:
    from tensorscript.runtime.compiled import Compiled

# The attribute by which workers know a program's code and weights.
_IDENTITY = "_identity"
_MOST_KEPT = 8
_ARRIVED: OrderedDict[tuple[str, str | None], "Compiled"] = OrderedDict()
_LOCK = new_lock()


def packed(program: "Compiled") -> tuple[Any, ...]:
    """What `__reduce__` gives: the archive, and beside it all that can differ between trips."""
    identity = vars(program).setdefault(_IDENTITY, os.urandom(16).hex())
    contents, file = with_extra_files(program._snapshot(), {}), io.BytesIO()
    write_archive(contents, file)
    changing = flat_values.encode(contents.state), contents.extra_files
    return arrive, (identity, program._device, file.getvalue(), *changing)


def arrive(
    identity: str, device: str | None, archive: bytes, state: Any, files: dict[str, bytes]
) -> "Compiled":
    """A program with a state of its own, which shares the code of an earlier arrival."""
    described, storages = state
    leaves = flat_values.decode(described, [aligned_copy(storage) for storage in storages])
    with _LOCK:
        key = identity, device
        if key not in _ARRIVED:
            _ARRIVED[key] = tensorscript.load(io.BytesIO(archive), device)
        _ARRIVED.move_to_end(key)
        first = _ARRIVED[key]
        if len(_ARRIVED) > _MOST_KEPT:
            _ARRIVED.popitem(last=False)
        contents = Contents(first._contents, leaves, files)
        program = type(first)(contents, device=device, arrays_for_tensors=True)
        for name, method in first.methods.items():
            if method.target is not None:
                program.methods[name]._runner = method._runner
    vars(program)[_IDENTITY] = identity
    return program
