"""The file that a list names by a path or a URL. A download is cached only once it is whole."""

import hashlib
import http.client
import re
import urllib.error
import urllib.request
from pathlib import Path

from refcomp.errors import ArgumentError, FormatError
from refcomp.runtime import cache
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.git_lfs import refuse_pointer

_SILENT_SECONDS = 30


class WrongChecksum(FormatError):
    def __init__(self, source: str, found: str, wanted: str) -> None:
        super().__init__(f"the SHA-256 checksum of {source} is {found}, not {wanted}")


def is_url(source: str) -> bool:
    return bool(re.match("[A-Za-z][A-Za-z0-9+.-]+://", source))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetched(source: str, folder: Path, checksum: str = "") -> Path:
    """A relative path starts from `folder`, or else from the working one, as it does for MACE."""
    if is_url(source):
        return _cached(source, checksum)
    places = (folder / source, Path(source)) if "\0" not in source else ()
    if not (path := next(filter(Path.is_file, places), None)):
        raise ArgumentError(f"there is no file {source!r}, from the list's folder or from this one")
    refuse_pointer(path, source)
    if checksum and (found := sha256_of(path)) != checksum:
        raise WrongChecksum(source, found, checksum)
    return path


def _cached(url: str, checksum: str) -> Path:
    name = checksum or f"url-{hashlib.sha256(url.encode()).hexdigest()}"
    path = cache.directory() / "downloads" / name
    if path.is_file() and (not checksum or sha256_of(path) == checksum):
        return path
    shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", url)  # without a password or a signature
    if not url.lower().startswith(("http://", "https://")):
        raise ArgumentError(f"cannot fetch {shown}: a URL starts with http:// or https://")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _download(url, shown, path, checksum)
    except WrongChecksum:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        is_vague = type(error) is urllib.error.URLError
        reason = error.reason if is_vague else error  # type: ignore[union-attr]
        if isinstance(error, http.client.IncompleteRead):
            reason = f"the download was cut{f' {n:,} bytes short' if (n := error.expected) else ''}"
        raise ArgumentError(f"cannot fetch {shown}: {reason}") from error
    return path


def _download(url: str, shown: str, path: Path, checksum: str) -> None:
    with urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as reply, atomic_write(path) as file:
        digest = hashlib.sha256()
        while block := reply.read(1 << 20):
            digest.update(block)
            file.write(block)
        if missing := getattr(reply, "length", 0):  # Reading in blocks takes a cut for the end.
            raise http.client.IncompleteRead(b"", missing)
        if checksum and digest.hexdigest() != checksum:
            raise WrongChecksum(shown, digest.hexdigest(), checksum)
