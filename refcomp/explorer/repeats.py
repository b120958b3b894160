"""Finds the blocks that a list repeats back to back, such as the 30 layers of a language model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_LONGEST_BLOCK = 1000
_FEWEST_COPIES, _FEWEST_HIDDEN = 3, 12  # folding less saves a reader nothing


@dataclass(frozen=True)
class Repeat:
    """`count` copies of a block of `length` items, from `start` on."""

    start: int
    length: int
    count: int


def repeats_in(items: Sequence[Hashable]) -> list[Repeat]:
    """In order, and without overlaps. The one that covers most is found first."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(item, len(numbers)) for item in items])
    found, pending = [], [(0, len(codes))]
    while pending:
        low, high = pending.pop()
        if best := _longest(codes[low:high]):
            start = low + best.start
            found.append(Repeat(start, best.length, best.count))
            pending += [(low, start), (start + best.length * best.count, high)]
    return sorted(found, key=lambda repeat: repeat.start)


def _longest(codes: NDArray[np.int_]) -> Repeat | None:
    best, most = None, _FEWEST_HIDDEN - 1
    for length in range(1, min(len(codes) // _FEWEST_COPIES, _LONGEST_BLOCK) + 1):
        breaks = np.flatnonzero(np.r_[True, codes[length:] != codes[:-length], True])
        runs = np.diff(breaks) - 1  # of items that equal the one a block later
        copies = int(runs.max()) // length + 1
        if copies >= _FEWEST_COPIES and (copies - 1) * length > most:
            best, most = Repeat(int(breaks[runs.argmax()]), length, copies), (copies - 1) * length
    return best
