"""Writes an archive. The same contents always give the same bytes."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensorscript import __version__
from tensorscript.archive import flat_values
from tensorscript.archive.container import (
    MANIFEST,
    Pieces,
    Source,
    checksum,
    require_file,
    write_entries,
)
from tensorscript.archive.contents import (
    FORMAT,
    TENSORS,
    VERSION,
    Build,
    Contents,
    MethodContents,
    StoredBackward,
)
from tensorscript.archive.safetensors import TensorWriter
from tensorscript.files import replacing
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.spec_json import to_json

_IN_MEMORY_BYTES = 64 << 20


def with_extra_files(contents: Contents, more: Mapping[str, bytes | str] | None) -> Contents:
    """The contents, with more extra files. Text is kept as UTF-8."""
    files = {**contents.extra_files, **(more or {})}
    return replace(contents, extra_files={key: _file_bytes(key, it) for key, it in files.items()})


def _file_bytes(name: object, data: object) -> bytes:
    if not isinstance(name, str) or not isinstance(data, str | bytes | bytearray | memoryview):
        raise ArgumentError(
            f"extra_files maps names to bytes or text, but got {name!r:.60}: {type(data).__name__}"
        )
    return data.encode() if isinstance(data, str) else bytes(data)


def write_archive(contents: Contents, destination: Source) -> None:
    require_file(destination, "write")
    entries = _Writer().entries_of(contents)
    if isinstance(destination, str | os.PathLike):
        with replacing(destination) as file:
            write_entries(file, entries)
        return
    # A zip's bytes depend on where its file starts, and on whether that can seek.
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        write_entries(spool, entries)
        spool.seek(0)
        shutil.copyfileobj(spool, destination)


def _with_weights_as_state(contents: Contents) -> tuple[Contents, dict[str, Any]]:
    """A script's weights may change, so they keep their sharing of memory as the state does."""
    if (script := contents.script) is None:
        return contents, {}
    weights = [
        it.values() for method in contents.methods.values() for it in method.weights.values()
    ]
    described = {
        "tensors": to_json(script.tensors),
        "weights": {name: list(method.weights) for name, method in contents.methods.items()},
        "parameters": script.parameters,
        "training": script.is_training,
        "modes": script.modes,
    }
    methods = {name: replace(method, weights={}) for name, method in contents.methods.items()}
    state = [*contents.state, *script.leaves, *weights]
    return replace(contents, methods=methods, state=state), {"script": described}


class _Writer:
    def __init__(self) -> None:
        self._entries: dict[str, Pieces] = {}
        self._tensors = TensorWriter()

    def entries_of(self, contents: Contents) -> dict[str, Pieces]:
        contents, script = _with_weights_as_state(contents)
        state, storages = flat_values.encode(contents.state)
        extra_files = sorted(contents.extra_files.items())
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "producer": __version__,
            "methods": {name: self._method(name, it) for name, it in contents.methods.items()},
            "state": {**state, "storages": [self._tensors.add(it) for it in storages]},
            "extra_files": {name: self._add("extra", name, data) for name, data in extra_files},
            **script,
        }
        self._entries[TENSORS] = self._tensors.pieces()
        manifest["checksums"] = {name: checksum(pieces) for name, pieces in self._entries.items()}
        return {MANIFEST: [json.dumps(manifest).encode()], **self._entries}

    def _add(self, folder: str, label: str, data: bytes) -> str:
        """The entry's name is unique, and harmless to a tool that unpacks the archive."""
        plain = re.sub(r"[^A-Za-z0-9._-]", "_", label)[-100:]
        name = f"{folder}/{len(self._entries)}-{plain}"
        self._entries[name] = [data]
        return name

    def _method(self, name: str, method: MethodContents) -> dict[str, Any]:
        return {
            "signature": method.signature.to_json(),
            "ir": self._add("ir", f"{name}.mlir", method.ir.encode()),
            "builds": [self._build(name, build) for build in method.builds],
            "weights": {
                key: {**self._tensors.add(weight.source), "steps": weight.steps}
                for key, weight in method.weights.items()
            },
            **({} if method.is_trusted else {"trusted": False}),
            **({"gradients": self._backward(name, method.backward)} if method.backward else {}),
        }

    def _backward(self, name: str, stored: StoredBackward) -> dict[str, Any]:
        return {
            "forward": self._method(f"{name}.taped", stored.forward),
            "backward": self._method(f"{name}.backward", stored.backward),
            **{key: getattr(stored, key) for key in ("inputs", "outputs", "kept")},
        }

    def _build(self, name: str, build: Build) -> dict[str, Any]:
        code = build.code
        return {
            "backend": build.backend,
            "runtime": build.runtime,
            "target": code.target,
            "features": sorted(code.features),
            "code": self._add("code", f"{name}.{code.target}.o", code.object_code),
            "constants": {key: self._tensors.add(it) for key, it in code.constants.items()},
            "metadata": code.metadata,
        }
