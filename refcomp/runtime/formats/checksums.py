"""The checksum at the end of an object file or a shared library, where loaders never look.

A tool that rewrites the file, such as `strip`, drops the seal, and the file then loads unchecked.
"""

import hashlib

from refcomp.errors import FormatError
from refcomp.runtime.formats.object_files import system_of

_LABEL = b"\nrefcomp sha256 "
_LENGTH = len(_LABEL) + 2 * hashlib.sha256().digest_size


def seal_for(image: bytes) -> bytes:
    """What to write after `image`: nothing for other files, nor on macOS, which signs them."""
    return _seal(image) if system_of(image) in ("linux", "windows") else b""


def verify_seal(image: bytes) -> None:
    """Raise FormatError if a sealed file has changed."""
    start = image.rfind(_LABEL, max(len(image) - _LENGTH, 0))
    if start >= 0 and image[start:] != _seal(memoryview(image)[:start]):
        raise FormatError("the file is cut or corrupt: its SHA-256 checksum is wrong")


def _seal(data: bytes | memoryview) -> bytes:
    return _LABEL + hashlib.sha256(data).hexdigest().encode()
