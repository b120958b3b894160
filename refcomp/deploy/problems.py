"""What stops a model, with the line of the list that it goes back to."""

from collections.abc import Iterator
from contextlib import contextmanager

from refcomp.errors import MismatchError, RefcompError


class Problem(Exception):
    """It ends the work on one model, or on one of its builds, and on no other."""

    def __init__(self, line: int, text: str, is_mismatch: bool = False) -> None:
        super().__init__(line, text)
        self.line, self.text, self.is_mismatch = line, text, is_mismatch


@contextmanager
def at_line(line: int, prefix: str = "") -> Iterator[None]:
    """An error within this becomes a Problem of that line."""
    try:
        yield
    except Problem:
        raise
    except Exception as error:  # Even a fault of refcomp's must not stop the other models.
        is_expected = isinstance(error, RefcompError | OSError)
        text = prefix + (str(error) if is_expected else repr(error))
        raise Problem(line, text, isinstance(error, MismatchError)) from error
