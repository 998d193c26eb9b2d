"""Reads an archive, and gives it code for this machine. Only that may need the compiler."""

import importlib.util
import warnings
from dataclasses import replace

from tensorscript.archive.container import Source
from tensorscript.archive.contents import Build, Contents, MethodContents
from tensorscript.archive.reader import MALFORMED, name_of, read_archive
from tensorscript.backends.runtime import cuda
from tensorscript.ir.errors import ArchiveError, Error
from tensorscript.ir.signature.untrusted import require_plain, require_plain_signature
from tensorscript.runtime.targets import backend_for, best_build, is_current, split_device


def read(path: Source, *, is_trusted: bool = True, mmap: bool = False) -> Contents:
    contents = read_archive(path, mmap=mmap)
    return contents if is_trusted else _distrusted(contents, path)


def runnable(contents: Contents, path: Source, device: str | None, *, is_trusted: bool) -> Contents:
    """The contents, with each method compiled from its IR if it has no code for the device."""
    methods = dict(contents.methods)
    for name, method in contents.methods.items():
        if best_build(method.builds, device) is not None:
            continue
        if method.builds:
            reason = _why_rebuilt(method, device)
            warnings.warn(f"{name_of(path)}: compiling {name} from its IR: {reason}", stacklevel=4)
        kept = tuple(filter(is_current, method.builds))
        is_for_gpu = method.builds and all(cuda.is_target(it.code.target) for it in method.builds)
        wanted = "cuda" if device is None and is_for_gpu and cuda.capabilities() else device
        try:
            methods[name] = _rebuilt(replace(method, builds=kept), target_of(wanted))
        except ArchiveError as error:
            raise ArchiveError(f"{name_of(path)}: {error}") from error.__cause__
        except (Error, AssertionError, ArithmeticError, *MALFORMED) as error:
            if is_trusted:
                raise
            raise ArchiveError(f"{name_of(path)}: its IR cannot be compiled: {error}") from error
    return replace(contents, methods=methods)


def _distrusted(contents: Contents, path: Source) -> Contents:
    """The contents of a stranger's archive: no code, and IR that will be hardened."""
    try:
        for method in contents.methods.values():
            require_plain_signature(method.signature)
        if contents.script is not None:
            require_plain(contents.script.tensors)
    except (ArchiveError, *MALFORMED) as error:
        raise ArchiveError(f"{name_of(path)}: {error}") from None
    return replace(contents, methods={k: _without_code(it) for k, it in contents.methods.items()})


def _without_code(method: MethodContents) -> MethodContents:
    if (stored := method.backward) is not None:
        forward, backward = _without_code(stored.forward), _without_code(stored.backward)
        stored = replace(stored, forward=forward, backward=backward)
    return replace(method, builds=(), is_trusted=False, backward=stored)


def build_for(method: MethodContents, device: str) -> Build:
    """The method's code for this device of the machine, compiled from its IR if it has none."""
    return best_build(method.builds, device) or _rebuilt(method, target_of(device)).builds[-1]


def has_torch() -> bool:
    try:
        return importlib.util.find_spec("torch") is not None
    except ImportError:
        return False


def target_of(device: str | None) -> str:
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
    from tensorscript.driver.build import rebuild

    return rebuild(method, target, backend_for(target))
