"""Compiled kernels on disk, one file for each key. The cache can only ever cost time.

`refcomp.lowering.codegen.kernel_compiler.cache_key` makes the keys. Past the limits, the kernels
that were least recently used go.
"""

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from refcomp.errors import FormatError
from refcomp.runtime.files import atomic_write
from refcomp.runtime.kernel import Kernel

MOST_BYTES, MOST_KERNELS = 2**29, 16384
_PUTS_BETWEEN_TRIMS = 256  # since a trim looks at every file
_puts = itertools.count()


def directory() -> Path:
    """REFCOMP_CACHE_DIR, or else the user's cache."""
    chosen = os.environ.get("REFCOMP_CACHE_DIR") or platformdirs.user_cache_dir("refcomp")
    return Path(os.path.expanduser(chosen))


def get(key: str) -> Kernel | None:
    """The kernel stored under `key`, unless there is none or it is damaged."""
    try:
        kernel = Kernel.from_bytes(_path(key).read_bytes())
    except (OSError, FormatError):
        return None
    with suppress(OSError):  # the folder may be read-only
        os.utime(_path(key))
    return kernel


def put(key: str, kernel: Kernel) -> None:
    """Store `kernel`, if the disk allows."""
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(kernel.to_bytes())
    if next(_puts) % _PUTS_BETWEEN_TRIMS == 0:
        with suppress(OSError):
            evict(directory().glob("*.kernel"), MOST_BYTES, MOST_KERNELS)


def evict(paths: Iterable[Path], most_bytes: int, most_files: int) -> None:
    """Delete those least recently used, until the rest are within both limits."""
    files = []
    for path in paths:
        with suppress(FileNotFoundError):  # another process is evicting too
            files.append((path, path.stat()))
    total = 0
    for count, (path, status) in enumerate(sorted(files, key=lambda file: -file[1].st_mtime_ns)):
        total += status.st_size
        if total >= most_bytes or count >= most_files:
            path.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return directory() / f"{key}.kernel"
