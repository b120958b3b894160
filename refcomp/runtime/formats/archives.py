"""The tar files that hold a model, a package or a library.

The first member is a manifest: the kind of archive, its version, and the SHA-256 of each other
member. Members are read by name and never extracted. Equal contents give equal bytes.
"""

import hashlib
import io
import json
import os
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from refcomp.errors import ArgumentError, FormatError
from refcomp.runtime import system
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.documents import check_version, reading, to_json, typed
from refcomp.runtime.formats.git_lfs import refuse_pointer

MANIFEST = "manifest.json"
# The newest of each kind.
VERSIONS = {"model": 2, "package": 3, "library": 1}
_OPENERS = {"model": "refcomp.load", "package": "refcomp.run", "library": "refcomp.load_module"}
_MAGIC_AT = 257  # where a tar header has "ustar"

Data = bytes | bytearray | memoryview
FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Archive:
    """A manifest, and the members that match it. These are views of the mapped file."""

    manifest: Mapping[str, Any]
    members: Mapping[str, memoryview]

    def __getitem__(self, name: str) -> memoryview:
        if name not in self.members:
            raise FormatError(f"the member {name} is missing")
        return self.members[name]


def write_archive(path: FilePath, kind: str, members: Mapping[str, Data], **fields: Any) -> None:
    """Write `members` atomically, after a manifest with `fields`, such as an older `version`."""
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    manifest = {"format": f"refcomp {kind}", "version": VERSIONS[kind], **fields, "sha256": sums}
    with (
        atomic_write(path) as file,
        tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 20) as tar,
    ):
        for name, data in {MANIFEST: to_json(manifest), **members}.items():
            header = tarfile.TarInfo(name)  # which has no time and no owner
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))


def is_archive(path: FilePath) -> bool:
    """Whether `path` is a file that starts as a tar does."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(tarfile.BLOCKSIZE)[_MAGIC_AT:].startswith(b"ustar")


def kind_of(path: FilePath) -> str | None:
    """The kind of archive that `path` says it is, if it is one. Nothing is verified."""
    if not is_archive(path):
        return None
    with opening(path), reading(MANIFEST):
        manifest = json.loads(bytes(_members(path, "archive")[MANIFEST]))
        return typed(manifest["format"], str).removeprefix("refcomp ")


@contextmanager
def opening(path: FilePath) -> Iterator[None]:
    """Name `path` in an error that comes of reading it."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a file, not a {type(path).__name__}")
    try:
        refuse_pointer(path)
        yield
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def read_archive(path: FilePath, kind: str) -> Archive:
    """The archive at `path`, with every checksum verified."""
    members = _members(path, kind)
    if MANIFEST not in members:
        raise FormatError(f"the member {MANIFEST} is missing, so this is not a refcomp {kind}")
    with reading(MANIFEST):
        manifest = typed(json.loads(bytes(members[MANIFEST])), dict)
        if (found := manifest["format"].removeprefix("refcomp ")) != kind:
            hint = f"; open it with {_OPENERS[found]}" if found in _OPENERS else ""
            raise FormatError(f"this is a {manifest['format']!r:.40}, not a refcomp {kind}{hint}")
        check_version(manifest, VERSIONS[kind], f"this {kind}")
        sums = typed(manifest["sha256"], dict)
    archive = Archive(manifest, {name: members[name] for name in sums if name in members})
    for name, expected in sums.items():
        if hashlib.sha256(archive[name]).hexdigest() != expected:
            raise FormatError(f"the member {name} is corrupt: its SHA-256 checksum is wrong")
    if unlisted := sorted(members.keys() - sums.keys() - {MANIFEST}):
        raise FormatError(f"the member {unlisted[0]!r} has no checksum in {MANIFEST}")
    return archive


def _members(path: FilePath, kind: str) -> dict[str, memoryview]:
    with open(path, "rb") as file:
        if not is_archive(path):
            raise FormatError(f"this is not a refcomp {kind}, which is an uncompressed tar file")
        # Unlike a file, a mapping allocates nothing for a length that a header has made up.
        mapped = system.mapped(file)
    members: dict[str, memoryview] = {}
    try:
        with reading("the tar file"), tarfile.open(None, "r:", mapped) as tar:  # type: ignore
            for header in tar:
                name, end = posixpath.normpath(header.name), header.offset_data + header.size
                if name.startswith("/") or ".." in header.name.split("/"):
                    raise FormatError(f"the member {header.name!r} has a path that leads outside")
                if header.isdir():
                    continue
                if not header.isreg() or header.issparse():
                    raise FormatError(f"the member {header.name!r} is a link or a special file")
                if name in members:
                    raise FormatError(f"the member {name!r} appears twice")
                if not header.offset_data <= end <= len(mapped):
                    raise FormatError(f"the file is cut within the member {name!r}")
                members[name] = memoryview(mapped)[header.offset_data : end]
    except tarfile.TarError as error:
        raise FormatError(f"the tar file is cut or corrupt: {error}") from error
    return members
