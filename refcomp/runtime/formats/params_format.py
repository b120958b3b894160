"""The layout of TVM's params files: little-endian, with no padding and no version.

    file:   u64 magic | u64 0 | u64 N | N x (u64 length, UTF-8 name) | u64 N | N x tensor
    tensor: u64 magic | u64 0 | i32 device type 1 | i32 device 0 | i32 rank
            | u8 code | u8 bits | u16 lanes 1 | i64 shape[rank] | i64 bytes | row-major data

A tensor's code and bits are its tag. What a tag means depends on the dialect.
"""

import math
import struct
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from refcomp.errors import ArgumentError, FormatError
from refcomp.ir.dtypes import to_numpy

Tag = tuple[int, int]
ReadAt = Callable[[int, int], bytes | memoryview]  # takes an offset and a length

_FILE_MAGIC, _TENSOR_MAGIC = 0xF7E58D4F05049CB7, 0xDD5E40F096B4A13F
_TENSOR = "QQiiiBBH"
_CPU = (1, 0)
_MOST_DIMENSIONS = 64  # NumPy's limit
LONGEST_NAME = 1 << 20  # in bytes; a damaged length must not make us read a whole file as a name

_COMMON_TAGS = {
    **{f"int{bits}": (0, bits) for bits in (2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_TAGS: dict[str, dict[str, Tag]] = {
    "current": {
        **_COMMON_TAGS,
        "bool": (6, 8),
        **{f"float8_{name}": (code, 8) for code, name in enumerate(_FLOAT8, 7)},
        **{"float6_e2m3fn": (15, 6), "float6_e3m2fn": (16, 6), "float4_e2m1fn": (17, 4)},
    },
    "legacy": {
        **_COMMON_TAGS,
        "bool": (1, 1),
        **{"float8_e4m3fn": (6, 8), "float8_e5m2": (7, 8), "float4_e2m1fn": (8, 4)},
    },
}


class TensorHeader(NamedTuple):
    """A tensor in a file, without its data."""

    name: str
    tag: Tag
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    nbytes: int


def tags_of(dialect: str) -> dict[str, Tag]:
    """The tag that a dialect gives to each dtype that it has."""
    if not isinstance(dialect, str) or dialect not in _TAGS:
        raise ArgumentError(f"the dialect must be 'current' or 'legacy', not {dialect!r}")
    return _TAGS[dialect]


def file_header(names: Collection[bytes]) -> bytes:
    """All that comes before the first tensor."""
    count = struct.pack("<Q", len(names))
    spelt = (struct.pack("<Q", len(name)) + name for name in names)
    return b"".join([struct.pack("<QQ", _FILE_MAGIC, 0), count, *spelt, count])


def tensor_header(tag: Tag, shape: tuple[int, ...], nbytes: int) -> bytes:
    """All of a tensor but its data."""
    fields = _TENSOR_MAGIC, 0, *_CPU, len(shape), *tag, 1, *shape, nbytes
    return struct.pack(f"<{_TENSOR}{len(shape)}qq", *fields)


def read_index(read_at: ReadAt, size: int, dialect: str, source: str) -> list[TensorHeader]:
    """The tensors in a file of `size` bytes. All but their data is read, and checked."""
    # A tag that only the other dialect has is unambiguous, so it is understood too.
    tables = (*_TAGS.values(), tags_of(dialect))
    dtypes = {tag: name for tags in tables for name, tag in tags.items()}
    reader = _Reader(read_at, size, source)
    if reader.fields("Q", "its header") != (_FILE_MAGIC,):
        raise FormatError(f"{source} is not a params file: it starts with the wrong magic number")
    reserved, count = reader.fields("QQ", "its header")
    reader.require(reserved == 0, "a reserved word is set, so it may be of a newer format")
    reader.require(8 * count <= size, f"it cannot hold the {count} tensors that it declares")
    names: dict[str, None] = {}
    for _ in range(count):
        name = reader.name()
        reader.require(name not in names, f"it has two tensors named {name!r}")
        names[name] = None
    reader.require(reader.fields("Q", "its names") == (count,), "its two counts differ")
    entries = [reader.entry(name, dtypes) for name in names]
    reader.require(reader.position == size, "bytes follow its last tensor")
    return entries


class _Reader:
    def __init__(self, read_at: ReadAt, size: int, source: str) -> None:
        self.read_at, self.size, self.source, self.position = read_at, size, source, 0

    def require(self, condition: bool, fault: str) -> None:
        if not condition:
            raise FormatError(f"{self.source} is cut or corrupt: {fault}")

    def skip(self, length: int, part: str) -> int:
        start = self.position
        self.position += length
        self.require(self.position <= self.size, f"it ends inside {part}")
        return start

    def take(self, length: int, part: str) -> bytes | memoryview:
        data = self.read_at(self.skip(length, part), length)
        self.require(len(data) == length, f"it ends inside {part}")
        return data

    def fields(self, layout: str, part: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}"), part))

    def name(self) -> str:
        (length,) = self.fields("Q", "its names")
        self.require(length <= LONGEST_NAME, f"it declares a name of {length} bytes")
        try:
            return str(self.take(length, "its names"), "utf-8")
        except UnicodeDecodeError:
            raise FormatError(f"{self.source} is corrupt: a name is not UTF-8") from None

    def entry(self, name: str, dtypes: dict[Tag, str]) -> TensorHeader:
        part = f"the tensor {name!r}"
        magic, reserved, kind, device, rank, code, bits, lanes = self.fields(_TENSOR, part)
        expected = (_TENSOR_MAGIC, 0, *_CPU)
        self.require((magic, reserved, kind, device) == expected, f"{part} has a wrong header")
        self.require(0 <= rank <= _MOST_DIMENSIONS, f"{part} has {rank} dimensions")
        self.require(lanes == 1, f"{part} has {lanes} lanes, and the format has room for one")
        self.require((code, bits) in dtypes, f"{part} has the unknown tag ({code}, {bits})")
        dtype = to_numpy(dtypes[code, bits])
        *shape, nbytes = self.fields(f"{rank}qq", part)
        # NumPy refuses an empty array too, if its other dimensions overflow.
        span = dtype.itemsize * math.prod(filter(None, shape))
        self.require(min(shape, default=0) >= 0 and span < 2**63, f"{part} has shape {shape}")
        needed = dtype.itemsize * math.prod(shape)
        self.require(nbytes == needed, f"{part} declares {nbytes} bytes, but needs {needed}")
        return TensorHeader(
            name, (code, bits), dtype, tuple(shape), self.skip(nbytes, part), nbytes
        )
