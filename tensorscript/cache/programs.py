"""The cache's first level: programs, by what the front end read of them.

An entry is named for a program and the types of its arguments. It holds the latest recordings of
it, each with what was made then: signatures, and the key of the code in the second level.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tensorscript.cache import folders
from tensorscript.cache.descriptions import Description
from tensorscript.cache.fingerprints import compiler_fingerprint
from tensorscript.cache.recordings import Recorder, Replay
from tensorscript.files import replacing
from tensorscript.locks import new_lock

# A recording, and more fields that say what was made.
Variant = dict[str, Any]

_MOST_VARIANTS = 8
# A replay turns warnings off for a while, which is a setting of the whole process.
_REPLAYING = new_lock()


class Entry:
    """The file of one program. Whatever goes wrong with it is a miss."""

    def __init__(self, roots: object, compiler: str) -> None:
        self._roots, self._compiler = Description(), compiler
        self._roots.add((compiler, _settings(), roots))
        self._name = self._roots.digest() + folders.PROGRAM
        self.recorder = Recorder(self._roots)

    @staticmethod
    def of(roots: Callable[[], object]) -> "Entry | None":
        """The entry for all that a translation starts from, unless it cannot be cached."""
        if not folders.limit_bytes() or (compiler := compiler_fingerprint()) is None:
            return None
        # If the fault is the program's, the front end will report it.
        with suppress(Exception):
            return Entry(roots(), compiler)
        return None

    def matches(self) -> Iterator[tuple[Replay, Variant]]:
        """Each variant whose reads give the same in this process, the latest first."""
        for variant in self._variants():
            try:
                with _REPLAYING:
                    replay = Replay(self._roots, variant)
            except Exception:
                continue
            with suppress(OSError):
                os.utime(folders.path_of(self._name))
            yield replay, variant

    def add(self, describe: Callable[[Recorder], Variant]) -> None:
        """Store what the recorder has heard, with what was made from it."""
        try:
            variant = describe(self.recorder)
            others = (it for it in self._variants() if _identity(it) != _identity(variant))
            text = json.dumps([variant, *others][:_MOST_VARIANTS], separators=(",", ":")).encode()
        except Exception as error:
            self.recorder.give_up(f"{type(error).__name__}: {error}")
            return
        if compiler_fingerprint() == self._compiler:
            with suppress(OSError), folders.adding(self._name) as path, replacing(path) as file:
                file.write(_checksum(text) + b"\n" + text)

    def _variants(self) -> list[Variant]:
        try:
            checksum, _, text = folders.path_of(self._name).read_bytes().partition(b"\n")
        except OSError:
            return []
        variants: list[Variant] = json.loads(text) if checksum == _checksum(text) else []
        return variants


def _identity(variant: Variant) -> object:
    return variant["digest"], variant.get("elements")


def _checksum(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()


def _settings() -> object:
    """What the front end and the libraries consult with no guard."""
    found: list[object] = [repr(np.get_printoptions()), os.environ.get("CUDA_VISIBLE_DEVICES")]
    if (torch := sys.modules.get("torch")) is not None:
        found += [torch, torch.get_default_dtype(), torch.get_default_device()]
        found.append(torch.cuda.device_count())
    return tuple(found)
