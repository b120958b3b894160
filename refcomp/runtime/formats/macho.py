"""Reading one section of an object file or a shared library of macOS."""

import struct

from refcomp.errors import FormatError

_MAGIC = b"\xcf\xfa\xed\xfe"  # 64 bits, little-endian
_FILE_HEADER = struct.Struct("<12xII12x")  # kind, commands
_COMMAND = struct.Struct("<II")  # kind, length
_SEGMENT = struct.Struct("<40xQQ8xI4x")  # offset, size, sections
_SECTION = struct.Struct("<16s24xQI28x")  # name, size, offset
_SYMBOL_TABLE = struct.Struct("<16xII")  # the offset and the size of the names, which come last
_IS_SYMBOL_TABLE, _IS_SEGMENT, _OBJECT = 0x2, 0x19, 1


def recognises(image: bytes) -> bool:
    return image[: len(_MAGIC)] == _MAGIC


def is_shared_library(image: bytes) -> bool:
    return bool(_FILE_HEADER.unpack_from(image)[0] != _OBJECT)


def section(image: bytes, name: str) -> bytes:
    """The contents of a section, or nothing. A file that is cut would crash a loader, so raises."""
    found, end, place = b"", 0, _FILE_HEADER.size
    try:
        for _ in range(_FILE_HEADER.unpack_from(image)[1]):
            kind, length = _COMMAND.unpack_from(image, place)
            if length < _COMMAND.size:
                raise FormatError("the file is corrupt: a load command is empty")
            if kind == _IS_SYMBOL_TABLE:
                end = max(end, sum(_SYMBOL_TABLE.unpack_from(image, place)))
            elif kind == _IS_SEGMENT:
                offset, size, count = _SEGMENT.unpack_from(image, place)
                end, first = max(end, offset + size), place + _SEGMENT.size
                for header in range(first, first + count * _SECTION.size, _SECTION.size):
                    label, size, offset = _SECTION.unpack_from(image, header)
                    if label.rstrip(b"\0") == name.encode():
                        found = image[offset : offset + size]
            place += length
    except struct.error:
        raise FormatError("the file is cut: its table of sections is missing") from None
    if end > len(image):
        raise FormatError("the file is cut or corrupt: a section lies beyond its end")
    return found
