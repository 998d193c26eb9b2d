"""Reads an archive. Nothing in the file is run, imported or used as a path."""

import json
import os
from dataclasses import replace
from typing import Any

import numpy as np

from tensorscript import __version__
from tensorscript.archive import flat_values
from tensorscript.archive.container import MANIFEST, Container, Source
from tensorscript.archive.contents import (
    FORMAT,
    TENSORS,
    VERSION,
    Build,
    Contents,
    MethodContents,
    Script,
    StoredBackward,
    Weight,
)
from tensorscript.archive.safetensors import TensorReader
from tensorscript.backends.runtime.native import NativeCode
from tensorscript.ir.errors import ArchiveError
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.signature.spec_json import from_json

# What reading JSON data of the wrong form raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def read_archive(source: Source, *, mmap: bool = False) -> Contents:
    """Read an archive's contents.

    With `mmap`, the weights are views of the file, which must then stay as it is.
    """
    try:
        container = Container(source, is_mapped=mmap)
        return _Reader(container, _manifest_of(container)).contents()
    except ArchiveError as error:
        raise ArchiveError(f"{name_of(source)}: {error}") from None
    except MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ArchiveError(f"{name_of(source)}: the manifest is malformed: {reason}") from error


def name_of(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", "the file object"))


def _manifest_of(container: Container) -> dict[str, Any]:
    manifest = json.loads(bytes(container.read(MANIFEST)))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ArchiveError(f"not a tensorscript archive: its {MANIFEST} is another program's")
    if manifest["version"] > VERSION:
        raise ArchiveError(
            f"the archive has the newer format {manifest['version']}, from tensorscript "
            f"{manifest.get('producer')}. This is tensorscript {__version__}, which reads format "
            f"{VERSION}: upgrade it."
        )
    if manifest["version"] != VERSION:
        raise ValueError(f"there is no format {manifest['version']}")
    return manifest


def _script(
    data: dict[str, Any], leaves: list[Any], start: int, methods: dict[str, MethodContents]
) -> tuple[Script, list[Any]]:
    """The script and the state. The leaves after those become the methods' weights."""
    tensors = from_json(data["tensors"])
    end = start + len(tensors.leaves)
    keys = [(name, key) for name in methods for key in data["weights"][name]]
    if not all(isinstance(leaf, np.ndarray) for leaf in leaves[start:]):
        raise ValueError("a weight of the script is not an array")
    for (name, key), values in zip(keys, leaves[end:], strict=True):
        methods[name].weights[key] = Weight(values)
    parameters = None if data["parameters"] is None else tuple(data["parameters"])
    modes = tuple(map(bool, data["modes"]))
    script = Script(tensors, leaves[start:end], parameters, bool(data["training"]), modes)
    return script, leaves[:start]


class _Reader:
    def __init__(self, container: Container, manifest: dict[str, Any]) -> None:
        self._container = container
        self._manifest = manifest
        self._tensors = TensorReader(self._entry(TENSORS))

    def _entry(self, name: str) -> memoryview:
        return self._container.read(name, int(self._manifest["checksums"][name]))

    def contents(self) -> Contents:
        methods = {name: self._method(it) for name, it in self._manifest["methods"].items()}
        if not methods:
            raise ValueError("it lists no method")
        # Constants in a spec are compared by identity, so the methods share one spec of the state.
        shared = next(iter(methods.values())).signature.state
        for name, method in methods.items():
            methods[name] = replace(method, signature=replace(method.signature, state=shared))
        state = self._state(self._manifest["state"])
        script = None
        if "script" in self._manifest:
            script, state = _script(self._manifest["script"], state, len(shared.leaves), methods)
        if len(state) != len(shared.leaves):
            raise ValueError("the state does not fit the signature")
        files = {name: bytes(self._entry(it)) for name, it in self._manifest["extra_files"].items()}
        return Contents(methods, state, files, script)

    def _state(self, data: dict[str, Any]) -> list[Any]:
        stored = [self._tensors.take(reference) for reference in data["storages"]]
        return flat_values.decode(data, [it.view(np.uint8) for it in stored])

    def _method(self, data: dict[str, Any]) -> MethodContents:
        weights = data["weights"].items()
        return MethodContents(
            Signature.from_json(data["signature"]),
            str(self._entry(data["ir"]), "utf-8"),
            {key: Weight(self._tensors.get(it), it["steps"]) for key, it in weights},
            tuple(map(self._build, data["builds"])),
            is_trusted=bool(data.get("trusted", True)),
            backward=self._backward(data["gradients"]) if "gradients" in data else None,
        )

    def _backward(self, data: dict[str, Any]) -> StoredBackward:
        inputs, outputs, kept = (tuple(map(int, data[it])) for it in ("inputs", "outputs", "kept"))
        forward, backward = self._method(data["forward"]), self._method(data["backward"])
        return StoredBackward(forward, backward, inputs, outputs, kept)

    def _build(self, data: dict[str, Any]) -> Build:
        code = NativeCode(
            target=str(data["target"]),
            features=tuple(map(str, data["features"])),
            object_code=bytes(self._entry(data["code"])),
            constants={key: self._tensors.get(it) for key, it in data["constants"].items()},
            metadata=dict(data["metadata"]),
        )
        return Build(str(data["backend"]), code, str(data["runtime"]))
