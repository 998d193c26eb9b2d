"""Loads an archive. The compiler is imported only if the archive has no code to use."""

import importlib.util
import os
import sys
import warnings
from dataclasses import replace
from typing import Any

import tensorscript
from tensorscript.archive.container import Source, require_file
from tensorscript.archive.contents import Contents, MethodContents
from tensorscript.archive.reader import MALFORMED, name_of, read_archive
from tensorscript.backends.runtime import cuda
from tensorscript.ir.errors import ArchiveError, ArgumentError, Error
from tensorscript.ir.signature.untrusted import require_plain, require_plain_signature
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.targets import backend_for, best_build, is_current, split_device


def load(
    path: Source, device: str | None = None, native: bool = True, *, mmap: bool = False
) -> Any:
    """Open an archive, from a path or a binary file object.

    It gives a `Compiled`, or a script if one was saved.
    `device` is "cpu", "cuda" or a GPU such as "cuda:1". By default, code for the processor is
    used if there is any that it runs.
    With `native=False`, the archive's code is ignored, and its IR is compiled anew, with
    checks that keep it within its memory.
    With `mmap=True`, processes share the weights in the file, which must then stay as it is.
    """
    require_file(path, "read")
    if mmap and not isinstance(path, str | os.PathLike):
        raise ArgumentError("mmap=True needs a path, but got a file object")
    target = _target_of(device)
    contents = read_archive(path, mmap=mmap)
    if not native:
        contents = distrusted(contents, path)
    if contents.script is not None:
        script = _script_of(contents, path)
        return script if target == "cpu" else tensorscript.compile(script, target=target)
    methods = dict(contents.methods)
    for name, method in contents.methods.items():
        if best_build(method.builds, device) is not None:
            continue
        if method.builds:
            reason = _why_rebuilt(method, device)
            warnings.warn(f"{name_of(path)}: compiling {name} from its IR: {reason}", stacklevel=2)
        kept = tuple(filter(is_current, method.builds))
        try:
            methods[name] = _rebuilt(replace(method, builds=kept), target)
        except ArchiveError as error:
            raise ArchiveError(f"{name_of(path)}: {error}") from error.__cause__
        except (Error, AssertionError, ArithmeticError, *MALFORMED) as error:
            if native:
                raise
            raise ArchiveError(f"{name_of(path)}: its IR cannot be compiled: {error}") from error
    loaded = Compiled(replace(contents, methods=methods), device=device, arrays_for_tensors=True)
    if not _linker_would_import_torch():
        _link(loaded, path)
    return loaded


def distrusted(contents: Contents, path: Source) -> Contents:
    """The contents of a stranger's archive: no code, and IR that will be hardened."""
    try:
        for method in contents.methods.values():
            require_plain_signature(method.signature)
        if contents.script is not None:
            require_plain(contents.script.tensors)
    except (ArchiveError, *MALFORMED) as error:
        raise ArchiveError(f"{name_of(path)}: {error}") from None
    methods = {k: replace(it, builds=(), is_trusted=False) for k, it in contents.methods.items()}
    return replace(contents, methods=methods)


def _script_of(contents: Contents, path: Source) -> Any:
    assert contents.script is not None
    if contents.script.parameters is not None and _has_torch():
        cls = importlib.import_module("tensorscript.scripts.loaded_module").LoadedModule
    else:
        cls = importlib.import_module("tensorscript.scripts.loaded").LoadedProgram
    try:
        return cls(contents)
    except (ArchiveError, *MALFORMED) as error:
        raise ArchiveError(f"{name_of(path)}: its script is malformed: {error}") from error


def _linker_would_import_torch() -> bool:
    """It does where PyTorch is installed, which takes seconds. That waits for the first call."""
    return "torch" not in sys.modules and _has_torch()


def _has_torch() -> bool:
    try:
        return importlib.util.find_spec("torch") is not None
    except ImportError:
        return False


def _link(loaded: Compiled, path: Source) -> None:
    try:
        for method in loaded.methods.values():
            method.link()
    except (RuntimeError, *MALFORMED) as error:
        raise ArchiveError(f"{name_of(path)}: its code cannot be linked: {error}") from error


def _target_of(device: str | None) -> str:
    kind, gpu = split_device(device)
    if kind != "cuda":
        return "cpu"
    if gpu >= len(cuda.capabilities()):
        raise Error(f"cannot load on {device}: {cuda.describe_gpus()}")
    return f"sm_{cuda.capabilities()[gpu]}"


def _why_rebuilt(method: MethodContents, device: str | None) -> str:
    if not any(map(is_current, method.builds)):
        return "its code is from another version of tensorscript"
    targets = ", ".join(build.code.target for build in method.builds)
    return f"its code is for {targets}, which this machine's {device or 'processor'} cannot run"


def _rebuilt(method: MethodContents, target: str) -> MethodContents:
    building = importlib.import_module("tensorscript.driver.build")
    built: MethodContents = building.rebuild(method, target, backend_for(target))
    return built
