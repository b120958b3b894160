"""Where in the user's code something was written, for errors and for the learners' views."""

import sys
from types import FrameType
from typing import NamedTuple


class Origin(NamedTuple):
    """A line of a source file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_OURS = ("refcomp", "contextlib")  # the second stands between a `with` and our own generators


def caller() -> Origin:
    """The line outside refcomp whose call led here."""
    frame = caller_frame()
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def caller_frame() -> FrameType:
    """The frame of that line."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
    return frame
