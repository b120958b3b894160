"""Reading the JSON in our own files, so that whatever is wrong with it is one FormatError."""

import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from refcomp.errors import FormatError

T = TypeVar("T")


def to_json(document: Any) -> bytes:
    """ASCII text, the same bytes for the same document."""
    return json.dumps(document, indent=1).encode() + b"\n"


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Within this, code may take a document's structure for granted."""
    try:
        yield
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"{what} is malformed: it lacks {error}") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        struct.error,
    ) as error:
        raise FormatError(f"{what} is malformed: {error}") from error
    except RecursionError:
        raise FormatError(f"{what} is malformed: it is nested too deeply") from None


def typed(value: Any, kind: type[T]) -> T:
    """`value`, which must be exactly a `kind`."""
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} stands where a {kind.__name__} should")
    return value


def listed(values: Any, kind: type[T]) -> tuple[T, ...]:
    """The items of `values`, which must be a list of `kind`."""
    return tuple(typed(value, kind) for value in typed(values, list))


def check_version(document: Mapping[str, Any], newest: int, what: str) -> None:
    """Refuse a document that a later release wrote."""
    version = typed(document["version"], int)
    if version > newest:
        raise FormatError(
            f"{what} has format version {version}, and this release reads up to {newest}; "
            "upgrade refcomp"
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")
