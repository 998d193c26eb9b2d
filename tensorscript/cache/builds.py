"""The cache's second level: built methods, by their optimised graphs and weights.

A cache that cannot be read or written is only slower.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from tensorscript.archive.contents import CALL, Contents, MethodContents
from tensorscript.archive.reader import read_archive
from tensorscript.archive.writer import write_archive
from tensorscript.cache import folders
from tensorscript.cache.fingerprints import compiler_fingerprint, elements_digest
from tensorscript.ir.errors import ArchiveError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Signature

Methods = dict[str, MethodContents]

# A signature may hold the user's own objects, so whoever reads an entry brings the true one.
_NO_SIGNATURE = Signature(CALL, (), specs.NONE)


def cached(
    inputs: Sequence[object], weights: Sequence[NDArray[Any]], generate: Callable[[], Methods]
) -> tuple[Methods, str | None]:
    """What `generate` gives, but for the signatures, and its key if the cache has it.

    It may depend only on the inputs' text, the weights and this machine.
    """
    too_large = sum(values.nbytes for values in weights) >= folders.limit_bytes()
    if too_large or (compiler := compiler_fingerprint()) is None:
        return generate(), None
    forms = [(values.dtype.name, values.shape, values.strides) for values in weights]
    text = ascii((compiler, inputs, forms, elements_digest(weights)))
    key = hashlib.sha256(text.encode()).hexdigest()
    if (found := load(key)) is not None:
        return found, key
    methods = generate()
    # Generating code imports more of the compiler, which may have been edited meanwhile.
    if compiler_fingerprint() == compiler:
        with suppress(OSError), folders.adding(key + folders.BUILD) as path:
            unsigned = {name: replace(it, signature=_NO_SIGNATURE) for name, it in methods.items()}
            write_archive(Contents(unsigned, []), path)
            return methods, key
    return methods, None


def load(key: str) -> Methods | None:
    with suppress(OSError, ArchiveError):
        path = folders.path_of(key + folders.BUILD)
        methods = read_archive(path).methods
        with suppress(OSError):  # the folder is read-only
            os.utime(path)
        return methods
    return None
