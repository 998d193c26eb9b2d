"""`ts.load`: opens an archive as whatever was saved, and one of PyTorch's programs as a script."""

import io
import os
from typing import Any

from tensorscript.archive.container import Source, is_pytorch_program, require_file
from tensorscript.archive.contents import Contents
from tensorscript.archive.reader import MALFORMED, name_of
from tensorscript.ir.errors import ArchiveError, ArgumentError
from tensorscript.runtime import loader
from tensorscript.runtime.compiled import loaded


def load(
    path: Source, device: str | None = None, native: bool = True, *, mmap: bool = False
) -> Any:
    """Open an archive, from a path or a binary file object.

    It gives a `Compiled`, or a script if one was saved. A file from `torch.jit.save` or
    `torch.export.save` gives a script too, and needs PyTorch.
    `device` is "cpu", "cuda" or a GPU such as "cuda:1". By default, code for the processor is
    used if there is any that it runs.
    With `native=False`, the archive's code is ignored, and its IR is compiled anew, with
    checks that keep it within its memory.
    With `mmap=True`, processes share the weights in the file, which must then stay as it is.
    """
    require_file(path, "read")
    if mmap and not isinstance(path, str | os.PathLike):
        raise ArgumentError("mmap=True needs a path, but got a file object")
    target = loader.target_of(device)
    if not isinstance(path, str | os.PathLike) and not getattr(path, "seekable", bool)():
        path = io.BytesIO(path.read())
    if is_pytorch_program(path):
        if target != "cpu":
            raise ArgumentError("compile one of PyTorch's files for a GPU with ts.compile(target=)")
        return _imported(path)
    contents = loader.read(path, is_trusted=native, mmap=mmap)
    if contents.script is None:
        return loaded(contents, path, device, is_trusted=native)
    script = _script_of(contents, path)
    if target == "cpu":
        return script
    from tensorscript.driver.compile import compile

    return compile(script, target=target)


def _imported(path: Source) -> Any:
    if not loader.has_torch():
        raise ArchiveError(
            f"{name_of(path)}: reading one of PyTorch's files needs PyTorch. "
            "Compile it where that is installed: the archive then runs without."
        )
    from tensorscript.frontend.importers.files import module_in
    from tensorscript.scripts.live import script

    try:
        if not isinstance(path, str | os.PathLike):
            return script(module_in(io.BytesIO(path.read())))
        with open(path, "rb") as file:
            return script(module_in(file))
    except ArchiveError as error:
        raise ArchiveError(f"{name_of(path)}: {error}") from error.__cause__


def _script_of(contents: Contents, path: Source) -> Any:
    # A script needs the compiler, and a module PyTorch. Compiled programs load without either.
    from tensorscript.scripts.loaded import LoadedProgram, LoadedScript

    assert contents.script is not None
    cls: type[LoadedScript] = LoadedProgram
    if contents.script.parameters is not None and loader.has_torch():
        from tensorscript.scripts.loaded_module import LoadedModule

        cls = LoadedModule
    try:
        return cls(contents, load)
    except (ArchiveError, *MALFORMED) as error:
        raise ArchiveError(f"{name_of(path)}: its script is malformed: {error}") from error
