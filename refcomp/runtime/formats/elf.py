"""Reading one section of an object file or a shared library of Linux."""

import struct
from typing import NamedTuple

from refcomp.errors import FormatError
from refcomp.runtime.formats.documents import reading

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_FILE_HEADER = struct.Struct("<16xH22xQ12xHH")  # kind, table's offset, sections, names' section
_SECTION_HEADER = struct.Struct("<II16xQQ24x")
_SHARED_LIBRARY = 3
_TAKES_NO_ROOM = 8


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int


def recognises(image: bytes) -> bool:
    return image[: len(_MAGIC)] == _MAGIC


def is_shared_library(image: bytes) -> bool:
    return bool(_FILE_HEADER.unpack_from(image)[0] == _SHARED_LIBRARY)


def section(image: bytes, name: str) -> bytes:
    """The contents of a section, or nothing. A file that is cut would crash a loader, so raises."""
    try:
        _, start, count, names = _FILE_HEADER.unpack_from(image)
        places = range(start, start + count * _SECTION_HEADER.size, _SECTION_HEADER.size)
        table = [_Section(*_SECTION_HEADER.unpack_from(image, place)) for place in places]
    except (struct.error, OverflowError):
        raise FormatError("the file is cut: its table of sections is missing") from None
    if any(s.offset + s.size > len(image) for s in table if s.kind != _TAKES_NO_ROOM):
        raise FormatError("the file is cut or corrupt: a section lies beyond its end")
    wanted = name.encode() + b"\0"
    with reading("the table of sections"):
        for found in table:
            label = table[names].offset + found.name
            if image[label : label + len(wanted)] == wanted:
                return image[found.offset : found.offset + found.size]
    return b""
