"""Writing a file so that a failure, or a reader at the wrong moment, never sees half of it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` when the block ends, and vanishes if the block raises.

    A link is followed, and a file that exists keeps its permissions. A device or a pipe cannot be
    replaced, so it is written directly.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
        return
    destination = Path(os.path.realpath(path))
    # `tempfile` would make the file private; a plain `open` leaves that to the umask.
    partial = destination.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if destination.exists():
                shutil.copymode(destination, partial)
            yield file
        os.replace(partial, destination)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
