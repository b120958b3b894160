"""The object files and shared libraries of each system, and where refcomp's data lies in them."""

from refcomp.errors import FormatError
from refcomp.runtime.formats import coff, elf, macho

_READERS = {"linux": elf, "macos": macho, "windows": coff}
# The section that holds the descriptions of functions. That of Mach-O starts with its segment.
SECTIONS = {"linux": ".refcomp", "macos": "__TEXT,__refcomp", "windows": ".refcomp"}


def system_of(image: bytes) -> str:
    """The system whose format a file has, from its first bytes, or "" if it is no such file."""
    return next((system for system, reader in _READERS.items() if reader.recognises(image)), "")


def own_section(image: bytes) -> bytes:
    """The contents of refcomp's section, or nothing. Raises FormatError for a file that is cut."""
    if not (system := system_of(image)):
        raise FormatError("this is not a 64-bit object file or shared library")
    return _READERS[system].section(image, SECTIONS[system].rpartition(",")[2])


def is_shared_library(image: bytes) -> bool:
    """Whether a file that `own_section` has accepted is for the system's loader."""
    return _READERS[system_of(image)].is_shared_library(image)
