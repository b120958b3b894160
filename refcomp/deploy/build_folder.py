"""Where each file of a deployment goes, and which of them are up to date.

    LIBRARY/include/LIBRARY.h
    LIBRARY/explain/MODEL.html
    LIBRARY/ABI/                    the libraries, the runner, and the .graph and .data files
    LIBRARY/outputs/ABI/            what the last run brought back
    LIBRARY/tuning/ABI/DEVICE/      records, which are never deleted
    LIBRARY/work/                   sources and objects, in a folder for each step

A step's folder has a stamp: a digest of all that decided its contents, written once they are whole.
"""

import filecmp
import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from refcomp.errors import ArgumentError
from refcomp.runtime.files import atomic_write
from refcomp.runtime.overwrites import MARK, is_marked

_OWNER, _STAMP = "README.txt", "stamp"


def claim(root: Path) -> None:
    """Make the library's folder. One that exists must be empty, or have been made by this."""
    if is_marked(root / _OWNER):
        return
    if root.exists() and not (root.is_dir() and not any(root.iterdir())):
        raise ArgumentError(f"{root} exists, and deploy did not make it; choose another output")
    root.mkdir(parents=True, exist_ok=True)
    write(root / _OWNER, f"{MARK}\n`refcomp deploy` replaces and deletes files here.\n".encode())


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def refresh(folder: Path, stamp: str, make: Callable[[], object]) -> bool:
    """Unless `folder` has this stamp, empty it and call `make`. The result says if that was so."""
    if (folder / _STAMP).is_file() and (folder / _STAMP).read_bytes() == _listed(folder, stamp):
        return False
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    make()
    write(folder / _STAMP, _listed(folder, stamp))
    return True


def _listed(folder: Path, stamp: str) -> bytes:
    """With the size of each file, so that one that is lost or cut is made again."""
    sizes = [(p.name, p.stat().st_size) for p in sorted(folder.iterdir()) if p.name != _STAMP]
    return digest(stamp, sizes).encode()


def write(path: Path, data: bytes) -> None:
    """A file that has these bytes already keeps its date, for the user's own build."""
    if not (path.is_file() and path.read_bytes() == data):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(data)


def mirror(folder: Path, sources: Iterable[Path]) -> dict[str, Path]:
    """Make `folder` hold copies of just these files, and give those by name."""
    wanted = {source.name: source for source in sources}
    folder.mkdir(parents=True, exist_ok=True)
    for stale in [path for path in folder.iterdir() if path.name not in wanted and path.is_file()]:
        stale.unlink()
    for name, source in wanted.items():
        if not ((copy := folder / name).is_file() and filecmp.cmp(source, copy, shallow=False)):
            with source.open("rb") as original, atomic_write(copy) as file:
                shutil.copyfileobj(original, file)
        shutil.copymode(source, copy)
    return {name: folder / name for name in wanted}
