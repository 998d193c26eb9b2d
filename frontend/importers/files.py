"""Opens a file from `torch.jit.save` or `torch.export.save` as a Python module."""

import zipfile
import zlib
from typing import IO

from torch import nn

from tensorscript.frontend.importers.fx import pt2
from tensorscript.frontend.importers.records import EXTRA_FILES
from tensorscript.frontend.importers.torchscript import pt
from tensorscript.ir.errors import ArchiveError

_PIECE_BYTES = 1 << 20
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError)


def module_in(file: IO[bytes]) -> nn.Module:
    """The module in a seekable file, with the file's `extra_files` as an attribute."""
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            _require_intact(archive, entry)
        # PyTorch puts the entries in a folder that has the file's first name.
        is_nested = all("/" in name for name in archive.namelist())
        entries = {name.split("/", is_nested)[-1]: name for name in archive.namelist()}

        def read(name: str) -> bytes:
            if name not in entries:
                raise ArchiveError(f"the file is damaged: {name} is missing")
            return archive.read(entries[name])

        if "constants.pkl" in entries:
            module = pt.module_in(file, entries, read)
        else:
            module = pt2.module_in(entries, read)
        for folder in ("extra/", "extra_files/"):
            names = (name for name in entries if name.startswith(folder))
            extra = vars(module).setdefault(EXTRA_FILES, {})
            extra.update({name.removeprefix(folder): read(name) for name in names})
    return module


def _require_intact(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
    """PyTorch's own reader does not look at checksums."""
    try:
        with archive.open(entry) as content:
            while content.read(_PIECE_BYTES):
                pass
    except (*_DAMAGED, RuntimeError):
        raise ArchiveError(f"the file is damaged: {entry.filename} fails its checksum") from None
