"""The pointer that Git LFS leaves in place of a large file that was not fetched."""

import os

from refcomp.errors import FormatError

_FIRST_LINE = b"version https://git-lfs.github.com/spec/"


def refuse_pointer(path: str | os.PathLike[str], what: str = "this") -> None:
    """Raise FormatError if `path`, which is called `what`, is a pointer. A pipe is left unread."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        if file.read(len(_FIRST_LINE)) == _FIRST_LINE:
            raise FormatError(
                f"{what} is a git-lfs pointer, not the file that it stands for; "
                "fetch that with `git lfs pull`"
            )
