"""The error for an index that fails its check, with the values that only the run knows."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir.nodes import Checked, Load
from refcomp.ir.traversal import loads


class BadIndex(ArgumentError):
    """Failure `number` of a kernel, whose `details` follow the kernel's own message for it."""

    number: int
    details: str


def origin_of(check: Checked) -> Load | None:
    """The element of data that an index is made from, if its place in its tensor is known."""
    for load in loads(check.index)[-1:]:
        whole = load.source.tensor  # of which the buffer may hold only a part
        if whole is None or whole.extents == load.source.extents:
            return load
    return None


def details(index: int, extent: int, source: str = "", position: Sequence[int] = ()) -> str:
    origin = f". It comes from {source}[{', '.join(map(str, position)) or '()'}]" if source else ""
    return f": it is {index}, and the extent is {extent}{origin}"


def refuse(
    number: int, message: str, source: str, index: int, extent: int, *place: int
) -> NoReturn:
    """What a kernel calls. `place` is an offset into `source`, then its extents but the first."""
    position = []
    if place:
        offset, *inner = place
        position = [*map(int, np.unravel_index(offset, (offset + 1, *inner)))]
    error = BadIndex(message + (text := details(index, extent, source, position)))
    error.number, error.details = number, text
    raise error
