"""Reading an object file or a DLL of Windows. A DLL has the same tables, behind a DOS header."""

import struct
from typing import NamedTuple

from refcomp.errors import FormatError

X86_64, _AARCH64 = b"\x64\x86", b"\x64\xaa"  # an object's first two bytes
_DOS_MAGIC, _DOS_HEADER = b"MZ", struct.Struct("<60xI")  # where the signature "PE\0\0" lies
_FILE_HEADER = struct.Struct("<2xH4xIIH2x")  # sections, symbols' offset, symbols, optional bytes
_SECTION_HEADER = struct.Struct("<8s8xIII4xH2xI")
_SYMBOL = struct.Struct("<8sIh2xBB")  # name, offset, section, class, records that follow
_RELOCATION = struct.Struct("<IIH")
_EXTERNAL = 2


class Section(NamedTuple):
    """One that starts as zeros has no `offset` in the file."""

    name: bytes
    size: int
    offset: int
    relocations_offset: int
    relocation_count: int
    flags: int


class Symbol(NamedTuple):
    """`section` counts from 1, and is 0 for a symbol that another file must define."""

    name: str
    section: int
    offset: int
    is_external: bool


def recognises(image: bytes) -> bool:
    return image[:2] in (_DOS_MAGIC, X86_64, _AARCH64)


def is_shared_library(image: bytes) -> bool:
    return image[:2] == _DOS_MAGIC


def sections(image: bytes) -> list[Section]:
    """The table of sections. A file that is cut would crash a loader, so raises."""
    try:
        start = _DOS_HEADER.unpack_from(image)[0] + 4 if is_shared_library(image) else 0
        count, symbols_offset, symbol_count, optional = _FILE_HEADER.unpack_from(image, start)
        start += _FILE_HEADER.size + optional
        places = range(start, start + count * _SECTION_HEADER.size, _SECTION_HEADER.size)
        table = [Section(*_SECTION_HEADER.unpack_from(image, place)) for place in places]
        ends = [each.offset + each.size for each in table if each.offset]
        if symbols_offset:  # The long names follow the symbols, and start with their length.
            names = symbols_offset + symbol_count * _SYMBOL.size
            ends.append(names + struct.unpack_from("<I", image, names)[0])
    except struct.error:
        raise FormatError("the file is cut: one of its tables is missing") from None
    if max(ends, default=0) > len(image):
        raise FormatError("the file is cut or corrupt: a section lies beyond its end")
    return table


def section(image: bytes, name: str) -> bytes:
    """The contents of a section, or nothing."""
    found = [each for each in sections(image) if each.name.rstrip(b"\0") == name.encode()]
    return b"".join(image[each.offset : each.offset + each.size] for each in found)


def symbols(code: bytes) -> dict[int, Symbol]:
    """An object's symbols, by the numbers that relocations know them by."""
    _, start, count, _ = _FILE_HEADER.unpack_from(code)
    found, number = {}, 0
    while number < count:
        record = _SYMBOL.unpack_from(code, start + number * _SYMBOL.size)
        name, offset, home, its_class, following = record
        if not any(name[:4]):
            place = start + count * _SYMBOL.size + int.from_bytes(name[4:], "little")
            name = code[place : code.index(0, place)]
        found[number] = Symbol(name.rstrip(b"\0").decode(), home, offset, its_class == _EXTERNAL)
        number += 1 + following
    return found


def relocations(code: bytes, section: Section) -> list[tuple[int, int, int]]:
    """The places in a section that need an address: the offset, symbol and kind of each."""
    start = section.relocations_offset
    return [
        *_RELOCATION.iter_unpack(code[start : start + section.relocation_count * _RELOCATION.size])
    ]
