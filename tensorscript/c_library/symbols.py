"""Renames the symbols of an ELF object, so that several objects link into one library."""

import struct
from collections.abc import Callable

_MACHINE = struct.Struct("<18xH")
# Where the section headers are, and the size and number of them.
_FILE_HEADER = struct.Struct("<40xQ10xHH")
# The name, type, flags, address, offset, size and linked section.
_SECTION = struct.Struct("<IIQQQQI")
# The name, binding and type, visibility and section.
_SYMBOL = struct.Struct("<IBBH")
_SYMBOL_BYTES, _SYMBOL_TABLE, _HIDDEN = 24, 2, 2
_WEAK_DATA = 0x21
_ARCHITECTURES = {62: "x86-64", 183: "aarch64"}


def architecture_of(object_code: bytes) -> str:
    return _ARCHITECTURES[_MACHINE.unpack_from(object_code)[0]]


def renamed(object_code: bytes, rename: Callable[[str, bool], str]) -> bytes:
    """The object code with its symbols renamed.

    `rename` takes each global name, and whether the object defines it. A definition that gets a new
    name is hidden from outside the library. Weak data keeps its name, so that the objects share it.
    """
    data = bytearray(object_code)
    first, size, count = _FILE_HEADER.unpack_from(data)
    sections = [list(_SECTION.unpack_from(data, first + n * size)) for n in range(count)]
    *_, start, length, link = next(it for it in sections if it[1] == _SYMBOL_TABLE)
    *_, names_start, names_length, _ = sections[link]
    names = data[names_start : names_start + names_length]
    for at in range(start, start + length, _SYMBOL_BYTES):
        position, info, visibility, section = _SYMBOL.unpack_from(data, at)
        old = names[position : names.index(0, position)].decode()
        is_global = info >> 4 != 0 and info != _WEAK_DATA
        if is_global and (new := rename(old, section != 0)) != old:
            _SYMBOL.pack_into(
                data, at, len(names), info, _HIDDEN if section else visibility, section
            )
            names += new.encode() + b"\0"
    # The table of names has grown, so it moves to the end.
    sections[link][4:6] = len(data), len(names)
    _SECTION.pack_into(data, first + link * size, *sections[link])
    return bytes(data + names)
