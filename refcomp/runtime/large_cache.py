"""A folder of the cache for large things. Those least recently used go when it passes its limit.

A blob is named by the SHA-256 of its bytes, so equal ones are stored once and damage shows.
Reading raises OSError or FormatError for what is missing or damaged.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import FormatError
from refcomp.runtime import cache
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.files import atomic_write
from refcomp.runtime.system import forget_pages

MOST_BYTES, _MOST_FILES = 2**31, 8192
_HASHED_AT_ONCE = 4 << 20  # bytes

Bytes = bytes | memoryview


def bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def name_of(data: Bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def name_of_array(array: NDArray[Any]) -> str:
    """The name of its bytes. If it is mapped from a file, only a part is in memory at a time."""
    digest, data = hashlib.sha256(), array.reshape(-1).view(np.uint8)
    for start in range(0, data.size, _HASHED_AT_ONCE):
        digest.update((part := data[start : start + _HASHED_AT_ONCE]).data)
        forget_pages(part)
    return digest.hexdigest()


def put(data: Bytes, name: str | None = None) -> str:
    """Store a blob, and give its name. A caller that already has `name_of(data)` may pass it."""
    name = name or name_of(data)
    if not _path(name).exists():
        _write(name, data)
    os.utime(_path(name))
    return name


def get(name: str) -> NDArray[np.uint8]:
    """A blob, starting on a cache line."""
    data = _read(name)
    if name_of(data.data) != name:
        trim(0)  # others may be damaged too, and `put` trusts what it finds
        raise FormatError(f"the cache entry {name} is damaged")
    return data


def link(key: str, name: str) -> None:
    """Let `key` lead to a blob."""
    _write(f"{key}.link", bytes.fromhex(name))


def follow(key: str) -> NDArray[np.uint8]:
    """The blob that `key` leads to."""
    return get(_read(f"{key}.link").tobytes().hex())


def trim(most_bytes: int) -> None:
    cache.evict(_path("").iterdir(), most_bytes, _MOST_FILES)


def _path(name: str) -> Path:
    return cache.directory() / "models" / name


def _write(name: str, data: Bytes) -> None:
    _path("").mkdir(parents=True, exist_ok=True)
    with atomic_write(_path(name)) as file:
        file.write(data)


def _read(name: str) -> NDArray[np.uint8]:
    with _path(name).open("rb") as file:
        data = aligned_empty((os.fstat(file.fileno()).st_size,), np.uint8)
        file.readinto(data.data)
    with suppress(OSError):  # the folder may be read-only
        os.utime(_path(name))
    return data
