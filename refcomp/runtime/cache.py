"""Compiled kernels on disk, one file for each key. The cache can only ever cost time.

`refcomp.lowering.codegen.kernel_compiler.cache_key` makes the keys.
"""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from refcomp.errors import FormatError
from refcomp.runtime.files import atomic_write
from refcomp.runtime.kernel import Kernel


def directory() -> Path:
    """REFCOMP_CACHE_DIR, or else the user's cache."""
    chosen = os.environ.get("REFCOMP_CACHE_DIR") or platformdirs.user_cache_dir("refcomp")
    return Path(os.path.expanduser(chosen))


def get(key: str) -> Kernel | None:
    """The kernel stored under `key`, unless there is none or it is damaged."""
    try:
        return Kernel.from_bytes(_path(key).read_bytes())
    except (OSError, FormatError):
        return None


def put(key: str, kernel: Kernel) -> None:
    """Store `kernel`, if the disk allows."""
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(kernel.to_bytes())


def _path(key: str) -> Path:
    return directory() / f"{key}.kernel"
