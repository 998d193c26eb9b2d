"""A zip file whose entries are uncompressed and aligned, so that they are used in place."""

import contextlib
import io
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, cast

from tensorscript.ir.errors import ArchiveError, ArgumentError

ALIGNMENT = 64
MANIFEST = "manifest.json"

# An entry's bytes, in pieces, so that weights are written without being joined.
Pieces = Sequence[bytes | memoryview]
Source = str | os.PathLike[str] | IO[bytes]

_MAGIC = b"PK\x03\x04"
# The magic, the fields that the central directory repeats, and two lengths.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_EXTRA_HEADER = struct.Struct("<HH")
_PADDING_FIELD = 0xD935
_ZIP64_FIELD_BYTES = 20
_UNIX = 3
_PIECE_BYTES = 8 << 20
_READ_BYTES = 256 << 10  # these stay in the cache between their two copies
_NO_ZIP = (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, OverflowError)
# By an entry that only its files have.
_MAKERS = {
    "constants.pkl": "TorchScript",
    "archive_format": "torch.export",
    "serialized_exported_program.json": "torch.export",
}
_PICKLES = [bytes([0x80, protocol]) for protocol in range(2, 6)]
_CHECKPOINT = (
    "It has weights or pickled objects, but no program. Load it into the model with "
    "load_state_dict, and compile that."
)


def require_file(source: object, action: str) -> None:
    """Refuse what is neither a path nor a binary file. `action` is "read" or "write"."""
    is_binary_file = hasattr(source, action) and not isinstance(source, io.TextIOBase)
    if not (is_binary_file or isinstance(source, str | os.PathLike)):
        raise ArgumentError(
            f"expected a path or a binary file object, but got {type(source).__name__}"
        )


def checksum(pieces: Iterable[bytes | memoryview]) -> int:
    total = 0
    for piece in pieces:
        total = zlib.crc32(piece, total)
    return total


def write_entries(file: IO[bytes], entries: Mapping[str, Pieces]) -> None:
    """Write the entries as a zip file.

    `file` is empty and seekable. Nothing of the time or the system is written.
    """
    with zipfile.ZipFile(file, "w") as archive:
        for name, pieces in entries.items():
            info = zipfile.ZipInfo(name)
            info.create_system, info.external_attr = _UNIX, 0o644 << 16
            header = _LOCAL_HEADER.size + len(name) + _EXTRA_HEADER.size + _ZIP64_FIELD_BYTES
            padding = -(file.tell() + header) % ALIGNMENT
            info.extra = _EXTRA_HEADER.pack(_PADDING_FIELD, padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as entry:
                for piece in pieces:
                    entry.write(piece)


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Whether a file is there that starts as an archive does."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _starts_with_manifest(file.read(_LOCAL_HEADER.size + len(MANIFEST)))


def is_pytorch_program(source: Source) -> bool:
    """Whether it is a file from `torch.jit.save` or `torch.export.save`. It must be seekable."""
    if isinstance(source, str | os.PathLike):
        if not os.path.isfile(source) or is_archive(source):
            return False
        with open(source, "rb") as file:
            return is_pytorch_program(file)
    start = source.tell()
    try:
        with zipfile.ZipFile(source) as archive:
            return MANIFEST not in archive.namelist() and bool(_maker_of(archive.namelist()))
    except _NO_ZIP:
        return False
    finally:
        source.seek(start)


def _maker_of(names: Iterable[str]) -> str | None:
    inside = (name.partition("/")[2] or name for name in names)
    return next(filter(None, map(_MAKERS.get, inside)), None)


def _starts_with_manifest(data: bytes | memoryview) -> bool:
    name = data[_LOCAL_HEADER.size :][: len(MANIFEST)]
    return data[: len(_MAGIC)] == _MAGIC and name == MANIFEST.encode()


class Container:
    """An archive's entries, in a writable copy of its file or in a read-only map of it."""

    def __init__(self, source: Source, *, is_mapped: bool = False) -> None:
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                memory = (is_mapped and _mapped(file)) or _copied(file)
        else:
            memory = _copied(source)
        self._bytes = memoryview(memory)
        try:
            with zipfile.ZipFile(cast(IO[bytes], memory)) as archive:
                self._entries = {info.filename: info for info in archive.infolist()}
        except _NO_ZIP:
            raise ArchiveError(self._why_unreadable()) from None
        if MANIFEST not in self._entries:
            raise ArchiveError(self._why_no_manifest())

    def _why_unreadable(self) -> str:
        if _starts_with_manifest(self._bytes):
            return "the archive is truncated, or its directory is damaged"
        if self._bytes[: len(_MAGIC)] == _MAGIC:
            return "the file is damaged or truncated: it is a zip file that has no directory"
        if self._bytes[:2] in _PICKLES:
            return f"it is a pickle, such as torch.save once wrote. {_CHECKPOINT}"
        return "not a tensorscript archive: it is not a zip file"

    def _why_no_manifest(self) -> str:
        if _starts_with_manifest(self._bytes):
            return "the archive's directory is damaged"
        if maker := _maker_of(self._entries):
            return f"not a tensorscript archive: it is a file from {maker}. Compile it first."
        if any(name.rpartition("/")[2] == "data.pkl" for name in self._entries):
            return f"it is a checkpoint: a file from torch.save. {_CHECKPOINT}"
        return f"not a tensorscript archive: it is a zip file with no {MANIFEST}"

    def read(self, name: str, expected_checksum: int | None = None) -> memoryview:
        """An entry's bytes, not copied, once they match the zip's checksum and the given one."""
        info = self._entries.get(name)
        if info is None:
            raise ArchiveError(f"the archive is damaged: {name} is missing")
        if info.compress_type != zipfile.ZIP_STORED:
            raise ArchiveError(f"the archive was altered: {name} is compressed")
        header = self._bytes[max(info.header_offset, 0) :][: _LOCAL_HEADER.size]
        if len(header) < _LOCAL_HEADER.size or header[: len(_MAGIC)] != _MAGIC:
            raise ArchiveError(f"the archive is damaged: {name} is not where it should be")
        start = info.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header)[1:])
        data = self._bytes[start : start + info.file_size]
        found = checksum(self._in_passing(start, len(data)))
        if found != info.CRC or expected_checksum not in (None, info.CRC):
            raise ArchiveError(f"the archive is damaged or altered: {name} fails its checksum")
        return data

    def _in_passing(self, start: int, size: int) -> Iterator[memoryview]:
        """These bytes in pieces. Mapped ones leave memory again, since calls may not need them."""
        mapping = self._bytes.obj
        for first in range(start, start + size, _PIECE_BYTES):
            piece = self._bytes[first : min(first + _PIECE_BYTES, start + size)]
            yield piece
            if isinstance(mapping, mmap.mmap) and self._bytes.readonly:
                before = first % mmap.PAGESIZE
                with contextlib.suppress(OSError):  # the process has locked its memory
                    mapping.madvise(mmap.MADV_DONTNEED, first - before, before + len(piece))


def _mapped(file: IO[bytes]) -> mmap.mmap | None:
    try:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (ValueError, OSError):  # an empty file, or a pipe
        return None


def _copied(file: IO[bytes]) -> mmap.mmap:
    """The rest of a file, in pages of its own. They grow by remapping, which copies nothing."""
    memory = mmap.mmap(-1, _PIECE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # the kernel has no huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    while piece := file.read(_READ_BYTES):
        if (needed := memory.tell() + len(piece)) > len(memory):
            memory.resize(needed + needed // 4)
        memory.write(piece)
    if not memory.tell():
        raise ArchiveError("the file is empty")
    memory.resize(memory.tell())
    return memory
