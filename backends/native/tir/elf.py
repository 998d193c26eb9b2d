"""Joins relocatable ELF objects into one, as `ld -r` does."""

import struct
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_IDENTITY_BYTES = 24  # the start of the file's header, which names the format and the machine
_HEADER = struct.Struct("<QQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")  # the offset, the type, the symbol and the addend
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _NOBITS = 1, 2, 3, 4, 8
_UNWIND = 0x70000001
_WRITE, _ALLOC, _EXECUTE, _INFO_LINK = 1, 2, 4, 0x40
_LOCAL, _GLOBAL, _WEAK = range(3)
_FUNCTION, _SECTION_SYMBOL = 2, 3
_FIRST_SPECIAL_SECTION = 0xFF00
# The sections of the result, by their type and flags.
_NAMES = {
    (_PROGBITS, _ALLOC | _EXECUTE): ".text",
    (_PROGBITS, _ALLOC): ".rodata",
    (_PROGBITS, _ALLOC | _WRITE): ".data",
    (_NOBITS, _ALLOC | _WRITE): ".bss",
}


class _Header(NamedTuple):
    """The header of a section."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_bytes: int


class _Symbol(NamedTuple):
    name: str
    info: int  # the binding, and then the type
    visibility: int
    section: int
    value: int
    size: int


@dataclass
class _Section:
    """A section of the result. A relocation names a symbol, or a section by its number."""

    number: int
    content: bytearray = field(default_factory=bytearray)
    alignment: int = 1
    relocations: list[tuple[int, int, str | int, int]] = field(default_factory=list)

    def add(self, content: bytes, alignment: int) -> int:
        self.content += bytes(-len(self.content) % alignment) + content
        self.alignment = max(self.alignment, alignment)
        return len(self.content) - len(content)


class _Strings(bytearray):
    def add(self, text: str) -> int:
        self.extend(encoded := text.encode() + b"\0")
        return len(self) - len(encoded)


class _Linker:
    def __init__(self) -> None:
        self.identity = b""
        self.sections = {kind: _Section(number) for number, kind in enumerate(_NAMES, 1)}
        self.symbols: dict[str, _Symbol] = {}

    def add(self, code: bytes, names: Mapping[str, str]) -> None:
        self.identity = code[:_IDENTITY_BYTES]
        _, _, first, *_, count, _ = _HEADER.unpack_from(code, _IDENTITY_BYTES)
        rows = _SECTION.iter_unpack(code[first : first + count * _SECTION.size])
        headers = list(map(_Header._make, rows))
        contents = [
            bytes(it.size) if it.type == _NOBITS else code[it.offset : it.offset + it.size]
            for it in headers
        ]
        places: dict[int, tuple[_Section, int]] = {}
        for number, header in enumerate(headers):
            if header.flags & _ALLOC and header.type != _UNWIND:
                section = self.sections[header.type, header.flags & (_WRITE | _ALLOC | _EXECUTE)]
                places[number] = section, section.add(contents[number], header.alignment or 1)
        table = next(number for number, it in enumerate(headers) if it.type == _SYMTAB)
        strings = contents[headers[table].link]
        targets: list[tuple[str | int, int]] = []
        for at, info, visibility, number, value, size in _SYMBOL.iter_unpack(contents[table]):
            if 0 < number < _FIRST_SPECIAL_SECTION and number in places:
                number, value = places[number][0].number, places[number][1] + value
            if info >> 4 == _LOCAL:
                targets.append((number, value))
                continue
            name = strings[at : strings.index(0, at)].decode()
            name = names.get(name, name)
            if name not in self.symbols or not self.symbols[name].section:
                self.symbols[name] = _Symbol(name, info, visibility, number, value, size)
            targets.append((name, 0))
        for header, content in zip(headers, contents, strict=True):
            if header.type == _RELA and header.info in places:
                section, start = places[header.info]
                section.relocations += [
                    (start + offset, kind, targets[symbol][0], targets[symbol][1] + addend)
                    for offset, kind, symbol, addend in _RELOCATION.iter_unpack(content)
                ]

    def symbol_table(self, exported: Collection[str]) -> tuple[list[_Symbol], int]:
        """The symbols, and how many of the first are local."""
        local = [_Symbol("", 0, 0, 0, 0, 0)]
        local += [_Symbol("", _SECTION_SYMBOL, 0, it.number, 0, 0) for it in self.sections.values()]
        outer = []
        for symbol in self.symbols.values():
            is_shared = symbol.info >> 4 == _WEAK and symbol.info & 15 != _FUNCTION
            if not symbol.section or is_shared or symbol.name in exported:
                outer.append(symbol)
            else:
                local.append(symbol._replace(info=symbol.info & 15, visibility=0))
        return local + outer, len(local)

    def write(self, exported: Collection[str]) -> bytes:
        symbols, local_count = self.symbol_table(exported)
        numbers: dict[str | int, int] = {it.name or it.section: n for n, it in enumerate(symbols)}
        out, strings = bytearray(_IDENTITY_BYTES + _HEADER.size), _Strings(1)
        headers = [bytes(_SECTION.size)]

        def add(name: str, content: bytes | bytearray, kind: int, **fields: int) -> None:
            out.extend(bytes(-len(out) % 16))
            header = _Header(strings.add(name), kind, 0, 0, len(out), 0, 0, 0, 1, 0)
            headers.append(_SECTION.pack(*header._replace(size=len(content), **fields)))
            out.extend(b"" if kind == _NOBITS else content)

        for (kind, flags), section in self.sections.items():
            add(
                _NAMES[kind, flags], section.content, kind, flags=flags, alignment=section.alignment
            )
        table = len(headers)
        rows = b"".join(_SYMBOL.pack(strings.add(it.name), *it[1:]) for it in symbols)
        links = {"alignment": 8, "entry_bytes": _SYMBOL.size}
        add(".symtab", rows, _SYMTAB, link=table + 1, info=local_count, **links)
        headers.append(b"")  # the strings come last, when they are all known
        for key, section in self.sections.items():
            if section.relocations:
                rows = b"".join(
                    _RELOCATION.pack(offset, kind, numbers[target], addend)
                    for offset, kind, target, addend in section.relocations
                )
                name, number = f".rela{_NAMES[key]}", section.number
                add(name, rows, _RELA, flags=_INFO_LINK, link=table, info=number, **links)
        add(".note.GNU-stack", b"", _PROGBITS)  # the stack need not be executable
        add(".strtab", strings, _STRTAB)
        headers[table + 1] = headers.pop()
        out.extend(bytes(-len(out) % 8))
        start = _IDENTITY_BYTES + _HEADER.size
        sizes = start, 0, 0, _SECTION.size, len(headers), table + 1
        out[:start] = self.identity + _HEADER.pack(0, 0, len(out), 0, *sizes)
        return bytes(out) + b"".join(headers)


def joined(objects: Iterable[tuple[bytes, Mapping[str, str]]], exported: Collection[str]) -> bytes:
    """One object, from several that each come with new names for some of their symbols.

    Only the `exported` definitions and weak data stay global. Debugging information is dropped.
    """
    linker = _Linker()
    for code, names in objects:
        linker.add(code, names)
    return linker.write(exported)
